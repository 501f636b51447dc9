"""Finds the occurrences or runs that a question is about, and gathers their answers. It only reads."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import partial
from typing import Literal

from tablecron.admin.leases import list_leases
from tablecron.admin.ranges import first_rows
from tablecron.admin.why.answers import Answer, earlier_attempts, ended, local
from tablecron.admin.why.history import History
from tablecron.admin.why.periods import WITHOUT_TIMING, between, periods_of, zone_of_row
from tablecron.admin.why.schedule import ScheduleTimeline
from tablecron.admin.why.times import Asked, read_time
from tablecron.admin.why.waiting import LiveState
from tablecron.admin.workers import list_workers
from tablecron.engine.deployment import Deployment
from tablecron.errors import NotFound
from tablecron.ledger import keys, kinds
from tablecron.ledger.table import entry_of
from tablecron.model import values
from tablecron.model.columns import ScheduleRow
from tablecron.model.history import HistoryRecord
from tablecron.model.ids import JOB, Key, group_of
from tablecron.model.values import named, shown
from tablecron.row import key_problem
from tablecron.runtime.retries import retry
from tablecron.settings import Settings
from tablecron.storage.base import MAX_PAGE
from tablecron.transitions.transaction import LedgerEntry

MOST_ANSWERS = 24
_OF_JOBS = ("job", "batch")
USUAL_RETENTION: float = Settings.model_fields["history_retention"].default


@dataclass(frozen=True, slots=True)
class Explanation:
    """One answer, or one for each of a day's occurrences. With `cut_off`, that day has more.

    `schedule` is its timing in plain English, and `read_as` says how the time in the question was read.
    """

    tenant: str
    id: str
    kind: Literal["schedule", "job"]
    schedule: str | None
    answers: tuple[Answer, ...]
    cut_off: bool = False
    read_as: str | None = None


async def explain(
    deployment: Deployment,
    tenant: str,
    id: str,
    at: str | datetime | None = None,
    *,
    retention: float = USUAL_RETENTION,
    name_others: bool = True,
) -> Explanation:
    """`at` is in the schedule's zone, or UTC for a job. A bare date is that whole day; None, the latest.

    Without `name_others`, no other tenant's run is named.
    Raises `NotFound`, or `ScheduleError` for a time that cannot be read.
    """
    # Whatever a row's key can be is taken as it is: one that was typed blank runs like any other.
    key = Key(
        named("tenant", values.read_id, tenant) if key_problem(tenant) else tenant,
        named("id", values.read_job_id, id) if key_problem(id) else id,
    )
    # The states first: a run that ends meanwhile is then found in the history.
    root, job, group = await _read_states(deployment, key)
    schedule_row, nodes, leases = await asyncio.gather(
        _read_schedule_row(deployment, key), list_workers(deployment), list_leases(deployment)
    )
    task = schedule_row.definition.job.task if schedule_row and schedule_row.definition else None
    rules, only_tenant = await deployment.controls.rules(key.tenant), None if name_others else key.tenant
    is_moving = await deployment.fence.is_closed(key.tenant)
    live = LiveState(
        deployment, deployment.clock.now(), UTC, nodes, leases, task, only_tenant, rules, is_moving
    )
    if schedule_row or (root and not job):
        timeline = await _read_timeline(live, key, schedule_row, root, group, retention)
        asked = None if at is None else named("at", timeline.read_time, at)
        explanation = await _of_schedule(timeline, asked)
    else:
        asked = None if at is None else named("at", partial(read_time, zone=UTC, now=live.now), at)
        explanation = await _of_job(live, key, _live_job([job, *group]) or job, asked)
    return replace(explanation, read_as=asked.describe() if asked else None)


def _live_job(entries: Sequence[LedgerEntry | None]) -> LedgerEntry | None:
    """A batch's member and its `then` have states of their own, beside a plain job's."""
    return next((one for one in entries if one and one.state.run and one.state.run.origin in _OF_JOBS), None)


async def _read_states(
    deployment: Deployment, key: Key
) -> tuple[LedgerEntry | None, LedgerEntry | None, list[LedgerEntry]]:
    group = group_of(key.tenant, key.id)
    query = keys.under(group[0], kinds.STATES.of(key.tenant, group))
    found = await first_rows(deployment, query, MAX_PAGE)
    entries = {entry.state.key: entry for entry in map(entry_of, found.rows)}
    for own in (key, key.sibling(JOB)) if found.cut_off else ():
        if entry := await retry(partial(deployment.ledger.entry, own), deployment.random):
            entries[own] = entry
    return entries.get(key), entries.get(key.sibling(JOB)), list(entries.values())


async def _read_schedule_row(deployment: Deployment, key: Key) -> ScheduleRow | None:
    if key_problem(key.id):
        return None  # A job's id may hold what no row's key can.
    row = await retry(partial(deployment.schedules.get, key.tenant, key.id), deployment.random)
    return deployment.read_row(row) if row else None


async def _read_timeline(
    live: LiveState,
    key: Key,
    schedule_row: ScheduleRow | None,
    root: LedgerEntry | None,
    group: Sequence[LedgerEntry],
    retention: float,
) -> ScheduleTimeline:
    history, progress = History(live.deployment, key), root.state.progress if root else None
    edits = await history.edits()
    anchor = progress.anchor if progress else schedule_row.row.timestamp if schedule_row else live.now
    periods = periods_of(progress, schedule_row, edits.items, anchor, live.now)
    created_at = next((edit.was_anchor for edit in edits.items if edit.was == "deleted"), anchor)
    live = replace(live, zone=zone_of_row(schedule_row, periods))
    return ScheduleTimeline(
        live, key, schedule_row, root, group, periods, created_at, history, edits.cut_off, retention
    )


async def _of_schedule(timeline: ScheduleTimeline, asked: Asked | None) -> Explanation:
    key, current = timeline.key, timeline.periods[-1]
    times = await _times_in_question(timeline, asked)
    if times:
        nearby = await timeline.history.around(times[0])
        answers = [await timeline.about(at, nearby) for at in times[:MOST_ANSWERS]]
    elif asked:
        answers = [await _of_empty_day(timeline, asked.first, asked.before)]
    else:
        answers = [timeline.not_an_occurrence(timeline.live.now, "any time")]
    at = times[0] if times else asked.first if asked else timeline.live.now
    last = answers[-1].noting(*timeline.timing_edits(at))
    if current.row_status != "active":
        # Said apart from the answer, so that a later fault is not taken for the cause.
        stopped = timeline.stopped(current)
        if stopped.text != last.text:
            last = last.noting(" ".join(["As things are now:", stopped.text, *stopped.notes]))
    if asked is None:
        last = last.noting(*await timeline.extra_runs())
    timing = current.rule.describe() if current.rule else None
    return Explanation(
        key.tenant, key.id, "schedule", timing, (*answers[:-1], last), len(times) > MOST_ANSWERS
    )


async def _times_in_question(timeline: ScheduleTimeline, asked: Asked | None) -> list[datetime]:
    if asked is None:
        return [latest] if (latest := await timeline.latest()) else []
    periods, created_at = timeline.periods, timeline.created_at
    if created_at and asked.before <= created_at:
        periods = [replace(periods[-1], since=None)]  # It had no timing then, and a backfill uses today's.
    if asked.whole_day:
        return between(periods, asked.first, asked.before, MOST_ANSWERS + 1)
    return between(periods, asked.first, asked.before, 1) or [asked.first]


async def _of_empty_day(timeline: ScheduleTimeline, first: datetime, before: datetime) -> Answer:
    """Another of the schedule's timings may have had an occurrence that day, which is then the question."""
    for period in reversed(timeline.periods):
        for at in between([replace(period, since=None, until=None)], first, before, 1):
            return await timeline.about(at, await timeline.history.around(at))
    if timeline.created_at and before <= timeline.created_at:
        return timeline.lost_with_ledger(first) or timeline.not_created_yet(timeline.created_at)
    that_day = [period for period in timeline.periods if period.overlaps(first, before)]
    if unreadable := [period for period in that_day if period.row_status in WITHOUT_TIMING]:
        return timeline.stopped(unreadable[0])
    return timeline.not_an_occurrence(first, "any time of that day")


