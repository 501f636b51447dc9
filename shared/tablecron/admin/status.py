"""The state of a whole deployment, from the ledger's indexes. Its cost does not grow with the tables."""

import asyncio
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Generic, TypeVar

from tablecron.admin.accounts import AccountInfo, survey
from tablecron.admin.backlog import Backlog, read_backlog
from tablecron.admin.controls import AllPauses, read_paused_work, read_pauses
from tablecron.admin.leases import Lease, list_leases, unheld
from tablecron.admin.ranges import first_of_each
from tablecron.admin.sample import Sample
from tablecron.admin.waiting import Waiting, due_after, read_waiting
from tablecron.admin.workers import NodeInfo, list_workers, serving
from tablecron.engine.deployment import Deployment
from tablecron.ledger import keys, kinds
from tablecron.ledger.table import readable
from tablecron.model.indexes import Due, Problem, RecentFailure
from tablecron.storage.base import Query

RECENT = timedelta(days=1)
_LOSS_SHOWN_FOR = timedelta(days=30)
_MOST_OF_A_PARTITION = 100

T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class Tally(Generic[T]):
    """How many there are, or with `cut_off` at least, and the first few."""

    count: int
    cut_off: bool
    items: tuple[T, ...]


@dataclass(frozen=True, slots=True)
class FailedRun:
    tenant: str
    id: str
    run_id: str
    task: str | None
    failed_at: datetime
    error: str | None

    @classmethod
    def of(cls, recent: RecentFailure) -> "FailedRun":
        key = recent.key
        return cls(key.tenant, key.id, recent.run_id, recent.task, recent.failed_at, recent.error)


@dataclass(frozen=True, slots=True)
class ProblemRow:
    tenant: str
    id: str
    problem: str
    since: datetime


@dataclass(frozen=True, slots=True)
class Upcoming:
    tenant: str
    id: str
    queue: str
    due_at: datetime


@dataclass(frozen=True, slots=True)
class Status:
    """`unserved_queues` have work that is overdue or next, and no live worker."""

    namespace: str
    at: datetime
    leases: list[Lease]
    nodes: list[NodeInfo]
    backlog: Backlog
    unserved_queues: tuple[str, ...]
    failures: Tally[FailedRun]  # Within `RECENT`, and not retried.
    problems: Tally[ProblemRow]  # Invalid rows, warnings and unknown tasks.
    upcoming: tuple[Upcoming, ...]
    waiting: Waiting
    ledger_lost_at: datetime | None  # When the Ledger table was found deleted, if that was lately.
    paused: AllPauses
    accounts: tuple[AccountInfo, ...] = ()  # The rest leaves out those with a `problem`.

    @property
    def workers(self) -> list[NodeInfo]:
        return [node for node in self.nodes if "worker" in node.roles]

    @property
    def away(self) -> list[AccountInfo]:
        return [account for account in self.accounts if account.problem]

    @property
    def leaderless(self) -> list[Lease]:
        return unheld(self.leases)


async def read_status(deployment: Deployment, *, shown: int = 10, sample: Sample | None = None) -> Status:
    """Each list holds up to `shown` items: the newest, or the soonest.

    With a `sample` it checks only a few runs, and leaves out the paused tenants.
    """
    deployment, accounts = await survey(deployment.home)
    now = deployment.clock.now()
    leases, nodes, backlog, failures, problems, soonest = await asyncio.gather(
        list_leases(deployment),
        list_workers(deployment),
        sample.backlog(deployment) if sample else read_backlog(deployment),
        _failures(deployment, now, shown),
        _problems(deployment, shown),
        first_of_each(deployment, due_after(now), shown),
    )
    if sample:
        waiting = await sample.waiting(deployment, now, soonest.rows)
    else:
        waiting = await read_waiting(deployment, now, soonest.rows, shown)
    dues = [due for row in soonest.rows[:shown] if (due := readable(Due, row))]
    upcoming = tuple(Upcoming(due.key.tenant, due.key.id, due.queue, due.wake) for due in dues)
    queues = {*backlog.by_queue, *(one.queue for one in upcoming)}
    unserved = tuple(sorted(queue for queue in queues if not serving(nodes, queue)))
    lost_at = deployment.layout.lost_at
    lost_at = lost_at if lost_at and now - lost_at < _LOSS_SHOWN_FOR else None
    return Status(
        deployment.namespace,
        now,
        leases,
        nodes,
        backlog,
        unserved,
        failures,
        problems,
        upcoming,
        waiting,
        lost_at,
        await (read_paused_work if sample else read_pauses)(deployment),
        accounts,
    )


async def _failures(deployment: Deployment, now: datetime, shown: int) -> Tally[FailedRun]:
    prefix = kinds.RECENT_FAILURES.prefix
    recent = Query(key_from=prefix, key_before=prefix + keys.age(now - RECENT))
    found = await first_of_each(deployment, recent, _MOST_OF_A_PARTITION)
    items = tuple(FailedRun.of(one) for row in found.rows[:shown] if (one := readable(RecentFailure, row)))
    return Tally(len(found.rows), found.cut_off, items)


async def _problems(deployment: Deployment, shown: int) -> Tally[ProblemRow]:
    found = await first_of_each(deployment, kinds.PROBLEMS.within(None), _MOST_OF_A_PARTITION)
    items = tuple(
        ProblemRow(one.key.tenant, one.key.id, one.text, row.timestamp)
        for row in sorted(found.rows, key=lambda row: row.timestamp, reverse=True)[:shown]
        if (one := readable(Problem, row))
    )
    return Tally(len(found.rows), found.cut_off, items)
