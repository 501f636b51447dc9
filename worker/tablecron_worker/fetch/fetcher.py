"""Polls the queues that share some slots: eagerly while there is work, and cheaply when there is none."""

import asyncio
import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta
from functools import partial
from itertools import product

from tablecron.errors import StorageError
from tablecron.ledger.codec import Unreadable
from tablecron.messaging import wake_messages
from tablecron.messaging.queues import OVERFLOW, STANDING, TIERS, Tier, queue_name, tiers_of
from tablecron.messaging.wake_messages import BUNDLE_FORMAT, REREAD_LAYOUT
from tablecron.model.layout import Layout, OpenTier
from tablecron.runtime import liveness
from tablecron.runtime.clock import monotonic
from tablecron.runtime.retries import FOREVER, Backoff, all_of, wait_for
from tablecron.storage.base import MAX_MESSAGES, Message, Queue
from tablecron_worker.fetch.notices import Notices
from tablecron_worker.fetch.receipts import Bundle, Receipt
from tablecron_worker.fetch.slots import Slots
from tablecron_worker.state import WorkerState

QUICKEST = 0.25
BUSY_INTERVAL = 1.0
IDLE_INTERVAL: dict[Tier, float] = dict.fromkeys(TIERS, 6.0) | {"main": 2.0, "high": 2.0}
RETIRED_INTERVAL = 30.0
BUSY_FOR = 10.0
# Tiers that all have a backlog give messages in these proportions. An overflow tier's go by their priority.
WEIGHTS: dict[str | None, float] = {"high": 24, "main": 3, "bulk": 1, None: 1, "low": 1 / 8}
_GATHER = 0.05
_NUDGED = 0.01
_MOST_A_POLL = 8 * MAX_MESSAGES
# A queue that was empty may have been given bundles since, and taking 32 would keep them from other workers.
_SUPPOSED_BUNDLE = 4
_SHORT_BURST = 15.0  # In a longer backlog no worker has a free slot, and fetching ahead saves requests.
_SPLIT_AFTER = 5.0
_SPLIT_AT_ONCE = 4


@dataclass(slots=True)
class Source:
    """One Azure queue. `empty_at` is when the last poll that found it empty began.

    `fetch_size` is twice what the last poll found, so that a backlog is read by several requests at once.
    Of the sources that are ready, the one with the lowest `turn` is polled.
    """

    queue: Queue
    tier: Tier
    index: int
    weight: float
    turn: float
    poll_at: float = 0
    pause: float = QUICKEST
    empty_at: float = -math.inf
    full_since: float = math.inf  # Since then, each poll has got all that it asked for.
    fetch_size: int = MAX_MESSAGES
    nudges: int = 0  # The messages that this process has sent since the last poll.
    bundle_size: float | None = None  # The wake messages in each of its last queue messages, on average.


