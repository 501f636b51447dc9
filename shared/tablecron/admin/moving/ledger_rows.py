"""Copies a moving tenant's ledger rows and blobs, and deletes them. It walks `ledger/kinds.py`."""

from dataclasses import replace
from datetime import datetime
from functools import partial
from typing import Any, Literal

from tablecron.admin.moving.record import Record
from tablecron.engine import large_values
from tablecron.engine.deployment import Deployment
from tablecron.ledger import keys, kinds
from tablecron.ledger.codec import check_version, from_row
from tablecron.ledger.table import index_rows
from tablecron.model.blobs import prefix_of
from tablecron.model.layout import PARTITIONS
from tablecron.model.locks import TokenFloor
from tablecron.row import Row
from tablecron.runtime.retries import all_of
from tablecron.storage.base import Query, Stale, Write

# Written once and never changed, so most of them can be copied while the tenant runs.
_HISTORY = (kinds.HISTORY, kinds.TIMELINE, kinds.LOGS)
_PAGE = 400
_OWN = [kind for kind in kinds.KINDS if kind.by_tenant]


async def copy_history(record: Record) -> None:
    """And the jobs that have ended, which are most of a tenant's states."""

    async def copy(partition: str) -> None:
        await _copy_history(record, partition, None, None)
        query = _query(record, kinds.STATES, partition)
        async for page in record.source.pages(record.source.ledger.table, query, _PAGE):
            ended = (row for row in page if not is_live(row))
            await all_of(_replace(record, record.target, kinds.STATES, None, row) for row in ended)

    await all_of(map(copy, PARTITIONS))


def is_live(row: Row) -> bool:
    """Whether a state may have a run or a wake time."""
    return "Live" in row.columns or keys.is_schedule(row.key)


async def copy_all(record: Record, history_since: datetime) -> None:
    """Make the target's rows equal the source's, whatever an earlier try has left there.

    A write that was held up may land during a pass, which then copies only some of its rows. So each
    partition is copied until a pass finds no difference.
    """

    async def copy(partition: str) -> None:
        copied, changes = set[str](), 1
        while changes:
            changes = await _copy_history(record, partition, history_since, copied)
            for kind in _OWN:
                if kind not in _HISTORY:
                    changes += await _mirror(record, kind, _query(record, kind, partition))
        # After the locks, since the pruner raises it as it deletes one.
        await record.target.retry(partial(_raise_token_floor, record, partition))

    await all_of(map(copy, PARTITIONS))


async def _copy_history(
    record: Record, partition: str, since: datetime | None, copied: set[str] | None
) -> int:
    count = 0
    for kind in _HISTORY:
        query = replace(_query(record, kind, partition), written_since=since)
        async for page in record.source.pages(record.source.ledger.table, query, _PAGE):
            rows = [row for row in page if row.key not in (copied or ())]
            await all_of(_write(record, record.target, row, [_copy_of(row, "upsert")]) for row in rows)
            count += len(rows)
            if copied is not None:
                copied.update(row.key for row in rows)
    return count


async def copy_blobs(record: Record) -> None:
    source, target, prefix = record.source, record.target, prefix_of(record.tenant)
    if not (await source.retry(source.layout_row.read)).has_blobs:
        return
    await target.change_layout(lambda layout: replace(layout, has_blobs=True))
    there = {blob.name async for page in large_values.pages(target, prefix) for blob in page}

    async def copy(name: str) -> None:
        async with target.transfers:
            if (data := await source.retry(partial(source.values.get, name))) is not None:
                await target.retry(partial(target.values.put, name, data))

    async for page in large_values.pages(source, prefix):
        await all_of(copy(blob.name) for blob in page if blob.name not in there)


async def delete_all(record: Record, account: Deployment) -> None:
    async def delete(partition: str) -> None:
        for kind in _OWN:
            async for page in account.pages(account.ledger.table, _query(record, kind, partition)):
                await all_of(_replace(record, account, kind, row, None) for row in page)

    await all_of(map(delete, PARTITIONS))
    if (await account.retry(account.layout_row.read)).has_blobs:
        async for page in large_values.pages(account, prefix_of(record.tenant)):
            await record.check()
            await all_of(large_values.delete(account, blob.name) for blob in page)


def _query(record: Record, kind: kinds.Kind[Any], partition: str) -> Query:
    return keys.under(partition, kind.of(record.tenant))


async def _mirror(record: Record, kind: kinds.Kind[Any], query: Query) -> int:
    """Returns how many rows differed."""
    source, target, count = record.source, record.target, 0
    there = {row.key: row async for row in target.rows(target.ledger.table, query)}
    async for page in source.pages(source.ledger.table, query, _PAGE):
        pairs = [(there.pop(row.key, None), row) for row in page]
        differing = [(old, new) for old, new in pairs if old is None or old.columns != new.columns]
        await all_of(_replace(record, target, kind, *pair) for pair in differing)
        count += len(differing)
    await all_of(_replace(record, target, kind, row, None) for row in there.values())
    return count + len(there)


async def _replace(
    record: Record, account: Deployment, kind: kinds.Kind[Any], old: Row | None, new: Row | None
) -> None:
    """With its index rows. Under the ETag, so that a write that is held up changes nothing later."""
    while (row := new or old) and (old and old.columns) != (new and new.columns):
        if new:
            own = _copy_of(new, "replace" if old else "insert", old.etag if old else None)
        else:
            own = Write("delete", row.key, etag=row.etag)
        index = {write.key: Write("delete", write.key) for write in index_rows(account.ledger, kind, old)}
        index |= {write.key: write for write in index_rows(account.ledger, kind, new)}
        if await _write(record, account, row, [own, *index.values()]):
            return
        old = await account.retry(partial(account.ledger.table.get, row.partition, row.key))


def _copy_of(row: Row, action: Literal["insert", "upsert", "replace"], etag: str | None = None) -> Write:
    if isinstance(format := row.columns.get("Format"), int):
        check_version(f"the ledger row {row.partition}/{row.key}", max(format, 1))
    return Write(action, row.key, row.columns, etag)


async def _write(record: Record, account: Deployment, row: Row, writes: list[Write]) -> bool:
    """False if the first write's condition fails. An index row that has gone is left out."""

    async def attempt() -> bool:
        await record.check()
        try:
            await account.ledger.shared.write(row.partition, writes)
        except Stale as stale:
            if stale.index == 0:
                return False
            del writes[stale.index]
            return await attempt()
        return True

    return await account.retry(attempt)


async def _raise_token_floor(record: Record, partition: str) -> None:
    """So that a lock whose row was pruned in the source counts on from above its old tokens."""
    key, ledger = kinds.TOKEN_FLOOR.prefix, record.target.ledger
    old, new = await record.source.ledger.table.get(partition, key), await ledger.table.get(partition, key)
    theirs, own = (from_row(TokenFloor, row).counter if row else 0 for row in (old, new))
    if (floor := max(theirs, record.source.layout.token_floor)) > own:
        await ledger.table.write(partition, [ledger.put(key, TokenFloor(floor), new.etag if new else None)])
