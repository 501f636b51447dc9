"""Reads from the ledger in a bounded number of requests, however much it holds."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial

from tablecron.engine.deployment import Deployment
from tablecron.ledger.codec import Unreadable
from tablecron.model.ids import Key
from tablecron.model.layout import PARTITIONS
from tablecron.row import Row
from tablecron.runtime.retries import all_of, retry
from tablecron.storage.base import MAX_PAGE, Query
from tablecron.transitions.transaction import LedgerEntry

# Azure may end a page early, even with no rows.
_SHORT_PAGES = 16
_AT_ONCE = 32


@dataclass(frozen=True, slots=True)
class Rows:
    """In key order. With `cut_off`, there may be more."""

    rows: Sequence[Row]
    cut_off: bool


async def first_rows(deployment: Deployment, query: Query, most: int) -> Rows:
    """Unlike `Deployment.rows`, it stops after a few requests, and says whether it reached the end."""
    rows: list[Row] = []
    table, token = deployment.ledger.table, None
    for _ in range(most // MAX_PAGE + _SHORT_PAGES):
        read = partial(table.page, query, limit=min(most - len(rows), MAX_PAGE), token=token)
        page = await retry(read, deployment.random)
        rows += page.rows
        if (token := page.token) is None or len(rows) >= most:
            break
    return Rows(rows, token is not None)


async def first_of_each(
    deployment: Deployment, query: Query, most: int, partitions: Iterable[str] = PARTITIONS
) -> Rows:
    """Up to `most` rows from each of the ledger's partitions."""
    found = await all_of(first_rows(deployment, replace(query, partition=one), most) for one in partitions)
    rows = sorted((row for part in found for row in part.rows), key=lambda row: row.key)
    return Rows(rows, any(part.cut_off for part in found))


async def next_rows(
    deployment: Deployment, query: Query, place: str, most: int, in_all: int | None = None
) -> tuple[Sequence[Row], str | None]:
    """From the key `place` on, over all partitions and with none missing between; and the next place.

    It reads `most` rows of each partition, and returns up to `in_all`.
    """
    start = max(query.key_from or "", place)
    if query.key_before and start >= query.key_before:
        return (), None
    queries = (replace(query, partition=one, key_from=start) for one in PARTITIONS)
    found = await all_of(first_rows(deployment, one, most) for one in queries)
    ends = [f"{part.rows[-1].key}!" if part.rows else start for part in found if part.cut_off]
    rows = sorted((row for part in found for row in part.rows), key=lambda row: row.key)
    if in_all is not None and len(rows) > in_all:
        ends.append(rows[in_all].key)
    end = min(ends, default=None)
    return [row for row in rows if end is None or row.key < end], end


async def readable_entry(deployment: Deployment, key: Key) -> LedgerEntry | None:
    """None for a damaged state too, since one bad row must not fail a whole list."""
    try:
        return await retry(partial(deployment.ledger.entry, key), deployment.random)
    except Unreadable:
        return None


async def readable_entries(deployment: Deployment, keys: Iterable[Key]) -> dict[Key, LedgerEntry]:
    """Those that exist, at one request each."""
    wanted, found = list(dict.fromkeys(keys)), list[LedgerEntry | None]()
    for start in range(0, len(wanted), _AT_ONCE):
        found += await all_of(readable_entry(deployment, key) for key in wanted[start : start + _AT_ONCE])
    return {key: entry for key, entry in zip(wanted, found, strict=True) if entry}
