"""Shows a row as a `Schedule`, with the status that it has or will have once it is seen."""

from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from typing import Any, get_args

from tablecron.engine.deployment import Deployment
from tablecron.engine.misplaced_rows import says_misplaced
from tablecron.engine.schedule_rows import needs_anchor, users_columns, version_of
from tablecron.errors import ScheduleError
from tablecron.ledger.codec import Unreadable
from tablecron.model import marks
from tablecron.model.columns import READERS, ScheduleRow, known_column
from tablecron.model.ids import Key
from tablecron.model.options import COLUMN_OF
from tablecron.model.schedules import Policy
from tablecron.model.states import State
from tablecron.recurrence.schedule import next_times
from tablecron.row import Row
from tablecron.runtime.retries import retry
from tablecron.transitions import reconcile
from tablecron.transitions.edits import follow_row
from tablecron.transitions.occurrences import can_follow, rule_of
from tablecron.transitions.stamp import is_written_back
from tablecron.transitions.transaction import LedgerEntry, ReadSet, Transaction
from tablecron.views import Schedule

_UPCOMING = 5
_DEFAULTS: dict[str, Any] = {"timezone": "UTC", "args": "{}", "enabled": True} | {
    name: getattr(Policy(), name) for name in ("catch_up", "overlap", "jitter", "queue")
}


async def listed(deployment: Deployment, row: Row) -> Schedule:
    """From the row alone if its status columns are current, which saves a request for each row."""
    schedule_row, now = deployment.read_row(row), deployment.clock.now()
    has_status = row.columns.get("Status") in get_args(reconcile.Status)
    is_healthy = row.columns.get("LastOutcome", "") in ("", "succeeded")  # Only the ledger counts failures.
    if has_status and is_healthy and is_written_back(schedule_row) and not needs_anchor(schedule_row):
        return _schedule(schedule_row, dict(row.columns), row.timestamp, 0, now)
    state = None
    with suppress(Unreadable):  # One bad row must not hide the rest of a list.
        read = partial(deployment.ledger.entry, Key(row.partition, row.key))
        entry = await retry(read, deployment.random)
        state = entry.state if entry else None
    if state is None and says_misplaced(row):
        return _schedule(schedule_row, dict(row.columns), row.timestamp, 0, now)
    return with_state(schedule_row, state, now)


def with_state(schedule_row: ScheduleRow, state: State | None, now: datetime) -> Schedule:
    """Follows the row as a sweep would, but stores nothing."""
    key = Key(schedule_row.row.partition, schedule_row.row.key)
    known = state and state.progress and can_follow(state.progress.timing, state.progress.anchor)
    reads = ReadSet({key: LedgerEntry(state, "") if state and known else None}, schedule_row, closed=False)
    state = follow_row(Transaction(reads, now), key)
    assert state is not None and state.progress is not None
    status = reconcile.status_update(state, schedule_row, now) or schedule_row.row.columns
    progress = state.progress
    return _schedule(schedule_row, dict(status), progress.anchor, progress.consecutive_failures, now)


def _schedule(
    schedule_row: ScheduleRow, status: dict[str, Any], anchor: datetime, failures: int, now: datetime
) -> Schedule:
    row = schedule_row.row
    description, upcoming = _explain(schedule_row, anchor, now)
    return Schedule(
        tenant=row.partition,
        id=row.key,
        **_options(row),
        description=description,
        upcoming=upcoming,
        status=status["Status"],
        next_run_at=status.get("NextRunAt") or None,
        last_run_at=status.get("LastRunAt") or None,
        last_outcome=status.get("LastOutcome") or None,
        last_error=status.get("LastError") or None,
        consecutive_failures=failures,
        problem=status.get("Problem") or None,
        columns={name: marks.hide_in_cell(value) for name, value in users_columns(row).items()},
        etag=version_of(row),
    )


def _options(row: Row) -> dict[str, Any]:
    """Each column on its own, so that an invalid row still shows what is right about it."""
    cells: dict[str, object] = {}
    for spelling, value in users_columns(row).items():
        if column := known_column(spelling):
            with suppress(ScheduleError):
                cells.setdefault(column, READERS[column](value))
    options: dict[str, Any] = {
        name: cells.get(column, _DEFAULTS.get(name)) for name, column in COLUMN_OF.items()
    }
    return options | {
        name: marks.load_shown_args(options[name]) for name in ("args", "on_failure_args") if options[name]
    }


def _explain(
    schedule_row: ScheduleRow, anchor: datetime, now: datetime
) -> tuple[str | None, tuple[datetime, ...]]:
    if schedule_row.definition is None:
        return None, ()
    try:
        rule = rule_of(schedule_row.definition.timing, anchor)
    except ScheduleError:
        return None, ()
    return rule.describe(), tuple(time.astimezone(UTC) for time in next_times(rule, now, _UPCOMING))
