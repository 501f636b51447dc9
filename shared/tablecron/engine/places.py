"""Finds the account that a tenant lives in, and chooses one for a new tenant."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import TypeVar

from tablecron.engine.deployment import Deployment
from tablecron.engine.fence import FRESH_FOR, Moving
from tablecron.errors import StorageError
from tablecron.ledger import keys, kinds
from tablecron.ledger.codec import from_row
from tablecron.model.accounts import HOME, Place
from tablecron.model.ids import DEFAULT_TENANT, digest
from tablecron.model.layout import PARTITIONS
from tablecron.runtime.clock import monotonic
from tablecron.runtime.retries import all_of
from tablecron.storage.base import Denied, Query, Table, Unavailable

T = TypeVar("T")

AWAY_AFTER = 4.0  # An account that takes longer is passed over, where others must not wait for it.
WAITS_FOR_A_MOVE = 60.0
_LOOK_EVERY = 0.5
_MOST_REMEMBERED = 20_000


async def locate(deployment: Deployment, tenant: str) -> Deployment:
    """The account to read a tenant's rows from, with its clock and layout lately read."""
    return (await _follow(deployment, tenant, FRESH_FOR))[0]


async def locate_for_writing(
    deployment: Deployment, tenant: str, *, wait: float = WAITS_FOR_A_MOVE, prefer: str | None = None
) -> Deployment:
    """A new tenant is given its account now. Raises `Moving` if a move keeps it closed for `wait` seconds."""
    ends, age = monotonic() + wait, FRESH_FOR
    while True:
        account, is_open = await _follow(deployment, tenant, age, partial(_choose, prefer=prefer))
        if is_open:
            return account
        if monotonic() >= ends:
            raise Moving(tenant)
        await asyncio.sleep(age := _LOOK_EVERY)


async def unless_away(work: Awaitable[T], otherwise: T) -> T:
    try:
        async with asyncio.timeout(AWAY_AFTER):
            return await work
    except (StorageError, TimeoutError):
        return otherwise


async def put_place(account: Deployment, tenant: str, name: str, *, unless: Callable[[str], bool]) -> str:
    """Write a tenant's place in one account, `unless` for the one that it has. Returns what it then says."""
    partition, key = keys.tenant(kinds.ACCOUNT_OF, tenant)

    async def attempt() -> str:
        row = await account.ledger.table.get(partition, key)
        if row and ((old := from_row(Place, row).account) == name or unless(old)):
            return old
        write = account.ledger.put(key, Place(name), row.etag if row else None)
        await account.ledger.table.write(partition, [write])
        return name

    return await account.retry(attempt)


async def _follow(
    start: Deployment,
    tenant: str,
    age: float,
    choose: Callable[[Deployment, str], Awaitable[str]] | None = None,
) -> tuple[Deployment, bool]:
    """Go where each account points until one has the tenant, and say whether it takes writes there."""
    home = start.home
    if not start.layout.has_others:
        await start.ready()
        if not start.layout.has_others:
            return start, True
    name, seen = home.last_places.get(tenant) or await _first_guess(start, tenant), list[str]()
    while True:
        await (account := home.account(name)).ready()
        if move := await account.fence.move(tenant, age):
            has_left = name == move.source and move.step == "deleting"
            if name == move.source and not has_left:
                return account, move.step != "copying"
            if name == move.target and move.source in seen:
                return account, False
            following = move.target if has_left else move.source
        else:
            following = await account.fence.place(tenant) or await _unplaced(account, tenant, seen, choose)
        if following == name:
            if len(home.last_places) >= _MOST_REMEMBERED:
                home.last_places.clear()
            home.last_places[tenant] = name
            return account, True
        if seen.count(name) > 2:
            raise Unavailable("the accounts disagree about where a tenant lives")
        age = 0 if following in seen else age  # One of the copies that led here is out of date.
        seen.append(name)
        name = following


async def _first_guess(start: Deployment, tenant: str) -> str:
    """While home is away, the others still know their own tenants."""

    async def ask_home() -> str:
        await start.fence.moves()
        await start.fence.place(tenant)
        return HOME

    if start.name != HOME:
        return start.name
    return await unless_away(ask_home(), None) or (await _ask_others(start, tenant))[0] or HOME


async def _unplaced(
    account: Deployment,
    tenant: str,
    seen: list[str],
    choose: Callable[[Deployment, str], Awaitable[str]] | None,
) -> str:
    """Where to go on from an account that has no place for the tenant."""
    if account.name == HOME:
        if choose:
            return await put_place(account, tenant, await choose(account, tenant), unless=lambda old: True)
        is_lost = account.layout.lost_at is not None  # And with it the places.
        return (is_lost and (await _ask_others(account, tenant))[0]) or HOME
    if seen[-1:] != [HOME]:
        return HOME
    with suppress(Denied):  # A client with read-only rights leaves that to a writer.
        return await put_place(account, tenant, account.name, unless=lambda old: True)
    return account.name


async def _choose(home: Deployment, tenant: str, prefer: str | None) -> str:
    """A tenant stays where it has rows. A new one goes by a hash to one of the accounts that answer."""
    found, answering = await _ask_others(home, tenant)
    if found is None and home.layout.lost_at and len(answering) < len(home.layout.accounts):
        raise Unavailable("an account is away, and home's Ledger table has lost the tenants' places")
    if found and home.layout.lost_at:
        return found
    if await _has_rows(home, tenant):
        return HOME
    # Until then, a client that knows of no other account may be writing this tenant's first row in home.
    is_early = home.clock.service_now() < (home.layout.accounts_from or home.clock.service_now())
    if found or prefer or is_early or tenant == DEFAULT_TENANT:
        return found or prefer or HOME
    return max([HOME, *answering], key=lambda name: digest(name, tenant))


async def _ask_others(home: Deployment, tenant: str) -> tuple[str | None, list[str]]:
    """The account that says it has the tenant or else has its first rows, if any; and those that answered."""

    async def ask(name: str) -> tuple[bool, bool]:
        await (account := home.account(name)).ready()
        await account.fence.moves()
        if place := await account.fence.place(tenant):
            return place == name, False
        return False, await any_row(account, account.schedules, Query(tenant))

    names = home.layout.accounts
    answers = dict(zip(names, await all_of(unless_away(ask(name), None) for name in names), strict=True))
    having = {name: answer for name, answer in answers.items() if answer and any(answer)}
    return max(having, key=having.__getitem__, default=None), [name for name in names if answers[name]]


async def _has_rows(account: Deployment, tenant: str) -> bool:
    """An ended job's state is kept as long as its history, and a deleted schedule's for ever."""
    ledger, (partition, key) = account.ledger.table, keys.tenant(kinds.TENANTS, tenant)
    queries = [keys.under(one, kinds.STATES.of(tenant)) for one in PARTITIONS] + [keys.under(partition, key)]
    in_schedules = await any_row(account, account.schedules, Query(tenant))
    return in_schedules or any(await all_of(any_row(account, ledger, query) for query in queries))


async def any_row(account: Deployment, table: Table, query: Query) -> bool:
    async for rows in account.pages(table, replace(query, select=["Format"]), 1):
        if rows:
            return True
    return False
