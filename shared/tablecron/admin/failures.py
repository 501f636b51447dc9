"""Failed runs in bulk: grouped by task and error, retried, or dismissed."""

import re
from collections import Counter, defaultdict, deque
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import partial

from tablecron.admin import error_patterns
from tablecron.admin.ranges import next_rows
from tablecron.admin.status import FailedRun
from tablecron.engine import transactions
from tablecron.engine.deployment import Deployment
from tablecron.engine.fence import Moving
from tablecron.engine.state_scans import scan_states
from tablecron.errors import Conflict, NotFound, ScheduleError
from tablecron.ledger import keys, kinds
from tablecron.ledger.table import readable
from tablecron.model.history import Failure
from tablecron.model.ids import JOB, Key, digest, group_of, split_run_id
from tablecron.model.indexes import RecentFailure
from tablecron.model.layout import PARTITIONS
from tablecron.runtime.retries import all_of
from tablecron.storage.base import Query, Stale, Unavailable, Write
from tablecron.transitions import requests
from tablecron.transitions.transaction import LedgerEntry, ReadSet, task_of
from tablecron.views import Retried

# In each partition: enough to fill the transactions that the ledger puts them into.
_AT_ONCE = 50
# A scan beats single reads while at least one row in this many is wanted.
_SCAN_PAYS = 8
_OF_A_PARTITION = 400

_Listed = tuple[Failure, str]  # With its row's ETag.


@dataclass(frozen=True, slots=True)
class FailureFilter:
    """None allows any."""

    tenant: str | None = None
    id: str | None = None
    run_id: str | None = None
    task: str | None = None
    error: re.Pattern[str] | None = None
    group: str | None = None
    since: datetime | None = None
    until: datetime | None = None

    def allows(self, run: FailedRun) -> bool:
        return (
            self.tenant in (None, run.tenant)
            and self.id in (None, run.id)
            and self.run_id in (None, run.run_id)
            and self.task in (None, run.task)
            and (self.since is None or run.failed_at >= self.since)
            and (self.until is None or run.failed_at <= self.until)
            and (self.error is None or bool(self.error.search(run.error or "")))
            and (self.group is None or self.group == _group_of(run)[0])
        )


@dataclass(frozen=True, slots=True)
class FailureGroup:
    """One task's failed runs whose errors differ only in ids and numbers, for which `error` has a `*`.

    `id` stays the same as runs join and leave. `by_tenant` has the tenant with the most first.
    """

    id: str
    task: str | None
    error: str
    count: int
    by_tenant: Mapping[str, int]
    first_failed_at: datetime
    latest: FailedRun


@dataclass(slots=True)
class _Tally:
    error: list[str]
    first_failed_at: datetime
    latest: FailedRun
    tenants: Counter[str] = field(default_factory=Counter)

    def add(self, run: FailedRun, error: Sequence[str]) -> None:
        self.error = error_patterns.merged(self.error, error)
        self.first_failed_at = min(self.first_failed_at, run.failed_at)
        self.latest = max(self.latest, run, key=lambda one: one.failed_at)
        self.tenants[run.tenant] += 1

    def as_group(self, id: str) -> FailureGroup:
        error, count, by_tenant = "".join(self.error), self.tenants.total(), dict(self.tenants.most_common())
        return FailureGroup(id, self.latest.task, error, count, by_tenant, self.first_failed_at, self.latest)


async def group_failures(deployment: Deployment, wanted: FailureFilter) -> list[FailureGroup]:
    """The largest first. It reads the index by time, whose rows have no arguments or tracebacks."""
    tallies: dict[str, _Tally] = {}
    prefix = kinds.RECENT_FAILURES.prefix
    end = f"{prefix}{keys.age(wanted.since) if wanted.since else ''}~"

    async def read(partition: str) -> None:
        query = Query(partition, key_from=prefix, key_before=end)
        async for row in deployment.rows(deployment.ledger.table, query):
            if (recent := readable(RecentFailure, row)) and wanted.allows(run := FailedRun.of(recent)):
                _count(tallies, run)

    await all_of(map(read, PARTITIONS))
    return _largest_first(tallies)


async def next_failures(
    deployment: Deployment, wanted: FailureFilter, place: str
) -> tuple[list[tuple[str, FailedRun]], str | None]:
    """The wanted ones among a few thousand, newest first, each with its place; and the place of the older."""
    rows, following = await next_rows(deployment, kinds.RECENT_FAILURES.within(None), place, _OF_A_PARTITION)
    runs = [(row.key, FailedRun.of(recent)) for row in rows if (recent := readable(RecentFailure, row))]
    return [one for one in runs if wanted.allows(one[1])], following


def grouped(runs: Iterable[FailedRun]) -> list[FailureGroup]:
    tallies: dict[str, _Tally] = {}
    for run in runs:
        _count(tallies, run)
    return _largest_first(tallies)


def _count(tallies: dict[str, _Tally], run: FailedRun) -> None:
    id, error = _group_of(run)
    tallies.setdefault(id, _Tally(error, run.failed_at, run)).add(run, error)


def _largest_first(tallies: Mapping[str, _Tally]) -> list[FailureGroup]:
    groups = [tally.as_group(id) for id, tally in tallies.items()]
    return sorted(groups, key=lambda group: (-group.count, group.id))


