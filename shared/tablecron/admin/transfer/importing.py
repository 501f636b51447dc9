"""Writes a file's rows, a batch at a time, and tells what became of each in the file's order."""

import asyncio
import sqlite3
from collections.abc import AsyncIterator, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from datetime import datetime

from tablecron.admin.transfer.entries import Entry, Fault
from tablecron.admin.transfer.text import FileError
from tablecron.engine.deployment import Deployment
from tablecron.engine.places import locate, locate_for_writing
from tablecron.engine.schedule_rows import Effect, put_row
from tablecron.errors import Conflict, ScheduleError, StorageError
from tablecron.ledger.codec import NEWEST_FORMAT
from tablecron.model.columns import read_schedule_row
from tablecron.row import Row
from tablecron.storage.base import Rejected
from tablecron.transitions.edits import validate

BATCH = 64


@dataclass(frozen=True, slots=True)
class Accepted:
    """`effect` is None where the row was only checked. `repeats` is an earlier line with its id."""

    entry: Entry
    effect: Effect | None
    warning: str | None
    repeats: int | None = None


def check_entries(entries: Iterable[Entry | Fault], now: datetime) -> Iterator[Accepted | Fault]:
    """All that can be known without storage."""
    for entry, earlier in _with_repeats(entries):
        if isinstance(entry, Fault):
            yield entry
            continue
        row = Row(entry.key.tenant, entry.key.id, entry.filled, "", now)
        status, problem = validate(read_schedule_row(row, NEWEST_FORMAT), now)
        yield (entry.fault(str(problem)) if status == "invalid" else Accepted(entry, None, problem, earlier))


async def import_entries(
    deployment: Deployment, entries: Iterable[Entry | Fault], *, dry_run: bool = False
) -> AsyncIterator[Accepted | Fault]:
    """Nothing is in flight while the file is read, so a slow pipe times no request out."""
    for batch in _batches(entries):
        await deployment.ready()
        writes = [_write(deployment, entry, dry_run) for entry, _ in batch]
        results = await asyncio.gather(*writes, return_exceptions=True)
        for result, (_, earlier) in zip(results, batch, strict=True):
            if not isinstance(result, BaseException):
                yield replace(result, repeats=earlier) if isinstance(result, Accepted) else result
        for result in results:
            if isinstance(result, BaseException):
                raise result


async def _write(deployment: Deployment, entry: Entry | Fault, dry_run: bool) -> Accepted | Fault:
    if isinstance(entry, Fault):
        return entry
    try:
        # The scheduler's sweep acts on the rows, at a pace that the account can bear.
        account = await (locate if dry_run else locate_for_writing)(deployment, entry.key.tenant)
        written = await put_row(
            account, entry.key.tenant, entry.key.id, entry.columns, dry_run=dry_run, refresh=False
        )
    except (ScheduleError, Conflict, Rejected) as error:
        return entry.fault(str(error))
    except StorageError as error:
        raise StorageError(
            f"stopped at {entry.unit} {entry.line}: {error}; it is safe to import again"
        ) from None
    return Accepted(
        entry, written.effect, validate(deployment.read_row(written.row), written.row.timestamp)[1]
    )


def _batches(entries: Iterable[Entry | Fault]) -> Iterator[list[tuple[Entry | Fault, int | None]]]:
    """No batch has an id twice, which is what makes the later line win."""
    batch: list[tuple[Entry | Fault, int | None]] = []
    try:
        for entry, earlier in _with_repeats(entries):
            if len(batch) == BATCH or (batch and earlier and earlier >= batch[0][0].line):
                yield batch
                batch = []
            batch.append((entry, earlier))
    except FileError:
        yield batch
        raise
    yield batch


def _with_repeats(entries: Iterable[Entry | Fault]) -> Iterator[tuple[Entry | Fault, int | None]]:
    """Each entry, with the last line before it that had its id. Those are kept in a temporary file."""
    with closing(sqlite3.connect("")) as seen:
        seen.execute("pragma cache_size = -512")
        seen.execute("create table seen (tenant, id, line, primary key (tenant, id)) without rowid")
        for entry in entries:
            found = None
            if isinstance(entry, Entry):
                key = (entry.key.tenant, entry.key.id)
                found = seen.execute("select line from seen where tenant = ? and id = ?", key).fetchone()
                seen.execute("replace into seen values (?, ?, ?)", (*key, entry.line))
            yield entry, found[0] if found else None
