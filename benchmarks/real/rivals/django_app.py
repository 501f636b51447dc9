"""Celery on Redis, with its schedules in Django's database. Run as a module, it plays the application."""

import json
import os
import sys
import time
from pathlib import Path

import django
from celery import Celery, signals
from django.core.management import call_command

from benchmarks.real.rivals import plan
from benchmarks.real.tally import Tally

tally = Tally()
app = Celery(broker=f"redis://127.0.0.1:{os.environ['BENCHMARK_REDIS_PORT']}")
app.conf.update(
    beat_scheduler="django_celery_beat.schedulers:DatabaseScheduler",
    # By default it hides a message for an hour, and looks for those that are overdue each 100 s.
    broker_transport_options={"visibility_timeout": plan.DEAD_AFTER, "unacked_restore_throttle": 1},
    worker_prefetch_multiplier=int(os.environ.get("BENCHMARK_PREFETCH", 0)),
    worker_enable_remote_control=False,
    task_ignore_result=True,
    task_acks_late=True,
    task_reject_on_worker_lost=True,
)
signals.beat_init.connect(lambda **_: plan.say_ready("scheduler"), weak=False)
signals.worker_ready.connect(lambda **_: plan.say_ready("worker"), weak=False)


@app.task(name="work")
def work(takes: float, mark: str) -> None:
    tally.work(takes, mark)


def enqueue(count: str, takes: str) -> None:
    for number in range(int(count)):
        work.delay(float(takes), str(number) if float(takes) else "")


def create() -> None:
    call_command("migrate", verbosity=0)
    from django_celery_beat.models import CrontabSchedule, PeriodicTask  # Only once Django is set up.

    schedules = plan.read()
    crontabs = {
        due: CrontabSchedule.objects.create(minute=due.tm_min, hour=due.tm_hour)
        for due in set(schedules.values())
    }
    PeriodicTask.objects.bulk_create(
        PeriodicTask(name=name, task="work", args=json.dumps([0, name]), crontab=crontabs[due])
        for name, due in schedules.items()
    )


def edit(name: str, change: str) -> None:
    """Leaves the time at which the edit began, since a running application would not wait for Django."""
    from django_celery_beat.models import IntervalSchedule, PeriodicTask

    task = PeriodicTask.objects.get(name=name)
    Path("edited").write_text(str(time.time()))
    if change == "pause":
        task.enabled = False
    else:
        task.crontab = None
        task.interval, _ = IntervalSchedule.objects.get_or_create(every=1, period=IntervalSchedule.SECONDS)
    task.save()


if __name__ == "__main__":
    django.setup()
    {"enqueue": enqueue, "create": create, "edit": edit}[sys.argv[1]](*sys.argv[2:])
