"""Keeps a tenant's writes out of an account that it is leaving, has left or has not yet reached.

A process goes by a copy of the account's moves, which is good for a few seconds from when it was asked for.
A write counts only if a copy allows it both before and after. So a mover need only outlast the copies, and
then sees every write that its writer will act on.
"""

import math
from dataclasses import dataclass
from functools import partial
from random import Random

from tablecron.engine.layout import LayoutRow
from tablecron.errors import StorageError
from tablecron.ledger import keys, kinds
from tablecron.ledger.codec import from_row
from tablecron.ledger.table import Ledger
from tablecron.model.accounts import Move, Moves, Place
from tablecron.model.ids import SCHEDULE, Key
from tablecron.model.values import shown
from tablecron.runtime.clock import monotonic
from tablecron.runtime.retries import retry
from tablecron.runtime.sharing import SharedCalls

FRESH_FOR = 3.0  # For a call or a run to begin.
GOOD_FOR = 6.0  # For a write, so that a call which has just begun is not refused.
# A layout with no other account is trusted this long. Nodes and clients read it sooner anyway.
ALONE_FOR = 80.0
_MOST_PLACES = 20_000


class Moving(StorageError):
    """The tenant takes no writes in this account. One that was under way may or may not have counted."""

    def __init__(self, tenant: str, *, has_left: bool = False) -> None:
        super().__init__(
            f"the tenant {shown(tenant)} has just moved to another account; try again"
            if has_left
            else f"the tenant {shown(tenant)} is moving to another account; try again, and if the move was "
            "cut short, run `tablecron tenants move` again"
        )
        self.tenant, self.has_left = tenant, has_left


@dataclass(frozen=True, slots=True)
class _Copy:
    moves: Moves
    asked_at: float


class Fence:
    """In a deployment with one account it makes no request."""

    def __init__(self, account: str, ledger: Ledger, layout_row: LayoutRow, random: Random) -> None:
        self._account = account
        self._ledger = ledger
        self._layout_row = layout_row
        self._random = random
        self._shared = SharedCalls()
        self._copy = _Copy(Moves(), -math.inf)
        self._places: dict[str, str] = {}

    async def check(self, key: Key, since: float | None = None) -> float:
        """Raises `Moving`. Call it before a write, and again after with what the first call returned."""
        if since is not None and monotonic() < since:
            return since
        if await self._is_alone():
            return self._layout_row.asked_at + ALONE_FOR if self._has_read_layout else math.inf
        copy = await self._read(GOOD_FOR)
        move = copy.moves.of(key.tenant)
        if move and (move.target == self._account or move.step in ("copying", "deleting")):
            raise Moving(key.tenant, has_left=move.step == "deleting")
        # Once its tenant has left, a schedule has no row here and cannot run. That spares each run a read.
        may_have_left = not move and copy.moves.ended and (key.part != SCHEDULE or since is not None)
        if may_have_left and await self.place(key.tenant) not in (None, self._account):
            raise Moving(key.tenant, has_left=True)
        return copy.asked_at + GOOD_FOR

    async def check_start(self, key: Key) -> None:
        """Raises `Moving` if no run of the tenant's may be claimed."""
        if self._ledger.layout.has_others:
            if (move := await self.move(key.tenant)) and move.step == "draining":
                raise Moving(key.tenant)
            await self.check(key)

    async def has_left(self, tenant: str) -> bool:
        """Whether the tenant's last move out of here has ended, and none back has begun."""
        if not (self._ledger.layout.has_others and (await self.moves()).ended):
            return False
        elsewhere = await self.place(tenant) not in (None, self._account)
        return elsewhere and not await self.move(tenant, 0) and await self.place(tenant) != self._account

    async def is_closed(self, tenant: str, age: float = FRESH_FOR) -> bool:
        """Whether a move keeps the tenant's runs from starting here. Its mover wakes them afterwards."""
        move = await self.move(tenant, age) if self._ledger.layout.has_others else None
        return move is not None and move.step != "preparing"

    async def move(self, tenant: str, age: float = FRESH_FOR) -> Move | None:
        return (await self.moves(age)).of(tenant)

    async def moves(self, age: float = FRESH_FOR) -> Moves:
        return (await self._read(age)).moves

    async def place(self, tenant: str) -> str | None:
        """What this account's row says, as of the copy of its moves."""
        if place := self._places.get(tenant):
            return place
        return await self._shared.once((tenant, self._copy.moves.ended), partial(self._read_place, tenant))

    def forget(self) -> None:
        """This process has itself changed a move or a place."""
        self._copy, self._places = _Copy(self._copy.moves, -math.inf), {}

    @property
    def _has_read_layout(self) -> bool:
        return self._layout_row.asked_at > -math.inf

    async def _is_alone(self) -> bool:
        is_old = self._has_read_layout and monotonic() >= self._layout_row.asked_at + ALONE_FOR
        if is_old and not self._ledger.layout.has_others:
            await self._shared.once(kinds.LAYOUT, partial(retry, self._layout_row.read, self._random))
        return not self._ledger.layout.has_others

    async def _read(self, age: float) -> _Copy:
        oldest = monotonic() - age
        while self._copy.asked_at < oldest:  # A read that was under way may have begun too early.
            await self._shared.once(kinds.MOVES, partial(retry, self._read_moves, self._random))
        return self._copy

    async def _read_moves(self) -> None:
        asked_at, row = monotonic(), await self._ledger.table.get(keys.COMMON, kinds.MOVES.prefix)
        moves = from_row(Moves, row) if row else Moves()
        if moves.ended != self._copy.moves.ended:
            self._places = {}
        self._copy = _Copy(moves, asked_at)

    async def _read_place(self, tenant: str) -> str | None:
        places = self._places  # If a move ends meanwhile, this answer is not kept.
        row = await retry(
            partial(self._ledger.table.get, *keys.tenant(kinds.ACCOUNT_OF, tenant)), self._random
        )
        if row is None:
            return None
        if len(places) >= _MOST_PLACES:
            places.clear()
        places[tenant] = from_row(Place, row).account
        return places[tenant]
