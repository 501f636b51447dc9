"""The mark on a schedule row that a move has copied. It keeps the Timestamp, which dates the last edit."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from datetime import datetime, timedelta

from tablecron.engine.cells import WRITE_ID
from tablecron.model.ids import digest
from tablecron.row import Row, Value
from tablecron.storage.limits import MAX_COLUMNS

_WRITTEN_WITHIN = timedelta(seconds=60)  # A row that comes later with the same mark has been restored.


def mark_of(row: Row, move_id: str, now: datetime) -> Mapping[str, Value]:
    """The column to add, if the row has room for it."""
    if len({*row.columns, WRITE_ID}) > MAX_COLUMNS:
        return {}
    return {WRITE_ID: f"{_mark(row, move_id)} {now.isoformat()}"}


def is_copy(row: Row, move_id: str, of: Row | None = None) -> bool:
    """Whether that move wrote the row, whatever has been merged into it since."""
    return str(row.columns.get(WRITE_ID)).startswith(_mark(of, move_id) if of else move_id)


def as_edited(row: Row) -> Row:
    """A copy that nobody has written since, with the Timestamp of its original. Any other row as it is."""
    match str(row.columns.get(WRITE_ID)).split(" "):
        case [_, contents, edited_at, copied_at] if contents == _contents(row):
            with suppress(ValueError, TypeError):
                edited, copied = map(datetime.fromisoformat, (edited_at, copied_at))
                if abs(row.timestamp - copied) < _WRITTEN_WITHIN:
                    return replace(row, timestamp=min(edited, row.timestamp))
    return row


def _mark(row: Row, move_id: str) -> str:
    return f"{move_id} {_contents(row)} {as_edited(row).timestamp.isoformat()}"


def _contents(row: Row) -> str:
    return digest(*(f"{name}={value!s}" for name, value in sorted(row.columns.items()) if name != WRITE_ID))[
        :8
    ]
