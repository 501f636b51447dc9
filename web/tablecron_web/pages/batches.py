"""Batches, with their progress and their members."""

import asyncio

from fastapi import APIRouter, Response

from tablecron.admin.batches import find_batch, next_batches, next_members, read_progress
from tablecron.client.paging import Cursor
from tablecron.ledger.members import LIVE
from tablecron.storage.base import MAX_PAGE
from tablecron_web.links import link
from tablecron_web.long_actions import or_go_on
from tablecron_web.notices import NOTICES
from tablecron_web.rendering import PAGE_SIZE
from tablecron_web.visit import Visitor

_COUNTED = 4  # Batches in a list, since each costs a request for every partition.
_SAMPLE = 100
_STATUSES = (LIVE, "succeeded", "failed", "cancelled", "skipped")

router = APIRouter(dependencies=NOTICES)


@router.get("/batches")
async def batches(visit: Visitor) -> Response:
    tenant, only_live = visit.tenant, visit.query.get("show") != "all"
    deployment = await visit.deployment(tenant)
    cursor = Cursor(PAGE_SIZE, visit.query.get("page"), "batches", tenant or "")
    page = cursor.page(*await next_batches(deployment, tenant, only_live, cursor.place, PAGE_SIZE))
    progress = await asyncio.gather(
        *(read_progress(deployment, one, _SAMPLE) for one in page.items[:_COUNTED])
    )
    return visit.render("batches.html", tenant=tenant, only_live=only_live, page=page, progress=progress)


@router.get("/batch")
async def batch(visit: Visitor) -> Response:
    client, id = visit.subject()
    deployment = await visit.deployment(client.tenant)
    found = await find_batch(deployment, client.tenant, id)
    status = status if (status := visit.query.get("status")) in _STATUSES else None
    cursor = Cursor(PAGE_SIZE, visit.query.get("page"), "members", found.ref.instance)
    progress, members = await asyncio.gather(
        read_progress(deployment, found, MAX_PAGE),
        next_members(deployment, found, status, cursor.place, PAGE_SIZE),
    )
    return visit.render(
        "batch.html", batch=found, progress=progress, page=cursor.page(*members), shown=status
    )


@router.post("/cancel-batch")
async def cancel(visit: Visitor) -> Response:
    client, id = visit.whole_client(visit.tenant), visit.query.get("id", "")

    async def work() -> str:
        await client.batches.cancel(id)
        return link("batch", tenant=client.tenant, id=id, done="cancel")

    return await or_go_on(visit, work(), "Cancelling the batch")
