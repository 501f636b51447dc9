"""People: they use the client, and edit rows by hand. The simulation and chaos share them."""

import asyncio
import json
import math
from contextlib import suppress
from datetime import UTC, datetime

from tablecron import Conflict, NotFound, ScheduleError, StorageError
from tests.simulation.oracle import RULES, WALL_TIME_RULE
from tests.simulation.story import LEAVER, Ask
from tests.simulation.tasks import load_for, member_job
from tests.simulation.tenants import TenantActions

TENANTS = ("acme", "zenith")
# The tasks that each kind of work adds to the mix.
TASKS = {
    "locks": ("locked", "locked", "locking"),
    "limits": ("limited", "rated"),
    "declared limits": ("page", "image", "bulk", "bulk"),
    "follow-ups": ("chained",),
    "pipelines": ("flow",),
    "undos": ("order", "order"),
    "batches": ("opener",),
    "ctx.enqueue": ("parent",),
    "checkpoints": ("resuming", "resuming"),
    "timeouts": ("hasty", "fragile"),
    "stubborn tasks": ("stubborn",),
    "deploys": ("new",),
}
ACTIONS = {
    "jobs": ("enqueue", "enqueue", "enqueue_several", "enqueue_many"),
    "locks": ("enqueue_several",),
    "limits": ("enqueue_several",) * 2,
    "declared limits": ("enqueue_several",) * 2,
    "locked pipelines": ("enqueue_locked_pipeline",),
    "duplicates": ("enqueue_duplicate",) * 3 + ("enqueue_hot_id",),
    "replacements": ("debounce", "debounce", "enqueue_duplicate", "enqueue_many"),
    "cancels": ("cancel",),
    "retries": ("retry",),
    "undos": ("enqueue_order", "cancel_order", "retry_order", "retry_order"),
    "batches": ("open_batch", "add_late", "cancel_batch"),
    "extra runs": ("trigger", "backfill"),
    "client edits": ("update", "toggle", "remove", "put"),
    "hand edits": ("edit", "pause", "replace", "rewind", "delete", "recreate"),
    "bad input": ("spoil", "enqueue_bad_args"),
    "pauses": ("pause_tenant", "pause_tenant", "pause_task"),
    "tenants": ("limit_tenant", "enqueue_with_priority", "fill_quota", "read_history"),
    "bundles": ("enqueue_many",) * 3,
    "backlogs": ("flood",),
    "killer tasks": ("enqueue_killer",),
}
_OTHER = ("failures", "long runs", "policies", "once", "queues", "later columns", "large values")
WORK = tuple(
    kind for kind in [*(TASKS | ACTIONS), *_OTHER] if kind not in ("killer tasks", "backlogs", "bundles")
)


def iso(seconds):
    return datetime.fromtimestamp(int(seconds), UTC).isoformat()


