"""`tablecron.Client`: the asynchronous client's methods, each waited for."""

from collections.abc import Callable, Coroutine
from functools import wraps
from typing import Any, Concatenate, ParamSpec, Protocol, Self, TypeVar

from tablecron.client import admin, asynchronous, runs, schedules
from tablecron.client.batches import Batches
from tablecron.client.loop_thread import LoopThread
from tablecron.client.on_commit import OnCommit, OnCommitRoute
from tablecron.engine.deployment import Deployment
from tablecron.model.values import Duration
from tablecron.tasks.calling import Caller
from tablecron.tasks.routes import Route

P = ParamSpec("P")
T = TypeVar("T")


class RunCoroutine(Protocol):
    def __call__(self, work: Coroutine[Any, Any, T], /) -> T: ...


class _Blocking:
    """Wraps an object of the asynchronous client, and waits for its coroutines with `run`."""

    def __init__(self, wrapped: Any, run: RunCoroutine) -> None:
        self._wrapped = wrapped
        self._run = run


def _blocking(
    method: Callable[Concatenate[Any, P], Coroutine[Any, Any, T]],
) -> Callable[Concatenate[_Blocking, P], T]:
    @wraps(method)
    def call(self: _Blocking, /, *args: P.args, **kwargs: P.kwargs) -> T:
        return self._run(method(self._wrapped, *args, **kwargs))

    return call


class Schedules(_Blocking):
    """One tenant's schedules. An edit takes effect before its call returns."""

    create = _blocking(schedules.Schedules.create)
    put = _blocking(schedules.Schedules.put)
    get = _blocking(schedules.Schedules.get)
    list = _blocking(schedules.Schedules.list)
    list_across_tenants = _blocking(schedules.Schedules.list_across_tenants)
    update = _blocking(schedules.Schedules.update)
    pause = _blocking(schedules.Schedules.pause)
    resume = _blocking(schedules.Schedules.resume)
    delete = _blocking(schedules.Schedules.delete)
    trigger = _blocking(schedules.Schedules.trigger)
    backfill = _blocking(schedules.Schedules.backfill)


class Runs(_Blocking):
    """One tenant's runs. Each is named by its `run_id`, or by a job's id for that job's latest run."""

    get = _blocking(runs.Runs.get)
    wait = _blocking(runs.Runs.wait)
    logs = _blocking(runs.Runs.logs)
    list = _blocking(runs.Runs.list)
    cancel = _blocking(runs.Runs.cancel)
    retry = _blocking(runs.Runs.retry)
    retry_all = _blocking(runs.Runs.retry_all)


class Client(_Blocking, Caller):
    """Manages one tenant's schedules and runs. Make one for a process, and use `for_tenant` freely.

    It can be shared between threads, and made before a fork. Name storage by `connection_string`, or
    by `account` with a `credential` or a `sas`. With `shortest_interval`, a schedule that would run
    more often is refused.
    """

    tenant: str
    schedules: Schedules
    runs: Runs
    batches: Batches

    history = _blocking(asynchronous.Client.history)
    why = _blocking(asynchronous.Client.why)
    limits = _blocking(asynchronous.Client.limits)
    set_limits = _blocking(asynchronous.Client.set_limits)
    pause = _blocking(asynchronous.Client.pause)
    resume = _blocking(asynchronous.Client.resume)
    purge = _blocking(asynchronous.Client.purge)
    # A subclass that knows a database's transactions defines this, for `using(on_commit=True)`.
    _on_commit: OnCommit | None = None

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
        wrapped = asynchronous.Client(credential=credential, shortest_interval=shortest_interval, **settings)
        self._bind(wrapped)

    @classmethod
    def from_env(
        cls, *, credential: object | None = None, shortest_interval: Duration | None = None, **settings: Any
    ) -> Self:
        """Take the settings that are not given from `TABLECRON_*` variables, then `tablecron.toml`."""
        wrapped = asynchronous.Client.from_env(
            credential=credential, shortest_interval=shortest_interval, **settings
        )
        return cls.__new__(cls)._bind(wrapped)

    @classmethod
    def _over(
        cls, deployment: Deployment, run: RunCoroutine, *, shortest_interval: Duration | None = None
    ) -> Self:
        """A client whose coroutines `run` carries out. The deployment stays the caller's to close."""
        wrapped = asynchronous.Client._over(deployment, shortest_interval=shortest_interval)
        return cls.__new__(cls)._bind(wrapped, run)

    @classmethod
    def _around(cls, wrapped: asynchronous.Client, run: RunCoroutine | None = None) -> Self:
        """Without `run`, it has an event loop of its own."""
        return cls.__new__(cls)._bind(wrapped, run)

    def for_tenant(self, tenant: str) -> Self:
        """The same client for another tenant. It costs no request, and needs no closing."""
        return type(self).__new__(type(self))._bind(self._wrapped.for_tenant(tenant), self._run)

    def close(self) -> None:
        if self._thread:
            self._thread.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *raised: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<tablecron.Client for {self.tenant!r}>"

    @property
    def _route(self) -> Route:
        return Route(self._wrapped._route.jobs, self._run)

    def _route_on_commit(self) -> Route:
        if self._on_commit is None:
            return super()._route_on_commit()
        return OnCommitRoute(self._route.jobs, self._run, tenant=self.tenant, on_commit=self._on_commit)

    def _bind(self, wrapped: asynchronous.Client, run: RunCoroutine | None = None) -> Self:
        self._thread: LoopThread | None = None
        if run is None:
            self._thread = LoopThread(wrapped.close)
            run = self._thread.run
        super().__init__(wrapped, run)
        self.tenant = wrapped.tenant
        self.schedules = Schedules(wrapped.schedules, run)
        self.runs = Runs(wrapped.runs, run)
        self.batches = Batches(wrapped._connection, wrapped.tenant, self._route)
        return self


class Admin(_Blocking):
    """What an operator asks and does, across all tenants: never hand it to a customer.

    It uses the client's connections, so it needs no closing.
    """

    status = _blocking(admin.Admin.status)
    workers = _blocking(admin.Admin.workers)
    queues = _blocking(admin.Admin.queues)
    leases = _blocking(admin.Admin.leases)
    locks = _blocking(admin.Admin.locks)
    runs = _blocking(admin.Admin.runs)
    history = _blocking(admin.Admin.history)
    why = _blocking(admin.Admin.why)
    failures = _blocking(admin.Admin.failures)
    retry_all = _blocking(admin.Admin.retry_all)
    dismiss = _blocking(admin.Admin.dismiss)
    pause = _blocking(admin.Admin.pause)
    resume = _blocking(admin.Admin.resume)
    accounts = _blocking(admin.Admin.accounts)
    add_account = _blocking(admin.Admin.add_account)
    move_tenant = _blocking(admin.Admin.move_tenant)

    def __init__(self, client: Client) -> None:
        if not isinstance(client, Client):
            raise TypeError("Admin takes a tablecron.Client; for an aio.Client, use aio.Admin")
        super().__init__(admin.Admin(client._wrapped), client._run)
