"""Claiming a run: when a worker may, which occurrence it gets, and how it takes over an expired claim."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Literal

from tablecron.model import ids
from tablecron.model.ids import Key
from tablecron.model.runs import AttemptResult, Claim, OccurrenceRun
from tablecron.model.schedules import ScheduleProgress
from tablecron.model.states import ScheduleState, State
from tablecron.transitions import occurrences, steps
from tablecron.transitions.edits import EXPIRED, raise_watermark, skip_through
from tablecron.transitions.endings import end_attempt
from tablecron.transitions.occurrences import CATCH_UP_LIMIT, TICK
from tablecron.transitions.reconcile import reconcile
from tablecron.transitions.replacing import cancel_if_replaced
from tablecron.transitions.transaction import Transaction, wake_of

CLAIM_MARGIN = timedelta(seconds=1)
LOSSES_BEFORE_QUARANTINE = 2


@dataclass(frozen=True, slots=True)
class ClaimRequest:
    token: str
    worker: str
    seconds: int
    worker_is_idle: bool = False  # Only an idle worker may take a quarantined run.
    takeover_delay: float = 0  # After an outage, the seconds in which live workers may still store results.
    on_any_failure: str | None = None  # The task that this worker's app runs after any failure.


@dataclass(frozen=True, slots=True)
class ClaimResult:
    """`stale`: the message is for another generation. `changed`: the state moved on without a claim.

    `wait`: try again in `seconds`. `quarantined`: try again once idle; the run has waited `seconds`.
    """

    verdict: Literal["claimed", "stale", "changed", "wait", "quarantined"]
    seconds: float = 0


def claim(tx: Transaction, key: Key, generation: int, request: ClaimRequest) -> ClaimResult:
    state = tx.state(key)
    if state and state.claim and state.claim.token == request.token:
        return ClaimResult("claimed")  # An earlier try landed, and its reply was lost.
    if state is None or state.generation != generation or state.wake is None:
        return ClaimResult("stale")
    if state.claim:
        if (left := max(_seconds_left(tx, key, state.claim), request.takeover_delay)) > 0:
            return ClaimResult("wait", left)
        end_expired_claim(tx, state, state.claim)
        if not _is_due(tx, state) or state.run is None or state.run.losses >= LOSSES_BEFORE_QUARANTINE:
            return ClaimResult("changed")
    elif state.wake > tx.now:
        return ClaimResult("wait", (state.wake - tx.now).total_seconds())
    if state.run and state.progress and state.progress.policy.overlap == "replace":
        cancel_if_replaced(tx, state)
        if not _is_due(tx, state):
            return ClaimResult("changed")
    if state.run is None and isinstance(state, ScheduleState):
        _begin_occurrence(tx, state)
    run = state.run
    if run is None:
        return ClaimResult("changed")
    if run.losses >= LOSSES_BEFORE_QUARANTINE and not request.worker_is_idle:
        return ClaimResult("quarantined", (tx.now - state.wake).total_seconds())
    run.attempt += 1
    run.on_any_failure = request.on_any_failure
    run.began_at = run.began_at or tx.now
    state.claim = Claim(request.token, request.worker, request.seconds, tx.now)
    return ClaimResult("claimed")


def claim_ends(claim: Claim, written_at: datetime) -> datetime:
    """When a claim expires, by the storage service's clock, so that hosts' clocks need not agree."""
    return (claim.renewed_at or written_at) + timedelta(seconds=claim.seconds) + CLAIM_MARGIN


def end_expired_claim(tx: Transaction, state: State, claim: Claim) -> None:
    """Record the attempt with the result that its worker left, or else as lost."""
    lost = AttemptResult("lost", f"its worker, {claim.worker}, stopped renewing its claim", retry_in=0)
    if state.run:
        end_attempt(tx, state, state.run, claim, claim.result or lost)


def is_still_held(tx: Transaction, key: Key, token: str) -> bool:
    """Whether a claim is alive, or the pipeline that it opened under a lock."""
    state = tx.state(key)
    is_open = state and state.run and state.run.holds and state.run.holds.claim == token
    return bool(is_open) or is_claimed(tx, key, token)


def is_claimed(tx: Transaction, key: Key, token: str) -> bool:
    """An expired claim is ended first, so that its holder can write no more."""
    state = tx.state(key)
    if state is None or state.claim is None or state.claim.token != token:
        return False
    if _seconds_left(tx, key, state.claim) > 0:
        return True
    end_expired_claim(tx, state, state.claim)
    return False


def _seconds_left(tx: Transaction, key: Key, claim: Claim) -> float:
    return (claim_ends(claim, tx.written_at(key) or tx.service_now) - tx.service_now).total_seconds()


def _is_due(tx: Transaction, state: State) -> bool:
    wake = wake_of(state)
    return wake is not None and wake <= tx.now


def _begin_occurrence(tx: Transaction, state: ScheduleState) -> None:
    """Make a run of the next occurrence, skipping those that the policy passes over."""
    key, progress = state.key, state.progress
    if not occurrences.can_follow(progress.timing, progress.anchor):
        reconcile(tx, key)
    occurrences.follow_data(state)
    if progress.policy.overlap == "allow" or _is_behind(tx, progress):
        reconcile(tx, key)  # Skips cannot be taken back, so decide them on the row as it is now.
        _skip_missed(tx, key, progress)
    if progress.next is None or not _is_due(tx, state):
        return
    occurrence = progress.next
    occurrences.set_next(progress, occurrences.after(progress, occurrence))
    run = OccurrenceRun(ids.occurrence_id(key, occurrence), "schedule", occurrence, tx.now, of_schedule=True)
    run.queue, run.counts_from = progress.policy.queue, progress.counts_from
    run.priority = progress.policy.priority
    due_at = max(occurrences.start_time(key, progress, occurrence), progress.counts_from)
    run.due_at = due_at if due_at != occurrence else None
    if progress.policy.overlap == "allow":
        raise_watermark(progress, occurrence)
        steps.add_child(tx, key, run)
    else:
        state.run = run


def _is_behind(tx: Transaction, progress: ScheduleProgress) -> bool:
    following = progress.next and occurrences.after(progress, progress.next)
    return following is not None and following <= tx.now


def _skip_missed(tx: Transaction, key: Key, progress: ScheduleProgress) -> None:
    policy = progress.policy
    # A later occurrence replaces a missed one only once its own start, with any jitter, has passed.
    horizon = tx.now - timedelta(seconds=policy.jitter)
    if policy.expires_after is not None:
        expired = horizon - timedelta(seconds=policy.expires_after) - TICK
        skip_through(tx, key, progress, expired, EXPIRED)
    if policy.catch_up == "all" and policy.overlap != "replace":
        if progress.next and progress.trimmed_at and progress.next <= progress.trimmed_at:
            return
        keep, reason = CATCH_UP_LIMIT, f"it was missed, and only the latest {CATCH_UP_LIMIT} are made up"
    else:
        cause = "CatchUp is latest" if policy.catch_up == "latest" else "Overlap is replace"
        keep, reason = 1, f"it was missed, and a later occurrence ran instead ({cause})"
    if due := occurrences.latest(progress, horizon, keep):
        skip_through(tx, key, progress, due[0] - TICK, reason)
        progress.trimmed_at = due[-1] if len(due) > 1 else None
