"""The stored form of a ledger row: a format version, and JSON cut into columns that Azure accepts."""

import json
from collections.abc import Callable, Mapping
from dataclasses import fields, is_dataclass
from functools import cache
from itertools import count, takewhile
from typing import Any, TypeVar

from pydantic import TypeAdapter, ValidationError

from tablecron.errors import TablecronError
from tablecron.model.ids import digest
from tablecron.model.states import AnyState, State
from tablecron.model.stored import UNKNOWN
from tablecron.row import Row, Value

T = TypeVar("T")

# This release reads every format up to this one. It writes its deployment's: see `Layout.format`.
NEWEST_FORMAT = 2
# A column holds 32,768 UTF-16 units, and a character may take two.
_CHUNK = 16_000
_adapter: Callable[[Any], TypeAdapter[Any]] = cache(TypeAdapter)


class Unreadable(TablecronError):
    """Something stored is not in any format that this version knows."""


class NewerFormat(Unreadable):
    """A later version of tablecron stored this, so it must be left as it is."""


def is_known(version: object) -> bool:
    return type(version) is int and 1 <= version <= NEWEST_FORMAT


def check_version(what: str, version: object) -> None:
    if type(version) is int and version > NEWEST_FORMAT:
        raise NewerFormat(
            f"{what} has format {version} and this version knows {NEWEST_FORMAT}; upgrade this node"
        )
    if not is_known(version):
        raise Unreadable(f"{what} has no known format version")


def dump(value: object) -> str:
    """Defaults are left out, so that a new field adds nothing to the rows that do not use it."""
    text = _adapter(type(value)).dump_json(value, exclude_defaults=True, by_alias=True).decode()
    if f'"{UNKNOWN}":' not in text:
        return text
    return json.dumps(json.loads(text, object_hook=lambda known: known.pop(UNKNOWN, {}) | known))


def load(kind: type[T], text: str, what: str) -> T:
    try:
        value: T = _adapter(AnyState if kind is State else kind).validate_json(text)
    except ValidationError as error:
        first = error.errors()[0]
        field = ".".join(map(str, first["loc"]))
        raise Unreadable(f"{what} cannot be read: {field} {first['msg']}") from None
    if dump(value) != text:
        _keep_unknown(value, json.loads(text))
    return value


def to_columns(value: object, format: int, **indexed: str) -> Mapping[str, Value]:
    """`indexed` columns repeat a field so that a query can filter on it."""
    return columns_of(dump(value), format, **indexed)


def columns_of(text: str, format: Value, **indexed: str) -> Mapping[str, Value]:
    chunks = {_body(n): text[start : start + _CHUNK] for n, start in enumerate(range(0, len(text), _CHUNK))}
    return {"Format": format, **chunks, **indexed}


def unique_part(text: str) -> str:
    """Ends the key of a history record, given its JSON."""
    return digest(text[:_CHUNK])[:8]


def from_row(kind: type[T], row: Row) -> T:
    what = f"the ledger row {row.partition}/{row.key}"
    check_version(what, row.columns.get("Format"))
    return load(kind, text_of(row), what)


def text_of(row: Row) -> str:
    names = takewhile(row.columns.__contains__, map(_body, count()))
    return "".join(str(row.columns[name]) for name in names)


def _keep_unknown(value: Any, stored: Any) -> None:
    """Put the fields that a later release added into the `unknown` of the object that they belong to."""
    if isinstance(value, tuple):
        children = list(zip(value, stored, strict=True))
    elif isinstance(value, dict):
        children = list(zip(value.values(), stored.values(), strict=False))
    elif is_dataclass(value):
        known = {each.metadata.get("alias", each.name): getattr(value, each.name) for each in fields(value)}
        children = [(known[name], item) for name, item in stored.items() if name in known]
        if UNKNOWN in known and (unknown := {name: stored[name] for name in stored if name not in known}):
            object.__setattr__(value, "unknown", unknown)
    else:
        return
    for child, item in children:
        _keep_unknown(child, item)


def _body(index: int) -> str:
    return f"Body{index or ''}"
