"""The Azure queues of a deployment, the messages at their fronts, and the poison queue."""

import json
import re
from collections.abc import Collection
from dataclasses import dataclass, replace
from datetime import datetime
from functools import partial

from tablecron.engine.deployment import Deployment
from tablecron.errors import NotFound
from tablecron.ledger.codec import Unreadable, check_version
from tablecron.messaging import wake_messages
from tablecron.messaging.queues import TIERS, poison_name
from tablecron.model.accounts import HOME, label
from tablecron.model.marks import hide_in_text
from tablecron.model.values import shown, suggestion
from tablecron.runtime.retries import all_of, retry
from tablecron.storage.base import MAX_MESSAGES, Message, Queue

_HIDDEN_FOR = 120


@dataclass(frozen=True, slots=True)
class QueueInfo:
    """One Azure queue. `queue` is the name that tasks use, and `lane` its tier, or `poison`.

    `count` includes wake messages that are hidden until their time, so it is no backlog. `oldest_waiting` is
    since when the oldest visible one has been due.
    """

    name: str
    queue: str | None
    lane: str
    count: int
    oldest_waiting: datetime | None
    oldest_waiting_seconds: float | None
    account: str = HOME

    @property
    def label(self) -> str:
        return label(self.account, self.name)


@dataclass(frozen=True, slots=True)
class Peeked:
    """A visible message: a wake message for the schedule or job `id`, or else junk with its `problem`."""

    queue: str
    message_id: str
    sent_at: datetime
    deliveries: int
    tenant: str | None = None
    id: str | None = None
    due_at: datetime | None = None
    problem: str | None = None


@dataclass(frozen=True, slots=True)
class Poisoned:
    """A message that a worker could not use. Unless it is `whole`, `text` is only its beginning."""

    message_id: str
    poisoned_at: datetime
    queue: str | None
    reason: str
    text: str
    whole: bool


async def list_queues(deployment: Deployment) -> list[QueueInfo]:
    """Each queue that exists, the poison queue last. Two requests for each."""
    return await all_of(_info(account, name) for account, name in await _names_in_all(deployment))


async def peek(deployment: Deployment, queue: str | None = None) -> list[Peeked]:
    """Up to 32 visible messages of each Azure queue with that name, or behind it; of all, with no name."""
    found = await _names_in_all(deployment)
    parts = {(at, name): part[0] for at, name in found if (part := split_name(deployment.namespace, name))}
    chosen = [
        (at, name)
        for (at, name), own in parts.items()
        if queue is None or queue.lower() in (label(at.name, name), own)
    ]
    if queue is not None and not chosen:
        raise NotFound(f"there is no queue {shown(queue)}{suggestion(queue, set(parts.values()))}")
    return [one for account, name in chosen for one in await _peek(account, name)]


async def list_poison(deployment: Deployment) -> list[Poisoned]:
    """The first 32 poison messages of each account."""
    fronts = await all_of(_front(one, poison_name(one.namespace)) for one in deployment.accounts)
    found = (read_poison(message) for front in fronts for message in front)
    return [replace(one, text=hide_in_text(one.text)) for one in found]


async def count_poison(deployment: Deployment) -> int:
    return sum(await all_of(retry(_poison_queue(one).count, one.random) for one in deployment.accounts))


def read_poison(message: Message) -> Poisoned:
    """The reverse of `wake_messages.poison`, for whatever is in the poison queue."""
    try:
        held = json.loads(message.text)
        check_version("it", held["format"])
        queue, reason, text = (str(held[name]) for name in ("queue", "reason", "text"))
        return Poisoned(message.id, message.sent_at, queue, reason, text, held["length"] == len(text))
    except (Unreadable, ValueError, TypeError, KeyError, RecursionError):
        return Poisoned(message.id, message.sent_at, None, "no worker put it here", message.text, True)


def split_name(namespace: str, name: str) -> tuple[str, str] | None:
    """The reverse of `layout.queue_name`: the queue and the tier, or None if workers poll no such queue."""
    found = re.fullmatch(rf"{namespace}-([a-z0-9-]+)-({'|'.join(TIERS)})[0-9]*", name)
    return (found[1], found[2]) if found else None


