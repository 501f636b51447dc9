"""Real nodes on in-memory storage and virtual time, and a person with a table editor."""

import asyncio
import contextvars
import functools
import inspect
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from random import Random

from tablecron import App, aio
from tablecron.engine.deployment import Deployment
from tablecron.engine.transactions import apply
from tablecron.ledger.codec import from_row
from tablecron.model.history import HistoryRecord
from tablecron.model.nodes import Identity
from tablecron.model.states import State
from tablecron.runtime.clock import Clock
from tablecron.settings import Settings
from tablecron.storage.base import Query, Unavailable, Write
from tablecron_node.supervisor import Supervisor
from tablecron_scheduler import Scheduler
from tablecron_testkit import virtual_time
from tablecron_testkit.memory import MemoryAccount, default_gate
from tablecron_worker.runners.pool import in_process
from tablecron_worker.worker import Worker

START = datetime(2027, 3, 1, 8, 0, tzinfo=UTC)  # A Monday.
SCHEDULES = "tablecronSchedules"
LEDGER = "tablecronLedger"


def at(text):
    """`at("09:00")` on the first day, or any ISO time, in UTC."""
    return datetime.fromisoformat(text if "-" in text else f"2027-03-01 {text}").replace(tzinfo=UTC)


def delete_ledger(account):
    """As deleting the table does. The product creates a missing table on first use."""
    on_write, account.on_write = account.on_write, None
    for row in account.rows(LEDGER):
        account.write(LEDGER, row.partition, [Write("delete", row.key)])
    account.on_write = on_write


def virtual(test):
    """Runs an async test on virtual time. Its first parameter is given a `Pool`."""

    @functools.wraps(test)
    def run(*args, **kwargs):
        async def main():
            pool = Pool()
            try:
                await test(pool, *args, **kwargs)
            finally:
                await pool.close()

        virtual_time.run(main())

    signature = inspect.signature(test)
    run.__signature__ = signature.replace(parameters=list(signature.parameters.values())[1:])
    del run.__wrapped__
    return run


@dataclass
class Call:
    ctx: object
    at: datetime
    args: dict


class Machine:
    """One node's process. `away` cuts it off from storage; `gate` can be replaced for finer faults."""

    def __init__(self, pool, name, roles, queues, skew, app, settings):
        self.name, self.away, self.dead, self.skew, self.gate = name, False, False, skew, default_gate
        self.ended_by_watchdog = self.has_seen_one_stuck = False
        self._deadlines, self._pool = {}, pool
        self._context = contextvars.copy_context()
        self._context.run(_machine.set, self)
        clock = Clock(lambda: pool.now() + timedelta(seconds=self.skew))
        self.storage = pool.account.connect(self._pass)
        self.deployment = Deployment(self.storage, "tablecron", clock=clock, random=Random(name))
        identity, settings = Identity(name, "host", 1), Settings(**settings)
        self.scheduler = Scheduler(self.deployment, settings, identity)
        runners = in_process(app, watchdog=self)
        self.worker = Worker(self.deployment, runners, settings, name, queues)

        def roles_in(name):
            if not settings.serves(name):
                return []
            if name == "home":
                return [getattr(self, role) for role in roles]
            account = self.deployment.account(name)
            worker = Worker(account, runners, settings, self.name, queues, beside=self.worker)
            return [
                {"scheduler": Scheduler(account, settings, identity), "worker": worker}[role]
                for role in roles
            ]

        self.node = Supervisor(self.deployment, identity, roles_in("home"), roles_in)
        self.tasks = {}
        self.task = self._context.run(asyncio.create_task, self.node.run())

    async def stop(self):
        self.node.stop()
        try:
            return await self.task
        finally:
            self.kill()

    def kill(self):
        """Storage goes first, since cancelling alone would run the clean-up that a crash does not."""
        self.dead = True
        for task in list(self.tasks):
            task.cancel()
        for timer in self._deadlines.values():
            timer.cancel()

    def watch(self, token, deadline):
        self.forget(token)
        self._deadlines[token] = asyncio.get_running_loop().call_at(deadline, self._bite)

    def forget(self, token):
        if timer := self._deadlines.pop(token, None):
            timer.cancel()

    def stuck(self):
        self.has_seen_one_stuck = True

    def _bite(self):
        self.ended_by_watchdog = not self.dead
        self.kill()

    async def _pass(self, request, apply):
        if self.dead:
            raise asyncio.CancelledError
        if self.away or request.account in self._pool.away:
            await asyncio.sleep(0.05)
            raise Unavailable("storage is away")
        return await self.gate(request, apply)


