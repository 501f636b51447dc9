"""Many runs due at 09:00: how the rate grows with workers, and what a leader's or workers' absence costs."""

from collections import Counter
from concurrent.futures import Executor
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from benchmarks.model import chart, prices
from benchmarks.model.world import World, simulate
from benchmarks.report import Report, percentile
from tablecron.model.ids import Key
from tests.support.pool import Machine

RUNS = 100_000
WIDTH = 4
NEEDED = 20  # The workers that can just use up an account's target.
WORKERS = (1, 2, 4, 8, 16, 32, 64)
PICTURE = Path(__file__).parents[2] / "docs" / "images" / "scaling.svg"
_PER_TENANT = 10
# A point of the curve is the rate between these seconds after 09:00, with the backlog still there.
_FROM, _TO = 3, 8
# What a point's backlog allows for: the most that a worker, and the account, could do in a second.
_MOST_A_WORKER = {0: 160, 1: 32}
_MOST = 2700


@dataclass(frozen=True)
class Case:
    """`workers` and `runs` are for each account. Every worker serves them all."""

    workers: int
    runs: int
    event: Literal["", "leader", "away"] = ""
    refuses: float = 0
    accounts: int = 1


@dataclass(frozen=True)
class Peak:
    lateness: list[float]
    outcomes: Counter[str]
    messages: int
    rows: int  # Read or written while the runs lasted.
    answered: Counter[str]
    throttled: int

    @property
    def rate(self) -> float:
        """From the first tenth of the starts, which use up what the account had saved, to all but 1%."""
        first, last = (percentile(self.lateness, share) for share in (0.1, 0.99))
        return 0.89 * len(self.lateness) / (last - first)


async def prepare(world: World, runs: int, takes: float) -> Machine:
    """Up to 40 seconds before the peak, with a scheduler for each account that has led since 08:55."""
    world.widen(WIDTH)
    for name in world.accounts:
        keys = (Key(f"{name}-{n // _PER_TENANT:05}", f"s{n}") for n in range(runs))
        world.add_schedules(((key, "daily at 09:00") for key in keys), f'{{"takes": {takes}}}', to=name)
    world.pool.skip_to("08:54:50")
    leaders = [world.start("scheduler", accounts=name) for name in world.accounts]
    await world.pool.until("08:59:20")
    return leaders[0]


async def rate(world: World, workers: int, takes: int) -> float:
    runs = min(workers * _MOST_A_WORKER[takes], _MOST) * (_TO + 1)
    await prepare(world, runs, takes)
    for _ in range(workers):
        world.start("worker")
    await world.pool.until(f"09:00:{_TO:02}")
    assert len(world.lateness) < runs, "the backlog ran out"
    return sum(_FROM <= late < _TO for late in world.lateness) / (_TO - _FROM)


async def whole_peak(world: World, case: Case) -> Peak:
    await world.add_accounts(case.accounts)
    pool, azure, accounts = world.pool, world.azure, world.accounts.values()
    leader = await prepare(world, case.runs, 0)
    if case.event == "leader":
        # The worst moment: every wake message is queued, and the successor sends them all again.
        world.start("scheduler")
        leader.kill()
    elif case.event == "away":
        await pool.until("10:02")
    for _ in range(case.workers * case.accounts):
        world.start("worker")
    azure.refuses = case.refuses
    await world.until(lambda: world.lateness, 900)
    rows = sum(one.entities["table"] for one in accounts)
    await world.until(lambda: world.outcomes["succeeded"] >= case.runs * case.accounts, 900)
    rows = sum(one.entities["table"] for one in accounts) - rows
    await world.until(world.is_drained, 900)
    sent = sum(one.operations["queue.send"] for one in accounts)
    return Peak(world.lateness, world.outcomes, sent, rows, azure.answered, azure.throttled.total())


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
    needed, twice, refused = f"{NEEDED} workers", f"{2 * NEEDED} workers", f"{NEEDED} workers; 6% get a 503"
    cases = {
        needed: Case(NEEDED, RUNS),
        twice: Case(2 * NEEDED, RUNS * 2 // 5),
        refused: Case(NEEDED, RUNS * 2 // 5, refuses=0.06),
        f"{2 * NEEDED} workers; the leader is killed at 08:59:20": Case(2 * NEEDED, RUNS // 4, "leader"),
        "No workers until 10:02, then 16": Case(16, RUNS // 4, "away"),
    }
    futures = {name: processes.submit(simulate, whole_peak, case) for name, case in cases.items()}
    found = {name: future.result() for name, future in futures.items()}
    header = ["Case", "Runs", "Runs a second", "Median start", "Last start", "Messages a run", "Rows a run"]
    report = Report("A peak at 09:00 (modelled)", [*header, "Requests a run", "Throttled", "A million runs"])
    for name, case in cases.items():
        result, runs = found[name], case.runs
        away = 62 * 60 if case.event == "away" else 0
        middle, last = (percentile(result.lateness, share) - away for share in (0.5, 1))
        requests = result.answered.total() + result.throttled
        price = prices.of(result.answered) * 1e6 / runs
        report.add(
            name,
            runs,
            round(result.rate),
            f"{middle:.0f} s",
            f"{last:.0f} s",
            f"{result.messages / runs:.2f}",
            f"{result.rows / runs:.1f}",
            f"{requests / runs:.2f}",
            f"{result.throttled / requests:.1%}",
            f"${price:.2f}",
        )
        _expect_once(report, name, result, runs)
        report.expect(result.messages <= 2.5 * runs, f"{name}: at most 2.5 messages a run")
        report.expect(bool(case.event) or last <= 60, f"{name}: all started within 60 s")
        report.expect(name != needed or price <= 0.40, f"{name}: at most $0.40 a million")
    report.expect(found[needed].rate >= 2800, f"{needed}: 2,800 runs a second")
    for name in (twice, refused):
        report.expect(found[name].rate >= 0.9 * found[needed].rate, f"{name}: 90% of the rate of {needed}")
    return report


def accounts(processes: Executor) -> Report:
    cases = [Case(NEEDED, RUNS // 5, accounts=count) for count in (5, 1)]
    five, one = (future.result() for future in [processes.submit(simulate, whole_peak, it) for it in cases])
    header = ["Accounts", "Workers", "Runs", "Runs a second", "Against one", "A million runs"]
    report = Report("A peak in several accounts (modelled)", header)
    for case, result in zip(reversed(cases), (one, five), strict=True):
        count, runs = case.accounts, case.runs * case.accounts
        price = f"${prices.of(result.answered) * 1e6 / runs:.2f}"
        report.add(
            count, case.workers * count, runs, round(result.rate), f"{result.rate / one.rate:.2f}x", price
        )
        _expect_once(report, f"{count} accounts", result, runs)
    report.expect(five.rate >= 4.5 * one.rate, "five accounts do 4.5x what one does")
    return report


def _expect_once(report: Report, name: str, result: Peak, runs: int) -> None:
    report.expect(len(result.lateness) == runs, f"{name}: each run starts once")
    report.expect(not result.outcomes["lost"], f"{name}: no claim expires")
