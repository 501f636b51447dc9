"""What tablecron needs from storage.

A call is one request with a bounded duration, and is never retried here: only the caller
knows whether a repeat is safe. Missing tables, queues and containers are created on first use.
"""

from collections.abc import AsyncIterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Literal, Protocol

from tablecron.errors import StorageError
from tablecron.row import Row, Value

MAX_WRITES = 100
MAX_PAGE = 1000
MAX_MESSAGES = 32
MAX_BLOB_BYTES = 16 * 1024 * 1024


class Unavailable(StorageError):
    """A timeout, a reset or a server error. A write may have landed, or may yet land."""


class Throttled(Unavailable):
    """The service asked for fewer requests."""


class Denied(StorageError):
    """The credential was not accepted, or lacks a right; the message names the role."""


class Rejected(StorageError):
    """The request can never succeed as it stands, and changed nothing."""


class Stale(StorageError):
    """The condition of write number `index` did not hold, so nothing was written."""

    def __init__(self, index: int, reason: Literal["exists", "missing", "changed"]) -> None:
        super().__init__(f"write {index} was refused: the row {reason}")
        self.index = index
        self.reason = reason


@dataclass(frozen=True, slots=True)
class Write:
    """`replace`, `merge` and `delete` need the row to exist, and to match `etag` if one is given.

    `upsert` replaces the whole row.
    """

    action: Literal["insert", "upsert", "replace", "merge", "delete"]
    key: str
    columns: Mapping[str, Value] = field(default_factory=dict)
    etag: str | None = None


@dataclass(frozen=True, slots=True)
class Query:
    """Rows in key order. `*_from` and `*_since` are inclusive, `*_before` exclusive.

    Only the key bounds narrow what the service scans.
    """

    partition: str | None = None
    partition_from: str | None = None
    partition_before: str | None = None
    key_from: str | None = None
    key_before: str | None = None
    written_since: datetime | None = None
    equals: Mapping[str, str] = field(default_factory=dict)
    select: Sequence[str] | None = None


@dataclass(frozen=True, slots=True)
class RowPage:
    """A page may be short or empty and still have a `token`, which is URL-safe text."""

    rows: Sequence[Row]
    token: str | None


class Table(Protocol):
    async def get(self, partition: str, key: str) -> Row | None: ...

    async def write(self, partition: str, writes: Sequence[Write]) -> list[str]:
        """Apply all of the writes or none, and return their ETags (empty for a delete)."""

    async def page(self, query: Query, *, limit: int = MAX_PAGE, token: str | None = None) -> RowPage: ...


async def scan(table: Table, query: Query, *, page_size: int = MAX_PAGE) -> AsyncIterator[Row]:
    """Every row of a query, a page at a time."""
    token = None
    while True:
        page = await table.page(query, limit=page_size, token=token)
        for row in page.rows:
            yield row
        if (token := page.token) is None:
            return


@dataclass(frozen=True, slots=True)
class Message:
    """A peeked message has an empty `receipt`."""

    id: str
    text: str
    receipt: str
    deliveries: int
    sent_at: datetime


class Queue(Protocol):
    """Messages never expire, and come in no promised order. Times are whole seconds."""

    @property
    def name(self) -> str: ...

    async def send(self, text: str, *, hidden_for: int = 0) -> None: ...

    async def receive(self, count: int, *, hidden_for: int) -> list[Message]: ...

    async def hide(self, message: Message, seconds: int) -> Message | None:
        """Return the message with its new receipt, or None if the old receipt was no longer valid."""

    async def delete(self, message: Message) -> bool:
        """Return False if the receipt was no longer valid."""

    async def peek(self, count: int = MAX_MESSAGES) -> list[Message]: ...

    async def count(self) -> int:
        """Approximate, and hidden messages count."""

    async def clear(self) -> None: ...


@dataclass(frozen=True, slots=True)
class LeaseInfo:
    """`note` is what the latest holder published. It stays after that holder has lost the lease."""

    name: str
    state: Literal["available", "leased", "expired", "breaking", "broken"]
    note: Mapping[str, str]


class Leases(Protocol):
    """`term` is the lease id, a UUID that the caller chooses. False means that it does not hold the lease."""

    async def acquire(self, name: str, term: str, seconds: int) -> bool: ...

    async def renew(self, name: str, term: str) -> bool: ...

    async def publish(self, name: str, term: str, note: Mapping[str, str]) -> bool:
        """Replace the note. Its keys are lower-case identifiers, its values any text."""

    async def release(self, name: str, term: str) -> None: ...

    async def force_break(self, name: str) -> bool:
        """Free the lease at once. Return False if nobody held it."""

    async def is_versioned(self, name: str) -> bool:
        """Whether the account kept a version of this lease's blob when its note was last published."""

    async def list(self) -> Sequence[LeaseInfo]: ...


@dataclass(frozen=True, slots=True)
class BlobInfo:
    """`size` is in bytes. `modified_at` is by the service's clock, in whole seconds."""

    name: str
    size: int
    modified_at: datetime


@dataclass(frozen=True, slots=True)
class BlobPage:
    """A page may be short or empty and still have a `token`."""

    blobs: Sequence[BlobInfo]
    token: str | None


class Blobs(Protocol):
    """A name is a path with `/` between its parts. No part may be empty or end with a dot."""

    async def put(self, name: str, data: bytes) -> None:
        """Create or overwrite a blob of up to `MAX_BLOB_BYTES`."""

    async def get(self, name: str) -> bytes | None: ...

    async def delete(self, name: str) -> None:
        """A blob that is already gone is no error."""

    async def page(self, prefix: str, *, limit: int = MAX_PAGE, token: str | None = None) -> BlobPage:
        """The blobs whose names begin with `prefix`, in order of name."""


class Storage(Protocol):
    """One storage account. Names are given in full; getting a handle makes no request."""

    def table(self, name: str) -> Table: ...

    def queue(self, name: str) -> Queue: ...

    def leases(self, container: str) -> Leases: ...

    def blobs(self, container: str) -> Blobs: ...

    def other(self, name: str) -> "Storage":
        """Another of the deployment's accounts, for the caller to close. `Denied` if it cannot sign in."""

    async def queue_names(self, prefix: str) -> list[str]: ...

    async def time(self) -> datetime:
        """The service's clock: never ahead of it, and behind by up to about 3 s."""

    async def close(self) -> None: ...
