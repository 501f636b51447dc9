"""`client.schedules`."""

import asyncio
from collections.abc import AsyncGenerator, Iterable
from datetime import datetime, time
from functools import partial
from typing import Literal, Unpack, get_args

from tablecron.client import schedule_view
from tablecron.client.connection import Connection
from tablecron.client.paging import PAGE_SIZE, BadToken, Cursor, read_limit
from tablecron.client.search import search_rows
from tablecron.engine import schedule_rows, transactions
from tablecron.engine.cells import Columns
from tablecron.engine.deployment import Deployment
from tablecron.errors import Conflict, ScheduleError
from tablecron.model.ids import Key
from tablecron.model.jobs import TaskRef
from tablecron.model.options import Changes, Options, columns_for
from tablecron.model.values import named, read_choice, shown
from tablecron.recurrence import Recurrence
from tablecron.recurrence.instants import Written, read_written
from tablecron.recurrence.schedule import zone_of
from tablecron.row import Row
from tablecron.runtime.retries import retry
from tablecron.storage.base import Query, Rejected
from tablecron.storage.tokens import decode_token
from tablecron.transitions import requests
from tablecron.views import Page, Schedule

OnTriggered = Literal["run_after", "ignore"]


class Schedules:
    """One tenant's schedules. An edit takes effect before its call returns."""

    def __init__(self, connection: Connection, tenant: str) -> None:
        self._connection = connection
        self._tenant = tenant

    async def create(
        self, id: str, *, task: TaskRef, schedule: str | Recurrence, **options: Unpack[Options]
    ) -> Schedule:
        """Add a schedule. Raises `Conflict` if the id is taken."""

        def is_free(row: Row | None) -> None:
            if row:
                raise Conflict(f"the tenant {shown(self._tenant)} already has a schedule {shown(id)}")

        return await self._put(id, columns_for({"task": task, "schedule": schedule, **options}), is_free)

    async def put(
        self, id: str, *, task: TaskRef, schedule: str | Recurrence, **options: Unpack[Options]
    ) -> Schedule:
        """Add a schedule or replace it: options that are left out go back to their defaults.

        Those that may be a row's own columns, such as `backoff`, stay unless they are given as None.
        """
        return await self._put(id, columns_for({"task": task, "schedule": schedule, **options}), None)

    async def get(self, id: str) -> Schedule:
        """Raises `NotFound`."""
        key, deployment = schedule_rows.key_of(self._tenant, id), await self._connection.reading(self._tenant)
        return await _read(deployment, key)

    async def list(
        self, *, search: str | None = None, limit: int = PAGE_SIZE, token: str | None = None
    ) -> Page[Schedule]:
        """This tenant's schedules, in the order of their ids.

        With `search`, those whose id or task has each of its words, in any letter case. A page may then be
        short or empty and still have a token.
        """
        if search is not None:
            return await self._search(self._tenant, search, limit, token)
        cursor = Cursor(limit, token, "schedules", self._tenant)
        deployment = await self._connection.reading(self._tenant)

        # Not the service's own token, which can name the next tenant's first row.
        async def found() -> AsyncGenerator[tuple[str, Row], None]:
            query = Query(partition=self._tenant, key_from=cursor.place or None)
            async for row in deployment.rows(deployment.schedules, query, cursor.limit + 1):
                yield row.key, row

        page = await cursor.fill(found())
        return Page(await _shown(deployment, page), page.token)

    async def list_across_tenants(
        self, *, search: str | None = None, limit: int = PAGE_SIZE, token: str | None = None
    ) -> Page[Schedule]:
        """Every tenant's schedules, by tenant and id: for operators, and never for a customer.

        `search` is as for `list`, and looks in the tenant's name too.
        """
        if search is not None:
            return await self._search(None, search, limit, token)
        limit, token, found = read_limit(limit), token or None, list[Row]()
        if token:
            try:
                decode_token(token)
            except Rejected:
                raise BadToken from None
        deployment = await self._connection.reading(None)
        while True:
            read = partial(deployment.schedules.page, Query(), limit=limit - len(found), token=token)
            page = await retry(read, deployment.random)
            found, token = [*found, *page.rows], page.token
            if token is None or len(found) == limit:
                return Page(await _shown(deployment, found), token)

    async def update(self, id: str, *, etag: str | None = None, **changes: Unpack[Changes]) -> Schedule:
        """Change only what is given; None goes back to the default.

        With the `etag` of a schedule that was read, raises `Conflict` if someone has edited it since.
        """
        key, columns = schedule_rows.key_of(self._tenant, id), columns_for(changes)
        deployment, shortest = (
            await self._connection.writing(self._tenant),
            self._connection.shortest_interval,
        )
        await schedule_rows.refuse_before_upgrade(deployment, columns)
        written = await schedule_rows.update_row(
            deployment, key, columns, etag=etag, shortest_interval=shortest
        )
        return await _after(deployment, written)

    async def pause(self, id: str) -> Schedule:
        """Start no more runs. One that has started goes on."""
        return await self.update(id, enabled=False)

    async def resume(self, id: str) -> Schedule:
        """Go on from now, also after `pause_after` failures. What fell due meanwhile is not made up for."""
        return await self.update(id, enabled=True)

    async def delete(self, id: str, *, etag: str | None = None) -> None:
        """Remove a schedule. A run that has started goes on, and the history stays."""
        key = schedule_rows.key_of(self._tenant, id)
        await schedule_rows.delete_row(await self._connection.writing(self._tenant), key, etag=etag)

    async def trigger(self, id: str, *, on_duplicate: OnTriggered = "run_after") -> str:
        """Run it once now, even if it is paused, and return the `run_id`. Its regular times stay.

        With `on_duplicate="ignore"`, a triggered run that has not yet ended is returned instead.
        """
        choice = named("on_duplicate", partial(read_choice, choices=get_args(OnTriggered)), on_duplicate)
        key, deployment = schedule_rows.key_of(self._tenant, id), await self._open_tenant()
        transition = partial(
            requests.trigger, key=key, request=deployment.token(), unless_live=choice == "ignore"
        )
        return await transactions.apply(deployment, key, transition)

    async def backfill(self, id: str, start: datetime | str, end: datetime | str) -> str:
        """Run the occurrences from `start` to `end` one after another, and return the first `run_id`.

        Both are inclusive, and wall time in the schedule's zone unless they carry an offset.
        """
        key, deployment = schedule_rows.key_of(self._tenant, id), await self._open_tenant()
        first, last = named("start", read_written, start), named("end", read_written, end)
        schedule = await _read(deployment, key)
        requests.refuse_if_invalid(key, schedule.status, schedule.problem)  # It may have no zone.
        zone = zone_of(schedule.schedule or "", schedule.timezone)
        until = ends = last.utc(zone)
        if last.date_only:  # The whole day, or as much of it as has passed.
            ends = Written(datetime.combine(last.value, time.max)).utc(zone)
            until = max(until, min(ends, deployment.clock.now()))
        if ends < first.utc(zone):
            raise ScheduleError("the backfill's end is before its start")
        transition = partial(
            requests.backfill, key=key, request=deployment.token(), start=first.utc(zone), end=until
        )
        return await transactions.apply(deployment, key, transition)

    async def _search(self, tenant: str | None, search: str, limit: int, token: str | None) -> Page[Schedule]:
        deployment = await self._connection.reading(tenant)
        page = await search_rows(deployment, tenant, search, limit, token)
        return Page(await _shown(deployment, page), page.token)

    async def _put(self, id: str, columns: Columns, guard: schedule_rows.Guard | None) -> Schedule:
        deployment, shortest = (
            await self._connection.writing(self._tenant),
            self._connection.shortest_interval,
        )
        await schedule_rows.refuse_before_upgrade(deployment, columns)
        written = await schedule_rows.put_row(
            deployment, self._tenant, id, columns, guard=guard, shortest_interval=shortest
        )
        return await _after(deployment, written)

    async def _open_tenant(self) -> Deployment:
        deployment = await self._connection.writing(self._tenant)
        await retry(partial(deployment.refuse_if_closed, self._tenant), deployment.random)
        return deployment


async def _read(deployment: Deployment, key: Key) -> Schedule:
    entry = await retry(partial(deployment.ledger.entry, key), deployment.random)
    row = await retry(partial(deployment.schedules.get, key.tenant, key.id), deployment.random)
    if row is None:
        raise requests.missing(key)
    return schedule_view.with_state(
        deployment.read_row(row), entry.state if entry else None, deployment.clock.now()
    )


async def _after(deployment: Deployment, written: schedule_rows.Written) -> Schedule:
    if written.effect == "unchanged" and written.state is None:
        return await schedule_view.listed(deployment, written.row)
    return schedule_view.with_state(deployment.read_row(written.row), written.state, deployment.clock.now())


async def _shown(deployment: Deployment, found: Iterable[Row]) -> tuple[Schedule, ...]:
    return tuple(await asyncio.gather(*(schedule_view.listed(deployment, row) for row in found)))
