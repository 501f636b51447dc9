"""`tablecron.aio.Admin`, which is also what `tablecron.Admin` runs."""

from collections.abc import Callable
from datetime import datetime
from typing import TypedDict, TypeVar, Unpack

from tablecron.admin import accounts, controls, error_patterns, failures
from tablecron.admin.accounts import AccountInfo
from tablecron.admin.failures import FailureFilter, FailureGroup
from tablecron.admin.leases import Lease, list_leases
from tablecron.admin.locks import HeldLocks, list_locks
from tablecron.admin.moving import USUAL_WAIT, move_tenant
from tablecron.admin.queues import QueueInfo, list_queues
from tablecron.admin.status import Status, read_status
from tablecron.admin.why import Explanation
from tablecron.admin.workers import NodeInfo, list_workers
from tablecron.client.asynchronous import Client
from tablecron.client.history import Since, list_history, read_since
from tablecron.client.paging import PAGE_SIZE, read_limit
from tablecron.client.run_view import is_run_id
from tablecron.client.runs import list_runs
from tablecron.client.why import ask_why
from tablecron.engine.deployment import Deployment
from tablecron.errors import ScheduleError
from tablecron.model import values
from tablecron.model.ids import DEFAULT_TENANT
from tablecron.model.jobs import TaskRef, refuse_unknown, task_name
from tablecron.model.values import Duration, named, shown
from tablecron.storage.base import MAX_PAGE
from tablecron.views import HistoryEntry, Page, Retried, Run, RunStatus

T = TypeVar("T")


class Filters(TypedDict, total=False):
    """Which failed runs are meant: those that match all that is given."""

    task: TaskRef | None
    error: str | None  # Part of the error, in any letter case. A `*` stands for one id or word.
    group: str | None  # The `id` of a group that `failures` returned.
    tenant: str | None
    id: str | None  # A schedule's or a job's.
    run_id: str | None
    since: Since | None


