"""A throttled node eases off as a whole, keeps its claims, and speeds up again."""

import asyncio
from collections import Counter
from datetime import timedelta

import pytest

from benchmarks.model.azure import Azure, Targets
from tablecron.engine.deployment import Deployment
from tablecron.ledger.codec import NEWEST_FORMAT
from tablecron.runtime.clock import monotonic
from tablecron.runtime.retries import retry
from tablecron.runtime.throttle import SLOWEST, Throttle
from tablecron.storage.base import Throttled, Write
from tablecron_scheduler.peaks import RUNS_A_SECOND, Peaks
from tablecron_scheduler.pruner import prune
from tablecron_testkit.memory import default_gate
from tests.support.pool import LEDGER, at, virtual


async def backlog(pool, count, **args):
    for n in range(count):
        await pool.enqueue(tenant=f"t{n}", args=args)


async def offer(throttle, seconds, refuses):
    """Take turns as fast as they come, up to 1,000 a second, and return how many each second had."""
    turns, began_at = Counter(), monotonic()
    while monotonic() < began_at + seconds:
        await throttle.turn()
        second = int(monotonic() - began_at)
        turns[second] += 1
        if refuses(turns[second]):
            throttle.throttled(Throttled("busy"))
        else:
            throttle.answered()
        await asyncio.sleep(0.001)
    return [turns[second] for second in range(seconds)]


@virtual
async def test_the_throttle_levels_off_near_what_storage_allows_and_then_recovers(pool):
    throttle = Throttle()
    steady = (await offer(throttle, 30, lambda nth: nth > 200))[10:]
    assert min(steady) > 170 and max(steady) < 260
    await offer(throttle, 12, lambda nth: False)
    assert not throttle.is_active


@virtual
async def test_the_odd_refusal_slows_nothing(pool):
    assert min(await offer(Throttle(), 5, lambda nth: nth % 50 == 0)) > 990


def test_a_peak_lasts_as_long_as_an_account_needs_for_it():
    peaks, nine = Peaks(), int(at("09:00").timestamp())
    peaks.add(nine + 60, 2 * RUNS_A_SECOND)
    peaks.add(nine, 3 * RUNS_A_SECOND)
    peaks.add(nine + 1, RUNS_A_SECOND)
    on = [second for second in range(-5, 70) if peaks.is_on(at("09:00") + timedelta(seconds=second))]
    assert on == [0, 1, 2, 3, 60, 61]


@virtual
async def test_refusals_that_come_at_any_load_barely_slow_a_worker(pool):
    async def seconds_to_drain(refuses):
        await pool.client.enqueue_many([{"task": "note"}] * 600)
        machine, began_at, goal = pool.start("worker"), monotonic(), len(pool.calls) + 570
        machine.gate = Azure(refuses=refuses).process()
        while len(pool.calls) < goal:
            await asyncio.sleep(0.01)
        took = monotonic() - began_at
        await asyncio.sleep(40)
        await machine.stop()
        return took

    assert await seconds_to_drain(0.06) < 1.4 * await seconds_to_drain(0)


@virtual
async def test_a_retry_waits_its_turn_no_longer_than_its_timeout(pool):
    throttle = Throttle()
    await offer(throttle, 10, lambda nth: True)
    began_at = monotonic()

    async def refused():
        raise Throttled("busy")

    calls = [retry(refused, pool.deployment.random, 5, throttle=throttle) for _ in range(500)]
    errors = await asyncio.gather(*calls, return_exceptions=True)
    assert all(isinstance(error, Throttled) for error in errors)
    assert monotonic() - began_at == pytest.approx(5, abs=0.1)


@virtual
async def test_a_node_that_is_refused_everything_makes_few_requests_and_then_catches_up(pool):
    await backlog(pool, 600)
    refused = []

    async def busy_tables(request, apply):
        if request.service == "table" and request.operation != "time" and pool.calls:
            refused.append(monotonic())
            await asyncio.sleep(0.01)
            raise Throttled("busy")
        return await default_gate(request, apply)

    machine = pool.start("worker", concurrency=256)
    machine.gate, began_at = busy_tables, monotonic()
    await asyncio.sleep(20)
    machine.gate = default_gate
    # Beyond the slowest rate, only the few runs that were claimed already keep trying.
    holders = sum(state.claim is not None for state in pool.states())
    assert sum(at > began_at + 10 for at in refused) <= 10 * SLOWEST + 3 * holders + 10
    await asyncio.sleep(60)
    assert pool.outcomes() == ["succeeded"] * 600


@virtual
async def test_long_runs_keep_their_claims_while_a_backlog_fills_a_small_account(pool):
    azure = Azure(Targets(account=150))
    await backlog(pool, 20, takes=45)
    await backlog(pool, 1000)
    for _ in range(3):
        pool.start("worker", concurrency=128, claim_seconds=15).gate = azure.process()
    await asyncio.sleep(10)
    before = azure.throttled.total(), azure.answered.total()
    await asyncio.sleep(15)
    assert 0 < azure.throttled.total() - before[0] < 0.15 * (azure.answered.total() - before[1])
    await asyncio.sleep(45)
    assert Counter(pool.outcomes()) == {"succeeded": 1020}
    assert len(pool.calls) == 1020


@virtual
async def test_pruning_a_large_partition_stays_within_its_target(pool):
    for n in range(6000):
        pool.account.write(LEDGER, "0", [Write("insert", f"h.{n}", {"Format": NEWEST_FORMAT})])
    azure = Azure()
    deployment = Deployment(pool.account.connect(azure.process()), "tablecron", clock=pool.deployment.clock)
    await prune(deployment, "0", timedelta(hours=1))
    assert not azure.throttled
    assert len(pool.ledger("h.")) == 6000
