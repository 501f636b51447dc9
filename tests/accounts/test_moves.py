"""A tenant moves to another account while it runs."""

import asyncio
from collections import Counter
from itertools import pairwise, product

import pytest

from tablecron import Conflict, NotFound, StorageError
from tablecron.storage.base import Unavailable, Write
from tablecron_testkit.memory import default_gate
from tests.support.accounts import account, admin, move, settled_in_home, traces, until_step
from tests.support.clients import client_of, everything
from tests.support.pool import SCHEDULES, virtual


@virtual
async def test_everything_of_a_tenants_follows_it_there_and_back(pool):
    tokens = []

    @pool.app.task(lock="record")
    async def locked(ctx, takes: float = 1):
        tokens.append(ctx.lock_token)
        await asyncio.sleep(takes)

    @pool.app.task(max_attempts=1)
    async def fails():
        raise ValueError("no")

    acme = await settled_in_home(pool)
    await acme.set_limits(concurrency=5)
    await acme.schedules.create("tick", task="note", schedule="every 2 seconds", catch_up="all")
    await acme.schedules.create("broken", task="fails", schedule="every 2 seconds", pause_after=1)
    await acme.enqueue("note", {"text": "x" * 20_000}, id="large", delay=200)
    async with acme.batches.open("pages", then="note") as batch:
        await batch.enqueue("note", delay=200)
    for takes in (8, 1, 1, 1):
        await acme.enqueue("locked", {"takes": takes})
    await asyncio.sleep(4)
    for source, target in pairwise(["home", "b", "c", "home"]):
        before = await everything(acme.history, limit=100)
        await move(pool, target)
        assert not traces(pool, source, "acme")
        assert (await everything(acme.history, limit=100))[-len(before) :] == before
        limits = await acme.limits()
        assert (limits.account, limits.concurrency) == (target, 5)
        await acme.enqueue("locked")
        await asyncio.sleep(15)
    await asyncio.sleep(200)
    ticks = [call.ctx.scheduled_for for call in pool.calls if call.ctx.schedule_id == "tick"]
    assert {(b - a).total_seconds() for a, b in pairwise(ticks)} == {2}
    assert (pool.now() - ticks[-1]).total_seconds() < 3
    assert set(Counter(call.ctx.run_id for call in pool.calls).values()) == {1}
    assert len(tokens) == 7 and all(a < b for a, b in pairwise(tokens))
    assert [len(call.args["text"]) for call in pool.calls if call.ctx.job_id == "large"] == [20_000]
    assert (await acme.batches.get("pages")).status == "finished"
    assert (await acme.schedules.get("broken")).status == "paused"
    assert [group.count for group in await admin(pool).failures()] == [1]
    assert not [one for one in await everything(acme.history, limit=100) if one.outcome == "lost"]


@virtual
async def test_calls_during_a_move_wait_for_it_and_none_is_lost(pool):
    await settled_in_home(pool)
    acme, moving = client_of(pool, default_gate).for_tenant("acme"), move(pool)
    waiting = asyncio.create_task(acme.runs.wait((await acme.enqueue("note", delay=40)).run_id))
    count = 0
    while not moving.done():
        await acme.enqueue("note", id=f"job{count}")
        await acme.schedules.update("nightly", args={"count": count})
        assert (await acme.schedules.get("nightly")).args == {"count": count}
        await asyncio.sleep(0.3)
        count += 1
    await moving
    assert (await waiting).status == "succeeded"
    assert Counter(call.ctx.job_id[:3] for call in pool.calls)["job"] == count


@pytest.mark.parametrize(
    ("frozen_for", "landed"), [*product([8, 12, 60], [False, True]), *product([8, 12], ["with no reply"])]
)
@virtual
async def test_a_job_whose_client_freezes_across_the_move_runs_once(pool, frozen_for, landed):
    await settled_in_home(pool)
    armed = []

    async def freezing(request, apply):
        if not (armed and request.operation == "write" and armed.pop()):
            return await default_gate(request, apply)
        result = apply() if landed is True else None
        await asyncio.sleep(frozen_for)
        if landed == "with no reply":
            apply()
            raise Unavailable("the connection was reset")
        return result if landed else apply()

    acme = client_of(pool, freezing).for_tenant("acme")
    await acme.enqueue("note", delay=3600)
    moving = move(pool)
    await until_step(pool, "draining")
    await asyncio.sleep(3)
    armed.append(True)
    await acme.enqueue("note", id="late")
    await moving
    await asyncio.sleep(200)
    assert len(pool.times("late")) == 1


