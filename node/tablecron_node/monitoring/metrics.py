"""A node's Prometheus metrics. Every label's values come from the code, and never from a row."""

import asyncio
import math
from collections.abc import Collection, Iterator
from dataclasses import replace

from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from tablecron.admin.backlog import Backlog, read_backlog
from tablecron.admin.waiting import REASONS
from tablecron.engine.activity import lateness_of
from tablecron.errors import StorageError
from tablecron.model.history import HistoryRecord
from tablecron.runtime.clock import monotonic
from tablecron.runtime.retries import all_of
from tablecron_node.monitoring.health import why_not_ready
from tablecron_node.monitoring.records import duration_of
from tablecron_node.supervisor import Supervisor
from tablecron_scheduler import Scheduler
from tablecron_scheduler.leader import Leadership

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
OTHER_TASK = "(other)"

_SECONDS = (0.1, 0.5, 1, 2, 5, 15, 30, 60, 300, 900, 3600)
_ENDS = ("succeeded", "failed", "cancelled", "skipped")
_BACKLOG_GOOD_FOR = 10.0
_BACKLOG_TIMEOUT = 5.0


class Metrics(Collector):
    def __init__(self, node: Supervisor, tasks: Collection[str]) -> None:
        self._node = node
        self._tasks = set(tasks)
        self._backlog: Backlog | None = None
        self._backlog_at = -math.inf
        self._reading = asyncio.Lock()
        self._registry = registry = CollectorRegistry()
        labels = ["task", "outcome"]
        self._runs = Counter("tablecron_runs", "Runs that ended.", labels, registry=registry)
        self._attempts = Counter("tablecron_attempts", "Attempts that ended.", labels, registry=registry)
        self._duration = Histogram(
            "tablecron_attempt_seconds",
            "How long attempts took.",
            ["task"],
            registry=registry,
            buckets=_SECONDS,
        )
        self._lateness = Histogram(
            "tablecron_lateness_seconds",
            "How late first attempts began.",
            registry=registry,
            buckets=_SECONDS,
        )
        # A series that first appears at 1 shows no increase, and the first failure would page nobody.
        for task in (*self._tasks, OTHER_TASK):
            self._attempts.labels(task, "lost")
            for outcome in _ENDS:
                self._runs.labels(task, outcome)
        ProcessCollector(registry=registry)
        registry.register(self)

    def observe(self, record: HistoryRecord) -> None:
        task = record.task if record.task in self._tasks else OTHER_TASK
        if record.final:
            self._runs.labels(task, record.outcome).inc()
        if (duration := duration_of(record)) is not None:
            self._attempts.labels(task, record.outcome).inc()
            if record.outcome != "lost":
                self._duration.labels(task).observe(duration)
        if (lateness := lateness_of(record)) is not None:
            self._lateness.observe(lateness)

    async def render(self) -> bytes:
        async with self._reading:
            if monotonic() - self._backlog_at > _BACKLOG_GOOD_FOR:
                self._backlog, self._backlog_at = await self._read_backlog(), monotonic()
        return generate_latest(self._registry)

    def collect(self) -> Iterator[Metric]:
        node = self._node
        leaderships = [one for part in node.serving for one in _leaderships(part)]
        deployment, serving = node.deployment, node.serving
        presence, shards = (
            (serving or [node])[0].presence(),
            [one.deployment.layout.shards() for one in serving],
        )
        away = len(node.unreached) + sum(not one.in_touch for one in (node, *node.others.values()))
        gauges: dict[str, tuple[str, float]] = {
            "ready": ("1 while /readyz passes.", why_not_ready(node) is None),
            "worker": ("1 if this node is a worker.", "worker" in presence.roles),
            "running": ("Runs in this node's slots.", presence.running),
            "shards": ("Leases that the deployment needs held.", sum(map(len, shards))),
            "accounts_away": ("Storage accounts that this node needs, and that do not answer it.", away),
            "leases_held": ("Leases that this node holds.", len(leaderships)),
            "clock_offset_seconds": ("The host's clock less the service's.", deployment.clock.difference()),
        }
        if leaderships:
            age = (
                deployment.clock.now() - min(leadership.swept_at for leadership in leaderships)
            ).total_seconds()
            gauges["sweep_age_seconds"] = ("Time since this leader finished a due sweep.", age)
        if leaderships and (backlog := self._backlog):
            gauges["backlog"] = ("Overdue runs that nobody works on, in this leader's shards.", backlog.count)
            gauges["overdue_seconds"] = ("How long the oldest of them has waited.", backlog.lateness_seconds)
        for name, (meaning, value) in gauges.items():
            yield GaugeMetricFamily(f"tablecron_{name}", meaning, value)
        failures = sum(one.deployment.outages.failures for one in (node, *node.others.values()))
        yield CounterMetricFamily("tablecron_storage_failures", "Steps that storage made fail.", failures)
        waits = CounterMetricFamily("tablecron_waits", "Runs that were put back to wait.", labels=["reason"])
        for reason in REASONS:
            waits.add_metric([reason], deployment.waits[reason])
        yield waits

    async def _read_backlog(self) -> Backlog | None:
        """None if no account answered."""
        found = [one for one in await all_of(map(_backlog_in, self._node.serving)) if one]
        latest = max(found, key=lambda one: one.lateness_seconds, default=None)
        return latest and replace(latest, count=sum(one.count for one in found))


def _leaderships(node: Supervisor) -> list[Leadership]:
    return [one for role in node.roles if isinstance(role, Scheduler) for one in role.leaderships]


async def _backlog_in(node: Supervisor) -> Backlog | None:
    """Only where the last sweep saw something overdue, so scraping an idle node costs no request."""
    partitions = sorted(partition for leadership in _leaderships(node) for partition in leadership.behind)
    try:
        async with asyncio.timeout(_BACKLOG_TIMEOUT):
            return await read_backlog(node.deployment, partitions)
    except (StorageError, TimeoutError) as error:
        node.deployment.outages.report("measuring the backlog", error)
        return None
