"""What the ledger stores about attempts and runs that have ended."""

from dataclasses import dataclass
from datetime import datetime
from typing import Literal

from tablecron.model.blobs import Blob
from tablecron.model.ids import Key
from tablecron.model.runs import AnyRun, AttemptOutcome, Job, Origin, Progress, Step
from tablecron.model.schedules import RowStatus, Timing

MAX_LOG_BYTES = 64 * 1024
# An earlier release would neither prune a log nor purge it with its tenant.
LOG_FORMAT = 2


@dataclass(frozen=True, slots=True)
class HistoryRecord:
    """An attempt, a run that ended without one, or an edit that was seen."""

    tenant: str  # Whose it is.
    id: str  # The schedule's or the job's.
    outcome: Literal[AttemptOutcome, "edited"]  # How it ended.
    ended_at: datetime  # When it was recorded.
    run_id: str | None = None  # None for an edit.
    origin: Origin | None = None  # The run's.
    task: str | None = None  # None if no task was ever chosen.
    scheduled_for: datetime | None = None  # The run's, or the first of consecutive skips.
    through: datetime | None = None  # The last of consecutive skips.
    attempt: int | None = None  # None if the run ended without one.
    final: bool = False  # Whether this record ends its run.
    started_at: datetime | None = None  # When the attempt was claimed.
    worker: str | None = None  # The node that claimed it.
    error: str | None = None  # Why it failed, or was skipped or cancelled.
    traceback: str | None = None  # Of the task's exception.
    result: str | None = None  # What the task returned, as JSON.
    note: str | None = None  # A remark, or what an edit changed.
    edited_at: datetime | None = None  # The edited row's Timestamp.
    was: RowStatus | None = None  # The row's status before the edit.
    was_timing: Timing | None = None  # Its timing before the edit.
    due_at: datetime | None = None  # The run's, from which lateness counts.
    was_problem: str | None = None  # Why the row was invalid before the edit, if it was.
    was_anchor: datetime | None = None  # When it had last been created, if the edit created it again.
    result_blob: Blob | None = None  # In place of a large `result`.
    call: Job | None = None  # The run's arguments, in its final record.
    progress: Progress | None = None  # The run's, as this was recorded.
    steps: dict[str, Step] | None = None  # Of a pipeline, in its final record.


@dataclass(frozen=True, slots=True)
class AttemptLog:
    """What one attempt logged. It has a row of its own, so that reading the history stays cheap."""

    run_id: str  # Whose attempt it was.
    attempt: int  # Its number.
    text: str  # The last `MAX_LOG_BYTES`, with secrets masked.


@dataclass(frozen=True, slots=True)
class TimelineRow:
    """A copy of one request's records, in its tenant's order of time, so that a page is one read."""

    records: tuple[HistoryRecord, ...]  # Oldest first, and all within a second.


@dataclass(frozen=True, slots=True)
class Failure:
    """A run that failed permanently."""

    key: Key  # The state that it ran in.
    run: AnyRun  # Kept whole, so that it can be retried.
    failed_at: datetime  # Tells this failure from a later one of the same run.
    traceback: str | None = None  # Of its last attempt.
