"""How fast leaders delete expired history, beside how fast an account can write it."""

import asyncio
from concurrent.futures import Executor
from dataclasses import replace

from benchmarks.model import chart
from benchmarks.model.world import World, simulate
from benchmarks.report import Report
from tablecron.ledger import keys, kinds, timeline
from tablecron.ledger.codec import NEWEST_FORMAT, columns_of, dump, unique_part
from tablecron.ledger.table import record_key
from tablecron.model.history import HistoryRecord
from tablecron.model.ids import Key
from tablecron.model.layout import PARTITIONS
from tablecron.storage.base import Write
from tests.support.pool import LEDGER

RECORDS = 50_000
SHARDS = (1, 4)
_PER_TENANT = 50
_RETENTION = 3600


async def pace(world: World, shards: int) -> float:
    """Records a second, where each has a timeline row to itself, which is the most that there can be."""
    pool, deleted = world.pool, []
    world.change_layout(bounds=tuple(f"t{number}" for number in range(1, shards)))
    ended = HistoryRecord("", "", "succeeded", pool.now(), task="work", final=True)
    for number in range(RECORDS):
        key = Key(f"t{number // _PER_TENANT}", f"s{number}")
        text = dump(record := replace(ended, tenant=key.tenant, id=key.id))
        own = Write("insert", record_key(record, text), columns_of(text, NEWEST_FORMAT))
        copy = timeline.write_of(key, record.ended_at, unique_part(text), [text], NEWEST_FORMAT)
        pool.account.write(LEDGER, keys.partition_of(key), [own, copy])

    def note(table, changes) -> None:
        gone = (one.before for one in changes if one.after is None)
        deleted.extend(
            (row.partition, pool.now()) for row in gone if row.key.startswith(kinds.HISTORY.prefix)
        )

    pool.account.on_write = note
    pool.skip_to("09:01")
    for _ in range(shards):
        world.start("scheduler", history_retention=_RETENTION)
    # Until then only the slower pruner, which reads every row, has been at work.
    await asyncio.sleep(_RETENTION / 8 - 1)
    before = len(deleted)
    await world.until(lambda: len(deleted) == RECORDS, _RETENTION)
    # Each by itself, since the leaders were elected some seconds apart.
    own = (PARTITIONS[index::shards] for index in range(shards))
    passes = [[at for partition, at in deleted[before:] if partition in partitions] for partitions in own]
    return sum(len(times) / (times[-1] - times[0]).total_seconds() for times in passes)


def pruning(processes: Executor) -> Report:
    found = {shards: processes.submit(simulate, pace, shards) for shards in SHARDS}
    report = Report("Pruning history (modelled)", ["Shards", "Records deleted a second"])
    for shards, future in found.items():
        report.add(shards, round(future.result()))
    report.expect(found[SHARDS[-1]].result() >= chart.CEILING, "as fast as an account can run schedules")
    return report
