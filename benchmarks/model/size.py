"""The same due runs in tables of growing size, with a change of leader and hand edits; an idle month."""

import asyncio
import gc
import sys
import types
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import Executor
from dataclasses import dataclass
from functools import partial
from itertools import islice

from benchmarks.model import prices
from benchmarks.model.azure import Azure
from benchmarks.model.world import World, simulate
from benchmarks.report import Report, percentile
from tablecron.model.ids import Key
from tablecron.storage.base import Write
from tablecron_testkit.memory import MemoryAccount
from tablecron_testkit.memory_queue import QueueData
from tablecron_testkit.memory_table import TableData
from tests.support.pool import LEDGER, SCHEDULES, Machine, Pool, at

# The schedules in each account. Of ten million, one account has its whole share and the rest a thousandth.
CASES = {
    "10,000": (10_000,),
    "100,000": (100_000,),
    "100,000 over five accounts": (20_000,) * 5,
    "1,000,000": (1_000_000,),
    "10,000,000 over five accounts": (2_000, 2_000_000, 2_000, 2_000, 2_000),
}
_INTERPRETER = 100  # Megabytes: a node with its libraries, as in `python -m benchmarks processes`.
# Ten a second from 09:00 to 09:10. The rest of the table is due in the afternoon.
DUE = 6000
_PER_TENANT = 100
_EDITS = 20
_NOT_THE_NODES = (type, types.ModuleType, types.FunctionType, asyncio.AbstractEventLoop, Azure, Pool)
_STORAGE = (MemoryAccount, TableData, QueueData)


@dataclass(frozen=True)
class Sized:
    scanned: float
    megabytes: float
    lateness: list[float]
    seen_after: list[float]
    seen_after_change: list[float]


def _key(number: int) -> Key:
    return Key(f"t{number // _PER_TENANT:05}", f"s{number}")


def _schedules(size: int) -> Iterator[tuple[Key, str]]:
    soon = {index * size // DUE: index // 10 for index in range(DUE)}
    for number in range(size):
        if (second := soon.get(number)) is None:
            yield _key(number), f"{number % 60} {12 + number % 11} * * *"
        else:
            yield _key(number), f"{second % 60} {second // 60} 9 * * *"


def _megabytes(machine: Machine) -> float:
    """Of all that the node's tasks can reach, short of code and of the storage behind them."""
    seen, waiting, size = set(), [machine], 0
    while waiting:
        thing = waiting.pop()
        if id(thing) not in seen and not isinstance(thing, (*_NOT_THE_NODES, *_STORAGE, World)):
            seen.add(id(thing))
            size += sys.getsizeof(thing)
            waiting += gc.get_referents(thing)
    return size / 1e6


async def _edit_by_hand(world: World, size: int, offset: int) -> list[float]:
    """Rows all over the table at one moment, and the seconds until each shows its new status."""
    pool, began_at = world.pool, world.pool.now()

    async def one(key: Key) -> float:
        account = next(one for one in world.accounts.values() if one.row(SCHEDULES, key.tenant, key.id))
        account.write(SCHEDULES, key.tenant, [Write("merge", key.id, {"Schedule": "daily at 23:59"})])
        row = partial(account.row, SCHEDULES, key.tenant, key.id)
        await world.until(lambda: row().columns["NextRunAt"].hour == 23, 1200)
        return (pool.now() - began_at).total_seconds()

    later = (key for key, text in _schedules(size) if not text.endswith(" 9 * * *"))
    keys = list(later)[offset :: (size - DUE) // _EDITS]
    return await asyncio.gather(*map(one, keys))


async def sized(world: World, shares: tuple[int, ...]) -> Sized:
    pool, scanned, size = world.pool, Counter(), sum(shares)
    await world.add_accounts(len(shares))
    schedules = _schedules(size)
    for name, share in zip(world.accounts, shares, strict=True):
        world.add_schedules(islice(schedules, share), to=name)
    pool.skip_to("08:54")

    def lead(name: str) -> Machine:
        machine = world.start("scheduler", accounts=name)
        table = machine.deployment.account(name).ledger.table
        page = table.page

        async def counting_page(query, **options):
            found = await page(query, **options)
            if (query.key_from or "").startswith("d."):  # Bounded by keys alone, so none is scanned in vain.
                scanned[LEDGER] += len(found.rows)
            return found

        table.page = counting_page
        return machine

    leaders = [*map(lead, world.accounts)]
    world.start("worker")
    await pool.until("08:58:30")
    editing = [asyncio.create_task(_edit_by_hand(world, size, 0))]
    # The leaders are killed once those edits have been seen, but while runs still come due.
    await asyncio.wait(editing, timeout=540)
    await pool.until(max(at("09:03:10"), pool.now()))
    megabytes = max(map(_megabytes, leaders))
    for leader in leaders:
        leader.kill()
    leaders = [*map(lead, world.accounts)]
    editing.append(asyncio.create_task(_edit_by_hand(world, size, 1)))
    while pool.now() < at("09:10:05"):
        await asyncio.sleep(29)
        megabytes = max(megabytes, *map(_megabytes, leaders))
    index_rows = scanned[LEDGER] / DUE
    return Sized(index_rows, megabytes, world.lateness, *await asyncio.gather(*editing))


def sizes(processes: Executor) -> Report:
    futures = {name: processes.submit(simulate, sized, CASES[name]) for name in reversed(CASES)}
    found = {name: futures[name].result() for name in CASES}
    header = ["Schedules", "Index rows read a run", "Leader's memory", "Lateness, median and worst"]
    header += ["Hand edit seen, median and worst", "The same, as the leader is killed"]
    report, smallest = Report("Table size (modelled)", header), found["10,000"]
    for name, it in found.items():
        spreads = [
            f"{percentile(values, 0.5):.{digits}f} s, {max(values):.{digits}f} s"
            for values, digits in ((it.lateness, 2), (it.seen_after, 0), (it.seen_after_change, 0))
        ]
        report.add(name, f"{it.scanned:.2f}", f"{it.megabytes:.1f} MB", *spreads)
        report.expect(len(it.lateness) == DUE and max(it.lateness) < 1, f"{name}: each run once, on time")
        report.expect(it.scanned <= 1.05 * smallest.scanned, f"{name}: the same cost for each due run")
        report.expect(it.megabytes <= smallest.megabytes + 5, f"{name}: memory does not follow the table")
        report.expect(it.megabytes + _INTERPRETER < 200, f"{name}: leaders under 200 MB")
    one, five = (max(found[name].seen_after) for name in ("100,000", "100,000 over five accounts"))
    report.expect(five <= one / 3, "five accounts find hand edits three times as soon")
    return report


async def idle_hour(world: World, roles: tuple[str, ...], size: int) -> Counter[str]:
    world.add_schedules((_key(number), "monthly") for number in range(size))
    world.start(*roles)
    account = world.pool.account
    await asyncio.sleep(600)
    before = account.operations.copy()
    await asyncio.sleep(3600)
    return prices.by_kind(account.operations - before)


def idle_month(processes: Executor) -> Report:
    cases = {
        "`serve`, up to 1,000 schedules": (("scheduler", "worker"), 1000),
        "`serve`, 20,000 schedules": (("scheduler", "worker"), 20_000),
        "`worker`": (("worker",), 0),
    }
    found = {name: processes.submit(simulate, idle_hour, *case) for name, case in cases.items()}
    report = Report("An idle node (modelled)", ["Node", "Requests a minute", "A month of 730 hours"])
    for name, future in found.items():
        report.add(name, round(future.result().total() / 60), f"${prices.of(future.result()) * 730:.2f}")
    return report
