"""Runs a transition: reads what it asks for, commits, then dispatches and writes the status back."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Generic, TypeVar

from tablecron.engine.deployment import Deployment
from tablecron.engine.locks import Locks
from tablecron.engine.places import locate_for_writing
from tablecron.errors import StorageError
from tablecron.ledger import keys, kinds
from tablecron.ledger.codec import NewerFormat, Unreadable, from_row
from tablecron.ledger.history import records_of_run
from tablecron.messaging.wake_messages import message_for
from tablecron.model.batches import Member
from tablecron.model.ids import SCHEDULE, Key, group_of
from tablecron.model.indexes import is_near
from tablecron.model.locks import PipelineLock
from tablecron.model.states import ScheduleState
from tablecron.runtime.clock import monotonic
from tablecron.runtime.retries import LONGEST_WAIT, RETRY_TIMEOUT, Backoff
from tablecron.storage.base import Rejected, Stale, Throttled, Unavailable, Write
from tablecron.transitions import reconcile, waiters
from tablecron.transitions.occurrences import NeedsUpgrade
from tablecron.transitions.stamp import STAMP
from tablecron.transitions.transaction import Change, LedgerEntry, NeedsRead, ReadSet, Transaction

log = logging.getLogger("tablecron.ledger")

T = TypeVar("T")
Transition = Callable[[Transaction], T]

_WRITE_BACK_TRIES = 3
_TRIES_ON_OLD_READS = 3


@dataclass(frozen=True, slots=True)
class Committed(Generic[T]):
    result: T  # What the transition returned.
    tx: Transaction  # Its `reads` now hold what was written.
    changes: Sequence[Change]  # The states that were written.
    sent_at: float  # The write was sent no earlier than this.
    in_doubt: Sequence[Key]  # States that an earlier try, whose reply was lost, may have written.
    conflicts: int  # Tries that another writer beat.


async def commit(
    deployment: Deployment,
    key: Key,
    transition: Transition[T],
    *,
    reads: ReadSet | None = None,
    cause: str | None = None,
    timeout: float = RETRY_TIMEOUT,
    share: bool = True,
    urgent: bool = False,
    longest_wait: float = LONGEST_WAIT,
    between_tries: Callable[[], Awaitable[None]] | None = None,
) -> Committed[T]:
    """Store a transition's writes to `key`'s entity group. After a conflict or a lost reply it reads anew."""
    reads = reads or ReadSet()
    backoff = Backoff(deployment.random, timeout, longest_wait, throttle=deployment.throttle, urgent=urgent)
    began_at, conflicts = monotonic(), 0
    in_doubt: dict[Key, None] = {}
    refused: dict[Key, None] = {}  # Throttled writes. If one landed after all, its repeat is stale.
    while True:
        changes: list[Change] = []
        try:
            tx, result = await _run_transition(deployment, key, transition, reads)
            changes = tx.changes(cause)
            sent_at = monotonic() if changes else began_at
            # With no changes too: what was read may have landed too late for a mover to copy it.
            allowed_until = await deployment.fence.check(key)
            if changes:
                await _write(deployment, tx, changes, share)
                await deployment.fence.check(key, allowed_until)
        except (Stale, Unavailable) as error:
            if isinstance(error, Stale):
                conflicts += 1
            else:
                refused.update(dict.fromkeys(change.key for change in changes))
            # Reading again would spend the rows that a throttled account is short of.
            if not isinstance(error, Throttled) or backoff.failures >= _TRIES_ON_OLD_READS:
                in_doubt, refused = in_doubt | refused, {}
                reads = ReadSet(in_doubt=reads.in_doubt or bool(in_doubt))
            await backoff.after(error)
            if between_tries:
                await between_tries()
        else:
            in_doubt |= dict.fromkeys(key for key in refused if all(key != one.key for one in changes))
            deployment.outages.got_through(backoff)
            return Committed(result, tx, changes, sent_at, list(in_doubt), conflicts)


async def after_commit(
    deployment: Deployment, committed: Committed[T], unsent: list[LedgerEntry] | None = None
) -> bool:
    """Send the wake messages and write the status back. False if storage failed: the leader then does it.

    With `unsent`, the states that need a message are added to that, for `dispatch_all`.
    """
    tx, work = committed.tx, list[Callable[[], Awaitable[None]]]()
    for change in committed.changes:
        entry = tx.reads.entries[change.key]
        if entry and entry.state.wake and change.needs_message and is_near(entry.state.wake, tx.now):
            if unsent is None:
                work.append(partial(deployment.dispatcher.dispatch, entry))
            else:
                unsent.append(entry)
        if entry and isinstance(entry.state, ScheduleState) and tx.reconciled:
            work.append(partial(_write_back_or_refresh, deployment, tx, entry.state))
        if line := waiters.deserted_line(tx, change):
            work.append(partial(locks_of(deployment).tend, line, [change.key]))
        if lock := _pipeline_lock_left(change):
            work.append(partial(locks_of(deployment).release, lock.name, lock.claim))
    dispatched = [change.key for change in committed.changes if change.needs_message]
    work += [partial(_resolve_doubt, deployment, key) for key in committed.in_doubt if key not in dispatched]
    attempts = [_succeeds(deployment, step) for step in work]
    return await attempts[0] if len(attempts) == 1 else all(await asyncio.gather(*attempts))


async def dispatch_all(
    deployment: Deployment, unsent: Sequence[LedgerEntry], *, may_be_double: bool = False
) -> None:
    messages = [(message_for(entry, may_be_double=may_be_double), entry.state.queue) for entry in unsent]
    await _succeeds(deployment, partial(deployment.dispatcher.send_all, messages, len(messages)))


async def apply(
    deployment: Deployment,
    key: Key,
    transition: Transition[T],
    *,
    reads: ReadSet | None = None,
    unsent: list[LedgerEntry] | None = None,
) -> T:
    committed = await commit(deployment, key, transition, reads=reads)
    await after_commit(deployment, committed, unsent)
    return committed.result


async def refresh(deployment: Deployment, key: Key) -> ScheduleState | None:
    """Bring a schedule's state, wake message and status columns up to date with its row."""
    return await apply(deployment, key, partial(reconcile.refresh, key=key))


