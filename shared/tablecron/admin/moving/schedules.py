"""Copies a moving tenant's schedule rows, and deletes them. No fence stops a hand edit, so those follow."""

from collections.abc import Awaitable, Callable
from dataclasses import replace
from datetime import timedelta
from functools import partial

from tablecron.admin.moving.record import Record
from tablecron.engine.deployment import Deployment
from tablecron.engine.moved_rows import as_edited, copy_of, is_copy
from tablecron.errors import Conflict
from tablecron.model.values import shown
from tablecron.row import Row, code_units
from tablecron.runtime.retries import all_of
from tablecron.storage.base import Query, Unavailable, Write

_AT_ONCE = 32
_DELETED_TOGETHER = 100
_VISIBLE_WITHIN = timedelta(seconds=10)  # Of its Timestamp, for a write.


async def for_each_row(account: Deployment, tenant: str, act: Callable[[Row], Awaitable[object]]) -> int:
    count = 0
    async for page in account.pages(account.schedules, Query(tenant)):
        for start in range(0, len(page), _AT_ONCE):
            await all_of(map(act, page[start : start + _AT_ONCE]))
        count += len(page)
    return count


class ScheduleRows:
    def __init__(self, record: Record) -> None:
        self._record = record
        self._source, self._target, self._tenant = record.source, record.target, record.tenant
        self._copied: set[str] = set()
        self._etags: dict[str, str] = {}  # Of the originals, as they were copied.

    async def refuse_clashes(self) -> None:
        """A row that was typed into the target comes to life there, but must not be overwritten."""

        async def check(row: Row) -> None:
            if not self._is_copy(row) and await self._get(self._source, row.key):
                raise Conflict(
                    f"the account {self._target.name} has a row {shown(row.key)} of this tenant's too; "
                    "delete one of the two"
                )

        await for_each_row(self._target, self._tenant, check)

    async def copy(self) -> None:
        await for_each_row(self._source, self._tenant, self._copy)
        await self.delete_copies(but=self._copied)

    async def delete_copies(self, but: set[str]) -> None:
        async def delete(row: Row) -> None:
            if row.key not in but:
                await self._delete_copy(row.key)

        await for_each_row(self._target, self._tenant, delete)

    async def recall_copies(self) -> None:
        """For a mover that takes over: of these, any that has no original was deleted by hand."""
        through = code_units(self._record.move.deleted_through or "")
        async for row in self._target.rows(self._target.schedules, Query(self._tenant)):
            if self._is_copy(row) and code_units(row.key) > through:
                self._copied.add(row.key)

    async def delete_originals(self) -> None:
        """Until a pass finds none, so that a late edit is copied too, and so is a late deletion."""
        record, ahead = self._record, sorted(self._copied, key=code_units, reverse=True)
        async for page in self._source.pages(self._source.schedules, Query(self._tenant), _DELETED_TOGETHER):
            if page and code_units(last := page[-1].key) > code_units(record.move.deleted_through or ""):
                there = {row.key for row in page}
                while ahead and code_units(ahead[-1]) <= code_units(last):
                    if (id := ahead.pop()) not in there:
                        await self._delete_copy(id)
                await record.save(replace(record.move, deleted_through=last))
            await all_of(map(self._delete_original, page))
        while await for_each_row(self._source, self._tenant, self._delete_original):
            pass
        for id in sorted(self._copied):
            await self._delete_copy(id)

    async def _copy(self, row: Row) -> None:
        async def attempt() -> None:
            there = await self._target.schedules.get(self._tenant, row.key)
            if there and is_copy(there, self._record.move.id, of=row):
                return
            # From this step on people are sent to the target, and of two edits the later stands.
            if there and self._record.move.step == "deleting" and as_edited(there).timestamp > row.timestamp:
                return
            columns = copy_of(row, self._record.move.id, self._target.clock.now())
            await self._record.check()
            write = Write("replace" if there else "insert", row.key, columns, there.etag if there else None)
            await self._target.schedules.write(self._tenant, [write])

        if self._etags.get(row.key) != row.etag:
            await self._target.retry(attempt)
        self._etags[row.key] = row.etag
        self._copied.add(row.key)

    async def _delete_original(self, first: Row) -> None:
        """A row that someone else has deleted stays in `_copied`."""
        unread, in_doubt, copied_from = [first], False, self._record.move.copied_from

        async def attempt() -> None:
            nonlocal in_doubt
            row = unread.pop() if unread else await self._source.schedules.get(self._tenant, first.key)
            if row:
                if copied_from is None or row.timestamp > copied_from - _VISIBLE_WITHIN:
                    await self._copy(row)
                await self._record.check()
                try:
                    await self._source.schedules.write(
                        self._tenant, [Write("delete", row.key, etag=row.etag)]
                    )
                except Unavailable:
                    in_doubt = True
                    raise
            (self._copied.discard if row or in_doubt else self._copied.add)(first.key)

        await self._source.retry(attempt)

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
