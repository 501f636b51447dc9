"""Checks what `why` and `status` said against what people wrote and what tasks saw."""

import math

from tests.simulation import oracle
from tests.simulation.oracle import row_status

_HELD = {"lock", "limit", "turn", "moving"}
_WAITING = {"backlog", "no_worker", "unknown_task", "no_leader", "due", "ahead", *_HELD}
_LIVE = {"running", "retrying", "lost", *_WAITING}
_ENDED = {"succeeded": "ran", "failed": "failed", "cancelled": "cancelled", "skipped": "skipped"}
_SKIPPED_FOR = {
    "it expired": "expired",
    "timing was changed": "edited",
    "was paused": "paused",
    "was deleted": "deleted",
    "was invalid": "invalid",
}


def why_tells_what_happened(story):
    for why in story.whys:
        true = _true_causes(story, why)
        if true & _WAITING and not why.at_the_end and story.asked("pause"):
            true.add("paused")
        if why.at_the_end:
            true -= _LIVE
        if why.cause not in true:
            said = f"{why.cause} ({why.text}) for {why.who[1]} at {why.at}"
            yield f"at {why.asked_at}, why gave {said}, not one of {sorted(true)}"


def status_tells_what_happened(story):
    for report in story.reports:
        status, lines = report.status, story.history[: report.lines]
        if not report.overdue <= status.backlog.count <= report.overdue + report.may_have_lapsed:
            yield f"at {report.at}, status counted {status.backlog.count} overdue runs, not {report.overdue}"
        last = {line.run_id: line for line in lines if line.run_id and line.origin != "step"}
        failed = {id for id, line in last.items() if line.final and line.outcome == "failed"}
        listed = {item.run_id for item in status.failures.items}
        may_be_gone = failed if story.is_pruned else {id for id in failed if story.retries(id)}
        if not story.purge and not failed - may_be_gone <= listed <= failed:
            yield f"at {report.at}, status listed the failures {sorted(listed)}, not {sorted(failed)}"
        if status.ledger_lost_at:
            yield f"at {report.at}, status said that the ledger had been lost"


def status_lists_the_bad_rows_and_no_others(story):
    """At the end every worker knows every task, though a leader may not have heard that yet."""
    for report in (report for report in story.reports if report.at_the_end):
        listed = {(item.tenant, item.id): item.problem for item in report.status.problems.items}
        for who, versions in story.versions.items():
            is_bad, problem = row_status(versions[-1]) == "invalid", listed.get(who, "")
            if is_bad != bool(problem) and not (versions[-1].columns and "task 'new'" in problem):
                yield f"the row of {who[1]} is {row_status(versions[-1])}, and status lists {problem!r}"


def _true_causes(story, why):
    lines = [
        line
        for line in story.history[: why.lines]
        if (line.who, line.origin) == (why.who, "schedule") and line.scheduled_for <= why.at <= line.through
    ]
    forgotten = {"too_old"} if why.at < story.pruned_before else set()
    own, claimed = [line for line in lines if line.scheduled_for == why.at], set()
    for call in story.calls:
        is_its = (call.who, call.scheduled_for, story.origin(call)) == (why.who, why.at, "schedule")
        is_open = all(line.attempt != call.attempt for line in own)
        if is_its and call.began < why.asked_at < call.ended and is_open:
            is_troubled = story.troubles_of(call.node, story.claimed(call) - 1, why.asked_at)
            return {"running", "lost"} if is_troubled else {"running"}
        if is_its and story.claimed(call) < why.asked_at < call.began:  # Storage is holding its start up.
            claimed = {"running"}
    if own and not own[-1].final:
        return set(_LIVE)
    from_the_row = _causes_in_the_row(story, why)
    if own:
        is_retried = any(ask.at <= why.asked_at for ask in story.retries(own[-1].run_id))
        may_run_yet = own[-1].attempt is None and bool(from_the_row & _LIVE) and why.versions > 1
        return {_cause_of(own[-1])} | (_LIVE if is_retried or may_run_yet else set()) | forgotten
    return {_cause_of(line) for line in lines} | from_the_row | forgotten | claimed


def _cause_of(line):
    reasons = (cause for words, cause in _SKIPPED_FOR.items() if words in (line.error or ""))
    is_passed_over = line.outcome == "skipped" and not line.attempt
    return next(reasons, "skipped") if is_passed_over else _ENDED[line.outcome]


def _causes_in_the_row(story, why):
    """A version counts until a later one that a node saw, since an edit that none saw has no effect."""
    versions, error = story.versions[why.who][: why.versions], story.clock_error + story.clock_lag
    seen = [version.at for version in versions if version.seen_at <= why.asked_at]
    since = max((at for at in seen if at < why.at - error), default=-math.inf)
    causes = set() if since > -math.inf else {"not_created_yet"}
    if any(version.columns is None for version in versions):
        causes |= set() if since > -math.inf else {"unknown"}
        causes |= set() if seen else {"not_found"}
    for version in versions:
        is_once = oracle.is_once(version) and oracle.occurs(version, why.at)
        if (
            since <= version.at <= why.at + error
            or is_once
            or (version is versions[-1] and why.at > why.asked_at)
        ):
            status, occurs = row_status(version), oracle.occurs(version, why.at)
            if status in ("active", "paused") and not occurs:
                causes |= {"edited", "not_an_occurrence"}
            else:
                causes |= _LIVE if status == "active" else {status}
    return causes
