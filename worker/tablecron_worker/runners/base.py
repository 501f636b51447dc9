"""What a worker asks of a runner, whether that is a process of its own or a part of this one."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Protocol

from tablecron.client.connection import Connection
from tablecron.errors import TablecronError
from tablecron.model.locks import LockName, Requirement
from tablecron.model.runs import Job, Progress
from tablecron.tasks.handles import Jobs
from tablecron.tasks.invoke import Call
from tablecron.tasks.results import CallResult, StopReason
from tablecron.tasks.task import Pipeline, TaskSettings


class RunnerFailed(TablecronError):
    """A runner could not start, or has ended. The message says how."""


@dataclass(frozen=True, slots=True)
class Catalog:
    """What a worker must know of an app, with none of the app's code."""

    tasks: Mapping[str, TaskSettings] = field(default_factory=dict)
    pipelines: Mapping[str, Pipeline] = field(default_factory=dict)
    on_any_failure: str | None = None

    @property
    def names(self) -> tuple[str, ...]:
        return *self.tasks, *self.pipelines


class Services(Jobs, Protocol):
    """What the engine does for one attempt's context. Arguments and results must pickle."""

    connection: Connection  # For `ctx.client`, on any event loop.

    def report(self, progress: Progress | None, log: str) -> None:
        """The latest progress, if it is new, and what has been logged since the last report."""

    async def time_to_start(self) -> float | None:
        """For how many more seconds a late call may begin. None if a pause or a new limit holds the run."""

    async def save_checkpoint(self, text: str) -> None: ...

    async def acquire(self, name: LockName, timeout: float | None) -> int: ...

    async def release(self, name: LockName) -> None: ...

    async def send(self, queue: str, text: str, hidden_for: int) -> None: ...


class Runner(ABC):
    """A retired runner is given no more calls. It is `drained` once those that can end have ended."""

    catalog: Catalog
    can_be_killed = False

    def __init__(self) -> None:
        self.retired = asyncio.Event()
        self.drained = asyncio.Event()
        self.reserved: set[str] = set()  # The ids of the calls that it has, or is about to be given.
        self._stuck: set[str] = set()

    @abstractmethod
    async def open(self) -> None:
        """Load the app and enter its lifespans."""

    @abstractmethod
    async def close(self) -> None:
        """Leave the lifespans, and end whatever can be ended."""

    @abstractmethod
    async def check(self, job: Job, tenant: str) -> list[Requirement] | CallResult:
        """The run's lock and limits, or the result of calling it with these wrong arguments."""

    @abstractmethod
    async def call(self, call: Call, services: Services) -> CallResult: ...

    @abstractmethod
    def stop(self, call: Call, reason: StopReason) -> None:
        """Tell a call to stop."""

    @abstractmethod
    def set_deadline(self, call: Call, deadline: float | None) -> None:
        """The call must be dead by then, in the event loop's time, if that can be brought about."""

    @abstractmethod
    def give_up_on(self, call: Call) -> None:
        """The call was told to stop a while ago, and has not."""

    def release(self, call_id: str) -> None:
        self.reserved.discard(call_id)
        self._note_if_drained()

    def retire(self) -> None:
        self.retired.set()
        self._note_if_drained()

    def _note_if_drained(self) -> None:
        if self.retired.is_set() and self.reserved <= self._stuck:
            self.drained.set()
