"""One seed: choose a mix of work and faults, live through it, stop the faults, and let work finish."""

import asyncio
import contextvars
import logging
import traceback
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from itertools import count
from random import Random
from unittest.mock import patch

from tablecron import ScheduleError
from tablecron.aio import Client
from tablecron.engine.deployment import Deployment
from tablecron.ledger.codec import from_row, to_columns
from tablecron.ledger.keys import COMMON
from tablecron.ledger.kinds import LAYOUT, PROBLEMS
from tablecron.model.blobs import prefix_of
from tablecron.model.indexes import Problem
from tablecron.model.layout import Layout
from tablecron.runtime.clock import Clock
from tablecron.settings import Settings
from tablecron.storage.base import Write
from tablecron_testkit.memory import MemoryAccount
from tests.simulation import accounts, faults, operations, oracle, paths, questions
from tests.simulation.check_schedules import LEADER_FAULTS
from tests.simulation.checker import judge
from tests.simulation.loop import Loop
from tests.simulation.network import REQUEST_FAULTS, SEND_FAULTS, Network
from tests.simulation.people import WORK, People, iso
from tests.simulation.processes import LEDGER, NAMESPACE, SCHEDULES, NodeProcess, WebProcess
from tests.simulation.story import LEAVER, Story
from tests.simulation.watch import Watch, describe

START = datetime(2027, 3, 1, 8, 0, tzinfo=UTC)
POISON = f"{NAMESPACE}-poison"
# How far a node with a wrong clock may be from the storage service's.
CLOCK_ERROR = 3.0
DRAINS_WITHIN = 1800
# In place of the hour after which a batch that was left open is cancelled.
ABANDONED_AFTER = timedelta(seconds=50)
_OFTEN = ("long runs", "failures", "policies", "hand edits")
_BOTH = ("scheduler", "worker")


@dataclass
class Result:
    breaches: list[str]
    counts: Counter
    trace: list[str]


def simulate(seed, *, kinds=None, tracing=False, kill_mover_at=None):
    """`kinds` are the work and faults to turn on, in place of those that the seed would choose."""
    loop = Loop()
    world = World(loop, seed, kinds, tracing)
    world.accounts.kill_at = kill_mover_at
    try:
        with paths.watching(world), patch("tablecron.transitions.batches.ABANDONED_AFTER", ABANDONED_AFTER):
            loop.run_until_complete(world.live())
            result = Result(judge(world.story), world.counts.copy(), list(world.lines))
            world.end()
    finally:
        loop.close()
    return result


def choose_kinds(random):
    """A few of each, since a seed with everything on would rarely get far with anything."""
    work = random.sample(WORK, random.choice((2, 4, 6, 9)))
    if random.random() < 0.04:
        return [*work, *sorted(LEADER_FAULTS)]
    if random.random() < 0.02:
        return [*work, "killer tasks"]
    extra = ["distant runs"] if random.random() < 0.02 else []
    extra += [random.choice(list(faults.RARE_STRIKES))] if random.random() < 0.08 else []
    extra += ["backlogs"] if random.random() < 0.02 else []
    extra += [kind for kind in _OFTEN if random.random() < 0.35]
    return work + extra + random.sample(faults.FAULTS, random.choice((1, 2, 3, 4, 6, 9)))


def later_kinds(seed, kinds):
    """By a generator of their own, so that the seed's other kinds stay the same."""
    random = Random(f"later {seed}")
    more = ["bundles"] * (random.random() < 0.25)
    if random.random() < 0.2 and accounts.ALONE.isdisjoint(kinds):
        more += accounts.KINDS[: random.choice((1, 2, 2, 2))]
    return [*kinds, *more]


async def _at_once(request, apply):
    return apply()


