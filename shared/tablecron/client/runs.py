"""`client.runs`."""

from collections.abc import AsyncGenerator, Callable
from dataclasses import replace
from datetime import datetime
from functools import partial
from typing import get_args

from tablecron.admin import failures
from tablecron.admin.failures import FailureFilter
from tablecron.client import run_view
from tablecron.client.connection import Connection
from tablecron.client.history import Since, newest_records, read_since
from tablecron.client.paging import PAGE_SIZE, BadToken, Cursor
from tablecron.client.run_view import Found
from tablecron.engine import batches, jobs
from tablecron.engine.deployment import Deployment
from tablecron.errors import Conflict, ScheduleError
from tablecron.ledger import keys, kinds
from tablecron.ledger.logs import logs_of_run
from tablecron.ledger.table import readable
from tablecron.model import values
from tablecron.model.history import LOG_FORMAT, Failure, HistoryRecord
from tablecron.model.ids import group_of
from tablecron.model.jobs import TaskRef, task_name
from tablecron.model.layout import PARTITIONS
from tablecron.model.states import State
from tablecron.model.values import Duration, named
from tablecron.row import Row
from tablecron.tasks.handles import read_wait
from tablecron.transitions.transaction import LedgerEntry
from tablecron.views import Page, Retried, Run, RunStatus

_STATUSES: tuple[RunStatus, ...] = get_args(RunStatus)
_IN_HISTORY = ("succeeded", "cancelled", "skipped")


class Runs:
    """One tenant's runs. Each is named by its `run_id`, or by a job's id for that job's latest run."""

    def __init__(self, connection: Connection, tenant: str) -> None:
        self._connection = connection
        self._tenant = tenant

    async def get(self, run_id: str) -> Run:
        """Raises `NotFound`, also for a run that has left the history."""
        deployment = await self._connection.reading(self._tenant)
        return await (await self._find(deployment, run_id)).whole(deployment)

    async def wait(self, run_id: str, timeout: Duration | None = None) -> Run:
        """The run once it has ended, in whatever way. Raises `TimeoutError`, which cancels nothing."""
        deployment, found = await self._connection.ended(self._tenant, run_id, read_wait(timeout))
        return await found.whole(deployment)

    async def logs(self, run_id: str, *, attempt: int | None = None) -> str:
        """What the run's attempts logged and `keep_logs` kept: the latest 20, oldest first, or just one."""
        if attempt is not None and (type(attempt) is not int or attempt < 1):
            raise ScheduleError(f"attempt: {values.shown(attempt)} is not a whole number from 1")
        deployment = await self._connection.reading(self._tenant)
        run = (await self._find(deployment, run_id)).run
        await deployment.require_format(LOG_FORMAT, "keeping logs")
        kept = await deployment.retry(
            partial(logs_of_run, deployment.ledger, self._tenant, run.run_id, attempt)
        )
        heading = "--- attempt {} ---\n" if len(kept) > 1 else ""
        return "".join(heading.format(log.attempt) + log.text for log in reversed(kept))

    async def list(
        self,
        *,
        status: RunStatus | None = None,
        id: str | None = None,
        task: TaskRef | None = None,
        since: Since | None = None,
        limit: int = PAGE_SIZE,
        token: str | None = None,
    ) -> Page[Run]:
        """Runs with that status; with none, all that have not ended. `id` is a schedule's or a job's.

        `since` applies to when a run ended, or to its `scheduled_for` if it has not.
        """
        return await list_runs(self._connection, self._tenant, status, id, task, since, limit, token)

    async def cancel(self, run_id: str) -> Run:
        """End a waiting run now, or tell a running one to stop. Raises `Conflict` if it ended otherwise.

        A job's id cancels the runs that wait behind it too.
        """
        deployment = await self._connection.writing(self._tenant)
        found = await self._find(deployment, run_id)
        run, state = found.run, found.state
        if state is None:
            if run.status != "cancelled":
                raise Conflict(f"the run {run.run_id} has already ended: {run.status}")
            return run
        if run.run_id == run_id:
            await batches.cancel_run(deployment, state, run_id)
        else:
            await jobs.cancel_all(deployment, state)
        return (await self._find(deployment, run.run_id)).run

    async def retry(self, run_id: str) -> Run:
        """Start a failed run again under its `run_id`, with all of its attempts. A pipeline resumes."""
        deployment = await self._connection.writing(self._tenant)
        found = await self._find(deployment, run_id)
        run = found.run
        if found.failure is None:
            if run.status == "failed" and run.origin != "step":
                raise Conflict(f"the run {run.run_id} is off the list of failures; was it dismissed?")
            remedy = "retry its pipeline" if run.origin == "step" else "only a failed run can be retried"
            raise Conflict(f"the run {run.run_id} has the status {run.status}; {remedy}")
        await failures.retry(deployment, found.failure)
        return (await self._find(deployment, run.run_id)).run

    async def retry_all(
        self, *, id: str | None = None, task: TaskRef | None = None, since: Since | None = None
    ) -> Retried:
        """Retry, once each, the runs that `list(status="failed")` shows for the same filter."""
        deployment = await self._connection.writing(self._tenant)
        name, after = None if task is None else task_name(task), read_since(since, deployment.clock.now())
        wanted = FailureFilter(tenant=self._tenant, id=_read_id(id), task=name, since=after)
        return await failures.retry_all(deployment, wanted)

    async def _find(self, deployment: Deployment, id: object) -> Found:
        return await run_view.require(deployment, self._tenant, id)


