"""A tenant's limits and pause, and the paused queues and tasks."""

from typing import Any

from fastapi import APIRouter, Response

from tablecron.admin.controls import read_paused_work
from tablecron.errors import ScheduleError
from tablecron.ledger import kinds
from tablecron.model.tenants import LimitChanges, read_limits
from tablecron.recurrence import format_duration
from tablecron_web.links import link
from tablecron_web.long_actions import or_go_on
from tablecron_web.notices import NOTICES
from tablecron_web.pages.indexes import index_page
from tablecron_web.rendering import PAGE_SIZE
from tablecron_web.visit import Visit, Visitor

_LIMITS = tuple(LimitChanges.__annotations__)

router = APIRouter(dependencies=NOTICES)


@router.get("/tenant")
async def tenant(visit: Visitor) -> Response:
    return await _tenant_page(visit, {}, {})


@router.post("/limit-tenant")
async def limit(visit: Visitor) -> Response:
    """Only what was changed in the form, so that it does not undo what someone else has set meanwhile."""
    client, form = visit.whole_client(visit.tenant), await visit.request.form(max_files=0)
    typed = {name: str(form[name]).strip() for name in _LIMITS if name in form}
    changes: Any = {name: text or None for name, text in typed.items() if text != form.get(f"was_{name}")}
    faults = {}
    for name, value in changes.items():
        one: Any = {name: value}
        try:
            read_limits(one)
        except ScheduleError as error:
            faults[name] = str(error).removeprefix(f"{name}: ")
    if faults:
        return await _tenant_page(visit, {name: str(text) for name, text in form.items()}, faults)

    async def work() -> str:
        await client.set_limits(**changes)
        return link("tenant", tenant=client.tenant, done="limit")

    return await or_go_on(visit, work(), "Bringing the limits to every node")


@router.post("/pause-tenant")
async def pause_tenant(visit: Visitor) -> Response:
    client = visit.whole_client(visit.tenant)

    async def work() -> str:
        await client.pause()
        return link("tenant", tenant=client.tenant)

    return await or_go_on(visit, work(), "Bringing the pause to every node")


@router.post("/resume-tenant")
async def resume_tenant(visit: Visitor) -> Response:
    client = visit.whole_client(visit.tenant)

    async def work() -> str:
        await client.resume()
        return link("tenant", tenant=client.tenant, done="resume")

    return await or_go_on(visit, work(), "Starting the runs that waited")


@router.get("/controls")
async def pauses(visit: Visitor) -> Response:
    work = await read_paused_work(await visit.home())
    tenants = await index_page(visit, kinds.TENANTS, PAGE_SIZE, equals={"Paused": "1"})
    return visit.render("pauses.html", work=work, tenants=tenants, nodes=await visit.admin.workers())


@router.post("/pause-work")
async def pause_work(visit: Visitor) -> Response:
    admin, named = visit.admin, await _queue_or_task(visit)

    async def work() -> str:
        await admin.pause(**named)
        return link("controls", done="pause")

    return await or_go_on(visit, work(), "Bringing the pause to every node")


@router.post("/resume-work")
async def resume_work(visit: Visitor) -> Response:
    admin, named = visit.admin, await _queue_or_task(visit)

    async def work() -> str:
        await admin.resume(**named)
        return link("controls", done="resume")

    return await or_go_on(visit, work(), "Starting the runs that waited")


async def _queue_or_task(visit: Visit) -> dict[str, str]:
    form = await visit.request.form(max_files=0)
    return {name: str(form[name]).strip() for name in ("queue", "task") if name in form}


async def _tenant_page(visit: Visit, typed: dict[str, str], faults: dict[str, str]) -> Response:
    limits = await visit.whole_client(visit.tenant).limits()
    stored = {name: "" if (value := getattr(limits, name)) is None else str(value) for name in _LIMITS}
    if limits.shortest_interval:
        stored["shortest_interval"] = format_duration(limits.shortest_interval)
    fields = stored | {f"was_{name}": text for name, text in stored.items()} | typed
    return visit.render(
        "tenant.html", status=400 if faults else 200, limits=limits, fields=fields, faults=faults
    )
