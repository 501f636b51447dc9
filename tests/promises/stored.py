"""A deployment caught in the middle of everything, as stored.

`python -m tests.promises.stored` writes this version's file. The file of a released format never changes.
"""

import asyncio
import json
import logging
import sys
from datetime import datetime
from pathlib import Path

from tablecron import Fail, aio
from tablecron.admin.scaling import scale
from tablecron.ledger.codec import NEWEST_FORMAT
from tablecron.messaging.wake_messages import WakeMessage
from tablecron.model.ids import Key
from tablecron.storage.base import Write
from tablecron_testkit import virtual_time
from tests.support.pool import LEDGER, SCHEDULES, Pool, at

FOLDER = Path(__file__).parent
SAMPLES = sorted([*FOLDER.glob("format-*.jsonl"), *FOLDER.glob("every-field-*.jsonl")])
CAUGHT_AT = at("08:01:10")
LEASES = "tablecron-leases"
VALUES = "tablecron-values"


def add_tasks(pool):
    """Whatever starts before the catch is slow or fails, so that it is still there to be caught."""

    def before_the_catch():
        return pool.now() < CAUGHT_AT

    @pool.app.task(backoff=("1m", "1m"), on_success="note", give_up_after="1d")
    async def flaky(ctx):
        pool.note(ctx)
        if before_the_catch():
            ctx.progress(3, 7, "reading")
            await ctx.save_checkpoint({"rows": 3})
            logging.getLogger("flaky").warning("no answer")
            raise OSError("no route")
        return {"rows": 7}

    @pool.app.task
    async def doomed(ctx, name: str):
        pool.note(ctx, name=name)
        if before_the_catch():
            raise Fail("no such customer")

    @pool.app.task
    async def slow(ctx, n: int = 0):
        pool.note(ctx, n=n)
        await asyncio.sleep(600 if before_the_catch() else 1)

    @pool.app.task(rate="1/m")
    async def polite(ctx):
        pool.note(ctx)

    pool.app.limit("site", concurrency=40, rate="1/m", burst=2, per="{n}")

    @pool.app.task(limits=["site"])
    async def crawl(ctx, n: int = 0):
        await slow(ctx, n)

    pool.app.pipeline("nightly", {"note": [], "slow": ["note"], "flaky": ["slow"]})
    pool.app.pipeline("order", {"note": [], "doomed": ["note"]}, undo={"note": "slow"}, on_skip="fail")


async def _bring_about(pool):
    client = aio.Client._over(pool.deployment)
    await scale(pool.deployment, shards=2, width=2)
    pool.put("berlin", "daily at 09:05", tenant="müller & söhne", Timezone="Europe/Berlin", Owner="café")
    pool.put("done", "once", StartAt="2027-03-01 07:00")
    pool.put("deleted", "once", StartAt="2027-03-01 07:00")
    pool.put("paused", "* * * * *", Enabled=False)
    pool.put("invalid", "0 9 31 2 *")
    pool.put("retrying", "daily at 08:01", Task="flaky", Jitter="2s", ExpiresAfter="1h", Overlap="skip")
    pool.put("running", "daily at 08:01", Task="slow", CatchUp="all")
    pool.put("pipeline", "daily at 08:01", Task="nightly")
    # Just before the catch, or restoring its row would count as the write that resumes it.
    pool.put(
        "gave up", "daily at 08:01:08", Task="doomed", Args='{"name": "a"}', PauseAfter=1, Backoff="1s, 5s"
    )
    pool.put("replacing", "daily at 08:01", Task="slow", Overlap="replace", OnFailureArgs='{"n": 1}')
    limited = client.for_tenant("limited")
    await limited.set_limits(
        concurrency=2, rate="1/s", priority="low", max_schedules=1, shortest_interval="1h"
    )
    await limited.schedules.create("urgent", task="note", schedule="daily at 08:04", priority="high")
    await aio.Admin(client).pause(queue="paused")
    node = pool.start()
    await pool.until("08:00:20")
    await client.schedules.delete("deleted")
    await client.enqueue("doomed", {"name": "café"}, id="failed")
    await client.enqueue("order", {"name": "café"}, id="undoing", lock="order")
    await client.enqueue("crawl", id="limited")
    await client.enqueue("note", {"text": "é" * 5000, "more": "x" * 6000}, id="later", delay="8m")
    await client.enqueue("note", {"text": "x" * 17_000}, id="large", delay="8m")
    for n in (1, 2):
        await client.enqueue("slow", {"n": n}, id="twice", lock="match", on_duplicate="run_after")
    async with client.batches.open("batch", then="note") as batch:
        await batch.enqueue("note", id="ended member")
        await batch.enqueue("slow", id="live member")
    await pool.until("08:01:02")
    await client.enqueue("note", id="waiter", lock="match")
    for n in (1, 2):
        await client.enqueue("polite", id=f"polite{n}")
    await client.schedules.backfill("running", at("2027-02-26 00:00"), at("2027-02-28 00:00"))
    await pool.deployment.storage.queue("tablecron-default-main").send("junk")
    later = [(WakeMessage(Key("gone", f"s{n}"), 1, at("08:04")), "default") for n in range(17)]
    await pool.deployment.dispatcher.send_all(later, depth=1000)  # Some share a partition, and so a bundle.
    await pool.until(CAUGHT_AT)
    node.kill()


def _dump(pool):
    for table in (SCHEDULES, LEDGER):
        for row in pool.account.rows(table):
            yield {"table": table, "partition": row.partition, "key": row.key, "columns": dict(row.columns)}
    for queue, message in pool.messages():
        yield {"queue": queue, "text": message.text}
    for name, data in pool.account.blobs(VALUES).items():
        yield {"blob": name, "text": data.decode()}
    for lease in pool.account.leases(LEASES):
        yield {"lease": lease.name, "note": dict(lease.note)}


def read(path):
    def dated(value):
        return datetime.fromisoformat(value["$time"]) if "$time" in value else value

    return [json.loads(line, object_hook=dated) for line in path.read_text(encoding="utf-8").splitlines()]


async def restore(pool, items):
    pool.skip_to(CAUGHT_AT)
    lease_id = "00000000-0000-0000-0000-000000000001"
    for item in items:
        if "table" in item:
            pool.account.write(
                item["table"], item["partition"], [Write("insert", item["key"], item["columns"])]
            )
        elif "blob" in item:
            await pool.deployment.values.put(item["blob"], item["text"].encode())
        elif "queue" in item:
            await pool.deployment.storage.queue(item["queue"]).send(item["text"])
        else:
            await pool.deployment.leases.acquire(item["lease"], lease_id, 15)
            await pool.deployment.leases.publish(item["lease"], lease_id, item["note"])


async def _record(path):
    pool = Pool()
    add_tasks(pool)
    await _bring_about(pool)
    lines = [json.dumps(item, default=lambda time: {"$time": time.isoformat()}) for item in _dump(pool)]
    await pool.close()
    path.write_text(
        "".join(f"{line}\n" for line in lines).replace(json.dumps(f"{FOLDER.parents[1]}/")[1:-1], "")
    )


if __name__ == "__main__":
    target = FOLDER / f"format-{NEWEST_FORMAT}.jsonl"
    if target.exists():
        sys.exit(f"{target.name} is already there")
    virtual_time.run(_record(target))
