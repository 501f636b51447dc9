"""What operators and time do to a deployment: upgrades, pruning, purges and a deleted ledger."""

import asyncio
import json
import math
from contextlib import suppress
from datetime import timedelta
from itertools import product

from tablecron import Conflict, StorageError
from tablecron.admin.upgrade import upgrade as upgrade_deployment
from tablecron.aio import Client
from tablecron.ledger import keys, kinds
from tablecron.storage.base import Write
from tablecron_scheduler.pruner import prune_kind
from tests.simulation.processes import LEDGER, SCHEDULES
from tests.simulation.story import LEAVER, Loss, Purge
from tests.support.pool import delete_ledger as delete_table

# A request may land this long after it was sent.
_LATEST_LANDING = 13
_PRUNED = (
    *(kinds.LOCKS, kinds.STATES, kinds.FAILURES, kinds.RECENT_FAILURES, kinds.HISTORY),
    *(kinds.BATCHES, kinds.GATES, kinds.MEMBERS),
)


def upgrade(world, victim):
    world.note("upgrade")
    world.story.upgraded_at = min(world.story.upgraded_at, world.now())
    world.operate(upgrade_deployment(world.operator))


def add_unknown_fields(world, victim):
    """As a later release would, to a schedule's state and to the progress inside it."""
    rows = [row for row in world.account.rows(LEDGER, kinds.STATES.within(None)) if keys.is_schedule(row.key)]
    if rows and not world.accounts.step():
        row = world.random.choice(rows)
        body = json.loads(row.columns["Body"])
        body["later"] = body["course"]["later"] = [{"field": None}]
        world.note("unknown fields added", row.key)
        world.account.write(LEDGER, row.partition, [Write("merge", row.key, {"Body": json.dumps(body)})])


def prune(world, victim):
    """The real pruner, with seconds in place of days.

    An idle lock may go at any age, unless a request can land so late that it would create the row again.
    """
    lock_kept = _LATEST_LANDING if "late requests" in world.story.faults else 0

    async def work():
        for (name, account), kind in product(world.accounts.by_name.items(), _PRUNED):
            for partition in sorted({row.partition for row in account.rows(LEDGER, kind.within(None))}):
                kept = lock_kept if kind is kinds.LOCKS else _retention(world)
                if kind is kinds.HISTORY:
                    before = world.now() - kept + story.clock_error
                    story.pruned_before = max(story.pruned_before, before)
                with suppress(StorageError):
                    there = victim.deployment.account(name)
                    if "accounts" in world.kinds:
                        await victim.deployment.ready(), await there.ready()
                    await prune_kind(there, partition, kind, timedelta(seconds=kept))

    story = world.story
    story.pruned_before = max(story.pruned_before, 0)
    victim.spawn(work())


def _retention(world):
    """It must outlast a caller's retries, or the ledger cannot tell a retry from a new job."""
    story, now = world.story, world.now()
    callers = [ask.at for ask in story.asks if ask.answered == math.inf]
    callers += [call.began for call in story.calls if call.task in ("parent", "opener")]
    return now - min([now, *callers]) + _LATEST_LANDING


def purge(world, victim):
    """Once the tenant's people have left. Its tasks, and the leader, are still at work."""

    async def work():
        while not all(call.done() for call in world.web.calls):
            await asyncio.sleep(0.5)
        with suppress(Conflict, StorageError):
            await _purge(world, world.client)

    if world.story.purge is None:
        world.people.whos = [who for who in world.people.whos if who[0] != LEAVER]
        world.story.purge = Purge(world.now())
        world.web.purging = world.web.spawn(work())


async def finish_purge(world):
    """A purge that was interrupted is run again."""
    while world.story.purge and world.story.purge.ended == math.inf:
        if world.web.purging and not world.web.purging.done():
            await asyncio.sleep(1)
        else:
            world.note("purge run again")
            await _purge(world, Client._over(world.operator))


async def _purge(world, client):
    await client.for_tenant(LEAVER).purge()
    world.story.purge.ended = world.now()
    world.note("tenant purged")


def delete_ledger(world, victim):
    if world.story.loss is None and world.watch.layout:
        rows = {(row.partition, row.key): dict(row.columns) for row in world.account.rows(SCHEDULES)}
        aware = {node.name for node in world.nodes if node.deployment.layout_row.known}
        world.story.loss = Loss(world.now(), rows, world.watch.layout, aware)
        world.note("ledger deleted")
        delete_table(world.account)
        world.watch.forget()
