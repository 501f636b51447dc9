"""Several accounts: where each tenant is, and an operator whose moves are killed at any step."""

import asyncio
from contextlib import suppress
from datetime import timedelta
from functools import partial
from unittest.mock import patch

from tablecron import Conflict, StorageError
from tablecron.admin import accounts
from tablecron.admin.moving import move_tenant
from tablecron.engine.places import locate_for_writing
from tablecron.ledger import keys, kinds
from tablecron.ledger.codec import from_row
from tablecron.model.accounts import HOME, Moves
from tablecron_testkit.memory import MemoryAccount
from tests.simulation.people import TENANTS
from tests.simulation.processes import LEDGER, Process
from tests.simulation.story import LEAVER

OTHERS = ("b", "c")
# The last is the time after the target has been opened.
STEPS = ("preparing", "draining", "copying", "deleting", "cleaning")
KINDS = ("accounts", "moves")
# These are judged with one account.
ALONE = {"upgrades", "deleted ledger"}


class Accounts:
    """`owner` has each tenant's account, which changes as a move's copy becomes the tenant's only one."""

    def __init__(self, world, start, options):
        self.world, self.owner, self.wanted, self.mover = world, {}, None, None
        self.by_name = {HOME: world.account}
        self.kill_at = None
        self._running = []
        for name in OTHERS if "accounts" in world.kinds else ():
            written = partial(world.watch.written, account=name)
            self.by_name[name] = world.account.others[name] = MemoryAccount(
                start, **options, on_write=written
            )

    def of(self, tenant):
        return self.by_name[self.owner.get(tenant, HOME)]

    def rows(self, table, query=None):
        return [row for account in self.by_name.values() for row in account.rows(table, query)]

    def moves(self, name):
        row = self.by_name[name].row(LEDGER, keys.COMMON, kinds.MOVES.prefix)
        return from_row(Moves, row).active if row else ()

    def step(self):
        """Of the move that is under way, if one is."""
        for name in self.by_name:
            for move in (move for move in self.moves(name) if move.source == name):
                is_open = move.step == "deleting" and move.id not in [it.id for it in self.moves(move.target)]
                return "cleaning" if is_open else move.step
        return None

    async def lay_out(self):
        world = self.world
        if "accounts" not in world.kinds:
            return
        await asyncio.sleep(0.001)  # Accounts are told apart by when their layouts were created.
        with patch.object(accounts, "_HEARD_WITHIN", timedelta(seconds=-1)):  # No process has started yet.
            for name in OTHERS:
                await accounts.add_account(world.operator, name)
        for tenant in (*TENANTS, LEAVER):
            prefer = world.random.choice((HOME, *OTHERS))
            self.owner[tenant] = (await locate_for_writing(world.operator, tenant, prefer=prefer)).name

    def move(self, world, victim):
        """A second mover may begin beside the first, for the same tenant."""
        tenant = self.wanted[0] if self.wanted else world.random.choice(world.people.whos)[0]
        self.wanted = (
            tenant,
            world.random.choice([name for name in self.by_name if name != self.owner[tenant]]),
        )
        self._start_mover(kill=self.kill_at is not None or world.random.random() < 0.6)

    def replace(self, process):
        """The operator runs the command again, or sometimes calls the move off."""
        if process is self.mover and self.kill_at is None:
            random = self.world.random
            self.wanted = self.wanted[0], random.choice((self.wanted[1],) * 4 + tuple(self.by_name))
            self._start_mover(kill=random.random() < 0.3)
        elif process is self.mover:
            self._start_mover(kill=False)

    async def finish(self):
        self.mover = None
        if not self.wanted:
            return
        while any(not (task.done() or process.dead) for process, task in self._running):
            await asyncio.sleep(1)
        await self.world.outages_end()
        if self.step() or self.owner[self.wanted[0]] != self.wanted[1]:
            self.world.note("move run again")
            mover = self.world.start_process(Process, "mover")
            await mover.deployment.ready()
            with suppress(Conflict):  # The tenant is being purged.
                await move_tenant(mover.deployment, *self.wanted)

    def _start_mover(self, kill):
        world, wanted = self.world, self.wanted
        self.mover = mover = world.start_process(Process, "mover")
        random = world.random

        def die():
            world.note(f"mover killed while {self.step()}")
            mover.crash()

        def arm(step):
            if self.step() == step:
                mover.trap = (random.choice((0, 0, 1, 3, 9)), random.choice((die,) * 3 + (freeze,)))
            elif not (mover.dead or work.done()):
                world.outside(0.02, arm, step)

        def freeze():
            mover.freeze(random.uniform(2, 30))

        async def move():
            try:
                await mover.deployment.ready()
                await move_tenant(mover.deployment, *wanted, wait=random.choice((5, 60, 60)))
                world.note("tenant moved", wanted)
            except (Conflict, StorageError) as error:
                world.note("move given up", error)
            except Exception:
                world.note_error("the mover failed")

        self._running.append((mover, work := mover.spawn(move())))
        if kill and self.kill_at is not None:
            mover.trap = (self.kill_at, die)
        elif kill:
            arm(random.choice(STEPS))
