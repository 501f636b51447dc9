"""One attempt, from its claim to its result: read the row, take permits, run the task, complete."""

import asyncio
import logging
import math
from collections.abc import Coroutine, Mapping
from contextlib import closing
from dataclasses import replace
from datetime import timedelta
from typing import Any, TypeVar

from tablecron.engine.large_values import MissingValue, load_args
from tablecron.engine.step_results import load_results
from tablecron.engine.transactions import after_commit
from tablecron.errors import ScheduleError, StorageError
from tablecron.ledger.codec import Unreadable
from tablecron.model.locks import Requirement, Waiter
from tablecron.model.runs import AttemptResult, Job, Step, StepRun
from tablecron.model.values import MAX_ERROR, MAX_ID, clipped
from tablecron.recurrence import parse_zone
from tablecron.runtime.clock import monotonic
from tablecron.storage.base import Rejected, Unavailable
from tablecron.tasks import results
from tablecron.tasks.context import StopFlag
from tablecron.tasks.invoke import Call
from tablecron.tasks.results import CallResult, StopReason
from tablecron.tasks.task import Pipeline, TaskSettings
from tablecron.transitions import attempts
from tablecron.transitions.attempts import Start, Wait
from tablecron.transitions.endings import follow_up
from tablecron.transitions.giving_up import give_up_time
from tablecron.transitions.steps import job_for
from tablecron_worker.attempt import large_results
from tablecron_worker.attempt.backend import WorkerBackend
from tablecron_worker.attempt.execution import Execution
from tablecron_worker.attempt.holds import Holds
from tablecron_worker.attempt.keeper import ClaimKeeper
from tablecron_worker.attempt.permits import Permits
from tablecron_worker.attempt.updates import Updates, load_checkpoint
from tablecron_worker.runners.base import RunnerFailed
from tablecron_worker.state import WorkerState

log = logging.getLogger("tablecron.worker")

T = TypeVar("T")

# Long enough for a deploy to bring a worker that knows a new task, or a new argument.
UNKNOWN_TASK_TIMEOUT = timedelta(minutes=15)
_FRESH_TRIES = 4


class _Draining(Exception):
    """The worker began to drain, or lost the claim, while the run waited for a runner."""


class _Held(Exception):
    """A pause, or another limit of its tenant's, came while the run was on its way to a runner."""