class Fetcher:
    def __init__(
        self,
        worker: WorkerState,
        queues: Sequence[str],
        slots: Slots,
        deliver: Callable[[Slots, Queue, Message, Sequence[str]], None],
    ) -> None:
        self._worker = worker
        self._queues = queues
        self._slots = slots
        self._deliver = deliver
        self._sources: dict[str, Source] = {}
        self._layout: Layout | None = None
        self._closed: dict[str, OpenTier] = {}
        self._notices = Notices(worker.deployment)
        self._busy_until = -math.inf
        self._turn = 0.0

    def nudge(self, queue: str) -> None:
        """This process has just sent a visible wake message, and need not wait to find it."""
        self._follow_layout()
        if source := self._sources.get(queue):
            source.poll_at = min(source.poll_at, monotonic() + _NUDGED)
            source.nudges += 1
            self._slots.changed.set()

    def wake(self) -> None:
        self._slots.changed.set()

    def empty_since(self, instant: float) -> bool:
        return bool(self._sources) and all(source.empty_at >= instant for source in self._sources.values())

    async def run(self) -> None:
        with self._worker.deployment.liveness.watching("fetching wake messages"):
            await self._receive()

    async def _receive(self) -> None:
        deployment, backoff = self._worker.deployment, None
        while source := await self._next_source():
            try:
                async with self._slots.polling():
                    if self._room() <= 0:
                        continue
                    await self._poll(source)
                    if self._slots.last_run_was_long and monotonic() < source.full_since + _SHORT_BURST:
                        # Its deliveries count as early until they begin. The next poll would fill the
                        # spare room with runs that wait here, while another worker may have a slot.
                        await asyncio.sleep(0)
                deployment.outages.got_through(backoff)
                backoff = None
            except StorageError as error:
                deployment.outages.report("fetching wake messages", error)
                source.poll_at = monotonic() + QUICKEST
                backoff = backoff or Backoff(
                    deployment.random, FOREVER, IDLE_INTERVAL["main"], throttle=deployment.throttle
                )
                await backoff.after(error)

    async def _next_source(self) -> Source | None:
        """Wait for room and for a source whose time has come. None once the worker drains."""
        slots, gathered = self._slots, False
        await self._worker.deployment.throttle.turn()
        while not self._worker.draining.is_set():
            liveness.beat()
            self._follow_layout()
            slots.changed.clear()
            room, now = self._room(), monotonic()
            ready = [source for source in self._sources.values() if source.poll_at <= now]
            if not self._worker.admission.is_set():
                await wait_for(self._worker.admission, QUICKEST)
            elif room <= 0:
                await self._until_room()
            elif not ready:
                await wait_for(
                    slots.changed, min(source.poll_at for source in self._sources.values()) - now + 1e-6
                )
            elif room < min(MAX_MESSAGES, slots.concurrency // 4) and not gathered:
                gathered = True
                # More slots are about to come free, and one request can fill them.
                await asyncio.sleep(_GATHER)
            else:
                # With those that were nudged just after, or the first to be enqueued would always win.
                return self._choose([it for it in self._sources.values() if it.poll_at <= now + _NUDGED])
        return None

    def _room(self) -> int:
        return self._slots.room(self._worker.deployment.name)

    async def _until_room(self) -> None:
        """While long tasks fill its slots, a worker splits bundles, so that an autoscaler sees each run."""
        bundled = [source for source in self._sources.values() if (source.bundle_size or 1) > 1]
        split_at = monotonic() + _SPLIT_AFTER
        await wait_for(self._slots.changed, _SPLIT_AFTER if bundled else liveness.STUCK_AFTER / 2)
        if monotonic() < split_at - _NUDGED:  # By the time, since another account's fetcher clears the event.
            return
        try:
            for source in bundled:
                while source.bundle_size and not (self._room() > 0 or self._worker.draining.is_set()):
                    liveness.beat()
                    await self._split(source)
        except StorageError as error:
            self._worker.deployment.outages.report("fetching wake messages", error)

    async def _split(self, source: Source) -> None:
        deployment, seconds = self._worker.deployment, self._worker.settings.claim_seconds
        messages = await source.queue.receive(_SPLIT_AT_ONCE, hidden_for=seconds + 1)
        found = [(message, wake_messages.unbundle(message.text)) for message in messages]
        if all(len(texts) == 1 for _, texts in found):
            source.bundle_size = None
        await all_of(
            Bundle(deployment, source.queue, message, texts, seconds).split()
            if len(texts) > 1
            else Receipt(deployment, source.queue, message).hide(0)
            for message, texts in found
        )

    def _choose(self, ready: list[Source]) -> Source:
        return min(ready, key=lambda it: (self._crowding(it), it.turn, it.poll_at))

    def _crowding(self, source: Source) -> int:
        """A queue whose messages are not yet due is polled after the others, but only briefly."""
        if monotonic() - source.poll_at >= QUICKEST:
            return 0
        return self._slots.crowding(self._worker.deployment.name, source.queue.name)

    async def _poll(self, source: Source) -> None:
        began_at, throttle = monotonic(), self._worker.deployment.throttle
        room = min(self._room(), MAX_MESSAGES if throttle.is_active else source.fetch_size)
        source.poll_at = math.inf  # So that a nudge during the request is kept.
        own, source.nudges = source.nudges, 0
        found, is_drained = await self._take(source, room)
        throttle.charge(max(0, found - 1))  # The throttle has counted the poll itself as one.
        now = monotonic()
        source.fetch_size = min(max(2 * found, MAX_MESSAGES), _MOST_A_POLL)
        source.full_since = math.inf if is_drained else min(source.full_since, now)
        self._pass_turn(source, found, room)
        if found > own:  # Finding only its own messages is no sign that others will send more.
            self._busy_until, source.pause = now + BUSY_FOR, QUICKEST
            for other in self._sources.values():
                other.poll_at = min(
                    other.poll_at, now + (QUICKEST if other.pause > BUSY_INTERVAL else BUSY_INTERVAL)
                )
                other.pause = min(other.pause, BUSY_INTERVAL)
        else:
            source.pause = min(2 * source.pause, self._slowest(source))
            source.empty_at = source.empty_at if found else began_at
        source.poll_at = min(source.poll_at, now + source.pause if is_drained else now)
        if source.tier not in STANDING:
            if found:
                await self._keep_open(source)
            else:
                self._close_if_unused(source)

    def _pass_turn(self, source: Source, found: int, room: int) -> None:
        """A source saves up no turns while it is empty. An overflow tier's newcomer is served first."""
        if found:
            self._turn = max(self._turn, source.turn)
        source.turn = self._turn + (found or (0 if source.tier in OVERFLOW else room)) / source.weight

    async def _keep_open(self, source: Source) -> None:
        """If this worker dies, others must still be polling when its messages show again."""
        deployment, hidden = self._worker.deployment, timedelta(seconds=self._worker.settings.claim_seconds)
        with suppress(Unreadable):
            await deployment.tiers.keep_open(source.tier, deployment.clock.now() + 2 * hidden)

    def _close_if_unused(self, source: Source) -> None:
        deployment = self._worker.deployment
        opened = deployment.layout.tiers.get(source.tier)
        if opened and opened.until < deployment.clock.now():
            self._closed[source.queue.name] = opened
            del self._sources[source.queue.name]

    async def _take(self, source: Source, room: int) -> tuple[int, bool]:
        """Receive and deliver about `room` wake messages. Say how many, and whether the queue ran out."""
        # No wake message is renewed: one that shows again during its run is hidden by whoever gets it.
        receive = partial(source.queue.receive, hidden_for=self._worker.settings.claim_seconds + 1)
        sizes, found = list[int](), 0

        async def take(count: int) -> None:
            nonlocal found
            messages = await receive(count)
            notices = [message for message in messages if message.text == REREAD_LAYOUT]
            surplus = []
            for message in (wakes := [message for message in messages if message not in notices]):
                sizes.append(len(texts := wake_messages.unbundle(message.text)))
                if found >= room and len(texts) > 1:
                    surplus.append(message)
                else:
                    self._deliver(self._slots, source.queue, message, texts)
                    found += len(texts)
            await all_of(Receipt(self._worker.deployment, source.queue, one).hide(0) for one in surplus)
            # While the notices are hidden, so that they cannot make a queue look empty.
            if notices and len(messages) == count:
                await take(len(notices))
            for first in (
                wake_messages.readable(wakes[0].text)[:1] if wakes and source.tier in OVERFLOW else ()
            ):
                source.weight = WEIGHTS.get(first.priority, 1)
            with suppress(Unreadable):
                for notice in notices:
                    await self._notices.take(source.queue, notice)

        supposed = _SUPPOSED_BUNDLE if self._worker.deployment.layout.format >= BUNDLE_FORMAT else 1
        wanted = max(1, int(room / (source.bundle_size or supposed)))
        if wanted <= MAX_MESSAGES:
            await take(wanted)
        else:
            await all_of(take(min(MAX_MESSAGES, left)) for left in range(wanted, 0, -MAX_MESSAGES))
        source.bundle_size = sum(sizes) / len(sizes) if sizes else None
        return found, len(sizes) < wanted

    def _slowest(self, source: Source) -> float:
        deployment = self._worker.deployment
        if self._worker.only_until:
            return QUICKEST
        if monotonic() < self._busy_until:
            return BUSY_INTERVAL
        in_use = max(deployment.layout.width, deployment.layout.width_at(deployment.clock.now()))
        return IDLE_INTERVAL[source.tier] if source.index < in_use else RETIRED_INTERVAL

    def _follow_layout(self) -> None:
        deployment = self._worker.deployment
        if (layout := deployment.layout) is self._layout:
            return
        self._layout = layout
        for index, queue, tier in product(range(layout.widest), self._queues, tiers_of(layout)):
            name = queue_name(deployment.namespace, queue, tier, index)
            is_closed = name in self._closed and self._closed[name] == layout.tiers.get(tier)
            if name not in self._sources and not is_closed:
                source = Source(deployment.storage.queue(name), tier, index, WEIGHTS.get(tier, 1), 0)
                self._pass_turn(source, 0, self._slots.concurrency)
                source.poll_at = 0 if tier in STANDING else monotonic() + _NUDGED
                self._sources[name] = source
