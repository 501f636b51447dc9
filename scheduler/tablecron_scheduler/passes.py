"""What the leader's loops share: repeating a pass, and handling rows so that a bad one stops no other."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Iterable
from typing import TypeVar

from tablecron.engine.deployment import Deployment
from tablecron.engine.fence import Moving
from tablecron.errors import StorageError
from tablecron.ledger.codec import Unreadable
from tablecron.runtime import liveness
from tablecron.storage.base import Rejected

log = logging.getLogger("tablecron.scheduler")

T = TypeVar("T")

AT_ONCE = 32
# Azure counts rows scanned, not rows returned. A sweep takes a fifth of the account's target at most.
ROWS_A_SECOND = 4000
SLOW_ROWS_A_SECOND = 500  # For pruning and auditing, which are never urgent.
_SLOWER_WHEN_THROTTLED = 8
_AFTER_FAILURE = 5.0


def slowed(deployment: Deployment, seconds: float, *, at_peak: bool = False) -> float:
    """A sweep's rest. While the account is short of rows, the runs get them."""
    return seconds * (_SLOWER_WHEN_THROTTLED if at_peak or deployment.throttle.was_refused_lately else 1)


async def repeat(deployment: Deployment, doing: str, one_pass: Callable[[], Awaitable[float]]) -> None:
    """Call `one_pass` for ever. It returns the seconds to wait before the next call."""
    with deployment.liveness.watching(doing):
        while True:
            try:
                rest = await one_pass()
            except StorageError as error:
                deployment.outages.report(doing, error)
                rest = _AFTER_FAILURE
            await liveness.rest(rest)


async def each(items: Iterable[T], handle: Callable[[T], Awaitable[object]], at_once: int = AT_ONCE) -> None:
    """Handle several at a time. An outage stops the pass; a fault of one item is only logged."""
    remaining, outages = iter(items), list[StorageError]()

    async def work() -> None:
        for item in remaining:
            liveness.beat()
            try:
                await handle(item)
            except Moving:  # Its mover does for it what was left out.
                continue
            except (Unreadable, Rejected) as error:
                log.warning("Skipping a row that cannot be read or written: %s", error)
            except StorageError as error:
                outages.append(error)
            except Exception:
                log.exception("Could not sweep a row")
            if outages:
                return

    await asyncio.gather(*(work() for _ in range(at_once)))
    if outages:
        raise outages[0]
