"""A move, and a slow or late process beside it."""

import asyncio
from collections import Counter
from datetime import timedelta

import pytest

from tablecron import Conflict, NotFound, aio
from tablecron.model.ids import digest
from tablecron.storage.base import Unavailable, Write
from tablecron_testkit.memory import default_gate
from tests.support.accounts import account, move, settled_in_home, tenant_for, traces, until_step
from tests.support.clients import client_of
from tests.support.pool import LEDGER, SCHEDULES, virtual


def stalling(pool, seconds, when):
    """From the first request for which `when` holds, this process reaches nothing for `seconds`."""
    began, loop = [], asyncio.get_running_loop()

    async def gate(request, apply):
        if not began and when(request):
            began.append(loop.time())
        if began and loop.time() < began[0] + seconds:
            await asyncio.sleep(0.05)
            raise Unavailable("the network is away")
        return await default_gate(request, apply)

    return gate, began


@virtual
async def test_a_mover_that_begins_after_another_has_finished_changes_nothing(pool):
    acme = await settled_in_home(pool)
    await acme.enqueue("note", id="job", delay=100)
    gate, began = stalling(pool, 15, lambda r: r.operation == "write" and r.account == "home")
    slow = asyncio.create_task(aio.Admin(client_of(pool, gate, 7)).move_tenant("acme", to="b"))
    while not began:
        await asyncio.sleep(0.05)
    await move(pool)
    with pytest.raises(Conflict, match="someone else"):
        await slow
    await asyncio.sleep(200)
    assert len(pool.times("job")) == 1


@virtual
async def test_a_mover_that_was_overtaken_cannot_close_the_target(pool):
    acme = await settled_in_home(pool)
    began, seen = [], []

    async def gate(request, apply):
        """Its first write to b is lost, and the process is then frozen for 18 s."""
        if request.operation == "write" and request.account == "b" and not began:
            began.append(True)
            raise Unavailable("the connection was reset")
        if began and not seen:
            seen.append(True)
            await asyncio.sleep(18)
        return await default_gate(request, apply)

    slow = asyncio.create_task(aio.Admin(client_of(pool, gate, 7)).move_tenant("acme", to="b"))
    while not began:
        await asyncio.sleep(0.05)
    await move(pool)
    with pytest.raises(Conflict, match="someone else"):
        await slow
    assert (await acme.runs.wait((await acme.enqueue("note")).run_id, 10)).status == "succeeded"


@virtual
async def test_reads_during_a_move_miss_nothing(pool):
    acme = await settled_in_home(pool)
    run = await acme.enqueue("note", delay=3600)
    wrong = Counter()

    async def read(seed):
        await asyncio.sleep(seed * 0.7)
        client = client_of(pool, default_gate, seed).for_tenant("acme")
        while pool.now() < ends:
            wrong["empty list"] += not await client.schedules.list()
            try:
                await client.runs.get(run.run_id)
            except NotFound:
                wrong["runs.get NotFound"] += 1
            await asyncio.sleep(0.25)

    ends = pool.now() + timedelta(seconds=20)
    await asyncio.gather(move(pool), *map(read, range(2, 6)))
    assert not +wrong


@virtual
async def test_waiting_for_a_run_outlasts_a_move(pool):
    acme = await settled_in_home(pool)
    run = await acme.enqueue("note", delay=60)

    async def wait(seed):
        await asyncio.sleep(seed * 0.5)
        return (await client_of(pool, default_gate, seed + 2).for_tenant("acme").runs.wait(run.run_id)).status

    found = await asyncio.gather(move(pool), *map(wait, range(24)), return_exceptions=True)
    assert Counter(one if isinstance(one, str) else type(one).__name__ for one in found[1:]) == {
        "succeeded": 24
    }