async def finish_for_dead_worker(deployment: Deployment, key: Key, message_id: str) -> None:
    """Do `after_commit` for a worker that committed a transaction for this wake message, and then died."""
    async for entry in deployment.ledger.group(key.tenant, group_of(key.tenant, key.id)):
        if entry.state.cause == message_id:
            await _dispatch_and_refresh(deployment, entry)
            if (run := entry.state.run) and run.line:  # It may not have joined the line.
                own = entry.state.key
                await apply(deployment, own, partial(waiters.wake, key=own, name=run.line))


async def misplaced(deployment: Deployment, key: Key) -> str | None:
    """The account of a schedule's tenant, if its row was typed into another. A new tenant stays here."""
    if key.part != SCHEDULE or not deployment.layout.has_others:
        return None
    await deployment.fence.check(key)
    if await deployment.fence.place(key.tenant) == deployment.name:
        return None
    account = await locate_for_writing(deployment, key.tenant, wait=0, prefer=deployment.name)
    return None if account is deployment else account.name


def locks_of(deployment: Deployment) -> Locks:
    return Locks(deployment, apply)


def _pipeline_lock_left(change: Change) -> PipelineLock | None:
    before, after = (state and state.run for state in (change.before and change.before.state, change.after))
    return before.holds if before and not (after and after.holds == before.holds) else None


