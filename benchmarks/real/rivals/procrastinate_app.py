"""Procrastinate's worker, which is also its scheduler, and the application that gives it jobs."""

import asyncio
import os
import sys
from concurrent.futures import ThreadPoolExecutor

from procrastinate import App, PsycopgConnector

from benchmarks.real.rivals import plan
from benchmarks.real.tally import Tally

tally = Tally()
address = f"postgresql://postgres@127.0.0.1:{os.environ['BENCHMARK_POSTGRES_PORT']}/postgres"
app = App(connector=PsycopgConnector(conninfo=address))


@app.task(name="work")
def work(takes: float = 0, mark: str = "", timestamp: int = 0) -> None:
    tally.work(takes, mark)


# Without such a task, a killed worker's jobs never run again. The manual's runs each ten minutes.
@app.periodic(cron="* * * * * */10")
@app.task(name="recover", queueing_lock="recover")
async def recover(timestamp: int) -> None:
    manager = app.job_manager
    for orphan in await manager.get_stalled_jobs(seconds_since_heartbeat=plan.DEAD_AFTER):
        await manager.retry_job(orphan)


async def create() -> None:
    await app.schema_manager.apply_schema_async()


async def enqueue(count: str, takes: str) -> None:
    marks = [str(number) if float(takes) else "" for number in range(int(count))]
    await work.batch_defer_async(*({"takes": float(takes), "mark": mark} for mark in marks))


async def worker(slots: str) -> None:
    for name, due in plan.read().items():
        cron = f"{due.tm_min} {due.tm_hour} * * * {due.tm_sec}" if due else "* * * * * *"
        app.periodic(cron=cron, periodic_id=name, task_kwargs={"mark": name})(work)
    # Plain functions run in the loop's own pool, which would have fewer threads than there are slots.
    asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(int(slots)))
    plan.say_ready("worker")
    await app.run_worker_async(concurrency=int(slots))


async def main(command: str, *args: str) -> None:
    async with app.open_async():
        await {"create": create, "enqueue": enqueue, "worker": worker}[command](*args)


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
