"""A runner process, as its node sees it. `child.py` is the other side."""

import asyncio
import logging
import math
import os
import pickle
import sys
from collections.abc import Coroutine
from contextlib import suppress
from functools import partial
from typing import Any, Protocol

import psutil

from tablecron.app import App
from tablecron.errors import TablecronError
from tablecron.model.locks import Requirement
from tablecron.model.runs import Job, Progress
from tablecron.runtime.clock import monotonic
from tablecron.settings import Settings
from tablecron.tasks.invoke import Call
from tablecron.tasks.results import CallResult, StopReason
from tablecron.tasks.threads import DaemonThreads
from tablecron_worker.runners.base import Runner, RunnerFailed, Services
from tablecron_worker.runners.channel import Channel, ChannelClosed
from tablecron_worker.runners.spawn import GuardedProcess
from tablecron_worker.runners.storage_relay import StorageRequest

log = logging.getLogger("tablecron.worker")

# A runner whose event loop is blocked for this long gets no more calls.
UNRESPONSIVE_AFTER = 10
# For the runner's exit handlers, such as an error tracker's last upload.
_TO_EXIT = 2.0
# After its exit, for what it said to be read. A fork of it may keep the socket open.
_TO_READ = 1.0
_TICK = 1.0

_off_loop = DaemonThreads().run


class AppLoader(Protocol):
    """Is pickled, and used inside the runner process."""

    def load(self) -> App: ...

    def opened(self) -> bool:
        """Called once the lifespans are open. True if the app's own logging prints the node's lines."""

    def log(self, record: dict[str, Any]) -> None:
        """Show one of the node's log records to the app's handlers."""


