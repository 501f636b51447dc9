"""A model of Azure Storage's latency and targets, and of the CPU that a process spends on a request."""

import asyncio
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from random import Random
from typing import TypeVar

from tablecron.runtime.clock import monotonic
from tablecron.storage.base import RowPage, Throttled
from tablecron_testkit.memory import Gate, Request

T = TypeVar("T")

# Assumed, since Azure promises no latency. A round trip is drawn from half to one and a half times this.
ROUND_TRIP = 0.010
SERVICE_PER_WRITE = 0.0003
SERVICE_PER_ROW_SCANNED = 0.00002
# Fitted to the worker's CPU time in `python -m benchmarks drain`. A row's share includes the rules.
CPU_PER_REQUEST = 0.0012
CPU_PER_TRANSACTION = 0.0012
CPU_PER_ROW = 0.0003
CPU_PER_ROW_LISTED = 0.00005


@dataclass(frozen=True)
class Targets:
    """Entities or messages a second. The account's holds for its tables and for its queues, separately."""

    account: float = 20_000
    partition: float = 2_000
    queue: float = 2_000


@dataclass
class Bucket:
    """Saves up one second's worth. A scan may overdraw it, and others then pay."""

    rate: float
    spent_until: float = float("-inf")

    def is_empty(self, now: float) -> bool:
        return self.spent_until > now

    def take(self, count: int, now: float) -> None:
        self.spent_until = max(self.spent_until, now - 1) + count / self.rate


@dataclass
class Azure:
    """`answered` and `throttled` count requests by service."""

    targets: Targets = field(default_factory=Targets)
    answered: Counter[str] = field(default_factory=Counter)
    throttled: Counter[str] = field(default_factory=Counter)
    refuses: float = 0  # The share of requests that get a 503 whatever the load.
    _buckets: dict[tuple[str, str, str | None, str | None], Bucket] = field(default_factory=dict)
    _random: Random = field(default_factory=lambda: Random(0))

    def process(self) -> Gate:
        """The gate of one process, which has one core."""
        busy_until = 0.0

        def compute(seconds: float) -> float:
            """How long until the core has done this too."""
            nonlocal busy_until
            now = monotonic()
            busy_until = max(busy_until, now) + seconds
            return busy_until - now

        async def gate(request: Request, apply: Callable[[], T]) -> T:
            half = ROUND_TRIP * (0.5 + self._random.random()) / 2
            await asyncio.sleep(compute(CPU_PER_REQUEST) + half)
            try:
                result = self._serve(request, apply)
            except Exception:
                await asyncio.sleep(half)
                raise
            service, cpu = _costs(request, result)
            compute(cpu)
            await asyncio.sleep(half + service + cpu)
            return result

        return gate

    def _serve(self, request: Request, apply: Callable[[], T]) -> T:
        now, buckets = monotonic(), self._buckets_of(request)
        by_chance = self.refuses and self._random.random() < self.refuses
        if by_chance or any(bucket.is_empty(now) for bucket in buckets):
            self.throttled[request.service] += 1
            raise Throttled("the model answered 503 ServerBusy")
        self.answered[request.service] += 1
        try:
            return apply()
        finally:
            for bucket in buckets:
                bucket.take(request.entities, now)

    def _buckets_of(self, request: Request) -> list[Bucket]:
        """A scan across partitions counts against the account alone."""
        rates = {(request.account, request.service, None, None): self.targets.account}
        if request.service == "queue":
            rates[request.account, "queue", request.target, None] = self.targets.queue
        elif request.partition is not None:
            rates[request.account, "table", request.target, request.partition] = self.targets.partition
        return [self._buckets.get(key) or self._buckets.setdefault(key, Bucket(rates[key])) for key in rates]


def _costs(request: Request, result: object) -> tuple[float, float]:
    """The service's time and the process's, beyond those of any request."""
    rows = request.entities
    if isinstance(result, RowPage):
        return rows * SERVICE_PER_ROW_SCANNED, len(result.rows) * CPU_PER_ROW_LISTED
    if request.operation == "write":
        return rows * SERVICE_PER_WRITE, rows * CPU_PER_ROW + (CPU_PER_TRANSACTION if rows > 1 else 0)
    return 0, len(result) * CPU_PER_ROW if isinstance(result, list) else 0
