"""Celery on Azure queues, with the schedules in its settings, where `celery beat` reads them at start."""

from celery import signals
from celery.schedules import crontab

from benchmarks.real.celery_app import app
from benchmarks.real.rivals import plan

app.conf.beat_schedule = {
    name: {"task": "work", "args": (0, name), "schedule": crontab(due.tm_min, due.tm_hour) if due else 1}
    for name, due in plan.read().items()
}
signals.beat_init.connect(lambda **_: plan.say_ready("scheduler"), weak=False)
signals.worker_ready.connect(lambda **_: plan.say_ready("worker"), weak=False)
