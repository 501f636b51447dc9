"""Deletes a moving tenant's schedule rows from the old account, and the copy of any that a person deleted.

A missing row does not say who deleted it. So the mover deletes a range of rows in one transaction with
a marker row of its own: while the marker is there, whatever is missing from its range was deleted by hand.
"""

from dataclasses import replace
from functools import partial

from tablecron.admin.moving.record import Record
from tablecron.admin.moving.schedules import ScheduleRows
from tablecron.row import Row, code_units
from tablecron.storage.base import MAX_WRITES, Query, Write

_DELETED_TOGETHER = 90  # Which leaves room in the transaction for rows that are typed in meanwhile.
_NOTE = "This tenant is moving to another account. `tablecron tenants move` deletes this row."


class Originals:
    def __init__(self, record: Record, copies: ScheduleRows) -> None:
        self._record, self._copies = record, copies
        self._source, self._tenant = record.source, record.tenant
        self._marker = f"moving-{record.move.id}"

    async def delete(self) -> None:
        await self._source.retry(self._delete_marked)  # What an earlier mover had begun.
        while await self._delete_listed():  # Until none is left, so that a late row is copied too.
            pass
        await self._copies.delete_copies(
            within=Query(self._tenant, key_from=self._record.move.deleted_before)
        )
        await self._source.retry(self._delete_spare_marker)

    async def _delete_listed(self) -> bool:
        found = False
        async for page in self._source.pages(self._source.schedules, Query(self._tenant), _DELETED_TOGETHER):
            ids = [row.key for row in page if row.key != self._marker]
            reached = self._record.move.deleted_before
            late = [id for id in ids if code_units(id) < code_units(reached)]
            for id in late:  # Singly, since the mover has deleted the rows between them.
                await self._delete_range(id, _after(id))
            if len(late) < len(ids):
                await self._delete_range(reached, _after(ids[-1]))
            found = found or bool(ids)
        return found

    async def _delete_range(self, start: str, before: str) -> None:
        async def mark() -> str:
            await self._record.check()
            write = Write("upsert", self._marker, {"From": start, "Before": before, "Note": _NOTE})
            return (await self._source.schedules.write(self._tenant, [write]))[0]

        etag, move = await self._source.retry(mark), self._record.move
        reached = max(move.deleted_before, before, key=code_units)
        await self._record.save(replace(move, deleted_before=reached, marker_etag=etag))
        await self._source.retry(self._delete_marked)

    async def _delete_marked(self) -> None:
        if (marker := await self._get_marker()) is None:
            return
        within = Query(
            self._tenant, key_from=str(marker.columns["From"]), key_before=str(marker.columns["Before"])
        )
        rows = [
            row async for row in self._source.rows(self._source.schedules, within) if row.key != marker.key
        ]
        if await self._get_marker() is None:  # An earlier try has landed late, and the list may show it.
            return
        await self._copies.delete_copies(but={row.key for row in rows}, within=within)
        await self._copies.copy_late_edits(rows)
        await self._record.check()
        deletes = [Write("delete", row.key, etag=row.etag) for row in (marker, *rows)]
        await self._source.schedules.write(self._tenant, deletes[:MAX_WRITES])

    async def _get_marker(self) -> Row | None:
        """Only the one that the record names. Without it, copies stay."""
        row = await self._source.retry(partial(self._source.schedules.get, self._tenant, self._marker))
        return row if row and row.etag == self._record.move.marker_etag else None

    async def _delete_spare_marker(self) -> None:
        if await self._source.schedules.get(self._tenant, self._marker):
            await self._source.schedules.write(self._tenant, [Write("delete", self._marker)])


def _after(id: str) -> str:
    """The next key: none may hold a character below the space."""
    return f"{id} "
