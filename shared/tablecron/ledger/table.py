"""Reads states from the ledger, and writes a transaction with its index rows."""

import logging
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import datetime, timedelta
from typing import Any, TypeVar

from tablecron.ledger import keys, kinds, timeline
from tablecron.ledger.batching import SharedWrites
from tablecron.ledger.codec import Unreadable, columns_of, dump, from_row, to_columns, unique_part
from tablecron.ledger.members import batch_writes
from tablecron.model.history import Failure, HistoryRecord
from tablecron.model.ids import Key, split_run_id
from tablecron.model.indexes import Due, Problem, RecentFailure, is_near
from tablecron.model.layout import Layout
from tablecron.model.states import State
from tablecron.row import Row, Value
from tablecron.storage.base import Query, Stale, Table, Write, scan
from tablecron.transitions.reconcile import problem_of
from tablecron.transitions.transaction import Change, LedgerEntry, Transaction, task_of

log = logging.getLogger("tablecron.ledger")

T = TypeVar("T")

_FULL_ROW = 100_000  # In characters.


def entry_of(row: Row) -> LedgerEntry:
    return LedgerEntry(from_row(State, row), row.etag, row.timestamp)


async def first_rows(rows: AsyncIterator[Row], most: int) -> list[Row]:
    """The start of a scan. It asks for no page beyond the last row that it returns."""
    found: list[Row] = []
    while len(found) < most and (row := await anext(rows, None)):
        found.append(row)
    return found


def readable(kind: type[T], row: Row) -> T | None:
    """Decode a row, or log why it cannot be and return None, so that one bad row does not stop a scan."""
    try:
        return from_row(kind, row)
    except Unreadable as error:
        log.warning("Skipping a row that cannot be read: %s", error)
        return None


class Ledger:
    def __init__(self, table: Table) -> None:
        self.table = table
        self.shared = SharedWrites(table)
        self.layout = Layout()

    def encode(self, value: object, **indexed: str) -> Mapping[str, Value]:
        """A row's columns, in the deployment's format."""
        return to_columns(value, self.layout.format, **indexed)

    def put(self, key: str, value: object, etag: str | None, **indexed: str) -> Write:
        """A write that holds only if the row still has the ETag, or is still missing."""
        return Write("replace" if etag else "insert", key, self.encode(value, **indexed), etag)

    async def entry(self, key: Key) -> LedgerEntry | None:
        row = await self.table.get(keys.partition_of(key), keys.state(key))
        if row is None:
            return None
        entry, format = entry_of(row), row.columns["Format"]
        # A newer row means that the deployment was upgraded. Follow at once, or a rewrite would downgrade it.
        if isinstance(format, int) and format > self.layout.format:
            self.layout = replace(self.layout, format=format)
        return entry

    async def entries(self, query: Query) -> AsyncIterator[LedgerEntry]:
        async for row in scan(self.table, query):
            if state := readable(State, row):
                yield LedgerEntry(state, row.etag, row.timestamp)

    def group(self, tenant: str, group: str) -> AsyncIterator[LedgerEntry]:
        return self.entries(keys.under(group[0], kinds.STATES.of(tenant, group)))

    async def failure(self, tenant: str, run_id: str) -> tuple[Failure, str] | None:
        """A failed run and its ETag."""
        row = await self.table.get(split_run_id(run_id)[0][0], keys.failure(tenant, run_id))
        return (from_row(Failure, row), row.etag) if row else None

    async def commit(self, tx: Transaction, changes: Sequence[Change], *, share: bool) -> list[str]:
        """Write it all or raise `Stale`. Returns each change's new ETag."""
        group = changes[0].key
        guarded = [_state_write(self, change) for change in changes]
        guarded += [
            Write("delete", keys.failure(f.key.tenant, f.run.id), etag=etag) for f, etag in tx.retried
        ]
        rest = [write for change in changes for write in _index_writes(self, change, tx.now)]
        rest += [*_record_writes(self, group, tx), *_failure_writes(self, tx)]
        for writes, of_batches in zip((guarded, rest), batch_writes(self.encode, tx, changes), strict=True):
            writes += of_batches
        write = self.shared.write if share else self.table.write
        while True:
            try:
                return (await write(keys.partition_of(group), guarded + rest))[: len(changes)]
            except Stale as stale:
                if stale.index < len(guarded):
                    raise
                # An index row that has gone missing must not block every later write of its state.
                del rest[stale.index - len(guarded)]


