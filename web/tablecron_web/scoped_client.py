"""One tenant's client, held to an `Access`. Every change by a page or the API is checked here."""

from collections.abc import Awaitable, Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import replace
from datetime import datetime, timedelta
from functools import partial
from typing import Any, TypeVar

from tablecron import App, Conflict, Enqueued, HistoryEntry, Limits, NotFound, Page, Run, Schedule, aio
from tablecron.admin.why import Explanation
from tablecron.client import run_view
from tablecron.client.history import entry_of, newest_records
from tablecron.client.jobs import TenantJobs
from tablecron.client.paging import Cursor
from tablecron.client.schedules import OnTriggered
from tablecron.engine.schedule_rows import EditedSinceRead, key_of
from tablecron.ledger.history import records_of_run
from tablecron.ledger.logs import logs_of_run
from tablecron.model import runs as stored_runs
from tablecron.model.columns import FIRST_READERS
from tablecron.model.jobs import read_request
from tablecron.model.options import COLUMN_OF
from tablecron.model.schedules import DEFAULT_QUEUE
from tablecron.model.states import BatchState
from tablecron.model.values import is_blank, shown
from tablecron.recurrence import format_duration
from tablecron_web.access import Access
from tablecron_web.checks import (
    TIMING,
    Faults,
    check_cells,
    read_arguments,
    read_rule,
    signatures_of,
    unredacted,
)
from tablecron_web.refusals import forbidden, invalid
from tablecron_web.tenant_view import JOB_OPTIONS, SCHEDULE_OPTIONS, concealed

T = TypeVar("T")

_NAMING_A_TASK = ("task", "on_success", "on_failure")
_RESET_BY_PUT = [name for name, column in COLUMN_OF.items() if column in FIRST_READERS]
_MAYBE_THE_ROWS_OWN = COLUMN_OF.keys() - _RESET_BY_PUT
# Attempts end on other machines, whose clocks differ a little.
_SKEW = timedelta(minutes=1)
_RECHECKS = 4


def _tasks_of(call: Schedule | stored_runs.Job) -> list[str | None]:
    return [call.task, *filter(None, (call.on_success, call.on_failure))]


