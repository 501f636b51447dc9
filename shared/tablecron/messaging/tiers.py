"""Chooses each wake message's tier: by priority, and away from a tier that another tenant's backlog fills.

Only `main` and `bulk` are always polled. The layout says until when each other tier is, so that one which is
not in use costs nothing.
"""

import asyncio
import math
from collections import Counter
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from typing import NamedTuple

from tablecron.errors import StorageError
from tablecron.ledger.codec import Unreadable
from tablecron.ledger.table import Ledger
from tablecron.messaging import wake_messages
from tablecron.messaging.queues import OVERFLOW, STANDING, Tier, queue_name
from tablecron.messaging.wake_messages import EARLY, REREAD_LAYOUT, WakeMessage
from tablecron.model.ids import digest
from tablecron.model.layout import Layout, OpenTier
from tablecron.model.schedules import Priority
from tablecron.runtime.clock import Clock, monotonic
from tablecron.storage.base import MAX_MESSAGES, Storage

FORMAT = 2
FIRST_FEW = 4
MOMENT = 5
# The last overflow tier is shared by those who find no other, for this many messages of a moment each.
SHORT_BURST = 100
_MOST_MOMENTS = 50_000
_PEEK_GOOD_FOR = 1.0
_REST_AFTER_FAILURE = 5.0
_HEARD_WITHIN = timedelta(seconds=40)  # A node reads the layout with each heartbeat.
_OPEN_FOR = timedelta(minutes=5)
_PRIORITY_OPEN_FOR = timedelta(days=1)
# How long a backlog is taken to last where a peek cannot tell: just after it was sent, and while hidden.
_LASTS = timedelta(seconds=2)
_LASTS_AHEAD = timedelta(minutes=15)


class Sender(NamedTuple):
    """Whose messages these are. A tenant's urgent ones must not wait behind its own others either."""

    tenant: str
    priority: Priority | None


_SEVERAL = Sender("", "normal")  # Equals no real one, since a message spells normal as None.


