"""Moves a deployment to the newest stored format. Nothing is rewritten in bulk, and no node has to stop."""

from dataclasses import dataclass, replace
from datetime import timedelta

from tablecron.engine.deployment import Deployment
from tablecron.engine.nodes import live_nodes
from tablecron.errors import Conflict
from tablecron.ledger.codec import NEWEST_FORMAT
from tablecron.model.columns import LATER_FORMAT, needing_upgrade
from tablecron.model.values import shown
from tablecron.runtime.retries import retry
from tablecron.storage.base import Query

# What an operator must know before each format.
_CHANGES = {
    2: (
        "Nodes and clients of earlier releases will refuse this deployment, so there is no way back.",
        "Arguments and results past 16 KiB will be kept in blobs, so workers and clients need the blob role.",
        "A pipeline's lock will be held for its whole run, and its steps will take their own locks too.",
        "The ledger will keep the last 64 KiB that each failed attempt logged, unless keep_logs is none.",
        "Priorities and tenants' backlogs will use more Azure queues: give an autoscaler a rule for each of"
        " -high, -low and -alta to -altd, as it has for -main and -bulk.",
        "In a deep backlog a message will hold up to 32 runs, so an autoscaler will count fewer messages.",
    )
}
_MOST_TOLD = 50
_HEARD_WITHIN = timedelta(minutes=5)  # Until then a node or a client may go on writing the old format.


@dataclass(frozen=True, slots=True)
class Upgrade:
    format: int
    newest_format: int
    changes: tuple[str, ...]


async def plan_upgrade(deployment: Deployment) -> Upgrade:
    """Raises `Conflict` while a node that cannot read the newest format is live."""
    await _refuse_older_nodes(deployment)
    format = deployment.layout.format
    changes = [change for later in range(format + 1, NEWEST_FORMAT + 1) for change in _CHANGES[later]]
    if format < LATER_FORMAT:
        changes += await _rows_that_change(deployment)
    return Upgrade(format, NEWEST_FORMAT, tuple(changes))


async def upgrade(deployment: Deployment) -> None:
    await _refuse_older_nodes(deployment)
    heard = deployment.clock.service_now() + _HEARD_WITHIN
    await deployment.change_layout(
        lambda layout: replace(layout, format=NEWEST_FORMAT, timeline_from=layout.timeline_from or heard)
    )


async def _refuse_older_nodes(deployment: Deployment) -> None:
    nodes = await retry(lambda: live_nodes(deployment), deployment.random)
    if older := [node.identity.name for node, _ in nodes if node.format < NEWEST_FORMAT]:
        raise Conflict(
            f"these nodes run an earlier release, so upgrade or stop them first: {', '.join(older)}"
        )


async def _rows_that_change(deployment: Deployment) -> list[str]:
    """Rows with a column of their own whose name and value the newest format reads."""
    told: list[str] = []
    count = 0
    async for row in deployment.rows(deployment.schedules, Query()):
        if (columns := needing_upgrade(row.columns)) and (count := count + 1) <= _MOST_TOLD:
            which = f"{shown(row.key)} of the tenant {shown(row.partition)}"
            told.append(f"The schedule {which} will begin to obey {', '.join(columns)}.")
    return told + (
        [f"So will {count - _MOST_TOLD:,} more; `schedules export` shows them."] * (count > _MOST_TOLD)
    )
