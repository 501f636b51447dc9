"""Reads history newest first, for one schedule or job or for a whole tenant.

A tenant's timeline has its records in order of time. Those from before `tablecron upgrade` are in order only
within an entity group, so a scan visits every group, and jumps on once a group's are too old for the page.
"""

from bisect import insort
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import fields
from datetime import UTC, datetime, timedelta
from functools import partial

from tablecron.client.connection import Connection
from tablecron.client.large_view import listed_note
from tablecron.client.paging import Cursor
from tablecron.engine.deployment import Deployment
from tablecron.errors import ScheduleError
from tablecron.ledger import keys, kinds, timeline
from tablecron.ledger.table import readable
from tablecron.model import marks, values
from tablecron.model.history import HistoryRecord, TimelineRow
from tablecron.model.ids import group_of
from tablecron.model.layout import ALWAYS, PARTITIONS
from tablecron.recurrence import parse_instant
from tablecron.row import Row
from tablecron.runtime.retries import all_of, retry
from tablecron.storage.base import MAX_PAGE, Query, RowPage
from tablecron.views import HistoryEntry, Page

Since = datetime | timedelta | str

_REREAD = 4  # A page of the timeline begins a little before the last one ended.
_FEWEST_ROWS = 100


def read_since(since: Since | None, now: datetime) -> datetime | None:
    """An instant, in UTC unless it says otherwise, or a length of time before now."""
    if since is None:
        return None
    if isinstance(since, timedelta) or (isinstance(since, str) and not since.strip().isdigit()):
        with suppress(ScheduleError):
            return now - timedelta(seconds=values.read_duration(since))
    return values.named("since", lambda value: parse_instant(value, UTC), since)


def entry_of(record: HistoryRecord) -> HistoryEntry:
    copied = {field.name: getattr(record, field.name) for field in fields(HistoryEntry)}
    shown = {"result": marks.load_shown(record.result), "note": listed_note(None, record)}
    return HistoryEntry(**copied | shown)


async def list_history(
    connection: Connection,
    tenant: str | None,
    id: str | None,
    since: Since | None,
    limit: int,
    token: str | None,
) -> Page[HistoryEntry]:
    id = None if id is None else values.named("id", values.read_job_id, id)
    cursor = Cursor(limit, token, "history", *(() if tenant is None else (tenant,)), id or "")
    deployment = await connection.reading(tenant)
    page = await newest_records(deployment, tenant, id, read_since(since, deployment.clock.now()), cursor)
    return Page(tuple(map(entry_of, page)), page.token)


async def newest_records(
    deployment: Deployment,
    tenant: str | None,
    id: str | None,
    since: datetime | None,
    cursor: Cursor,
    wanted: Callable[[HistoryRecord], bool] = lambda record: True,
) -> Page[HistoryRecord]:
    """With no `tenant`, of every tenant."""
    layout = deployment.layout
    timeline_from = layout.timeline_from if layout.format >= timeline.FORMAT else None
    newest = _Newest(cursor, since, lambda record: id in (None, record.id) and wanted(record), timeline_from)
    if id is not None and tenant is not None:
        group = group_of(tenant, id)
        prefix = kinds.HISTORY.of(tenant, group)
        start = prefix + newest.first_age
        await _search(deployment, [group[0]], prefix, start, newest.size, newest.offer, newest.key_after)
    else:
        if timeline_from:
            prefix = kinds.TIMELINE.prefix if tenant is None else kinds.TIMELINE.of(tenant)
            start = prefix + (newest.first_copied_age if tenant else "")
            size = newest.size + _REREAD
            await _search(
                deployment, PARTITIONS, prefix, start, size, newest.offer_copies, newest.key_after_copies
            )
        if newest.go_on_before_the_timeline():
            prefix = kinds.HISTORY.prefix if tenant is None else kinds.HISTORY.of(tenant)
            await _search(deployment, PARTITIONS, prefix, prefix, newest.size, newest.offer, newest.key_after)
    found, beyond = newest.found[: cursor.limit], newest.found[cursor.limit :]
    return cursor.page([record for _, record in found], beyond[0][0] if beyond else None)


