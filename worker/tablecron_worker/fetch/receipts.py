"""A received queue message, as each of its wake messages sees it."""

import asyncio
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from tablecron.engine.deployment import Deployment
from tablecron.errors import StorageError
from tablecron.ledger.codec import Unreadable
from tablecron.messaging import wake_messages
from tablecron.messaging.bundles import bundles
from tablecron.messaging.wake_messages import BUNDLE_FORMAT
from tablecron.runtime.clock import monotonic
from tablecron.runtime.retries import all_of, retry, wait_for
from tablecron.storage.base import Message, Queue

_GATHER = 0.02
_HIDE_WITHIN = 2.0


class Receipt:
    """For a wake message that has its queue message to itself."""

    slot_timeout = 2.0

    def __init__(self, deployment: Deployment, queue: Queue, message: Message) -> None:
        self.queue = queue
        self.message = message
        self._deployment = deployment

    @property
    def is_first(self) -> bool:
        """Whether the state that it carries is probably still the stored one."""
        return self.message.deliveries == 1

    async def hide(self, seconds: int) -> None:
        """Briefly retried, since after a refusal the message would stay hidden for a whole claim."""
        await retry(partial(self.queue.hide, self.message, seconds), self._deployment.random, _HIDE_WITHIN)

    async def hand_back(self) -> None:
        """This worker has no room for it."""
        await self.hide(1)

    async def delete(self) -> None:
        await self._deployment.retry(partial(self.queue.delete, self.message))

    def close(self, *, put_aside: bool = False) -> None:
        """Its delivery has ended. Unless it was deleted, the message shows again."""


class BundledReceipt(Receipt):
    """Notes what should become of a wake message, and leaves the requests to its bundle."""

    slot_timeout = 0.5  # No more messages are fetched while it waits.
    is_first = True  # A bundle that comes twice was usually put back whole, for want of room.

    def __init__(
        self, deployment: Deployment, queue: Queue, message: Message, changed: asyncio.Event
    ) -> None:
        super().__init__(deployment, queue, message)
        self.is_closed = self.is_deleted = self.is_handed_back = False
        self.hidden_for: int | None = None
        self._changed = changed

    async def hide(self, seconds: int) -> None:
        self.hidden_for = seconds
        self.close()

    async def hand_back(self) -> None:
        self.is_handed_back = True
        await self.hide(0)

    async def delete(self) -> None:
        self.is_deleted = True

    def close(self, *, put_aside: bool = False) -> None:
        self.is_closed, self.hidden_for = True, 0 if put_aside else self.hidden_for
        self._changed.set()


class Bundle:
    """Deleted once each of its wake messages is done with, or has been sent again in another message."""

    def __init__(
        self, deployment: Deployment, queue: Queue, message: Message, texts: Sequence[str], claim_seconds: int
    ) -> None:
        self._deployment = deployment
        self._queue = queue
        self._message = message
        self._claim_seconds = claim_seconds
        self._changed = asyncio.Event()
        self.receipts = [
            BundledReceipt(deployment, queue, replace(message, text=text), self._changed) for text in texts
        ]

    async def run(self) -> None:
        """Runs that last get their own messages before the bundle shows again, and wakes the rest twice."""
        left, ends = self.receipts, monotonic() + self._claim_seconds * 2 / 3
        try:
            while left:
                is_late = not await wait_for(self._changed, ends - monotonic())
                if any(one.is_closed and not one.is_deleted for one in left):
                    await asyncio.sleep(_GATHER)
                self._changed.clear()
                leaving = [one for one in left if is_late or one.is_closed]
                left = [one for one in left if not (is_late or one.is_closed)]
                await self._send_again([one for one in leaving if not one.is_deleted])
            await self._deployment.retry(partial(self._queue.delete, self._message))
        except StorageError as error:
            self._deployment.outages.report("handling a wake message", error)

    async def split(self) -> None:
        """Start none of its runs, and give each a message of its own."""
        for receipt in self.receipts:
            await receipt.hand_back()
        await self.run()

    async def _send_again(self, receipts: Sequence[BundledReceipt]) -> None:
        """Those that found no room go in bundles of as many as did, which suits the next worker too."""
        room = max(1, sum(not one.is_handed_back for one in self.receipts))
        texts = defaultdict[tuple[int, int], list[str]](list)
        for one in receipts:
            hidden_for = self._claim_seconds if one.hidden_for is None else one.hidden_for
            texts[hidden_for, room if one.is_handed_back else 1].append(self._moved(one))
        await all_of(
            self._deployment.retry(partial(self._queue.send, text, hidden_for=hidden_for))
            for (hidden_for, size), some in texts.items()
            for text in bundles(some, size)
        )

    def _moved(self, receipt: BundledReceipt) -> str:
        try:
            wake = wake_messages.decode(receipt.message.text)
        except Unreadable:
            return receipt.message.text
        wake = replace(wake, queued_at=wake.queued_at or self._message.sent_at)
        if not receipt.is_handed_back or self._message.deliveries > 1:  # Its run may have been claimed.
            wake = replace(wake, state=None, etag=None, cause=wake.cause or self._message.id)
        return wake_messages.encode(wake, BUNDLE_FORMAT)
