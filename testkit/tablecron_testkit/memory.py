"""A storage account in memory, with Azure's behaviour and limits, on the event loop's time."""

import asyncio
from collections import Counter
from collections.abc import Callable, Sequence
from datetime import UTC, datetime, timedelta
from functools import partial
from random import Random
from typing import TypeVar

from tablecron.model.accounts import HOME
from tablecron.row import Row
from tablecron.storage import limits
from tablecron.storage.base import (
    Blobs,
    Denied,
    LeaseInfo,
    Leases,
    Query,
    Queue,
    Storage,
    Table,
    Unavailable,
    Write,
)
from tablecron_testkit.memory_blobs import BlobData, MemoryBlobs
from tablecron_testkit.memory_gate import Gate, Request, default_gate
from tablecron_testkit.memory_leases import LeaseData, MemoryLeases
from tablecron_testkit.memory_queue import MemoryQueue, QueueData, StoredMessage
from tablecron_testkit.memory_table import Change, MemoryTable, TableData
from tablecron_testkit.virtual_time import VirtualLoop

__all__ = ["Change", "Gate", "MemoryAccount", "Request", "StoredMessage", "default_gate"]

T = TypeVar("T")


class MemoryAccount:
    """The options turn on what Azure may do and Azurite never does; `seed` decides how.

    - `unordered`: a receive or a peek picks any of the visible messages.
    - `short_pages`: half of all pages end early, some with no rows at all.
    - `max_scan`: a page ends once this many rows have been scanned, matching or not.
    - `takeover_delay`: seconds after a lease expires before another can take it.

    `requests` counts by service and `operations` by "service.operation", whatever the gate then
    does; `entities` counts what was written or scanned, by service. `on_write(table, changes)` is
    called as each transaction lands.
    """

    def __init__(
        self,
        start: datetime,
        seed: int = 0,
        *,
        unordered: bool = False,
        short_pages: bool = False,
        max_scan: int | None = None,
        takeover_delay: float = 0,
        on_write: Callable[[str, Sequence[Change]], None] | None = None,
    ) -> None:
        if start.utcoffset() is None:
            raise ValueError("start needs a time zone")
        if max_scan is not None and max_scan < 1:
            raise ValueError("max_scan must be at least 1")
        self.on_write = on_write
        self.others: dict[str, MemoryAccount] = {}  # Those that its connections can sign in to.
        self.requests: Counter[str] = Counter()
        self.operations: Counter[str] = Counter()
        self.entities: Counter[str] = Counter()
        self._start = start.astimezone(UTC)
        self._loop: asyncio.AbstractEventLoop | None = None
        self._origin = 0.0
        random = Random(seed)
        self._unordered = random if unordered else None
        self._short_pages = random if short_pages else None
        self._max_scan = max_scan
        self._takeover_delay = takeover_delay
        self._tables: dict[str, TableData] = {}
        self._queues: dict[str, QueueData] = {}
        self._containers: dict[str, LeaseData] = {}
        self._blob_containers: dict[str, BlobData] = {}

    def now(self) -> datetime:
        """`start` plus the loop's time. On an ordinary loop, that counts from the first call."""
        if self._loop is None or self._loop.is_closed():
            self._follow_running_loop()
        elapsed = self._loop.time() - self._origin if self._loop else 0
        return self._start + timedelta(seconds=elapsed)

    def connect(self, gate: Gate | None = None) -> Storage:
        """One node's connection."""
        return _Connection(self, gate or default_gate)

    def rows(self, table: str, query: Query | None = None) -> list[Row]:
        """Like the methods below, this acts at once, passes no gate and counts as no request."""
        return self._table(table).rows(query or Query())

    def row(self, table: str, partition: str, key: str) -> Row | None:
        return self._table(table).get(partition, key)

    def write(self, table: str, partition: str, writes: Sequence[Write]) -> list[str]:
        return self._table(table).write(partition, writes, limits.checked_writes(partition, writes))

    def queue_names(self, prefix: str = "") -> list[str]:
        return sorted(name for name, data in self._queues.items() if data.created and name.startswith(prefix))

    def messages(self, queue: str) -> list[StoredMessage]:
        """Hidden ones too, in the order in which they become visible."""
        return self._queue(queue).messages()

    def lose_message(self, queue: str, message_id: str) -> None:
        self._queue(queue).remove(message_id)

    def leases(self, container: str) -> Sequence[LeaseInfo]:
        return self._container(container).list()

    def blobs(self, container: str) -> dict[str, bytes]:
        return dict(self._blobs(container).contents)

    def _follow_running_loop(self) -> None:
        try:
            loop = asyncio.get_running_loop()
        except RuntimeError:
            return
        if self._loop is not None:  # Time goes on from where the last loop left it.
            self._start += timedelta(seconds=self._loop.time() - self._origin)
        self._loop = loop
        self._origin = 0.0 if isinstance(loop, VirtualLoop) else loop.time()

    def _table(self, name: str) -> TableData:
        if (data := self._tables.get(name.lower())) is None:
            limits.check_table_name(name)
            data = TableData(self.now, partial(self._written, name), self._short_pages, self._max_scan)
            self._tables[name.lower()] = data
        return data

    def _queue(self, name: str) -> QueueData:
        if name not in self._queues:
            limits.check_dns_name("queue", name)
            self._queues[name] = QueueData(self.now, self._unordered)
        return self._queues[name]

    def _container(self, name: str) -> LeaseData:
        if name not in self._containers:
            limits.check_dns_name("container", name)
            self._containers[name] = LeaseData(self.now, self._takeover_delay)
        return self._containers[name]

    def _blobs(self, name: str) -> BlobData:
        if name not in self._blob_containers:
            limits.check_dns_name("container", name)
            self._blob_containers[name] = BlobData(self.now, self._short_pages)
        return self._blob_containers[name]

    def _written(self, table: str, changes: Sequence[Change]) -> None:
        if self.on_write:
            self.on_write(table, changes)


