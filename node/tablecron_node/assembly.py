"""Puts a node's roles together."""

import asyncio
import logging
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field
from functools import partial

from tablecron.engine.deployment import Deployment
from tablecron.errors import ConfigError, ScheduleError
from tablecron.model import values
from tablecron.model.accounts import HOME
from tablecron.model.nodes import Identity, Presence
from tablecron.model.schedules import DEFAULT_QUEUE
from tablecron.runtime.retries import all_of
from tablecron.settings import Settings
from tablecron.text import counted
from tablecron_node import logs
from tablecron_node.app_loader import RunnerLoader
from tablecron_node.monitoring import monitored
from tablecron_node.supervisor import Role, Supervisor, identify_this_process
from tablecron_scheduler import Scheduler, sweep_once
from tablecron_worker.runners.pool import RunnerPool
from tablecron_worker.runners.process import ProcessRunner
from tablecron_worker.worker import Worker

log = logging.getLogger("tablecron.node")


@dataclass(frozen=True, kw_only=True)
class Plan:
    """What a node is to do. It is a worker if it has `runners`."""

    settings: Settings
    runners: RunnerPool | None = None
    queues: Mapping[str, int | None] = field(default_factory=lambda: {DEFAULT_QUEUE: None})
    leads: bool = False
    once: bool = False
    http_host: str = "127.0.0.1"
    http_port: int | None = None


def read_queues(given: Sequence[str] | Mapping[str, int | None]) -> dict[str, int | None]:
    """From `NAME` or `NAME:CONCURRENCY`, or a mapping of the two. With none, the default queue."""
    if isinstance(given, Mapping):
        given = [name if own is None else f"{name}:{own}" for name, own in given.items()]
    queues: dict[str, int | None] = {}
    for text in [given] if isinstance(given, str) else given or [DEFAULT_QUEUE]:
        name, colon, own = text.partition(":")
        try:
            name = values.read_queue(name)
            concurrency = Settings(concurrency=own).concurrency if colon else None
        except ScheduleError as error:
            raise ConfigError(str(error)) from None
        except ConfigError:
            wanted = Settings.model_fields["concurrency"].description
            raise ConfigError(f"the concurrency in {values.shown(text)} must be {wanted}") from None
        if name in queues:
            raise ConfigError(f"the queue {name} is named twice")
        queues[name] = concurrency
    return queues


def runner_processes(settings: Settings) -> RunnerPool:
    runner = partial(ProcessRunner, RunnerLoader(settings), settings)
    return RunnerPool(runner, partial(runner, single=True), settings.processes)


def node_for(home: Deployment, identity: Identity, plan: Plan) -> Supervisor:
    """It has the plan's roles in each account that the settings let it serve."""
    settings, workers = plan.settings, list[Worker]()

    def roles_in(name: str) -> list[Role]:
        if not settings.serves(name):
            return []
        account = home.account(name)
        roles: list[Role] = [Scheduler(account, settings, identity)] if plan.leads else []
        if plan.runners:
            first = next(iter(workers), None)
            workers.append(Worker(account, plan.runners, settings, identity.name, plan.queues, beside=first))
            roles.append(workers[-1])
        return roles

    return Supervisor(home, identity, roles_in(HOME), roles_in, settings.account_names)


async def _once(home: Deployment, identity: Identity, plan: Plan) -> Supervisor:
    assert plan.runners is not None
    await home.ready()
    if unknown := {*plan.settings.account_names} - {HOME, *home.layout.accounts}:
        raise ConfigError(f"there is no account {min(unknown)}; `tablecron accounts` lists them")
    workers = list[Worker]()
    for name in filter(plan.settings.serves, (HOME, *home.layout.accounts)):
        await (account := home.account(name)).ready()
        until, first = await sweep_once(account, list(plan.queues)), next(iter(workers), None)
        workers.append(
            Worker(
                account,
                plan.runners,
                plan.settings,
                identity.name,
                plan.queues,
                only_until=until,
                beside=first,
            )
        )
    return Supervisor(home, identity, workers if len(workers) == 1 else [_UntilAllEnd(workers)])


@dataclass
class _UntilAllEnd:
    workers: Sequence[Worker]

    async def run(self) -> None:
        await all_of(worker.run() for worker in self.workers)

    def stop(self) -> None:
        for worker in self.workers:
            worker.stop()

    def describe(self, presence: Presence) -> Presence:
        return self.workers[0].describe(presence)


@asynccontextmanager
async def assembled(deployment: Deployment, plan: Plan) -> AsyncIterator[Supervisor]:
    """A node that is ready to `run`, with its app loaded and its logs, metrics and health checks."""
    identity = identify_this_process(deployment.token())
    duties, tasks = ["scheduler"] if plan.leads else [], tuple[str, ...]()
    async with AsyncExitStack() as stack:
        if runners := plan.runners:
            tasks = (await stack.enter_async_context(runners)).catalog.names
            stack.enter_context(logs.printing_only(partial(_forward, runners, asyncio.get_running_loop())))
            duties.append(f"worker for {', '.join(plan.queues)} with {counted(len(tasks), 'task')}")
        node = await _once(deployment, identity, plan) if plan.once else node_for(deployment, identity, plan)
        await stack.enter_async_context(monitored(node, tasks, plan.http_host, plan.http_port))
        names = identity.name, deployment.namespace, " and ".join(duties)
        log.info("Node %s is starting in the namespace %s: %s", *names)
        yield node
        log.info("Node %s has stopped", identity.name)


def _forward(runners: RunnerPool, loop: asyncio.AbstractEventLoop, record: logging.LogRecord) -> bool:
    """Show one of the node's records to the app's handlers. True if the node must print it itself."""
    runner = next(iter(runners.runners), None)
    if not isinstance(runner, ProcessRunner) or runner.retired.is_set():
        return True
    loop.call_soon_threadsafe(runner.log, logs.Forwarded.fields_of(record))
    return not runner.prints_logs
