"""What a task's context does on a worker: jobs and locks go to the ledger."""

import asyncio
from collections import Counter
from contextlib import suppress
from dataclasses import replace
from functools import partial

from tablecron.client.jobs import TenantJobs
from tablecron.engine import batches, jobs
from tablecron.errors import StorageError
from tablecron.ledger.codec import Unreadable
from tablecron.model.batches import BatchRecord
from tablecron.model.ids import digest
from tablecron.model.jobs import BatchRequest, Enqueued, JobRequest
from tablecron.model.locks import LockName
from tablecron.model.runs import BatchRef, Job, Progress
from tablecron.runtime.clock import monotonic
from tablecron.tasks.context import StopFlag
from tablecron.tasks.handles import Ended
from tablecron.tasks.signals import Fail
from tablecron.transitions.attempts import Start
from tablecron_worker.attempt.holds import Holds
from tablecron_worker.attempt.permits import Permits
from tablecron_worker.attempt.updates import Updates
from tablecron_worker.lock_polling import wait_for_lock
from tablecron_worker.runners.backend import until_stopped
from tablecron_worker.state import WorkerState


class WorkerBackend(TenantJobs):
    def __init__(
        self,
        worker: WorkerState,
        start: Start,
        permits: Permits,
        holds: Holds,
        stop: StopFlag,
        updates: Updates,
    ) -> None:
        super().__init__(worker.connection, start.key.tenant)
        self.connection = worker.connection
        self._deployment = worker.deployment
        self._updates = updates
        self._start = start
        self._permits = permits
        self._holds = holds
        self._stop = stop
        self._enqueued: Counter[str] = Counter()
        self._turns: dict[LockName, asyncio.Lock] = {}

    async def time_to_start(self) -> float | None:
        with suppress(StorageError, Unreadable, TimeoutError):  # The runner asks again.
            return self._holds.start_by - monotonic() if await self._holds.still_allow() else None
        return 0

    async def send(self, queue: str, text: str, hidden_for: int) -> None:
        if queue.startswith(f"{self._deployment.namespace.lower()}-"):
            raise Fail(f"the queue {queue} is in tablecron's own namespace")
        await self._deployment.home.storage.queue(queue).send(text, hidden_for=hidden_for)

    async def enqueue(self, request: JobRequest, unsent: jobs.Unsent | None = None) -> Enqueued:
        """The job's token comes from the run and the request, so every attempt arrives at the same run."""
        run, tenant = self._start.run, self._start.key.tenant
        batch = [request.job.batch.instance] if request.job.batch else []
        token = self._token(request.id or "", request.job.task, request.job.args, *batch)
        job = self._descendant(request.job)
        again = run.attempt > 1
        return await jobs.enqueue(
            self._deployment, tenant, replace(request, job=job), token, again=again, unsent=unsent
        )

    async def open_batch(self, request: BatchRequest) -> BatchRecord:
        start, token = self._start, self._token(request.id)
        then = request.then and self._descendant(request.then)
        request = replace(request, then=then)
        return await batches.open_batch(self._deployment, self._tenant, request, token, start.run.attempt)

    async def abandon_batch(self, ref: BatchRef, reason: str) -> None:
        """A block that the worker itself stopped stays open, for the next attempt to go on with."""
        if self._stop.told.is_set():
            entry = await self._deployment.entry(self._start.key)
            if entry and entry.state.run and not entry.state.run.cancelled:
                return
        await batches.abandon(self._deployment, self._tenant, ref, self._start.run.attempt, reason)

    async def wait_for_run(self, run_id: str, timeout: float | None) -> Ended:
        return await until_stopped(super().wait_for_run(run_id, timeout), self._stop, run_id)

    def report(self, progress: Progress | None, log: str) -> None:
        self._updates.report(progress, log)

    async def save_checkpoint(self, text: str) -> None:
        await self._updates.save_checkpoint(text)

    async def acquire(self, name: LockName, timeout: float | None) -> int:
        if name in self._permits.run_locks:
            return self._permits.run_locks[name]
        # The stored lock names the claim, so it cannot tell this run's own coroutines apart.
        turn = self._turns.setdefault(name, asyncio.Lock())
        take = partial(self._try, name, turn)
        return await wait_for_lock(take, name, timeout, self._stop, self._deployment.random)

    async def release(self, name: LockName) -> None:
        if name in self._permits.run_locks:
            return
        try:
            # A task that must stop does not wait on storage: its locks go once the attempt has ended.
            if not self._stop.told.is_set():
                await self._permits.release(name)
        finally:
            self._turns[name].release()

    def _descendant(self, job: Job) -> Job:
        start = self._start
        is_handler = start.job.handles_failure or start.job.task == start.run.on_any_failure
        return replace(job, trace=job.trace or start.job.trace, handles_failure=is_handler)

    def _token(self, *request: str) -> str:
        what = digest(*request)
        self._enqueued[what] += 1
        return digest(self._start.run.id, what, str(self._enqueued[what]))[:16]

    async def _try(self, name: LockName, turn: asyncio.Lock) -> int | None:
        if turn.locked():
            return None
        await turn.acquire()
        token = None
        try:
            token = await self._permits.acquire(name)
        except StorageError as error:
            self._deployment.outages.report("taking a lock", error)
        finally:
            if token is None:
                turn.release()
        return token
