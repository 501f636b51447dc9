"""How many wake messages share a queue message."""

import math
from collections.abc import Iterator, Sequence

from tablecron.messaging.wake_messages import bundle

MOST_IN_A_BUNDLE = 32
DEEP = 256
# However deep a backlog is, it has this many messages, to spread over workers and to show to an autoscaler.
_FEWEST_MESSAGES = 64
_MOST_CHARACTERS = 48_000  # Of the 64 KiB that a message may have.


def bundle_size(depth: int) -> int:
    """For a backlog of that many runs."""
    return 1 if depth < DEEP else min(depth // _FEWEST_MESSAGES, MOST_IN_A_BUNDLE)


def bundles(texts: Sequence[str], size: int) -> Iterator[str]:
    """Queue messages that hold these wake messages in even shares of up to `size`."""
    count = math.ceil(len(texts) / size)
    for number in range(count):
        share = texts[len(texts) * number // count : len(texts) * (number + 1) // count]
        if len(share) > 1 and _size(share) > _MOST_CHARACTERS:
            yield from bundles(share, math.ceil(len(share) / 2))
        else:
            yield bundle(share)


def _size(texts: Sequence[str]) -> int:
    """As XML, which spells each of three characters with up to five."""
    return sum(len(text) + 4 * sum(map(text.count, "<>&")) for text in texts)
