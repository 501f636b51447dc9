"""What a page says above all else, since nothing on it will happen meanwhile."""

from contextlib import suppress

from fastapi import Depends

from tablecron.admin.workers import NodeInfo, list_workers
from tablecron.errors import NotFound
from tablecron.row import key_problem
from tablecron_web.visit import READING, Visit, Visitor


async def _nodes(visit: Visit) -> list[NodeInfo]:
    """Of the tenant's own account, so that its pages need no other."""
    tenant = visit.tenant
    return await list_workers(await visit.deployment(None if key_problem(tenant or "") else tenant))


async def _read(visit: Visitor) -> None:
    if visit.request.method not in READING:
        return
    if visit.access.all_tenants:
        visit.notices["no_worker"] = not any("worker" in node.roles for node in await _nodes(visit))
    if visit.tenant is not None:
        with suppress(NotFound):  # The page says what is wrong with the name.
            limits = await visit.client().limits()
            visit.notices["paused"] = limits if limits.paused else None


NOTICES = [Depends(_read)]