def _state_write(ledger: Ledger, change: Change) -> Write:
    key, state, before = keys.state(change.key), change.after, change.before
    if state is None:
        return Write("delete", key, etag=before.etag if before else None)
    indexed = {"Live": "1"} if state.run else {}
    return ledger.put(key, state, before.etag if before else None, **indexed)


def index_rows(ledger: Ledger, kind: kinds.Kind[Any], row: Row | None) -> list[Write]:
    """The writes that add a stored row to the indexes whose keys do not begin with its tenant."""
    if row and kind is kinds.STATES and (state := readable(State, row)) and state.wake:
        due = Due(state.key, state.generation, state.wake, state.queue, priority=state.priority)
        return [Write("upsert", keys.due(due.key, due.wake, due.generation), ledger.encode(due))]
    if row and kind is kinds.FAILURES and (failure := readable(Failure, row)):
        return [_recent_failure_write(ledger, failure)]
    return []


def due_removal(state: State) -> list[Write]:
    """The write that deletes a state's row in the due index, if it has one."""
    return [Write("delete", keys.due(state.key, state.wake, state.generation))] if state.wake else []


def _index_writes(ledger: Ledger, change: Change, now: datetime) -> Iterator[Write]:
    key, old, new = change.key, change.before.state if change.before else None, change.after
    if old and (new is None or new.generation != old.generation):
        yield from due_removal(old)
    if new and new.wake and change.needs_message:
        due = Due(key, new.generation, new.wake, new.queue, is_near(new.wake, now), new.priority)
        yield Write("upsert", keys.due(key, new.wake, new.generation), ledger.encode(due))
    was, text = (problem_of(state) if state and state.progress else None for state in (old, new))
    if text and text != was:
        yield Write("upsert", keys.problem(key), ledger.encode(Problem(key, text)))
    elif was and not text:
        yield Write("delete", keys.problem(key))


def record_key(record: HistoryRecord, text: str) -> str:
    """`text` is the record as JSON."""
    return keys.record(Key(record.tenant, record.id), record.ended_at, unique_part(text))


def _record_writes(ledger: Ledger, group: Key, tx: Transaction) -> Iterator[Write]:
    format, copies, size = ledger.layout.format, list[str](), 0
    for index, record in enumerate(tx.records, 1):
        # A microsecond apart, so that one transaction's records keep their order.
        if index > 1:
            record = replace(record, ended_at=record.ended_at + timedelta(microseconds=index - 1))
        text = dump(record)
        yield Write("upsert", record_key(record, text), columns_of(text, format, Run=record.run_id or ""))
        # The copies share a row, since a transaction that ends a pipeline's steps has few writes to spare.
        copies, size = [*copies, text], size + len(text)
        if format >= timeline.FORMAT and (index == len(tx.records) or size > _FULL_ROW):
            yield timeline.write_of(group, record.ended_at, unique_part(text), copies, format)
            copies, size = [], 0
    for kept in tx.logs:
        yield Write("upsert", keys.log(group.tenant, kept.run_id, kept.attempt), ledger.encode(kept))


def _failure_writes(ledger: Ledger, tx: Transaction) -> Iterator[Write]:
    for failure, _ in tx.retried:
        yield Write("delete", keys.recent_failure(failure))
    for failure in tx.failures:
        yield Write("upsert", keys.failure(failure.key.tenant, failure.run.id), ledger.encode(failure))
        yield _recent_failure_write(ledger, failure)


def _recent_failure_write(ledger: Ledger, failure: Failure) -> Write:
    run = failure.run
    recent = RecentFailure(failure.key, run.id, task_of(run), failure.failed_at, run.error, run.origin)
    return Write("upsert", keys.recent_failure(failure), ledger.encode(recent))
