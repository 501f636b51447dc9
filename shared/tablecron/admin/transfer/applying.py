"""Brings the rows that `apply` made into line with what is declared."""

from collections.abc import AsyncIterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Literal

from tablecron.admin.accounts import every, merged
from tablecron.admin.transfer.declared import Declared, fault_in
from tablecron.engine import schedule_rows
from tablecron.engine.deployment import Deployment
from tablecron.engine.places import locate, locate_for_writing
from tablecron.errors import Conflict, NotFound, ScheduleError
from tablecron.model.columns import known_column
from tablecron.model.ids import Key
from tablecron.row import Row, Value
from tablecron.runtime.retries import retry
from tablecron.storage.base import Query, Rejected
from tablecron.transitions.edits import validate

MARK, MARK_VERSION = "TcApplied", "v1"
# Set while the pause is the file's own, which ends when the file stops asking for it.
_FILE_PAUSED = "TcAppliedPause"


@dataclass(frozen=True, slots=True)
class Applied:
    tenant: str
    id: str
    effect: Literal[schedule_rows.Effect, "deleted"]
    warning: str | None = None


class _EnabledChanged(Exception):
    """Someone paused or resumed the row after it was read."""


async def find_faults(deployment: Deployment, declared: Sequence[Declared]) -> list[str]:
    """Every reason for which a schedule would be refused. Writes nothing."""
    faults = []
    for schedule in declared:
        try:
            await _put(deployment, schedule, dry_run=True)
        except (ScheduleError, Conflict, Rejected) as error:
            faults.append(fault_in(schedule.key.id, error))
    return faults


async def apply_declared(
    deployment: Deployment, declared: Sequence[Declared], *, prune: bool = False, dry_run: bool = False
) -> AsyncIterator[Applied]:
    for schedule in declared:
        yield await _put(deployment, schedule, dry_run=dry_run)
    if not prune:
        return
    wanted = {schedule.key for schedule in declared}
    whole = merged(await every(deployment))
    async for row in whole.rows(whole.schedules, Query(equals={MARK: MARK_VERSION})):
        if (key := Key(row.partition, row.key)) not in wanted:
            if not dry_run:
                account = await locate_for_writing(deployment, key.tenant)
                with suppress(NotFound):
                    await schedule_rows.delete_row(account, key, etag=schedule_rows.version_of(row))
            yield Applied(key.tenant, key.id, "deleted")


async def _put(deployment: Deployment, schedule: Declared, *, dry_run: bool) -> Applied:
    key, enabled = schedule.key, schedule.columns.get("Enabled")
    deployment = await (locate if dry_run else locate_for_writing)(deployment, key.tenant)
    columns = {**schedule.columns, MARK: MARK_VERSION, _FILE_PAUSED: True if enabled is False else None}
    await schedule_rows.refuse_before_upgrade(deployment, schedule.columns)
    while True:
        read = await retry(partial(deployment.schedules.get, key.tenant, key.id), deployment.random)
        kept = _enabled_by_hand(read)
        with suppress(_EnabledChanged):
            written = await schedule_rows.put_row(
                deployment,
                key.tenant,
                key.id,
                columns | kept if enabled is None else columns,
                guard=partial(_guard, kept),
                dry_run=dry_run,
            )
            _, warning = validate(deployment.read_row(written.row), written.row.timestamp)
            return Applied(key.tenant, key.id, written.effect, warning)


def _enabled_by_hand(row: Row | None) -> dict[str, Value]:
    """The row's Enabled, in whichever spelling, unless it was the file that set it."""
    if row is None or row.columns.get(_FILE_PAUSED):
        return {}
    return {name: value for name, value in row.columns.items() if known_column(name) == "Enabled"}


def _guard(enabled: dict[str, Value], row: Row | None) -> None:
    if row and row.columns.get(MARK) != MARK_VERSION:
        raise Conflict(
            "a row with this id exists, and apply did not make it; choose another id, "
            f"or hand the row over by setting its {MARK} column to {MARK_VERSION}"
        )
    if repr(sorted(_enabled_by_hand(row).items())) != repr(sorted(enabled.items())):  # NaN is not itself.
        raise _EnabledChanged
