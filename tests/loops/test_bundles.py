"""A deep backlog shares queue messages, and its runs behave as if each had its own."""

import asyncio
import json
from collections import Counter
from datetime import timedelta

import pytest

from tablecron.ledger import keys, kinds
from tablecron.ledger.codec import to_columns
from tablecron.messaging.bundles import DEEP, bundle_size, bundles
from tablecron.messaging.wake_messages import bundle, unbundle
from tablecron.model.layout import Layout
from tablecron.storage.base import Throttled, Write
from tablecron_testkit.memory import default_gate
from tests.support.pool import LEDGER, virtual


async def backlog(pool, count=DEEP, **args):
    await pool.client.enqueue_many({"task": "note", "id": f"j{n}", "args": args} for n in range(count))


def starts(pool):
    return Counter(Counter(call.ctx.run_id for call in pool.calls).values())


@pytest.mark.parametrize(("depth", "size"), [(1, 1), (255, 1), (256, 4), (1000, 15), (10**6, 32)])
def test_bundles_grow_with_the_backlog(depth, size):
    assert bundle_size(depth) == size


def test_a_bundle_fits_a_message_whatever_its_members_hold():
    texts = [json.dumps({"n": n, "text": "&" * 4000}, separators=(",", ":")) for n in range(70)]
    made = list(bundles(texts, 32))
    assert [text for one in made for text in unbundle(one)] == texts
    assert max(len(one.replace("&", "&amp;")) for one in made) < 64 * 1024


@virtual
async def test_a_deep_backlog_takes_few_messages_and_a_short_one_a_message_each(pool):
    await backlog(pool, DEEP - 1)
    assert len(pool.messages()) == DEEP - 1
    await pool.client.enqueue_many([{"task": "note"}] * 1000)
    assert 64 <= len(pool.messages()) - DEEP < 150
    pool.start("worker")
    await asyncio.sleep(30)
    assert starts(pool) == {1: 999 + DEEP} and not pool.messages()


@virtual
async def test_a_peak_of_schedules_is_bundled(pool):
    for number in range(600):
        pool.put(f"s{number}", "daily at 08:07", f"t{number % 7}")
    pool.start("scheduler")
    await pool.until("08:06:50")
    assert len(pool.messages()) < 150
    pool.start("worker")
    await pool.until("08:07:20")
    assert starts(pool) == {1: 600} and min(call.at for call in pool.calls) >= pool.calls[0].ctx.scheduled_for


@virtual
async def test_bundles_spread_over_workers_with_few_slots(pool):
    machines = [pool.start("worker", concurrency=2) for _ in range(8)]
    await backlog(pool, 320, takes=1)
    await asyncio.sleep(30)  # Sixteen slots need twenty seconds.
    assert starts(pool) == {1: 320} and all(one.storage.requests["table"] > 40 for one in machines)


@virtual
async def test_no_worker_keeps_a_long_run_waiting_that_another_could_start(pool):
    for _ in range(8):
        pool.start("worker", concurrency=4)
    due = pool.now() + timedelta(seconds=5)
    await asyncio.gather(*(pool.enqueue(args={"takes": 1}, start_at=due) for _ in range(8 * 4 * 6)))
    await pool.until(due + timedelta(seconds=5.9))
    assert starts(pool) == {1: 8 * 4 * 6}


@virtual
async def test_an_autoscaler_sees_each_run_that_waits_behind_long_ones(pool):
    await backlog(pool, 600, takes=600)
    pool.start("worker", concurrency=4)
    await asyncio.sleep(45)
    assert len(pool.calls) == 4 and len(pool.messages()) == 600


@virtual
async def test_a_run_that_lasts_does_not_wake_its_neighbours_again(pool):
    jobs = [{"task": "note", "args": {"takes": 100 * (n % 50 == 0)}} for n in range(300)]
    await pool.client.enqueue_many(jobs)
    pool.start("worker")
    await asyncio.sleep(28)
    assert [len(unbundle(message.text)) for _, message in pool.messages()] == [1] * 6
    await asyncio.sleep(120)
    assert starts(pool) == {1: 300} and set(pool.outcomes()) == {"succeeded"} and not pool.messages()


@pytest.mark.parametrize("after", [1, 25])
@virtual
async def test_a_dead_workers_runs_restart_with_no_leader(pool, after):
    await backlog(pool, takes=40)
    doomed = pool.start("worker", concurrency=16)
    await asyncio.sleep(after)
    doomed.kill()
    pool.start("worker", concurrency=DEEP)
    await asyncio.sleep(120)
    assert Counter(pool.outcomes()) == {"succeeded": DEEP, "lost": 16}


@virtual
async def test_a_refusal_to_put_a_bundle_back_delays_nothing_for_long(pool):
    await backlog(pool, 1000)
    refused = []

    async def gate(request, apply):
        if request.operation == "hide" and len(refused) < 3:
            refused.append(request)
            raise Throttled("busy")
        return await default_gate(request, apply)

    pool.start("worker").gate = gate
    await asyncio.sleep(20)
    assert len(refused) == 3 and starts(pool) == {1: 1000}


@virtual
async def test_a_member_that_cannot_be_read_goes_to_the_poison_queue_alone(pool):
    await backlog(pool)
    name, message = pool.messages()[0]
    pool.account.lose_message(name, message.id)
    await pool.deployment.storage.queue(name).send(bundle(['{"format":2}', *unbundle(message.text)]))
    pool.start("worker")
    await asyncio.sleep(20)
    assert starts(pool) == {1: DEEP} and [name for name, _ in pool.messages()] == ["tablecron-poison"]


@virtual
async def test_format_1_has_no_bundles(pool):
    pool.account.write(LEDGER, keys.COMMON, [Write("insert", kinds.LAYOUT.prefix, to_columns(Layout(), 1))])
    await backlog(pool)
    assert len(pool.messages()) == DEEP
