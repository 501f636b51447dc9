"""The rows of a tenant's timeline. Transactions that share a request share one row too."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from tablecron.ledger import keys
from tablecron.ledger.codec import columns_of
from tablecron.model.ids import Key
from tablecron.storage.base import Write

FORMAT = 2
SPAN = timedelta(seconds=1)  # A row has the age of its newest record, and the others are within this.
_MOST_SHARED = 4000  # Characters of one transaction's.


@dataclass(frozen=True, slots=True)
class _Copies(Write):
    """`texts` are its records as JSON. Writes with the same `shares` can be one row."""

    texts: Sequence[str] = ()
    shares: str = ""


def write_of(group: Key, at: datetime, unique: str, texts: Sequence[str], format: int) -> Write:
    """For one transaction's records as JSON, of which the last ended `at`."""
    key = keys.timeline(group, at, unique)
    is_small = len(texts) == 1 and len(texts[0]) <= _MOST_SHARED
    shares = f"/{group.tenant}/{at.replace(microsecond=0)}" if is_small else key
    return _Copies("upsert", key, columns_of(_body(texts), format), None, texts, shares)


def row_of(write: Write) -> str:
    """The same for two writes if they are of one row, or will be."""
    return write.shares if isinstance(write, _Copies) else write.key


def shared(writes: Iterable[Write]) -> list[Write]:
    rows = defaultdict[str, list[Write]](list)
    for write in writes:
        rows[row_of(write)].append(write)
    return [_joined(same) if same[1:] and isinstance(same[0], _Copies) else same[0] for same in rows.values()]


def _joined(writes: Sequence[Write]) -> Write:
    copies = sorted(
        (one for one in writes if isinstance(one, _Copies)), key=lambda one: one.key, reverse=True
    )
    body, newest = _body([text for one in copies for text in one.texts]), copies[-1]
    return Write("upsert", newest.key, columns_of(body, newest.columns["Format"]))


def _body(texts: Sequence[str]) -> str:
    """A `TimelineRow` as JSON."""
    return f'{{"records":[{",".join(texts)}]}}'
