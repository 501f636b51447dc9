"""Writes rows of the schedules table, for the client and for import and apply.

A row is merged and never replaced, so columns that we don't know keep their values and their types.
A merge cannot remove a column, so one is cleared by making it blank.
"""

import re
from collections.abc import Callable
from contextlib import AsyncExitStack
from dataclasses import dataclass, replace
from datetime import datetime
from functools import partial
from typing import Literal

from tablecron.engine import quotas, transactions
from tablecron.engine.cells import (
    ARGUMENTS,
    WRITE_ID,
    Columns,
    args_in,
    by_usual_name,
    differences,
    with_stored_secrets,
)
from tablecron.engine.deployment import Deployment
from tablecron.errors import Conflict, QuotaExceeded, ScheduleError, StorageError
from tablecron.model import marks, values
from tablecron.model.columns import FIRST_READERS, LATER_FORMAT, ScheduleRow, known_column, needing_upgrade
from tablecron.model.ids import JOB, Key, digest
from tablecron.model.states import State
from tablecron.model.values import named, shown
from tablecron.recurrence import format_duration
from tablecron.row import Row, Value, key_problem
from tablecron.runtime.retries import retry
from tablecron.storage.base import Unavailable, Write
from tablecron.storage.limits import MAX_COLUMNS
from tablecron.transitions.edits import validate
from tablecron.transitions.occurrences import rule_of
from tablecron.transitions.reconcile import STATUS_COLUMNS, reconcile, resume
from tablecron.transitions.requests import missing
from tablecron.transitions.stamp import STAMP, is_written_back
from tablecron.transitions.tenants import too_short

Effect = Literal["created", "changed", "unchanged"]
# Is called with the current row before each try of a write, and raises to forbid that write.
Guard = Callable[[Row | None], None]

_BOOKKEEPING = re.compile(r"Tc[A-Z]|(?i:tcapplied)")
_TIMING = {"Schedule", "Timezone", "StartAt", "EndAt"}


class EditedSinceRead(Conflict):
    """The `etag` is stale. Unlike a `Conflict` after a lost reply, it means that nothing was written."""


@dataclass(frozen=True, slots=True)
class Written:
    """`row` is as the write left it. `state` is None unless the ledger was brought up to date."""

    effect: Effect
    row: Row
    state: State | None = None


async def put_row(
    deployment: Deployment,
    tenant: str,
    id: str,
    columns: Columns,
    *,
    guard: Guard | None = None,
    shortest_interval: float = 0,
    dry_run: bool = False,
    refresh: bool = True,
) -> Written:
    """Make the row say what `columns` say, creating it if need be, or raise `ScheduleError`.

    The first release's columns go back to their defaults if left out. Others are written if given
    and kept if not; keys and status columns are ignored. Without `refresh`, the edit takes effect at
    the next sweep, and the row gets no column but those given. Call `deployment.ready()` first.
    """
    key = Key(named("tenant", values.read_id, tenant), named("id", values.read_id, id))
    wanted = dict.fromkeys(FIRST_READERS) | by_usual_name(columns)
    written = await _write(deployment, key, wanted, guard, shortest_interval, dry_run=dry_run, mark=refresh)
    if dry_run or not refresh or written.effect == "unchanged":
        return written
    return replace(written, state=await _take_effect(deployment, key))


async def update_row(
    deployment: Deployment, key: Key, columns: Columns, *, etag: str | None, shortest_interval: float
) -> Written:
    """Change only the columns given, in a row that exists."""
    wanted = by_usual_name(columns)
    written = await _write(deployment, key, wanted, _exists(key, etag), shortest_interval)
    definition = deployment.read_row(written.row).definition
    # PauseAfter leaves the row enabled, so a resume may write nothing there for the leader to see.
    if wanted.get("Enabled") is True and definition and definition.policy.pause_after:
        return replace(written, state=await transactions.apply(deployment, key, partial(resume, key=key)))
    return replace(written, state=await _take_effect(deployment, key))


async def refuse_before_upgrade(deployment: Deployment, options: Columns) -> None:
    """For columns that were given as options. In a file, one with a later name may be the user's own."""
    for what in needing_upgrade(options):
        await deployment.require_format(LATER_FORMAT, what)


