"""Each system behind the same few calls, so that one measurement serves them all."""

import tempfile
import time
from abc import ABC, abstractmethod
from contextlib import AsyncExitStack, suppress
from pathlib import Path
from subprocess import Popen
from typing import Literal, Self

from benchmarks.real.rig import Processes, celery_python, fresh_rig
from benchmarks.real.rivals import plan, servers
from benchmarks.real.rivals.plan import DEAD_AFTER, Plan
from tablecron.aio import Client
from tablecron.storage.base import Write
from tablecron_scheduler.passes import each

Change = Literal["hasten", "pause"]


class System(ABC):
    """Has fresh storage for as long as it is entered."""

    name: str
    edited_by: str
    recovers_by: str
    # Its schedules can fall only on a multiple of this many seconds.
    grain = 1
    # Seconds that it is given to take in the schedules of `lateness` and start.
    lead = 12
    rig: Processes

    async def __aenter__(self) -> Self:
        async with AsyncExitStack() as stack:
            await self._open(stack)
            self._stack = stack.pop_all()
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self._stack.aclose()

    @abstractmethod
    async def enqueue(self, count: int, takes: float = 0) -> None: ...

    @abstractmethod
    def worker(self, slots: int, *, long_tasks: bool = False) -> Popen[bytes]: ...

    @abstractmethod
    async def serve(self, schedules: Plan, slots: int) -> None:
        """Returns once a scheduler and a worker run. Each run leaves its schedule's name as a mark."""

    @abstractmethod
    async def edit(self, name: str, change: Change) -> float:
        """Pauses a schedule, or hastens it to every second. Returns the time at which the edit began."""

    async def finished_at(self) -> float:
        return max(self.rig.times("last_end_at"))

    def last_start(self, name: str) -> float:
        """Of that schedule's runs, or 0."""
        with suppress(FileNotFoundError, ValueError):  # A mark is empty while it is being written.
            return float((self.rig.folder / f"{name}.mark").read_text())
        return 0

    @abstractmethod
    async def _open(self, stack: AsyncExitStack) -> None: ...


class Tablecron(System):
    name = "tablecron, Azurite"
    edited_by = "the client"
    recovers_by = f"nothing: claims end after {DEAD_AFTER} s"
    lead = 40

    async def _open(self, stack: AsyncExitStack) -> None:
        self.rig = await stack.enter_async_context(fresh_rig())
        self._client = Client(connection_string=self.rig.azurite.connection_string)
        stack.push_async_callback(self._client.close)

    async def enqueue(self, count: int, takes: float = 0) -> None:
        await self.rig.enqueue(count, takes)

    def worker(self, slots: int, *, long_tasks: bool = False) -> Popen[bytes]:
        return self.rig.ours("worker", slots)

    async def serve(self, schedules: Plan, slots: int) -> None:
        async def create(name: str) -> None:
            cron = time.strftime("%S %M %H * * *", time.gmtime(schedules[name]))
            await self._client.schedules.create(name, task="work", schedule=cron, args={"mark": name})

        await each(list(schedules), create)
        self.rig.ours("scheduler")
        self.worker(slots)
        await self.rig.until(lambda: self.rig.total("receives"))

    async def edit(self, name: str, change: Change) -> float:
        began_at = time.time()
        if change == "pause":
            await self._client.schedules.pause(name)
        else:
            await self._client.schedules.update(name, schedule="every 1 second")
        return began_at

    async def finished_at(self) -> float:
        return await self.rig.until_empty()


class TablecronByHand(Tablecron):
    edited_by = "hand, in the table"

    async def edit(self, name: str, change: Change) -> float:
        began_at = time.time()
        columns = {"Enabled": False} if change == "pause" else {"Schedule": "every 1 second"}
        await self.rig.deployment.schedules.write(self._client.tenant, [Write("merge", name, columns)])
        return began_at


