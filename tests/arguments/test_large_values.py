"""Arguments and results that are too large for a row."""

import asyncio
import json
from datetime import timedelta

import pytest
from pydantic import SecretStr

from tablecron import Fail, ScheduleError, TablecronError
from tablecron.model.blobs import prefix_of
from tablecron.model.layout import PARTITIONS
from tablecron.model.payloads import MAX_INLINE_BYTES, MAX_JSON_BYTES
from tablecron.storage.base import Denied, Unavailable, Write
from tablecron_scheduler.blob_pruner import prune_blobs
from tablecron_scheduler.pruner import prune
from tablecron_testkit.memory import default_gate
from tests.arguments.test_secrets import use_format_1
from tests.support.clients import client_of
from tests.support.pool import LEDGER, virtual

BIG = "é" * 10_000  # Fewer characters than a row holds bytes, but more bytes.
VALUES = "tablecron-values"


class BlobGate:
    """Notes the requests for values, and fails them with `error` while there is one."""

    def __init__(self, error=None):
        self.error, self.operations = error, []

    async def __call__(self, request, apply):
        if request.target == VALUES:
            self.operations.append(request.operation)
            if self.error:
                await asyncio.sleep(0.05)
                raise self.error
        return await default_gate(request, apply)


def add_double(pool, **options):
    @pool.app.task(**options)
    async def double(ctx, text: str) -> str:
        pool.note(ctx, text=text)
        return text * 2

    return double


async def prune_after(pool, days, history_days=7):
    pool.skip_to(pool.now() + timedelta(days=days))
    await pool.deployment.sync()
    for partition in PARTITIONS:
        await prune(pool.deployment, partition, timedelta(days=history_days))
    for digit in PARTITIONS:
        await prune_blobs(pool.deployment, digit)
    return len(pool.account.blobs(VALUES))


async def delete_blobs(pool):
    for name in list(pool.account.blobs(VALUES)):
        await pool.deployment.values.delete(name)


@virtual
async def test_large_values_arrive_whole_however_the_job_was_added(pool):
    double = add_double(pool, lock="{text:.3}")

    @pool.app.task
    async def relay(ctx) -> str:
        return await (await ctx.submit(double, BIG + "c")).result()

    client = pool.client
    for text in ("short", BIG + "old", BIG + "r"):
        replaced = await client.enqueue("double", {"text": text}, id="r", on_duplicate="replace")
    [many] = await client.enqueue_many([{"task": "double", "args": {"text": BIG + "m"}}])
    handles = [await client.submit(double, BIG), await client.submit(relay)]
    assert (await handles[0].get()).args == {"text": BIG}
    pool.start()
    assert [await handle.result() for handle in handles] == [BIG * 2, (BIG + "c") * 2]
    for job, text in ((replaced, BIG + "r"), (many, BIG + "m")):
        run = await client.runs.wait(job.run_id)
        assert (run.args, run.result, run.note) == ({"text": text}, text * 2, None)
    assert len(pool.calls) == 4


@virtual
async def test_a_value_takes_a_blob_only_past_16_kib_and_is_refused_past_16_mib(pool):
    def of_size(size):
        return {"a": "x" * (size - len('{"a":""}'))}

    await pool.enqueue(args=of_size(MAX_INLINE_BYTES))
    assert not pool.account.blobs(VALUES)
    for size in (MAX_INLINE_BYTES + 1, MAX_JSON_BYTES):
        await pool.enqueue(args=of_size(size))
    with pytest.raises(ScheduleError, match=r"args: .*16,777,217 bytes.*limit is 16,777,216"):
        await pool.enqueue(args=of_size(MAX_JSON_BYTES + 1))
    assert sorted(map(len, pool.account.blobs(VALUES).values())) == [MAX_INLINE_BYTES + 1, MAX_JSON_BYTES]
    assert len(pool.states()) == 3


@virtual
async def test_a_deployment_with_no_large_value_never_asks_for_a_blob(pool):
    gate = BlobGate()
    client, double = client_of(pool, gate), add_double(pool)
    pool.start().gate = gate
    assert await (await client.submit(double, "x")).result() == "xx"
    await asyncio.sleep(120)  # The pruner's first pass.
    await client.purge()
    assert gate.operations == []


