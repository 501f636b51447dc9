"""`client.batches`, for both clients."""

from collections.abc import AsyncGenerator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar, get_args

from tablecron.admin.batches import find_batch
from tablecron.client.connection import Connection
from tablecron.client.paging import PAGE_SIZE, BadToken, Cursor
from tablecron.engine import batches
from tablecron.engine.deployment import Deployment
from tablecron.errors import Conflict
from tablecron.ledger import keys, kinds
from tablecron.ledger.members import LIVE
from tablecron.ledger.table import readable
from tablecron.model import values
from tablecron.model.batches import BatchRecord, BatchStatus
from tablecron.model.jobs import TaskRef, read_batch
from tablecron.model.layout import PARTITIONS
from tablecron.model.runs import CANCELLED
from tablecron.model.values import named, shown
from tablecron.tasks.batches import AsyncBatch, Batch, Opening
from tablecron.tasks.routes import Route
from tablecron.views import Page

B = TypeVar("B", Batch, AsyncBatch)


class _Batches:
    def __init__(self, connection: Connection, tenant: str, route: Route) -> None:
        self._connection = connection
        self._tenant = tenant
        self._route = route

    def open(
        self,
        id: str,
        *,
        then: TaskRef | None = None,
        args: Mapping[str, object] | None = None,
        queue: str | None = None,
    ) -> Opening:
        """For a `with` block, or `async with`. `then` runs once the block and every member have ended.

        Raises `Conflict` while another batch with this id is open or running.
        """
        return Opening(self._route, read_batch(id, then, args, queue))

    async def _get(self, kind: type[B], id: str) -> B:
        return kind._of(self._route, await self._find(await self._connection.reading(self._tenant), id))

    async def _cancel(self, kind: type[B], id: str) -> B:
        deployment = await self._connection.writing(self._tenant)
        found = await self._find(deployment, id)
        batch = await batches.cancel(deployment, self._tenant, found.ref, CANCELLED)
        if batch is None or batch.status != "cancelled":
            raise Conflict(f"the batch {shown(id)} has already finished")
        return kind._of(self._route, batch)

    async def _list(self, kind: type[B], status: str | None, limit: int, token: str | None) -> Page[B]:
        if status is not None:
            status = named("status", partial(values.read_choice, choices=get_args(BatchStatus)), status)
        cursor = Cursor(limit, token, "batches", self._tenant, status or "")
        page = await cursor.fill(self._listed(await self._connection.reading(self._tenant), status, cursor))
        return Page(tuple(kind._of(self._route, batch) for batch in page), page.token)

    async def _find(self, deployment: Deployment, id: str) -> BatchRecord:
        return await find_batch(deployment, self._tenant, named("id", values.read_job_id, id))

    async def _listed(
        self, deployment: Deployment, status: str | None, cursor: Cursor
    ) -> AsyncGenerator[tuple[str, BatchRecord], None]:
        if len(cursor.place) > 100:
            raise BadToken
        own = kinds.BATCHES.of(self._tenant)
        equals = {"Status": LIVE if status in ("open", "running") else status} if status else {}
        for partition in (one for one in PARTITIONS if one >= cursor.place[:1]):
            query = replace(keys.under(partition, own), key_from=own + cursor.place, equals=equals)
            async for row in deployment.rows(deployment.ledger.table, query, cursor.limit + 1):
                if (batch := readable(BatchRecord, row)) and status in (None, batch.status):
                    yield row.key.removeprefix(own), batch


class Batches(_Batches):
    """One tenant's batches. An id stands for the latest batch that was opened with it."""

    def get(self, id: str) -> Batch:
        """Raises `NotFound`."""
        batch: Batch = self._route.call(self._get(Batch, id))
        return batch

    def list(
        self, *, status: BatchStatus | None = None, limit: int = PAGE_SIZE, token: str | None = None
    ) -> Page[Batch]:
        """In no particular order."""
        page: Page[Any] = self._route.call(self._list(Batch, status, limit, token))
        return page

    def cancel(self, id: str) -> Batch:
        """Cancel its members and its `then`. Raises `Conflict` if it has finished."""
        batch: Batch = self._route.call(self._cancel(Batch, id))
        return batch


class AsyncBatches(_Batches):
    """`Batches` for asyncio."""

    async def get(self, id: str) -> AsyncBatch:
        return await self._get(AsyncBatch, id)

    async def list(
        self, *, status: BatchStatus | None = None, limit: int = PAGE_SIZE, token: str | None = None
    ) -> Page[AsyncBatch]:
        return await self._list(AsyncBatch, status, limit, token)

    async def cancel(self, id: str) -> AsyncBatch:
        return await self._cancel(AsyncBatch, id)
