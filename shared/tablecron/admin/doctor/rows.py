"""Looks through the schedules for rows that can never run."""

from collections import Counter
from collections.abc import Collection, Sequence
from typing import Literal

from tablecron.admin.doctor.finding import Finding
from tablecron.admin.queues import list_queues
from tablecron.admin.workers import NodeInfo, list_workers, serving
from tablecron.app import App
from tablecron.engine.deployment import Deployment
from tablecron.engine.misplaced_rows import says_misplaced
from tablecron.model.columns import Definition, ScheduleRow
from tablecron.model.values import shown, suggestion
from tablecron.row import Row
from tablecron.storage.base import Query
from tablecron.text import brief, counted
from tablecron.transitions.edits import validate

MOST_ROWS = 200_000
_MOST_TOLD = 5


class _Offenders:
    """Counts the rows for each complaint, and keeps the first as an example."""

    def __init__(self) -> None:
        self._counts: Counter[str] = Counter()
        self._first: dict[str, str] = {}

    def add(self, complaint: str, row: Row) -> None:
        self._counts[complaint] += 1
        self._first.setdefault(complaint, f"{shown(row.key)} of the tenant {shown(row.partition)}")

    def findings(self, check: str, result: Literal["warning", "fault"], remedy: str) -> list[Finding]:
        details = [
            f"{complaint} ({counted(count, 'row')}, such as {self._first[complaint]})."
            for complaint, count in self._counts.most_common(_MOST_TOLD)
        ]
        if len(self._counts) > _MOST_TOLD:
            details.append(f"And {len(self._counts) - _MOST_TOLD:,} more like these.")
        return [Finding(check, result, detail, remedy) for detail in details]


class _Survey:
    def __init__(self, app: App | None, nodes: Sequence[NodeInfo]) -> None:
        self.rows = 0
        self.invalid, self.unknown, self.unserved = _Offenders(), _Offenders(), _Offenders()
        self.known: dict[str, set[str]] = {}
        self._of_app = {*app.tasks, *app.pipelines} if app else None
        self._complaints: dict[tuple[str, str], str] = {}
        for node in nodes:
            for queue in node.queues:
                self.known.setdefault(queue, set()).update(node.tasks)

    def add(self, schedule_row: ScheduleRow) -> None:
        self.rows += 1
        row = schedule_row.row
        row_status, problem = validate(schedule_row, row.timestamp)
        if says_misplaced(row):
            self.invalid.add(str(row.columns["Problem"]).rstrip("."), row)
        elif row_status == "invalid":
            self.invalid.add(brief(problem or "", 200).rstrip("."), row)
        elif row_status == "active" and schedule_row.definition:
            self._add_names(schedule_row.definition, row)

    def _add_names(self, definition: Definition, row: Row) -> None:
        job, queue = definition.job, definition.policy.queue
        if queue not in self.known:
            self.unserved.add(f"No live worker serves the queue {queue}", row)
        tasks = self.known.get(queue) if self._of_app is None else self._of_app
        for name in dict.fromkeys([job.task, job.on_success, job.on_failure]):
            if name and tasks is not None and name not in tasks:
                self.unknown.add(self._complaint(name, queue, tasks), row)

    def _complaint(self, name: str, queue: str, tasks: Collection[str]) -> str:
        if (name, queue) not in self._complaints:
            who = f"No worker of the queue {queue} knows the" if self._of_app is None else "The app has no"
            self._complaints[name, queue] = f"{who} task {shown(name)}{suggestion(name, tasks)}"
        return self._complaints[name, queue]


async def check_rows(deployment: Deployment, app: App | None) -> list[Finding]:
    nodes = await list_workers(deployment)
    survey, more = _Survey(app, nodes), False
    async for row in deployment.rows(deployment.schedules, Query()):
        if more := survey.rows == MOST_ROWS:
            break
        survey.add(deployment.read_row(row))
    read = f"Read {'only the first ' if more else ''}{counted(survey.rows, 'row')}."
    return [
        Finding("rows", "warning" if more else "ok", read),
        *survey.invalid.findings("rows", "warning", "Mend the row, as its Problem column says."),
        *_tasks(survey, app),
        *await _routing(deployment, survey, nodes),
    ]


def _tasks(survey: _Survey, app: App | None) -> list[Finding]:
    if app is None and not survey.known:
        return [Finding("tasks", "warning", "Not checked, since no worker is live.", "Pass --app.")]
    found = survey.unknown.findings("tasks", "fault", "Correct the name in the row, or deploy the task.")
    return found or [Finding("tasks", "ok", "No enabled row names an unknown task.")]


async def _routing(deployment: Deployment, survey: _Survey, nodes: Sequence[NodeInfo]) -> list[Finding]:
    result: Literal["warning", "fault"] = "fault" if survey.known else "warning"
    remedy = "Start a worker with --queue NAME, or correct the queue's name."
    # Jobs have no rows, and show only as wake messages.
    waiting = {one.queue for one in await list_queues(deployment) if one.queue and one.oldest_waiting}
    found = survey.unserved.findings("routing", result, remedy) + [
        Finding("routing", result, f"Runs wait in the queue {queue}, which no live worker serves.", remedy)
        for queue in sorted(waiting)
        if not serving(nodes, queue)
    ]
    return found or [Finding("routing", "ok", "No queue that is in use lacks a worker.")]
