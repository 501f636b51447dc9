"""Slows a whole node down while storage throttles it, and speeds it up again afterwards."""

import asyncio
import math
from collections.abc import Sequence

from tablecron.row import Row
from tablecron.runtime.clock import monotonic
from tablecron.storage.base import MAX_PAGE, Query, RowPage, Table, Throttled, Write

SLOWEST = 5.0
_WINDOW = 1.0
# Azure refuses some requests at any load, as it moves partitions about. Slowing down would not spare those.
_TOLERATED = 0.08
_FEWEST_REFUSALS = 3
_CALM_WINDOWS = 10


class Throttle:
    """A rate limit on new work and retries, each of which awaits `turn`. It is off until storage throttles.

    Renewals and results of claimed runs never wait here, so they get the capacity that this frees.
    """

    def __init__(self) -> None:
        self._rate = math.inf
        self._line = asyncio.Lock()
        self._next_at = -math.inf
        self._window_began = self._refused_at = -math.inf
        self._turns = self._earlier_turns = 0
        self._answers = self._refusals = 0
        self._last_refusal: Throttled | None = None
        self._calm = 0

    @property
    def is_active(self) -> bool:
        self._adjust()
        return self._rate < math.inf

    @property
    def was_refused_lately(self) -> bool:
        """A sweep makes too few requests for `is_active`, and each takes a thousand rows from the workers."""
        return monotonic() - self._refused_at < _CALM_WINDOWS * _WINDOW

    def answered(self) -> None:
        self._answers += 1

    def throttled(self, error: Throttled) -> None:
        """The transactions that shared a request all report its one error."""
        self._adjust()
        self._refusals += error is not self._last_refusal
        self._last_refusal, self._refused_at = error, monotonic()

    async def turn(self) -> None:
        if not self.is_active:
            self.charge(1)
            return
        async with self._line:
            await asyncio.sleep(self._next_at - monotonic())
            self.charge(1)

    def charge(self, turns: int) -> None:
        """Count work that was started without waiting. The next caller of `turn` waits that much longer."""
        if self.is_active:
            # Timers fire late, and at a high rate the next callers must be able to make up for that.
            self._next_at = max(self._next_at, monotonic() - 0.05) + turns / self._rate
        self._turns += turns

    def _adjust(self) -> None:
        """Cut the rate by half of the share refused. Raise it in growing steps once refusals are few."""
        now = monotonic()
        if (elapsed := now - self._window_began) < _WINDOW:
            return
        requests = self._answers + self._refusals
        by_chance = _TOLERATED * requests + 2 * math.sqrt(_TOLERATED * requests)
        if self._refusals >= max(by_chance, _FEWEST_REFUSALS):
            # Of two windows, since work that comes in bundles may miss one.
            used = min(self._rate, max(self._turns, self._earlier_turns) / _WINDOW)
            self._rate, self._calm = max(SLOWEST, used * (1 - self._refusals / requests / 2)), 0
            elapsed -= _WINDOW
        elif self._refusals > _TOLERATED * requests and elapsed < _CALM_WINDOWS * _WINDOW:
            # Too few to tell from chance, so they count again with the next window's.
            self._window_began, self._earlier_turns, self._turns = now, self._turns, 0
            self._answers, self._refusals = self._answers * 3 // 4, self._refusals * 3 // 4
            return
        for _ in range(int(min(elapsed / _WINDOW, _CALM_WINDOWS))):
            self._calm += 1
            self._rate = self._rate * (1 + self._calm / 20) if self._calm < _CALM_WINDOWS else math.inf
        self._window_began, self._earlier_turns = now, self._turns
        self._turns = self._answers = self._refusals = 0


class CountedTable:
    """Tells a throttle of each request that was answered, against which it weighs those refused."""

    def __init__(self, table: Table, throttle: Throttle) -> None:
        self._table = table
        self._throttle = throttle

    async def get(self, partition: str, key: str) -> Row | None:
        row = await self._table.get(partition, key)
        self._throttle.answered()
        return row

    async def write(self, partition: str, writes: Sequence[Write]) -> list[str]:
        etags = await self._table.write(partition, writes)
        self._throttle.answered()
        return etags

    async def page(self, query: Query, *, limit: int = MAX_PAGE, token: str | None = None) -> RowPage:
        page = await self._table.page(query, limit=limit, token=token)
        self._throttle.answered()
        return page