class _Newest:
    """Keeps a page of records and one more. A place is a record's age, then what breaks ties."""

    def __init__(
        self,
        cursor: Cursor,
        since: datetime | None,
        wanted: Callable[[HistoryRecord], bool],
        timeline_from: datetime | None,
    ) -> None:
        self.found: list[tuple[str, HistoryRecord]] = []
        self.size = cursor.limit + 1
        self._first = cursor.place
        self._last = f"{keys.age(since) if since else ''}~"
        self._wanted = wanted
        self._timeline_from = timeline_from
        self._last_copied = f"{keys.age(timeline_from)}~" if timeline_from else ""

    @property
    def first_age(self) -> str:
        return self._first.partition(".")[0][:20]

    @property
    def first_copied_age(self) -> str:
        """A row of the timeline has the age of its newest record, and the others are a little older."""
        age, span = self.first_age, timeline.SPAN // timedelta(microseconds=1)
        return f"{max(0, int(age) - span):018d}" if age.isascii() and age.isdigit() else age

    def go_on_before_the_timeline(self) -> bool:
        """False if no such record could be on this page."""
        self._first = max(self._first, self._last_copied)
        return self._timeline_from != ALWAYS and self._first < self._last

    def offer(self, row: Row) -> None:
        """Consider a row of the history."""
        _, _, group, own = row.key.split(".", 3)
        place = f"{own}.{group}"
        if self._first <= place <= self._last and (record := readable(HistoryRecord, row)):
            self._add(place, record)

    def key_after(self, row: Row) -> str:
        """The next key of the history that is worth reading."""
        kind, tenant, group, own = row.key.split(".", 3)
        place, prefix = f"{own}.{group}", f"{kind}.{tenant}.{group}."
        return max(f"{row.key}!", prefix + self.first_age) if place < self._last else f"{prefix}~"

    def offer_copies(self, row: Row) -> None:
        """Consider a row of the timeline."""
        _, _, age, unique, _ = row.key.split(".", 4)
        is_wanted = self.first_copied_age <= age <= min(self._last, self._last_copied)
        for record in copies.records if is_wanted and (copies := readable(TimelineRow, row)) else ():
            place = f"{keys.age(record.ended_at)}.{unique}.{group_of(record.tenant, record.id)}"
            if self._first <= place <= min(self._last, self._last_copied):
                self._add(place, record)

    def key_after_copies(self, row: Row) -> str:
        """The next key of the timeline that is worth reading."""
        kind, tenant, age, unique, _ = row.key.split(".", 4)
        prefix = f"{kind}.{tenant}."
        goes_on = f"{age}.{unique}.~" < min(self._last, self._last_copied)
        return max(f"{row.key}!", prefix + self.first_copied_age) if goes_on else f"{prefix}~"

    def _add(self, place: str, record: HistoryRecord) -> None:
        if self._wanted(record):
            insort(self.found, (place, record), key=lambda pair: pair[0])
            del self.found[self.size :]
            if len(self.found) == self.size:
                self._last = self.found[-1][0]


async def _search(
    deployment: Deployment,
    partitions: Sequence[str],
    prefix: str,
    start: str,
    size: int,
    offer: Callable[[Row], None],
    key_after: Callable[[Row], str],
) -> None:
    end, first_limit = f"{prefix}~", min(max(size, _FEWEST_ROWS), MAX_PAGE)

    async def read(partition: str, start: str, limit: int, token: str | None = None) -> RowPage:
        query = Query(partition=partition, key_from=start, key_before=end)
        request = partial(deployment.ledger.table.page, query, limit=limit, token=token)
        page = await retry(request, deployment.random)
        for row in page.rows:
            offer(row)
        return page

    async def go_on(partition: str, page: RowPage, start: str, limit: int) -> None:
        while page.token is not None:
            onward = [key_after(row) for row in page.rows]
            start, token = (onward[-1], None) if onward else (start, page.token)
            if start >= end:
                return
            # Where most rows are worth reading, as a job's one record is, larger pages save requests.
            is_dense = 2 * len(set(onward)) > len(onward)
            limit = min(4 * limit, MAX_PAGE) if is_dense else first_limit
            page = await read(partition, start, limit, token)

    # The first pages together most often fill the answer, so no partition reads on until all are in.
    pages = await all_of(read(at, start, first_limit) for at in partitions)
    await all_of(go_on(at, page, start, first_limit) for at, page in zip(partitions, pages, strict=True))