async def retry(deployment: Deployment, failure: Failure, reads: ReadSet | None = None) -> None:
    await deployment.retry(partial(deployment.refuse_if_closed, failure.key.tenant))
    transition = partial(requests.retry, run_id=failure.run.id, failed_at=failure.failed_at)
    committed = await transactions.commit(deployment, failure.key, transition, reads=reads)
    await transactions.after_commit(deployment, committed)
    if not committed.result and not committed.in_doubt:
        raise Conflict(f"the run {failure.run.id} has just been retried or dismissed by someone else")


async def retry_all(deployment: Deployment, wanted: FailureFilter) -> Retried:
    """Once each: a run that fails again is listed under the same key, which the scan has passed."""
    count, refused = 0, dict[str, str]()

    async def retry_in_order(
        account: Deployment, line: Sequence[_Listed], states: dict[Key, LedgerEntry]
    ) -> None:
        nonlocal count
        for failure, etag in line:
            reads = ReadSet(failures={failure.run.id: (failure, etag)})
            if entry := states.pop(failure.key, None):
                reads.entries[failure.key] = entry
            try:
                await retry(account, failure, reads)
                count += 1
            except (Conflict, NotFound, ScheduleError, Moving) as error:
                refused[failure.run.id] = str(error)

    async def retry_page(account: Deployment, page: Sequence[_Listed]) -> None:
        # A job's runs go back into one state, so side by side they would only conflict.
        lines = defaultdict[Key | str, list[_Listed]](list)
        for failure, etag in sorted(page, key=lambda listed: listed[0].failed_at):
            lines[failure.key if failure.key.part == JOB else failure.run.id].append((failure, etag))
        jobs = [key for key in lines if isinstance(key, Key)]
        states, _ = await scan_states(account, jobs, one_in=_SCAN_PAYS)
        await account.retry(partial(account.is_closed, page[0][0].key.tenant))  # Else each would ask.
        await _side_by_side(partial(retry_in_order, account, line, states) for line in lines.values())

    await _each_page(deployment, wanted, retry_page)
    return Retried(count, refused)


async def dismiss_all(deployment: Deployment, wanted: FailureFilter) -> int:
    """Take runs off the list of failures. Their history stays."""
    count = 0

    async def dismiss(account: Deployment, failure: Failure, etag: str) -> None:
        nonlocal count
        was_listed = await _dismiss(account, failure, etag)
        count += was_listed

    async def dismiss_page(account: Deployment, page: Sequence[_Listed]) -> None:
        await _side_by_side(partial(dismiss, account, *one) for one in page)

    await _each_page(deployment, wanted, dismiss_page)
    return count


async def _dismiss(deployment: Deployment, failure: Failure, etag: str) -> bool:
    """Under the ETag, so that a run which was retried meanwhile and has failed again stays listed."""
    writes = [
        Write("delete", keys.failure(failure.key.tenant, failure.run.id), etag=etag),
        Write("delete", keys.recent_failure(failure)),
    ]
    in_doubt = False

    async def delete() -> bool:
        nonlocal in_doubt
        await deployment.fence.check(failure.key)
        try:
            await deployment.ledger.shared.write(keys.partition_of(failure.key), writes)
        except Unavailable:
            in_doubt = True
            raise
        except Stale as stale:
            if stale.index == 0:
                return in_doubt
            writes.pop()  # The pruner has taken the index's row first.
            return await delete()
        return True

    return await deployment.retry(delete)


def _group_of(run: FailedRun) -> tuple[str, list[str]]:
    error = error_patterns.split(run.error or "")
    return digest(run.task or "", *error[::2])[:10], error


async def _each_page(
    deployment: Deployment,
    wanted: FailureFilter,
    act: Callable[[Deployment, Sequence[_Listed]], Awaitable[None]],
) -> None:
    """The partitions side by side, and a page of each at a time, which bounds the memory."""
    group = split_run_id(wanted.run_id)[0] if wanted.run_id else ""
    if wanted.tenant is not None and wanted.id is not None:
        group = group_of(wanted.tenant, wanted.id)
    prefix = kinds.FAILURES.prefix if wanted.tenant is None else kinds.FAILURES.of(wanted.tenant) + group

    async def read(account: Deployment, partition: str) -> None:
        async for rows in account.pages(account.ledger.table, keys.under(partition, prefix)):
            listed = [(failure, row.etag) for row in rows if (failure := readable(Failure, row))]
            if page := [one for one in listed if wanted.allows(_failed_run(one[0]))]:
                await act(account, page)

    await all_of(read(account, one) for account in deployment.accounts for one in group[:1] or PARTITIONS)


def _failed_run(failure: Failure) -> FailedRun:
    key, run = failure.key, failure.run
    return FailedRun(key.tenant, key.id, run.id, task_of(run), failure.failed_at, run.error)


async def _side_by_side(work: Iterable[Callable[[], Awaitable[None]]]) -> None:
    waiting = deque(work)

    async def take() -> None:
        try:
            while waiting:
                await waiting.popleft()()
        finally:
            waiting.clear()  # After an error, begin no more.

    await all_of(take() for _ in range(min(len(waiting), _AT_ONCE)))
