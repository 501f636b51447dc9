"""Asks `why` and `status`, and notes their answers for the checker."""

from datetime import UTC, datetime

from tablecron import NotFound
from tablecron.admin.status import read_status
from tablecron.admin.why import explain
from tablecron.engine.places import locate
from tests.simulation import oracle
from tests.simulation.story import Report, Why

_MOST_ASKED = 3
_CHECKED_BY_STATUS = 16


async def ask_why(world, *, at_the_end=False):
    """About times at which some version of a row had an occurrence. The operator's requests take no time."""
    story, random, now = world.story, world.curiosity, world.now()
    first, last = (world.began - 10, now) if at_the_end else (now - 15, now + 5)
    times = {
        (who, at)
        for who, versions in story.versions.items()
        for version in versions
        for at in oracle.occurrences(version, first, last)
    }
    for who, at in (
        [] if world.accounts.step() else random.sample(sorted(times), min(len(times), _MOST_ASKED))
    ):
        writes, seen = world.watch.writes, (len(story.history), len(story.versions[who]))
        try:
            instant, kept = datetime.fromtimestamp(at, UTC), now - max(story.pruned_before, 0)
            [answer] = (
                await explain(await locate(world.operator, who[0]), *who, instant, retention=kept)
            ).answers
            cause, text = answer.cause, answer.text
        except NotFound as error:
            cause, text = "not_found", str(error)
        if (writes, now) == (world.watch.writes, world.now()):
            story.whys.append(Why(who, at, now, at_the_end, cause, text, *seen))
            world.counts[f"why: {cause}"] += 1
            world.trace(f"why {who[1]} at {datetime.fromtimestamp(at, UTC):%M:%S}", f"{cause}; {text}")


async def ask_status(world, *, at_the_end=False):
    await world.operator.sync()
    writes, now = world.watch.writes, world.now()
    status = await read_status(world.operator, shown=100)
    if (writes, now) == (world.watch.writes, world.now()) and not world.accounts.step():
        states = world.watch.states.values()
        due = [state for state in states if state.wake and state.wake.timestamp() < now]
        unclaimed = sum(not state.claim for state in due)
        lapsing = sum(bool(state.claim) and _is_troubled(world, state.claim, now) for state in due)
        if unclaimed >= _CHECKED_BY_STATUS:  # It counts the rest of a backlog unread, begun or not.
            lapsing = len(due) - unclaimed
        report = Report(status, now, at_the_end, len(world.story.history), unclaimed, lapsing)
        world.story.reports.append(report)


def _is_troubled(world, claim, now):
    """Only then may the claim have expired."""
    return bool(world.story.troubles_of(claim.worker, claim.started_at.timestamp() - 5, now))
