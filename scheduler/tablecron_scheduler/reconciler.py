"""The reconciler: finds rows that people have written since the last pass, and reconciles them."""

import logging
import math
from collections import Counter
from dataclasses import replace
from datetime import datetime, timedelta
from functools import partial
from itertools import cycle, islice

from tablecron.engine import quotas
from tablecron.engine.deployment import Deployment
from tablecron.engine.layout import LOST
from tablecron.engine.misplaced_rows import show_if_misplaced
from tablecron.ledger.kinds import PROBLEMS
from tablecron.ledger.table import readable
from tablecron.model.columns import ScheduleRow
from tablecron.model.ids import Key
from tablecron.model.indexes import Problem, is_near
from tablecron.model.layout import PARTITIONS, Shard
from tablecron.model.states import ScheduleState
from tablecron.row import Row
from tablecron.runtime import liveness
from tablecron.runtime.clock import monotonic
from tablecron.runtime.retries import retry
from tablecron.storage.base import Query
from tablecron.transitions import warnings
from tablecron.transitions.reconcile import problem_of, status_update
from tablecron.transitions.stamp import is_written_back
from tablecron.transitions.tenants import BREACH
from tablecron_scheduler.known_tasks import KnownTasks
from tablecron_scheduler.passes import ROWS_A_SECOND, each, slowed
from tablecron_scheduler.peaks import Peaks
from tablecron_scheduler.spans import Span, Survey, after

log = logging.getLogger("tablecron.scheduler")

EVERY = 5.0
# Half of Azure's target for one partition, which leaves the rest to that tenant's runs.
_ONE_TENANT_ROWS_A_SECOND = 1000
# Each scan reaches back this far, since a write becomes visible some time after its Timestamp.
_OVERLAP = timedelta(seconds=10)
_PASSES_BETWEEN_SURVEYS = 60
_SPOT_CHECKS = 20
_LATER_SPOT_CHECKS = 5  # In a survey but the first, since the passes between have checked what changed.
_KNOWN_TASKS_EVERY = 29.0
# Rows with a problem whose deletion is looked for. The auditor finds the deletion of others.
_MOST_WATCHED = 1000
_WHOLE_ROWS_A_SECOND = 50
_PROBLEM_PARTITIONS_A_SURVEY = 4  # Not all of the index at once, so that an idle node stays cheap.


