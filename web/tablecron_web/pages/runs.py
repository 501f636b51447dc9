"""Runs: those that are due, those that wait, and one at a time."""

import asyncio

from fastapi import APIRouter, Response

from tablecron.admin.ranges import readable_entry
from tablecron.client import run_view
from tablecron.client.lock_pages import lock_id, locks_of_run
from tablecron.client.paging import Cursor
from tablecron.client.waiting_pages import next_waiting
from tablecron.engine.deployment import Deployment
from tablecron.ledger import keys, kinds
from tablecron.model.indexes import Due
from tablecron.model.locks import LockName
from tablecron.views import Run
from tablecron_web.graphs import graph_of
from tablecron_web.notices import NOTICES
from tablecron_web.pages.indexes import index_page
from tablecron_web.visit import Visitor

# Each costs a request, for its state.
_RUNS = 25
_MOST_ATTEMPTS = 100

router = APIRouter(dependencies=NOTICES)


@router.get("/runs")
async def runs(visit: Visitor) -> Response:
    """From the due index, since `runs.list` reads every state that a tenant has."""
    if not visit.access.all_tenants:
        own = await visit.client().runs(limit=_RUNS, token=visit.query.get("page"))
        return visit.render("tenant_runs.html", page=own)
    deployment, later = await visit.deployment(), visit.query.get("when") == "later"
    now = keys.due_at(deployment.clock.now())
    page = await index_page(visit, kinds.DUE, _RUNS, start=now if later else "", before="" if later else now)
    found = await asyncio.gather(*(_run_behind(deployment, due) for due in page))
    rows = list(zip(page, found, strict=True))
    return visit.render("runs.html", later=later, rows=rows, token=page.token)


@router.get("/waiting")
async def waiting(visit: Visitor) -> Response:
    deployment, cursor = await visit.deployment(), Cursor(_RUNS, visit.query.get("page"), "waiting")
    return visit.render("waiting.html", page=cursor.page(*await next_waiting(deployment, cursor.place)))


@router.get("/run")
async def run(visit: Visitor) -> Response:
    client, id = visit.subject()
    found = await client.run(id)
    attempts = await client.attempts(found, _MOST_ATTEMPTS)
    logs, more = await client.logs(found), len(attempts) == _MOST_ATTEMPTS
    locks, more_locks = list[LockName](), False
    if visit.access.all_tenants:
        locks, more_locks = await locks_of_run(await visit.with_home(found.tenant), found)
    return visit.render(
        "run.html",
        run=found,
        attempts=attempts,
        logs=logs,
        more=more,
        graph=graph_of(found.steps),
        pipeline=await client.pipeline_of(found),
        locks={lock_id(name): name.label for name in locks},
        more_locks=more_locks,
    )


async def _run_behind(deployment: Deployment, due: Due) -> Run | None:
    """None for an occurrence that no worker has taken up yet."""
    entry = await readable_entry(deployment, due.key)
    return next(iter(run_view.live_runs(entry, deployment.clock)), None) if entry else None