class Attempt:
    def __init__(self, worker: WorkerState, keeper: ClaimKeeper) -> None:
        self.execution: Execution | None = None
        self._worker = worker
        self._keeper = keeper
        self._permits: Permits | None = None
        self._waiter: Waiter | None = None
        self._holds: Holds | None = None
        self._why: Wait | None = None
        self._called: Start | None = None
        self._updates: Updates | None = None
        self._ends_with_age = False  # Its timeout was cut short by `give_up_after`.
        self._loaded: Job | None = None

    async def run(self, *, has_slot: bool) -> None:
        """Returns once the claim has ended."""
        try:
            # The claim may have been slow, and have landed after a mover looked for claims.
            fence = self._worker.deployment.fence
            if not has_slot or await fence.is_closed(self._keeper.key.tenant):
                await self._wait(None)
            elif start := await self._keeper.apply(attempts.confirm):
                self._holds = holds = Holds(self._worker.deployment, self._keeper, start)
                await holds.read()
                if not await holds.skips():
                    await (self._wait(holds.pause) if holds.pause else self._start(start, holds))
        except (_Draining, _Held):
            await self._wait(None)
        except (StorageError, Unreadable, TimeoutError) as error:
            if self._called:
                raise
            self._worker.deployment.outages.report("starting a run", error)
            # Its task was never called, so this must not count as an attempt.
            await self._wait(Wait("storage", clipped(str(error), MAX_ID) or "no reply"))

    async def after_commit(self) -> bool:
        """The writes that need no slot. False if a wake message may not have been sent."""
        done = [await after_commit(self._worker.deployment, committed) for committed in self._keeper.commits]
        if self._permits:
            await self._permits.leave(self._waiter, self._keeper.entry)
        if self._holds:
            await self._holds.look_again(self._why)
        return all(done)

    async def abandon(self, seconds: int) -> bool:
        """End a task that has outlasted a drain. True if it cannot be, and is left to the next worker."""
        if not ((execution := self.execution) and execution.reason and self._called):
            return False
        call, task, runner = execution.call, execution.task, execution.runner
        log.warning("Run %s of %s has not returned, and ends with its process", call.run_id, task.name)
        if runner.can_be_killed:
            runner.give_up_on(call)
            return False
        execution.abandon(seconds)
        result = self._result(execution.reason, self._called, task)
        await self._keeper.apply(attempts.leave, task=task.name, result=result, seconds=seconds)
        return True

    async def _start(self, start: Start, holds: Holds) -> None:
        catalog, job, keeper = self._worker.runners.catalog, start.job, self._keeper
        try:
            if start.run.steps:
                await self._open(start, job, start.run.steps)
            elif pipeline := catalog.pipelines.get(job.task):
                await self._open_pipeline(start, pipeline, pipeline.job_for(job))
            elif task := catalog.tasks.get(job.task):
                task = task.overridden_by(job)
                try:
                    await self._run_task(start, task, holds)
                except MissingValue as error:
                    await self._complete(CallResult("fail", str(error)), start, task)
            else:
                await self._wait_for_deploy(start, results.unknown_task(job.task, catalog.names))
        except Rejected as error:  # It would be rejected every time, and the run lost for ever.
            failed = AttemptResult("failed", clipped(f"storage refused to record it: {error}", MAX_ERROR))
            await keeper.insist(attempts.complete, task=job.task, result=failed)

    async def _open_pipeline(self, start: Start, pipeline: Pipeline, job: Job) -> None:
        try:
            if setting := pipeline.needs_format_2:
                await self._worker.deployment.require_format(2, f"a pipeline's {setting}")
        except ScheduleError as error:
            failed = AttemptResult("failed", str(error))
            failed = replace(failed, follow_up=follow_up(job, failed))
            await self._keeper.insist(attempts.complete, task=job.task, result=failed)
        else:
            await self._open(start, job, pipeline.steps)

    async def _open(self, start: Start, job: Job, steps: Mapping[str, Step]) -> None:
        """The first release would free a pipeline's lock, so in format 1 each step takes it instead."""
        permits = self._permits_for(start)
        is_locked = job.lock and self._worker.deployment.layout.format >= 2
        if why := await permits.enter(await self._lock_of(start, job, steps) if is_locked else []):
            await self._wait(why)
            return
        lock = permits.hand_over()  # First, since a write that seems to fail may have landed.
        if not await self._keeper.apply(attempts.open_pipeline, job=job, steps=steps, lock=lock) and lock:
            permits.take_back(lock)

    async def _lock_of(self, start: Start, job: Job, steps: Mapping[str, Step]) -> list[Requirement]:
        """As the first step that can name it would. If none can, each step fails and says why."""
        for step in steps:
            needs = await self._in_time(self._worker.runners.check(job_for(job, step), start.key.tenant))
            if not isinstance(needs, CallResult):
                return [need for need in needs if need.name.kind == "lock"]
        return []

    def _permits_for(self, start: Start) -> Permits:
        worker = self._worker
        self._permits = Permits(
            worker.deployment, worker.locks, start, self._keeper.request.token, worker.name
        )
        return self._permits

    async def _run_task(self, start: Start, task: TaskSettings, holds: Holds) -> None:
        worker, keeper, run = self._worker, self._keeper, start.run
        permits = self._permits_for(start)
        if (give_up_at := give_up_time(run, task.give_up_after)) != run.give_up_at:
            run.give_up_at = give_up_at
            await keeper.apply(attempts.set_give_up_time, at=give_up_at)
        needs: list[Requirement] | CallResult = []
        # Wrong arguments must not wait in line first.
        if task.lock or task.concurrency or task.rate or task.limits:
            needs = await self._in_time(
                worker.runners.check(await self._job(start), start.key.tenant, isolated=run.isolated)
            )
        if isinstance(needs, CallResult):
            await self._complete(needs, start, task)
            return
        needs = [*needs, *holds.requirements]
        if run.counted_attempts >= task.max_attempts or self._time_left(start) <= 0:
            await permits.inherit(needs)
            failed = AttemptResult("failed", f"no attempts are left, and the last ended so: {run.error}")
            if run.counted_attempts < task.max_attempts:
                failed = AttemptResult("failed", results.too_old(task, run.error).text)
            await keeper.insist(
                attempts.give_up, task=task.name, result=results.final(failed, task, start.job)
            )
        elif (why := await permits.enter(needs)) or worker.draining.is_set():
            await self._wait(why)
        elif result := await self._execute(start, task, permits, holds):
            permits.free_early()
            await self._complete(result, start, task)

    async def _execute(
        self, start: Start, task: TaskSettings, permits: Permits, holds: Holds
    ) -> CallResult | StopReason | None:
        """None if the claim was lost before the task could start."""
        call = _call_for(start, await self._job(start), self._keeper.request.token, permits.token)
        worker, flag = self._worker, StopFlag()
        if isinstance(start.run, StepRun) and start.run.results != {}:
            loading = load_results(worker.deployment, start.key, start.run)
            call = replace(call, results=await self._in_time(loading))
        if start.run.checkpoint:
            call = replace(call, checkpoint=await self._in_time(load_checkpoint(worker.deployment, start)))
        try:
            taking = worker.runners.take(call.id, task, isolated=start.run.isolated)
            is_ready = worker.runners.has_one_ready(task, isolated=start.run.isolated)
            runner, counts = await (taking if is_ready else self._in_time(taking))
            if not await self._may_start(holds):
                return None
            call = replace(call, start_by=holds.start_by)
            self._called, grace = start, max(worker.settings.shutdown_grace, 1)
            if (left := self._time_left(start)) < (math.inf if task.timeout == "never" else task.timeout):
                task, self._ends_with_age = replace(task, timeout=left), True
            self.execution = Execution(task, call, runner, flag, grace, self._keeper)
            self._updates = Updates(worker.deployment, start, self.execution.update)
            with closing(self._updates):
                backend = WorkerBackend(worker, start, permits, holds, flag, self._updates)
                result = await self.execution.run(backend)
            if isinstance(result, CallResult) and result.kind == "held":
                self._called = None
                raise _Held
        except RunnerFailed as error:
            return results.raised(error)
        finally:
            self.execution = None
            worker.runners.release(call.id)
        is_its_crash = counts and isinstance(result, CallResult) and result.kind == "crashed"
        return replace(result, kind="raised") if is_its_crash and isinstance(result, CallResult) else result

    def _time_left(self, start: Start) -> float:
        """Seconds until the run gives up."""
        at = start.run.give_up_at
        return (at - self._worker.deployment.clock.now()).total_seconds() if at else math.inf

    async def _job(self, start: Start) -> Job:
        """The job with its large arguments, which only a runner needs."""
        if start.job.has_blobs and not self._loaded:
            self._loaded = await self._in_time(load_args(self._worker.deployment, start.job))
        return self._loaded or start.job

    async def _in_time(self, work: Coroutine[Any, Any, T]) -> T:
        """Keep the claim while waiting for a blob, or for a runner, which may have to load the app first."""
        waiting = asyncio.create_task(work)
        try:
            while not (await asyncio.wait([waiting], timeout=0.25))[0]:
                if self._worker.draining.is_set() or not await self._claim_is_fresh():
                    raise _Draining
        finally:
            if waiting.cancel():
                await asyncio.wait([waiting])
        return waiting.result()

    async def _may_start(self, holds: Holds) -> bool:
        """False if the claim has gone. Both it and what the worker knows of pauses must be fresh at once."""
        for _ in range(_FRESH_TRIES):
            if not await self._claim_is_fresh():
                return False
            if holds.is_fresh:
                return True
            if not await holds.still_allow():
                raise _Held
        raise Unavailable("storage is too slow to tell whether the run has been paused")

    async def _claim_is_fresh(self) -> bool:
        """Getting here may have taken long, and a task starts only with most of a claim ahead of it."""
        while monotonic() >= self._keeper.renew_at:
            if not (await self._keeper.renew()).result:
                return False
        return True

    async def _complete(self, result: CallResult | StopReason, start: Start, task: TaskSettings) -> None:
        if isinstance(result, CallResult):
            result = await large_results.stored(self._worker.deployment, self._keeper, task.name, result)
        if isinstance(result, CallResult) and result.kind == "unknown":
            await self._wait_for_deploy(start, result, task)
        else:
            await self._keeper.insist(
                attempts.complete, task=task.name, result=self._result(result, start, task)
            )

    def _result(self, result: CallResult | StopReason, start: Start, task: TaskSettings) -> AttemptResult:
        jitter = self._worker.deployment.random.random()
        if result == "timeout" and self._ends_with_age:
            result = results.too_old(task, None)
        ended = results.attempt_result(result, task, start.job, start.run.counted_attempts, jitter)
        ended = self._updates.added_to(ended, task) if self._updates else ended
        return replace(ended, args=start.row_args)

    async def _wait(self, why: Wait | None) -> None:
        since, self._why = await self._keeper.insist(attempts.wait, why=why), why
        if why:
            self._worker.deployment.waits[why.reason] += 1
        self._waiter = Waiter(self._keeper.key, since) if since and why else None
        if why and why.until:
            self._worker.last_booking = max(why.until, self._worker.last_booking or why.until)

    async def _wait_for_deploy(
        self, start: Start, unknown: CallResult, task: TaskSettings | None = None
    ) -> None:
        """In a rolling deploy, a newer worker may know the task or the argument that this one does not."""
        name, run = start.job.task, start.run
        remedy = f"correct {'Args' if task else 'Task'}" if run.job is None else "cancel this run"
        problem = f"{unknown.text}; {remedy}, or deploy the task."
        since = run.waiting_since if run.waiting_for == "task" else None
        if since and self._worker.deployment.clock.now() - since >= UNKNOWN_TASK_TIMEOUT:
            failed = AttemptResult("failed", problem, args=start.row_args)
            failed = (
                results.final(failed, task, start.job)
                if task
                else replace(failed, follow_up=follow_up(start.job, failed))
            )
            await self._keeper.insist(attempts.give_up, task=name, result=failed, problem=problem)
        else:
            await self._wait(Wait("task", name, problem=problem))


def _call_for(start: Start, job: Job, claim: str, token: int | None) -> Call:
    key, run, zone = start.key, start.run, parse_zone(start.timezone)
    return Call(
        claim=claim,
        job=job,
        tenant=key.tenant,
        schedule_id=key.id if run.of_schedule else None,
        job_id=None if run.of_schedule else key.id,
        run_id=run.id,
        attempt=run.attempt,
        scheduled_for=run.scheduled_for.astimezone(zone),
        last_success_for=start.last_success_for and start.last_success_for.astimezone(zone),
        lock_token=token,
    )
