"""Real nodes behind the model, and big ledgers that are built in bulk."""

import asyncio
import gc
import logging
from collections import Counter
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import replace
from datetime import datetime
from typing import TypeVar

from benchmarks.model.azure import Azure
from tablecron.ledger import keys, kinds
from tablecron.ledger.codec import NEWEST_FORMAT, from_row, to_columns
from tablecron.model.accounts import HOME, Place
from tablecron.model.columns import read_schedule_row
from tablecron.model.history import HistoryRecord
from tablecron.model.ids import Key
from tablecron.model.indexes import Due
from tablecron.model.layout import Layout
from tablecron.row import Row
from tablecron.storage.base import Write
from tablecron.transitions import reconcile
from tablecron.transitions.transaction import ReadSet, Transaction
from tablecron_testkit import virtual_time
from tablecron_testkit.memory import MemoryAccount
from tests.support.pool import LEDGER, SCHEDULES, Machine, Pool

T = TypeVar("T")


class World:
    """`lateness` has an entry for each start of the task `work`, in seconds and in order."""

    def __init__(self, pool: Pool, azure: Azure | None = None) -> None:
        self.pool = pool
        self.azure = azure or Azure()
        self.lateness: list[float] = []
        self.outcomes: Counter[str] = Counter()
        self.accounts: dict[str, MemoryAccount] = {HOME: pool.account}
        # Else the first node would take rows that were built in bulk for an older format's.
        _store_layout(pool.account, Layout(format=NEWEST_FORMAT))

        @pool.app.task
        async def work(ctx, takes: float = 0):
            self.lateness.append((pool.now() - ctx.scheduled_for).total_seconds())
            if takes:
                await asyncio.sleep(takes)

    def start(self, *roles: str, **settings: object) -> Machine:
        machine = self.pool.start(*roles, **settings)
        machine.gate = self.azure.process()
        machine.deployment.observers.append(self._observe)
        return machine

    async def add_accounts(self, total: int) -> None:
        if names := [f"account{number}" for number in range(2, total + 1)]:
            await self.pool.add_accounts(*names)
            self.accounts |= self.pool.account.others

    def widen(self, width: int) -> None:
        self.change_layout(width=width, old_width=width, widest=width)

    def change_layout(self, **changes: object) -> None:
        for account in self.accounts.values():
            layout = from_row(Layout, account.row(LEDGER, keys.COMMON, kinds.LAYOUT.prefix))
            _store_layout(account, replace(layout, **changes))

    def add_schedules(self, schedules: Iterable[tuple[Key, str]], args: str = "{}", to: str = HOME) -> None:
        """Store what a sweep would have, by applying the real transition once to each distinct text."""
        account, now, made, tenants = self.accounts[to], self.pool.now(), {}, set()
        for key, text in schedules:
            if text not in made:
                made[text] = _taken_in(key, {"Task": "work", "Schedule": text, "Args": args}, now)
            columns, state = made[text]
            due = Due(key, state.generation, state.wake, state.queue)
            account.write(SCHEDULES, key.tenant, [Write("insert", key.id, columns)])
            rows = [
                Write("insert", keys.state(key), to_columns(replace(state, key=key), NEWEST_FORMAT)),
                Write("insert", keys.due(key, due.wake, due.generation), to_columns(due, NEWEST_FORMAT)),
            ]
            account.write(LEDGER, keys.partition_of(key), rows)
            tenants.add(key.tenant)
        for tenant in sorted(tenants) if len(self.accounts) > 1 else ():
            partition, key = keys.tenant(kinds.ACCOUNT_OF, tenant)
            for one in (self.pool.account, account):
                one.write(LEDGER, partition, [Write("upsert", key, to_columns(Place(to), NEWEST_FORMAT))])

    async def until(self, condition: Callable[[], object], seconds: float) -> None:
        async with asyncio.timeout(seconds):
            while not condition():
                await asyncio.sleep(0.25)

    def is_drained(self) -> bool:
        accounts = self.accounts.values()
        return not any(one.messages(name) for one in accounts for name in one.queue_names())

    def _observe(self, record: HistoryRecord) -> None:
        self.outcomes[record.outcome] += 1


def simulate(scenario: Callable[..., Awaitable[T]], *args: object) -> T:
    async def main() -> T:
        pool = Pool()
        try:
            return await scenario(World(pool), *args)
        finally:
            await pool.close()

    # Millions of rows make the collector's full passes cost more than the simulation.
    gc.set_threshold(50_000, 20, 1000)
    logging.getLogger("tablecron").setLevel(logging.ERROR)
    return virtual_time.run(main())


def _store_layout(account: MemoryAccount, layout: Layout) -> None:
    write = Write("upsert", kinds.LAYOUT.prefix, to_columns(layout, NEWEST_FORMAT))
    account.write(LEDGER, keys.COMMON, [write])


def _taken_in(key: Key, columns: dict[str, str], now: datetime):
    schedule_row = read_schedule_row(Row(key.tenant, key.id, columns, "", now), NEWEST_FORMAT)
    tx = Transaction(ReadSet({key: None}, schedule_row, closed=False), now)
    reconcile.refresh(tx, key)
    state = tx.changes()[0].after
    return {**columns, **reconcile.status_update(state, schedule_row, now)}, state
