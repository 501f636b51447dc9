"""Records that share timeline rows are listed, and pruned, like any others."""

import asyncio

from tablecron.model.layout import PARTITIONS
from tablecron_scheduler.history_pruner import HistoryPruner
from tests.support.clients import everything
from tests.support.pool import virtual


async def run_jobs(pool, tenant, count):
    await pool.client.for_tenant(tenant).enqueue_many([{"task": "note"}] * count)
    worker = pool.start("worker")
    await asyncio.sleep(10)
    await worker.stop()


@virtual
async def test_pages_of_any_size_give_each_record_of_a_shared_row_once_and_in_order(pool):
    await run_jobs(pool, "acme", 300)
    assert len(pool.ledger("ht.")) < 200
    records = await everything(pool.client.for_tenant("acme").history, limit=7)
    times = [record.ended_at for record in records]
    assert len({record.run_id for record in records}) == len(records) == 300
    assert times == sorted(times, reverse=True)


@virtual
async def test_the_pruner_deletes_all_that_has_expired_and_nothing_else(pool):
    for tenant in ("a", "b"):
        await run_jobs(pool, tenant, 300)
    pool.skip_to("09:30")
    await run_jobs(pool, "a", 40)
    pruner = HistoryPruner(pool.deployment, PARTITIONS, 3600)
    await asyncio.gather(*map(pruner.prune, PARTITIONS))
    assert [record.ended_at.hour for record in pool.history()] == [9] * 40
    assert [len(await everything(pool.client.for_tenant(one).history, limit=100)) for one in "ab"] == [40, 0]
