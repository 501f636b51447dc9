"""One worker drains 960 runs that do nothing, beside one of the first release and one of Celery."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import partial
from statistics import median
from subprocess import Popen

from benchmarks.real.released import released_drain
from benchmarks.real.rig import NAMESPACE, Rig, cpu_seconds, fresh_rig
from benchmarks.report import Report
from tablecron.aio import Client
from tablecron.engine.deployment import Deployment
from tablecron.engine.transactions import refresh
from tablecron.model.ids import Key
from tablecron.model.layout import PARTITIONS
from tablecron.runtime.clock import Clock
from tablecron.storage.base import Write
from tablecron_scheduler.passes import each
from tablecron_scheduler.stager import Stager
from tests.support import release

RUNS = 960
CONCURRENCY = 256
ROUNDS = 3
LEAST_OF_RELEASE = 0.9
# The least multiple of Celery's rate, and the most requests a run.
TARGETS = {"jobs": (2, 4.5), "jobs from enqueue_many": (5, 1.5), "schedules": (3, 3.5)}


@dataclass(frozen=True)
class Drained:
    rate: float
    requests: float
    worker_ms: float
    azurite_ms: float


async def measure(rig: Rig, start: Callable[[], Popen[bytes]]) -> Drained:
    """From the worker's first request for messages until every run has ended and the queues are empty."""
    pids = start().pid, rig.azurite.pid
    await rig.until(lambda: rig.total("receives"))
    before = [*map(cpu_seconds, pids)]
    await rig.until(lambda: rig.total("ended") >= RUNS)
    emptied_at = await rig.until_empty()
    used = [(cpu_seconds(pid) - was) * 1000 / RUNS for pid, was in zip(pids, before, strict=True)]
    return Drained(RUNS / (emptied_at - min(rig.times("first_receive_at"))), rig.requests() / RUNS, *used)


async def celery(rig: Rig) -> Drained:
    await rig.enqueue_for_celery(RUNS)
    return await measure(rig, partial(rig.celery, CONCURRENCY))


async def many_jobs(rig: Rig) -> Drained:
    await Client._over(rig.deployment).enqueue_many([{"task": "work"}] * RUNS)
    return await measure(rig, partial(rig.ours, "worker", CONCURRENCY))


async def jobs(rig: Rig) -> Drained:
    await rig.enqueue(RUNS)
    return await measure(rig, partial(rig.ours, "worker", CONCURRENCY))


async def schedules(rig: Rig, lead: float = 4) -> Drained:
    """The rows are taken in as if an hour ago, so that a sitting leader's sweep has to dispatch them."""
    due, behind = datetime.now(UTC).replace(microsecond=0) + timedelta(seconds=lead), timedelta(hours=1)
    clock = Clock(lambda: datetime.now(UTC) - behind)
    earlier = Deployment(rig.onlooker, NAMESPACE, clock=clock)
    await earlier.layout_row.read()
    keys = [Key(f"tenant{number}", "report") for number in range(RUNS)]
    row = Write("upsert", "report", {"Task": "work", "Schedule": f"{due:%S %M %H} * * *"})
    await each(keys, lambda key: earlier.schedules.write(key.tenant, [row]))
    if datetime.now(UTC) >= due:
        return await schedules(rig, 2 * lead)
    await each(keys, partial(refresh, earlier), at_once=128)
    leader = Deployment(rig.deployment.storage, NAMESPACE, clock=clock)
    await leader.layout_row.read()
    sweep = Stager(leader, PARTITIONS)
    await sweep.one_pass()
    behind = timedelta(0)
    await sweep.one_pass()
    await asyncio.sleep((due - datetime.now(UTC)).total_seconds())
    return await measure(rig, partial(rig.ours, "worker", CONCURRENCY))


async def once(work: Callable[[Rig], Awaitable[Drained]]) -> Drained:
    async with fresh_rig() as rig:
        return await work(rig)


def _measure_all(with_celery: bool) -> dict[str, list[Drained]]:
    """Every other round runs backwards, so that going first or last favours nobody."""
    with released_drain() as drain_released:
        contenders = {"Celery, jobs": lambda: asyncio.run(once(celery))} if with_celery else {}
        for name, work in (("jobs", jobs), ("schedules", schedules)):
            contenders[f"tablecron, {name}"] = lambda work=work: asyncio.run(once(work))
            contenders[f"{release.NAME}, {name}"] = lambda name=name: Drained(**drain_released(name, RUNS))
        contenders["tablecron, jobs from enqueue_many"] = lambda: asyncio.run(once(many_jobs))
        found: dict[str, list[Drained]] = {name: [] for name in contenders}
        for number in range(ROUNDS):
            for name in reversed(contenders) if number % 2 else contenders:
                found[name].append(contenders[name]())
    return found


def run(with_celery: bool = True) -> Report:
    found = _measure_all(with_celery)
    rates = {name: median(one.rate for one in rounds) for name, rounds in found.items()}
    header = ["Work", "Runs a second (range)", "Against Celery", f"Against {release.NAME}", "Requests a run"]
    report = Report(
        f"{RUNS} runs, one worker; each schedule has its own tenant",
        [*header, "Worker CPU a run", "Azurite CPU a run"],
    )
    for name, rounds in found.items():
        each_rate, *others = zip(*(vars(one).values() for one in rounds), strict=True)
        rate, (requests, worker, azurite) = rates[name], map(median, others)
        system, work = name.split(", ")
        of_celery = rate / rates["Celery, jobs"] if with_celery else None
        of_release = rate / rates[f"{release.NAME}, {work.split()[0]}"]
        spread = f"{rate:.0f} ({min(each_rate):.0f} to {max(each_rate):.0f})"
        ratios = [f"{ratio:.2f}x" if ratio else "" for ratio in (of_celery, of_release)]
        report.add(name, spread, *ratios, f"{requests:.2f}", f"{worker:.2f} ms", f"{azurite:.2f} ms")
        if system == "tablecron":
            times, most = TARGETS[work]
            report.expect(of_celery is None or of_celery >= times, f"{name}: {times}x Celery's rate")
            report.expect(of_release >= LEAST_OF_RELEASE, f"{name}: {LEAST_OF_RELEASE}x the release's rate")
            report.expect(requests <= most, f"{name}: at most {most} requests a run")
    return report
