"""The pages cover every account."""

import asyncio
from datetime import timedelta

from tablecron.admin import accounts
from tablecron.engine.deployment import Deployment
from tablecron.engine.places import locate_for_writing
from tablecron.runtime.clock import Clock
from tablecron.storage.base import Denied
from tablecron_testkit.memory import default_gate
from tests.dashboard.test_pages import LISTS


async def test_pages_show_both_accounts_and_say_when_one_is_away(pool, serve, monkeypatch):
    async def gate(request, apply):
        if request.account in pool.away:
            raise Denied("its key has changed")
        return await default_gate(request, apply)

    monkeypatch.setattr(accounts, "_HEARD_WITHIN", timedelta(seconds=-3))
    await pool.add_accounts("eu")
    for tenant, name in (("acme", "home"), ("globex", "eu")):
        await locate_for_writing(pool.deployment, tenant, prefer=name)
        await pool.client.for_tenant(tenant).schedules.create(f"of-{tenant}", task="note", schedule="daily")
        await pool.enqueue(tenant=tenant, id="job")
    deployment = Deployment(pool.account.connect(gate), "tablecron", clock=Clock(pool.now))
    visitor = await serve(deployment)
    pages = dict(zip(LISTS, await asyncio.gather(*map(visitor.get, LISTS)), strict=True))
    assert {page.status for page in pages.values()} == {200}
    assert "of-acme" in pages["/schedules"].html and "of-globex" in pages["/schedules"].html
    assert "eu/tablecron-default" in pages["/queues"].html
    assert "lives in the account eu" in (await visitor.get("/tenant", tenant="globex")).html

    pool.away.add("eu")
    visitor = await serve(deployment)
    assert "The account eu is away" in (await visitor.get("/")).html
    for path, id in (("/schedule", "of-acme"), ("/why", "of-acme"), ("/run", "job"), ("/schedules", "")):
        page = await visitor.get(path, tenant="acme", id=id)
        assert page.status == 200, page.html.split("<main")[1][:900]