class ProcessRunner(Runner):
    """With `single`, it makes one call and ends, and a `def` task has its main thread."""

    can_be_killed = True

    def __init__(self, loader: AppLoader, settings: Settings, *, single: bool = False) -> None:
        super().__init__()
        self.prints_logs = False
        self._loader, self._settings, self._single = loader, settings, single
        self._calls: dict[str, tuple[Services, set[asyncio.Task[Any]]]] = {}
        self._runs = 0
        self._deadlines: dict[str, float] = {}
        self._guarded_until = math.inf
        self._killing = asyncio.Event()
        self._is_closing = False

    async def open(self) -> None:
        try:
            self._process = GuardedProcess()
            self._channel = Channel(*await asyncio.open_connection(sock=self._process.socket), self)
        except OSError as error:
            raise RunnerFailed(f"no process could be started for tasks: {error}") from None
        self._life = asyncio.create_task(self._live())
        order = sys.path, sys.argv, pickle.dumps(self._loader), self._settings, self._single
        try:
            self.catalog, self.prints_logs = await self._channel.request("open", *order)
        except ChannelClosed:
            raise RunnerFailed(f"the process that was loading the app {await self._kill()}") from None
        except BaseException:
            await self._kill()
            raise

    async def close(self) -> None:
        try:
            if not (self._is_closing or self._life.done()):
                self._is_closing = True
                await _off_loop(self._process.note_descendants)
                with suppress(ChannelClosed, TimeoutError):
                    async with asyncio.timeout(1 if self._stuck else max(self._settings.shutdown_grace, 5)):
                        await self._channel.request("close")
                    await asyncio.wait([self._life], timeout=1 if self._stuck else _TO_EXIT)
        finally:
            await self._kill()

    async def check(self, job: Job, tenant: str) -> list[Requirement] | CallResult:
        try:
            checked: list[Requirement] | CallResult = await self._channel.request("check", job, tenant)
        except ChannelClosed:
            return await self._crashed()
        return checked

    async def call(self, call: Call, services: Services) -> CallResult:
        self._calls[call.id], self._runs = (services, set()), self._runs + 1
        self._connection = services.connection
        if self._runs == self._settings.max_runs:
            self._replace(f"has made {self._runs:,} calls", logging.INFO)
        try:
            result: CallResult = await self._channel.request("call", call)
        except ChannelClosed:
            return await self._crashed()
        finally:
            for serving in self._calls.pop(call.id)[1]:
                serving.cancel()
        if self._single:
            await self.close()  # Under the claim, so that what the task left running ends with the attempt.
        self._check_memory()
        return result

    def stop(self, call: Call, reason: StopReason) -> None:
        if self._single and self.catalog.tasks[call.job.task].isolation:
            self._killing.set()
        else:
            self._channel.notify("stop", call, reason)

    def set_deadline(self, call: Call, deadline: float | None) -> None:
        if deadline is None:
            self._deadlines.pop(call.id, None)
        else:
            self._deadlines[call.id] = deadline
        # A later deadline can wait for the next tick, which saves waking the guard for every short run.
        if (deadline or math.inf) < self._guarded_until or self._guarded_until < monotonic() + 3 * _TICK:
            self._tell_guard()

    def give_up_on(self, call: Call) -> None:
        self._stuck.add(call.id)
        self.retire()

    def log(self, record: dict[str, Any]) -> None:
        self._channel.notify("log", record)

    async def on_serve(self, call_id: str, method: str, arguments: tuple[Any, ...]) -> Any:
        """A task's context asks the engine for something."""
        if call_id in self._calls:
            services, serving = self._calls[call_id]
            serving.add(task := asyncio.create_task(getattr(services, method)(*arguments)))
            await asyncio.wait([task])
            serving.discard(task)
            if not task.cancelled():
                return task.result()
        raise TablecronError("the attempt that this context belongs to has ended")

    def on_report(self, call_id: str, progress: Progress | None, log: str) -> None:
        if call_id in self._calls:
            self._calls[call_id][0].report(progress, log)

    async def on_storage(self, request: StorageRequest) -> Any:
        """For `ctx.client`. It names no call, since one request may serve several."""
        return await request.make(self._connection.opened())

    async def _live(self) -> str:
        """Until the runner ends or is killed. Returns how it ended, once all that it started is dead."""
        serving = asyncio.create_task(self._channel.serve())
        helpers = [asyncio.create_task(work) for work in (self._killing.wait(), self._watch(), self._ping())]
        try:
            await _off_loop(partial(self._process.start, os.getcwd()))
            exited = asyncio.create_task(_off_loop(self._process.wait))
            await asyncio.wait([serving, exited, helpers[0]], return_when="FIRST_COMPLETED")
            is_crash = not (self._is_closing or self._killing.is_set() or self._single)
            self.retire()
            if not self._killing.is_set():
                await asyncio.wait([serving, exited], timeout=_TO_READ)
        except OSError as error:
            return f"could not start: {error}"
        finally:
            await _uninterrupted(_off_loop(self._process.end))
            for task in (serving, *helpers):
                task.cancel()
        if is_crash and hasattr(self, "catalog"):
            log.error("A runner process %s; its runs start again, each in a process of its own", await exited)
        return await exited

    async def _kill(self) -> str:
        self._killing.set()
        await _uninterrupted(asyncio.wait([self._life]))
        return self._life.result()

    async def _crashed(self) -> CallResult:
        how = await asyncio.shield(self._life)
        return CallResult("raised" if self._single else "crashed", f"its process {how}", heard_stop=True)

    async def _watch(self) -> None:
        while True:
            await asyncio.sleep(_TICK)
            self._tell_guard()
            if self._calls:
                self._check_memory()
                await _off_loop(self._process.note_descendants)

    async def _ping(self) -> None:
        while not self._single:
            await asyncio.sleep(_TICK)
            if not (self._channel.waiting and hasattr(self, "catalog")):
                continue
            reply, waited = asyncio.create_task(self._channel.request("ping")), 0.0
            reply.add_done_callback(lambda reply: reply.cancelled() or reply.exception())
            while not (await asyncio.wait([reply], timeout=_TICK))[0]:
                if (waited := waited + _TICK) >= UNRESPONSIVE_AFTER:
                    self._replace(f"has had its event loop blocked for {UNRESPONSIVE_AFTER} s")
                    if self._stuck:  # Its other calls cannot end either, so nothing is gained by waiting.
                        self._killing.set()

    def _check_memory(self) -> None:
        if (most := self._settings.max_memory) and self._process.process and not self._single:
            with suppress(psutil.Error):
                if (used := self._process.process.memory_info().rss) > most:
                    self._replace(f"uses {used / 1e6:,.0f} MB", logging.INFO)

    def _replace(self, because: str, level: int = logging.WARNING) -> None:
        if not (self.retired.is_set() or self._single):
            log.log(level, "A runner process %s, and is replaced; its runs may finish", because)
            self.retire()

    def _tell_guard(self) -> None:
        if (deadline := min(self._deadlines.values(), default=math.inf)) != self._guarded_until:
            self._guarded_until = deadline
            try:
                self._process.set_deadline(deadline)
            except OSError:  # No task may run unguarded.
                self._killing.set()


async def _uninterrupted(work: Coroutine[Any, Any, object]) -> None:
    """Finish the work however often the caller is cancelled, and only then let that through."""
    task, cancelled = asyncio.create_task(work), None
    while not task.done():
        try:
            await asyncio.wait([task])
        except asyncio.CancelledError as error:
            cancelled = error
    task.result()
    if cancelled:
        raise cancelled
