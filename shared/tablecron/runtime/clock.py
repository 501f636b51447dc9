"""A node's time: the host's, unless it clearly differs from the storage service's."""

import asyncio
import logging
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from functools import partial

log = logging.getLogger("tablecron.clock")

# A reading of the service's clock is old when it arrives, so a correct host clock looks a little ahead.
MOST_AHEAD = 3.0
MOST_BEHIND = 1.0
_DRIFT_PER_READING = 0.05
QUICK_REPLY = 2.0


def monotonic() -> float:
    """The time for waits and deadlines. It is the event loop's, so a virtual loop can supply it."""
    return asyncio.get_running_loop().time()


class Clock:
    def __init__(self, host: Callable[[], datetime] | None = None) -> None:
        self._host = host or partial(datetime.now, UTC)
        self._service_at_zero: datetime | None = None
        self._corrected = False

    def for_another_account(self) -> "Clock":
        return type(self)(self._host)

    def now(self) -> datetime:
        host = self._host()
        if self._service_at_zero is None:
            return host
        service = self.service_now()
        return host if -MOST_BEHIND <= (host - service).total_seconds() <= MOST_AHEAD else service

    def service_now(self) -> datetime:
        """Never ahead of the service's clock, whatever the host's does."""
        if self._service_at_zero is None:
            return self._host()
        return self._service_at_zero + timedelta(seconds=monotonic())

    def difference(self) -> float:
        """How many seconds the host is ahead of the service, to within `MOST_AHEAD`."""
        return (self._host() - self.service_now()).total_seconds()

    def observe(self, service_time: datetime, *, asked_at: float) -> None:
        """Take in a reading of the service's clock. Each is a lower bound, so the highest is best."""
        reading, known = service_time - timedelta(seconds=monotonic()), self._service_at_zero
        if known is not None:
            stepped_back = (known - reading).total_seconds() > MOST_AHEAD + QUICK_REPLY
            if not (stepped_back and monotonic() - asked_at < QUICK_REPLY):
                reading = max(reading, known - timedelta(seconds=_DRIFT_PER_READING))
        self._service_at_zero = reading
        corrected = not -MOST_BEHIND <= self.difference() <= MOST_AHEAD
        if corrected and not self._corrected:
            log.warning("This host's clock is off by %+.0f s; using the storage service's", self.difference())
        self._corrected = corrected
