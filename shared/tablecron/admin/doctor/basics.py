"""Checks of the connection, the clock, blob versioning, the stored format and the nodes."""

import asyncio
from dataclasses import replace
from functools import partial

from tablecron.admin.controls import read_paused_work
from tablecron.admin.doctor.finding import Finding
from tablecron.admin.doctor.rights import OWN, REACH, RETRY_TIMEOUT
from tablecron.admin.leases import list_leases, unheld
from tablecron.admin.ranges import first_of_each, first_rows
from tablecron.admin.workers import list_workers
from tablecron.engine.deployment import Deployment
from tablecron.errors import StorageError
from tablecron.ledger import keys, kinds
from tablecron.ledger.codec import NEWEST_FORMAT, Unreadable, from_row, is_known
from tablecron.model.accounts import HOME
from tablecron.model.layout import Layout
from tablecron.model.values import shown
from tablecron.runtime.clock import MOST_AHEAD, MOST_BEHIND, monotonic
from tablecron.runtime.retries import retry
from tablecron.storage.base import MAX_PAGE, Query
from tablecron.text import span

_FIRST_REPLY = 30.0
# Azure refuses a signed request that is 15 minutes off, so this leaves time to act.
_CLOCK_FAULT = 300.0
_SAMPLE = 50


async def check_connection(deployment: Deployment) -> Finding:
    asked_at = monotonic()
    try:
        async with asyncio.timeout(_FIRST_REPLY):
            time = await retry(deployment.storage.time, deployment.random, RETRY_TIMEOUT)
    except (StorageError, TimeoutError) as error:
        return Finding("connection", "fault", str(error) or f"No reply in {_FIRST_REPLY:g} s.", REACH)
    deployment.clock.observe(time, asked_at=asked_at)
    return Finding("connection", "ok", f"Storage answers; the namespace is {deployment.namespace}.")


async def check_account(home: Deployment, name: str) -> Finding:
    """That this process can sign in to another account, and reaches the one that was added."""
    try:
        async with asyncio.timeout(_FIRST_REPLY):
            await retry(home.account(name).sync, home.random, RETRY_TIMEOUT)
    except (StorageError, TimeoutError) as error:
        return Finding("connection", "fault", str(error) or f"No reply in {_FIRST_REPLY:g} s.", REACH)
    return Finding("connection", "ok", "It answers.")


async def check_moves(deployment: Deployment) -> list[Finding]:
    if (name := deployment.layout.account) and deployment.name == HOME:
        return [
            Finding("accounts", "fault", f"This is the account {name}.", "Name its home in the settings.")
        ]
    moves = (await deployment.fence.moves()).active if deployment.layout.has_others else ()
    return [
        Finding(
            "moves",
            "warning",
            f"The tenant {shown(move.tenant)} is moving to {move.target}, at the step {move.step}.",
            "Unless `tablecron tenants move` is still running, run it again.",
        )
        for move in moves
        if move.source == deployment.name
    ]


async def check_pauses(deployment: Deployment) -> list[Finding]:
    """A pause or a resume that an account was away for has reached only the others."""
    if deployment.name == HOME:
        return []
    homes, own = await read_paused_work(deployment.home), await read_paused_work(deployment)
    differing = [f"the queue {name}" for name in sorted({*homes.queues} ^ {*own.queues})]
    differing += [f"the task {name}" for name in sorted({*homes.tasks} ^ {*own.tasks})]
    detail = f"Paused in only one of home and this account: {', '.join(differing)}."
    return [Finding("pauses", "fault", detail, "Pause or resume each again.")] if differing else []


def check_clock(deployment: Deployment) -> Finding:
    ahead = deployment.clock.difference()
    if -MOST_BEHIND <= ahead <= MOST_AHEAD:
        return Finding("clock", "ok", f"Within {MOST_AHEAD:g} s of the storage service's.")
    return Finding(
        "clock",
        "fault" if abs(ahead) > _CLOCK_FAULT else "warning",
        f"This host is {span(ahead)} {'ahead of' if ahead > 0 else 'behind'} the storage service.",
        "Turn on time synchronisation. Nodes go by the service's clock meanwhile, but Azure refuses"
        " requests that are 15 minutes off.",
    )


async def check_versioning(deployment: Deployment) -> list[Finding]:
    """Looks at the lease whose note the check of rights has just published."""
    if not await retry(partial(deployment.leases.is_versioned, OWN), deployment.random):
        return [Finding("versioning", "ok", "Blob versioning is off.")]
    detail = (
        "Blob versioning is on. Each lease gains 1,440 versions a day, and large values are kept after"
        " they have been pruned or purged."
    )
    remedy = (
        "Turn it off for this account, or add a lifecycle rule that deletes earlier versions in"
        f" {deployment.namespace}-leases and {deployment.namespace}-values."
    )
    return [Finding("versioning", "warning", detail, remedy)]


async def check_format(deployment: Deployment) -> list[Finding]:
    """Every node writes its own row and its lease's note, so a sample of the rest is enough."""
    table = deployment.ledger.table
    layout = await retry(partial(table.get, keys.COMMON, kinds.LAYOUT.prefix), deployment.random)
    samples = await asyncio.gather(
        first_rows(deployment, _formats(kinds.NODES.within(keys.COMMON)), MAX_PAGE),
        first_of_each(deployment, _formats(kinds.DUE.within(None)), _SAMPLE),
        first_of_each(deployment, _formats(kinds.STATES.within(None)), _SAMPLE),
    )
    rows = [*(row for sample in samples for row in sample.rows), *([layout] if layout else [])]
    notes = [lease.note.get("format", "") for lease in await retry(deployment.leases.list, deployment.random)]
    versions = [row.columns.get("Format") for row in rows]
    versions += [int(note) for note in notes if note.isdecimal() and len(note) < 10]
    if newer := [version for version in versions if type(version) is int and version > NEWEST_FORMAT]:
        detail = f"Storage holds format {max(newer)}, and this version knows {NEWEST_FORMAT}."
        return [Finding("format", "fault", detail, "Upgrade tablecron here, and on every older node.")]
    remedy = "Only tablecron may write to the ledger: restore or delete that row."
    if odd := [row for row in rows if not is_known(row.columns.get("Format"))]:
        detail = f"The ledger row {odd[0].partition}/{odd[0].key} has no known format."
        return [Finding("format", "fault", detail, remedy)]
    try:
        if layout:
            # Not through `sync`, which writes a layout into an unused namespace.
            deployment.ledger.layout = from_row(Layout, layout)
    except Unreadable as error:
        return [Finding("format", "fault", str(error), remedy)]
    return [Finding("format", "ok", f"Nothing that was sampled is newer than format {NEWEST_FORMAT}.")]


async def check_nodes(deployment: Deployment) -> list[Finding]:
    """Only warnings: there are none before a first start, nor between runs of `serve --once`."""
    leases, nodes = await asyncio.gather(list_leases(deployment), list_workers(deployment))
    free = ", ".join(lease.name for lease in unheld(leases))
    workers = sum("worker" in node.roles for node in nodes)
    return [
        Finding("leader", "warning", f"Nobody holds {free}.", "Start `tablecron serve` or `scheduler`.")
        if free
        else Finding("leader", "ok", "Every lease is held."),
        Finding("workers", "ok", f"{workers} live.")
        if workers
        else Finding("workers", "warning", "None is live.", "Start `tablecron serve` or `worker`."),
    ]


def _formats(query: Query) -> Query:
    return replace(query, select=["Format"])
