"""Several accounts behind one client: adding them, where tenants live, and what stops when one is away."""

import asyncio
from collections import Counter
from itertools import pairwise

import pytest

from tablecron import ConfigError, Conflict, ScheduleError, StorageError, aio
from tablecron.admin.doctor import examine
from tablecron.engine.deployment import Deployment
from tablecron.ledger.codec import to_columns
from tablecron.model.layout import Layout
from tablecron.runtime.clock import Clock
from tablecron.storage.base import Unavailable, Write
from tablecron_testkit.memory import MemoryAccount, default_gate
from tests.support.accounts import account, admin, tenant_for, traces
from tests.support.clients import client_of, everything
from tests.support.pool import LEDGER, SCHEDULES, START, delete_ledger, virtual


def client_without(pool, away):
    async def gate(request, apply):
        if request.account in away:
            await asyncio.sleep(0.05)
            raise Unavailable("storage is away")
        return await default_gate(request, apply)

    return client_of(pool, gate)


@virtual
async def test_new_tenants_are_spread_and_those_that_exist_stay(pool):
    await pool.enqueue(tenant="with a job", delay=600)
    pool.put("typed", "daily at 09:00", tenant="with a row")
    await pool.client.for_tenant("with a limit").set_limits(concurrency=1)
    await pool.add_accounts("b", "c")
    pool.start()
    tenants = ["with a job", "with a row", "with a limit", "default", *(f"t{n}" for n in range(60))]
    for tenant in tenants:
        await pool.enqueue(tenant=tenant)
    await asyncio.sleep(10)
    places = [(await client_of(pool, default_gate).for_tenant(one).limits()).account for one in tenants]
    assert places[:4] == ["home"] * 4
    assert all(count >= 12 for count in Counter(places).values()) and len(set(places)) == 3
    assert sorted(call.ctx.tenant for call in pool.calls) == sorted(tenants)
    for tenant, place in zip(tenants, places, strict=True):
        assert [name for name in ("home", "b", "c") if traces(pool, name, tenant)] == [place]


@virtual
async def test_a_client_that_has_not_heard_of_the_account_splits_no_tenant(pool):
    stale = client_of(pool, default_gate)
    await stale.enqueue("note")
    pool.account.others["b"] = MemoryAccount(START)
    await admin(pool).add_account("b")
    tenant = tenant_for(pool, "b")
    await asyncio.gather(stale.for_tenant(tenant).enqueue("note"), pool.enqueue(tenant=tenant))
    assert not traces(pool, "b", tenant)


@virtual
async def test_one_account_pays_nothing(pool):
    keys = []

    async def gate(request, apply):
        keys.append(request.account)
        return await default_gate(request, apply)

    pool.start().gate = gate
    client = client_of(pool, gate)
    await client.enqueue("note")
    await asyncio.sleep(200)
    before = len(keys)
    assert [one.name for one in await aio.Admin(client).accounts()] == ["home"]
    assert len(keys) - before <= 2  # The clock and the layout, as for any call after a minute.
    assert set(keys) == {"home"} and not pool.ledger("ta.") and not pool.ledger("x.moves")


@virtual
async def test_lists_cover_every_account_in_order_through_small_pages(pool):
    @pool.app.task(max_attempts=1)
    async def fails():
        raise ValueError("no")

    await pool.add_accounts("b", "c")
    pool.start()
    tenants = [f"t{n}" for n in range(9)]
    for tenant in tenants:
        client = pool.client.for_tenant(tenant)
        for id in ("x", "y"):
            await client.schedules.create(id, task="note", schedule="daily at 12:00")
        await client.enqueue("fails")
        await client.enqueue("note", delay=3600)
    await asyncio.sleep(10)
    listed = await everything(pool.client.schedules.list_across_tenants)
    assert [(one.tenant, one.id) for one in listed] == [(t, id) for t in tenants for id in ("x", "y")]
    assert len(await everything(pool.client.schedules.list_across_tenants, search="y")) == 9
    history = await everything(admin(pool).history)
    assert sorted(one.tenant for one in history) == tenants
    assert [one.ended_at for one in history] == sorted((one.ended_at for one in history), reverse=True)
    assert sorted(run.tenant for run in await everything(admin(pool).runs)) == tenants
    status = await admin(pool).status()
    assert (status.failures.count, len(status.nodes)) == (9, 1)
    assert [(lease.account, lease.state) for lease in status.leases] == [
        (name, "leased") for name in ("home", "b", "c")
    ]
    assert {queue.account for queue in await admin(pool).queues()} == {"home", "b", "c"}
    assert [group.count for group in await admin(pool).failures()] == [9]
    assert (await admin(pool).retry_all(tenant=tenant_for(pool, "b"))).count == 1
    await asyncio.sleep(10)
    assert await admin(pool).dismiss() == 9