class Reconciler:
    """`position` is the tenant and id that the pass has reached. The next leader resumes from there."""

    def __init__(
        self,
        deployment: Deployment,
        shard: Shard,
        known_tasks: KnownTasks | None = None,
        peaks: Peaks | None = None,
    ) -> None:
        self.position: tuple[str, str] | None = None
        self._deployment = deployment
        self._shard = shard
        self._known_tasks = known_tasks
        self._peaks = peaks or Peaks()
        self._surveyed_with: tuple[warnings.Known, int] | None = None
        self._rows_a_second = ROWS_A_SECOND * len(shard.partitions) / len(PARTITIONS)
        self._spans: list[Span] = []
        self._passes = math.inf
        self._checked: dict[tuple[str, str, str], None] = {}
        self._spot_checks = 0
        self._with_problem: set[Key] = set()
        self._whole_read_from = -math.inf
        self._partitions = cycle(PARTITIONS)

    async def one_pass(self) -> float:
        began_at, known = monotonic(), await self._known(_KNOWN_TASKS_EVERY)
        layout = self._deployment.layout
        # An upgrade can change what a row means, with no write to that row.
        needs_survey = (known, layout.format) != self._surveyed_with or layout.needs_rebuild(self._shard)
        if needs_survey or self._passes >= _PASSES_BETWEEN_SURVEYS:
            if self.position and self._shard.has_tenant(self.position[0]):
                await self._read_rest(*self.position)
            await self.read_all()
            self._passes, self._surveyed_with = 0, (known, layout.format)
        else:
            await self._read_changes()
            self._passes += 1
        self.position = None
        return max(0, began_at + EVERY - monotonic())

    async def read_all(self) -> None:
        """Check every row, and cut the table into the spans that later passes scan for changes."""
        if self._spans:  # At a leader's start, the auditor does this.
            await self._watch_listed_problems()
        shard, layout, missing = self._shard, self._deployment.layout, set(self._with_problem)
        if layout.needs_rebuild(shard):
            log.error("The Ledger table was deleted: %s. Resuming each schedule from its last run", LOST)
        survey = Survey(shard, self._since())
        query = Query(partition_from=shard.tenants_from, partition_before=shard.tenants_before)
        await self._read(query, survey, missing)
        self._spans = survey.finish()
        await each(sorted(missing, key=repr), self._refresh)
        if layout.needs_rebuild(shard):
            await self._deployment.change_layout(
                lambda now: now.with_rebuilt(shard) if now.lost_at == layout.lost_at else now
            )

    async def _watch_listed_problems(self) -> None:
        """A worker or a client may have listed a row's problem, and the row have gone before any pass."""
        for partition in islice(self._partitions, _PROBLEM_PARTITIONS_A_SURVEY):
            async for page in self._deployment.pages(
                self._deployment.ledger.table, PROBLEMS.within(partition)
            ):
                for row in page:
                    if (problem := readable(Problem, row)) and self._shard.has_tenant(problem.key.tenant):
                        self._note_problem(problem.key, True)
                if len(self._with_problem) >= _MOST_WATCHED:
                    return

    async def _read_rest(self, tenant: str, id: str) -> None:
        """Finish an interrupted pass, or short-lived leaders might never reach a large table's last rows."""
        await self._read(Query(tenant, key_from=id or None), None, set())
        rest = Query(partition_from=after(tenant), partition_before=self._shard.tenants_before)
        await self._read(rest, None, set())

    async def _read(self, query: Query, survey: Survey | None, missing: set[Key]) -> None:
        """Check each row, and take its key out of `missing`."""
        self._spot_checks = _LATER_SPOT_CHECKS if self._spans else _SPOT_CHECKS
        began_at, since = monotonic(), self._since()
        async for page in self._deployment.pages(self._deployment.schedules, query):
            if page:
                if survey:
                    for row in page:
                        survey.add(row, since)
                missing.difference_update(map(_key_of, page))
                await each(page, self._check_row)
                self.position = page[-1].partition, page[-1].key
                await self._rest(began_at, len(page), max(Counter(row.partition for row in page).values()))
            began_at, since = monotonic(), self._since()

    async def _read_changes(self) -> None:
        self._spot_checks = _SPOT_CHECKS
        for _ in range(len(self._spans)):
            span, began_at, since = self._spans[0], monotonic(), self._since()
            missing = self._watched_in(span)
            query = span.query if missing else replace(span.query, written_since=span.since)
            self.position = query.partition or query.partition_from or "", query.key_from or ""
            async for page in self._deployment.pages(self._deployment.schedules, query):
                missing.difference_update(map(_key_of, page))
                await each([row for row in page if row.timestamp >= span.since], self._check_row)
            await each(sorted(missing, key=repr), self._refresh)
            span.since = since
            self._spans.append(self._spans.pop(0))  # After a failure, the next pass begins where this ended.
            await self._rest(began_at, span.rows, span.largest_tenant)

    def _watched_in(self, span: Span) -> set[Key]:
        """The span's rows that have a problem, if it is time to see whether they have been deleted.

        A scan for changes shows no deletion. The same scan without its filter does, for no further request.
        """
        if monotonic() < self._whole_read_from:
            return set()
        if watched := set(filter(span.has, self._with_problem)):
            self._whole_read_from = monotonic() + span.rows / _WHOLE_ROWS_A_SECOND
        return watched

    async def _rest(self, began_at: float, rows: int, largest_tenant: int) -> None:
        seconds = max(rows / self._rows_a_second, largest_tenant / _ONE_TENANT_ROWS_A_SECOND)
        at_peak = self._peaks.is_on(self._deployment.clock.now())
        await liveness.rest(began_at + slowed(self._deployment, seconds, at_peak=at_peak) - monotonic())

    def _since(self) -> datetime:
        return self._deployment.clock.service_now() - _OVERLAP

    async def _known(self, max_age: float = math.inf) -> warnings.Known:
        if self._known_tasks is None:
            return {}
        await self._known_tasks.read(max_age)
        return self._known_tasks.by_queue

    async def _check_row(self, row: Row) -> None:
        key, schedule_row = _key_of(row), self._deployment.read_row(row)
        self._note_problem(key, bool(row.columns.get("Problem")))
        shows_breach = str(row.columns.get("Problem")).startswith(BREACH)
        if warnings.is_out_of_date(schedule_row, await self._known()):
            await self._known(EVERY)  # Its worker may have only just started.
            await self._refresh(key)
        elif (
            self._deployment.layout.needs_rebuild(self._shard)
            or not is_written_back(schedule_row)
            # Only rows that show a breach, or a survey would read every tenant's limits.
            or (shows_breach and await quotas.is_out_of_date(self._deployment, schedule_row))
            or await self._fails_spot_check(key, schedule_row)
        ):
            await self._refresh(key)

    async def _refresh(self, key: Key) -> None:
        await self._deployment.throttle.turn()
        state = await quotas.refresh(self._deployment, key, await self._known())
        is_stateless = state is None or state.progress.row_status == "deleted"
        is_misplaced = is_stateless and await show_if_misplaced(self._deployment, key)
        self._note_problem(key, is_misplaced or bool(state and problem_of(state)))

    def _note_problem(self, key: Key, has_problem: bool) -> None:
        if not has_problem:
            self._with_problem.discard(key)
        elif len(self._with_problem) < _MOST_WATCHED:
            self._with_problem.add(key)

    async def _fails_spot_check(self, key: Key, schedule_row: ScheduleRow) -> bool:
        """A row restored from a seconds-old copy looks like a write-back, so compare a few to the ledger."""
        version = (key.tenant, key.id, schedule_row.row.etag)
        if self._spot_checks <= 0 or version in self._checked:
            return False
        self._spot_checks -= 1
        self._checked[version] = None
        if len(self._checked) > 10 * _SPOT_CHECKS:
            del self._checked[next(iter(self._checked))]
        entry = await retry(partial(self._deployment.ledger.entry, key), self._deployment.random)
        state, now = entry.state if entry else None, self._deployment.clock.now()
        if not isinstance(state, ScheduleState) or state.progress.fingerprint != schedule_row.fingerprint:
            return True
        # The copy's status may be old too. If a run is near, its worker will correct that.
        runs_soon = state.wake and is_near(state.wake, now)
        return not runs_soon and status_update(state, schedule_row, now) is not None


def _key_of(row: Row) -> Key:
    return Key(row.partition, row.key)