@dataclass
class TierChooser:
    storage: Storage
    ledger: Ledger  # For its layout.
    namespace: str
    clock: Clock
    change_layout: Callable[[Callable[[Layout], Layout]], Awaitable[Layout]]
    _counts: dict[object, int] = field(default_factory=dict)
    _older: dict[object, int] = field(default_factory=dict)
    _filled: dict[tuple[str, Tier], tuple[Sender, datetime]] = field(default_factory=dict)
    _peeked: dict[tuple[str, Tier], tuple[Sender | None, float]] = field(default_factory=dict)
    _told: dict[str, datetime] = field(default_factory=dict)
    _mutex: asyncio.Lock = field(default_factory=asyncio.Lock)
    _failed_at: float = -math.inf

    async def choose(self, message: WakeMessage, queue: str) -> Tier:
        sender, at = Sender(message.key.tenant, message.priority), max(message.wake, self.clock.now())
        moment = sender, queue, int(at.timestamp()) // MOMENT
        count = self._count(moment)
        tier: Tier = message.priority if message.priority in ("high", "low") else "bulk"
        if tier == "bulk" and count <= FIRST_FEW:
            return "main"
        async with self._mutex:  # So that a burst shares its peeks and its changes of the layout.
            if self.ledger.layout.format < FORMAT or monotonic() < self._failed_at + _REST_AFTER_FAILURE:
                return "bulk"
            try:
                if await self._has_rivals(sender.tenant):
                    tier = await self._uncrowded(sender, queue, tier, at, count)
                await self.keep_open(tier, at)
                await self._tell_workers(queue, tier, at)
            except (StorageError, Unreadable):  # The message matters more than its tier.
                self._failed_at = monotonic()
                return "bulk"
            if self._count((moment, tier)) >= MAX_MESSAGES and self._filler(queue, tier, at) in (
                None,
                sender,
            ):
                self._filled[queue, tier] = sender, at
        return tier

    async def keep_open(self, tier: Tier, past: datetime) -> None:
        """Have workers poll a tier until well after that time."""
        needed = past + 2 * _HEARD_WITHIN

        def extend(layout: Layout) -> Layout:
            now, old = self.clock.now(), layout.tiers.get(tier)
            if old and old.until >= needed:
                return layout
            since = old.since if old and old.until > now + _HEARD_WITHIN else now
            until = needed + (_OPEN_FOR if tier in OVERFLOW else _PRIORITY_OPEN_FOR)
            return replace(layout, tiers={**layout.tiers, tier: OpenTier(since, until)})

        if tier not in STANDING and extend(self.ledger.layout) is not self.ledger.layout:
            await self.change_layout(extend)

    async def _tell_workers(self, queue: str, tier: Tier, at: datetime) -> None:
        """Of a tier so new that they may not have heard of it by the time that this message is due."""
        opened = self.ledger.layout.tiers.get(tier)
        is_news = opened and at < opened.since + _HEARD_WITHIN
        if opened and is_news and (queue not in self._told or self._told[queue] < opened.since):
            self._told[queue] = max(opened.since, self.clock.now())
            await self.storage.queue(queue_name(self.namespace, queue, "main", 0)).send(REREAD_LAYOUT)

    async def _has_rivals(self, tenant: str) -> bool:
        """Until a second tenant sends a burst, nobody needs to look at who fills a tier."""
        own = digest("bursts", tenant)[:8]

        def note(layout: Layout) -> Layout:
            return replace(layout, bursting=tuple(dict.fromkeys([*layout.bursting, own]))[:2])

        if own not in (known := self.ledger.layout.bursting) and len(known) < 2:
            await self.change_layout(note)
        return len(self.ledger.layout.bursting) > 1

    async def _uncrowded(self, sender: Sender, queue: str, usual: Tier, at: datetime, count: int) -> Tier:
        """The tier that this sender fills already, so that it takes only one share; or else a free one."""
        free = []
        for tier in (usual, *OVERFLOW[:-1]):
            filler = self._filler(queue, tier, at) or await self._peek(queue, tier)
            if filler == sender:
                return tier
            free += [] if filler else [tier]
        return free[0] if free else OVERFLOW[-1] if count <= SHORT_BURST else usual

    def _filler(self, queue: str, tier: Tier, at: datetime) -> Sender | None:
        """Whose backlog this process has itself sent to the tier, for about that time."""
        sender, since = self._filled.get((queue, tier), (None, at))
        lasts = _LASTS_AHEAD if (at - self.clock.now()).total_seconds() > EARLY else _LASTS
        return sender if -timedelta(seconds=MOMENT) <= at - since < lasts else None

    async def _peek(self, queue: str, tier: Tier) -> Sender | None:
        """Whose backlog is at the front of the tier, if it has one."""
        if tier not in STANDING and not self.ledger.layout.is_open(tier, self.clock.now()):
            return None
        if monotonic() >= self._peeked.get((queue, tier), (None, -math.inf))[1]:
            front = await self.storage.queue(queue_name(self.namespace, queue, tier, 0)).peek()
            wakes = [wake for message in front for wake in wake_messages.readable(message.text)]
            is_full = max(len(front), len(wakes)) >= MAX_MESSAGES
            senders = Counter(Sender(wake.key.tenant, wake.priority) for wake in wakes if is_full)
            most = next((one for one, count in senders.items() if 2 * count > len(wakes)), _SEVERAL)
            self._peeked[queue, tier] = most if senders else None, monotonic() + _PEEK_GOOD_FOR
        return self._peeked[queue, tier][0]

    def _count(self, what: object) -> int:
        count = self._counts[what] = (self._counts.get(what) or self._older.get(what, 0)) + 1
        if len(self._counts) >= _MOST_MOMENTS // 2:
            self._older, self._counts = self._counts, {}
        return count