@virtual
async def test_a_claim_that_lands_after_the_drain_calls_no_task(pool):
    acme, ended = await settled_in_home(pool), []

    @pool.app.task
    async def charge(ctx):
        await asyncio.sleep(10)
        ended.append(ctx.attempt)

    await pool.machines[0].stop()
    node = pool.start()
    await asyncio.sleep(5)
    await acme.enqueue("note", delay=4.7)  # For this, the node reads the moves just before the drain.
    await acme.enqueue("charge", id="job", delay=7.5)
    await asyncio.sleep(5)

    async def busy(request, apply):
        if request.operation == "write" and request.account == "home":
            await asyncio.sleep(1.5)
        return await default_gate(request, apply)

    node.gate = busy
    await move(pool)
    node.gate = default_gate
    await asyncio.sleep(200)
    assert len(ended) == 1


@virtual
async def test_a_pause_reaches_an_account_that_its_client_had_not_heard_of(pool):
    pool.start()
    operator = aio.Admin(client_of(pool, default_gate, 5))
    await operator.status()
    adding = asyncio.create_task(pool.add_accounts("b"))
    await asyncio.sleep(30)
    assert pool.deployment.layout.accounts == ("b",)
    await operator.pause(task="note")
    await adding
    await pool.enqueue(tenant=tenant_for(pool, "b"))
    await asyncio.sleep(30)
    assert not pool.calls


@virtual
async def test_hand_edits_in_the_new_account_stand_as_soon_as_it_is_named(pool):
    acme = await settled_in_home(pool)
    for id in ("deleted", "replaced"):
        await acme.schedules.create(id, task="note", schedule="daily at 02:00")
    moving = move(pool)
    await until_step(pool, "deleting")
    replaced = Write("upsert", "replaced", {"Task": "note", "Schedule": "daily at 05:00"})
    account(pool, "b").write(SCHEDULES, "acme", [Write("delete", "deleted"), replaced])
    await moving
    assert {one.id: one.next_run_at.hour for one in await acme.schedules.list()} == {
        "nightly": 2,
        "replaced": 5,
    }


@virtual
async def test_a_row_in_the_wrong_account_does_not_hide_the_real_one(pool):
    acme = await settled_in_home(pool)
    await move(pool)
    pool.put("nightly", "daily at 09:00", tenant="acme")
    await asyncio.sleep(30)
    rows = await pool.client.schedules.list_across_tenants()
    assert [one.schedule for one in rows] == [(await acme.schedules.get("nightly")).schedule]


@virtual
async def test_a_paused_tenant_stays_paused(pool):
    acme = await settled_in_home(pool)
    await acme.pause()
    await acme.enqueue("note", id="held")
    await asyncio.sleep(5)
    for number in range(40):
        await acme.enqueue("note", id=f"later{number}", delay=325)

    async def slow_copy(request, apply):
        """The copy of the tenant's own row is slow, as behind many states; a sweep of b comes first."""
        there = account(pool, "b")
        if (
            request.account == "home"
            and request.partition == digest("acme")[0]
            and any(row.key.startswith("s.") for row in there.rows(LEDGER))
            and not any(row.key.startswith("t.") for row in there.rows(LEDGER))
        ):
            while not any("acme" in one.text for name in there.queue_names() for one in there.messages(name)):
                await asyncio.sleep(0.05)
        return await default_gate(request, apply)

    await move(pool, gate=slow_copy)
    await asyncio.sleep(20)
    assert (await acme.limits()).paused
    assert not [call.ctx.job_id for call in pool.calls]


@pytest.mark.parametrize("purged", [False, True])
@virtual
async def test_a_write_that_lands_after_the_move_is_cleared_away(pool, purged):
    await settled_in_home(pool)
    armed = []

    async def freezing(request, apply):
        if armed and request.operation == "write" and armed.pop():
            await asyncio.sleep(15)
            return apply()
        return await default_gate(request, apply)

    acme = client_of(pool, freezing, 9).for_tenant("acme")
    await acme.enqueue("note", delay=3600)
    moving = move(pool)
    await until_step(pool, "draining")
    await asyncio.sleep(3)
    armed.append(True)
    await acme.enqueue("note", {"secret": "personal"}, id="late")
    await moving
    await (acme.purge() if purged else asyncio.sleep(150))
    assert not traces(pool, "home", "acme")


