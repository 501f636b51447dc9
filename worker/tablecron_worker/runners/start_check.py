"""Keeps a call that a frozen runner or a blocked event loop has delayed from beginning in a pause."""

import asyncio
import math
from contextlib import suppress

from tablecron.errors import TablecronError
from tablecron.tasks.context import StopFlag
from tablecron_worker.runners.base import Services

_ASK_EVERY = 0.25
_POLL = 0.02


class StartCheck:
    """It asks the worker from the loop that made it."""

    def __init__(self, start_by: float, services: Services) -> None:
        self._loop = asyncio.get_running_loop()
        self._start_by, self._services = start_by, services
        self._is_refused = self._is_decided = False
        self._asking: asyncio.Task[None] | None = None
        self._timer: asyncio.TimerHandle | None = None

    def ask_ahead(self) -> None:
        """So that another loop, which is often blocked, finds a fresh answer whenever it is free."""
        if self._start_by < math.inf:
            self._timer = self._loop.call_at(self._start_by - _ASK_EVERY, self._ask)

    async def passes(self, stop: StopFlag) -> bool:
        """On any loop. It yields only if the call is late."""
        while self._loop.time() >= self._start_by and not (self._is_refused or stop.told.is_set()):
            self._loop.call_soon_threadsafe(self._ask)
            await asyncio.sleep(_POLL)
        self._is_decided = True
        return not self._is_refused

    def close(self) -> None:
        self._is_decided = True
        for waiting in (self._timer, self._asking):
            if waiting:
                waiting.cancel()

    def _ask(self) -> None:
        if not (self._is_decided or self._asking):
            self._asking = asyncio.create_task(self._keep_asking())

    async def _keep_asking(self) -> None:
        with suppress(TablecronError):  # The attempt has ended, or the node has gone.
            while not self._is_decided:
                asked_at = self._loop.time()
                if (seconds := await self._services.time_to_start()) is None:
                    break
                self._start_by = asked_at + seconds
                await asyncio.sleep(_ASK_EVERY)
        self._is_refused = True
