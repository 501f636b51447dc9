"""The app that Celery's worker loads. `python -m benchmarks.real.celery_app COUNT SECONDS` enqueues."""

import os
import sys

from azure.core.pipeline.transport import RequestsTransport
from celery import Celery

from benchmarks.real.tally import Tally

tally = Tally()
tally.count_requests(RequestsTransport)

app = Celery(broker=os.environ["BENCHMARK_BROKER"])
acks_late = os.environ.get("BENCHMARK_ACKS_LATE") == "1"
app.conf.update(
    broker_transport_options={"polling_interval": 0.05},
    worker_prefetch_multiplier=int(os.environ.get("BENCHMARK_PREFETCH", 0)),
    worker_enable_remote_control=False,
    task_ignore_result=True,
    task_acks_late=acks_late,
    task_reject_on_worker_lost=acks_late,
)


@app.task(name="work")
def work(takes: float, mark: str) -> None:
    tally.work(takes, mark)


if __name__ == "__main__":
    count, takes = int(sys.argv[1]), float(sys.argv[2])
    for number in range(count):
        work.delay(takes, str(number) if takes else "")
