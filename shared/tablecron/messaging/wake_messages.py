"""The wake message: tells a worker which state to look at, in which generation, and when.

In a deep backlog, one queue message is a bundle of several.
"""

import json
import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime

from tablecron.ledger import codec
from tablecron.model.ids import Key
from tablecron.model.schedules import Priority
from tablecron.model.states import AnyState
from tablecron.storage.base import Message
from tablecron.transitions.transaction import LedgerEntry

# A wake message becomes visible this many seconds early, so that a slowly polling worker is still on time.
EARLY = 3
REREAD_LAYOUT = '{"format":2,"reread":"layout"}'  # The one message that is not a wake message.
BUNDLE_FORMAT = 2
_BUNDLE = '{"format":2,"bundle":['
_MOST_CARRIED = 4096
_MOST_POISON_KEPT = 4000


@dataclass(frozen=True, slots=True)
class WakeMessage:
    """With `state` and its `etag`, a worker can claim without reading first."""

    key: Key
    generation: int
    wake: datetime
    state: AnyState | None = None
    etag: str | None = None
    format: int = 0  # `encode` sets it.
    priority: Priority | None = None  # As sent, None is normal.
    # These two are set when a worker moves it out of a bundle, to the back of its queue.
    queued_at: datetime | None = None  # When it was first sent.
    cause: str | None = None  # The id of the queue message under which its run was claimed.

    def waiting_since(self, sent_at: datetime) -> datetime:
        return max(self.wake, self.queued_at or sent_at)

    @property
    def entry(self) -> LedgerEntry | None:
        return LedgerEntry(self.state, self.etag) if self.state and self.etag else None


def message_for(entry: LedgerEntry, *, may_be_double: bool = False) -> WakeMessage:
    """A message that may be sent twice carries no state, since one of the two ETags would be stale."""
    state = entry.state
    assert state.wake is not None
    message = WakeMessage(state.key, state.generation, state.wake, priority=state.priority)
    return message if may_be_double or state.claim else replace(message, state=state, etag=entry.etag)


def hidden_for(seconds_ahead: float, early: float = EARLY) -> int:
    return max(0, math.floor(seconds_ahead - early))


def encode(message: WakeMessage, format: int) -> str:
    text = codec.dump(replace(message, format=format))
    if len(text) > _MOST_CARRIED and message.state:
        return encode(replace(message, state=None, etag=None), format)
    # A message travels in XML, which refuses some characters that JSON leaves as they are.
    return text if text.isascii() else json.dumps(json.loads(text))


def bundle(texts: Sequence[str]) -> str:
    """The text of a queue message that holds these wake messages."""
    return texts[0] if len(texts) == 1 else f"{_BUNDLE}{','.join(texts)}]}}"


def unbundle(text: str) -> list[str]:
    """The reverse. Any other text comes back whole, for `decode` to judge."""
    with suppress(ValueError, RecursionError):
        if text.startswith(_BUNDLE) and isinstance(members := json.loads(text)["bundle"], list) and members:
            return [json.dumps(member, separators=(",", ":")) for member in members]
    return [text]


def readable(text: str) -> list[WakeMessage]:
    """The wake messages in a queue message, without any that cannot be read."""
    found = []
    for member in unbundle(text):
        with suppress(codec.Unreadable):
            found.append(decode(member))
    return found


def decode(text: str) -> WakeMessage:
    try:
        version = json.loads(text)["format"]
    except (ValueError, TypeError, KeyError, RecursionError):
        raise codec.Unreadable("the message is not a wake message") from None
    codec.check_version("the message", version)
    message = codec.load(WakeMessage, text, "the message")
    state = message.state
    if any(time and time.tzinfo is None for time in (message.wake, message.queued_at)):
        raise codec.Unreadable("the message's time has no offset")
    named = message.key, message.generation, message.wake
    if state and (state.claim or (state.key, state.generation, state.wake) != named):
        raise codec.Unreadable("the message carries a state that is not its own")
    return message


def poison(message: Message, queue: str, reason: str) -> str:
    """What the poison queue holds for a message that could not be used: `text` is its beginning."""
    fields = {"queue": queue, "id": message.id, "reason": reason, "text": message.text[:_MOST_POISON_KEPT]}
    return json.dumps({"format": 1, **fields, "length": len(message.text)})