@virtual
async def test_steps_and_follow_ups_get_large_arguments_and_results(pool):
    add_double(pool, on_success="note")
    pool.app.pipeline("both", {"note": [], "double": ["note"]})
    await pool.enqueue("both", {"text": BIG})
    pool.start()
    await asyncio.sleep(10)
    assert [call.args for call in pool.calls] == [*[{"text": BIG}] * 2, {"text": BIG, "result": BIG * 2}]
    assert len(pool.account.blobs(VALUES)) == 2


@virtual
async def test_the_same_large_work_waits_only_once_behind_a_job(pool):
    jobs = [
        await pool.enqueue(args={"text": text}, id="a", on_duplicate="run_after")
        for text in (BIG, BIG, BIG, BIG + "!")
    ]
    assert [job.created for job in jobs] == [True, True, False, True]
    assert (await pool.client.runs.get(jobs[3].run_id)).args == {"text": BIG + "!"}


@virtual
async def test_lists_download_nothing_and_say_what_they_leave_out(pool):
    add_double(pool)
    await pool.enqueue("double", {"text": BIG}, id="ended")
    await pool.enqueue("double", {"text": BIG}, delay="1h")
    pool.start()
    await asyncio.sleep(5)
    gate = BlobGate()
    client = client_of(pool, gate)
    [waiting], [ended] = await client.runs.list(), await client.runs.list(status="succeeded")
    assert waiting.args is None and waiting.note.startswith("arguments too large to list")
    assert ended.result is None and ended.note.startswith("arguments and result too large to list")
    assert (await client.history("ended"))[0].note.startswith("result too large to list")
    assert gate.operations == []


@virtual
async def test_a_secret_in_a_large_value_arrives_whole_and_is_shown_masked(pool):
    @pool.app.task
    async def echo(text: str, key: SecretStr) -> tuple[str, SecretStr]:
        return text, key

    pool.start()
    handle = await pool.client.submit(echo, BIG, SecretStr("hunter2"))
    assert await handle.result() == (BIG, SecretStr("hunter2"))
    run = await handle.get()
    assert (run.args, run.result) == ({"text": BIG, "key": "***"}, [BIG, "***"])


@virtual
async def test_arguments_last_as_long_as_the_history_also_for_a_schedule_that_was_edited(pool):
    pool.put("s", "daily at 08:01", Args=json.dumps({"shop": "north"}))
    await pool.enqueue(args={"shop": "south"}, id="j")
    pool.start()
    await pool.until("08:01:10")
    pool.edit("s", Args=json.dumps({"shop": "west"}))
    runs = await pool.client.runs.list(status="succeeded")
    assert {run.id: run.args for run in runs} == {"s": {"shop": "north"}, "j": {"shop": "south"}}


@virtual
async def test_a_missing_blob_fails_the_run_clearly_and_is_never_taken_for_no_result(pool):
    double = add_double(pool)
    node = pool.start()
    ended = await pool.client.submit(double, BIG)
    await ended.result()
    await node.stop()
    job = await pool.enqueue("double", {"text": BIG})
    await delete_blobs(pool)
    pool.start()
    run = await pool.client.runs.wait(job.run_id)
    assert (run.status, run.attempt, len(pool.calls)) == ("failed", 1, 1)
    assert run.error.startswith("its arguments cannot be read: the blob tablecron-values/")
    assert "its result cannot be read" in (await ended.get()).note
    with pytest.raises(TablecronError, match=r"succeeded, but its result cannot be read: .* deleted"):
        await ended.result()


@pytest.mark.parametrize("text", [BIG, BIG[:5000]], ids=["reading arguments", "writing a result"])
@virtual
async def test_a_blob_outage_uses_no_attempt_and_repeats_no_work(pool, text):
    handle = await pool.client.submit(add_double(pool, max_attempts=1), text)
    gate = pool.start().gate = BlobGate(Unavailable("blobs are away"))
    await asyncio.sleep(200)
    assert gate.operations and pool.history() == []
    gate.error = None
    assert await handle.result() == text * 2
    assert (pool.outcomes(), len(pool.calls)) == (["succeeded"], 1)


@virtual
async def test_a_job_whose_blob_cannot_be_written_is_not_added(pool):
    with pytest.raises(Unavailable):
        await client_of(pool, BlobGate(Unavailable("blobs are away"))).enqueue("note", {"text": BIG})
    assert pool.states() == []


