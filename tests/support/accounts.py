"""For a `Pool` with several accounts: looks into each, and moves the tenant `acme`."""

import asyncio
from itertools import count

from tablecron import aio
from tablecron.model.ids import digest
from tablecron.storage.base import Query
from tablecron_testkit.memory import default_gate
from tests.support.clients import client_of
from tests.support.pool import LEDGER, SCHEDULES


def account(pool, name):
    return pool.account if name == "home" else pool.account.others[name]


def admin(pool):
    return aio.Admin(pool.client)


def tenant_for(pool, name, prefix="t"):
    """A tenant that will be given this account."""
    names = ["home", *pool.account.others]
    tenants = (f"{prefix}{number}" for number in count())
    return next(one for one in tenants if max(names, key=lambda each: digest(each, one)) == name)


def traces(pool, name, tenant):
    """The keys of the tenant's rows, index rows and blobs in one account. Its place names nobody."""
    there, own = account(pool, name), digest(tenant)
    rows = [row.key for row in there.rows(LEDGER) if own in row.key and not row.key.startswith(("ta.", "q."))]
    blobs = [blob for blob in there.blobs("tablecron-values") if own in blob]
    return [*rows, *blobs, *(row.key for row in there.rows(SCHEDULES, Query(tenant)))]


async def settled_in_home(pool):
    acme = pool.client.for_tenant("acme")
    await acme.schedules.create("nightly", task="note", schedule="daily at 02:00")
    await pool.add_accounts("b", "c")
    pool.start()
    return acme


async def until_step(pool, step):
    while not any(one.step == step for info in await admin(pool).accounts() for one in info.moving):
        await asyncio.sleep(0.05)


def move(pool, to="b", gate=default_gate, **options):
    return asyncio.create_task(aio.Admin(client_of(pool, gate)).move_tenant("acme", to=to, **options))
