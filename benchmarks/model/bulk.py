"""What jobs cost when they are added in bulk."""

import asyncio
from collections import Counter
from concurrent.futures import Executor

from benchmarks.model import prices
from benchmarks.model.world import World, simulate
from benchmarks.report import Report
from tablecron import aio
from tablecron.engine.deployment import Deployment
from tablecron.runtime.clock import Clock

JOBS = 20_000
WORKERS = 8


async def drained(world: World, takes: float) -> Counter[str]:
    """The requests of the client and of every node, from the first add until the queues are empty."""
    pool, azure = world.pool, world.azure
    world.start("scheduler")
    for _ in range(WORKERS):
        world.start("worker")
    await asyncio.sleep(20)
    before = azure.answered.copy()
    deployment = Deployment(pool.account.connect(azure.process()), "tablecron", clock=Clock(pool.now))
    await aio.Client._over(deployment).enqueue_many(
        {"task": "work", "args": {"takes": takes}} for _ in range(JOBS)
    )
    await deployment.close()
    await world.until(lambda: world.outcomes["succeeded"] >= JOBS and world.is_drained(), 3600)
    assert len(world.lateness) == JOBS, "a job started twice"
    return azure.answered - before


def bulk(processes: Executor) -> Report:
    found = {takes: processes.submit(simulate, drained, takes) for takes in (0, 1)}
    header = ["A task takes", "Table requests a job", "Queue requests a job", "A million jobs"]
    report = Report(f"{JOBS:,} jobs from `enqueue_many`, {WORKERS} workers (modelled)", header)
    for takes, future in found.items():
        requests = future.result()
        price = prices.of(requests) * 1e6 / JOBS
        each = (f"{requests[service] / JOBS:.2f}" for service in ("table", "queue"))
        report.add(f"{takes} s", *each, f"${price:.2f}")
        report.expect(price <= 0.30, f"tasks of {takes} s: at most $0.30 a million")
    return report
