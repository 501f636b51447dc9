"""Runs tasks in this process: inside a runner process, an embedded node, `exec` or the test kit."""

import asyncio
import contextvars
import inspect
import os
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Protocol

from tablecron.app import App
from tablecron.errors import ScheduleError
from tablecron.model.locks import Requirement
from tablecron.model.runs import Job
from tablecron.runtime.tracing import attempt_span
from tablecron.tasks import results
from tablecron.tasks.context import StopFlag
from tablecron.tasks.invoke import Call, invoke
from tablecron.tasks.logs import capturing
from tablecron.tasks.results import CallResult, StopReason
from tablecron.tasks.task import Task
from tablecron.tasks.threads import DaemonThreads, Threads, on_loop
from tablecron_worker.runners.backend import TaskBackend
from tablecron_worker.runners.base import Catalog, Runner, Services
from tablecron_worker.runners.start_check import StartCheck


class Watchdog(Protocol):
    """Lets a test stand in for the guard of a runner process. Deadlines are in the event loop's time."""

    def watch(self, call_id: str, deadline: float) -> None: ...

    def forget(self, call_id: str) -> None: ...

    def stuck(self) -> None: ...


@dataclass(slots=True)
class _Running:
    start: StartCheck
    flag: StopFlag = field(default_factory=StopFlag)
    reason: StopReason | None = None
    coroutine: asyncio.Task[CallResult] | None = None

    def cancel(self) -> None:
        if self.coroutine:
            self.flag.heard = True
            self.coroutine.cancel()


class LocalRunner(Runner):
    """It cannot end a thread, so a stuck task keeps its claim and its slot until it returns.

    Lifespans, async hooks and `async def` tasks run on `loop`, by default the one that opens the runner.
    """

    def __init__(
        self,
        app: App,
        *,
        threads: Threads | None = None,
        loop: asyncio.AbstractEventLoop | None = None,
        watchdog: Watchdog | None = None,
    ) -> None:
        super().__init__()
        app.check()
        self.catalog = Catalog(app.tasks, app.pipelines, app.failure_handler)
        self._app = app
        self._threads = threads or DaemonThreads()
        self._given_loop = loop
        self._watchdog = watchdog
        self._running: dict[str, _Running] = {}
        self._closing: Future[None] = Future()

    async def open(self) -> None:
        self._loop = self._given_loop or asyncio.get_running_loop()
        opened: Future[None] = Future()
        self._lifespans = asyncio.create_task(on_loop(self._loop, self._keep_open(opened)))
        try:
            await asyncio.wait([asyncio.wrap_future(opened), self._lifespans], return_when="FIRST_COMPLETED")
        except asyncio.CancelledError:
            self._closing.set_result(None)
            self._lifespans.cancel()
            raise
        if self._lifespans.done():
            self._lifespans.result()

    async def close(self) -> None:
        if not self._closing.done():
            self._closing.set_result(None)
            await self._lifespans

    async def check(self, job: Job, tenant: str) -> list[Requirement] | CallResult:
        if not (task := self._app.tasks.get(job.task)):
            return results.unknown_task(job.task, self.catalog.names)
        try:
            return task.overridden_by(job).requirements(job, tenant, self._app.limits)
        except ScheduleError as error:
            return results.refused(error)

    async def call(self, call: Call, services: Services) -> CallResult:
        if not (
            task := self._app.tasks.get(call.job.task)
        ):  # The code changed since another runner loaded it.
            return results.unknown_task(call.job.task, self.catalog.names)
        running = self._running[call.id] = _Running(StartCheck(call.start_by, services))
        backend = TaskBackend(services, self._threads, self._loop, running.flag)
        work = self._invoke(task, call, backend, running)
        # A `def` task stays off the tasks' loop if it can, so that a coroutine which blocks cannot delay it.
        is_plain = not task.is_async and all(map(_is_plain, self._app.run_hooks))
        loop = asyncio.get_running_loop() if is_plain else self._loop
        if loop is not asyncio.get_running_loop():
            running.start.ask_ahead()
        try:
            return await asyncio.create_task(on_loop(loop, work), context=self._context.copy())
        finally:
            del self._running[call.id]
            running.start.close()
            backend.reporter.close()

    def stop(self, call: Call, reason: StopReason) -> None:
        if running := self._running.get(call.id):
            running.reason = reason
            running.flag.told.set()
            self._loop.call_soon_threadsafe(running.cancel)

    def set_deadline(self, call: Call, deadline: float | None) -> None:
        if self._watchdog:
            self._watchdog.forget(call.id) if deadline is None else self._watchdog.watch(call.id, deadline)

    def give_up_on(self, call: Call) -> None:
        if self._watchdog:
            self._watchdog.stuck()

    async def _keep_open(self, opened: Future[None]) -> None:
        """One coroutine enters and leaves the lifespans, as some libraries require."""
        async with self._app.resources() as self._resources:
            self._context = contextvars.copy_context()  # Tasks see the variables that lifespans set.
            opened.set_result(None)
            closing = asyncio.wrap_future(self._closing)
            try:
                await asyncio.shield(closing)
            except asyncio.CancelledError:
                if self._given_loop is None:
                    raise
                while not closing.done():  # A task has cancelled everything on its loop.
                    with suppress(asyncio.CancelledError):
                        await asyncio.shield(closing)

    async def _invoke(self, task: Task, call: Call, backend: TaskBackend, running: _Running) -> CallResult:
        if not await running.start.passes(running.flag):
            return CallResult("held")
        if running.flag.check():
            return CallResult("raised", "it was stopped before it began", heard_stop=True)
        running.coroutine, pid = asyncio.current_task() if task.is_async else None, os.getpid()
        for stored in (call.job.args, call.checkpoint, *call.results.values()):
            backend.reporter.hide_secrets_of(stored)
        capture = None if task.keep_logs == "none" else backend.reporter.log
        with attempt_span(call.names, call.job.trace) as fail, capturing(capture):
            result = await invoke(
                task, self._app.run_hooks, call, self._resources, backend, running.flag, self._app.tasks
            )
            running.coroutine = None
            if os.getpid() != pid:  # A child that the task forked must not go on to run its neighbours.
                os._exit(result.kind != "returned")
            if running.reason and (running.flag.heard or running.reason == "timeout"):
                fail(f"stopped: {running.reason}", running.reason)
            elif result.kind in ("raised", "fail"):
                fail("the task failed", result.error_type or "_OTHER")
        return replace(result, heard_stop=running.flag.heard)


def _is_plain(hook: object) -> bool:
    """A hook that is async only for `async def` tasks says so with `needs_no_loop`."""
    return hasattr(hook, "needs_no_loop") or inspect.isgeneratorfunction(getattr(hook, "__wrapped__", None))
