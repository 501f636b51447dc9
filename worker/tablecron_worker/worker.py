"""A worker's life: fetch until told to stop, then drain."""

import asyncio
import logging
from collections.abc import Awaitable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import datetime

from tablecron.engine.deployment import Deployment
from tablecron.engine.transactions import locks_of
from tablecron.model.nodes import Presence
from tablecron.model.schedules import DEFAULT_QUEUE
from tablecron.model.values import MAX_ERROR, clipped
from tablecron.runtime.clock import monotonic
from tablecron.runtime.retries import wait_for
from tablecron.settings import Settings
from tablecron.storage.base import Message, Queue
from tablecron.text import redact
from tablecron_worker.fetch.delivery import Delivery
from tablecron_worker.fetch.fetcher import Fetcher
from tablecron_worker.fetch.receipts import Bundle, Receipt
from tablecron_worker.fetch.slots import Slots
from tablecron_worker.runners.pool import RunnerPool
from tablecron_worker.state import WorkerState

log = logging.getLogger("tablecron.worker")

# After the grace period: the time for stopped tasks to end and be recorded, and for last writes.
_TO_STOP = 3.0
_TO_WRITE = 4.0
# A thread of this process cannot be killed. Its claim is cut to this, within which the process should end.
_TO_EXIT = 6
_LOOK_EVERY = 0.05


