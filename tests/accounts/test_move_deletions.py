"""A row that a person deletes during a move stays deleted, and no other row is lost."""

import asyncio
from contextlib import suppress
from itertools import count

import pytest

from tablecron.storage.base import Query, Stale, Unavailable, Write
from tablecron_testkit.memory import default_gate
from tests.support.accounts import account, move, settled_in_home, traces, until_step
from tests.support.pool import SCHEDULES, virtual


def ids(pool, name):
    return [row.key for row in account(pool, name).rows(SCHEDULES, Query("acme"))]


def own_ids(pool):
    return [id for id in ids(pool, "home") if not id.startswith("moving-")]


def is_deleting(pool):
    return any('"step":"deleting"' in row.columns["Body"] for row in pool.ledger("x.moves"))


async def with_rows(pool, rows):
    await settled_in_home(pool)
    for number in range(rows - 1):
        pool.put(f"s{number:03}", "daily at 02:00", tenant="acme")
    await asyncio.sleep(30)
    return set(ids(pool, "home"))


def at_write(pool, nth, instead):
    """A gate that hands the mover's nth write at `deleting` to `instead`."""
    writes = []

    async def gate(request, apply):
        if request.operation == "write" and request.account == "home" and is_deleting(pool):
            writes.append(request)
            if len(writes) == nth + 1:
                return await instead(apply)
        return await default_gate(request, apply)

    return gate


async def die_at(pool, nth):
    async def die(apply):
        moving.cancel()
        await asyncio.Event().wait()

    await asyncio.wait([moving := move(pool, gate=at_write(pool, nth, die))])
    assert moving.cancelled()


# Each range of rows takes three writes: the marker, the record and the deletion.
@pytest.mark.parametrize(("rows", "nth"), [(1, 0), (1, 1), (1, 2), (100, 2), (100, 3), (100, 4), (100, 5)])
@virtual
async def test_rows_that_are_deleted_while_the_mover_is_dead_stay_deleted(pool, rows, nth):
    before = await with_rows(pool, rows)
    await die_at(pool, nth)
    for id in (revoked := {own_ids(pool)[0], own_ids(pool)[-1]}):
        pool.delete(id, "acme")
    await move(pool)
    assert set(ids(pool, "b")) == before - revoked
    assert not traces(pool, "home", "acme")


@pytest.mark.parametrize("nth", range(3))
@virtual
async def test_a_row_that_is_deleted_in_the_new_account_while_the_mover_is_dead_stays_deleted(pool, nth):
    before = await with_rows(pool, 3)
    dying = asyncio.create_task(die_at(pool, nth))
    await until_step(pool, "copying")
    pool.put("nightly", "daily at 03:00", tenant="acme")
    await dying
    account(pool, "b").write(SCHEDULES, "acme", [Write("delete", "nightly")])
    await move(pool)
    assert set(ids(pool, "b")) == before - {"nightly"}


@pytest.mark.parametrize("requests_later", range(8))
@virtual
async def test_a_deletion_that_lands_late_loses_no_row(pool, requests_later):
    before, held, since = await with_rows(pool, 3), [], count()

    async def hold(apply):
        held.append(apply)
        raise Unavailable("the request timed out")

    async def gate(request, apply):
        if held and next(since) == requests_later:
            with suppress(Stale):
                held[0]()
        return await holding(request, apply)

    holding = at_write(pool, 2, hold)
    await move(pool, gate=gate)
    assert next(since) > requests_later and set(ids(pool, "b")) == before


@virtual
async def test_a_row_that_is_deleted_while_the_movers_own_deletion_fails_stays_deleted(pool):
    before = await with_rows(pool, 3)

    async def fail(apply):
        pool.delete("nightly", "acme")
        raise Unavailable("the connection was reset")

    await move(pool, gate=at_write(pool, 2, fail))
    assert set(ids(pool, "b")) == before - {"nightly"}


@pytest.mark.parametrize("nth", [2, 5])
@virtual
async def test_deleting_the_movers_marker_loses_no_row(pool, nth):
    before = await with_rows(pool, 100)
    await die_at(pool, nth)
    (marker,) = set(ids(pool, "home")) - before
    pool.delete(marker, "acme")
    await move(pool)
    assert set(ids(pool, "b")) == before
    assert not traces(pool, "home", "acme")


@virtual
async def test_a_row_that_is_typed_in_among_those_already_deleted_follows(pool):
    before = await with_rows(pool, 100)
    await die_at(pool, 3)
    pool.put("s000b", "daily at 03:00", tenant="acme")
    await move(pool)
    assert set(ids(pool, "b")) == before | {"s000b"}
