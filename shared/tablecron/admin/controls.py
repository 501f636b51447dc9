"""Sets tenants' limits, and pauses tenants, queues and tasks. An interrupted call is simply made again."""

import asyncio
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime
from functools import partial
from typing import Any, Literal, TypeVar

from tablecron.admin.ranges import first_of_each
from tablecron.engine import quotas
from tablecron.engine.deployment import Deployment
from tablecron.engine.fence import Moving
from tablecron.engine.nodes import live_nodes
from tablecron.engine.transactions import apply
from tablecron.errors import ScheduleError
from tablecron.ledger import keys, kinds
from tablecron.ledger.codec import Unreadable, from_row
from tablecron.ledger.table import readable
from tablecron.messaging.queues import queue_name
from tablecron.messaging.wake_messages import REREAD_LAYOUT
from tablecron.model.accounts import HOME
from tablecron.model.columns import read_schedule_row
from tablecron.model.ids import JOB, Key
from tablecron.model.layout import PARTITIONS
from tablecron.model.runs import Run, WaitReason
from tablecron.model.schedules import Priority
from tablecron.model.states import State
from tablecron.model.tenants import FORMAT, MAX_PAUSES, Pauses, Tenant
from tablecron.row import Row
from tablecron.runtime.retries import all_of
from tablecron.storage.base import Query, Write
from tablecron.transitions.tenants import wake

T = TypeVar("T", Tenant, Pauses)
Paused = Literal["queues", "tasks"]

_PAUSES = keys.COMMON, kinds.PAUSES.prefix
_QUOTAS = ("max_schedules", "shortest_interval")
_AT_ONCE = 16
_MOST_OF_A_PARTITION = 100


@dataclass(frozen=True, slots=True)
class Limits:
    """A tenant's limits, each None unless it is set, and whether it is paused."""

    tenant: str
    concurrency: int | None
    rate: str | None
    priority: Priority | None
    max_schedules: int | None
    shortest_interval: float | None  # In seconds.
    paused: bool
    paused_at: datetime | None
    account: str = HOME  # Where it lives.


@dataclass(frozen=True, slots=True)
class AllPauses:
    """With `cut_off`, more tenants may be paused."""

    tenants: tuple[str, ...] = ()
    queues: tuple[str, ...] = ()
    tasks: tuple[str, ...] = ()
    cut_off: bool = False


async def read_limits(deployment: Deployment, tenant: str) -> Limits:
    where = keys.tenant(kinds.TENANTS, tenant)
    return _limits((await deployment.retry(partial(_read, deployment, where, Tenant(tenant))))[0], deployment)


async def read_pauses(deployment: Deployment) -> AllPauses:
    if not deployment.controls.is_in_use:
        return AllPauses()
    query = replace(kinds.TENANTS.within(None), equals={"Paused": "1"})
    found = await first_of_each(deployment, query, _MOST_OF_A_PARTITION)
    tenants = sorted(one.name for row in found.rows if (one := readable(Tenant, row)))
    return replace(await read_paused_work(deployment), tenants=tuple(tenants), cut_off=found.cut_off)


async def read_paused_work(deployment: Deployment) -> AllPauses:
    """Only the queues and the tasks, in one request."""
    pauses, _ = await deployment.retry(partial(_read, deployment, _PAUSES, Pauses()))
    return AllPauses(queues=pauses.queues, tasks=pauses.tasks)


async def set_limits(deployment: Deployment, tenant: str, changes: Mapping[str, Any]) -> Limits:
    old, new = await _change_tenant(deployment, tenant, "a tenant's limit", lambda it: replace(it, **changes))
    has_new_rate = old.rate and old.rate != new.rate
    if has_new_rate or (old.concurrency and (new.concurrency or old.concurrency + 1) > old.concurrency):
        await deployment.controls.outlast_copies()
        if has_new_rate:  # Its bookings were spaced by the old rate.
            await deployment.retry(partial(_delete, deployment, keys.rate(new.lock)))
        await _wake(deployment, tenant, ["tenant"])
    if any(name in changes and (getattr(old, name), changes[name]) != (None, None) for name in _QUOTAS):
        await _show_breaches(deployment, tenant)
    return _limits(new, deployment)


