"""One wake message, from its arrival to its deletion. `Delivery._handle` is the story of a run."""

import asyncio
import logging
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

from tablecron.engine import batches
from tablecron.engine.fence import Moving
from tablecron.engine.places import AWAY_AFTER
from tablecron.engine.transactions import Committed, after_commit, commit, finish_for_dead_worker
from tablecron.errors import StorageError
from tablecron.ledger.codec import NewerFormat, Unreadable
from tablecron.messaging import wake_messages
from tablecron.messaging.queues import poison_name
from tablecron.messaging.wake_messages import EARLY, WakeMessage
from tablecron.model.ids import BATCH, SCHEDULE
from tablecron.model.indexes import LOOKAHEAD
from tablecron.runtime.clock import monotonic
from tablecron.runtime.retries import wait_for
from tablecron.transitions import claims
from tablecron.transitions.claims import ClaimRequest, ClaimResult
from tablecron.transitions.transaction import ReadSet
from tablecron_worker.attempt.attempt import Attempt
from tablecron_worker.attempt.keeper import ClaimKeeper
from tablecron_worker.fetch.receipts import Receipt
from tablecron_worker.fetch.slots import Slots, Stage
from tablecron_worker.state import WorkerState

log = logging.getLogger("tablecron.worker")

# A message that is due this soon is kept in memory; a later one goes back to its queue.
_NEAR = EARLY + 1.5
_RUNNER_TIMEOUT = 2.0
_NEWER_FORMAT_REST = 60
# A run in quarantine looks for an idle worker this long, and then accepts neighbours.
_QUARANTINE_TIMEOUT = 600.0
_REREAD_FOR = 5.0

_Claim = Committed[ClaimResult]


