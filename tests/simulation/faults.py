"""The faults that strike at a moment, as opposed to those that any request may meet."""

from dataclasses import replace
from datetime import timedelta
from functools import partial

from tests.simulation import operations
from tests.simulation.network import REQUEST_FAULTS, SEND_FAULTS, Outage
from tests.simulation.processes import NAMESPACE
from tests.simulation.story import Trouble

_SERVICES = ("table", "queue", "blob")


def crash(world, victim):
    _now_or_at_a_write(world, victim, victim.crash)


def crash_runner(world, victim):
    if victim in world.nodes and victim.runners and victim.held is None:
        world.random.choice(victim.runners).kill("runner crash")


def freeze(world, victim):
    seconds = world.settings.claim_seconds * world.random.uniform(0.3, 3)
    _now_or_at_a_write(world, victim, partial(victim.freeze, seconds))


def stop(world, victim):
    if victim in world.nodes:
        victim.terminate()


def outage(world, victim):
    random = world.random
    node = random.choice((None, victim.name, victim.name))
    services = random.choice((_SERVICES, _SERVICES, ("table",), ("queue",)))
    seconds = world.settings.claim_seconds * random.uniform(0.3, 4)
    world.note("outage", f"of {'+'.join(services)} for {node or 'all'}, {seconds:.1f} s")
    account = random.choice([None, *world.accounts.by_name]) if "accounts" in world.kinds else None
    hangs = random.choice((0.1, 0.1, 8))
    world.network.outages.append(Outage(node, services, world.now() + seconds, hangs, account))
    world.story.troubles.append(Trouble("delay", node, world.now(), world.now() + seconds))


def leader_outage(world, victim):
    seconds = world.random.uniform(20, 90)
    world.note("leader outage", f"for {seconds:.1f} s")
    world.network.outages.append(Outage(None, ("blob",), world.now() + seconds, 0.1))


def step_clock(world, victim):
    victim.skew = wrong_clock(world.random)
    world.note("clock step", f"{victim.name} to {victim.skew:+.1f} s")


def wrong_clock(random):
    return random.choice((-1, 1)) * random.choice((0.5, 2, 2.9, 5, 40, 600)) * random.uniform(0.8, 1)


def clear_queues(world, victim):
    world.note("queues cleared")
    for account, queue, message in world.messages():
        account.lose_message(queue, message.id)


def break_lease(world, victim):
    async def work():
        leases = world.operator.storage.leases(f"{NAMESPACE}-leases")
        for lease in await leases.list():
            if await leases.force_break(lease.name):
                world.note("lease broken", lease.name)

    world.loop.create_task(work())


def send_junk(world, victim):
    text = f"junk{len(world.story.junk)}"
    world.story.junk.append(text)
    world.note("junk message", text)
    form = world.random.choice(("%s", '{"format":1,"key":"%s"}', '["%s"]'))
    world.loop.create_task(world.operator.storage.queue(f"{NAMESPACE}-default-main").send(form % text))


def change_layout(world, victim):
    old, now = world.operator.layout, world.account.now()
    if world.random.random() < 0.5:
        changes = {"bounds": world.random.choice(((), ("m",), ("b", "n")))}
        world.note("shards changed", len(changes["bounds"]) + 1)
    else:
        since = now + timedelta(seconds=10)
        changes = {"width": 3 - old.width, "old_width": old.width_at(now), "width_from": since, "widest": 2}
        world.note("queue width changed", changes["width"])
    return world.operate(world.operator.change_layout(partial(replace, **changes)))


def _now_or_at_a_write(world, victim, action):
    if world.random.random() < 0.3:
        action()
    else:
        victim.trap = (world.random.randrange(6), action)


STRIKES = {
    "crashes": crash,
    "runner crashes": crash_runner,
    "freezes": freeze,
    "graceful stops": stop,
    "outages": outage,
    "leader outages": leader_outage,
    "stepping clocks": step_clock,
    "cleared queues": clear_queues,
    "broken leases": break_lease,
    "junk messages": send_junk,
    "layout changes": change_layout,
    "upgrades": operations.upgrade,
    "unknown fields": operations.add_unknown_fields,
    "pruning": operations.prune,
}
# Each voids some of the checks, so only a few seeds have one.
RARE_STRIKES = {"purges": operations.purge, "deleted ledger": operations.delete_ledger}
STANDING = ("wrong clocks", "reordered messages", "short pages", "slow takeover", "killer tasks")
STANDING += ("embedded nodes", "daylight saving")
FAULTS = (*STRIKES, *REQUEST_FAULTS, *SEND_FAULTS, *STANDING)
