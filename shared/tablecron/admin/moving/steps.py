"""The steps of a move. Its record says which it has reached, so anyone can finish it or call it off."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from datetime import timedelta
from functools import partial

from tablecron.admin import accounts, controls
from tablecron.admin.moving import ledger_rows
from tablecron.admin.moving.originals import Originals
from tablecron.admin.moving.record import Record
from tablecron.admin.moving.schedules import ScheduleRows, for_each_row
from tablecron.engine import quotas
from tablecron.engine.deployment import Deployment
from tablecron.engine.fence import FRESH_FOR, GOOD_FOR
from tablecron.engine.nodes import GONE_AFTER, live_nodes
from tablecron.engine.places import locate, locate_for_writing, put_place, unless_away
from tablecron.engine.transactions import apply, dispatch_all
from tablecron.errors import Conflict, TablecronError
from tablecron.ledger import keys, kinds
from tablecron.ledger.codec import Unreadable
from tablecron.ledger.table import readable
from tablecron.model.accounts import Move
from tablecron.model.ids import Key
from tablecron.model.indexes import is_near
from tablecron.model.layout import PARTITIONS
from tablecron.model.states import State
from tablecron.model.values import shown
from tablecron.row import Row
from tablecron.runtime.clock import monotonic
from tablecron.runtime.retries import all_of
from tablecron.storage.base import Query
from tablecron.text import counted, span
from tablecron.transitions import claims, tenants, waiters
from tablecron.transitions.stamp import is_written_back
from tablecron.transitions.transaction import LedgerEntry

Report = Callable[[str], None]

USUAL_WAIT = 300.0
_MARGIN = 0.5
_CLAIM_POLL = 1.0
_VISIBLE_WITHIN = timedelta(seconds=30)  # Of its Timestamp, for a write.


async def move_tenant(
    home: Deployment, tenant: str, to: object, wait: float = USUAL_WAIT, report: Report = lambda text: None
) -> None:
    """It first finishes or calls off any move of the tenant's that was cut short.

    If a task is still running after `wait` seconds, the tenant stays, and this raises `Conflict`.
    """
    target = await accounts.named(home, to)
    if not home.layout.accounts:
        return
    heard_at, now = home.layout.accounts_from, home.clock.service_now()
    if heard_at and (early := (heard_at - now).total_seconds()) > 0:
        if await locate(home, tenant) is target:
            return
        report(f"Waiting {span(early)}, until every node and client knows that there are several accounts.")
        await asyncio.sleep(early)
    for move in await _unfinished(home, tenant):
        record = Record(home, move)
        await record.source.ready()
        await record.take_over()
        report(f"Taking over the move from {move.source} to {move.target}.")
        await asyncio.sleep(GOOD_FOR + _MARGIN)  # Its last mover may be alive.
        if record.move.step == "deleting":
            await _finish(record, ScheduleRows(record), report)
        elif move.target == target.name:
            await _move(record, wait, report)
        else:
            await _call_off(record)
    was_in = await locate(home, tenant)
    source = await locate_for_writing(home, tenant, prefer=target.name)
    if source is not was_in:
        report(f"The tenant {shown(tenant)} had no schedules or jobs, so it has only been given its account.")
    if source is not target:
        await _wait_for_nodes(source, target, report)
        move = Move(tenant, source.name, target.name, home.token(), home.token(), "preparing", now)
        await (record := Record(home, move)).begin()
        await _move(record, wait, report)


async def _unfinished(home: Deployment, tenant: str) -> list[Move]:
    """Oldest first. One out of an account that is away can be finished later."""

    async def out_of(name: str) -> Move | None:
        move = await home.account(name).fence.move(tenant, 0)
        return move if move and move.source == name else None

    found = await all_of(unless_away(out_of(name), None) for name in accounts.names(home))
    return sorted(filter(None, found), key=lambda move: move.since)


async def _wait_for_nodes(source: Deployment, target: Deployment, report: Report) -> None:
    """Nodes join a new account at their next heartbeat, if they may."""

    async def roles(account: Deployment) -> set[str]:
        return {role for node, _ in await account.retry(partial(live_nodes, account)) for role in node.roles}

    needed, ends = await roles(source), monotonic() + GONE_AFTER.total_seconds()
    if needed - await roles(target):
        report(f"Waiting for nodes to serve {target.name}.")
    while missing := needed - await roles(target):
        if monotonic() >= ends:
            raise Conflict(
                f"no {min(missing)} serves the account {target.name}, so the tenant stays in {source.name}; "
                f"check the nodes' --accounts, and that they can sign in to it"
            )
        await asyncio.sleep(_CLAIM_POLL)


async def _move(record: Record, wait: float, report: Report) -> None:
    rows = ScheduleRows(record)
    try:
        await _copy(record, rows, wait, report)
    except (Exception, asyncio.CancelledError) as error:
        # The tenant goes on where it is. A refusal will not pass by itself, so its copies go too.
        with suppress(TablecronError):
            await (_call_off(record) if isinstance(error, Conflict) else _reopen(record))
        raise
    await record.step("deleting")
    # Until readers go to the target, and its nodes have forgotten that the tenant had no limits there.
    await asyncio.sleep(FRESH_FOR + 2 * _MARGIN)
    await _finish(record, rows, report)


async def _copy(record: Record, rows: ScheduleRows, wait: float, report: Report) -> None:
    source, target = record.source, record.target
    if record.move.step != "preparing":
        await record.step("preparing")
    await target.ready()
    await record.close_target()
    await rows.refuse_clashes()
    await _refuse_if_purging(record)
    report("Copying its history.")
    began_at = source.clock.service_now() - _VISIBLE_WITHIN
    await _copy_flags(record)
    await ledger_rows.copy_history(record)
    await ledger_rows.copy_blobs(record)

    report("Starting no more of its runs, and waiting for those that are running.")
    await record.step("draining")
    await asyncio.sleep(FRESH_FOR + _MARGIN)
    await _wait_for_claims(record, wait)

    report("Holding back its writes, and copying the rest.")
    await record.step("copying")
    await asyncio.sleep(GOOD_FOR + _MARGIN)
    await _refuse_if_purging(record)
    await _copy_flags(record)
    await ledger_rows.copy_all(record, began_at)
    await ledger_rows.copy_blobs(record)
    await rows.copy()


async def _finish(record: Record, rows: ScheduleRows, report: Report) -> None:
    source, target, tenant = record.source, record.target, record.tenant
    await target.ready()
    if await record.is_target_closed():
        await Originals(record, rows).delete()
        await put_place(target, tenant, target.name, unless=lambda old: False)
        await record.open_target()
    await record.check()
    await put_place(source, tenant, target.name, unless=lambda old: old != source.name)
    await put_place(source.home, tenant, target.name, unless=lambda old: old != source.name)
    report(f"It runs in {target.name}. Deleting what is left in {source.name}.")
    await _wake(target, tenant)
    await ledger_rows.delete_all(record, source)
    await record.end()


async def _reopen(record: Record) -> None:
    await record.step("preparing")
    await _wake(record.source, record.tenant)


async def _call_off(record: Record) -> None:
    await _reopen(record)
    await record.target.ready()
    if await record.is_target_closed():
        await ScheduleRows(record).delete_copies()
        await ledger_rows.delete_all(record, record.target)
        await record.open_target()
    await record.end()


async def _refuse_if_purging(record: Record) -> None:
    if await record.source.retry(partial(record.source.ledger.table.get, *keys.closed(record.tenant))):
        raise Conflict(f"the tenant {shown(record.tenant)} is being purged")


async def _copy_flags(record: Record) -> None:
    """What makes the target's nodes look for rows that most deployments never have."""
    layout = await record.source.retry(record.source.layout_row.read)
    if layout.has_batches:
        await record.target.change_layout(lambda own: replace(own, has_batches=True))
    if layout.controls:
        await controls.make_heard(record.target)