class Admin:
    """What an operator asks and does, across all tenants: never hand it to a customer.

    It uses the client's connections, so it needs no closing.
    """

    def __init__(self, client: Client) -> None:
        if not isinstance(client, Client):
            raise TypeError("aio.Admin takes an aio.Client; for a tablecron.Client, use tablecron.Admin")
        self._connection = client._connection

    async def status(self, *, limit: int = 10) -> Status:
        """Leaders, nodes, overdue and waiting runs, failures and problems. Each list has up to `limit`."""
        return await read_status(await self._connection.home(), shown=read_limit(limit))

    async def workers(self) -> list[NodeInfo]:
        """Every live node, oldest first. `roles` tells one that is only a scheduler."""
        return await list_workers(await self._connection.reading(None))

    async def queues(self) -> list[QueueInfo]:
        """Each Azure queue, the poison queue last."""
        return await list_queues(await self._connection.reading(None))

    async def leases(self) -> list[Lease]:
        """Each scheduler's lease, with its holder and its last sweep."""
        return await list_leases(await self._connection.reading(None))

    async def locks(self, *, tenant: str | None = None, limit: int = MAX_PAGE) -> HeldLocks:
        """The locks and concurrency slots that live runs hold, oldest first."""
        return await list_locks(await self._connection.reading(None), tenant, limit=read_limit(limit))

    async def runs(
        self,
        *,
        status: RunStatus | None = None,
        id: str | None = None,
        task: TaskRef | None = None,
        since: Since | None = None,
        limit: int = PAGE_SIZE,
        token: str | None = None,
    ) -> Page[Run]:
        """As `client.runs.list`, for every tenant."""
        return await list_runs(self._connection, None, status, id, task, since, limit, token)

    async def history(
        self,
        id: str | None = None,
        *,
        since: Since | None = None,
        limit: int = PAGE_SIZE,
        token: str | None = None,
    ) -> Page[HistoryEntry]:
        """As `client.history`, for every tenant."""
        return await list_history(self._connection, None, id, since, limit, token)

    async def why(
        self, id: str, *, tenant: str = DEFAULT_TENANT, at: str | datetime | None = None
    ) -> Explanation:
        """As `client.why`, but it names a lock's holder whoever's that is."""
        return await ask_why(self._connection, tenant, id, at, name_others=True)

    async def failures(self, **filters: Unpack[Filters]) -> list[FailureGroup]:
        """Failed runs that were neither retried nor dismissed, by task and error, the largest group first."""
        deployment = await self._covering(filters)
        return await failures.group_failures(deployment, read_filters(deployment, filters))

    async def retry_all(self, **filters: Unpack[Filters]) -> Retried:
        """Retry, once each, the runs that `failures` counts for the same filters."""
        deployment = await self._covering(filters)
        return await failures.retry_all(deployment, read_filters(deployment, filters))

    async def dismiss(self, **filters: Unpack[Filters]) -> int:
        """Take those runs off the list of failures, and count them. They cannot be retried afterwards."""
        deployment = await self._covering(filters)
        return await failures.dismiss_all(deployment, read_filters(deployment, filters))

    async def pause(self, *, queue: str | None = None, task: TaskRef | None = None) -> None:
        """Once this has returned, no run of that queue, or of that task, starts in any tenant. They wait."""
        paused = _read_paused(queue, task)
        await accounts.tell_each(await self._connection.home(), lambda one: controls.pause(one, *paused))

    async def resume(self, *, queue: str | None = None, task: TaskRef | None = None) -> None:
        """Start the runs that waited."""
        paused = _read_paused(queue, task)
        await accounts.tell_each(await self._connection.home(), lambda one: controls.resume(one, *paused))

    async def accounts(self) -> list[AccountInfo]:
        """Each storage account, home first: whether it answers, and which tenants are moving out of it."""
        return list((await accounts.survey(await self._connection.home()))[1])

    async def add_account(self, name: str) -> None:
        """Spread new tenants over one more storage account. Those that exist stay where they are."""
        await accounts.add_account(await self._connection.home(), name)

    async def move_tenant(self, tenant: str, *, to: str, wait: Duration = USUAL_WAIT) -> None:
        """Move a tenant while it runs. If this is cut short, call it again.

        Raises `Conflict`, and the tenant stays, if one of its tasks is still running after `wait`.
        """
        tenant, seconds = named("tenant", values.read_id, tenant), named("wait", values.read_duration, wait)
        await move_tenant(await self._connection.home(), tenant, to, seconds)

    async def _covering(self, filters: Filters) -> Deployment:
        return await self._connection.reading(read_filters(self._connection.opened(), filters).tenant)


def _read_paused(queue: str | None, task: TaskRef | None) -> tuple[controls.Paused, str]:
    if (queue is None) == (task is None):
        raise ScheduleError("give either queue or task")
    return (
        ("queues", named("queue", values.read_queue, queue)) if task is None else ("tasks", task_name(task))
    )


def read_filters(deployment: Deployment, filters: Filters) -> FailureFilter:
    """A misspelt or blank filter is refused, since ignoring it would mean every run."""
    refuse_unknown("a filter", filters, Filters.__annotations__)

    def read(name: str, reader: Callable[[object], T]) -> T | None:
        return None if (value := filters.get(name)) is None else named(name, reader, value)

    task = filters.get("task")
    return FailureFilter(
        tenant=read("tenant", values.read_id),
        id=read("id", values.read_job_id),
        run_id=read("run_id", _read_run_id),
        task=None if task is None else task_name(task),
        error=read("error", lambda value: error_patterns.compile_search(_read_text(value))),
        group=read("group", _read_text),
        since=read_since(filters.get("since"), deployment.clock.now()),
    )


def _read_text(value: object) -> str:
    if not isinstance(value, str) or not value.strip():
        raise ScheduleError(f"{shown(value)} is blank or not text; leave it out to mean any")
    return value.strip()


def _read_run_id(value: object) -> str:
    if not is_run_id(value):
        raise ScheduleError(f"{shown(value)} is not a run's id")
    return str(value)