@pytest.mark.parametrize("why", ["16,777,218 bytes", "no right", "tablecron upgrade"])
@virtual
async def test_a_result_that_cannot_be_stored_says_why(pool, why):
    @pool.app.task
    async def report() -> str:
        return "x" * MAX_JSON_BYTES if "bytes" in why else BIG

    if "upgrade" in why:
        await use_format_1(pool)
    pool.start().gate = BlobGate(Denied("no right"))
    handle = await pool.client.submit(report)
    with pytest.raises(TablecronError, match=f"succeeded, but the result was not kept: .*{why}"):
        await handle.result()
    run = await handle.get()
    assert run.status == "succeeded" and why in run.note


@virtual
async def test_a_blob_is_pruned_only_once_nothing_names_it(pool):
    add_double(pool)
    await pool.enqueue("double", {"text": BIG})
    for text in (BIG, BIG + "!"):
        await pool.enqueue(args={"text": text}, id="later", delay="365d", on_duplicate="run_after")
    assert not (await pool.enqueue(args={"text": BIG}, id="later")).created
    await pool.deployment.values.put("0-someone-elses.json", b"{}")
    node = pool.start()
    await asyncio.sleep(5)
    await node.stop()
    assert await prune_after(pool, days=0.9) == 6
    assert await prune_after(pool, days=1) == 5  # The ignored duplicate's.
    assert await prune_after(pool, days=364) == 3  # Those in the history.
    pool.start()
    await asyncio.sleep(60)
    assert [call.args["text"] for call in pool.calls[1:]] == [BIG, BIG + "!"]


@virtual
async def test_the_leader_prunes_blobs(pool):
    job = await pool.enqueue(args={"text": BIG})
    await pool.client.runs.cancel(job.run_id)
    pool.skip_to(pool.now() + timedelta(days=2))
    pool.start("scheduler", history_retention=120)
    await asyncio.sleep(300)
    assert not pool.account.blobs(VALUES)


@virtual
async def test_a_run_that_is_retried_as_the_pruner_looks_keeps_its_blob(pool):
    @pool.app.task
    async def doomed(ctx, text: str):
        pool.note(ctx, text=text)
        raise Fail("no")

    job, node = await pool.enqueue("doomed", {"text": BIG}), pool.start()
    await pool.client.runs.wait(job.run_id)
    await node.stop()
    for row in pool.ledger("h"):  # The history and its timeline, so that only the failure names the blob.
        pool.account.write(LEDGER, row.partition, [Write("delete", row.key)])
    assert await prune_after(pool, days=2) == 1

    async def retry_once_the_state_was_read(request, apply):
        page = await default_gate(request, apply)
        if request.partition and [row for row in getattr(page, "rows", ()) if row.key.startswith("s.")]:
            await pool.client.runs.retry_all()
        return page

    racing = await client_of(pool, retry_once_the_state_was_read)._connection.home()
    await prune_blobs(racing, prefix_of("default")[0])
    assert (await pool.client.runs.get(job.run_id)).status == "retrying"
    pool.start()
    await pool.client.runs.wait(job.run_id)
    assert [call.args for call in pool.calls] == [{"text": BIG}] * 2


@virtual
async def test_a_purge_erases_its_tenants_blobs_and_no_others(pool):
    client = client_of(pool, default_gate).for_tenant("leaving")
    await client.runs.list()  # It reads the layout before there is any blob.
    for tenant in ("leaving", "staying"):
        await pool.enqueue(args={"text": BIG}, tenant=tenant)
    await client.purge()
    [name] = pool.account.blobs(VALUES)
    assert name.startswith(prefix_of("staying"))


@virtual
async def test_submit_refuses_arguments_past_16_mib_at_the_call(pool):
    @pool.app.task
    async def count(text: str) -> None: ...

    with pytest.raises(ScheduleError, match=r"args: .*16,777,227 bytes.*limit is 16,777,216"):
        await pool.client.submit(count, "é" * (MAX_JSON_BYTES // 2))
    assert pool.states() == []


@virtual
async def test_what_is_no_task_or_no_mapping_is_named_as_that(pool):
    with pytest.raises(ScheduleError, match="task: 7 is not a function"):
        await pool.client.submit(7)
    with pytest.raises(ScheduleError, match=r"args: \[1, 2\] is not a JSON object such as"):
        await pool.client.enqueue("note", [1, 2])
