"""Sends a new wake message for an overdue row whose own has been lost, without flooding a backlog."""

from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime, timedelta

from tablecron.engine.deployment import Deployment
from tablecron.engine.transactions import refresh
from tablecron.ledger import keys
from tablecron.ledger.table import readable
from tablecron.messaging import wake_messages
from tablecron.messaging.queues import queue_name, tiers_of
from tablecron.model.indexes import Due
from tablecron.row import Row
from tablecron.runtime.retries import retry
from tablecron.storage.base import Stale, Write
from tablecron.transitions.claims import claim_ends
from tablecron.transitions.occurrences import can_follow
from tablecron_scheduler.passes import each

GRACE = timedelta(seconds=5)
# A message that may just be deep in a backlog is sent again only this often, and only so many in a pass.
RESEND_AFTER = timedelta(hours=1)
_MOST_IN_DOUBT = 200


def is_lost(expected_at: datetime, front: datetime | None, now: datetime) -> bool:
    """Whether workers have passed the place where a message should be: `front` is the oldest waiting."""
    return now - expected_at > GRACE and (front is None or front - expected_at > GRACE)


class Rescuer:
    def __init__(self, deployment: Deployment) -> None:
        self._deployment = deployment
        self._sent: dict[str, datetime] = {}

    def note_sent(self, row: Row, at: datetime) -> None:
        self._sent[row.key] = at

    async def look_at(self, overdue: Sequence[Row]) -> None:
        now = self._deployment.clock.now()
        self._sent = {key: at for key, at in self._sent.items() if now - at <= RESEND_AFTER}
        fronts: dict[str, datetime | None] = {}
        lost, in_doubt = [], []
        for row in overdue:
            if not (due := readable(Due, row)):
                continue
            if due.queue not in fronts:
                fronts[due.queue] = await self._front(due.queue)
            expected_at = max(due.wake, row.timestamp, self._sent.get(row.key, due.wake))
            if is_lost(expected_at, fronts[due.queue], now):
                lost.append((row, due))
            elif now - expected_at > RESEND_AFTER:
                in_doubt.append((row, due))
        await each([*lost, *in_doubt[:_MOST_IN_DOUBT]], lambda pair: self.redispatch(*pair))

    async def redispatch(self, row: Row, due: Due) -> None:
        """Send a due row's wake message again, unless the row is out of date or its run has a live claim."""
        deployment = self._deployment
        await deployment.throttle.turn()
        asked_at = deployment.clock.service_now()
        entry = await deployment.entry(due.key)
        if entry is None or (entry.state.generation, entry.state.wake) != (due.generation, due.wake):
            with suppress(Stale):  # The transaction that outdated the row has usually deleted it.
                await deployment.ledger.table.write(row.partition, [Write("delete", row.key, etag=row.etag)])
        elif await deployment.fence.has_left(due.key.tenant):
            # The write landed after the move, and its writer has made it again in the new account.
            late = [Write("delete", keys.state(due.key), etag=entry.etag), Write("delete", row.key)]
            with suppress(Stale):
                await deployment.ledger.table.write(row.partition, late)
        elif (progress := entry.state.progress) and not can_follow(progress.timing, progress.anchor):
            await refresh(
                deployment, due.key
            )  # Only a newer node can run it, unless its row has been edited.
        elif not entry.state.claim or claim_ends(entry.state.claim, entry.written_at or asked_at) < asked_at:
            await deployment.dispatcher.dispatch(entry, may_be_double=True)
            self.note_sent(row, deployment.clock.now())

    async def _front(self, queue: str) -> datetime | None:
        deployment, times = self._deployment, []
        for index in range(deployment.layout.widest):
            for tier in tiers_of(deployment.layout):
                physical = deployment.storage.queue(queue_name(deployment.namespace, queue, tier, index))
                if front := await retry(physical.peek, deployment.random):
                    await deployment.tiers.keep_open(tier, deployment.clock.now())
                for message in front:
                    times += [
                        one.waiting_since(message.sent_at) for one in wake_messages.readable(message.text)
                    ]
        return min(times, default=None)