class Worker:
    """`queues` maps each name to its own concurrency, or to None to share the worker's.

    With `only_until`, the worker does what was due by then, and what that leads to, and ends.
    A node has one for each account, and they share the slots of the one that they are `beside`.
    """

    def __init__(
        self,
        deployment: Deployment,
        runners: RunnerPool,
        settings: Settings,
        name: str,
        queues: Mapping[str, int | None] | None = None,
        *,
        only_until: datetime | None = None,
        beside: "Worker | None" = None,
    ) -> None:
        self._worker = WorkerState(deployment, runners, settings, name, locks_of(deployment), only_until)
        self._queues = dict(queues or {DEFAULT_QUEUE: None})
        groups = [([queue], own) for queue, own in self._queues.items() if own]
        if sharing := [queue for queue, own in self._queues.items() if not own]:
            groups.append((sharing, settings.concurrency))
        self._slots: list[Slots] = beside._slots if beside else [Slots(count) for _, count in groups]
        if beside:
            self._worker.quarantine = beside._worker.quarantine
        self._fetchers = [
            Fetcher(self._worker, names, slots, self._deliver)
            for (names, _), slots in zip(groups, self._slots, strict=True)
        ]
        self._deliveries: dict[asyncio.Task[None], Delivery] = {}
        self._bundles: dict[asyncio.Task[None], None] = {}
        self._by_message: dict[tuple[str, str], Delivery] = {}
        self._put_aside: dict[tuple[str, str], Delivery] = {}
        self._last_work_at = 0.0
        self._hurry = False

    @property
    def is_idle(self) -> bool:
        """Whether it holds no wake message at all."""
        return not (self._deliveries or self._bundles)

    @property
    def why_not_ready(self) -> str | None:
        has_no_runner = self._worker.runners.problem
        return "draining" if self._worker.draining.is_set() else "no runner starts" if has_no_runner else None

    def stop(self) -> None:
        self._hurry = self._worker.draining.is_set()
        self._worker.draining.set()

    def describe(self, presence: Presence) -> Presence:
        shared, problem = self._worker.settings.concurrency, self._worker.runners.problem
        return replace(
            presence,
            roles=(*presence.roles, "worker"),
            queues={queue: own or shared for queue, own in self._queues.items()},
            tasks=self._worker.runners.catalog.names,
            running=self._worker.quarantine.running,
            problem=problem and clipped(redact(problem), MAX_ERROR),
        )

    async def run(self) -> None:
        worker = self._worker
        worker.deployment.dispatcher.listeners += [fetcher.nudge for fetcher in self._fetchers]
        worker.runners.on_change = worker.deployment.home.beat_now.set
        async with worker.runners:
            try:
                async with asyncio.TaskGroup() as group:
                    fetching = [group.create_task(fetcher.run()) for fetcher in self._fetchers]
                    await (self._until_done() if worker.only_until else worker.draining.wait())
                    await self._drain(fetching)
            finally:
                for task in (*self._deliveries, *self._bundles):
                    task.cancel()

    def _deliver(self, slots: Slots, queue: Queue, message: Message, texts: Sequence[str]) -> None:
        deployment, id = self._worker.deployment, (queue.name, message.id)
        if len(texts) > 1:
            bundle = Bundle(deployment, queue, message, texts, self._worker.settings.claim_seconds)
            self._bundles[task := asyncio.create_task(bundle.run())] = None
            task.add_done_callback(self._bundle_ended)
            for receipt in bundle.receipts:
                self._start(slots, receipt)
        elif (known := self._by_message.get(id)) and known.attempt:
            known.receipt.message = message  # Its run has outlasted the last receipt.
        else:
            self._by_message[id] = self._start(slots, Receipt(deployment, queue, message))

    def _start(self, slots: Slots, receipt: Receipt) -> Delivery:
        delivery = Delivery(self._worker, slots, receipt)
        self._deliveries[task := asyncio.create_task(delivery.run())] = delivery
        task.add_done_callback(self._delivered)
        return delivery

    def _bundle_ended(self, task: asyncio.Task[None]) -> None:
        del self._bundles[task]
        self._last_work_at = task.get_loop().time()

    def _delivered(self, task: asyncio.Task[None]) -> None:
        delivery = self._deliveries.pop(task)
        if self._by_message.get(delivery.id) is delivery:
            del self._by_message[delivery.id]
        self._last_work_at = task.get_loop().time()
        if delivery.put_aside:
            self._put_aside[delivery.id] = delivery

    async def _until_done(self) -> None:
        worker = self._worker
        while not await wait_for(worker.draining, _LOOK_EVERY):
            if worker.last_booking and worker.last_booking > worker.deployment.clock.now():
                self._last_work_at = monotonic()
            elif self.is_idle and all(fetcher.empty_since(self._last_work_at) for fetcher in self._fetchers):
                worker.draining.set()

    async def _drain(self, fetching: list[asyncio.Task[None]]) -> None:
        self._worker.runners.is_replacing = False
        grace_ends = monotonic() + self._worker.settings.shutdown_grace
        if running := self._worker.quarantine.running:
            tasks = "task" if running == 1 else "tasks"
            grace = self._worker.settings.shutdown_grace
            log.info("Waiting up to %g s for %d running %s", grace, running, tasks)
        for fetcher in self._fetchers:
            fetcher.wake()
        # A request that is cancelled may still hide its messages, so one in flight gets a moment.
        for task in (await asyncio.wait(fetching, timeout=1))[1]:
            task.cancel()
        while self._deliveries and monotonic() < grace_ends and not self._hurry:
            await asyncio.sleep(_LOOK_EVERY)
        for delivery in self._deliveries.values():
            if delivery.attempt and delivery.attempt.execution:
                delivery.attempt.execution.stop("shutdown")
        if self._deliveries:
            await asyncio.wait(self._deliveries, timeout=_TO_STOP)
        abandoned = [_abandon(task, delivery) for task, delivery in self._deliveries.items()]
        shown = [delivery.receipt.hide(0) for delivery in self._put_aside.values()]
        await _best_effort([*abandoned, *shown, *self._bundles])


async def _abandon(task: asyncio.Task[None], delivery: Delivery) -> None:
    if delivery.attempt and await delivery.attempt.abandon(_TO_EXIT):
        await delivery.receipt.hide(_TO_EXIT)
    else:
        await asyncio.wait([task])


async def _best_effort(writes: Iterable[Awaitable[None]]) -> None:
    """These writes only hasten what expiry would bring about anyway."""
    with suppress(TimeoutError):
        async with asyncio.timeout(_TO_WRITE):
            await asyncio.gather(*writes, return_exceptions=True)