async def _of_job(live: LiveState, key: Key, job: LedgerEntry | None, asked: Asked | None) -> Explanation:
    history = History(live.deployment, key)
    first, before = (asked.first, asked.before) if asked else (None, None)
    records = (await (history.first_since(first) if first else history.newest())).items
    answers = await _job_answers(live, job, records)
    if not answers and first:
        answers = await _job_answers(live, job, (await history.newest()).items)
    if not answers and job and job.state.last:
        text = f"It ended at {local(job.state.last.ended_at, UTC)}, which is older than the history."
        return Explanation(key.tenant, key.id, "job", None, (Answer("too_old", text),))
    if not answers:
        raise NotFound(
            f"the tenant {shown(key.tenant)} has no schedule or job {shown(key.id)};"
            " it may be another tenant's, or a job that is older than the history"
        )
    if first is None or before is None:
        run_id = job.state.run.id if job and job.state.run else answers[-1][1].run_id
        chosen = [answer for _, answer in answers if answer.run_id == run_id]
    elif not (chosen := [answer for at, answer in answers if first <= at < before]):
        nearest, answer = min(answers, key=lambda pair: abs(pair[0] - first))
        text = f"The job has no run for that time; the nearest is for {local(nearest, UTC)}."
        chosen = [Answer("not_an_occurrence", text).noting(f"That run: {answer.text}")]
    return Explanation(
        key.tenant, key.id, "job", None, tuple(chosen[:MOST_ANSWERS]), len(chosen) > MOST_ANSWERS
    )


async def _job_answers(
    live: LiveState, job: LedgerEntry | None, records: Sequence[HistoryRecord]
) -> list[tuple[datetime, Answer]]:
    """One for each run under the id, with its time: those that have ended, and then the live ones."""
    by_run: dict[str | None, list[HistoryRecord]] = {}
    for record in records:
        if record.origin in _OF_JOBS:
            by_run.setdefault(record.run_id, []).append(record)
    found = {
        run_id: (own[-1].scheduled_for or own[-1].ended_at, ended(own, records, UTC))
        for run_id, own in by_run.items()
        if own[-1].final
    }
    if job and (run := job.state.run):
        answer = (await live.of_run(job)).noting(*earlier_attempts(by_run.get(run.id, []), UTC))
        found[run.id] = run.scheduled_for, answer
        for later in job.state.duplicates:
            text = f"It waits its turn behind the run {run.id}, which has the same id."
            found[later.id] = later.scheduled_for, Answer("turn", text, run_id=later.id)
    return [(at, replace(answer, scheduled_for=at)) for at, answer in found.values()]
