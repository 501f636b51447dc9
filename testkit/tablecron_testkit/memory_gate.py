"""The gate that every request to in-memory storage passes: the place for latency and faults."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol, TypeVar

from tablecron.model.accounts import HOME
from tablecron.storage.address import Service

T = TypeVar("T")


@dataclass(slots=True)
class Request:
    """`operation` is the method's name; `target` the table, queue or container.

    `partition` is None for anything but a table call within one partition. `entities` is set by
    `apply()`: the rows written or scanned, or the messages handled, and at least 1.
    """

    service: Service
    operation: str
    target: str
    partition: str | None = None
    entities: int = 0
    account: str = HOME


class Gate(Protocol):
    """`apply()` carries out the request at that instant. A gate may call it late, twice or never."""

    async def __call__(self, request: Request, apply: Callable[[], T]) -> T: ...


async def default_gate(request: Request, apply: Callable[[], T]) -> T:
    """A millisecond there and a millisecond back, so that others can act in between."""
    await asyncio.sleep(0.001)
    try:
        result = apply()
    except Exception:
        await asyncio.sleep(0.001)
        raise
    await asyncio.sleep(0.001)
    return result
