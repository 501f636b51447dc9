"""Explains the occurrences of one schedule."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from itertools import pairwise

from tablecron.admin.why.answers import Answer, earlier_attempts, ended, local
from tablecron.admin.why.history import History, Records
from tablecron.admin.why.periods import (
    WITHOUT_TIMING,
    Period,
    between,
    is_unseen,
    last_through,
    latest_due,
    period_at,
)
from tablecron.admin.why.times import Asked, read_time
from tablecron.admin.why.waiting import LiveState
from tablecron.model.columns import ScheduleRow
from tablecron.model.history import HistoryRecord
from tablecron.model.ids import Key, occurrence_id
from tablecron.model.schedules import Policy, ScheduleProgress
from tablecron.recurrence import Recurrence, notes
from tablecron.text import sentence, span
from tablecron.transitions import occurrences
from tablecron.transitions.occurrences import occurs, rule_after
from tablecron.transitions.transaction import LedgerEntry

_EXTRA = ("backfill", "trigger")
_MOST_EDITS_TOLD = 3


@dataclass(frozen=True, slots=True)
class ScheduleTimeline:
    """`root` is the schedule's own state, and `group` all of those under its id.

    `created_at` is its first creation. It is None if a node that does not record that saw it created again.
    """

    live: LiveState
    key: Key
    schedule_row: ScheduleRow | None
    root: LedgerEntry | None
    group: Sequence[LedgerEntry]
    periods: Sequence[Period]
    created_at: datetime | None
    history: History
    edits_cut_off: bool
    retention: float

    @property
    def progress(self) -> ScheduleProgress | None:
        return self.root.state.progress if self.root else None

    @property
    def policy(self) -> Policy:
        definition = self.schedule_row and self.schedule_row.definition
        return definition.policy if definition else Policy()

    def read_time(self, at: str | datetime) -> Asked:
        """In the schedule's zone, unless it only names an occurrence in a zone that the schedule had then."""
        asked = read_time(at, self.live.zone, self.live.now)
        if not between(self.periods, asked.first, asked.before, 1):
            for period in reversed(self.periods):
                then = read_time(at, period.rule.zone, self.live.now) if period.rule else asked
                if period.row_status not in WITHOUT_TIMING and between([period], then.first, then.before, 1):
                    return then
        return asked

    def timing_edits(self, at: datetime) -> list[str]:
        """The last change of timing or zone before a time, and the first few since."""
        edits = [(new.since, text) for old, new in pairwise(self.periods) if (text := self._edit(old, new))]
        before = sum(since is not None and since < at for since, _ in edits)
        return [text for _, text in edits[max(before - 1, 0) : before + _MOST_EDITS_TOLD]]

    def lost_with_ledger(self, at: datetime) -> Answer | None:
        """Nothing from before the loss is known, not even when the schedule was created."""
        lost_at = self.live.deployment.layout.lost_at
        if lost_at is None or at >= lost_at:
            return None
        return Answer(
            "unknown", f"Its record was lost: the ledger was found deleted at {self._local(lost_at)}."
        )

    def not_created_yet(self, created_at: datetime) -> Answer:
        text = f"The schedule did not exist yet: it was first seen at {self._local(created_at)}."
        if self.progress is None:  # The row's Timestamp is that of its last edit, so it may be older.
            text = f"No node has read the row, which counts from its last edit at {self._local(created_at)}."
        return Answer("not_created_yet", text).noting("To run past occurrences, use a backfill.")

    async def latest(self) -> datetime | None:
        """The latest occurrence that was due, or else the first that will be."""
        now, rule = self.live.now, self.periods[-1].rule
        records = (await self.history.newest()).items
        known = [one.through or one.scheduled_for for one in records if one.origin == "schedule"]
        due = latest_due(self.periods, now)
        if due and (self._existed_at(due) or self._is_pending(due)):
            known.append(due)
        return max(filter(None, known), default=None) or (rule_after(rule, now) if rule else None) or due

    async def about(self, at: datetime, nearby: Records) -> Answer:
        answer = await self._run_for(at, nearby) or await self._without_a_run(at, nearby)
        extra = [
            f"A {one.origin} for this time ended at {self._local(one.ended_at)}: {one.outcome}."
            for one in nearby.items
            if one.final and one.origin in _EXTRA and _is_for(one, at)
        ]
        rule = period_at(self.periods, at).rule
        moved = notes.moved_from(rule, at) if rule else None
        return replace(
            answer.noting(moved and f"It was {moved}.", *extra), scheduled_for=at.astimezone(self.live.zone)
        )

    async def extra_runs(self) -> list[str]:
        """A trigger or a backfill is no occurrence, but may be the run that is being asked about."""
        for entry in self.group:
            if (run := entry.state.run) and run.origin in _EXTRA:
                return [
                    f"A {run.origin} has not ended (run {run.id}): {(await self.live.of_run(entry)).text}"
                ]
        runs = [one for one in (await self.history.newest()).items if one.final and one.run_id]
        last = max(runs, key=lambda one: one.ended_at, default=None)
        if last is None or last.origin not in _EXTRA:
            return []
        text = ended([last], [], self.live.zone).text
        return [f"Its last run was a {last.origin} (run {last.run_id}): {text}"]

    def not_an_occurrence(self, at: datetime, what: str = "that time") -> Answer:
        period = period_at(self.periods, at)
        if period.rule is None or period.row_status in WITHOUT_TIMING:
            return self.stopped(period)
        sides = {"before": last_through(period.rule, at), "after": rule_after(period.rule, at)}
        nearest = " and ".join(f"{self._local(one)} {side} it" for side, one in sides.items() if one)
        day_off = notes.day_off(period.rule, at)
        return Answer("not_an_occurrence", f"The schedule has no occurrence at {what}.").noting(
            day_off and sentence(day_off),
            nearest and f"Nearest: {nearest}.",
            None if sides["after"] else "The schedule has no later occurrence.",
            None if period.rule == self.periods[-1].rule else f"Its timing then: {period.rule.describe()}.",
        )

    def stopped(self, period: Period) -> Answer:
        since = f" from {self._local(period.since)}" if period.since else ""
        during = f"{since} until {self._local(period.until)}" if period.until else f"{since}, and still is"
        if period.row_status == "invalid":
            text = f"The schedule's row was invalid{during}."
            return Answer("invalid", text).noting(period.problem and sentence(period.problem))
        if period.row_status == "paused":
            return Answer("paused", f"The schedule was paused{during}.").noting(period.problem)
        seen = f"; that was noticed at {self._local(period.since)}" if period.since else ""
        again = f"It was created again at {self._local(period.until)}." if period.until else None
        return Answer("deleted", f"The schedule had been deleted{seen}.").noting(again)

    async def _run_for(self, at: datetime, nearby: Records) -> Answer | None:
        run_id, zone = occurrence_id(self.key, at), self.live.zone
        records = [one for one in nearby.items if one.run_id == run_id]
        if nearby.cut_off and not (records and records[-1].outcome == "succeeded"):
            records = (await self.history.of_run(run_id, at)).items or records
        for entry in self.group:
            if entry.state.run and entry.state.run.id == run_id:
                return (await self.live.of_run(entry)).noting(*earlier_attempts(records, zone))
        if records and records[-1].final:
            return ended(records, nearby.items, zone)
        if (rule := period_at(self.periods, at).rule) and occurs(rule, at):
            return next((ended([one], [], zone) for one in nearby.items if _skips(one, at)), None)
        return None

    async def _without_a_run(self, at: datetime, nearby: Records) -> Answer:
        period, now = period_at(self.periods, at), self.live.now
        if self._is_pending(at):
            return await self._pending(at)
        if lost := self.lost_with_ledger(at):
            return lost
        kept_from = now - timedelta(seconds=self.retention)
        # The record of an earlier creation and deletion may have been pruned, or not have been read.
        if (
            self.created_at
            and not self._existed_at(at)
            and self.created_at >= kept_from
            and not (self.edits_cut_off and await self.history.has_any_before(self.created_at))
        ):
            return self.not_created_yet(self.created_at)
        if at < kept_from:
            return Answer(
                "too_old", f"That is older than the history, which is kept for {span(self.retention)}."
            )
        if period.row_status not in WITHOUT_TIMING and period.rule and not occurs(period.rule, at):
            return self._edited(at, period) or self.not_an_occurrence(at)
        if period.row_status != "active":
            return self.stopped(period)
        if nearby.cut_off or self.edits_cut_off:
            return Answer(
                "unknown", "Its record was not found in the part of this long history that was read."
            )
        if self.created_at is None:
            return Answer("unknown", "It has no record: it may be from before the schedule first existed.")
        return Answer("too_old", "It is older than the history that the leader keeps: its record has gone.")

    def _existed_at(self, at: datetime) -> bool:
        return self.created_at is None or at > self.created_at

    def _is_pending(self, at: datetime) -> bool:
        """Whether it is an occurrence that has yet to become a run."""
        progress, period, current = self.progress, period_at(self.periods, at), self.periods[-1]
        unseen = is_unseen(progress, self.schedule_row)
        if unseen and current.row_status == "active" and current.rule:
            watermark = progress.watermark if progress else None
            counts = (current.has(at) and self._existed_at(at)) or current.rule.is_once
            if counts and occurs(current.rule, at) and (watermark is None or at > watermark):
                return True
        if progress is None or progress.next is None or at < progress.next:
            return False
        in_force = period.row_status == "active" and period.rule is not None and occurs(period.rule, at)
        return in_force or at in progress.pending or (at == progress.next and not unseen)

    async def _pending(self, at: datetime) -> Answer:
        live, progress, policy = self.live, self.progress, self.policy
        due = occurrences.start_time(self.key, progress, at) if progress else at
        if due > live.now:
            jitter = "Its Jitter puts it off until then." if due > at else None
            return live.ahead(policy.queue, live.task, due).noting(jitter)
        if progress is None or self.root is None or is_unseen(progress, self.schedule_row):
            unseen = "No node has read the row since it was last written or deleted."
            answer = live.no_leader() or Answer("due", "The leader reads changed rows at its next sweep.")
            missing = live.no_worker(policy.queue, live.task)
            return answer.noting(unseen, missing.text if missing else None)
        holders = [entry for entry in self.group if entry.state.key.part == progress.slot_holder]
        if ahead := [entry for entry in (self.root, *holders) if entry.state.run]:
            return await self._behind(ahead[0])
        answer = await live.unclaimed(policy.queue, live.task, due)
        if progress.next and progress.next < at:
            first, waited = self._local(progress.next), span((live.now - progress.next).total_seconds())
            return answer.noting(
                f"No occurrence has started since the one for {first} fell due, {waited} ago."
            )
        return answer

    async def _behind(self, entry: LedgerEntry) -> Answer:
        run, other = entry.state.run, await self.live.of_run(entry)
        assert run is not None
        fate = "will be skipped" if self.policy.overlap == "skip" else "waits its turn"
        if self.policy.overlap == "replace" and run.origin == "schedule":
            fate = "cancels the run before it, and starts once that has ended"
        text = f"It {fate}: the run for {self._local(run.scheduled_for)} has not ended."
        return Answer("turn", text).noting(f"That run: {other.text}", *other.notes)

    def _edited(self, at: datetime, period: Period) -> Answer | None:
        """For a time that the timing of its day did not have, though an earlier or a later one does."""
        index, edits = self.periods.index(period), list(pairwise(self.periods))
        for old, new in reversed(edits[:index]):
            if old.rule and old.until and occurs(old.rule, at):
                text = f"The schedule's timing was changed at {self._local(old.until)}, before it came due."
                return Answer("edited", text).noting(self._edit(old, new))
        for old, new in edits[index:]:
            if new.rule and new.since and occurs(new.rule, at):
                text = f"The schedule only got this timing at {self._local(new.since)}, which was too late."
                return Answer("edited", text).noting(self._edit(old, new))
        return None

    def _edit(self, old: Period, new: Period) -> str | None:
        if not (old.rule and new.rule and new.since):
            return None
        was, now = (_timing(rule) for rule in (old.rule, new.rule))
        return f'At {self._local(new.since)} its timing went from "{was}" to "{now}".' if was != now else None

    def _local(self, instant: datetime) -> str:
        return local(instant, self.live.zone)


def _skips(record: HistoryRecord, at: datetime) -> bool:
    first, last = record.scheduled_for, record.through
    return record.origin == "schedule" and first is not None and last is not None and first <= at <= last


def _is_for(record: HistoryRecord, at: datetime) -> bool:
    return record.scheduled_for is not None and record.scheduled_for.replace(microsecond=0) == at


def _timing(rule: Recurrence) -> str:
    """With its zone, which the description of an interval leaves out."""
    text = rule.describe()
    return text if rule.timezone in text else f"{text} ({rule.timezone})"
