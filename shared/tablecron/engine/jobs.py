"""Stores one-off jobs, and cancels runs."""

from collections import defaultdict, deque
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field, replace
from datetime import timedelta
from functools import partial

from tablecron.engine.deployment import Deployment
from tablecron.engine.large_values import store_args
from tablecron.engine.transactions import apply, dispatch_all
from tablecron.errors import Conflict
from tablecron.messaging import tiers
from tablecron.messaging.bundles import DEEP
from tablecron.model import marks
from tablecron.model.ids import BATCH, Key
from tablecron.model.jobs import Enqueued, JobRequest, identify
from tablecron.model.runs import BatchRef, Run
from tablecron.model.states import BatchState, State
from tablecron.runtime import tracing
from tablecron.runtime.retries import all_of
from tablecron.transitions import batches, requests
from tablecron.transitions.occurrences import later
from tablecron.transitions.transaction import LedgerEntry, ReadSet

_CLOCK_SLACK = timedelta(minutes=5)
_AT_ONCE = 500


@dataclass
class Unsent:
    """Stored jobs whose messages are to go together, and the account that they are in."""

    deployment: Deployment
    entries: list[LedgerEntry] = field(default_factory=list)


async def enqueue(
    deployment: Deployment,
    tenant: str,
    request: JobRequest,
    token: str,
    *,
    again: bool = False,
    unsent: Unsent | None = None,
) -> Enqueued:
    """With `again`, an earlier attempt may have used this token, so its run is looked for in the history."""
    if what := marks.needing_format(request.job.args):
        await deployment.require_format(marks.FORMAT, f"{what} in a job's arguments")
    if request.priority:
        await deployment.require_format(tiers.FORMAT, "a priority")
    request = replace(request, job=await store_args(deployment, tenant, request.job))
    key, run_id = identify(tenant, request, token)
    now = deployment.clock.now()
    start = request.start_at or now + timedelta(seconds=request.delay)
    run = Run(run_id, "job", start, max(start, now), request.queue, request.job, priority=request.priority)
    run.due_at = now if start < now else None
    if request.expires_after:
        run.expires_at = later(start, request.expires_after)
    transition = partial(
        requests.enqueue,
        key=key,
        run=run,
        on_duplicate=request.on_duplicate,
        unique_for=request.unique_for,
        first_asked=None if again else now - _CLOCK_SLACK,
        guard=request.guard,
    )
    kept = unsent.entries if unsent and unsent.deployment is deployment else None
    with tracing.enqueue_span(request.job.task, {"tenant": tenant, "id": key.id}) as traceparent:
        run.job = replace(request.job, trace=traceparent) if traceparent else request.job
        if batch := request.job.batch:
            is_new = not (again or request.id)
            return await _add_member(deployment, key, run, batch, request, is_new, kept)
        reads = ReadSet({key: None}, in_doubt=again)  # Most ids are new, so read only if the insert fails.
        return await apply(deployment, key, transition, reads=reads, unsent=kept)


async def _add_member(
    deployment: Deployment,
    key: Key,
    run: Run,
    batch: BatchRef,
    request: JobRequest,
    is_new: bool,
    unsent: list[LedgerEntry] | None,
) -> Enqueued:
    """An id is looked up first: in a crawl most are duplicates, and each would fail a shared write."""
    reads = ReadSet(
        {key: None}, members={batch.instance: None} if is_new else {}, gates={batch.instance: True}
    )
    transition = partial(batches.add, key=key, run=run, ref=batch, on_duplicate=request.on_duplicate)
    try:
        return await apply(deployment, key, transition, reads=reads, unsent=unsent)
    except batches.Sealed:
        entry = await deployment.entry(Key(key.tenant, batch.id, BATCH))
        latest = entry.state.batch if entry and isinstance(entry.state, BatchState) else None
        raise Conflict(batches.refusal(latest, batch)) from None


async def enqueue_many(
    deployment: Deployment,
    tenant: str,
    jobs: Sequence[JobRequest],
    enqueue_one: Callable[[JobRequest, Unsent | None], Awaitable[Enqueued]],
) -> list[Enqueued]:
    """Side by side, so that the ledger puts many into one transaction. Jobs with one id keep their order."""
    await deployment.retry(partial(deployment.refuse_if_closed, tenant))  # Else each job would ask.
    by_id = defaultdict[str | int, list[int]](list)
    for place, request in enumerate(jobs):
        by_id[request.id or place].append(place)
    stored, waiting = dict[int, Enqueued](), deque(by_id.values())
    unsent = Unsent(deployment) if len(jobs) >= DEEP else None

    async def work() -> None:
        try:
            while waiting:
                for place in waiting.popleft():
                    stored[place] = await enqueue_one(jobs[place], unsent)
        except Exception:
            waiting.clear()
            raise

    try:
        await all_of(work() for _ in range(min(len(waiting), _AT_ONCE)))
    finally:
        if unsent:
            await dispatch_all(deployment, unsent.entries)
    return [stored[place] for place in range(len(jobs))]


async def cancel_all(deployment: Deployment, state: State) -> None:
    """Cancel the newest duplicate first: cancelling the current run would start the next one."""
    for run in reversed([state.run, *state.duplicates] if state.run else []):
        await cancel(deployment, state.key, run.id)


async def cancel(deployment: Deployment, key: Key, run_id: str) -> None:
    for step in await apply(deployment, key, partial(requests.cancel, key=key, run_id=run_id)):
        await cancel(deployment, *step)
