"""Sends several transactions of one partition in one request. A conflict fails only its own transaction."""

import asyncio
from collections import Counter
from collections.abc import Coroutine, Sequence
from dataclasses import dataclass
from typing import Any

from tablecron.ledger import timeline
from tablecron.storage.base import MAX_WRITES, Rejected, Stale, Table, Write

GATHER = 0.05
# While the partition's previous request is unanswered, gathering goes on, up to this many times as long.
_MOST_GATHERS = 5
# With fewer writes under way than this, there is little to share and waiting would only add delay.
BUSY = 6
_MOST_CHARACTERS = 500_000


@dataclass(slots=True)
class _Share:
    writes: Sequence[Write]
    etags: asyncio.Future[list[str]]


class SharedWrites:
    def __init__(self, table: Table) -> None:
        self._table = table
        self._gathering: dict[str, list[_Share]] = {}
        self._under_way = 0
        self._sending: Counter[str] = Counter()
        self._tasks: dict[asyncio.Task[None], None] = {}

    async def write(self, partition: str, writes: Sequence[Write]) -> list[str]:
        """As `Table.write`; a `Stale` index counts within these writes."""
        self._under_way += 1
        try:
            if self._under_way < BUSY:
                return await self._table.write(partition, writes)
            share = _Share(writes, asyncio.get_running_loop().create_future())
            if partition not in self._gathering:
                self._gathering[partition] = []
                self._spawn(self._gather(partition))
            self._gathering[partition].append(share)
            return await share.etags
        finally:
            self._under_way -= 1

    async def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    def _spawn(self, work: Coroutine[Any, Any, None]) -> None:
        task = asyncio.create_task(work)
        self._tasks[task] = None
        task.add_done_callback(self._tasks.pop)

    async def _gather(self, partition: str) -> None:
        for _ in range(_MOST_GATHERS):
            await asyncio.sleep(GATHER)
            if not self._sending[partition]:
                break
        for group in _groups(self._gathering.pop(partition)):
            self._spawn(self._send(partition, group, conflicts=0))

    async def _send(self, partition: str, group: list[_Share], conflicts: int) -> None:
        if not (group := [share for share in group if not share.etags.done()]):
            return
        self._sending[partition] += 1
        writes = timeline.shared(write for share in group for write in share.writes)
        try:
            etags = await self._table.write(partition, writes)
        except Stale as stale:
            self._resend(partition, _without_culprits(group, writes[stale.index], stale), conflicts + 1)
        except Exception as error:
            if isinstance(error, Rejected) and len(group) > 1:
                self._resend(partition, group, conflicts=2)
                return
            for share in group:
                if not share.etags.done():
                    share.etags.set_exception(error)
        else:
            by_key = {write.key: etag for write, etag in zip(writes, etags, strict=True)}
            for share in group:
                if not share.etags.done():
                    share.etags.set_result([by_key.get(write.key, "") for write in share.writes])
        finally:
            self._sending[partition] -= 1

    def _resend(self, partition: str, group: list[_Share], conflicts: int) -> None:
        # Azure reports only the first conflict of a request, so after two, send each transaction alone.
        for part in [group] if conflicts < 2 else [[share] for share in group]:
            self._spawn(self._send(partition, part, conflicts))


def _without_culprits(group: list[_Share], refused: Write, stale: Stale) -> list[_Share]:
    for share in group:
        if refused in share.writes and not share.etags.done():
            share.etags.set_exception(Stale(share.writes.index(refused), stale.reason))
    return [share for share in group if refused not in share.writes]


def _groups(shares: list[_Share]) -> list[list[_Share]]:
    """Transactions within Azure's limits, in which no row is written in two ways."""
    groups: list[list[_Share]] = []
    taken: dict[str, Write] = {}
    rows, size = set[str](), 0
    for share in shares:
        # The same merge with no ETag, as of a batch's gate, is made once for all who ask.
        own = {
            write.key: write
            for write in share.writes
            if write.action != "merge" or write.etag or taken.get(write.key) != write
        }
        own_size = sum(len(v) for write in share.writes for v in write.columns.values() if isinstance(v, str))
        own_rows = set(map(timeline.row_of, share.writes))
        is_full = len(rows) + len(own_rows - rows) > MAX_WRITES or size + own_size > _MOST_CHARACTERS
        if not groups or is_full or taken.keys() & own.keys():
            groups.append([])
            taken, rows, size = {}, set(), 0
        groups[-1].append(share)
        taken |= {write.key: write for write in share.writes}
        rows |= own_rows
        size += own_size
    return groups
