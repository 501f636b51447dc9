"""A deployment's storage accounts: adding one, asking which answer, and reading them as one."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from functools import partial
from typing import TypeVar

from tablecron.admin import controls
from tablecron.engine.deployment import Deployment
from tablecron.engine.fence import ALONE_FOR
from tablecron.engine.places import AWAY_AFTER, any_row, locate, unless_away
from tablecron.errors import Conflict, NotFound, ScheduleError, StorageError
from tablecron.ledger import kinds
from tablecron.model.accounts import FORMAT, HOME, MAX_ACCOUNTS, MoveStep, read_account
from tablecron.model.layout import PARTITIONS, Layout
from tablecron.model.values import shown, suggestion
from tablecron.runtime.retries import all_of
from tablecron.storage.base import Query, Storage, Unavailable
from tablecron.storage.merged import MergedStorage

T = TypeVar("T")

_HEARD_WITHIN = timedelta(seconds=ALONE_FOR + 5)


@dataclass(frozen=True, slots=True)
class MovingTenant:
    tenant: str
    to: str
    step: MoveStep
    since: datetime


@dataclass(frozen=True, slots=True)
class AccountInfo:
    """`problem` says why it does not answer. `moving` are the tenants on their way out of it."""

    name: str
    problem: str | None = None
    moving: tuple[MovingTenant, ...] = ()


def names(home: Deployment) -> tuple[str, ...]:
    return (HOME, *home.layout.accounts)


async def named(home: Deployment, given: object) -> Deployment:
    """Raises `NotFound`."""
    if (name := read_account(given)) not in names(home):
        await home.retry(home.sync)
    if name not in names(home):
        hint = suggestion(name, names(home)) or "; `tablecron accounts` lists them"
        raise NotFound(f"there is no account {shown(name)}{hint}")
    await (account := home.account(name)).ready()
    return account


async def every(home: Deployment) -> list[Deployment]:
    """Raises `StorageError` if one is away, since a list without its rows would look whole."""
    return await in_each(home, _itself)


async def in_each(home: Deployment, work: Callable[[Deployment], Awaitable[T]]) -> list[T]:
    """Side by side. It raises only once the accounts that answer are done, and names one that is not."""
    if not home.layout.accounts:
        return [await work(home)]

    async def within(name: str) -> T:
        try:
            await (account := home.account(name)).ready()
            return await work(account)
        except StorageError as error:
            kind = Unavailable if isinstance(error, Unavailable) else StorageError
            raise kind(f"in the account {name}: {error}") from None

    return await all_of(map(within, names(home)))


async def tell_each(home: Deployment, work: Callable[[Deployment], Awaitable[object]]) -> None:
    """For what `add_account` copies from home: an account that was added meanwhile may have missed it."""
    told: tuple[str, ...] = ()
    while told != names(home):
        told = names(home)
        try:
            await in_each(home, work)
        except StorageError as error:
            if not home.layout.accounts:
                raise
            raise type(error)(f"{error}; only the accounts that answered obey this, so do it again") from None
        await home.retry(home.layout_row.read)


def merged(accounts: Sequence[Deployment]) -> Deployment:
    """For reading across tenants: its tables and blobs are those of all these accounts."""
    home = accounts[0].home
    if list(accounts) == [home]:
        return home

    async def owner(tenant: str) -> Storage:
        return (await unless_away(locate(home, tenant), home)).storage

    storage = MergedStorage([account.storage for account in accounts], f"{home.namespace}Schedules", owner)
    whole = Deployment(storage, home.namespace, clock=home.clock, random=home.random, home=home)
    whole.accounts = accounts
    lost_at = max(filter(None, (account.layout.lost_at for account in accounts)), default=None)
    in_use = next(filter(None, (account.layout.controls for account in accounts)), None)
    whole.ledger.layout = replace(home.layout, lost_at=lost_at, controls=in_use)
    return whole


async def survey(home: Deployment) -> tuple[Deployment, tuple[AccountInfo, ...]]:
    """The accounts that answer, merged; and how each is. With one account it makes no request."""
    if not home.layout.accounts:
        return home, (AccountInfo(HOME),)
    found = tuple(await all_of(_ask(home, name) for name in names(home)))
    if not (answering := [home.account(one.name) for one in found if not one.problem]):
        raise StorageError(f"no account answers: {found[0].problem}")
    return merged(answering), found


async def _ask(home: Deployment, name: str) -> AccountInfo:
    try:
        async with asyncio.timeout(AWAY_AFTER):
            await (account := home.account(name)).ready()
            moves = (await account.fence.moves(0)).active
    except (StorageError, TimeoutError) as error:
        return AccountInfo(name, str(error) or f"it did not answer within {AWAY_AFTER:g} s")
    leaving = (move for move in moves if move.source == name)
    return AccountInfo(
        name, None, tuple(MovingTenant(it.tenant, it.target, it.step, it.since) for it in leaving)
    )


async def _itself(account: Deployment) -> Deployment:
    return account


async def add_account(home: Deployment, given: object) -> None:
    """Each step can be repeated, so a call that was interrupted is simply made again."""
    if (name := read_account(given)) == HOME:
        raise ScheduleError("home is the account in the settings; give the other account another name")
    await home.require_format(FORMAT, "another account")
    own = await home.change_layout(lambda layout: layout)  # Stored, so that it says when it was created.
    if name not in own.accounts and len(names(home)) >= MAX_ACCOUNTS:
        raise ScheduleError(f"the deployment has {MAX_ACCOUNTS} accounts already, which is the limit")
    account = home.account(name)
    if (theirs := await account.retry(account.layout_row.read)).account != name or name not in own.accounts:
        await _refuse_if_in_use(account, theirs, own)
    await account.retry(account.leases.list)  # So that a missing right shows now.
    await account.retry(partial(account.storage.queue_names, account.namespace))

    def join(layout: Layout) -> Layout:
        """Tenants may bring history from before home had a timeline."""
        joined = replace(layout, account=name, home_created_at=own.created_at)
        return (
            joined if layout.account else replace(joined, format=own.format, timeline_from=own.timeline_from)
        )

    def list_it(layout: Layout) -> Layout:
        heard = layout.accounts_from or home.clock.service_now() + _HEARD_WITHIN
        return replace(layout, accounts=tuple(dict.fromkeys([*layout.accounts, name])), accounts_from=heard)

    await account.change_layout(join)
    await controls.copy_pauses(home, account)
    await home.change_layout(list_it)
    await controls.copy_pauses(
        home, account
    )  # Any that was set meanwhile, by someone who saw no such account.
    await controls.tell_workers(home)


async def _refuse_if_in_use(account: Deployment, theirs: Layout, own: Layout) -> None:
    name = account.name
    if theirs.account is None and theirs.created_at == own.created_at:
        raise Conflict(f"the account {name} is home itself")
    if theirs.account and theirs.home_created_at == own.created_at:
        if theirs.account == name:
            return
        raise Conflict(f"that account has been added already, as {theirs.account}")
    table, states = account.ledger.table, (kinds.STATES.within(partition) for partition in PARTITIONS)
    found = [any_row(account, account.schedules, Query()), *(any_row(account, table, one) for one in states)]
    if any(await all_of(found)) or theirs.has_others:
        raise Conflict(
            f"the account {name} has a deployment of its own in the namespace {account.namespace}; "
            "add an account that has none"
        )