_machine = contextvars.ContextVar("machine", default=None)


def _task_factory(loop, coroutine, **options):
    task = asyncio.Task(coroutine, loop=loop, **options)
    if machine := _machine.get():
        machine.tasks[task] = None
        task.add_done_callback(machine.tasks.pop)
    return task


class Pool:
    """Its app has one task, `note`, which adds to `calls`; tests add their own."""

    def __init__(self, start=START, **account):
        asyncio.get_running_loop().set_task_factory(_task_factory)
        self.account = MemoryAccount(start, **account)
        self.now, self._start = self.account.now, start
        self.deployment = Deployment(
            self.account.connect(), "tablecron", clock=Clock(self.now), random=Random(0)
        )
        self.client = aio.Client._over(self.deployment)
        self.machines = []
        self.away = set()  # The accounts that no machine reaches.
        self.calls = []
        self.app = App()

        @self.app.task
        async def note(ctx, takes: float = 0, **args):
            self.note(ctx, **args)
            await asyncio.sleep(takes)

    async def add_accounts(self, *names):
        """And wait until new tenants are spread."""
        for name in names:
            self.account.others[name] = MemoryAccount(self._start)
            await aio.Admin(self.client).add_account(name)
        await self.until(self.deployment.layout.accounts_from + timedelta(seconds=3))

    def note(self, ctx, **args):
        self.calls.append(Call(ctx, self.now(), args))

    def start(self, *roles, queues=None, skew=0, app=None, **settings):
        name = f"node{len(self.machines) + 1}"
        roles = roles or ("scheduler", "worker")
        self.machines.append(Machine(self, name, roles, queues, skew, app or self.app, settings))
        return self.machines[-1]

    @staticmethod
    def here():
        """The machine that the calling task runs on."""
        return _machine.get()

    async def close(self):
        for machine in self.machines:
            machine.kill()
        await self.deployment.close()
        for result in await asyncio.gather(
            *(machine.task for machine in self.machines), return_exceptions=True
        ):
            if isinstance(result, Exception):
                raise result

    async def until(self, instant):
        instant = at(instant) if isinstance(instant, str) else instant
        await asyncio.sleep((instant - self.now()).total_seconds())

    def skip_to(self, instant):
        """Pass idle time at once. Running nodes find themselves frozen over the gap."""
        instant = at(instant) if isinstance(instant, str) else instant
        asyncio.get_running_loop().jump((instant - self.now()).total_seconds())

    def put(self, id, schedule=None, tenant="default", **columns):
        """Write a whole row by hand."""
        columns = {"Task": "note", "Schedule": schedule} | columns
        columns = {name: value for name, value in columns.items() if value is not None}
        self.account.write(SCHEDULES, tenant, [Write("upsert", id, columns)])

    def edit(self, id, tenant="default", **columns):
        self.account.write(SCHEDULES, tenant, [Write("merge", id, columns)])

    def delete(self, id, tenant="default"):
        self.account.write(SCHEDULES, tenant, [Write("delete", id)])

    def row(self, id, tenant="default"):
        row = self.account.row(SCHEDULES, tenant, id)
        return row and dict(row.columns)

    async def enqueue(self, task="note", args=None, tenant="default", **options):
        return await self.client.for_tenant(tenant).enqueue(task, args, **options)

    async def apply(self, key, transition, **arguments):
        return await apply(self.deployment, key, functools.partial(transition, **arguments))

    def ledger(self, prefix):
        return self.account.rows(LEDGER, Query(key_from=prefix, key_before=f"{prefix}~"))

    def states(self):
        return [from_row(State, row) for row in self.ledger("s.")]

    def history(self, id=None, edits=False):
        """Oldest first."""
        records = [from_row(HistoryRecord, row) for row in self.ledger("h.")]
        wanted = [r for r in records if id in (None, r.id) and (edits or r.outcome != "edited")]
        return sorted(wanted, key=lambda record: record.ended_at)

    def outcomes(self, id=None):
        return [record.outcome for record in self.history(id)]

    def times(self, id=None):
        """The occurrences whose task was called, as `HH:MM:SS` in UTC."""
        calls = [call for call in self.calls if id in (None, call.ctx.schedule_id or call.ctx.job_id)]
        return [f"{call.ctx.scheduled_for.astimezone(UTC):%H:%M:%S}" for call in calls]

    def messages(self):
        return [
            (name, message) for name in self.account.queue_names() for message in self.account.messages(name)
        ]

    def clear_queues(self):
        for name, message in self.messages():
            self.account.lose_message(name, message.id)