class Rival(System):
    """Runs in the rivals' environment. Unless it says otherwise, it reads its schedules only as it starts."""

    app: str

    async def enqueue(self, count: int, takes: float = 0) -> None:
        await self._call("enqueue", count, takes)

    async def serve(self, schedules: Plan, slots: int) -> None:
        self._schedules, self._slots = dict(schedules), slots
        plan.write(self.rig.folder, schedules)
        await self._serve()

    async def edit(self, name: str, change: Change) -> float:
        began_at = time.time()
        if change == "pause":
            del self._schedules[name]
        else:
            self._schedules[name] = None
        plan.write(self.rig.folder, self._schedules)
        self._scheduler.terminate()
        await self.rig.until(lambda: self._scheduler.poll() is not None)
        self._start_scheduler()
        return began_at

    @abstractmethod
    async def _serve(self) -> None: ...

    @abstractmethod
    def _start_scheduler(self) -> None: ...

    def _beside(self, stack: AsyncExitStack, **environment: object) -> None:
        """For those that need no Azurite. Entered after the servers, so that its processes end first."""
        self.rig = Processes(Path(stack.enter_context(tempfile.TemporaryDirectory())))
        self.rig.environment |= {name: str(value) for name, value in environment.items()}
        stack.callback(lambda: [*map(self.rig.kill, self.rig.processes)])

    def _start(self, *args: object) -> Popen[bytes]:
        return self.rig.start([celery_python(), "-m", self.app, *map(str, args)])

    async def _call(self, *args: object) -> None:
        process = self._start(*args)
        await self.rig.until(lambda: process.poll() is not None)
        await self.rig.until(lambda: process.returncode == 0, seconds=0)  # Fails with the logs.

    async def _until_ready(self, *roles: str) -> None:
        await self.rig.until(lambda: all((self.rig.folder / f"{role}.ready").exists() for role in roles), 60)


class Celery(Rival):
    grain = 60

    def worker(self, slots: int, *, long_tasks: bool = False) -> Popen[bytes]:
        """Its manual advises one message a slot for long tasks, and many for short ones."""
        return self.rig.celery(slots, acks_late=True, prefetch=int(long_tasks), app=self.app)

    async def _serve(self) -> None:
        self.worker(self._slots)
        self._start_scheduler()
        await self._until_ready("worker", "scheduler")

    def _start_scheduler(self) -> None:
        self._scheduler = self.rig.start([celery_python(), "-m", "celery", f"--app={self.app}", "beat"])


class CeleryOnAzure(Celery):
    name = "Celery, Azurite"
    app = "benchmarks.real.rivals.beat_app"
    edited_by = "a restart of beat"
    recovers_by = "none helps: a message is deleted as it is received"

    async def _open(self, stack: AsyncExitStack) -> None:
        self.rig = await stack.enter_async_context(fresh_rig())

    async def enqueue(self, count: int, takes: float = 0) -> None:
        await self.rig.enqueue_for_celery(count, takes)


class DjangoCeleryBeat(Celery):
    name = "django-celery-beat, Redis"
    app = "benchmarks.real.rivals.django_app"
    edited_by = "the model's `save`"
    recovers_by = f"`acks_late`, and a visibility timeout (here {DEAD_AFTER} s, by default an hour)"

    async def _open(self, stack: AsyncExitStack) -> None:
        self._beside(
            stack,
            BENCHMARK_POSTGRES_PORT=stack.enter_context(servers.postgres()),
            BENCHMARK_REDIS_PORT=stack.enter_context(servers.redis()),
            DJANGO_SETTINGS_MODULE="benchmarks.real.rivals.django_settings",
        )

    async def _serve(self) -> None:
        await self._call("create")
        await super()._serve()

    async def edit(self, name: str, change: Change) -> float:
        await self._call("edit", name, change)
        return float((self.rig.folder / "edited").read_text())


class Procrastinate(Rival):
    name = "Procrastinate, PostgreSQL"
    app = "benchmarks.real.rivals.procrastinate_app"
    edited_by = "a restart of every worker"
    recovers_by = "a task of yours that retries stalled jobs (here each 10 s)"

    async def _open(self, stack: AsyncExitStack) -> None:
        self._beside(stack, BENCHMARK_POSTGRES_PORT=stack.enter_context(servers.postgres()))
        await self._call("create")

    def worker(self, slots: int, *, long_tasks: bool = False) -> Popen[bytes]:
        return self._start("worker", slots)

    async def _serve(self) -> None:
        self._start_scheduler()
        await self._until_ready("worker")

    def _start_scheduler(self) -> None:
        self._scheduler = self.worker(self._slots)


SYSTEMS = (Tablecron, CeleryOnAzure, Procrastinate, DjangoCeleryBeat)
