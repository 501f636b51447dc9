"""Keeps one claim: makes its writes, renews it, and knows until when it is good."""

import asyncio
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import partial
from typing import Any, Literal, TypeVar

from tablecron.engine.deployment import Deployment
from tablecron.engine.results import storable
from tablecron.engine.transactions import Committed, Transition, after_commit, commit
from tablecron.errors import StorageError
from tablecron.model.columns import ScheduleRow
from tablecron.model.ids import JOB, SCHEDULE, Key
from tablecron.model.runs import Run
from tablecron.runtime.clock import monotonic
from tablecron.runtime.retries import FOREVER, LONGEST_WAIT, RETRY_TIMEOUT
from tablecron.storage.base import Denied
from tablecron.transitions import attempts
from tablecron.transitions.claims import ClaimRequest
from tablecron.transitions.transaction import ReadSet, replaced_at

T = TypeVar("T")

# A task longer than this rereads its row and shows as running. For a shorter one, the ETag of the
# status write-back shows an edit.
SHORT_RUN = 1.0


class ClaimKeeper:
    """`deadline` counts from when a request was sent, so it comes before anyone may take over."""

    def __init__(
        self,
        deployment: Deployment,
        key: Key,
        request: ClaimRequest,
        message_id: str,
        claimed: Committed[Any],
    ) -> None:
        self.key = key
        self.request = request
        self.deadline = claimed.sent_at + request.seconds
        self.commits: list[Committed[Any]] = [claimed] if len(claimed.changes) > 1 else []
        self.storing: Callable[[], AbstractContextManager[None]] = nullcontext  # Entered around `insist`.
        self._deployment = deployment
        self._message_id = message_id
        self.entry = claimed.tx.reads.entries[key]
        self._schedule_row: ScheduleRow | Literal["unread"] | None = "unread"
        self._is_short = True
        self._longest_wait = min(LONGEST_WAIT, request.seconds / 4)

    @property
    def renew_at(self) -> float:
        return self.deadline - self.request.seconds * 2 / 3

    @property
    def stop_at(self) -> float:
        """When a task must be told to stop, if it is to have stopped by the deadline."""
        return self.deadline - self.request.seconds / 5

    async def apply(
        self, transition: Callable[..., T], *, timeout: float = RETRY_TIMEOUT, **arguments: Any
    ) -> T:
        """Commit a transition under the claim. Its `after_commit` is put off until the slot is free."""
        if "result" in arguments:
            arguments["result"] = await storable(self._deployment, arguments["result"])
        bound = partial(transition, key=self.key, token=self.request.token, **arguments)
        committed = await self._commit(bound, timeout, renewing=self.key.part != JOB)
        if committed.changes or committed.in_doubt:
            self.commits.append(committed)
        return committed.result

    async def insist(self, transition: Callable[..., T], **arguments: Any) -> T:
        """For an outcome, which is worth storing however late: nobody may have taken over yet."""
        with self.storing():
            while True:
                try:
                    return await self.apply(transition, timeout=FOREVER, **arguments)
                except Denied as error:
                    self._deployment.outages.report("settling a run", error)
                    await asyncio.sleep(self._longest_wait)
                    await self._renew_if_due()

    async def renew(
        self, running: str | None = None, *, show: bool = False, change: Callable[[Run], None] | None = None
    ) -> Committed[Run | None]:
        """The result is the run, or None if the claim has gone."""
        transition = partial(
            attempts.renew, key=self.key, token=self.request.token, running=running, show=show, change=change
        )
        # Bounded, so that one request that hangs leaves time for another.
        async with asyncio.timeout(self.request.seconds / 4):
            committed = await self._commit(transition, FOREVER, share=False)
        if committed.result:
            self.deadline = committed.sent_at + self.request.seconds
        return committed

    async def keep(self, task: str, renewed: Callable[[Run | None], None]) -> None:
        """Renew until cancelled, or until the claim has gone."""
        run = self.entry and self.entry.state.run
        show = bool(run and run.is_schedules_own)
        # An occurrence is marked as running early, so that an edit does not drop it if it is then lost.
        mark_in = SHORT_RUN if show else FOREVER
        try:
            await asyncio.sleep(min(mark_in, self.renew_at - monotonic()))
        except asyncio.CancelledError:
            return  # As most do. The error's traceback would keep the whole run until a collection.
        self._is_short = False
        async with asyncio.TaskGroup() as writing_back:
            while True:
                try:
                    committed = await self.renew(task, show=show)
                except (StorageError, TimeoutError) as error:
                    self._deployment.outages.report("renewing a claim", error)
                    show = False  # The claim must not depend on the other table.
                    await asyncio.sleep(0.2)
                    continue
                renewed(committed.result)
                if committed.result is None:
                    return
                if show:
                    writing_back.create_task(after_commit(self._deployment, committed))
                renew_in, replaced_in = self.renew_at - monotonic(), self._replaced_in()
                show = replaced_in <= renew_in
                await asyncio.sleep(min(renew_in, replaced_in))

    def _replaced_in(self) -> float:
        """At least a moment, since the schedules table may be failing."""
        at = replaced_at(self.entry.state) if self.entry else None
        return max((at - self._deployment.clock.now()).total_seconds() + 0.002, 0.2) if at else FOREVER

    async def _renew_if_due(self) -> None:
        """Renew between tries of a transaction, since it may be only the schedules table that is failing."""
        if monotonic() >= self.renew_at:
            with suppress(StorageError, TimeoutError):
                await self.renew()

    async def _commit(
        self, transition: Transition[T], timeout: float, *, share: bool = True, renewing: bool = False
    ) -> Committed[T]:
        known = self._schedule_row if self.key.part == SCHEDULE and self._is_short else "unread"
        committed = await commit(
            self._deployment,
            self.key,
            transition,
            reads=ReadSet({self.key: self.entry}, known),
            cause=self._message_id,
            timeout=timeout,
            share=share,
            urgent=True,
            longest_wait=self._longest_wait if renewing else LONGEST_WAIT,
            between_tries=self._renew_if_due if renewing else None,
        )
        reads = committed.tx.reads
        self.entry, self._schedule_row = reads.entries[self.key], reads.schedule_row
        return committed
