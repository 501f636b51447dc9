"""Many runs due at 09:00: how the rate grows with workers, and what a leader's or workers' absence costs."""

from collections import Counter
from concurrent.futures import Executor
from dataclasses import dataclass
from pathlib import Path

from benchmarks.model import chart, prices
from benchmarks.model.world import World, simulate
from benchmarks.report import Report, percentile
from tablecron.model.ids import Key

RUNS = 100_000
WIDTH = 4
WORKERS = (1, 2, 4, 8, 16, 32, 64)
PICTURE = Path(__file__).parents[2] / "docs" / "images" / "scaling.svg"
_PER_TENANT = 10
# A point of the curve is the rate between these seconds after 09:00, with the backlog still there.
_FROM, _TO = 3, 8
# What a point's backlog allows for: the most that a worker, and the account, could do in a second.
_MOST_A_WORKER = {0: 135, 1: 32}
_MOST = 3000


@dataclass(frozen=True)
class Peak:
    lateness: list[float]
    outcomes: Counter[str]
    messages: int
    answered: Counter[str]
    throttled: int


async def prepare(world: World, runs: int, takes: float):
    """Up to ten seconds before the peak, with one scheduler that has led since before the lookahead."""
    world.widen(WIDTH)
    schedules = ((Key(f"t{n // _PER_TENANT:05}", f"s{n}"), "daily at 09:00") for n in range(runs))
    world.add_schedules(schedules, f'{{"takes": {takes}}}')
    world.pool.skip_to("08:54:50")
    leader = world.start("scheduler")
    await world.pool.until("08:59:20")
    return leader


async def rate(world: World, workers: int, takes: int) -> float:
    runs = min(workers * _MOST_A_WORKER[takes], _MOST) * (_TO + 1)
    await prepare(world, runs, takes)
    for _ in range(workers):
        world.start("worker")
    await world.pool.until(f"09:00:{_TO:02}")
    assert len(world.lateness) < runs, "the backlog ran out"
    return sum(_FROM <= late < _TO for late in world.lateness) / (_TO - _FROM)


async def whole_peak(world: World, workers: int, event: str, runs: int) -> Peak:
    pool, leader = world.pool, await prepare(world, runs, 0)
    if event == "leader":
        # The worst moment: every wake message is queued, and the successor sends them all again.
        world.start("scheduler")
        leader.kill()
    elif event == "away":
        await pool.until("10:02")
    for _ in range(workers):
        world.start("worker")
    await world.until(lambda: world.outcomes["succeeded"] >= runs, 900)
    await world.until(lambda: not _queued(world), 900)
    azure, sent = world.azure, pool.account.operations["queue.send"]
    return Peak(world.lateness, world.outcomes, sent, azure.answered, azure.throttled.total())


def _queued(world: World) -> bool:
    account = world.pool.account
    return account.operations["queue.delete"] < account.operations["queue.send"] and bool(
        world.pool.messages()
    )


def curve(processes: Executor) -> Report:
    found = {
        (takes, workers): processes.submit(simulate, rate, workers, takes)
        for takes in (0, 1)
        for workers in WORKERS
    }
    rates = {takes: [found[takes, workers].result() for workers in WORKERS] for takes in (0, 1)}
    names = {0: "Empty tasks", 1: "One-second tasks"}
    header = [f"{names[0]}, runs a second", "Of linear", f"{names[1]}, runs a second", "Of linear"]
    report = Report("Scaling (modelled)", ["Workers", *header])
    for index, workers in enumerate(WORKERS):
        cells = []
        for takes, series in rates.items():
            linear = workers * series[0]
            cells += [round(series[index]), f"{series[index] / linear:.0%}"]
            if linear <= chart.CEILING:
                report.expect(series[index] >= 0.9 * linear, f"{names[takes]}, {workers}: 90% of linear")
        report.add(workers, *cells)
    PICTURE.parent.mkdir(exist_ok=True)
    PICTURE.write_text(chart.draw(WORKERS, {names[takes]: rates[takes] for takes in rates}), encoding="utf-8")
    return report


def peak(processes: Executor) -> Report:
    cases = {
        "32 workers": (32, "", RUNS),
        "64 workers; the leader is killed at 08:59:20": (64, "leader", RUNS),
        "No workers until 10:02, then 16": (16, "away", RUNS // 4),
    }
    found = {name: processes.submit(simulate, whole_peak, *case) for name, case in cases.items()}
    header = [
        "Case",
        "Runs",
        "Median start",
        "Last start",
        "Attempts lost",
        "Messages a run",
        "Requests a run",
    ]
    report = Report("A peak at 09:00 (modelled)", [*header, "Throttled", "A million runs"])
    for name, (_, event, runs) in cases.items():
        result = found[name].result()
        away = 62 * 60 if event == "away" else 0
        middle, last = (percentile(result.lateness, share) - away for share in (0.5, 1))
        requests = result.answered.total() + result.throttled
        report.add(
            name,
            runs,
            f"{middle:.0f} s",
            f"{last:.0f} s",
            result.outcomes["lost"],
            f"{result.messages / runs:.2f}",
            f"{requests / runs:.2f}",
            f"{result.throttled / requests:.1%}",
            f"${prices.of(result.answered) * 1e6 / runs:.2f}",
        )
        report.expect(len(result.lateness) == runs, f"{name}: each run starts once")
        report.expect(not result.outcomes["lost"], f"{name}: no claim expires")
        report.expect(result.messages <= 2.5 * runs, f"{name}: at most 2.5 messages a run")
        report.expect(bool(event) or last <= 60, f"{name}: all started within 60 s")
    return report
