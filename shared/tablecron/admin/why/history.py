"""The parts of one schedule's or job's history that `why` needs, however long that history is."""

from dataclasses import dataclass, replace
from datetime import datetime, timedelta

from tablecron.admin.ranges import first_rows
from tablecron.engine.deployment import Deployment
from tablecron.ledger import keys, kinds
from tablecron.ledger.table import readable
from tablecron.model.history import HistoryRecord
from tablecron.model.ids import Key, group_of
from tablecron.storage.base import MAX_PAGE, Query
from tablecron.transitions.occurrences import TICK

_ENOUGH = 200
_MOST_WINDOWS = 24
_NARROWER = 16
_CLOCK_ERROR = timedelta(seconds=3)


@dataclass(frozen=True, slots=True)
class Records:
    """Oldest first. With `cut_off`, there are more."""

    items: list[HistoryRecord]
    cut_off: bool


class History:
    def __init__(self, deployment: Deployment, key: Key) -> None:
        group = group_of(key.tenant, key.id)
        self._deployment = deployment
        self._prefix = kinds.HISTORY.of(key.tenant, group)
        self._all = keys.under(group[0], self._prefix)

    async def newest(self) -> Records:
        return await self._read(self._all, _ENOUGH)

    async def edits(self) -> Records:
        return await self._read(replace(self._all, equals={"Run": ""}))

    async def of_run(self, run_id: str, since: datetime) -> Records:
        return await self._read(replace(self._between(since, None), equals={"Run": run_id}))

    async def has_any_before(self, at: datetime) -> bool:
        older = replace(self._all, key_from=self._prefix + keys.age(at - _CLOCK_ERROR))
        return bool((await self._read(older, 1)).items)

    async def around(self, at: datetime) -> Records:
        """A node whose clock is behind can record an occurrence's skip before the occurrence's time."""
        return await self.first_since(at - _CLOCK_ERROR)

    async def first_since(self, since: datetime) -> Records:
        """Rows only come newest first, so narrow a window until all of it fits in a page."""
        found: list[HistoryRecord] = []
        ends: list[datetime | None] = [None]
        for _ in range(_MOST_WINDOWS):
            window = await self._read(self._between(since, ends[-1]))
            if window.cut_off:
                reached = window.items[0].ended_at if window.items else ends[-1] or since
                ends += [reached, since + (reached - since) / _NARROWER]
                continue
            found += window.items
            if (end := ends.pop()) is None:
                return Records(found, False)
            if len(found) >= _ENOUGH:
                break
            since = end + TICK
        return Records(found, True)

    def _between(self, first: datetime, last: datetime | None) -> Query:
        start = self._prefix + (keys.age(last) if last else "")
        return replace(self._all, key_from=start, key_before=f"{self._prefix}{keys.age(first)}~")

    async def _read(self, query: Query, most: int = MAX_PAGE) -> Records:
        found = await first_rows(self._deployment, query, most)
        records = [one for row in reversed(found.rows) if (one := readable(HistoryRecord, row))]
        return Records(records, found.cut_off)
