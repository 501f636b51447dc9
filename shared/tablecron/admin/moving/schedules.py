"""Copies a moving tenant's schedule rows. No fence stops a hand edit, so those follow."""

from collections.abc import Awaitable, Callable, Container, Iterable
from contextlib import suppress
from datetime import timedelta
from functools import partial

from tablecron.admin.moving.record import Record
from tablecron.engine.deployment import Deployment
from tablecron.engine.moved_rows import as_edited, is_copy, mark_of
from tablecron.errors import Conflict
from tablecron.model.values import shown
from tablecron.row import Row
from tablecron.runtime.retries import all_of
from tablecron.storage.base import Query, Stale, Write

_AT_ONCE = 32
_VISIBLE_WITHIN = timedelta(seconds=10)  # Of its Timestamp, for a write.


async def for_each_row(account: Deployment, query: Query, act: Callable[[Row], Awaitable[object]]) -> None:
    async for page in account.pages(account.schedules, query):
        for start in range(0, len(page), _AT_ONCE):
            await all_of(map(act, page[start : start + _AT_ONCE]))


class ScheduleRows:
    def __init__(self, record: Record) -> None:
        self._record = record
        self._source, self._target, self._tenant = record.source, record.target, record.tenant
        self._etags: dict[str, str] = {}  # Of the originals, as they were copied.

    async def refuse_clashes(self) -> None:
        """A row that was typed into the target comes to life there, but must not be overwritten."""

        async def check(row: Row) -> None:
            if not self._is_copy(row) and await self._get(self._source, row.key):
                raise Conflict(
                    f"the account {self._target.name} has a row {shown(row.key)} of this tenant's too; "
                    "delete one of the two"
                )

        await for_each_row(self._target, Query(self._tenant), check)

    async def copy(self) -> None:
        async def copy(row: Row) -> None:
            await self._copy(row)
            if self._is_late(row):
                await self._mark_as_copied(row)

        await for_each_row(self._source, Query(self._tenant), copy)
        await self.delete_copies(but=self._etags)

    async def delete_copies(self, but: Container[str] = (), within: Query | None = None) -> None:
        async def delete(row: Row) -> None:
            if row.key not in but:
                await self._delete_copy(row.key)

        await for_each_row(self._target, within or Query(self._tenant), delete)

    async def copy_late_edits(self, rows: Iterable[Row]) -> None:
        await all_of(map(self._copy, filter(self._is_late, rows)))

    async def _copy(self, row: Row) -> None:
        async def attempt() -> None:
            there = await self._target.schedules.get(self._tenant, row.key)
            if there and is_copy(there, self._record.move.id, of=row):
                return
            # From this step on people are sent to the target, and of two edits the later stands.
            if there and self._record.move.step == "deleting" and as_edited(there).timestamp > row.timestamp:
                return
            columns = {**row.columns, **mark_of(row, self._record.move.id, self._target.clock.now())}
            await self._record.check()
            write = Write("replace" if there else "insert", row.key, columns, there.etag if there else None)
            await self._target.schedules.write(self._tenant, [write])

        if self._etags.get(row.key) != row.etag:
            await self._target.retry(attempt)
        self._etags[row.key] = row.etag

    async def _mark_as_copied(self, row: Row) -> None:
        """Or a mover that takes over would copy it again, though a person may have deleted the copy."""

        async def attempt() -> None:
            await self._record.check()
            with suppress(Stale):  # It has been edited since, and must be copied again.
                await self._source.schedules.write(self._tenant, [Write("merge", row.key, mark, row.etag)])

        if mark := mark_of(row, self._record.move.id, self._source.clock.now()):
            await self._source.retry(attempt)

    def _is_late(self, row: Row) -> bool:
        """Whether the original may differ from its copy, or have none."""
        move = self._record.move
        is_recent = move.copied_from is None or row.timestamp > move.copied_from - _VISIBLE_WITHIN
        return is_recent and not is_copy(row, move.id, of=row)

    async def _delete_copy(self, id: str) -> None:
        async def attempt() -> None:
            if (row := await self._target.schedules.get(self._tenant, id)) and self._is_copy(row):
                await self._record.check()
                await self._target.schedules.write(self._tenant, [Write("delete", id, etag=row.etag)])

        await self._target.retry(attempt)

    async def _get(self, account: Deployment, id: str) -> Row | None:
        return await account.retry(partial(account.schedules.get, self._tenant, id))

    def _is_copy(self, row: Row) -> bool:
        return is_copy(row, self._record.move.id)