async def pause_tenant(deployment: Deployment, tenant: str) -> Limits:
    def pause(it: Tenant) -> Tenant:
        return replace(it, paused_at=it.paused_at or deployment.clock.now())

    _, new = await _change_tenant(deployment, tenant, "a pause", pause)
    await deployment.controls.outlast_copies()
    return _limits(new, deployment)


async def resume_tenant(deployment: Deployment, tenant: str) -> Limits:
    def resume(it: Tenant) -> Tenant:
        return replace(it, paused_at=None, resumed_at=deployment.clock.now()) if it.paused_at else it

    _, new = await _change_tenant(deployment, tenant, "a pause", resume)
    if new.resumed_at:
        await deployment.controls.outlast_copies()
        await _wake(deployment, tenant, ["paused"])
    return _limits(new, deployment)


async def pause(deployment: Deployment, kind: Paused, name: str) -> None:
    def add(it: Pauses) -> Pauses:
        more = _with(it, kind, {*getattr(it, kind), name})
        if len(more.queues) + len(more.tasks) > MAX_PAUSES:
            raise ScheduleError(f"{MAX_PAUSES} queues and tasks are paused already, which is the limit")
        return more

    await _change(deployment, _PAUSES, Pauses(), "a pause", add)
    await deployment.controls.outlast_copies()


async def resume(deployment: Deployment, kind: Paused, name: str) -> None:
    def remove(it: Pauses) -> Pauses:
        return _with(it, kind, {*getattr(it, kind)} - {name})

    await _change(deployment, _PAUSES, Pauses(), "a pause", remove)
    if await deployment.controls.are_there_any():
        await deployment.controls.outlast_copies()
        label = f"the {kind[:-1]} {name}"
        await _wake(deployment, None, ["paused"], lambda run: run.waiting_on == label)


async def copy_pauses(home: Deployment, account: Deployment) -> None:
    """Each account has its own row of them, so that its nodes need no other."""
    pauses, _ = await home.retry(partial(_read, home, _PAUSES, Pauses()))
    await _change(account, _PAUSES, Pauses(), "a pause", lambda own: pauses)


async def make_heard(deployment: Deployment) -> None:
    """Have every node read limits and pauses."""
    if deployment.layout.controls != "heard":
        await _announce(deployment)
        await _until_heard(deployment)


async def tell_workers(deployment: Deployment, queues: Collection[str] | None = None) -> None:
    """Have those of these queues, or all, read the layout now and not at their next heartbeat."""
    if queues is None:
        nodes = await deployment.retry(partial(live_nodes, deployment))
        queues = {queue for node, _ in nodes for queue in node.queues}
    for queue in sorted(queues):
        main = deployment.storage.queue(queue_name(deployment.namespace, queue, "main", 0))
        await deployment.retry(partial(main.send, REREAD_LAYOUT))


def _limits(it: Tenant, account: Deployment) -> Limits:
    limits = it.concurrency, it.rate, it.priority, it.max_schedules, it.shortest_interval
    return Limits(it.name, *limits, it.paused_at is not None, it.paused_at, account.name)


def _with(pauses: Pauses, kind: Paused, names: set[str]) -> Pauses:
    ordered = tuple(sorted(names))
    return replace(pauses, queues=ordered) if kind == "queues" else replace(pauses, tasks=ordered)


async def _change_tenant(
    deployment: Deployment, tenant: str, what: str, change: Callable[[Tenant], Tenant]
) -> tuple[Tenant, Tenant]:
    await deployment.retry(partial(deployment.refuse_if_closed, tenant))
    allowed_until = await deployment.fence.check(own := Key(tenant, "", JOB))
    changed = await _change(deployment, keys.tenant(kinds.TENANTS, tenant), Tenant(tenant), what, change)
    await deployment.fence.check(own, allowed_until)
    return changed


