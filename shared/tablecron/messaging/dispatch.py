"""Sends wake messages."""

from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import partial
from random import Random

from tablecron.ledger import keys
from tablecron.ledger.table import Ledger
from tablecron.messaging import wake_messages
from tablecron.messaging.bundles import bundle_size, bundles
from tablecron.messaging.queues import OVERFLOW, Tier, queue_name
from tablecron.messaging.tiers import TierChooser
from tablecron.messaging.wake_messages import BUNDLE_FORMAT, WakeMessage, message_for
from tablecron.model.schedules import Priority
from tablecron.runtime.clock import Clock
from tablecron.runtime.retries import all_of, retry
from tablecron.runtime.throttle import Throttle
from tablecron.storage.base import Storage
from tablecron.transitions.transaction import LedgerEntry

_AT_ONCE = 64


@dataclass
class Dispatcher:
    storage: Storage
    ledger: Ledger  # For its layout.
    namespace: str
    clock: Clock
    random: Random
    throttle: Throttle
    tiers: TierChooser
    tenants_priority: Callable[[str], Awaitable[Priority | None]]
    # Each is called with a queue's name when it gets a message that is visible at once.
    listeners: list[Callable[[str], None]] = field(default_factory=list)

    async def dispatch(self, entry: LedgerEntry, *, may_be_double: bool = False) -> None:
        await self.send_all([(message_for(entry, may_be_double=may_be_double), entry.state.queue)], 1)

    async def send_all(self, messages: Iterable[tuple[WakeMessage, str]], depth: int) -> None:
        """Send each to its queue. `depth` is how many runs come due with them, which decides on bundles."""
        together = defaultdict[tuple[str, Tier, str, int], list[WakeMessage]](list)
        for message, queue in messages:
            priority = message.priority or await self.tenants_priority(message.key.tenant)
            message = replace(message, priority=None if priority == "normal" else priority)
            tier = await self.tiers.choose(message, queue)
            second = int(max(message.wake, self.clock.now()).timestamp())
            # Of one partition, so that one transaction can claim a bundle.
            together[queue, tier, keys.partition_of(message.key), second].append(message)
        format = self.ledger.layout.format
        size = bundle_size(depth) if format >= BUNDLE_FORMAT else 1
        sends = [
            partial(self._send, queue, tier, text, min(message.wake for message in group))
            for (queue, tier, _, _), group in together.items()
            for text in bundles([wake_messages.encode(message, format) for message in group], size)
        ]
        for start in range(0, len(sends), _AT_ONCE):
            some = sends[start : start + _AT_ONCE]
            await (some[0]() if len(some) == 1 else all_of(send() for send in some))

    async def _send(self, queue: str, tier: Tier, text: str, wake: datetime) -> None:
        # When a tier overflows, workers are busy: they poll each second, and have little room to spare.
        early = 1 if tier in OVERFLOW else wake_messages.EARLY
        width = self.ledger.layout.width_at(self.clock.now())
        name = queue_name(self.namespace, queue, tier, self.random.randrange(width))

        async def send() -> int:
            hidden_for = wake_messages.hidden_for((wake - self.clock.now()).total_seconds(), early)
            await self.storage.queue(name).send(text, hidden_for=hidden_for)
            return hidden_for

        if not await retry(send, self.random, throttle=self.throttle):
            for listener in self.listeners:
                listener(name)