class People(TenantActions):
    """`desk` has `now()`, `client`, and for hand edits async `read(who)` and `write(who, how, columns)`.

    Every schedule ends at `ends`, so work finishes with no last edit that could hide one that is stuck.
    """

    def __init__(self, desk, story, random, kinds, schedules, ends):
        self.desk, self.story, self.random, self.kinds, self.ends = desk, story, random, kinds, ends
        self.whos = [(random.choice(TENANTS), f"s{number}") for number in range(schedules)]
        self.whos += [(LEAVER, "gone")] * 2 * ("purges" in kinds)
        self.rules = [*RULES, *[WALL_TIME_RULE] * 3 * ("daylight saving" in kinds)]
        self.tasks = ["work", *(task for kind in TASKS if kind in kinds for task in TASKS[kind])]
        self.actions = [action for kind in ACTIONS if kind in kinds for action in ACTIONS[kind]]
        self.takes = (0, 0.3, 2, 4, 9, 18) if "long runs" in kinds else (0, 0, 0.3, 1.5)
        self._copies = {who: [] for who in self.whos}
        self._marks = 0

    async def begin(self):
        for who in self._copies:
            await self._write(who, "upsert", self._row())

    async def act(self, action):
        with suppress(Conflict, NotFound, ScheduleError, StorageError):
            await getattr(self, action)(self.random.choice(self.whos))

    async def enqueue(self, who, task=None, args=None, details=(), **options):
        ask, job = self._job(who, task, args, dict(details), options)
        self._enqueued(ask, await self._client(who).enqueue(**job))

    async def enqueue_many(self, who):
        """Some of the jobs share an id, with each other and with other callers' jobs."""
        who, call, asks, jobs = self.whos[0], len(self.story.asks), [], []
        for place in range(self.random.choice((2, 3, 6))):
            options = self._twin() if self.random.random() < 0.5 else {}
            ask, job = self._job(who, None, None, {"call": call, "place": place}, options)
            asks.append(ask)
            jobs.append(job)
        for ask, added in zip(asks, await self._client(who).enqueue_many(iter(jobs)), strict=True):
            self._enqueued(ask, added)

    async def debounce(self, who):
        """Callers replace one job at about the time when it starts."""

        async def call(after):
            await asyncio.sleep(after)
            start_at = int(self.desk.now()) + self.random.choice((0, 1, 2, 5))
            with suppress(Conflict, StorageError):
                await self.enqueue(self.whos[0], id="twin", on_duplicate="replace", start_at=start_at)

        await asyncio.gather(*(call(self.random.uniform(0, 4)) for _ in range(4)))

    async def enqueue_several(self, who):
        task, start_at = self.random.choice(self.tasks), int(self.desk.now()) + 2
        for _ in range(self.random.choice((2, 3, 3, 8))):
            await self.enqueue(who, task, id=None, start_at=start_at)

    async def enqueue_duplicate(self, who):
        await self.enqueue(self.whos[0], **self._twin())

    async def enqueue_hot_id(self, who):
        """Several callers use one id, so that it ends and is used again while one awaits its reply."""

        async def call(after):
            await asyncio.sleep(after)
            with suppress(Conflict, StorageError):
                args = {"takes": 0.3, "mark": f"{after}"}
                await self.enqueue(who, "work", args, id="hot", on_duplicate="run_after")

        await asyncio.gather(*(call(turn / 4) for turn in range(5)))

    async def enqueue_bad_args(self, who):
        await self.enqueue(who, "work", {"takes": "a while"}, {"bad_args": True})

    async def enqueue_order(self, who):
        await self.enqueue(who, "order")

    async def enqueue_locked_pipeline(self, who):
        for _ in range(2):
            await self.enqueue(who, self.random.choice(("flow", "order")), id=None, lock="books")

    async def cancel_order(self, who):
        ask, job = self._job(who, "order", None, {}, {"id": None})
        self._enqueued(ask, await self._client(who).enqueue(**job))
        await asyncio.sleep(self.random.uniform(0, 3))
        await self._cancel(ask.who, ask.run_id)

    async def retry_order(self, who):
        await self.retry(who, "order")

    async def open_batch(self, who):
        """The block may outlast its members."""
        args = self._args()
        id = args.pop("mark")
        ask = self._ask("open_batch", (who[0], id), closed_at=math.inf)
        async with self._client(who).batches.open(id, then="join", args={"plan": args["plan"]}) as batch:
            ask.run_id = batch.run_id
            await self._add_member(who, batch, 1, args)
            await asyncio.sleep(self.random.choice((0, 0, 3)))
            ask.details["closed_at"] = self.desk.now()
        self._answer(ask, batch.run_id)
        return batch

    async def add_late(self, who):
        """From outside, at about the time when the batch finishes."""
        batch = await self.open_batch(who)
        for number in (6, 7, 8):
            await asyncio.sleep(self.random.uniform(0, 2))
            await self._add_member(who, batch, number, {"takes": 0.3})

    async def cancel_batch(self, who):
        batch = await self.open_batch(who)
        await asyncio.sleep(self.random.uniform(0, 3))
        ask = self._ask("cancel_batch", (who[0], batch.id), batch.run_id)
        await self._client(who).batches.cancel(batch.id)
        self._answer(ask, batch.run_id)

    async def _add_member(self, who, batch, number, args):
        job = member_job(batch, number, args)
        ask = self._ask("add_member", (who[0], job["id"]))
        self._answer(ask, (await batch.enqueue(**job)).run_id)

    async def enqueue_killer(self, who):
        self.actions = [action for action in self.actions if action != "enqueue_killer"] or ["enqueue"]
        await self.enqueue(who, "killer")

    async def cancel(self, who):
        runs = [(ask.who, ask.run_id) for ask in self.story.asks[-2:] if ask.run_id]
        if runs := runs + [(call.who, call.run_id) for call in self.story.calls[-2:]]:
            await self._cancel(*self.random.choice(runs))

    async def _cancel(self, who, run_id):
        ask = self._ask("cancel", who, run_id)
        await self._client(who).runs.cancel(run_id)
        self._answer(ask, run_id)

    async def retry(self, who, task=None):
        ends = [line for line in self.story.history if line.final and task in (None, line.task)]
        if failed := [line for line in ends if line.outcome == "failed"]:
            line = self.random.choice(failed[-3:])
            ask = self._ask("retry", line.who, line.run_id)
            await self._client(line.who).runs.retry(line.run_id)
            self._answer(ask, line.run_id)

    async def trigger(self, who):
        ask = self._ask("trigger", who)
        self._answer(ask, await self._client(who).schedules.trigger(who[1]))

    async def backfill(self, who):
        last = int(self.desk.now()) - self.random.randrange(5, 600)
        span = (last - self.random.randrange(5, 20), last)
        ask = self._ask("backfill", who, span=span)
        self._answer(ask, await self._client(who).schedules.backfill(who[1], *map(iso, span)))

    async def update(self, who):
        await self._client(who).schedules.update(who[1], **_as_options(self._change()))

    async def toggle(self, who):
        await self._client(who).schedules.update(who[1], enabled=self.random.random() < 0.5)

    async def remove(self, who):
        await self._client(who).schedules.delete(who[1])

    async def put(self, who):
        await self._client(who).schedules.put(who[1], **_as_options(self._row()))

    async def edit(self, who):
        await self._write(who, "merge", self._change())

    async def pause(self, who):
        row = await self.desk.read(who) or {}
        await self._write(who, "merge", {"Enabled": row.get("Enabled") is False})

    async def replace(self, who):
        await self._write(who, "upsert", self._row())

    async def rewind(self, who):
        """An old export, with the status columns that it had then."""
        await self._write(who, "upsert", self.random.choice(self._copies[who]))

    async def delete(self, who):
        await self._write(who, "delete", {})

    async def recreate(self, who):
        await self.delete(who)
        await self.rewind(who)

    async def spoil(self, who):
        await self._write(who, "merge", self.random.choice(({"Schedule": "now and then"}, {"Args": "{'a'"})))

    async def _write(self, who, how, columns):
        row = await self.desk.read(who)
        if row or how == "upsert":
            self._copies[who].append(row or columns)
            await self.desk.write(who, how, columns)

    def _job(self, who, task, args, details, options):
        """The ask, and the arguments of `enqueue`. A `start_at` among the options is in seconds."""
        task, args = task or self.random.choice(self.tasks), args or self._args()
        if "large values" in self.kinds and "mark" in args and task != "order" and self.random.random() < 0.6:
            args = args | {"mark": (mark := f"{args['mark']}L"), "load": load_for(mark)}
        if "id" not in options and self.random.random() < 0.3:
            options["start_at"] = int(self.desk.now()) + self.random.randrange(15)
        if "policies" in self.kinds and self.random.random() < 0.2:
            options["expires_after"] = "3s"
        details |= {"task": task, "mark": args.get("mark")} | options
        if "start_at" in options:
            options["start_at"] = iso(options["start_at"])
        ask = self._ask("enqueue", (who[0], options.get("id")), **details)
        return ask, {"task": task, "args": args, "queue": self._queue(), **options}

    def _enqueued(self, ask, job):
        ask.details["created"] = job.created
        self._answer(ask, job.run_id)

    def _twin(self):
        how = ("ignore", "run_after", "run_after", "error", *["replace"] * 3 * ("replacements" in self.kinds))
        unique_for = self.random.choice((None, None, "10s"))
        return {"id": "twin", "on_duplicate": self.random.choice(how), "unique_for": unique_for}

    def _row(self):
        row = {
            "Task": self.random.choice(self.tasks),
            "EndAt": iso(self.ends),
            "Note": "not ours",
        }
        row |= self._timing() | self._policy() | {"Args": json.dumps(self._args()), "Queue": self._queue()}
        row["Timezone"] = "Europe/Berlin" if "daylight saving" in self.kinds else None
        return {name: value for name, value in row.items() if value}

    def _change(self):
        args, queue = {"Args": json.dumps(self._args())}, {"Queue": self._queue() or "default"}
        return self.random.choice((self._timing(), self._timing(), args, self._policy() or args, queue))

    def _timing(self):
        if "once" in self.kinds and self.random.random() < 0.5:
            at = min(self.desk.now() + self.random.randrange(-10, 20), self.ends)
            return {"Schedule": "once", "StartAt": iso(at)}
        return {"Schedule": self.random.choice(self.rules), "StartAt": ""}

    def _policy(self):
        choose, later = self.random.choice, {}
        if "later columns" in self.kinds and "upgrades" not in self.kinds:
            later = {
                "Overlap": choose(("replace", "replace", "wait")),
                "Backoff": choose(("", "2s", "1s, 9s")),
            }
            later["PauseAfter"] = choose(("", "", 1, 2))
        if "policies" not in self.kinds:
            return later
        choices = {
            "CatchUp": ("latest", "all"),
            "Overlap": ("wait", "skip", "allow"),
            "ExpiresAfter": ("", "", "2s", "9s"),
            "Jitter": ("", "", "3s", "12s"),
        }
        return {name: choose(values) for name, values in choices.items()} | later

    def _args(self):
        self._marks += 1
        plans = ("", "", "e", "f", "l", "s", "el", "eeee") if "failures" in self.kinds else ("",)
        choose = self.random.choice
        return {
            "takes": choose(self.takes),
            "plan": choose(plans),
            "key": choose("aab"),
            "mark": f"m{self._marks}",
        }

    def _queue(self):
        return self.random.choice((None, "heavy")) if "queues" in self.kinds else None

    def _client(self, who):
        return self.desk.client.for_tenant(who[0])

    def _ask(self, kind, who, run_id=None, **details):
        self.story.asks.append(Ask(kind, who, self.desk.now(), run_id, details=details))
        return self.story.asks[-1]

    def _answer(self, ask, run_id):
        ask.run_id, ask.answered = run_id, self.desk.now()


def _as_options(columns):
    def snake(name):
        return "".join(f"_{letter.lower()}" if letter.isupper() else letter for letter in name)[1:]

    options = {snake(name): value or None for name, value in columns.items() if name != "Note"}
    return options | ({"args": json.loads(options["args"])} if "args" in options else {})
