"""What stands behind a client's `enqueue`, its handles and its batches."""

from collections.abc import Sequence
from contextlib import suppress

from tablecron.client import large_view, members
from tablecron.client.connection import Connection
from tablecron.client.runs import Runs
from tablecron.engine import batches, jobs
from tablecron.engine.fence import Moving
from tablecron.model.batches import BatchRecord
from tablecron.model.jobs import BatchRequest, Enqueued, JobRequest
from tablecron.model.runs import BatchRef
from tablecron.tasks.handles import Ended
from tablecron.views import BatchCounts, Page, Run, RunStatus


class TenantJobs:
    def __init__(self, connection: Connection, tenant: str) -> None:
        self._connection = connection
        self._tenant = tenant
        self._runs = Runs(connection, tenant)

    async def enqueue(self, request: JobRequest, unsent: jobs.Unsent | None = None) -> Enqueued:
        """A write that meets a move is made again in the new account, where its token keeps it one job."""
        first = await self._connection.writing(self._tenant)
        token = request.token or first.token()
        with suppress(Moving):
            return await jobs.enqueue(first, self._tenant, request, token, unsent=unsent)
        account = await self._connection.writing(self._tenant)
        return await jobs.enqueue(account, self._tenant, request, token, again=True)

    async def enqueue_many(self, requests: Sequence[JobRequest]) -> list[Enqueued]:
        return await jobs.enqueue_many(
            await self._connection.writing(self._tenant), self._tenant, requests, self.enqueue
        )

    async def get_run(self, run_id: str) -> Run:
        return await self._runs.get(run_id)

    async def cancel_run(self, run_id: str) -> Run:
        return await self._runs.cancel(run_id)

    async def wait_for_run(self, run_id: str, timeout: float | None) -> Ended:
        deployment, found = await self._connection.ended(self._tenant, run_id, timeout)
        return Ended(found.run, *await large_view.result_of(deployment, found.record))

    async def open_batch(self, request: BatchRequest) -> BatchRecord:
        deployment = await self._connection.writing(self._tenant)
        return await batches.open_batch(deployment, self._tenant, request, deployment.token(), 0)

    async def close_batch(self, ref: BatchRef) -> None:
        await batches.close(await self._connection.writing(self._tenant), self._tenant, ref)

    async def abandon_batch(self, ref: BatchRef, reason: str) -> None:
        await batches.abandon(await self._connection.writing(self._tenant), self._tenant, ref, 0, reason)

    async def count_members(self, ref: BatchRef) -> BatchCounts:
        return await members.counts(await self._connection.reading(self._tenant), self._tenant, ref)

    async def list_members(self, ref: BatchRef, status: RunStatus | None, token: str | None) -> Page[Run]:
        return await members.runs(
            await self._connection.reading(self._tenant), self._tenant, ref, status, token
        )