async def _run_transition(
    deployment: Deployment, key: Key, transition: Transition[T], reads: ReadSet
) -> tuple[Transaction, T]:
    while True:
        tx = Transaction(reads, deployment.clock.now(), deployment.clock.service_now())
        try:
            return tx, transition(tx)
        except NeedsUpgrade as error:
            raise NewerFormat(str(error)) from None
        except NeedsRead as needed:
            kind, name, since = needed.kind, needed.name, needed.since
        if kind == "state":
            reads.entries[key.sibling(name)] = await deployment.ledger.entry(key.sibling(name))
            if name == SCHEDULE:
                reads.schedule_row = "unread"  # A row read before this state may be older than it.
        elif kind == "schedule_row":
            row = await deployment.schedules.get(key.tenant, key.id)
            reads.schedule_row = deployment.read_row(row) if row else None
            if row and STAMP in row.columns and not reads.entries.get(key.sibling(SCHEDULE)):
                # It has a status and no state: either it is a copy, or the ledger has been deleted.
                reads.ledger_lost_at = (await deployment.layout_row.read()).lost_at
        elif kind == "closed":
            reads.closed = await deployment.is_closed(key.tenant) or bool(await misplaced(deployment, key))
        elif kind == "member":
            row = await deployment.ledger.table.get(
                keys.partition_of(key), keys.member(kinds.MEMBERS, key, name)
            )
            reads.members[name] = from_row(Member, row).run_id if row else None
        elif kind == "gate":
            row = await deployment.ledger.table.get(keys.partition_of(key), keys.gate(key.tenant, name))
            reads.gates[name] = row is not None
        elif kind == "history":
            records = records_of_run(deployment.ledger, key.tenant, name, since)
            reads.recorded = bool([record async for record in records])
        else:
            reads.failures[name] = await deployment.ledger.failure(key.tenant, name)


async def _write(deployment: Deployment, tx: Transaction, changes: list[Change], share: bool) -> None:
    etags = await deployment.ledger.commit(tx, changes, share=share)
    for change, etag in zip(changes, etags, strict=True):
        tx.reads.entries[change.key] = LedgerEntry(change.after, etag) if change.after else None
    for record in tx.records:
        for observer in deployment.observers:
            observer(record)


async def _succeeds(deployment: Deployment, work: Callable[[], Awaitable[None]]) -> bool:
    try:
        await work()
    except (StorageError, Unreadable) as error:
        deployment.outages.report("sending a wake message or a status", error)
        return False
    return True


async def _write_back_or_refresh(deployment: Deployment, tx: Transaction, state: ScheduleState) -> None:
    """A refused write-back means that the row has changed since it was read, so reconcile again."""
    transition = partial(reconcile.refresh, key=state.key)
    for _ in range(_WRITE_BACK_TRIES):
        if await _write_back(deployment, tx, state):
            return
        again = await commit(deployment, state.key, transition)
        tx = again.tx
        tx.reconciled = False  # This loop does the write-back.
        await after_commit(deployment, again)
        if again.result is None or not again.changes:
            return
        state = again.result


async def _write_back(deployment: Deployment, tx: Transaction, state: ScheduleState) -> bool:
    read = tx.schedule_row()

    async def merge() -> bool:
        if read and (columns := reconcile.status_update(state, read, deployment.clock.now())):
            try:
                write = Write("merge", read.row.key, columns, read.row.etag)
                await deployment.schedules.write(read.row.partition, [write])
            except Stale:
                return False
            except Rejected as error:  # A row with no room for our columns still runs.
                log.warning("Cannot write the status columns of %r: %s", state.key, error)
        return True

    return await deployment.retry(merge)


async def _resolve_doubt(deployment: Deployment, key: Key) -> None:
    if entry := await deployment.entry(key):
        await _dispatch_and_refresh(deployment, entry)


async def _dispatch_and_refresh(deployment: Deployment, entry: LedgerEntry) -> None:
    state = entry.state
    if state.claim:
        return
    if state.wake and is_near(state.wake, deployment.clock.now()):
        await deployment.dispatcher.dispatch(entry, may_be_double=True)
    if state.progress:
        await refresh(deployment, state.key)
