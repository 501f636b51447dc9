"""The answers for what has not ended: it is running, or something stands in its way."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime, tzinfo

from tablecron.admin.leases import Lease, unheld
from tablecron.admin.queues import list_queues
from tablecron.admin.ranges import first_rows
from tablecron.admin.why.answers import PUNCTUAL, Answer, local, punctuality
from tablecron.admin.workers import NodeInfo, serving
from tablecron.engine.controls import Rules
from tablecron.engine.deployment import Deployment
from tablecron.ledger import keys
from tablecron.ledger.table import readable
from tablecron.model.ids import Key
from tablecron.model.locks import Lock, LockName
from tablecron.model.runs import Run
from tablecron.model.states import BatchState, State
from tablecron.model.values import shown, suggestion
from tablecron.storage.base import MAX_WRITES
from tablecron.text import sentence, span
from tablecron.transitions.claims import claim_ends
from tablecron.transitions.pipelines import undo_id
from tablecron.transitions.steps import child_key, step_id
from tablecron.transitions.transaction import LedgerEntry

_MOST_HOLDERS_TOLD = 3
_MOVING = Answer(
    "moving",
    "Its tenant is moving to another account, and its runs wait until then. If the move was cut short,"
    " run `tablecron tenants move` again.",
)


@dataclass(frozen=True, slots=True)
class LiveState:
    """The live nodes and leases, which explain a run that has not ended. `task` is the schedule's."""

    deployment: Deployment
    now: datetime
    zone: tzinfo
    nodes: Sequence[NodeInfo]
    leases: Sequence[Lease]
    task: str | None
    only_tenant: str | None  # If set, the answer is for this tenant, and names no other.
    rules: Rules
    is_moving: bool = False

    def pause(self, queue: str, task: str | None) -> Answer | None:
        if not (paused := self.rules.paused(queue, task)):
            return _MOVING if self.is_moving else None
        if since := self.rules.tenant.paused_at:
            return Answer(
                "paused",
                f"Its tenant has been paused since {local(since, self.zone)}:"
                " until it is resumed, its jobs wait and its occurrences are skipped.",
            )
        return Answer("paused", f"An operator has paused {paused}, whose runs wait until it is resumed.")

    def no_worker(self, queue: str, task: str | None) -> Answer | None:
        workers = serving(self.nodes, queue)
        if not workers:
            return Answer(
                "no_worker",
                f"No live worker serves the queue {queue}; start `tablecron worker --queue {queue}`.",
            )
        if all(worker.problem for worker in workers):
            return Answer(
                "no_worker",
                sentence(f"No worker of the queue {queue} can start a runner: {workers[0].problem}"),
            )
        known = {name for worker in workers for name in worker.tasks}
        if task and task not in known:
            hint = suggestion(task, known)
            return Answer(
                "unknown_task", sentence(f"No worker of the queue {queue} knows the task {shown(task)}{hint}")
            )
        return None

    def no_leader(self) -> Answer | None:
        free = [lease.name for lease in unheld(self.leases)]
        if not free:
            return None
        return Answer(
            "no_leader",
            f"There is no leader (nobody holds the lease {', '.join(free)}) to read edited rows and queue"
            " what comes due; start `tablecron serve` or `tablecron scheduler`.",
        )

    def warnings(self, queue: str, task: str | None) -> list[str]:
        answers = self.pause(queue, task), self.no_worker(queue, task), self.no_leader()
        return [answer.text for answer in answers if answer]

    async def unclaimed(self, queue: str, task: str | None, due: datetime) -> Answer:
        """Why no worker has taken what is due."""
        leaderless = self.no_leader()
        answer = self.pause(queue, task) or self.no_worker(queue, task)
        answer = answer or await self._backlog(queue, due) or leaderless
        if answer is None:
            answer = Answer("due", "It is due, and a worker should take it within seconds.").noting(
                "If its wake message was lost, the leader sends another at its next sweep."
            )
        overdue = f"It has been due for {span((self.now - due).total_seconds())}."
        return answer.noting(overdue, leaderless.text if leaderless and answer is not leaderless else None)

    async def of_run(self, entry: LedgerEntry) -> Answer:
        state, run = entry.state, entry.state.run
        assert run is not None
        task = run.job.task if run.job else self.task
        if state.claim:
            answer = self._claimed(entry, run, task)
        elif run.ready_at is None:
            steps = ", ".join(f"{name} {step.status.replace('_', ' ')}" for name, step in run.steps.items())
            is_undoing = any(step.status == "undoing" for step in run.steps.values())
            doing = "undoing its steps" if is_undoing else "running"
            answer = Answer("running", f"Its pipeline is {doing}: {steps}.")
            answer = answer.noting("Its steps will then be done again." if run.retry_after_undo else None)
            answer = answer.noting(*await self._of_steps(state.key, run), *self.warnings(state.queue, None))
        elif (self.now - run.ready_at).total_seconds() > PUNCTUAL or not (run.attempt or run.waiting_for):
            answer = await self._ready(state.queue, task, run.ready_at)
        else:
            answer = await self._wait_reason(entry, run)
            woken = "It is woken when its turn comes." if run.line else None
            answer = answer.noting(woken, f"It will be looked at again by {local(run.ready_at, self.zone)}.")
            if (missing := self.no_worker(state.queue, task)) and missing.cause != answer.cause:
                answer = answer.noting(missing.text)
        if run.progress:
            answer = answer.noting(sentence(f"Its progress is {run.progress}"))
        if run.checkpoint:
            answer = answer.noting("It has saved a checkpoint, with which any further attempt starts.")
        if run.give_up_at:
            answer = answer.noting(f"Its give_up_after ends at {local(run.give_up_at, self.zone)}.")
        return replace(answer.noting("It has been asked to stop." if run.cancelled else None), run_id=run.id)

    async def _of_steps(self, key: Key, run: Run) -> list[str]:
        """What each step or undo that has started is doing, or waits for."""
        started = {}
        for name, step in run.steps.items():
            if step.status == "started":
                started[f"Step {name}"] = step_id(key, run, name)
            elif step.status == "undoing":
                started[f"Undo {step.undo}"] = undo_id(key, run, name)
        notes = []
        for label, run_id in started.items():
            if (entry := await self.deployment.entry(child_key(key, run_id))) and entry.state.run:
                answer = await self.of_run(entry)
                notes.append(" ".join([f"{label}:", answer.text, *answer.notes]))
        return notes

    async def _ready(self, queue: str, task: str | None, at: datetime) -> Answer:
        if at <= self.now:
            return await self.unclaimed(queue, task, at)
        return self.ahead(queue, task, at)

    def ahead(self, queue: str, task: str | None, at: datetime) -> Answer:
        text = (
            f"It is still ahead: due at {local(at, self.zone)}, in {span((at - self.now).total_seconds())}."
        )
        return Answer("ahead", text).noting(*self.warnings(queue, task))

    def _claimed(self, entry: LedgerEntry, run: Run, task: str | None) -> Answer:
        claim, now = entry.state.claim, self.deployment.clock.service_now()
        assert claim is not None
        if (ends := claim_ends(claim, entry.written_at or now)) < now:
            return Answer(
                "lost",
                f"Its worker, {claim.worker}, fell silent during attempt {run.attempt}, and its claim ended"
                f" at {local(ends, self.zone)}. The next worker that has room takes it over.",
            ).noting(*self.warnings(entry.state.queue, task))
        began = run.began_at or claim.started_at
        return Answer(
            "running",
            f"It is running on {claim.worker}: attempt {run.attempt},"
            f" for {span((self.now - claim.started_at).total_seconds())} so far.",
        ).noting(
            f"It started {punctuality(began, run.due_at or run.scheduled_for)}, at {local(began, self.zone)}."
        )

    async def _wait_reason(self, entry: LedgerEntry, run: Run) -> Answer:
        on, tenant = run.waiting_on or "", entry.state.key.tenant
        match run.waiting_for:
            case "task":
                answer = Answer(
                    "unknown_task", entry.state.problem or f"Its worker knows no task {shown(on)}."
                )
            case "storage":
                answer = Answer("retrying", f"Its worker could not start it, and will try again: {on}")
            case "batch":
                answer = Answer("batch", _batch_text(entry.state, on))
            case "turn":
                answer = Answer("turn", "It waits its turn behind another run of its schedule.")
            case "rate":
                answer = Answer("limit", "It waits for its task's rate limit.")
            case "limit" if run.line:
                answer = Answer("limit", f"It waits for a slot under the limit {shown(on)}.")
                answer = answer.noting(*await self._holders(run.line))
            case "limit":
                answer = Answer("limit", f"It waits for the rate of the limit {shown(on)}.")
            case "tenant":
                own = self.rules.tenant
                limits = [
                    own.concurrency and f"concurrency {own.concurrency}",
                    own.rate and f"rate {own.rate}",
                ]
                told = ", ".join(limit for limit in limits if limit) or "since lifted"
                answer = Answer("limit", f"It waits under its tenant's limits ({told}).")
                answer = answer.noting(*await self._holders(own.lock))
            case "paused":
                answer = self.pause(entry.state.queue, run.job.task if run.job else self.task) or Answer(
                    "paused", f"It was held back while {on} was paused; resuming that again starts it now."
                )
            case "concurrency":
                answer = Answer("limit", f"It waits for a slot under the concurrency limit of {shown(on)}.")
                answer = answer.noting(*await self._holders(LockName(on, None, "concurrency")))
            case "lock":
                names = [run.line] if run.line else [LockName(on, tenant), LockName(on)]
                holders = next(filter(None, [await self._holders(name) for name in names]), [])
                answer = Answer("lock", f"It waits for the lock {shown(on)}.").noting(*holders)
            case None:
                return Answer("retrying", f"It is retrying: attempt {run.attempt + 1} is next.")
        since = run.waiting_since
        return answer.noting(f"It has waited since {local(since, self.zone)}." if since else None)

    async def _holders(self, name: LockName) -> list[str]:
        found = await first_rows(
            self.deployment.account_of_lock(name), keys.under(*keys.lock(name)), MAX_WRITES
        )
        permits = [permit for row in found.rows if (lock := readable(Lock, row)) for permit in lock.permits]
        return [
            f"Held by {shown(permit.key.id)} of the tenant {shown(permit.key.tenant)} (run {permit.run_id})"
            f" on {permit.worker}, since {local(permit.since, self.zone)}."
            if self.only_tenant in (None, permit.key.tenant)
            else "Held by a run of another tenant."
            for permit in sorted(permits, key=lambda permit: permit.since)[:_MOST_HOLDERS_TOLD]
        ]

    async def _backlog(self, queue: str, due: datetime) -> Answer | None:
        tiers = [tier for tier in await list_queues(self.deployment) if tier.queue == queue]
        front = max((tier.oldest_waiting_seconds or 0 for tier in tiers), default=0)
        if min(front, (self.now - due).total_seconds()) <= PUNCTUAL:
            return None
        workers = serving(self.nodes, queue)
        slots = sum(worker.queues[queue] for worker in workers)
        return Answer(
            "backlog",
            f"It is in a backlog: the oldest message in the queue {queue} has waited {span(front)}.",
        ).noting(f"Workers of that queue: {len(workers)}; their slots: {slots}. Add workers or concurrency.")


def _batch_text(state: State, id: str) -> str:
    name = f"the batch {shown(id)}"
    match state.batch.status if isinstance(state, BatchState) else None:
        case "open":
            return f"It waits for {name}, whose block is still open. An hour with no add cancels the batch."
        case "cancelled":
            return f"It will not run, since {name} is being cancelled."
    return f"It waits for the members of {name} to end; `tablecron batches show` counts them."
