"""Several accounts' tables and blobs as one, for reading: what lists across tenants go through."""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import replace
from datetime import datetime
from typing import TypeVar

from tablecron.row import Row, code_units, key_problem
from tablecron.storage.base import (
    MAX_PAGE,
    BlobPage,
    Blobs,
    Leases,
    Query,
    Queue,
    Rejected,
    RowPage,
    Storage,
    Table,
    Write,
)
from tablecron.storage.tokens import decode_token, encode_token

T = TypeVar("T")
Owner = Callable[[str], Awaitable[Storage]]

_LEAST_SHARE = 256
_ONE_ACCOUNT = "this needs one account, and was asked of all"


class MergedStorage:
    """It closes no account. `owner` says which has the true rows of a partition of the table `owned`."""

    def __init__(self, accounts: Sequence[Storage], owned: str, owner: Owner) -> None:
        self._accounts = accounts
        self._owners = {owned: owner}

    def table(self, name: str) -> Table:
        return _MergedTable({one: one.table(name) for one in self._accounts}, self._owners.get(name))

    def blobs(self, container: str) -> Blobs:
        return _MergedBlobs([account.blobs(container) for account in self._accounts])

    def queue(self, name: str) -> Queue:
        raise Rejected(_ONE_ACCOUNT)

    def leases(self, container: str) -> Leases:
        raise Rejected(_ONE_ACCOUNT)

    def other(self, name: str) -> Storage:
        raise Rejected(_ONE_ACCOUNT)

    async def queue_names(self, prefix: str) -> list[str]:
        raise Rejected(_ONE_ACCOUNT)

    async def time(self) -> datetime:
        return await self._accounts[0].time()

    async def close(self) -> None:
        return


class _MergedTable:
    """Of a row that two accounts have, as during a move, it shows the owner's, or else the later."""

    def __init__(self, tables: dict[Storage, Table], owner: Owner | None) -> None:
        self._tables = tables
        self._owner = owner

    async def get(self, partition: str, key: str) -> Row | None:
        rows = await _all(table.get(partition, key) for table in self._tables.values())
        copies = {account: row for account, row in zip(self._tables, rows, strict=True) if row}
        return await self._true_one(copies) if copies else None

    async def write(self, partition: str, writes: Sequence[Write]) -> list[str]:
        raise Rejected(_ONE_ACCOUNT)

    async def page(self, query: Query, *, limit: int = MAX_PAGE, token: str | None = None) -> RowPage:
        """A token is the last row's keys, since one account's own tokens mean nothing to another."""
        last = decode_token(token) if token else None
        if last and any(map(key_problem, last)):
            raise Rejected("the token was not given out by this list")
        share = min(limit, max(limit // len(self._tables), _LEAST_SHARE))
        found = await _all(_rows_after(table, query, last, share) for table in self._tables.values())
        # Beyond the first account to have stopped, rows may be missing.
        end = min((_order(rows[-1]) for rows, has_more in found if has_more), default=None)
        copies = defaultdict[tuple[str, str], dict[Storage, Row]](dict)
        for account, (rows, _) in zip(self._tables, found, strict=True):
            for row in rows:
                copies[_order(row)][account] = row
        places = [place for place in sorted(copies) if end is None or place <= end][:limit]
        rows = [await self._true_one(copies[place]) for place in places]
        is_last = end is None and len(rows) == len(copies)
        return RowPage(rows, None if is_last else encode_token(rows[-1].partition, rows[-1].key))

    async def _true_one(self, copies: dict[Storage, Row]) -> Row:
        later = max(copies.values(), key=lambda row: row.timestamp)
        return (
            copies.get(await self._owner(later.partition), later)
            if self._owner and len(copies) > 1
            else later
        )


async def _rows_after(
    table: Table, query: Query, last: tuple[str, str] | None, most: int
) -> tuple[list[Row], bool]:
    """At least one row unless there is none, and whether there may be more."""
    queries = [query]
    if last:
        queries = [replace(query, partition=query.partition or last[0], key_from=last[1] or query.key_from)]
        if query.partition is None:  # A space is the lowest character that a key can hold.
            queries.append(replace(query, partition_from=f"{last[0]} "))
    rows: list[Row] = []
    for part in queries:
        token = None
        while True:
            page = await table.page(part, limit=min(most - len(rows) + bool(last), MAX_PAGE), token=token)
            rows += [row for row in page.rows if (row.partition, row.key) != last]
            if (token := page.token) is None:
                break
            if rows:
                return rows, True
        if len(rows) >= most:
            return rows, part is not queries[-1]
    return rows, False


class _MergedBlobs:
    def __init__(self, containers: Sequence[Blobs]) -> None:
        self._containers = containers

    async def get(self, name: str) -> bytes | None:
        found = await _all(container.get(name) for container in self._containers)
        return next((data for data in found if data is not None), None)

    async def put(self, name: str, data: bytes) -> None:
        raise Rejected(_ONE_ACCOUNT)

    async def delete(self, name: str) -> None:
        raise Rejected(_ONE_ACCOUNT)

    async def page(self, prefix: str, *, limit: int = MAX_PAGE, token: str | None = None) -> BlobPage:
        raise Rejected(_ONE_ACCOUNT)


def _order(row: Row) -> tuple[str, str]:
    return code_units(row.partition), code_units(row.key)


async def _all(requests: Iterable[Awaitable[T]]) -> list[T]:
    return await asyncio.gather(*requests)
