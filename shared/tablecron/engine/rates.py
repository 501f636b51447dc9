"""Rate limits in the ledger."""

import asyncio
from collections.abc import Sequence
from contextlib import AsyncExitStack
from datetime import datetime
from weakref import WeakValueDictionary

from tablecron.engine.deployment import Deployment
from tablecron.ledger import keys
from tablecron.ledger.codec import from_row
from tablecron.ledger.table import Ledger
from tablecron.model.locks import LockName, Rate, Requirement
from tablecron.runtime.retries import retry
from tablecron.transitions import limits


class Rates:
    def __init__(self, deployment: Deployment) -> None:
        self._deployment = deployment
        self._mutexes: WeakValueDictionary[LockName, asyncio.Lock] = WeakValueDictionary()

    async def book(
        self, needs: Sequence[Requirement], booking: datetime | None, expires_at: datetime | None
    ) -> tuple[datetime, LockName | None]:
        """When to start under all of these rates; or when to come back, and the rate that says so."""
        # The slowest is written last, so that a conflict wastes none of its starts.
        in_order = sorted(needs, key=lambda need: (need.gap, keys.rate(need.name)))
        async with AsyncExitStack() as stack:
            # One at a time in this process, or n runs would spend n squared requests on conflicts.
            for name in sorted((need.name for need in needs), key=keys.rate):
                await stack.enter_async_context(self._mutexes.setdefault(name, asyncio.Lock()))
            return await retry(lambda: self._book(in_order, booking, expires_at), self._deployment.random)

    async def _book(
        self, needs: Sequence[Requirement], booking: datetime | None, expires_at: datetime | None
    ) -> tuple[datetime, LockName | None]:
        rows = [await self._ledger(need.name).table.get(*keys.rate(need.name)) for need in needs]
        now, granted, refused = self._deployment.clock.now(), [], []
        for need, row in zip(needs, rows, strict=True):
            rate = from_row(Rate, row) if row else limits.unused_rate(need, now)
            after, time, may_start = limits.book(rate, need, now, booking, expires_at)
            if may_start:
                granted.append((time, need, after, row.etag if row else None))
            else:
                refused.append((time, need, after if after != rate else None, row.etag if row else None))
        if refused:
            time, need, booked, etag = max(refused, key=lambda one: one[0])
            if booked:
                await self._write(need.name, booked, etag)
            return time, need.name
        start = max(one[0] for one in granted)
        for _, need, rate, etag in granted:
            await self._write(need.name, limits.started(rate, need, start), etag)
        return start, None

    async def _write(self, name: LockName, rate: Rate, etag: str | None) -> None:
        ledger, (partition, key) = self._ledger(name), keys.rate(name)
        await ledger.table.write(partition, [ledger.put(key, rate, etag)])

    def _ledger(self, name: LockName) -> Ledger:
        return self._deployment.account_of_lock(name).ledger
