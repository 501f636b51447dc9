"""Looks into each account of a `Pool` that has several."""

from itertools import count

from tablecron import aio
from tablecron.model.ids import digest
from tablecron.storage.base import Query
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
