"""Waiting: between tries of a request, and between passes of a loop."""

import asyncio
import logging
import math
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from random import Random
from typing import TypeVar

from tablecron.errors import StorageError
from tablecron.runtime.clock import monotonic
from tablecron.runtime.throttle import Throttle
from tablecron.storage.base import Stale, Throttled, Unavailable

log = logging.getLogger("tablecron.storage")

T = TypeVar("T")

RETRY_TIMEOUT = 20.0
LONGEST_WAIT = 5.0
FOREVER = math.inf
_OUTAGE = 3.0
_KEPT_CHANGING = "a row kept changing while it was written"


@dataclass
class Backoff:
    """Doubling waits with jitter, for up to `timeout` seconds."""

    random: Random
    timeout: float = RETRY_TIMEOUT
    longest: float = LONGEST_WAIT
    throttle: Throttle | None = None  # Is told when storage throttles, and then delays the retry.
    urgent: bool = False  # The throttle is told, but does not delay the retry.

    def __post_init__(self) -> None:
        self.began_at = monotonic()
        self._ends = self.began_at + self.timeout
        self.failures = self._conflicts = 0

    async def after(self, error: StorageError) -> None:
        """Wait before the next try, or raise if the timeout would pass first."""
        if self.throttle and isinstance(error, Throttled):
            self.throttle.throttled(error)
        if isinstance(error, Stale):
            self._conflicts += 1
            wait = min(0.005 * (2 ** min(self._conflicts - 1, 10) - 1), 0.25)
        else:
            self.failures += 1
            # One refusal is often chance, so the first wait is short unless the node has had many.
            is_refusal = isinstance(error, Throttled)
            first = 0.3 if is_refusal and self.throttle and self.throttle.is_active else 0.1
            growth = 3 if is_refusal else 2
            wait = min(first * growth ** min(self.failures - 1, 10), self.longest)
        if monotonic() + wait > self._ends:
            raise Unavailable(_KEPT_CHANGING) if isinstance(error, Stale) else error
        if wait:
            await asyncio.sleep(wait * self.random.uniform(0.5, 1))
        if self.throttle and isinstance(error, Throttled) and not self.urgent:
            try:
                async with asyncio.timeout_at(None if self._ends == FOREVER else self._ends):
                    await self.throttle.turn()
            except TimeoutError:
                raise error from None


async def retry(
    call: Callable[[], Awaitable[T]],
    random: Random,
    timeout: float = RETRY_TIMEOUT,
    *,
    throttle: Throttle | None = None,
) -> T:
    """Repeat a call that is safe to repeat, through outages and conflicts."""
    backoff = Backoff(random, timeout, throttle=throttle)
    while True:
        try:
            return await call()
        except (Unavailable, Stale) as error:
            await backoff.after(error)


async def all_of(work: Iterable[Awaitable[T]]) -> list[T]:
    """Await all concurrently. A failure is raised only once the rest have ended, so none is left running."""
    results = []
    for result in await asyncio.gather(*work, return_exceptions=True):
        if isinstance(result, BaseException):
            raise result
        results.append(result)
    return results


async def wait_for(event: asyncio.Event, seconds: float) -> bool:
    """Sleep until the event is set or the time is up; say which."""
    if not event.is_set():
        with suppress(TimeoutError):
            async with asyncio.timeout(None if seconds == FOREVER else seconds):
                await event.wait()
    return event.is_set()


class Outages:
    """Notices outages, and logs a storage failure once a minute rather than once a request."""

    def __init__(self) -> None:
        self.failures = 0
        self._quiet_until = -math.inf
        self._outage_ended = -math.inf

    def got_through(self, backoff: Backoff | None) -> None:
        if backoff and backoff.failures and monotonic() - backoff.began_at > _OUTAGE:
            self._outage_ended = monotonic()

    def others_recover_in(self) -> float:
        """Seconds until other nodes, which back off as this one does, have retried after the last outage."""
        return max(0, self._outage_ended + LONGEST_WAIT + 1 - monotonic())

    def report(self, doing: str, error: Exception) -> None:
        self.failures += 1
        if monotonic() >= self._quiet_until:
            self._quiet_until = monotonic() + 60
            cause = str(error) or "no reply"
            log.warning("Storage failed while %s, and will be tried again: %s", doing, cause)