class ScopedClient:
    def __init__(self, client: aio.Client, access: Access, app: App | None) -> None:
        self.tenant = client.tenant
        self._client = client
        self._access = access
        self._app = app

    async def schedules(self, **paging: Any) -> Page[Schedule]:
        return self._shown(await self._client.schedules.list(**paging))

    async def schedule(self, id: str) -> Schedule:
        return self._shown(await self._client.schedules.get(id))

    async def runs(self, **filters: Any) -> Page[Run]:
        return self._shown(await self._client.runs.list(**filters))

    async def run(self, id: str) -> Run:
        return self._shown(await self._client.runs.get(id))

    async def history(self, id: str, limit: int, token: str | None) -> Page[HistoryEntry]:
        """Not the client's, which refuses the blank id that a row typed by hand can have."""
        cursor = Cursor(limit, token, "history", self.tenant, id)
        records = await newest_records(
            await self._client._connection.reading(self.tenant), self.tenant, id, None, cursor
        )
        return self._shown(Page(tuple(map(entry_of, records)), records.token))

    async def attempts(self, run: Run, limit: int) -> list[HistoryEntry]:
        """Newest first."""
        deployment, attempts = await self._client._connection.reading(self.tenant), []
        began = min(filter(None, (run.scheduled_for, run.started_at, run.ended_at, deployment.clock.now())))
        async for record in records_of_run(deployment.ledger, self.tenant, run.run_id, began - _SKEW):
            attempts.append(replace(entry_of(record), note=record.note))  # These leave out no result.
            if len(attempts) == limit:
                break
        return self._shown(attempts)

    async def logs(self, run: Run) -> dict[int, str]:
        """By attempt. Only for operators, as tracebacks are."""
        if not self._access.all_tenants:
            return {}
        deployment = await self._client._connection.reading(self.tenant)
        return {log.attempt: log.text for log in await logs_of_run(deployment.ledger, run.tenant, run.run_id)}

    async def pipeline_of(self, run: Run) -> Run | None:
        """The live or failed pipeline of which the run is a step or an undo."""
        if run.origin == "step" and run.id.strip():
            for status in (None, "failed"):
                for other in await self.runs(id=run.id, status=status):
                    if any(run.run_id in (step.run_id, step.undo_run_id) for step in other.steps):
                        return other
        return None

    async def limits(self) -> Limits:
        return await self._client.limits()

    async def why(self, id: str, at: str | None) -> Explanation:
        if self._access.all_tenants:
            return await aio.Admin(self._client).why(id, tenant=self.tenant, at=at)
        return concealed(await self._client.why(id, at=at))

    async def anchor(self, id: str) -> datetime:
        """When the schedule was first seen, from which a rule such as `every 2 weeks` counts."""
        deployment = await self._client._connection.reading(self.tenant)
        entry = await deployment.retry(partial(deployment.ledger.entry, key_of(self.tenant, id)))
        if entry and entry.state.progress and entry.state.progress.row_status != "deleted":
            return entry.state.progress.anchor
        row = await deployment.retry(partial(deployment.schedules.get, self.tenant, id))
        return row.timestamp if row else deployment.clock.now()

    async def checked(
        self, changes: Mapping[str, Any], current: Schedule | None, faults: Faults
    ) -> dict[str, Any]:
        """The options to store. Every mistake in them is added to `faults`."""
        self._check_options(changes, SCHEDULE_OPTIONS)
        if current:
            self._check_tasks("schedule", *_tasks_of(current))
        before = {name: getattr(current, name) for name in COLUMN_OF} if current else {}
        changes = unredacted(dict(changes), before)
        for name in _MAYBE_THE_ROWS_OWN:  # Such a cell is shown as null, and must survive being sent back.
            if changes.get(name) is None and before.get(name) is None:
                changes.pop(name, None)
        after, connection = before | changes, self._client._connection
        check_cells(changes, faults)
        if changes.keys() & TIMING:
            anchor = await self.anchor(current.id) if current else connection.opened().clock.now()
            gap = (rule := read_rule(after, anchor, faults)) and rule.shortest_gap()
            if gap and gap.total_seconds() < (shortest := connection.shortest_interval):
                faults["schedule"] = f"the shortest interval allowed is {format_duration(shortest)}"
        if changes.keys() & {"task", "args"}:
            of_task = signatures_of(self._app, after["task"])
            args = read_arguments(of_task, after.get("args") or {}, faults, before.get("args"))
            changes |= {"args": args} if changes.get("args") else {}
        if given := changes.get("on_failure_args"):
            # The failure task is given more than these, so its signature only says which are secrets.
            of_failure = signatures_of(self._app, after.get("on_failure"))
            changes["on_failure_args"] = read_arguments(of_failure, given, Faults())
            read_arguments([], given, of_any := Faults(), before.get("on_failure_args"))
            faults.update({f"on_failure_{name}": fault for name, fault in of_any.items()})
        return dict(changes)

    async def create(self, id: str, options: Mapping[str, Any]) -> Schedule:
        return self._shown(await self._client.schedules.create(id, **await self._valid(options, None)))

    async def put(self, id: str, options: Mapping[str, Any], etag: str | None) -> tuple[Schedule, bool]:
        """Also says whether it is new. Options that the visitor may not set stay as they are."""
        own = [name for name in _RESET_BY_PUT if self._access.all_tenants or name in SCHEDULE_OPTIONS]
        replace_it = partial(self.update, id, dict.fromkeys(own) | dict(options), etag)
        if etag is None:
            with suppress(NotFound):
                return await replace_it(), False
            with suppress(Conflict):  # Someone else has just created it.
                return await self.create(id, options), True
        return await replace_it(), False

    async def update(self, id: str, changes: Mapping[str, Any], etag: str | None = None) -> Schedule:
        async def write(current: Schedule) -> Schedule:
            valid = await self._valid(changes, current)
            return await self._client.schedules.update(id, etag=current.etag, **valid)

        return self._shown(await self._change(id, etag, write))

    async def pause(self, id: str) -> Schedule:
        return await self.update(id, {"enabled": False})

    async def resume(self, id: str) -> Schedule:
        return await self.update(id, {"enabled": True})

    async def delete(self, id: str, etag: str | None = None) -> None:
        await self._change(id, etag, lambda current: self._client.schedules.delete(id, etag=current.etag))

    async def trigger(self, id: str, on_duplicate: OnTriggered = "run_after") -> str:
        await self._check_schedule(id)
        return await self._client.schedules.trigger(id, on_duplicate=on_duplicate)

    async def enqueue(self, job: Mapping[str, Any]) -> Enqueued:
        self._check_options(job, JOB_OPTIONS)
        faults = Faults()
        args = read_arguments(signatures_of(self._app, job["task"]), job.get("args") or {}, faults)
        if faults:
            raise invalid(faults)
        request = read_request(**{**job, "args": args})
        guard = partial(self._check_duplicate, replaces=request.on_duplicate == "replace")
        return await TenantJobs(self._client._connection, self.tenant).enqueue(replace(request, guard=guard))

    async def cancel(self, id: str) -> Run:
        await self._check_run(id)
        return self._shown(await self._client.runs.cancel(id))

    async def retry(self, id: str) -> Run:
        return self._shown(await self._client.runs.retry(await self._check_run(id)))

    def _shown(self, value: T) -> T:
        return value if self._access.all_tenants else concealed(value)

    async def _change(self, id: str, etag: str | None, write: Callable[[Schedule], Awaitable[T]]) -> T:
        """`write` goes under the etag of the row that was checked. After an edit, it is checked anew."""

        async def attempt() -> T:
            current = await self._client.schedules.get(id)
            self._check_tasks("schedule", *_tasks_of(current))
            return await write(current if etag is None else replace(current, etag=etag))

        self._check_write()
        for _ in range(_RECHECKS if etag is None else 0):
            with suppress(EditedSinceRead):
                return await attempt()
        return await attempt()

    async def _valid(self, changes: Mapping[str, Any], current: Schedule | None) -> dict[str, Any]:
        options = await self.checked(changes, current, faults := Faults())
        if faults:
            raise invalid(faults)
        return options

    def _check_write(self) -> None:
        if not self._access.write:
            raise forbidden("Your access is read-only, so nothing was changed.")

    def _check_options(self, options: Mapping[str, Any], open_to_tenants: Collection[str]) -> None:
        self._check_write()
        for name, value in options.items():
            if not self._access.all_tenants and name not in open_to_tenants:
                raise forbidden(f"Only an operator can set {name}.", name)
            if name in _NAMING_A_TASK and not is_blank(value) and not self._access.allows(value):
                raise forbidden(f"The task {shown(value)} is not one that you may use.", name)

    async def _check_schedule(self, id: str) -> None:
        self._check_write()
        if self._access.tasks is not None:
            self._check_tasks("schedule", *_tasks_of(await self._client.schedules.get(id)))

    def _check_duplicate(self, run: stored_runs.Run, *, replaces: bool) -> None:
        assert run.job is not None
        self._check_tasks("run", *_tasks_of(run.job))
        has_options = run.queue != DEFAULT_QUEUE or run.priority or run.job.lock
        if replaces and has_options and not (run.attempt or self._access.all_tenants):
            raise forbidden("An operator set this job's options, so you cannot replace it.", "on_duplicate")

    async def _check_run(self, id: str) -> str:
        """Returns the id to act on: a job's own may mean another run by then."""
        self._check_write()
        if self._access.tasks is None:
            return id
        found = await run_view.require(await self._client._connection.reading(self.tenant), self.tenant, id)
        if isinstance(found.state, BatchState):  # Its members may be of any task.
            raise forbidden("This is a batch, so you cannot change it.")
        if pipeline := await self.pipeline_of(found.run):
            await self._check_run(pipeline.run_id)
        stored = [found.failure.run] if found.failure else []
        if found.state and found.state.run:
            live = (found.state.run, *found.state.duplicates)
            stored = [run for run in live if id == run.id or id != found.run.run_id]
        for job in filter(None, (run.job for run in stored)):
            self._check_tasks("run", *_tasks_of(job))
        if found.run.task is not None:
            self._check_tasks("run", found.run.task)
        if found.run.task is None or any(run.of_schedule for run in stored):
            try:  # Its next attempt does what the row says then.
                await self._check_schedule(found.run.id)
            except NotFound:
                self._check_tasks("run", found.run.task)
        return found.run.run_id

    def _check_tasks(self, what: str, *tasks: str | None) -> None:
        if not self._access.allows(*tasks):
            raise forbidden(f"This {what} uses a task that you may not, so you cannot change or start it.")