class World:
    def __init__(self, loop, seed, kinds, tracing):
        self.loop, self.tracing, self.lines, self.counts = loop, tracing, [], Counter()
        self.random = random = Random(seed)
        self.kinds = kinds = frozenset(kinds or later_kinds(seed, choose_kinds(random)))
        wrong = kinds & {"wrong clocks", "stepping clocks"}
        self.story = Story(
            kinds & {*faults.FAULTS, *faults.RARE_STRIKES, "moves"}, CLOCK_ERROR if wrong else 0
        )
        self.watch = Watch(self)
        start = START + timedelta(seconds=round(random.uniform(0, 60), 3))
        if "daylight saving" in kinds:
            change = random.choice((oracle.SPRING, oracle.AUTUMN))
            start = datetime.fromtimestamp(change - round(random.uniform(2, 25), 3), UTC)
        self.began = start.timestamp()
        self.killers_end_machines = random.random() < 0.5
        self.curiosity = Random(seed)  # Apart from `random`, so that asking changes nothing.
        options = {
            "seed": seed,
            "unordered": "reordered messages" in kinds,
            "short_pages": "short pages" in kinds,
            "max_scan": 5 if "short pages" in kinds else None,
            "takeover_delay": random.uniform(5, 60) if "slow takeover" in kinds else 0,
        }
        self.account = MemoryAccount(start, **options, on_write=self.watch.written)
        self.accounts = accounts.Accounts(self, start, options)
        storage, clock = self.account.connect(_at_once), Clock(self.account.now)
        self.operator = Deployment(storage, NAMESPACE, clock=clock, random=Random(0))
        self.network = Network(self, random.choice((0.004, 0.02, 0.08)))
        self.settings = Settings(
            claim_seconds=random.choice((5, 5, 8, 12, 30)),
            concurrency=200 if self.story.faults <= LEADER_FAULTS else random.choice((2, 4, 32, 32)),
            shutdown_grace=random.choice((0, 2, 10)),
        )
        if "backlogs" in kinds and not self.story.faults:
            self.settings = self.settings.model_copy(update={"concurrency": 2})
        self.queues = dict.fromkeys(["default", "heavy"] if "queues" in kinds else ["default"])
        self._ambushes, self._worth_an_ambush = [], 4 if "long runs" in kinds else 0
        self._led_for = Counter()
        self.nodes, self.web, self.people = [], None, None
        self._processes, self._serials, self._context = [], count(1), contextvars.Context()

    def now(self):
        return self.account.now().timestamp()

    def outside(self, delay, action, *args):
        """A timer that belongs to no process, so that no freeze holds it back."""
        self.loop.call_at(self.loop.time() + delay, action, *args, context=self._context)

    def operate(self, work):
        """An operator's work, which meets no fault."""

        async def reporting():
            try:
                await work
            except Exception:
                self.note_error("an operator's command failed")

        return self.loop.create_task(reporting(), context=self._context)

    def trace(self, what, detail=""):
        if self.tracing:
            at = datetime.fromtimestamp(self.now(), UTC)
            self.lines.append(
                f"{at:%M:%S}.{at.microsecond // 1000:03} {what}{f': {detail}' if detail else ''}"
            )

    def note(self, what, detail=""):
        self.counts[what] += 1
        self.trace(what, detail)

    def note_error(self, what):
        self.story.errors.append(f"{what}\n{traceback.format_exc()}")

    def task_began(self, process, call):
        self.story.calls.append(call)
        self.trace("task began", call)
        if self._ambushes and call.args["takes"] >= self._worth_an_ambush:
            self.outside(self.random.uniform(0, 1), self._ambushes.pop(), self, process)

    def _strike(self, fault):
        """Now, or at the next task that lasts, since that is where a fault can do most harm."""
        if self.random.random() < 0.4:
            self._ambushes.append(fault)
        else:
            fault(self, self.random.choice([*self.nodes * 2, self.web]))

    def messages(self):
        return [
            (account, name, message)
            for account in self.accounts.by_name.values()
            for name in account.queue_names()
            for message in account.messages(name)
            if name != POISON
        ]

    def replace(self, process):
        """The supervisor."""
        if process is self.web:
            self._start_web()
        elif process in self.nodes:
            self.nodes.remove(process)
            self._start_node(process.roles)
            self.note("node restarted", self.nodes[-1].name)
        else:
            self.accounts.replace(process)

    def start_process(self, kind, name, *arguments):
        self._processes.append(kind(self, f"{name}{next(self._serials)}", self._skew(), *arguments))
        return self._processes[-1]

    @property
    def client(self):
        return self.web.client

    async def read(self, who):
        row = self.accounts.of(who[0]).row(SCHEDULES, *who)
        return row and dict(row.columns)

    async def write(self, who, how, columns):
        self.accounts.of(who[0]).write(SCHEDULES, who[0], [Write(how, who[1], columns)])

    async def live(self):
        random, seconds = self.random, self.random.choice((20, 30, 45))
        self.trace("turned on", ", ".join(sorted(self.kinds)))
        self.trace("claims last", f"{self.settings.claim_seconds} s; {self.settings.concurrency} slots")
        self.counts.update(f"seeds with {kind}" for kind in sorted(self.kinds))
        await self._lay_out()
        self._start_web()
        for roles in random.choice(([_BOTH] * 2, [_BOTH] * 2, [_BOTH] * 3, [_BOTH[:1], *[_BOTH[1:]] * 2])):
            self._start_node(roles, outdated="deploys" in self.kinds and random.random() < 0.6)
        people = People(self, self.story, random, self.kinds, random.randint(1, 3), self.now() + seconds + 8)
        self.people = people
        await people.begin()
        if "distant runs" in self.kinds:  # Beyond the lookahead, so that only a sweep can dispatch it.
            row = {"Task": "work", "Schedule": "once", "StartAt": iso(self.now() + 350)}
            await self.write(("acme", "distant"), "upsert", row | {"Args": '{"takes": 0, "plan": ""}'})
        self._plan(people, seconds)
        await asyncio.sleep(seconds)
        await self._heal()
        await self.accounts.finish()
        await operations.finish_purge(self)
        while "pauses" in self.kinds and not all(call.done() for call in self.web.calls):
            await asyncio.sleep(1)
        with suppress(ScheduleError):  # In format 1.
            await people.resume_all(Client._over(self.operator))
        await self._drain()
        await questions.ask_why(self, at_the_end=True)
        await questions.ask_status(self, at_the_end=True)
        self._take_stock()

    def end(self):
        """Let every task unwind, with no storage to write to."""
        self.loop.set_exception_handler(lambda *_: None)
        self.nodes, self.web = [], None
        for process in self._processes:
            process.dead = True
            self.loop.release(process)
        for _ in range(100):
            if not self.loop.tasks:
                return
            for task in list(self.loop.tasks):
                task.cancel()
            self.loop.run_until_complete(asyncio.sleep(0.001))
        logging.getLogger(__name__).warning("Tasks that would not end: %s", list(self.loop.tasks))

    async def _lay_out(self):
        if "upgrades" in self.kinds:
            self.account.write(LEDGER, COMMON, [Write("insert", LAYOUT.prefix, to_columns(Layout(), 1))])
        await self.operator.sync()
        await self.accounts.lay_out()
        if "deleted ledger" in self.kinds:  # Now, since a change that no node has heard of is lost too.
            await faults.change_layout(self, None)

    def _plan(self, people, seconds):
        random = self.random
        for fault in (*REQUEST_FAULTS, *SEND_FAULTS):
            if fault in self.kinds:
                self.network.rates[fault] = random.choice((0.01, 0.03, 0.08))
        for kind, strike in (faults.STRIKES | faults.RARE_STRIKES).items():
            is_on = kind in self.kinds and not (kind == "layout changes" and "deleted ledger" in self.kinds)
            for _ in range(random.randint(1, 3) if is_on else 0):
                self.outside(random.uniform(0, seconds * 0.9), self._strike, strike)
        for _ in range(random.choice((1, 1, 1, 2)) if "moves" in self.kinds else 0):
            self.outside(random.uniform(0, seconds * 0.4), self.accounts.move, self, None)
        question = self.curiosity.choice((questions.ask_why, questions.ask_why, questions.ask_status))
        self.outside(self.curiosity.uniform(0, seconds), lambda: self.operate(question(self)))
        at = 0
        for _ in range(random.randint(4, 12) if people.actions else 0):
            # Often hard on the heels of the last, or of a whole second, since that is when races happen.
            anytime = random.uniform(0, seconds)
            on_the_second = anytime - (self.began + anytime) % 1 + random.uniform(0.9, 1.1)
            at = min(seconds, random.choice((anytime, on_the_second, at + random.uniform(0, 2))))
            self.outside(at, self._act, people)

    def _act(self, people):
        async def act():
            try:
                await people.act(action)
            except Exception:
                self.note_error(f"the client failed in {action}")

        action = self.random.choice(people.actions)
        self.note(f"people {action}")
        self.web.calls.append(self.web.spawn(act()))

    async def _heal(self):
        self.network.rates, self._ambushes = {}, []
        await asyncio.sleep(1)  # For an ambush that has been sprung.
        self.trace("the faults stop")
        for process in self._processes:
            if self.accounts.kill_at is None or process is not self.accounts.mover:
                process.trap = None
        for node in self.nodes:
            if node.outdated:
                node.terminate()

    async def outages_end(self):
        over = [trouble.ended for trouble in self.story.troubles] + [o.ends for o in self.network.outages]
        await asyncio.sleep(max([self.now(), *over]) - self.now())

    async def _drain(self):
        ends = self.now() + DRAINS_WITHIN
        await self.outages_end()
        await asyncio.sleep(1)
        if {"upgrades", "declared limits"} <= set(self.kinds):  # Such runs wait until someone upgrades.
            faults.STRIKES["upgrades"](self, None)
        while (work := self._work_left()) or self.messages():
            if self.now() > ends:
                self.story.unfinished = work + [f"{queue} holds {m.text}" for _, queue, m in self.messages()]
                break
            if not work:  # Only stale wake messages are left, so skip the idle time until they show.
                shows = min(message.visible_at for *_, message in self.messages()).timestamp()
                self.loop.jump(shows - self.now() if shows - self.now() > 15 else 0)
            await asyncio.sleep(2)

    def _take_stock(self):
        self.story.layout = self.watch.layout
        if self.story.purge:
            rows = [*self.accounts.rows(SCHEDULES), *self.accounts.rows(LEDGER)]
            self.story.purge.left = [f"{row}" for row in rows if LEAVER in f"{row.partition} {row.columns}"]
            blobs = [
                name for one in self.accounts.by_name.values() for name in one.blobs(f"{NAMESPACE}-values")
            ]
            self.story.purge.left += [name for name in blobs if name.startswith(prefix_of(LEAVER))]
        self.story.rows = {
            (row.partition, row.key): dict(row.columns)
            for row in self.accounts.rows(SCHEDULES)
            if self.accounts.of(row.partition).row(SCHEDULES, row.partition, row.key) == row
        }
        self.story.poisoned = [message.text for message in self.account.messages(POISON)]

    def _work_left(self):
        left = [
            f"{describe(state)} is left" for state in self.watch.states.values() if state.run or state.wake
        ]
        left += [f"{call} is running" for call in self.story.calls if call.ended > self.now()]
        for who, versions in self.story.versions.items():
            if oracle.is_unanswered(versions) and not self._is_swept(who):
                left.append(f"the row of {who[1]} waits for a leader")
        if not (layout := self.watch.layout) or any(map(layout.needs_rebuild, layout.shards())):
            left.append("the ledger waits to be rebuilt")
        for row in self.accounts.rows(LEDGER, PROBLEMS.within(None)):
            key = from_row(Problem, row).key
            is_deleted = not self.accounts.of(key.tenant).row(SCHEDULES, key.tenant, key.id)
            if is_deleted and not self._is_swept((key.tenant, key.id, "deleted"), 250 * 5):
                left.append(f"the deletion of {key.id} waits for a leader")
        return left + ["a client is waiting" for call in self.web.calls if not call.done()]

    def _is_swept(self, who, seconds=40):
        """A row that needs no new status gives no sign of being read, so allow a leader time to read it."""
        leases = self.accounts.of(who[0]).leases(f"{NAMESPACE}-leases")
        self._led_for[who] += sum(lease.state == "leased" for lease in leases) >= len(
            self.operator.account(self.accounts.owner.get(who[0], "home")).layout.shards()
        )
        return self._led_for[who] > seconds / 2

    def _skew(self):
        return faults.wrong_clock(self.random) if "wrong clocks" in self.kinds else 0

    def _start_web(self):
        self.web = self.start_process(WebProcess, "web")

    def _start_node(self, roles, outdated=False):
        self.nodes.append(self.start_process(NodeProcess, "node", roles, outdated))