async def _names_in_all(deployment: Deployment) -> list[tuple[Deployment, str]]:
    found = zip(deployment.accounts, await all_of(map(_names, deployment.accounts)), strict=True)
    return [(account, name) for account, names in found for name in names]


async def _names(deployment: Deployment) -> list[str]:
    namespace = deployment.namespace
    names = await retry(partial(deployment.storage.queue_names, f"{namespace}-"), deployment.random)
    polled = {name: part for name in names if (part := split_name(namespace, name))}
    order: dict[str, int] = {tier: place for place, tier in enumerate(TIERS)}
    ordered = sorted(polled, key=lambda name: (polled[name][0], order[polled[name][1]], len(name), name))
    return ordered + [name for name in names if name == poison_name(namespace)]


async def _front(deployment: Deployment, name: str) -> list[Message]:
    front = await retry(deployment.storage.queue(name).peek, deployment.random)
    return [message for message in front if message.text != wake_messages.REREAD_LAYOUT]


async def _info(deployment: Deployment, name: str) -> QueueInfo:
    count = await retry(deployment.storage.queue(name).count, deployment.random)
    if (part := split_name(deployment.namespace, name)) is None:
        return QueueInfo(name, None, "poison", count, None, None, deployment.name)
    front = await _peek(deployment, name) if count else []
    now = deployment.clock.now()
    waiting = [since for one in front if one.due_at and (since := max(one.due_at, one.sent_at)) <= now]
    oldest = min(waiting, default=None)
    seconds = round((now - oldest).total_seconds(), 3) if oldest else None
    return QueueInfo(name, *part, count, oldest, seconds, deployment.name)


async def _peek(deployment: Deployment, name: str) -> list[Peeked]:
    front = await _front(deployment, name)
    return [
        _peeked(label(deployment.name, name), message, text)
        for message in front
        for text in wake_messages.unbundle(message.text)
    ]


def _peeked(queue: str, message: Message, text: str) -> Peeked:
    try:
        wake = wake_messages.decode(text)
    except Unreadable as error:
        return Peeked(queue, message.id, message.sent_at, message.deliveries, problem=str(error))
    sent_at = wake.queued_at or message.sent_at
    return Peeked(queue, message.id, sent_at, message.deliveries, wake.key.tenant, wake.key.id, wake.wake)


async def remove_poison(
    deployment: Deployment, ids: Collection[str] | None, *, replay: bool
) -> tuple[int, dict[str, str]]:
    """Drop or replay the messages with these ids, or all. Returns how many went, and why others stayed."""
    refused = dict.fromkeys(ids or (), "it is not in the poison queue")
    return sum([await _remove_poison(one, ids, replay, refused) for one in deployment.accounts]), refused


async def _remove_poison(
    deployment: Deployment, ids: Collection[str] | None, replay: bool, refused: dict[str, str]
) -> int:
    queue, random, count = _poison_queue(deployment), deployment.random, 0
    # Take them all before replaying any, since a worker may put one straight back.
    receive = partial(queue.receive, MAX_MESSAGES, hidden_for=_HIDDEN_FOR)
    there, taken = await count_poison(deployment), dict[str, Message]()
    while len(taken) < there and (messages := await retry(receive, random)):
        taken |= {message.id: message for message in messages}
    for message in taken.values():
        poisoned = read_poison(message)
        chosen = ids is None or message.id in ids
        if chosen and replay and (reason := _why_not_replayable(deployment.namespace, poisoned)):
            refused[message.id], chosen = reason, False
        if not chosen:
            await retry(partial(queue.hide, message, 0), random)
            continue
        if replay and poisoned.queue:
            await retry(partial(deployment.storage.queue(poisoned.queue).send, poisoned.text), random)
        await retry(partial(queue.delete, message), random)
        refused.pop(message.id, None)
        count += 1
    return count


def _poison_queue(deployment: Deployment) -> Queue:
    return deployment.storage.queue(poison_name(deployment.namespace))


def _why_not_replayable(namespace: str, poisoned: Poisoned) -> str | None:
    if poisoned.queue is None or split_name(namespace, poisoned.queue) is None:
        return "it came from no queue of this deployment"
    return None if poisoned.whole else "only its beginning was kept"
