"""A worker's runners: chooses one for each call, and replaces those that end or are retired."""

import asyncio
import logging
from collections.abc import Callable, Coroutine
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, Self

from tablecron.app import App
from tablecron.errors import TablecronError
from tablecron.loading import BrokenApp
from tablecron.model.locks import Requirement
from tablecron.model.runs import Job
from tablecron.runtime.retries import all_of, wait_for
from tablecron.tasks.results import CallResult
from tablecron.tasks.task import TaskSettings
from tablecron_worker.runners.base import Catalog, Runner, RunnerFailed
from tablecron_worker.runners.local import LocalRunner

log = logging.getLogger("tablecron.worker")

# After a crash, this many of its runs get a process each at one time, since each imports the whole app.
MOST_ALONE = 4
# A run that gets none within this long shares a runner again, where a crash costs it no attempt.
_WAIT_TO_BE_ALONE = 60.0
_LONGEST_START = 600.0
_LONGEST_PAUSE = 30.0


class RunnerPool:
    """`shared` makes a runner for many calls, and `single` one for a call that must be alone.

    It is open from the first `async with` until the last ends. `ready` is set while a shared runner is.
    """

    def __init__(
        self, shared: Callable[[], Runner], single: Callable[[], Runner] | None = None, size: int = 1
    ) -> None:
        self.ready = asyncio.Event()
        self.runners: list[Runner] = []
        self.is_replacing = True
        self.starts_if_broken = False  # For `dev`, where an edit can mend the app.
        self.failure: str | None = None  # Why the last runner did not start, if it did not.
        self.on_change: Callable[[], None] = lambda: None  # A replacement has started, or has failed anew.
        self._shared, self._single = shared, single
        self._first = [shared() for _ in range(size)]
        self.catalog = getattr(self._first[0], "catalog", Catalog())
        self._users = 0
        self._restarted = asyncio.Event()
        self._open: dict[Runner, None] = {}
        self._taken: dict[str, Runner] = {}
        self._alone = asyncio.Semaphore(max(MOST_ALONE, size))
        self._suspects: set[str] = set()
        self._background: dict[asyncio.Task[None], None] = {}

    async def __aenter__(self) -> Self:
        self._users += 1
        if self._users == 1:
            try:
                await all_of(map(self._add_first, self._first))
            except BaseException:
                await self.__aexit__()
                raise
        return self

    async def __aexit__(self, *raised: object) -> None:
        self._users -= 1
        if not self._users:
            self.runners.clear()
            for task in self._background:
                task.cancel()
            await asyncio.gather(*self._background, return_exceptions=True)
            await all_of(runner.close() for runner in self._open)

    @property
    def problem(self) -> str | None:
        """Why there is no runner at all, once one has failed to start."""
        return None if self.ready.is_set() else self.failure

    async def check(self, job: Job, tenant: str, *, isolated: bool = False) -> list[Requirement] | CallResult:
        """As `Runner.check`. A run whose arguments crash runner after runner must use up its attempts."""
        for _ in range(2):
            checked = await (await self._least_busy()).check(job, tenant)
            if not (isinstance(checked, CallResult) and checked.kind == "crashed"):
                return checked
        return replace(checked, kind="raised") if isolated and isinstance(checked, CallResult) else checked

    async def take(self, call_id: str, task: TaskSettings, *, isolated: bool = False) -> tuple[Runner, bool]:
        """A runner for one call, and whether a crash there counts as that call's. Always `release` it.

        An `isolated` run was in a runner that crashed. Raises `RunnerFailed`.
        """
        runner, counts = None, False
        if self._single and task.isolation:
            runner = await self._start_single(self._single)
        elif self._single and isolated and (counts := await self._may_be_alone(call_id)):
            with suppress(RunnerFailed):  # Some apps cannot be loaded twice, as when they listen on a port.
                runner = await self._start_single(self._single)
        runner = self._taken[call_id] = runner or await self._least_busy()
        runner.reserved.add(call_id)
        if runner not in self.runners:
            runner.retire()
            self._spawn(self._close_when_drained(runner))
        return runner, counts

    def has_one_ready(self, task: TaskSettings, *, isolated: bool) -> bool:
        """Whether `take` would return without waiting."""
        return not (task.isolation or isolated or all(runner.retired.is_set() for runner in self.runners))

    def release(self, call_id: str) -> None:
        if runner := self._taken.pop(call_id, None):
            runner.release(call_id)
        if call_id in self._suspects:
            self._suspects.remove(call_id)
            self._alone.release()

    def restart(self) -> None:
        """Replace every runner, so that the app is loaded again. Their runs may finish."""
        self._restarted.set()
        self._restarted, self.failure = asyncio.Event(), None
        for runner in self.runners:
            runner.retire()

    async def _least_busy(self) -> Runner:
        while not (fit := [runner for runner in self.runners if not runner.retired.is_set()]):
            self.ready.clear()
            await self.ready.wait()
        return min(fit, key=lambda runner: len(runner.reserved))

    async def _may_be_alone(self, call_id: str) -> bool:
        with suppress(TimeoutError):
            async with asyncio.timeout(_WAIT_TO_BE_ALONE):
                await self._alone.acquire()
                self._suspects.add(call_id)
        return call_id in self._suspects

    async def _start_single(self, single: Callable[[], Runner]) -> Runner:
        runner = single()
        try:
            async with asyncio.timeout(_LONGEST_START):
                await runner.open()
        except (TablecronError, TimeoutError) as error:
            raise RunnerFailed(str(error) or f"the app took over {_LONGEST_START:g} s to load") from None
        self._open[runner] = None
        return runner

    async def _add_first(self, runner: Runner) -> None:
        try:
            await self._add(runner)
        except BrokenApp:
            if not self.starts_if_broken:
                raise
            self._spawn(self._start_another())

    async def _add(self, runner: Runner) -> None:
        restarted = self._restarted
        await runner.open()
        if restarted.is_set():  # It may have loaded the code from before the change.
            runner.retire()
        self._open[runner] = None
        self.catalog, self.failure = runner.catalog, None
        self.runners.append(runner)
        self.ready.set()
        self._spawn(self._replace_when_retired(runner))

    async def _replace_when_retired(self, runner: Runner) -> None:
        await runner.retired.wait()
        self.runners.remove(runner)
        if not self.runners:
            self.ready.clear()
        self._spawn(self._close_when_drained(runner))
        await self._start_another()

    async def _start_another(self) -> None:
        pause = 0.5
        while self.is_replacing:
            restarted = self._restarted
            try:
                await self._add(self._shared())
                self.on_change()
                return
            except TablecronError as error:
                if str(error) != self.failure:
                    log.error("A runner process could not start, and will be tried again: %s", error)
                    self.failure = str(error)
                    self.on_change()
            await wait_for(restarted, pause := min(2 * pause, _LONGEST_PAUSE))

    async def _close_when_drained(self, runner: Runner) -> None:
        await runner.drained.wait()
        await runner.close()
        del self._open[runner]

    def _spawn(self, work: Coroutine[Any, Any, None]) -> None:
        task = asyncio.create_task(work)
        self._background[task] = None
        task.add_done_callback(self._background.pop)


def in_process(app: App, single: Callable[[], Runner] | None = None, **options: Any) -> RunnerPool:
    """One `LocalRunner`. Without `single`, a task that asks for its own process runs like any other."""
    return RunnerPool(partial(LocalRunner, app, **options), single)
