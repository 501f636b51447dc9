"""This process's copy of tenants' limits and of pauses.

A copy is good for a few seconds from when it was asked for, so whoever changes a row knows when every node
obeys it. Until the layout says that there are any, a node asks for none: see `Controls.note_heartbeat`.
"""

import asyncio
import math
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from random import Random
from typing import Any, TypeVar
from weakref import WeakValueDictionary

from tablecron.engine.layout import LayoutRow
from tablecron.ledger import keys, kinds
from tablecron.ledger.codec import Unreadable, from_row
from tablecron.ledger.table import Ledger
from tablecron.model.schedules import Priority
from tablecron.model.tenants import Pauses, Tenant
from tablecron.runtime.clock import monotonic
from tablecron.runtime.retries import retry
from tablecron.runtime.sharing import SharedCalls

T = TypeVar("T")

GOOD_FOR = 3.0
_HAND_OVER = 1.0  # From a worker's last look until its runner has called the task.
_LISTED_FOR = 60.0  # Well within the time after which a silent node counts as gone.
_MOST_COPIES = 2000


@dataclass(frozen=True, slots=True)
class Rules:
    """All that holds for one tenant's runs. No task may start by it after `good_until`."""

    tenant: Tenant
    pauses: Pauses = field(default_factory=Pauses)
    good_until: float = math.inf

    @property
    def start_by(self) -> float:
        """A runner that has not called the task by then must ask again."""
        return min(self.good_until, monotonic() + GOOD_FOR) + _HAND_OVER / 2

    def paused(self, queue: str, task: str | None) -> str | None:
        """What keeps such a run from starting."""
        if self.tenant.paused_at:
            return "its tenant"
        if queue in self.pauses.queues:
            return f"the queue {queue}"
        return f"the task {task}" if task in self.pauses.tasks else None


class Controls:
    """The test kit sets `good_for` to 0. Nothing is then kept, so that nobody has to wait."""

    def __init__(self, ledger: Ledger, layout_row: LayoutRow, random: Random) -> None:
        self.good_for = GOOD_FOR
        self._ledger = ledger
        self._layout_row = layout_row
        self._random = random
        self._is_in_use = False
        self._listed_until = -math.inf
        self._shared = SharedCalls()
        self._copies: dict[object, tuple[Any, float]] = {}
        self._mutexes: WeakValueDictionary[object, asyncio.Lock] = WeakValueDictionary()

    @property
    def is_in_use(self) -> bool:
        """As far as this process has heard. A late reply with an older layout does not undo it."""
        self._is_in_use |= self._ledger.layout.controls is not None
        return self._is_in_use

    async def note_heartbeat(self, sent_at: float) -> None:
        """The node's heartbeat has been stored.

        Whoever sets the first limit or pause waits for every listed node to say that it has heard. So a
        listed node may go by the layout that it has, if it read that after it was listed.
        """
        if monotonic() >= self._listed_until and not self.is_in_use:
            await self._layout_row.read()
        self._listed_until = -math.inf if self.is_in_use else sent_at + _LISTED_FOR

    async def rules(self, tenant: str) -> Rules:
        if (until := await self._unused_until()) is not None:
            return Rules(Tenant(tenant), good_until=until)
        own, own_until = await self.copy(keys.tenant(kinds.TENANTS, tenant), Tenant(tenant))
        pauses, until = await self.copy((keys.COMMON, kinds.PAUSES.prefix), Pauses())
        return Rules(own, pauses, min(own_until, until) if self.good_for else math.inf)

    async def tenant(self, name: str) -> Tenant:
        if await self._unused_until() is not None:
            return Tenant(name)
        return (await self.copy(keys.tenant(kinds.TENANTS, name), Tenant(name)))[0]

    async def priority(self, tenant: str) -> Priority | None:
        """By the layout that this process has, since a sender must not pay for what is not in use."""
        with suppress(Unreadable):  # The run's worker reports that.
            return (await self.tenant(tenant)).priority if self.is_in_use else None
        return None

    async def are_there_any(self) -> bool:
        return await self._unused_until() is None

    async def copy(self, where: tuple[str, str], missing: T) -> tuple[T, float]:
        """A row's value, and until when it is good. Runs that ask together share one request."""

        async def read() -> tuple[T, float]:
            until = monotonic() + self.good_for
            row = await retry(partial(self._ledger.table.get, *where), self._random)
            self.keep(where, value := from_row(type(missing), row) if row else missing, until)
            return value, until

        return await self._shared.once(where, read) if self.kept(where) is None else self._copies[where]

    def mutex(self, name: object) -> asyncio.Lock:
        return self._mutexes.setdefault(name, asyncio.Lock())

    def kept(self, name: object) -> Any:
        value, until = self._copies.get(name, (None, 0))
        return value if monotonic() < until else None

    def keep(self, name: object, value: object, until: float) -> None:
        if len(self._copies) >= _MOST_COPIES:
            self._copies.clear()
        self._copies[name] = value, until

    def forget(self, name: object) -> None:
        self._copies.pop(name, None)

    async def outlast_copies(self) -> None:
        """After a write: once this returns, no task starts by what the row said before."""
        if self.good_for:
            await asyncio.sleep(self.good_for + _HAND_OVER)

    async def _unused_until(self) -> float | None:
        """Until when this process may take it that there are no limits or pauses. None if there may be."""
        if not self.is_in_use and monotonic() >= self._trusted_until:
            await self._shared.once(kinds.LAYOUT, partial(retry, self._layout_row.read, self._random))
        return None if self.is_in_use else self._trusted_until if self.good_for else math.inf

    @property
    def _trusted_until(self) -> float:
        return max(self._listed_until, self._layout_row.asked_at + self.good_for)
