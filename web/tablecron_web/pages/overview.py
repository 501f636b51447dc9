"""The first page: is all well, and if not, what needs attention."""

import asyncio

from fastapi import APIRouter, Response

from tablecron.admin.activity import read_activity
from tablecron.admin.sample import Sample
from tablecron.admin.status import read_status
from tablecron_web.charts import charts_of
from tablecron_web.links import link, redirect
from tablecron_web.visit import Visitor

_SHOWN = 7

router = APIRouter()


@router.get("/")
async def overview(visit: Visitor) -> Response:
    if not visit.access.all_tenants:
        return redirect(link("schedules"))
    deployment = await visit.home()
    sample = Sample()
    reading = read_status(deployment, shown=_SHOWN, sample=sample)
    status, activity = await asyncio.gather(reading, read_activity(deployment))
    visit.notices["no_worker"] = bool(
        status.nodes and not status.workers
    )  # No node at all has its own notice.
    whole_day = visit.query.get("range") == "day"
    charts = charts_of(activity.day if whole_day else activity.hour)
    return visit.render(
        "overview.html",
        state=status,
        sample=sample,
        whole_day=whole_day,
        charts=charts,
        incomplete=activity.cut_off,
    )