@virtual
async def test_a_pause_holds_in_every_account_and_in_one_added_later(pool):
    await pool.add_accounts("b")
    pool.start()
    await admin(pool).pause(task="note")
    await pool.add_accounts("c")
    for name in ("home", "b", "c"):
        await pool.enqueue(tenant=tenant_for(pool, name))
    await asyncio.sleep(40)
    assert not pool.calls
    await admin(pool).resume(task="note")
    await asyncio.sleep(10)
    assert len(pool.calls) == 3


@virtual
async def test_a_node_serves_only_the_accounts_that_it_is_given(pool):
    await pool.add_accounts("b")
    pool.start(accounts="B")
    for name in ("home", "b"):
        await pool.enqueue(tenant=tenant_for(pool, name))
    await asyncio.sleep(20)
    assert [call.ctx.tenant for call in pool.calls] == [tenant_for(pool, "b")]
    assert [lease.account for lease in (await admin(pool).status()).leaderless] == ["home"]


@virtual
async def test_the_accounts_share_a_workers_slots(pool):
    await pool.add_accounts("b")
    for name in ("home", "b") * 10:
        await pool.enqueue(args={"takes": 1}, tenant=tenant_for(pool, name))
    pool.start(concurrency=4)
    await asyncio.sleep(20)
    starts = sorted(call.at for call in pool.calls)
    assert len(starts) == 20 and all(
        (b - a).total_seconds() >= 1 for a, b in zip(starts, starts[4:], strict=False)
    )
    assert len({call.ctx.tenant for call in pool.calls[:8]}) == 2


@pytest.mark.parametrize("away", ["home", "b"])
@virtual
async def test_an_account_that_is_away_stops_only_its_own_tenants(pool, away):
    await pool.add_accounts("b", "c")
    stopped, going = tenant_for(pool, away), tenant_for(pool, "c")
    cut_off = set()
    client = client_without(pool, cut_off)
    await client.enqueue("note", delay=3600)
    await pool.client.for_tenant(going).schedules.create("tick", task="note", schedule="every 5 seconds")
    pool.start(concurrency=4)
    for _ in range(4):  # They fill every slot, and cannot store their outcomes.
        await pool.enqueue(args={"takes": 5}, tenant=stopped)
    await asyncio.sleep(4)
    pool.away.add(away), cut_off.add(away)
    await asyncio.sleep(20)
    pool.calls.clear()
    await client.for_tenant(going).enqueue("note", id="job")
    await asyncio.sleep(100)
    assert len(pool.times("job")) == 1 and len(pool.times("tick")) >= 20
    with pytest.raises(StorageError):
        await client.for_tenant(stopped).enqueue("note")
    if away != "home":
        status = await aio.Admin(client).status()
        assert [one.name for one in status.away] == [away] and status.upcoming
        with pytest.raises(StorageError, match="storage is away"):
            await aio.Admin(client).history()
        new = client.for_tenant(tenant_for(pool, away, "new"))
        await new.enqueue("note")
        assert (await new.limits()).account != away
    pool.away.clear()
    await asyncio.sleep(60)
    assert len(await pool.client.for_tenant(stopped).runs.list(status="succeeded")) == 4


@virtual
async def test_a_global_lock_has_one_holder_and_stands_while_its_account_is_away(pool):
    spans = []

    @pool.app.task(lock="record", lock_scope="global", on_lost_claim="finish")
    async def write(ctx, takes: float):
        began = pool.now()
        await asyncio.sleep(takes)
        spans.append((began, pool.now(), ctx.lock_token))

    await pool.add_accounts("b", "c")
    pool.start(), pool.start()
    await pool.enqueue("write", {"takes": 100}, tenant=tenant_for(pool, "b"))
    await asyncio.sleep(5)
    pool.away.add("b")
    for name in ("home", "c") * 3:
        await pool.enqueue("write", {"takes": 1}, tenant=tenant_for(pool, name))
    await asyncio.sleep(120)
    assert len(spans) == 1
    pool.away.clear()
    await asyncio.sleep(90)
    assert len(spans) == 7
    assert all(a[1] <= b[0] and a[2] < b[2] for a, b in pairwise(spans))