async def delete_row(deployment: Deployment, key: Key, *, etag: str | None = None) -> None:
    in_doubt: Row | None = None

    async def attempt() -> None:
        nonlocal in_doubt
        row = await deployment.schedules.get(key.tenant, key.id)
        if in_doubt:
            if row is None:
                await deployment.fence.check(key.sibling(JOB))  # Or a mover has deleted it.
                return
            _refuse_if_edited(deployment, key, in_doubt, row)
        _exists(key, etag)(row)
        assert row is not None
        if WRITE_ID in row.columns and STAMP not in row.columns:
            # Give it a state, from which a client that is still retrying its creation learns of the deletion.
            await transactions.commit(deployment, key, partial(reconcile, key=key))
        try:
            await _store(deployment, key, Write("delete", key.id, etag=row.etag))
        except Unavailable:
            in_doubt = row
            raise

    await retry(attempt, deployment.random)
    await _take_effect(deployment, key)


def key_of(tenant: str, id: object) -> Key:
    """For finding a row, which may have been typed with an id that the client would not create."""
    if not isinstance(id, str):
        raise ScheduleError(f"id: {shown(id)} is not text")
    if key_problem(id):
        raise missing(Key(tenant, id))
    return Key(tenant, id)


def is_bookkeeping(name: str) -> bool:
    """Whether this is one of tablecron's `Tc...` columns. A user's `TcpPort` is not."""
    return bool(_BOOKKEEPING.match(name))


def users_columns(row: Row) -> dict[str, Value]:
    """The columns that users wrote, whether or not tablecron knows them."""
    return {name: value for name, value in _without_status(row).items() if not is_bookkeeping(name)}


def version_of(row: Row) -> str:
    """The ETag that callers see. The row's real one would change with every status write-back."""
    return digest(*(str(part) for column in _without_status(row).items() for part in column))


def _without_status(row: Row) -> dict[str, Value]:
    """Keeps the column `TcApplied`, since removing it is an edit that `apply --prune` must notice."""
    return {
        name: value
        for name, value in sorted(row.columns.items())
        if name not in STATUS_COLUMNS and not values.is_blank(value)
    }


async def _write(
    deployment: Deployment,
    key: Key,
    wanted: Columns,
    guard: Guard | None,
    shortest: float,
    *,
    dry_run: bool = False,
    mark: bool = True,
) -> Written:
    token, began_at = deployment.token(), deployment.clock.service_now()
    in_doubt: Effect | None = None  # What a try whose reply was lost would have done to the row `before`.
    before: Row | None = None
    tenant, has_place = await deployment.controls.tenant(key.tenant), False

    async def attempt() -> Written:
        nonlocal in_doubt, before, mark, has_place
        row = await deployment.schedules.get(key.tenant, key.id)
        cells = differences(row.columns if row else {}, with_stored_secrets(wanted, row))
        if in_doubt and row and (not cells or row.columns.get(WRITE_ID) == token):
            await deployment.fence.check(key.sibling(JOB))
            return Written(in_doubt, row)  # It landed, and any difference is someone's later edit.
        if in_doubt and (row or before):
            _refuse_if_edited(deployment, key, before, row, is_marked=mark)
        elif in_doubt and await _was_seen_since(deployment, key, began_at):
            raise _overtaken(key)
        if guard:
            guard(row)
        kept = row.columns if row else {}
        after = Row(key.tenant, key.id, {**kept, **cells}, "", deployment.clock.now())
        if wanted != {"Enabled": False}:  # A pause is never refused for what else the row says.
            retimed = any(known_column(name) in _TIMING for name in cells)
            allowed = max(shortest, tenant.shortest_interval or 0) if retimed else 0
            await _check(deployment, key, after, allowed, is_new=row is None)
        for column in ARGUMENTS:
            if what := marks.needing_format(args_in(cells, column)):
                await deployment.require_format(marks.FORMAT, f"{what} in {column}")
        await deployment.refuse_if_closed(key.tenant)
        if row and not cells:
            return Written("unchanged", row)
        effect: Effect = "changed" if row else "created"
        most = None if row else tenant.max_schedules
        if dry_run:
            await quotas.refuse_if_full(deployment, key, most)
        else:
            if row is None and not has_place:
                await reserving.enter_async_context(quotas.place_for(deployment, key, most))
                has_place = True
            if mark := mark and len({*after.columns, *STATUS_COLUMNS, WRITE_ID}) <= MAX_COLUMNS:
                cells[WRITE_ID] = token
                after = replace(after, columns={**kept, **cells})
            write = Write("merge" if row else "insert", key.id, cells, row.etag if row else None)
            try:
                after = replace(after, etag=await _store(deployment, key, write))
            except Unavailable:
                in_doubt, before = effect, row
                raise
        return Written(effect, after)

    async with AsyncExitStack() as reserving:
        return await retry(attempt, deployment.random)


