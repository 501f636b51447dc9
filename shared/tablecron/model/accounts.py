"""What is stored about several accounts: where each tenant lives, and the moves that are under way."""

import re
from dataclasses import dataclass
from datetime import datetime
from typing import Literal

from tablecron.errors import ScheduleError
from tablecron.model.stored import Unknown, unknown_fields
from tablecron.model.values import shown

FORMAT = 2
HOME = "home"
MAX_ACCOUNTS = 16
MAX_MOVES = 16  # At once, in one account. They share a row.

# In its old account a tenant first runs as usual, then starts no more runs, then takes no writes, and
# at last has left, so that only its rows remain to be deleted.
MoveStep = Literal["preparing", "draining", "copying", "deleting"]


@dataclass(frozen=True, slots=True)
class Place:
    """Home has one for each tenant. So has each account that the tenant lives in or has left.

    It does not name the tenant, so that it can outlive a purge.
    """

    account: str  # Where the tenant lives, or where it went from here.


@dataclass(frozen=True, slots=True)
class Move:
    """Both accounts hold it. The target's copy keeps the tenant out until the move takes it away."""

    tenant: str  # Who moves.
    source: str  # From this account.
    target: str  # To this one.
    id: str  # Marks the schedule rows that it has copied.
    mover: str  # Changes when another process takes the move over, which stops the earlier one.
    step: MoveStep  # How far it has got. Only the source's copy is kept up to date.
    since: datetime  # When it began.
    copied_from: datetime | None = None  # A schedule row that was written since may differ from its copy.
    deleted_before: str = ""  # The mover has deleted no schedule row from this id on.
    marker_etag: str | None = None  # Of the row that the mover deletes together with the next schedule rows.
    unknown: Unknown = unknown_fields()


@dataclass(frozen=True, slots=True)
class Moves:
    """One row for a whole account, so that a worker need not ask about each tenant."""

    active: tuple[Move, ...] = ()  # Into or out of this account.
    ended: int = 0  # While this stays the same, so does every place here.
    unknown: Unknown = unknown_fields()

    def of(self, tenant: str) -> Move | None:
        return next((move for move in self.active if move.tenant == tenant), None)


def label(account: str, name: str) -> str:
    """Tells apart the leases and queues of one name that each account has."""
    return name if account == HOME else f"{account}/{name}"


def read_account(value: object) -> str:
    """Azure's own names fit, and so does the end of an environment variable's."""
    name = value.strip().lower() if isinstance(value, str) else ""
    if not re.fullmatch(r"[a-z0-9]{1,24}", name):
        # Not quoted if long, since a connection string may have been given in its place.
        given = shown(value) if len(name) <= 24 else "that"
        raise ScheduleError(f"{given} is not an account's name, which is up to 24 letters or digits")
    return name