@virtual
async def test_hand_edits_in_the_old_table_follow_until_its_rows_have_gone(pool):
    acme = await settled_in_home(pool)
    await acme.schedules.create("doomed", task="note", schedule="daily at 02:00")
    edited = []

    async def edit_after_the_copy(request, apply):
        if not edited and len(account(pool, "b").rows(SCHEDULES)) == 2:
            edited.append(pool.edit("nightly", "acme", Schedule="daily at 03:00"))
            pool.delete("doomed", "acme")
            pool.put("new", "daily at 04:00", tenant="acme")
        return await default_gate(request, apply)

    await move(pool, gate=edit_after_the_copy)
    assert {one.id: one.next_run_at.hour for one in await acme.schedules.list()} == {"nightly": 3, "new": 4}


@virtual
async def test_a_task_that_outlasts_the_wait_leaves_the_tenant_where_it_is(pool):
    acme = await settled_in_home(pool)
    await acme.enqueue("note", {"takes": 100}, id="long")
    await asyncio.sleep(3)
    with pytest.raises(Conflict, match=r"stays in home, since after 10s it still had 1 task running.*long"):
        await move(pool, wait="10s")
    assert not traces(pool, "b", "acme") and not (await admin(pool).accounts())[0].moving
    assert (await acme.runs.wait((await acme.enqueue("note")).run_id, 10)).status == "succeeded"


@pytest.mark.parametrize("to", ["b", "home", "c"])
@pytest.mark.parametrize("step", ["draining", "copying", "deleting"])
@virtual
async def test_a_move_that_was_cut_short_is_finished_called_off_or_redirected(pool, step, to):
    acme = await settled_in_home(pool)
    await acme.enqueue("note", id="job", delay=100)
    dead = asyncio.Event()

    async def dying(request, apply):
        if dead.is_set():
            raise asyncio.CancelledError
        result = await default_gate(request, apply)
        if any(f'"step":"{step}"' in row.columns["Body"] for row in pool.ledger("x.moves")):
            dead.set()
        return result

    move(pool, gate=dying)
    await dead.wait()
    assert [(one.tenant, one.step) for one in (await admin(pool).status()).accounts[0].moving] == [
        ("acme", step)
    ]
    assert (await acme.schedules.get("nightly")).id == "nightly"
    if step == "draining":
        await asyncio.sleep(4)
        await acme.enqueue("note", id="held")
        assert [answer.cause for answer in (await acme.why("held")).answers] == ["moving"]
    else:
        with pytest.raises(StorageError, match="run `tablecron tenants move` again"):
            await acme.enqueue("note")
    await move(pool, to)
    await asyncio.sleep(120)
    assert [name for name in ("home", "b", "c") if traces(pool, name, "acme")] == [to]
    assert len(pool.times("job")) == 1 and not any(one.moving for one in await admin(pool).accounts())


@virtual
async def test_a_second_mover_stops_the_first_and_a_purge_gives_way(pool):
    acme, first = await settled_in_home(pool), move(pool)
    await until_step(pool, "draining")
    second = move(pool, "c")
    with pytest.raises(Conflict, match="someone else has taken over"):
        await first
    await until_step(pool, "preparing")
    await second
    assert (await acme.limits()).account == "c" and not traces(pool, "b", "acme")
    third = move(pool, "b")
    await until_step(pool, "draining")
    with pytest.raises(Conflict, match="is moving"):
        await acme.purge()
    await third
    assert len(await acme.schedules.list()) == 1


@virtual
async def test_a_row_in_the_target_is_never_overwritten(pool):
    acme = await settled_in_home(pool)
    rows = [
        Write("insert", id, {"Task": "note", "Schedule": "daily at 05:00"}) for id in ("nightly", "other")
    ]
    account(pool, "b").write(SCHEDULES, "acme", rows)
    with pytest.raises(Conflict, match="has a row 'nightly' of this tenant's too"):
        await move(pool)
    account(pool, "b").write(SCHEDULES, "acme", [Write("delete", "nightly")])
    await move(pool)
    assert [(one.id, one.status) for one in await acme.schedules.list()] == [
        ("nightly", "scheduled"),
        ("other", "scheduled"),
    ]
    with pytest.raises(NotFound, match="there is no account 'd'"):
        await move(pool, "d")
