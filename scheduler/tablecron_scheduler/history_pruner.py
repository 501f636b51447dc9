"""Deletes expired history at the pace at which it is written.

The timeline is in order of time within each tenant, so this reads little but what has expired, and learns
from it the keys of the history's own rows. `pruner.py` reads every row, and so finds whatever this misses.
"""

from collections.abc import Sequence
from datetime import timedelta
from functools import partial

from tablecron.engine.deployment import Deployment
from tablecron.ledger import keys, kinds, timeline
from tablecron.ledger.codec import dump, is_known
from tablecron.ledger.table import readable, record_key
from tablecron.model.history import TimelineRow
from tablecron.row import Row
from tablecron.runtime import liveness
from tablecron.runtime.clock import monotonic
from tablecron.runtime.retries import all_of
from tablecron.storage.base import MAX_WRITES, Query, Stale, Write
from tablecron_scheduler.passes import SLOW_ROWS_A_SECOND, slowed

_EVERY = timedelta(hours=6)
_PAGE = 100
_DELETES_A_SECOND = 500  # In each partition: a quarter of its target.


class HistoryPruner:
    def __init__(self, deployment: Deployment, partitions: Sequence[str], retention: float) -> None:
        self._deployment = deployment
        self._partitions = partitions
        self._retention = timedelta(seconds=retention)
        self._every = max(60, min(self._retention / 8, _EVERY).total_seconds())
        self._has_rested = False

    async def one_pass(self) -> float:
        """A new leader has more urgent work, so it begins with a rest."""
        began_at = monotonic()
        if self._has_rested and self._deployment.layout.format >= timeline.FORMAT:
            await all_of(map(self.prune, self._partitions))
        self._has_rested = True
        return max(1, began_at + self._every - monotonic())

    async def prune(self, partition: str) -> None:
        deployment, prefix = self._deployment, kinds.TIMELINE.prefix
        expired = keys.age(deployment.clock.service_now() - self._retention)
        start, token = prefix, None
        while True:
            began_at, query = monotonic(), Query(partition, key_from=start, key_before=f"{prefix}~")
            page = await deployment.retry(
                partial(deployment.ledger.table.page, query, limit=_PAGE, token=token)
            )
            old = [row for row in page.rows if _age(row) > expired and is_known(row.columns.get("Format"))]
            deleted = await self._delete(partition, old)
            kept = (len(page.rows) - len(old)) * len(self._partitions)
            seconds = slowed(deployment, deleted / _DELETES_A_SECOND + kept / SLOW_ROWS_A_SECOND)
            await liveness.rest(began_at + seconds - monotonic())
            if (token := page.token) is None:
                return
            if page.rows and _age(last := page.rows[-1]) <= expired:  # Jump over the rest that is kept.
                start, token = f"{prefix}{last.key.split('.')[1]}.{expired}~", None

    async def _delete(self, partition: str, rows: Sequence[Row]) -> int:
        """The history first, so that a leader that dies in between leaves its successor the keys."""
        copies = filter(None, (readable(TimelineRow, row) for row in rows))
        records = {record_key(record, dump(record)): None for one in copies for record in one.records}
        doomed = [*records, *(row.key for row in rows)]
        for start in range(0, len(doomed), MAX_WRITES):
            writes = [Write("delete", key) for key in doomed[start : start + MAX_WRITES]]
            await self._deployment.retry(partial(self._write, partition, writes))
        return len(doomed)

    async def _write(self, partition: str, writes: list[Write]) -> None:
        while writes:
            try:
                await self._deployment.ledger.table.write(partition, writes)
                return
            except Stale as stale:  # The other pruner has been here, so leave it the rest of the history too.
                gone = writes.pop(stale.index)
                if gone.key.startswith(kinds.HISTORY.prefix):
                    writes[:] = [write for write in writes if not write.key.startswith(kinds.HISTORY.prefix)]


def _age(row: Row) -> str:
    return [*row.key.split("."), "", ""][2]
