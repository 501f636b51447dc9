"""`tablecron.aio.Client`, which is also what `tablecron.Client` runs."""

from datetime import datetime
from typing import Any, Self, Unpack

from tablecron.admin import controls
from tablecron.admin.controls import Limits
from tablecron.admin.purge import Purge
from tablecron.admin.why import USUAL_RETENTION, Explanation
from tablecron.client.batches import AsyncBatches
from tablecron.client.connection import Connection
from tablecron.client.history import Since, list_history
from tablecron.client.jobs import TenantJobs
from tablecron.client.paging import PAGE_SIZE
from tablecron.client.runs import Runs
from tablecron.client.schedules import Schedules
from tablecron.client.why import ask_why
from tablecron.engine.deployment import Deployment
from tablecron.model import values
from tablecron.model.ids import DEFAULT_TENANT
from tablecron.model.tenants import LimitChanges, read_limits
from tablecron.model.values import Duration, named
from tablecron.settings import Settings, load_settings
from tablecron.tasks.calling import AsyncCaller
from tablecron.tasks.routes import Route
from tablecron.views import HistoryEntry, Page


class Client(AsyncCaller):
    """Manages one tenant's schedules and runs. Make one for a process, and use `for_tenant` freely.

    Name storage by `connection_string`, or by `account` with a `credential` or a `sas`. With
    `shortest_interval`, a schedule that would run more often is refused.
    """

    tenant: str
    schedules: Schedules
    runs: Runs
    batches: AsyncBatches

    def __init__(
        self,
        *,
        connection_string: str | None = None,
        account: str | None = None,
        credential: object | None = None,
        namespace: str | None = None,
        shortest_interval: Duration | None = None,
        **settings: str | None,
    ) -> None:
        settings |= {"connection_string": connection_string, "account": account, "namespace": namespace}
        given = Settings(**{name: value for name, value in settings.items() if value is not None})
        self._bind(Connection.to(given, credential, shortest_interval), DEFAULT_TENANT, owns=True)

    @classmethod
    def from_env(
        cls, *, credential: object | None = None, shortest_interval: Duration | None = None, **settings: Any
    ) -> Self:
        """Take the settings that are not given from `TABLECRON_*` variables, then `tablecron.toml`."""
        connection = Connection.to(load_settings(**settings), credential, shortest_interval)
        return cls.__new__(cls)._bind(connection, DEFAULT_TENANT, owns=True)

    @classmethod
    def _over(
        cls,
        deployment: Deployment,
        tenant: str = DEFAULT_TENANT,
        *,
        shortest_interval: Duration | None = None,
        history_retention: float = USUAL_RETENTION,
    ) -> Self:
        """A client of a deployment that stays the caller's to close."""
        return cls._sharing(Connection(lambda: deployment, shortest_interval, history_retention), tenant)

    @classmethod
    def _sharing(cls, connection: Connection, tenant: str) -> Self:
        """A client on a connection that stays the caller's to close."""
        return cls.__new__(cls)._bind(connection, tenant, owns=False)

    def for_tenant(self, tenant: str) -> Self:
        """The same client for another tenant. It costs no request, and needs no closing."""
        tenant = named("tenant", values.read_id, tenant)
        return type(self).__new__(type(self))._bind(self._connection, tenant, owns=False)

    async def history(
        self,
        id: str | None = None,
        *,
        since: Since | None = None,
        limit: int = PAGE_SIZE,
        token: str | None = None,
    ) -> Page[HistoryEntry]:
        """Attempts, skips and edits, newest first: of one schedule or job, or of the whole tenant."""
        return await list_history(self._connection, self.tenant, id, since, limit, token)

    async def why(self, id: str, *, at: str | datetime | None = None) -> Explanation:
        """Why a job, or a schedule's occurrence, ran, ran late or did not run. It names no other tenant.

        `at`, such as "yesterday 9am", is read in the schedule's zone. Without it, the latest that was due.
        """
        return await ask_why(self._connection, self.tenant, id, at, name_others=False)

    async def limits(self) -> Limits:
        """This tenant's limits, and whether it is paused."""
        return await controls.read_limits(await self._connection.reading(self.tenant), self.tenant)

    async def set_limits(self, **changes: Unpack[LimitChanges]) -> Limits:
        """Change only the limits that are given; None lifts one. Every node obeys within five seconds."""
        checked = read_limits(changes)
        return await controls.set_limits(await self._connection.writing(self.tenant), self.tenant, checked)

    async def pause(self) -> Limits:
        """Once this has returned, nothing of this tenant's starts: jobs wait, and occurrences are skipped."""
        return await controls.pause_tenant(await self._connection.writing(self.tenant), self.tenant)

    async def resume(self) -> Limits:
        """Start the jobs that waited. What its schedules missed is not made up for."""
        return await controls.resume_tenant(await self._connection.writing(self.tenant), self.tenant)

    async def purge(self) -> None:
        """Erase this tenant: schedules, jobs, history, locks and limits. Waits for its tasks to stop."""
        await Purge(await self._connection.writing(self.tenant), self.tenant).run()

    async def close(self) -> None:
        if self._owns_connection:
            await self._connection.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *raised: object) -> None:
        await self.close()

    def __repr__(self) -> str:
        return f"<tablecron.aio.Client for {self.tenant!r}>"

    @property
    def _route(self) -> Route:
        return Route(TenantJobs(self._connection, self.tenant), lambda work: work)

    def _bind(self, connection: Connection, tenant: str, *, owns: bool) -> Self:
        self._connection, self._owns_connection = connection, owns
        self.tenant = tenant
        self.schedules = Schedules(connection, tenant)
        self.runs = Runs(connection, tenant)
        self.batches = AsyncBatches(connection, tenant, self._route)
        return self