async def list_runs(
    connection: Connection,
    tenant: str | None,
    status: RunStatus | None,
    id: str | None,
    task: TaskRef | None,
    since: Since | None,
    limit: int,
    token: str | None,
) -> Page[Run]:
    """With no `tenant`, of every tenant."""
    if status is not None:
        status = named("status", partial(values.read_choice, choices=_STATUSES), status)
    cursor = Cursor(limit, token, "runs", *(() if tenant is None else (tenant,)), status or "")
    deployment = await connection.reading(tenant)
    id, after = _read_id(id), read_since(since, deployment.clock.now())
    wanted = _filter(status, task, after)
    if status in _IN_HISTORY:

        def ends_wanted_run(record: HistoryRecord) -> bool:
            return record.final and wanted(run_view.ended_run(record))

        page = await newest_records(deployment, tenant, id, after, cursor, ends_wanted_run)
        return Page(tuple(map(run_view.ended_run, page)), page.token)
    return await cursor.fill(_indexed(deployment, tenant, status == "failed", id, cursor, wanted))


async def _indexed(
    deployment: Deployment,
    tenant: str | None,
    failed: bool,
    id: str | None,
    cursor: Cursor,
    wanted: Callable[[Run], bool],
) -> AsyncGenerator[tuple[str, Run], None]:
    """Each run with its place in the list: its row's place, then its id, as a row can hold several."""
    start = cursor.place.partition(" ")[0]
    async for place, row in _rows(deployment, tenant, failed, id, start, cursor.limit + 1):
        if failed:
            runs = [run_view.failed_run(failure)] if (failure := readable(Failure, row)) else []
        else:
            state = readable(State, row)
            entry = state and LedgerEntry(state, row.etag, row.timestamp)
            runs = run_view.live_runs(entry, deployment.clock) if entry else []
        for run in sorted(runs, key=lambda run: run.run_id):
            if f"{place} {run.run_id}" >= cursor.place and id in (None, run.id) and wanted(run):
                yield f"{place} {run.run_id}", run


async def _rows(
    deployment: Deployment, tenant: str | None, failed: bool, id: str | None, start: str, page_size: int
) -> AsyncGenerator[tuple[str, Row], None]:
    """Failed runs or live states, each with its place, which begins with its partition.

    After a tenant, a key goes on with its partition anyway. A list of all tenants puts that in front.
    """
    if len(start) > 120:
        raise BadToken
    kind = kinds.FAILURES if failed else kinds.STATES
    own = kind.prefix if tenant is None else kind.of(tenant)
    group = "" if id is None or tenant is None else group_of(tenant, id)
    for partition in group[:1] or PARTITIONS:
        if partition >= start[:1]:
            front = partition if tenant is None else ""
            first = start.removeprefix(front) if partition == start[:1] else ""
            query = (keys.under if failed else run_view.live_states)(partition, own + group)
            query = replace(query, key_from=own + max(group, first))
            async for row in deployment.rows(deployment.ledger.table, query, page_size):
                yield front + row.key.removeprefix(own), row


def _read_id(id: str | None) -> str | None:
    return None if id is None else named("id", values.read_job_id, id)


def _filter(status: RunStatus | None, task: TaskRef | None, since: datetime | None) -> Callable[[Run], bool]:
    name = None if task is None else task_name(task)

    def wanted(run: Run) -> bool:
        at = run.ended_at or run.scheduled_for
        return status in (None, run.status) and name in (None, run.task) and not (since and at and at < since)

    return wanted
