"""Four comparisons: throughput, lateness, the time for an edit to hold, and work lost to `kill -9`."""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import AsyncExitStack
from random import Random
from statistics import median
from typing import TypeVar

from benchmarks.real.drain import CONCURRENCY, ROUNDS, RUNS
from benchmarks.real.rig import celery_python
from benchmarks.real.rivals import servers
from benchmarks.real.rivals.systems import SYSTEMS, System, Tablecron, TablecronByHand
from benchmarks.report import Report, percentile

T = TypeVar("T")

_SCHEDULES = 2000
_EDITS = 5
_KILLED_RUNS, _KILLED_SLOTS = 40, 8
# Seconds after which a run counts as lost, from its due time or from the kill.
_LATENESS_WAIT, _KILL_WAIT = 90, 65
# The longest that any system goes without looking for edits.
_POLL = 5


class Reports(list[Report]):
    """Several tables that are shown as one benchmark."""

    @property
    def missed(self) -> list[str]:
        return [target for report in self for target in report.missed]

    def __str__(self) -> str:
        return "\n".join(map(str, self))


def _measure(measure: Callable[[System], Awaitable[T]], *kinds: type[System]) -> list[T]:
    """Side by side, which suits only measurements that mostly wait."""

    async def together() -> list[T]:
        async with AsyncExitStack() as stack:
            systems = [await stack.enter_async_context(kind()) for kind in kinds]
            async with asyncio.TaskGroup() as group:
                tasks = [group.create_task(measure(system)) for system in systems]
            return [task.result() for task in tasks]

    return asyncio.run(together())


def _spread(values: Sequence[float], form: str) -> str:
    return f"{median(values):{form}} ({min(values):{form}} to {max(values):{form}})"


async def _rate(system: System) -> float:
    """From the first request for messages, where we see it, or else the first start."""
    rig = system.rig
    await system.enqueue(RUNS)
    system.worker(CONCURRENCY)
    await rig.until(lambda: rig.total("ended") >= RUNS, 60)
    return RUNS / (
        await system.finished_at() - min(rig.times("first_receive_at") + rig.times("first_start_at"))
    )


def throughput() -> Report:
    rates: dict[type[System], list[float]] = {kind: [] for kind in SYSTEMS}
    for number in range(ROUNDS):
        for kind in reversed(SYSTEMS) if number % 2 else SYSTEMS:
            rates[kind] += _measure(_rate, kind)
    header = ["System", "Jobs a second (range)", "Against tablecron"]
    report = Report(f"One worker drains {RUNS} empty jobs", header)
    for kind, found in rates.items():
        report.add(kind.name, _spread(found, ",.0f"), f"{median(found) / median(rates[Tablecron]):.2f}x")
    return report


async def _lateness(system: System) -> list[float]:
    """Infinite for a run that did not start. Empty if the system was not ready in time."""
    due = math.ceil((time.time() + system.lead) / system.grain) * system.grain
    names = [f"report{number}" for number in range(_SCHEDULES)]
    await system.serve(dict.fromkeys(names, due), CONCURRENCY)
    if time.time() > due - 3:
        return []
    await asyncio.sleep(due - time.time())
    rig = system.rig
    await rig.until(lambda: rig.total("ended") >= len(names) or time.time() > due + _LATENESS_WAIT)
    return [(system.last_start(name) or math.inf) - due for name in names]


def lateness() -> Report:
    header = ["System", "Median lateness", "95th percentile", "Worst", f"Not run in {_LATENESS_WAIT} s"]
    report = Report(f"{_SCHEDULES:,} schedules that are due at once", header)
    for kind in SYSTEMS:
        (found,) = _measure(_lateness, kind)
        if not found:  # A slow machine gets one more try.
            (found,) = _measure(_lateness, type(kind.__name__, (kind,), {"lead": 3 * kind.lead}))
        report.expect(bool(found), f"{kind.name} is ready before its schedules are due")
        if found:
            figures = median(found), percentile(found, 0.95), max(found)
            shown = [f"{one:.1f} s" if one < math.inf else f"over {_LATENESS_WAIT} s" for one in figures]
            report.add(kind.name, *shown, found.count(math.inf))
            report.expect(kind is not Tablecron or math.inf not in found, "we run every schedule")
    return report


async def _edits(system: System) -> tuple[list[float], list[float]]:
    """Seconds from each change to the first start, and from each pause to the last."""
    names, random = [f"report{number}" for number in range(_EDITS)], Random(system.edited_by)
    await system.serve(dict.fromkeys(names, time.time() + 12 * 3600), slots=8)
    await asyncio.sleep(_POLL)
    hastened, paused = [], []
    for name in names:
        # So that edits fall anywhere between two looks, and pauses anywhere between two runs.
        await asyncio.sleep(random.uniform(0, _POLL))
        began_at = await system.edit(name, "hasten")
        hastened.append(await _start_of(system, name) - began_at)
        await asyncio.sleep(random.uniform(1, 2))
        began_at = await system.edit(name, "pause")
        await asyncio.sleep(_POLL + 1)
        paused.append(began_at)
    return hastened, [
        max(0, await _start_of(system, name) - at) for name, at in zip(names, paused, strict=True)
    ]


async def _start_of(system: System, name: str) -> float:
    async with asyncio.timeout(60):
        while not (started_at := system.last_start(name)):
            await asyncio.sleep(0.05)
    return started_at


def edits() -> Report:
    kinds = (Tablecron, TablecronByHand, *SYSTEMS[1:])
    report = Report(
        f"Seconds for an edit to hold: the median of {_EDITS}, and the range",
        ["System", "Edited by", "From daily to every second: first run", "Paused: last run"],
    )
    for kind, found in zip(kinds, _measure(_edits, *kinds), strict=True):
        report.add(kind.name, kind.edited_by, *(_spread(seconds, ".1f") for seconds in found))
    return report


async def _killed(system: System) -> tuple[int, int, str]:
    """Attempts cut short, jobs that never finished, and the time until all had finished."""
    rig = system.rig
    await system.enqueue(_KILLED_RUNS, takes=3)
    worker = system.worker(_KILLED_SLOTS, long_tasks=True)
    await rig.until(lambda: rig.total("started") > _KILLED_SLOTS, 60)
    await asyncio.sleep(1)
    rig.kill(worker)
    killed_at, cut = time.time(), rig.total("started") - rig.total("ended")
    system.worker(_KILLED_SLOTS, long_tasks=True)
    await rig.until(lambda: rig.marks() == _KILLED_RUNS or time.time() > killed_at + _KILL_WAIT)
    lost = _KILLED_RUNS - rig.marks()
    return cut, lost, "" if lost else f"{time.time() - killed_at:.0f} s"


def kill() -> Report:
    report = Report(
        f"`kill -9` of the worker during {_KILLED_RUNS} three-second jobs; another takes its place",
        ["System", "Cut short", f"Not finished {_KILL_WAIT} s later", "All finished after", "Recovery needs"],
    )
    for kind, (cut, lost, took) in zip(SYSTEMS, _measure(_killed, *SYSTEMS), strict=True):
        report.add(kind.name, cut, lost, took, kind.recovers_by)
        report.expect(kind is not Tablecron or not lost, "we lose none")
    return report


def run() -> Reports:
    if packages := servers.missing():
        report = Report("The rivals' servers are not installed", ["On Debian or Ubuntu, run"])
        report.add(f"`sudo apt-get install {' '.join(packages)}`")
        report.expect(False, "the rivals are measured")
        return Reports([report])
    celery_python()  # Installed now, so that no measurement waits for it.
    return Reports([throughput(), lateness(), edits(), kill()])
