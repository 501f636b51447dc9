"""Simulated processes: nodes, and the web application that holds a client."""

import asyncio
import contextvars
import math
from datetime import timedelta
from functools import cache, partial
from random import Random

from tablecron.aio import Client
from tablecron.engine.deployment import Deployment
from tablecron.model.nodes import Identity
from tablecron.runtime.clock import Clock
from tablecron_node.assembly import Plan, node_for
from tablecron_worker.runners.pool import RunnerPool, in_process
from tests.simulation.loop import PROCESS
from tests.simulation.runners import GUARD_LAG, RUNNER, Runner
from tests.simulation.story import Ask, Call, Permit, Trouble
from tests.simulation.tasks import make_app

NAMESPACE = "tablecron"
SCHEDULES, LEDGER = f"{NAMESPACE}Schedules", f"{NAMESPACE}Ledger"


class Process:
    """`trap` is a countdown of writes, and what to do to the process as the last one is sent."""

    def __init__(self, world, name, skew):
        self.world, self.name, self.skew = world, name, skew
        self.dead, self.held, self.trap = False, None, None
        self.context = contextvars.Context()
        self.context.run(PROCESS.set, self)
        clock = Clock(lambda: world.account.now() + timedelta(seconds=self.skew))
        storage = world.account.connect(partial(world.network.carry, self))
        self.deployment = Deployment(storage, NAMESPACE, clock=clock, random=Random(world.random.random()))

    def spawn(self, work):
        return self.context.run(self.world.loop.create_task, work)

    def crash(self, why="crash"):
        """Storage is cut first, and then none of its code runs again. What it has sent may still land."""
        if self.dead:
            return
        self.dead, self.held = True, self.held or []
        world, now = self.world, self.world.now()
        world.note(why, self.name)
        world.story.troubles.append(Trouble("death", self.name, now, now))
        for call in world.story.calls:
            if call.node == self.name:
                call.ended = min(call.ended, now)
        world.outside(world.random.uniform(0.2, 8), world.replace, self)

    def freeze(self, seconds):
        if self.held is None:
            world, self.held = self.world, []
            world.note("freeze", f"{self.name} for {seconds:.1f} s")
            world.story.troubles.append(Trouble("freeze", self.name, world.now(), world.now() + seconds))
            world.outside(seconds, self._thaw)

    def _thaw(self):
        if not self.dead:
            self.world.loop.release(self)


class WebProcess(Process):
    def __init__(self, world, name, skew):
        super().__init__(world, name, skew)
        self.client, self.calls, self.purging = Client._over(self.deployment), [], None


class NodeProcess(Process):
    """With "embedded nodes" it is one process with its runner, and what would kill that ends all of it."""

    def __init__(self, world, name, skew, roles, outdated):
        super().__init__(world, name, skew)
        self.roles, self.outdated = roles, outdated
        self.runners, self._deadlines = [], {}
        identity, settings, self._is_stuck = Identity(name, "host", 1), world.settings, False
        runners = self._pool(_app(outdated)) if "worker" in roles else None
        plan = Plan(settings=settings, runners=runners, queues=world.queues, leads="scheduler" in roles)
        self.node = node_for(self.deployment, identity, plan)
        self.spawn(self._live())

    def _pool(self, app):
        if "embedded nodes" in self.world.kinds:
            return in_process(app, watchdog=self)
        return RunnerPool(partial(Runner, self, app), partial(Runner, self, app, single=True))

    def terminate(self):
        self.world.note("graceful stop", self.name)
        self.world.loop.call_soon(self.node.stop, context=self.context)

    def watch(self, token, deadline):
        self.forget(token)
        loop = self.world.loop
        at = max(deadline, loop.time()) + GUARD_LAG
        self._deadlines[token] = loop.call_at(at, self.crash, "ended by its watchdog")

    def forget(self, token):
        if timer := self._deadlines.pop(token, None):
            timer.cancel()

    def stuck(self):
        if not self.node.stopping.is_set():
            self._is_stuck = True
            self.node.stop()

    async def _live(self):
        try:
            await self.node.run()
            clean = not self._is_stuck
        except Exception:
            self.world.note_error(f"{self.name} failed")
            clean = False
        self.crash("drained" if clean else "exited over a stuck task")


class _Witness:
    """Tells the story of whichever process is running. A dead one's tasks only end as the loop closes."""

    def began(self, ctx, args):
        world, who = PROCESS.get().world, (ctx.tenant, ctx.schedule_id or ctx.job_id)
        fields = (ctx.run_id, ctx.attempt, ctx.task, ctx.scheduled_for.timestamp(), args)
        call = Call(who, *fields, PROCESS.get().name, world.now())
        call.is_alone = bool(RUNNER.get() and RUNNER.get().single)
        world.task_began(PROCESS.get(), call)
        return call

    def ended(self, call, ending):
        if call.ended == math.inf:
            world = PROCESS.get().world
            call.ended, call.ending = world.now(), ending
            world.trace(f"task ended ({ending})", call)

    def locked(self, call, lock, token):
        world = PROCESS.get().world
        world.story.permits.append(Permit(lock, token, call, world.now()))
        world.trace(f"lock {lock} held with token {token}", call)
        return world.story.permits[-1]

    def unlocked(self, permit):
        if permit.call.ended == math.inf:
            permit.ended = PROCESS.get().world.now()

    def enqueued(self, call, job):
        world = PROCESS.get().world
        world.story.asks.append(Ask("enqueue", (call.who[0], job.id), call.began, job.run_id, world.now()))

    def checkpoint(self, call, value):
        if call.ended == math.inf:
            if value:
                PROCESS.get().world.note("checkpoint saved" if call.checkpoints else "run resumed", value)
            call.checkpoints.append(value)

    def die(self):
        """It ends its runner, or in some seeds the whole machine, as by using up its memory."""
        process, runner = PROCESS.get(), RUNNER.get()
        if runner and not process.world.killers_end_machines:
            asyncio.get_running_loop().call_later(0.01, runner.kill, "runner killed by its task")
        else:
            asyncio.get_running_loop().call_later(0.01, process.crash, "killed by its task")


@cache
def _app(outdated):
    return make_app(_Witness(), outdated=outdated)
