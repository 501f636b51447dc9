"""What stands behind a client's `enqueue`, its handles and its batches."""

from collections.abc import Sequence

from tablecron.client import large_view, members
from tablecron.client.connection import Connection
from tablecron.client.runs import Runs
from tablecron.engine import batches, jobs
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
        deployment = await self._connection.ready()
        token = request.token or deployment.token()
        return await jobs.enqueue(deployment, self._tenant, request, token, unsent=unsent)

    async def enqueue_many(self, requests: Sequence[JobRequest]) -> list[Enqueued]:
        return await jobs.enqueue_many(await self._connection.ready(), self._tenant, requests, self.enqueue)

    async def get_run(self, run_id: str) -> Run:
        return await self._runs.get(run_id)

    async def cancel_run(self, run_id: str) -> Run:
        return await self._runs.cancel(run_id)

    async def wait_for_run(self, run_id: str, timeout: float | None) -> Ended:
        deployment = await self._connection.ready()
        found = await self._connection.wait(deployment, self._tenant, run_id, timeout)
        return Ended(found.run, *await large_view.result_of(deployment, found.record))

    async def open_batch(self, request: BatchRequest) -> BatchRecord:
        deployment = await self._connection.ready()
        return await batches.open_batch(deployment, self._tenant, request, deployment.token(), 0)

    async def close_batch(self, ref: BatchRef) -> None:
        await batches.close(await self._connection.ready(), self._tenant, ref)

    async def abandon_batch(self, ref: BatchRef, reason: str) -> None:
        await batches.abandon(await self._connection.ready(), self._tenant, ref, 0, reason)

    async def count_members(self, ref: BatchRef) -> BatchCounts:
        return await members.counts(await self._connection.ready(), self._tenant, ref)

    async def list_members(self, ref: BatchRef, status: RunStatus | None, token: str | None) -> Page[Run]:
        return await members.runs(await self._connection.ready(), self._tenant, ref, status, token)