class _Connection:
    def __init__(self, account: MemoryAccount, gate: Gate, name: str = HOME) -> None:
        self.requests: Counter[str] = Counter()
        self._name = name
        self._account = account
        self._gate = gate
        self._closed = False

    def table(self, name: str) -> Table:
        return MemoryTable(name, self._account._table(name), self._pass)

    def queue(self, name: str) -> Queue:
        return MemoryQueue(name, self._account._queue(name), self._pass)

    def leases(self, container: str) -> Leases:
        return MemoryLeases(container, self._account._container(container), self._pass)

    def blobs(self, container: str) -> Blobs:
        return MemoryBlobs(container, self._account._blobs(container), self._pass)

    def other(self, name: str) -> Storage:
        if name not in self._account.others:
            raise Denied(f"cannot sign in to the account {name}: memory has no such account")
        return _Connection(self._account.others[name], self._gate, name)

    async def queue_names(self, prefix: str) -> list[str]:
        request = Request("queue", "queue_names", prefix)
        return await self._pass(request, lambda: self._account.queue_names(prefix))

    async def time(self) -> datetime:
        request = Request("table", "time", "")
        return await self._pass(request, lambda: self._account.now().replace(microsecond=0))

    async def close(self) -> None:
        self._closed = True

    async def _pass(self, request: Request, apply: Callable[[], T]) -> T:
        if self._closed:
            raise Unavailable("the connection to storage has been closed")
        account, request.account = self._account, self._name
        self.requests[request.service] += 1
        account.requests[request.service] += 1
        account.operations[f"{request.service}.{request.operation}"] += 1

        def counted() -> T:
            try:
                return apply()
            finally:
                request.entities = max(request.entities, 1)
                account.entities[request.service] += request.entities

        return await self._gate(request, counted)