@virtual
async def test_a_row_typed_into_the_wrong_account_says_where_its_tenant_lives(pool):
    await pool.add_accounts("b")
    pool.start()
    await pool.enqueue(tenant=(tenant := tenant_for(pool, "b")), delay=3600)
    pool.put("wrong", "every 5 seconds", tenant=tenant)
    row = Write("insert", "first", {"Task": "note", "Schedule": "every 5 seconds"})
    account(pool, "b").write(SCHEDULES, newcomer := tenant_for(pool, "home"), [row])
    await asyncio.sleep(30)
    assert pool.row("wrong", tenant)["Problem"].startswith("Its tenant lives in the account b,")
    assert {call.ctx.tenant for call in pool.calls} == {newcomer}
    assert (await pool.client.for_tenant(newcomer).limits()).account == "b"
    findings = [one async for one in examine(pool.deployment, pool.app)]
    assert any("lives in the account b" in one.detail for one in findings)
    assert {one.account for one in findings} == {"home", "b"}
    listed = {one.id: one.status for one in await pool.client.schedules.list_across_tenants()}
    assert listed["wrong"] == "invalid" and (await admin(pool).status()).problems.count == 1
    pool.delete("wrong", tenant)
    await asyncio.sleep(120)
    assert not (await admin(pool).status()).problems.count
    pool.put("wrong", "every 5 seconds", tenant=tenant)
    await pool.client.for_tenant(tenant).purge()
    assert not traces(pool, "home", tenant) and not traces(pool, "b", tenant)


@pytest.mark.parametrize("lost", ["home", "b"])
@virtual
async def test_tenants_are_found_again_after_a_ledger_is_deleted(pool, lost):
    await pool.add_accounts("b")
    pool.start()
    tenant = tenant_for(pool, "home")
    await admin(pool).move_tenant(tenant, to="b")
    await pool.client.for_tenant(tenant).schedules.create("tick", task="note", schedule="every 10 seconds")
    await asyncio.sleep(60)
    delete_ledger(account(pool, lost))
    await asyncio.sleep(90)
    pool.calls.clear()
    fresh = client_of(pool, default_gate).for_tenant(tenant)
    assert [one.id for one in await fresh.schedules.list()] == ["tick"]
    await fresh.enqueue("note", id="job")
    await asyncio.sleep(30)
    assert len(pool.times("tick")) == 3 and pool.times("job") and not traces(pool, "home", tenant)


@virtual
async def test_an_account_that_cannot_be_added_is_refused_with_the_reason(pool):
    used, others = MemoryAccount(START), pool.account.others
    used.write(SCHEDULES, "acme", [Write("insert", "report", {"Task": "note"})])
    await pool.add_accounts("b")
    others |= {"used": used, "self": pool.account, "twin": others["b"]}
    for name, error, text in [
        ("home", ScheduleError, "home is the account in the settings"),
        ("AccountName=a;AccountKey=secret" * 2, ScheduleError, "^that is not an account's name"),
        ("unknown", StorageError, "cannot sign in to the account unknown"),
        ("used", Conflict, "a deployment of its own"),
        ("self", Conflict, "is home itself"),
        ("twin", Conflict, "added already, as b"),
    ]:
        with pytest.raises(error, match=text):
            await admin(pool).add_account(name)
    await admin(pool).add_account("B")
    assert [one.name for one in await admin(pool).accounts()] == ["home", "b"]


@virtual
async def test_format_1_refuses_another_account(pool):
    pool.account.write(LEDGER, "0", [Write("insert", "x.layout", to_columns(Layout(), 1))])
    with pytest.raises(ScheduleError, match="tablecron upgrade"):
        await pool.add_accounts("b")


@virtual
async def test_a_process_that_is_pointed_at_the_wrong_account_says_so(pool):
    await pool.add_accounts("b")
    astray = aio.Client._over(Deployment(account(pool, "b").connect(), "tablecron", clock=Clock(pool.now)))
    with pytest.raises(ConfigError, match="name the account b; they must name its home"):
        await astray.enqueue("note")
    await pool.enqueue(tenant=(tenant := tenant_for(pool, "b")))
    pool.account.others["b"] = MemoryAccount(START)
    with pytest.raises(StorageError, match="check TABLECRON_CONNECTION_STRING_B"):
        await client_of(pool, default_gate).for_tenant(tenant).enqueue("note")


@virtual
async def test_a_pause_that_missed_an_account_says_so_and_so_does_the_doctor(pool):
    await pool.add_accounts("b")
    with pytest.raises(StorageError, match=r"in the account b.*so do it again"):
        await aio.Admin(client_without(pool, {"b"})).pause(task="note")

    async def faults():
        return [one.detail async for one in examine(pool.deployment, pool.app) if one.check == "pauses"]

    assert await faults() == ["Paused in only one of home and this account: the task note."]
    await admin(pool).pause(task="note")
    assert not await faults()
