"""Erases a tenant. Each step can be repeated, so a purge that was interrupted is simply run again."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import TypeVar

from tablecron.admin import accounts
from tablecron.engine import large_values, transactions
from tablecron.engine.deployment import OPEN_FOR, Deployment
from tablecron.engine.jobs import cancel_all
from tablecron.engine.places import locate
from tablecron.engine.transactions import locks_of
from tablecron.errors import Conflict
from tablecron.ledger import keys, kinds
from tablecron.ledger.codec import NewerFormat, Unreadable, from_row
from tablecron.ledger.table import due_removal
from tablecron.model.blobs import prefix_of
from tablecron.model.history import Failure
from tablecron.model.indexes import Closed
from tablecron.model.layout import PARTITIONS
from tablecron.model.locks import Lock, Waiter
from tablecron.model.states import State
from tablecron.model.values import shown
from tablecron.row import Row
from tablecron.runtime.retries import all_of, retry
from tablecron.storage.base import MAX_WRITES, Query, Stale, Table, Write
from tablecron.transitions import claims

T = TypeVar("T")
# Erases what it can of a page, and says how many of its rows were the tenant's.
Erase = Callable[[Sequence[Row]], Awaitable[int]]

_CLAIM_POLL = 1.0
_PAGE = MAX_WRITES // 2  # A row may take an index row with it.


class Purge:
    def __init__(self, deployment: Deployment, tenant: str) -> None:
        self._deployment = deployment
        self._tenant = tenant
        self._ledger = deployment.ledger.table
        self._locks = locks_of(deployment)

    async def run(self) -> None:
        await self._is_moving()  # An account that is away fails the purge before it closes the tenant.
        partition, marker = keys.closed(self._tenant)
        close = Write("upsert", marker, self._deployment.ledger.encode(Closed(self._tenant)))
        await retry(partial(self._ledger.write, partition, [close]), self._deployment.random)
        await asyncio.sleep(OPEN_FOR)
        # A mover looks for the marker after it has written its record, so one of the two gives way.
        if not (is_moving := await self._is_moving()):
            while await self._pass():
                pass
            await self._blobs()
        reopen = partial(_delete, self._ledger, partition, [[Write("delete", marker)]])
        await retry(reopen, self._deployment.random)
        if is_moving:
            raise Conflict(
                f"the tenant {shown(self._tenant)} is moving; let `tablecron tenants move` finish first"
            )

    async def _is_moving(self) -> bool:
        if not self._deployment.layout.has_others:
            return False
        await self._deployment.home.ready()
        moves = await accounts.in_each(self._deployment.home, lambda one: one.fence.move(self._tenant, 0))
        return any(moves) or await locate(self._deployment, self._tenant) is not self._deployment

    async def _pass(self) -> int:
        """In every account: a row may have been typed into the wrong one, or have landed after a move."""
        home = self._deployment.home
        found = sum(await accounts.in_each(home, lambda account: Purge(account, self._tenant)._own_rows()))
        found += await self._everywhere(kinds.WAITERS.of(None), self._shared_waiters, home)
        return found + await self._everywhere(kinds.LOCKS.of(None), self._shared_locks, home, Held="1")

    async def _own_rows(self) -> int:
        own, schedules = self._tenant, self._deployment.schedules
        found = await self._drain(schedules, Query(own), partial(_delete_rows, schedules))
        while states := await self._everywhere(kinds.STATES.of(own), self._states):
            found += states
            await asyncio.sleep(_CLAIM_POLL)
        special: dict[object, Erase] = {kinds.FAILURES: self._failures, kinds.LOCKS: self._own_locks}
        for kind in kinds.KINDS:
            if kind.by_tenant and kind is not kinds.STATES:
                erase = special.get(kind, partial(_delete_rows, self._ledger))
                found += await self._everywhere(kind.of(own), erase)
        return found

    async def _blobs(self) -> None:
        """After the rows, so that no run is left to miss one."""
        deployment = self._deployment
        if (await deployment.retry(deployment.layout_row.read)).has_blobs:
            async for page in large_values.pages(deployment, prefix_of(self._tenant)):
                await all_of(large_values.delete(deployment, blob.name) for blob in page)

    async def _everywhere(
        self, prefix: str, erase: Erase, account: Deployment | None = None, **equals: str
    ) -> int:
        table = account.ledger.table if account else self._ledger
        queries = [replace(keys.under(partition, prefix), equals=equals) for partition in PARTITIONS]
        return sum(await all_of(self._drain(table, query, erase) for query in queries))

    async def _drain(self, table: Table, query: Query, erase: Erase) -> int:
        async def step(token: str | None) -> tuple[int, str | None]:
            page = await table.page(query, limit=_PAGE, token=token)
            return await erase(page.rows) if page.rows else 0, page.token

        found, token = 0, None
        while True:
            count, token = await retry(partial(step, token), self._deployment.random)
            found += count
            if token is None:
                return found

    async def _states(self, rows: Sequence[Row]) -> int:
        """An unclaimed state goes at once, under its ETag. A claimed one must first lose its claim."""
        groups, claimed = [], []
        for row in rows:
            state, group = _read(State, row), [Write("delete", row.key, etag=row.etag)]
            if state and state.claim:
                claimed.append((state, state.claim.token))
                continue
            groups.append(group + due_removal(state) if state else group)
        await _delete(self._ledger, rows[0].partition, groups)
        for state, token in claimed:
            await cancel_all(self._deployment, state)
            await transactions.apply(
                self._deployment, state.key, partial(claims.is_still_held, key=state.key, token=token)
            )
        return len(rows)

    async def _failures(self, rows: Sequence[Row]) -> int:
        groups = []
        for row in rows:
            recent = [keys.recent_failure(failure)] if (failure := _read(Failure, row)) else []
            groups.append([Write("delete", key) for key in (row.key, *recent)])
        await _delete(self._ledger, rows[0].partition, groups)
        return len(rows)

    async def _own_locks(self, rows: Sequence[Row]) -> int:
        for row in rows:
            with suppress(Stale):  # The next pass finds it again.
                await (self._locks.remove(row) if _read(Lock, row) else _delete_rows(self._ledger, [row]))
        return len(rows)

    async def _shared_waiters(self, rows: Sequence[Row]) -> int:
        own = [row for row in rows if (waiter := _read(Waiter, row)) and waiter.key.tenant == self._tenant]
        return await _delete_rows(self._deployment.home.ledger.table, own) if own else 0

    async def _shared_locks(self, rows: Sequence[Row]) -> int:
        """A lock of the whole deployment names the tenant too, in a permit or in its line."""
        return sum(
            [await self._locks.erase(lock, self._tenant) for row in rows if (lock := _read(Lock, row))]
        )


def _read(kind: type[T], row: Row) -> T | None:
    """A damaged row is erased all the same. One from a later version may mean more than we know."""
    try:
        return from_row(kind, row)
    except NewerFormat:
        raise
    except Unreadable:
        return None


async def _delete_rows(table: Table, rows: Sequence[Row]) -> int:
    await _delete(table, rows[0].partition, [[Write("delete", row.key)] for row in rows])
    return len(rows)


async def _delete(table: Table, partition: str, groups: list[list[Write]]) -> None:
    """Each group is a row and its index rows. One whose row has changed or gone is left out."""
    while writes := [write for group in groups for write in group]:
        try:
            await table.write(partition, writes)
        except Stale as stale:
            refused = writes[stale.index]
            groups = [[w for w in group if w is not refused] for group in groups if group[0] is not refused]
        else:
            return