async def _store(deployment: Deployment, key: Key, write: Write) -> str:
    # Not as a schedule, for which the fence does not look whether the tenant has left.
    allowed_until = await deployment.fence.check(key.sibling(JOB))
    (etag,) = await deployment.schedules.write(key.tenant, [write])
    await deployment.fence.check(key, allowed_until)
    return etag


def _refuse_if_edited(
    deployment: Deployment, key: Key, before: Row | None, row: Row | None, *, is_marked: bool = True
) -> None:
    """After a lost reply, allow another try only if nobody but nodes has written the row since `before`.

    A write without `WRITE_ID` may have landed and been undone without a trace, so any change forbids it.
    """
    if before is None or row is None:
        raise _overtaken(key)
    has_new_status = row.columns.get(STAMP) != before.columns.get(STAMP)
    only_status = is_marked and has_new_status and is_written_back(deployment.read_row(row))
    if row.etag != before.etag and not (only_status and version_of(row) == version_of(before)):
        raise _overtaken(key)


async def _was_seen_since(deployment: Deployment, key: Key, since: datetime) -> bool:
    """Whether the ledger shows that a row which is now missing has existed since then."""
    entry = await deployment.ledger.entry(key)
    return bool(entry and entry.state.progress and entry.state.progress.anchor >= since)


def _overtaken(key: Key) -> Conflict:
    return Conflict(
        f"the schedule {shown(key.id)} was edited by someone else while this change, whose reply was lost, "
        "was waiting to be tried again; their edit stands, so read it again"
    )


async def _check(deployment: Deployment, key: Key, row: Row, shortest: float, *, is_new: bool) -> None:
    schedule_row, anchor = deployment.read_row(row), row.timestamp
    if not is_new and needs_anchor(schedule_row) and (entry := await deployment.ledger.entry(key)):
        anchor = entry.state.progress.anchor if entry.state.progress else anchor
    row_status, problem = validate(schedule_row, anchor)
    if schedule_row.definition is None or row_status == "invalid":
        raise ScheduleError(problem)
    if shortest and (gap := too_short(schedule_row.definition.timing, anchor, shortest)):
        raise QuotaExceeded(
            f"the schedule would run {format_duration(gap)} apart, "
            f"and the shortest interval allowed is {format_duration(shortest)}"
        )


def needs_anchor(schedule_row: ScheduleRow) -> bool:
    """Whether the row's times, or its being valid at all, may depend on when it was first seen."""
    definition, seen = schedule_row.definition, schedule_row.row.timestamp
    if definition is None:
        return False
    try:
        return rule_of(definition.timing, seen) != rule_of(definition.timing, seen.replace(2004))
    except ScheduleError:
        return True


async def _take_effect(deployment: Deployment, key: Key) -> State | None:
    """Reconcile the edit now. A failure is only logged: the row is stored, and the leader will see it."""
    try:
        return await quotas.refresh(deployment, key)
    except StorageError as error:
        deployment.outages.report("acting on an edit", error)
        return None


def _exists(key: Key, etag: str | None) -> Guard:
    def guard(row: Row | None) -> None:
        if row is None:
            raise missing(key)
        if etag is not None and etag != version_of(row):
            raise EditedSinceRead(
                f"the schedule {shown(key.id)} has been edited since it was read; read it again"
            )

    return guard