async def _change(
    deployment: Deployment, where: tuple[str, str], missing: T, what: str, change: Callable[[T], T]
) -> tuple[T, T]:
    """The row before and after. Every node reads such rows by the time that this returns."""
    first, _ = await deployment.retry(partial(_read, deployment, where, missing))
    if first == change(first) == missing:
        return missing, missing
    await deployment.require_format(FORMAT, what)
    if deployment.layout.controls is None:  # Before the row, which no node would read otherwise.
        await _announce(deployment)

    async def attempt() -> T:
        old, etag = await _read(deployment, where, missing)
        if (new := change(old)) != old:
            indexed: dict[str, str] = {"Paused": "1"} if isinstance(new, Tenant) and new.paused_at else {}
            await deployment.ledger.table.write(
                where[0], [deployment.ledger.put(where[1], new, etag, **indexed)]
            )
        return new

    last = await deployment.retry(attempt)
    deployment.controls.forget(where)
    if deployment.layout.controls != "heard":
        await _until_heard(deployment)
    return first, last


async def _announce(deployment: Deployment) -> None:
    await deployment.change_layout(lambda it: replace(it, controls=it.controls or "announced"))


async def _until_heard(deployment: Deployment) -> None:
    """A node that falls silent stops trusting its layout before it drops off this list."""
    told = set[str]()
    while unaware := [
        node for node, _ in await deployment.retry(partial(live_nodes, deployment)) if not node.reads_controls
    ]:
        await tell_workers(deployment, queues := {queue for node in unaware for queue in node.queues} - told)
        told |= queues
        await asyncio.sleep(1)
        await _announce(deployment)  # A node may have restored an older layout to a deleted ledger.
    await deployment.change_layout(lambda layout: replace(layout, controls="heard"))


async def _read(deployment: Deployment, where: tuple[str, str], missing: T) -> tuple[T, str | None]:
    row = await deployment.ledger.table.get(*where)
    return (from_row(type(missing), row), row.etag) if row else (missing, None)


async def _delete(deployment: Deployment, where: tuple[str, str]) -> None:
    if await deployment.ledger.table.get(*where):
        await deployment.ledger.table.write(where[0], [Write("delete", where[1])])


async def _wake(
    deployment: Deployment,
    tenant: str | None,
    reasons: Collection[WaitReason],
    wanted: Callable[[Run], bool] = lambda run: True,
) -> None:
    """A worker that holds a run back while this reads looks again by itself, so none is missed."""

    async def one(row: Row) -> None:
        state = readable(State, row)
        if state and state.run and state.run.waiting_for in reasons and wanted(state.run):
            with suppress(Moving):  # Its mover wakes it.
                await apply(deployment, state.key, partial(wake, key=state.key, reasons=reasons))

    async def within(partition: str) -> None:
        prefix = kinds.STATES.prefix if tenant is None else kinds.STATES.of(tenant)
        query = replace(keys.under(partition, prefix), equals={"Live": "1"})
        async for page in deployment.pages(deployment.ledger.table, query):
            for start in range(0, len(page), _AT_ONCE):
                await all_of(map(one, page[start : start + _AT_ONCE]))

    await all_of(map(within, PARTITIONS))


async def _show_breaches(deployment: Deployment, tenant: str) -> None:
    async def one(row: Row) -> None:
        with suppress(Unreadable):
            if await quotas.is_out_of_date(deployment, read_schedule_row(row, deployment.layout.format)):
                await quotas.refresh(deployment, Key(tenant, row.key))

    async for page in deployment.pages(deployment.schedules, Query(tenant)):
        for start in range(0, len(page), _AT_ONCE):
            await all_of(map(one, page[start : start + _AT_ONCE]))
