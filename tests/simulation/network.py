"""What lies between a process and storage: latency, and every way in which a request can go wrong."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass

from tablecron.errors import StorageError
from tablecron.storage.base import Throttled, Unavailable
from tests.simulation.story import Trouble

REQUEST_FAULTS = (
    "failed requests",
    "lost replies",
    "timeouts after landing",
    "late requests",
    "slow replies",
    "throttling",
)
SEND_FAULTS = ("doubled messages", "lost messages")
_WRITES = ("write", "send", "put", "delete")


@dataclass
class Outage:
    """No `node` means all of them, as does no `account`. A request fails after `hangs` seconds."""

    node: str | None
    services: tuple[str, ...]
    ends: float
    hangs: float
    account: str | None = None


class Network:
    """`rates` has the chance of each fault. `sender` is the process whose request is landing."""

    def __init__(self, world, latency):
        self.world, self.latency, self.random = world, latency, world.random
        self.rates, self.outages, self.sender = {}, [], None

    async def carry(self, process, request, apply):
        if process.dead:
            raise asyncio.CancelledError
        reply, delay = self.world.loop.create_future(), self.latency * (0.1 + self.random.random())
        fault = self._choose(request) if self.rates else None
        if self.outages and (outage := self._outage(process, request)):
            self._fail(process, reply, outage.hangs, Unavailable("storage is away"))
        elif fault:
            self.world.note(fault, f"{process.name} {request.service}.{request.operation}")
            self._inflict(fault, process, apply, reply, delay)
        elif self.random.random() < 0.5:  # One timer a request: the delay is all before it lands, or after.
            self.world.outside(delay, self._land, process, apply, reply, 0)
        else:
            self._land(process, apply, reply, delay)
        if process.trap and request.operation in _WRITES:
            self._spring(process, delay)
        if request.operation != "time":
            return await reply
        asked_at, story = self.world.now(), self.world.story
        told = await reply
        if (took := self.world.now() - asked_at) > 1:
            story.clock_lag = max(story.clock_lag, took + 1)
        return told

    def _choose(self, request):
        for fault, rate in self.rates.items():
            if fault in SEND_FAULTS:
                rate *= 3 * (request.operation == "send")
            elif request.operation in _WRITES:
                rate *= 2
            if self.random.random() < rate:
                return fault
        return None

    def _outage(self, process, request):
        now = self.world.now()
        self.outages = [outage for outage in self.outages if outage.ends > now]
        hits = (o for o in self.outages if o.node in (None, process.name) and request.service in o.services)
        return next((hit for hit in hits if hit.account in (None, request.account)), None)

    def _inflict(self, fault, process, apply, reply, delay):
        world, long = self.world, self.random.uniform(0.5, 12)
        if fault == "failed requests":
            self._fail(process, reply, delay, Unavailable("the connection was reset"))
        elif fault == "throttling":
            self._fail(process, reply, delay, Throttled("the server is busy"))
            self._trouble("error", process, delay)  # It is waited out for longer, so it counts twice.
        elif fault == "lost replies":
            self._land(process, apply)
            self._fail(process, reply, delay, Unavailable("the reply was lost"))
        elif fault == "timeouts after landing":
            self._land(process, apply)
            self._fail(process, reply, long, Unavailable("it timed out"))
        elif fault == "late requests":
            world.outside(long, self._land, process, apply)
            self._fail(process, reply, self.random.uniform(0, long * 1.5), Unavailable("it timed out"))
            self._trouble("delay", process, long)
        elif fault == "slow replies":
            self._land(process, apply, reply, long)
            self._trouble("delay", process, long)
        elif fault == "doubled messages":
            world.outside(self.random.choice((0, 0, long)), self._land, process, apply)
            self._land(process, apply, reply, delay)
        else:
            self._land(process, lambda: None, reply, delay)

    def _spring(self, process, delay):
        """As the request leaves, or once it has been answered and before the next is sent."""
        left, action = process.trap
        process.trap = (left - 1, action) if left else None
        if not left:
            self.world.outside(self.random.choice((0, delay)), action)

    def _land(self, process, apply, reply=None, delay=0):
        self.sender, result, error = process, None, None
        try:
            result = apply()
        except StorageError as refusal:
            error = refusal
        finally:
            self.sender = None
        if reply and delay:
            self.world.outside(delay, _answer, reply, result, error)
        elif reply:
            _answer(reply, result, error)

    def _fail(self, process, reply, delay, error):
        self._trouble("error" if delay < 0.3 else "delay", process, delay)
        self.world.outside(delay, _answer, reply, None, error)

    def _trouble(self, kind, process, seconds):
        now = self.world.now()
        self.world.story.troubles.append(Trouble(kind, process.name, now, now + seconds))


def _answer(reply, result, error):
    with suppress(asyncio.InvalidStateError):  # Its caller has given up.
        reply.set_exception(error) if error else reply.set_result(result)
