"""How much a worker takes on: no more wake messages than it can start soon, and no more claims than slots."""

import asyncio
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from typing import Literal

from tablecron.runtime.clock import monotonic
from tablecron.storage.base import MAX_MESSAGES

Stage = Literal["early", "due", "finishing"]

_LONGEST_TURN = 0.1
_LONG_RUN = 0.75


class Slots:
    def __init__(self, concurrency: int) -> None:
        self.concurrency = concurrency
        self.changed = asyncio.Event()
        self.last_run_was_long = False
        self._free = asyncio.Semaphore(concurrency)
        self._polling = asyncio.Semaphore()
        self._spare = max(1, concurrency // 4)
        self._messages: Counter[Stage] = Counter()
        self._early_from = defaultdict[str, Counter[str]](Counter)  # By account, then by Azure queue.

    def room(self, account: str) -> int:
        """How many messages to ask for. Spare room keeps those not yet due from shutting out the rest.

        Each account is sure of that much, since its messages may be due sooner than another's.
        """
        free = self.concurrency - self._messages["due"]
        unfinished = 2 * self.concurrency + MAX_MESSAGES - self._messages["finishing"]
        spare = self._spare - min(self._messages["early"] - free, self._early_from[account].total())
        return min(free, spare, unfinished)

    def crowding(self, account: str, queue: str) -> int:
        """How many of an Azure queue's messages are not yet due, if such messages limit the room."""
        is_crowded = self._messages["early"] > max(self._spare, self._messages["due"])
        return self._early_from[account][queue] if is_crowded else 0

    def move(self, account: str, queue: str, old: Stage | None, new: Stage | None) -> None:
        self._early_from[account][queue] += (new == "early") - (old == "early")
        if old:
            self._messages[old] -= 1
        if new:
            self._messages[new] += 1
        self.changed.set()

    @asynccontextmanager
    async def take(self, timeout: float) -> AsyncIterator[Callable[[], None] | None]:
        """Yields a function that frees the slot early, or None if no slot came free."""
        is_held, taken_at = await _acquire(self._free, timeout), monotonic()

        def free() -> None:
            nonlocal is_held
            if is_held:
                is_held, self.last_run_was_long = False, monotonic() - taken_at > _LONG_RUN
                self._free.release()

        try:
            yield free if is_held else None
        finally:
            free()

    @asynccontextmanager
    async def polling(self) -> AsyncIterator[None]:
        """The accounts' fetchers take turns, or each would fill the same room. None waits for a slow one."""
        has_turn = await _acquire(self._polling, _LONGEST_TURN)
        try:
            yield
        finally:
            if has_turn:
                self._polling.release()


async def _acquire(lock: asyncio.Semaphore, timeout: float) -> bool:
    if not lock.locked():
        return await lock.acquire()
    with suppress(TimeoutError):
        async with asyncio.timeout(timeout):
            return await lock.acquire()
    return False