class Delivery:
    def __init__(self, worker: WorkerState, slots: Slots, receipt: Receipt) -> None:
        self.attempt: Attempt | None = None
        # A message's own id is only unique within its queue.
        self.id = receipt.queue.name, receipt.message.id
        self.receipt = receipt
        self.put_aside = False
        self._worker = worker
        self._deployment = worker.deployment
        self._slots = slots
        self._queue = receipt.queue
        self._cause = receipt.message.id
        self._stage: Stage | None = None
        self._enter("early")

    async def run(self) -> None:
        """After any failure the message is left to show again, and the state says what is still to do."""
        received_at = monotonic()
        try:
            try:
                await self._handle(wake_messages.decode(self.receipt.message.text))
            except Moving as moving:
                # The mover sends another message when it is done, unless this one is that message.
                age, fence = monotonic() - received_at, self._deployment.fence
                comes_again = moving.has_left or await fence.is_closed(moving.tenant, age)
                await (self.receipt.delete() if comes_again else self.receipt.hide(1))
            except NewerFormat as error:
                log.warning("Leaving a wake message for another node: %s", error)
                await self.receipt.hide(_NEWER_FORMAT_REST)
            except Unreadable as error:
                await self._poison(str(error))
        except StorageError as error:
            self._deployment.outages.report("handling a wake message", error)
        except Exception:  # One bad state must not take the other runs down with it.
            log.exception("Could not handle wake message %s", self.id[1])
        finally:
            self._enter(None)
            self.attempt = None  # It refers back to this, so both would wait for a collection.
            self.receipt.close(put_aside=self.put_aside)

    async def _handle(self, wake: WakeMessage) -> None:
        """Wait for its time, claim and run, then send the next message and delete this one."""
        ahead, self._cause = self._seconds_to(wake), wake.cause or self._cause
        if self._is_for_later(wake, ahead):
            self.put_aside = True
            return
        if ahead <= _NEAR and not await self._sleep(ahead):
            return
        claim = await self._claim_and_run(wake)
        if claim and claim.result.verdict == "wait" and claim.result.seconds <= _NEAR:
            if not await self._sleep(claim.result.seconds):
                return
            claim = await self._claim_and_run(wake)
        if claim and claim.result.verdict == "quarantined":
            claim = await self._run_in_quarantine(wake, claim)
        self._enter("finishing")
        await (self._conclude(wake, claim) if claim else self.receipt.hand_back())

    def _seconds_to(self, wake: WakeMessage) -> float:
        return (wake.wake - self._deployment.clock.now()).total_seconds()

    def _is_for_later(self, wake: WakeMessage, ahead: float) -> bool:
        """`serve --once` leaves what comes due after it began, bar the work that its own runs led to."""
        if self._worker.only_until is None:
            return False
        run = wake.state.run if wake.state else None
        if run and run.waiting_for in ("rate", "limit", "tenant") and run.booked_for:
            return False
        return ahead > 0 or (
            wake.key.part == SCHEDULE and run is None and wake.wake > self._worker.only_until
        )

    async def _sleep(self, seconds: float) -> bool:
        """False if the worker began to drain, and has handed the wake message back."""
        if seconds > 0:
            self._enter("early")
            await wait_for(self._worker.draining, seconds + 0.002)
        if self._worker.draining.is_set():
            await self.receipt.hide(0)
            return False
        return True

    async def _claim_and_run(self, wake: WakeMessage, *, idle: bool = False) -> _Claim | None:
        """None if this worker cannot start anything just now."""
        worker, deployment = self._worker, self._deployment
        if wake.key.part == BATCH:  # A look calls no task, so it waits for no slot.
            self._enter("finishing")
            await deployment.fence.check_start(wake.key)
            return await batches.look(deployment, wake.key, wake.generation, self._cause)
        self._enter("due")
        await wait_for(worker.runners.ready, _RUNNER_TIMEOUT)
        async with self._slots.take(self.receipt.slot_timeout) as slot:
            if not slot or worker.draining.is_set() or not (idle or worker.admission.is_set()):
                return None
            with worker.quarantine.counting():
                seconds, delay = worker.settings.claim_seconds, deployment.outages.others_recover_in()
                handler = worker.runners.catalog.on_any_failure
                request = ClaimRequest(deployment.token(), worker.name, seconds, idle, delay, handler)
                with self._giving_way(slot):
                    await deployment.fence.check_start(wake.key)
                    claim = await self._claim(wake, request)
                if claim.result.verdict == "claimed":
                    keeper = ClaimKeeper(deployment, wake.key, request, self._cause, claim)
                    keeper.storing = partial(self._giving_way, slot)
                    self.attempt = Attempt(worker, keeper)
                    await self.attempt.run(has_slot=self._stage is not None)
                return claim

    @contextmanager
    def _giving_way(self, slot: Callable[[], None]) -> Iterator[None]:
        """Around a write while no task runs. In an account that is away, it would keep a slot for long."""

        def give_way() -> None:
            slot()
            self._enter(None)

        has_others = self._deployment.layout.has_others
        timer = asyncio.get_running_loop().call_later(AWAY_AFTER, give_way) if has_others else None
        try:
            yield
        finally:
            if timer:
                timer.cancel()

    async def _claim(self, wake: WakeMessage, request: ClaimRequest) -> _Claim:
        # The state that the message carries saves a read. But if it is stale, it fails a whole batch of
        # claims, so where messages are likely to come twice the worker reads the row.
        is_first = self.receipt.is_first and monotonic() >= self._worker.reread_states_until
        usable = is_first and wake.format <= self._deployment.layout.format and self._seconds_to(wake) <= 0
        reads = ReadSet({wake.key: wake.entry}) if wake.entry and usable else None
        transition = partial(claims.claim, key=wake.key, generation=wake.generation, request=request)
        claim = await commit(self._deployment, wake.key, transition, reads=reads, cause=self._cause)
        if reads and claim.conflicts:
            self._worker.reread_states_until = monotonic() + _REREAD_FOR
        return claim

    async def _run_in_quarantine(self, wake: WakeMessage, refused: _Claim) -> _Claim | None:
        quarantine = self._worker.quarantine
        if not quarantine.open.is_set():
            return None
        if quarantine.can_afford():
            async with quarantine.reserve(self._worker.settings.claim_seconds / 2) as idle:
                if idle:
                    return await self._claim_and_run(wake, idle=True)
        is_overdue = refused.result.seconds > _QUARANTINE_TIMEOUT
        return await self._claim_and_run(wake, idle=True) if is_overdue else refused

    async def _conclude(self, wake: WakeMessage, claim: _Claim) -> None:
        deployment, result = self._deployment, claim.result
        done = await (self.attempt.after_commit() if self.attempt else after_commit(deployment, claim))
        if result.verdict in ("wait", "quarantined"):
            seconds = result.seconds if result.verdict == "wait" else 2 * self._worker.settings.claim_seconds
            seconds = min(seconds, LOOKAHEAD.total_seconds())
            await self.receipt.hide(max(1, wake_messages.hidden_for(math.ceil(seconds))))
            return
        if result.verdict == "stale" and (wake.cause or self.receipt.message.deliveries > 1):
            await finish_for_dead_worker(deployment, wake.key, self._cause)
        if done:
            await self.receipt.delete()

    async def _poison(self, reason: str) -> None:
        deployment = self._deployment
        poison = deployment.storage.queue(poison_name(deployment.namespace))
        await poison.send(wake_messages.poison(self.receipt.message, self._queue.name, reason))
        await self.receipt.delete()
        log.error("Moved message %s from %s to %s: %s", self.id[1], self.id[0], poison.name, reason)

    def _enter(self, stage: Stage | None) -> None:
        self._slots.move(self._deployment.name, self._queue.name, self._stage, stage)
        self._stage = stage
