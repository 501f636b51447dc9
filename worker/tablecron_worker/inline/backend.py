"""What stands behind a context when there is no storage: locks in this process, and jobs only noted."""

import itertools
import math
from functools import partial
from random import SystemRandom

from tablecron.client.connection import Connection
from tablecron.model.jobs import JobRequest
from tablecron.model.locks import LockName
from tablecron.model.runs import Progress
from tablecron.tasks.context import StopFlag
from tablecron.tasks.signals import Fail
from tablecron.tasks.unrun import UnrunJobs
from tablecron_worker.lock_polling import wait_for_lock


class LocalLocks:
    def __init__(self) -> None:
        self._holders: dict[LockName, object] = {}
        self._tokens = itertools.count(1)

    async def take(self, name: LockName, holder: object) -> int | None:
        if name in self._holders:
            return None
        self._holders[name] = holder
        return next(self._tokens)

    def release(self, holder: object, name: LockName | None = None) -> None:
        """Without a name, all that the holder has."""
        for held, by in list(self._holders.items()):
            if by is holder and name in (None, held):
                del self._holders[held]


class InlineBackend(UnrunJobs):
    def __init__(self, tenant: str, locks: LocalLocks, stop: StopFlag, connection: Connection) -> None:
        super().__init__()
        self.connection = connection
        self.progress: Progress | None = None
        self.enqueued: list[JobRequest] = []
        self._tenant = tenant
        self._locks = locks
        self._stop = stop
        self._for_the_run: dict[LockName, int] = {}

    async def lock_the_run(self, name: LockName) -> int:
        self._for_the_run[name] = await self.acquire(name, None)
        return self._for_the_run[name]

    @property
    def tenant(self) -> str:
        return self._tenant

    def note(self, request: JobRequest) -> None:
        self.enqueued.append(request)

    def report(self, progress: Progress | None, log: str) -> None:
        self.progress = progress or self.progress

    async def time_to_start(self) -> float | None:
        return math.inf

    async def save_checkpoint(self, text: str) -> None:
        """There is no later attempt to keep it for."""

    async def send(self, queue: str, text: str, hidden_for: int) -> None:
        raise Fail("the queue task needs a worker's storage, which exec lacks")

    async def acquire(self, name: LockName, timeout: float | None) -> int:
        if name in self._for_the_run:
            return self._for_the_run[name]
        take = partial(self._locks.take, name, self)
        return await wait_for_lock(take, name, timeout, self._stop, SystemRandom())

    async def release(self, name: LockName) -> None:
        if name not in self._for_the_run:
            self._locks.release(self, name)