@virtual
async def test_a_task_that_waits_for_its_child_calls_the_move_off(pool):
    @pool.app.task
    async def child():
        pass

    @pool.app.task
    async def parent(ctx):
        await asyncio.sleep(8)
        await (await ctx.submit(child)).result()

    acme = await settled_in_home(pool)
    await pool.machines[0].stop()
    pool.start()
    run = await acme.enqueue("parent")
    await asyncio.sleep(3)
    with pytest.raises(Conflict, match="unless it waits for another run"):
        await move(pool, wait="20s")
    assert (await acme.runs.wait(run.run_id, 30)).status == "succeeded"


@virtual
async def test_a_tasks_queue_message_goes_to_home(pool):
    @pool.app.task
    async def send(ctx):
        await ctx._backend.send("orders", "hello", 0)  # As builtins/queue.py does.

    acme = await settled_in_home(pool)
    await move(pool)
    assert (await acme.runs.wait((await acme.enqueue("send")).run_id)).status == "succeeded"
    assert [name for name in ("home", "b") if "orders" in account(pool, name).queue_names()] == ["home"]


@virtual
async def test_a_held_backlog_costs_few_requests_and_runs_afterwards(pool):
    acme, requests = await settled_in_home(pool), Counter()
    await acme.enqueue("note", {"takes": 100}, id="long")
    await asyncio.sleep(3)
    moving = move(pool, wait="25s")
    await until_step(pool, "draining")
    await asyncio.sleep(4)

    async def counting(request, apply):
        requests[request.service] += 1
        return await default_gate(request, apply)

    pool.machines[0].gate = counting
    await acme.enqueue_many([{"task": "note"}] * 600)
    await asyncio.sleep(18)
    moving.cancel()
    await asyncio.gather(moving, return_exceptions=True)
    assert requests["queue"] < 600
    await asyncio.sleep(20)
    assert len(pool.calls) == 601


@virtual
async def test_a_move_to_an_account_that_no_node_serves_is_refused(pool):
    acme = pool.client.for_tenant("acme")
    await acme.enqueue("note", delay=3600)
    await pool.add_accounts("b")
    pool.start(accounts="home")
    await asyncio.sleep(5)
    with pytest.raises(Conflict, match="no scheduler serves the account b"):
        await move(pool)
    await acme.enqueue("note")
    await asyncio.sleep(120)
    assert pool.calls


@virtual
async def test_an_etag_from_the_old_account_does_not_bring_back_a_cancelled_waiter(pool):
    calls = []

    @pool.app.task(lock="record", lock_scope="global")
    async def write(ctx, takes: float = 0):
        calls.append(ctx.job_id)
        await asyncio.sleep(takes)

    def its_row(name, kind):
        rows = account(pool, name).rows(LEDGER)
        (row,) = (row for row in rows if row.key.startswith(kind) and '"waiter"' in row.columns["Body"])
        return row

    acme = await settled_in_home(pool)
    await pool.enqueue("write", {"takes": 120}, tenant=tenant_for(pool, "home"), id="holder")
    await asyncio.sleep(3)
    # Only in the middle of a long line is a run woken by the state that its row there carries.
    for id in (*map(str, range(20)), "waiter", "next", "last"):
        await pool.enqueue("write", tenant="acme" if id == "waiter" else tenant_for(pool, "home"), id=id)
        await asyncio.sleep(1)
    await asyncio.sleep(3)
    old_state, in_line = its_row("home", "s."), its_row("home", "w.")
    await move(pool)
    await acme.runs.cancel("waiter")
    await asyncio.sleep(5)
    pool.account.write(LEDGER, in_line.partition, [Write("upsert", in_line.key, in_line.columns)])  # Late.
    object.__setattr__(its_row("b", "s."), "etag", old_state.etag)  # As two accounts can agree.
    await asyncio.sleep(200)
    assert len(calls) == 23 and "waiter" not in calls
