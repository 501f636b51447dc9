"""`python -m tests.chaos --minutes 10` kills and freezes real nodes and runners, and judges what they did."""

import argparse
import asyncio
import logging
import math
import os
import re
import shutil
import signal
import sys
import tempfile
import time
from collections import Counter
from contextlib import asynccontextmanager
from itertools import cycle
from pathlib import Path
from random import Random

from tablecron.aio import Client
from tablecron.settings import Settings
from tablecron.storage.connect import open_storage
from tablecron_cli.azurite import Azurite
from tests.chaos.desk import Desk
from tests.chaos.diary import read_diaries
from tests.chaos.havoc import CLAIM_SECONDS, Havoc
from tests.simulation.checker import judge
from tests.simulation.people import ACTIONS, WORK, People, iso
from tests.simulation.story import Story, Trouble
from tests.simulation.tasks import UNDO
from tests.support.azure_ways import AzureWays
from tests.support.processes import Site

NAMESPACE = "chaos"
SCHEDULES = 8
DRAINS_WITHIN = 600
# The checker must know each version of a row, so people edit by hand and not through the client.
KINDS = frozenset(WORK) - {"pauses", "tenants", "client edits", "deploys", "queues", "long runs"}
# Nobody edits these, so every one of their occurrences must run, and a fault always finds a task to hit.
STEADY = {
    "quick": {"Task": "work", "Schedule": "every 4 seconds", "Args": '{"takes": 0.5}'},
    "slow": {"Task": "work", "Schedule": "PT10S", "Args": '{"takes": 6}'},
    "left": {"Task": "locked", "Schedule": "every 7 seconds", "Args": '{"takes": 2, "key": "steady"}'},
    "right": {"Task": "locking", "Schedule": "PT10S", "Args": '{"takes": 2, "key": "steady"}'},
    "crawl": {"Task": "opener", "Schedule": "PT10S", "Args": '{"takes": 0.5, "key": "a"}'},
    "order": {"Task": "order", "Schedule": "PT10S", "Args": '{"takes": 0.5, "key": "a"}'},
}
_APP = """
from tests.chaos.diary import Diary
from tests.simulation.tasks import make_app

app = make_app(Diary())
"""


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.chaos", description=__doc__)
    parser.add_argument("--minutes", type=float, default=10, help="how long the faults go on")
    parser.add_argument("--seed", type=int, default=0, help="chooses the work and the faults, not the timing")
    options = parser.parse_args()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that the nodes are ended then too.
    logging.getLogger("tablecron").setLevel(logging.ERROR)
    folder = Path(tempfile.mkdtemp(prefix="tablecron-chaos-"))
    story, counts = live(folder, options.minutes * 60, Random(options.seed))
    breaches = judge(story)
    print(*(f"{count:>8,}  {name}" for name, count in sorted((counts + tally(story)).items())), sep="\n")
    if breaches:
        print(*breaches, f"{len(breaches)} breaches. The nodes' logs are in {folder}", sep="\n")
    else:
        print("Every guarantee held.")
        shutil.rmtree(folder)
    return bool(breaches)


def live(folder, seconds, random):
    story = Story(frozenset({"real processes"}))
    # A real machine can stall at any time, so no lost attempt is without a possible cause.
    story.troubles.append(Trouble("delay", None, 0, math.inf))
    with Azurite() as azurite, AzureWays(azurite.connection_string, seed=random.random()) as ways:
        environment = {
            "TABLECRON_CONNECTION_STRING": ways.connection_string,
            "TABLECRON_CLAIM_SECONDS": CLAIM_SECONDS,
            "TABLECRON_SHUTDOWN_GRACE": "2s",
            "PYTHONPATH": os.fspath(Path(__file__).parents[2]),
        }
        with Site(azurite, NAMESPACE, folder, **environment) as site:
            site.write_app(_APP)
            counts = asyncio.run(play(site, ways, story, seconds, random))
        counts.update({f"proxy: {name}": count for name, count in ways.injected.items()})
    read_diaries(folder, story)
    for process in site.processes:
        story.errors += re.findall(r"Could not (?:handle|sweep).*|.*Exception Group.*", process.output)
    return story, counts


async def play(site, ways, story, seconds, random):
    client = Client(connection_string=ways.connection_string, namespace=NAMESPACE)
    async with client, _storage(site) as storage, asyncio.TaskGroup() as group:
        desk, ends = Desk(storage, NAMESPACE, client, story), time.time() + seconds
        people = People(desk, story, random, KINDS, SCHEDULES, ends + 10)
        people.takes = (0, 0.3, 1.5, 4)
        await people.begin()
        for id, row in STEADY.items():
            await desk.write(("steady", id), "upsert", row | {"EndAt": iso(people.ends), "CatchUp": "all"})
        havoc = Havoc(site, ways, desk, story, random)
        supervising = group.create_task(havoc.supervise())
        await asyncio.gather(
            havoc.rage(ends), busy(people, desk, havoc.counts, ends), operate(people, havoc.counts, ends)
        )
        await people.resume_all(client)
        print("The faults have stopped; waiting for work to finish", flush=True)
        while (left := await desk.work_left()) and time.time() < ends + DRAINS_WITHIN:
            havoc.counts["abandoned batches cancelled"] += await desk.cancel_abandoned()
            await asyncio.sleep(2)
        havoc.counts["seconds to finish"] = round(time.time() - ends)
        story.unfinished, story.poisoned = left, await desk.poisoned()
        await desk.read_history()
        supervising.cancel()
    return havoc.counts


async def busy(people, desk, counts, ends):
    history_read_at = 0
    while time.time() < ends:
        await asyncio.sleep(people.random.uniform(0, 3))
        await desk.look()
        if time.time() > history_read_at + 30:  # For failed runs to retry.
            history_read_at = time.time()
            await desk.read_history()
        counts["actions of people"] += 1
        await people.act(people.random.choice(people.actions))


async def operate(people, counts, ends):
    """Apart from other people, since a pause or a limit takes many seconds."""
    actions = cycle(["pause_tenant", *ACTIONS["tenants"], "pause_task", "flood"])
    while time.time() < ends:
        counts[f"tenants: {(action := next(actions))}"] += 1
        await people.act(action)
        await asyncio.sleep(people.random.uniform(0, 3))


def tally(story):
    counts = Counter(f"history: {line.outcome}" for line in story.history)
    counts["task calls"], counts["lock permits"] = len(story.calls), len(story.permits)
    counts["task calls cut off with their process"] = sum(call.ending is None for call in story.calls)
    counts["task calls of occurrences"] = sum(story.origin(call) == "schedule" for call in story.calls)
    for name, tasks in {"members": ["member"], "joins": ["join"], "undos": UNDO.values()}.items():
        counts[f"task calls of {name}"] = sum(call.task in tasks for call in story.calls)
    counts["pauses that returned"] = sum(ask.answered < math.inf for ask in story.asked("pause"))
    return counts


@asynccontextmanager
async def _storage(site):
    storage = open_storage(Settings(connection_string=site.connection_string))
    try:
        yield storage
    finally:
        await storage.close()


if __name__ == "__main__":
    sys.exit(main())
