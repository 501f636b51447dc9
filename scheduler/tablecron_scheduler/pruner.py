"""Deletes the ledger's rows once they have been kept as long as `ledger/kinds.py` says."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import datetime, timedelta
from functools import partial
from typing import Any

from tablecron.engine.deployment import Deployment
from tablecron.engine.places import locate, unless_away
from tablecron.engine.transactions import locks_of
from tablecron.ledger import kinds
from tablecron.ledger.codec import Unreadable, is_known
from tablecron.ledger.table import readable
from tablecron.model.locks import Lock, Rate, Waiter
from tablecron.model.states import BatchState, JobState, State
from tablecron.row import Row
from tablecron.runtime import liveness
from tablecron.runtime.clock import monotonic
from tablecron.storage.base import MAX_WRITES, Stale, Table, Write
from tablecron_scheduler import batch_pruner
from tablecron_scheduler.passes import SLOW_ROWS_A_SECOND, each, slowed


async def prune(deployment: Deployment, partition: str, history_retention: timedelta) -> None:
    for kind in kinds.KINDS:
        if kind in batch_pruner.KINDS and not deployment.layout.has_batches:
            continue
        if retention := kind.retention(history_retention):
            await prune_kind(deployment, partition, kind, retention)


async def prune_kind(deployment: Deployment, partition: str, kind: kinds.Kind[Any], kept: timedelta) -> None:
    """Filters by age here: given the filter, Azure would scan the partition at once and throttle it."""
    before, query = deployment.clock.service_now() - kept, kind.within(partition)
    table = deployment.ledger.table
    if kind not in (kinds.STATES, kinds.LOCKS, kinds.WAITERS, kinds.KEYED_RATES):
        query = replace(query, select=["Format"])
    async for page in deployment.pages(table, query):
        began_at = monotonic()
        old = [row for row in page if row.timestamp < before and is_known(row.columns.get("Format"))]
        if kind is kinds.LOCKS:
            await each(old, partial(_remove_idle_lock, deployment), at_once=1)
        elif kind in batch_pruner.KINDS:
            await _delete(table, await batch_pruner.unneeded(deployment, old))
        elif kind is kinds.WAITERS:
            await _delete(
                table, [row for row in old if not await unless_away(_may_wait(deployment, row), True)]
            )
        elif kind is kinds.KEYED_RATES:
            await _delete(table, [row for row in old if _has_rested(row, before)])
        else:
            await _delete(table, [row for row in old if kind is not kinds.STATES or _is_ended_job(row)])
        await liveness.rest(began_at + slowed(deployment, len(page) / SLOW_ROWS_A_SECOND) - monotonic())


async def _delete(table: Table, rows: Sequence[Row]) -> None:
    for start in range(0, len(rows), MAX_WRITES):
        deletes = [Write("delete", row.key, etag=row.etag) for row in rows[start : start + MAX_WRITES]]
        with suppress(Stale):  # One of them was written meanwhile; the next pass deletes the others.
            await table.write(rows[0].partition, deletes)


async def _remove_idle_lock(deployment: Deployment, row: Row) -> None:
    if not (lock := readable(Lock, row)):
        return
    for permit in lock.permits:
        if await locks_of(deployment).is_held(lock.name, permit):
            return
    if lock.contended:  # Its line stands still, so its watcher has gone. The next pass removes the row.
        await locks_of(deployment).tend(lock.name)
        return
    with suppress(Stale):
        await locks_of(deployment).remove(row)


async def _may_wait(deployment: Deployment, row: Row) -> bool:
    waiter = readable(Waiter, row)
    liveness.beat()
    with suppress(Unreadable):
        entry = await (await locate(deployment, waiter.key.tenant)).entry(waiter.key) if waiter else None
        return bool(entry and entry.state.run and entry.state.run.line)
    return False


def _has_rested(row: Row, by: datetime) -> bool:
    rate = readable(Rate, row)
    return rate is not None and max(rate.next_booking, rate.rested_at or rate.next_start) < by


def _is_ended_job(row: Row) -> bool:
    state = readable(State, row)
    return isinstance(state, JobState | BatchState) and state.run is None