async def _wait_for_claims(record: Record, wait: float) -> None:
    source, ends = record.source, monotonic() + wait
    claimed = [entry.state for entry in await _live(source, record.tenant) if entry.state.claim]

    async def is_running(state: State) -> bool:
        token = state.claim.token if state.claim else ""
        transition = partial(claims.is_claimed, key=state.key, token=token)
        return await apply(source, state.key, transition)

    while claimed := [state for state in claimed if await is_running(state)]:
        if monotonic() >= ends:
            raise Conflict(
                f"the tenant {shown(record.tenant)} stays in {source.name}, since after {span(wait)} it "
                f"still had {counted(len(claimed), 'task')} running, such as {shown(claimed[0].key.id)}; "
                "try again later, or wait longer, unless it waits for another run of the tenant's"
            )
        await record.check()
        await asyncio.sleep(_CLAIM_POLL)


async def _refresh_edited(account: Deployment, tenant: str) -> None:
    async def refresh(row: Row) -> None:
        if not is_written_back(account.read_row(row)):
            with suppress(Unreadable):
                await quotas.refresh(account, Key(tenant, row.key))

    await for_each_row(account, Query(tenant), refresh)


async def _wake(account: Deployment, tenant: str) -> None:
    """Do what the fence kept others from: send messages, and wake those whose turn may have come."""
    if await account.fence.place(tenant) != account.name or await account.fence.is_closed(tenant):
        return  # It has moved on, and its next mover does this.
    unsent = list[LedgerEntry]()
    for entry in await _live(account, tenant):
        key, run, wake = entry.state.key, entry.state.run, entry.state.wake
        if wake and is_near(wake, account.clock.now()):
            unsent.append(entry)
        if run and run.line:
            await apply(account, key, partial(waiters.wake, key=key, name=run.line))
        elif run and run.waiting_for in ("paused", "tenant") and not run.booked_for:
            await apply(account, key, partial(tenants.wake, key=key, reasons=[run.waiting_for]))
    await dispatch_all(account, unsent, may_be_double=True)
    await _refresh_edited(account, tenant)


async def _live(account: Deployment, tenant: str) -> list[LedgerEntry]:
    async def within(partition: str) -> list[LedgerEntry]:
        rows = account.rows(account.ledger.table, keys.under(partition, kinds.STATES.of(tenant)))
        return [
            LedgerEntry(state, row.etag, row.timestamp)
            async for row in rows
            if ledger_rows.is_live(row) and (state := readable(State, row))
        ]

    return [entry for found in await all_of(map(within, PARTITIONS)) for entry in found]
