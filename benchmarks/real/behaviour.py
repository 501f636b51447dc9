"""Workers added, a backlog beside a small tenant, an idle node, and memory."""

import asyncio
from datetime import UTC, datetime, timedelta
from statistics import median

import psutil

from benchmarks.real.drain import CONCURRENCY, ROUNDS
from benchmarks.real.rig import Rig, fresh_rig
from benchmarks.report import Report
from tablecron.aio import Client
from tablecron.engine import jobs
from tablecron.model.jobs import read_request

_SLOTS = 4
_WAVES = 6  # Tasks for each slot.
_MEMORY_RUNS = 50_000
# Azurite slows down as a table grows, so the ledger is dropped after each wave. The worker lives on.
_MEMORY_WAVE = 1000


async def _start_workers(rig: Rig, count: int, concurrency: int) -> None:
    for _ in range(count):
        rig.ours("worker", concurrency)
    await rig.until(lambda: len(rig.times("receives")) == count)


async def _rate_of(workers: int) -> float:
    """From the first task's start to the last one's end."""
    runs = workers * _SLOTS * _WAVES
    async with fresh_rig() as rig:
        await _start_workers(rig, workers, _SLOTS)
        await rig.enqueue(runs, takes=1, start_at=datetime.now(UTC) + timedelta(seconds=5))
        await rig.until(lambda: rig.total("ended") >= runs)
        return runs / (max(rig.times("last_end_at")) - min(rig.times("first_start_at")))


def workers() -> Report:
    report = Report("One-second tasks, 4 slots a worker", ["Workers", "Runs a second", "Against one"])
    rates = {count: median(asyncio.run(_rate_of(count)) for _ in range(ROUNDS)) for count in (1, 2, 4, 8)}
    for count, rate in rates.items():
        report.add(count, f"{rate:.1f}", f"{rate / rates[1]:.2f}x")
    report.expect(rates[8] >= 7 * rates[1], "8 workers do 7x what one does")
    return report


async def _lateness_beside_a_backlog() -> float:
    async with fresh_rig() as rig:
        await rig.enqueue(1000, takes=1, tenant="large")
        await _start_workers(rig, 1, 32)
        due, mark = datetime.now(UTC) + timedelta(seconds=4.5), rig.folder / "small.mark"
        request = read_request("work", {"mark": "small"}, start_at=due)
        await jobs.enqueue(rig.deployment, "small", request, rig.deployment.token())
        await rig.until(lambda: mark.exists() and mark.read_text())
        return float(mark.read_text()) - due.timestamp()


def fairness() -> Report:
    found = sorted(asyncio.run(_lateness_beside_a_backlog()) for _ in range(ROUNDS))
    report = Report("One run behind another tenant's 1,000", ["Median lateness", "Worst"])
    report.add(f"{median(found):.2f} s", f"{found[-1]:.2f} s")
    report.expect(found[-1] < 3, "under 3 s late")
    return report


async def _idle_minute() -> int:
    async with fresh_rig() as rig:
        rig.ours("serve")
        await rig.until(lambda: rig.total("receives"))
        await asyncio.sleep(20)
        before = rig.total("requests")
        await asyncio.sleep(60)
        return rig.total("requests") - before


def idle() -> Report:
    async def side_by_side() -> list[int]:
        return await asyncio.gather(*(_idle_minute() for _ in range(ROUNDS)))

    requests = median(asyncio.run(side_by_side()))
    report = Report("One idle `serve` node", ["Requests a minute"])
    report.add(requests)
    report.expect(requests <= 90, "at most 90 requests a minute")
    return report


async def _resident_sizes() -> dict[int, float]:
    sizes = {}
    async with fresh_rig() as rig:
        worker = psutil.Process(rig.ours("worker", CONCURRENCY).pid)
        rig.ours("scheduler")  # For a wake message that is lost while Azurite stands still.
        for runs in range(_MEMORY_WAVE, _MEMORY_RUNS + 1, _MEMORY_WAVE):
            if runs % (5 * _MEMORY_WAVE):
                client = Client._over(rig.deployment).for_tenant(f"tenant{runs}")
                await client.enqueue_many([{"task": "work"}] * _MEMORY_WAVE)
            else:
                await rig.enqueue(_MEMORY_WAVE, tenant=f"tenant{runs}")
            await rig.until(lambda runs=runs: rig.total("ended") >= runs)
            await rig.until_empty()
            sizes[runs] = max(one.memory_info().rss for one in [worker, *worker.children()]) / 1e6
            await rig.drop_ledger()
    return sizes


def memory() -> Report:
    sizes = asyncio.run(_resident_sizes())
    shown = [_MEMORY_RUNS * tenths // 10 for tenths in (1, 2, 5, 10)]
    report = Report(
        "The resident memory of a worker's largest process",
        [*(f"After {runs:,} runs" for runs in shown), "Most"],
    )
    report.add(*(f"{size:.0f} MB" for size in [*map(sizes.get, shown), max(sizes.values())]))
    report.expect(max(sizes.values()) < 150, "under 150 MB")
    report.expect(sizes[shown[-1]] <= 1.1 * sizes[shown[1]], "flat, to within a tenth")
    return report
