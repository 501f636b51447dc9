"""The form of an answer, and the answers for runs that have ended. Pure."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime, tzinfo
from typing import Literal

from tablecron.model.history import HistoryRecord
from tablecron.model.ids import DEFAULT_TENANT
from tablecron.text import sentence, span, when
from tablecron.transitions import tenants
from tablecron.transitions.edits import EXPIRED, STOPPED_BECAUSE

Cause = Literal[
    "ran", "failed", "cancelled", "skipped", "expired",
    "paused", "edited", "deleted", "invalid",
    "running", "retrying", "lost",
    "lock", "limit", "batch", "turn", "backlog", "no_worker", "unknown_task", "no_leader", "moving", "due",
    "ahead", "not_an_occurrence", "not_created_yet", "too_old", "unknown",
]  # fmt: skip

# Up to this late, a run is on time.
PUNCTUAL = 5.0
_MOST_ATTEMPTS_TOLD = 3
_STOPPED: dict[str | None, Cause] = {
    STOPPED_BECAUSE["active"]: "edited",
    STOPPED_BECAUSE["paused"]: "paused",
    STOPPED_BECAUSE["invalid"]: "invalid",
    STOPPED_BECAUSE["deleted"]: "deleted",
    tenants.PAUSED: "paused",
    tenants.OVER_QUOTA: "limit",
}


@dataclass(frozen=True, slots=True)
class Answer:
    """`cause` is for scripts. `text` says the same to people, and `notes` add detail or a remedy."""

    cause: Cause
    text: str
    notes: tuple[str, ...] = ()
    scheduled_for: datetime | None = None
    run_id: str | None = None

    def noting(self, *notes: str | None) -> "Answer":
        return replace(self, notes=tuple(dict.fromkeys([*self.notes, *filter(None, notes)])))


def local(instant: datetime, zone: tzinfo) -> str:
    return when(instant.astimezone(zone))


def punctuality(started_at: datetime, due: datetime) -> str:
    late = (started_at - due).total_seconds()
    return "on time" if late <= PUNCTUAL else f"{span(late)} late"


def earlier_attempts(records: Sequence[HistoryRecord], zone: tzinfo) -> list[str]:
    return [
        sentence(
            f"Attempt {one.attempt} {'' if one.outcome == 'failed' else 'was '}{one.outcome}"
            f" at {local(one.ended_at, zone)}: {one.error or 'no reason was given'}"
        )
        for one in [one for one in records if one.attempt][-_MOST_ATTEMPTS_TOLD:]
    ]


def ended(records: Sequence[HistoryRecord], others: Sequence[HistoryRecord], zone: tzinfo) -> Answer:
    """`records` are one run's, oldest first. `others` are those around it, which may explain a late start."""
    last = records[-1]
    answer = _outcome(last, zone).noting(
        *_start(records[0], others, zone), *earlier_attempts(records[:-1], zone), last.note
    )
    if last.outcome == "failed":
        tenant = "" if last.tenant == DEFAULT_TENANT else f" --tenant {shlex.quote(last.tenant)}"
        answer = answer.noting(f"To try again: tablecron runs retry {last.run_id}{tenant}")
    return replace(answer, run_id=last.run_id)


def _outcome(last: HistoryRecord, zone: tzinfo) -> Answer:
    at, reason = local(last.ended_at, zone), last.error or "no reason was given"
    attempt = f" on attempt {last.attempt}" if last.attempt else ""
    if last.outcome == "succeeded":
        took = last.started_at and f", which took {span((last.ended_at - last.started_at).total_seconds())}"
        return Answer("ran", f"It ran, and succeeded at {at}{attempt}{took or ''}.")
    if last.outcome == "failed":
        return Answer("failed", sentence(f"It failed permanently at {at}{attempt}: {reason}"))
    if last.outcome == "cancelled":
        return Answer("cancelled", sentence(f"It was cancelled at {at}: {reason}"))
    if last.attempt:
        return Answer("skipped", sentence(f"It started, and was skipped at {at}: {reason}"))
    if reason == EXPIRED:
        option = "ExpiresAfter" if last.origin == "schedule" else "expires_after"
        answer = Answer("expired", f"It expired at {at}: it could not start within its {option}.")
    else:
        answer = Answer(_STOPPED.get(reason, "skipped"), sentence(f"It was skipped at {at}: {reason}"))
    if last.through and last.scheduled_for:
        first, through = local(last.scheduled_for, zone), local(last.through, zone)
        return answer.noting(f"The same goes for every occurrence from {first} to {through}.")
    return answer


def _start(first: HistoryRecord, others: Sequence[HistoryRecord], zone: tzinfo) -> list[str]:
    started, due = first.started_at, first.due_at or first.scheduled_for
    if started is None or due is None or first.attempt != 1 or first.origin == "backfill":
        return []
    worker = f", on {first.worker}" if first.worker else ""
    notes = [f"It started {punctuality(started, due)}, at {local(started, zone)}{worker}."]
    if first.due_at and first.origin == "schedule":
        notes.append(f"Its Jitter made it due at {local(due, zone)}.")
    before = [one for one in others if one.final and one.attempt and due < one.ended_at <= started]
    if before and (started - due).total_seconds() > PUNCTUAL:
        notes.append(f"The run before it went on until {local(before[-1].ended_at, zone)}.")
    return notes
