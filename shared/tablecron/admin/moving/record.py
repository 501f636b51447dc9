"""A move's record in its two accounts, and the mover's right to act on it."""

from collections.abc import Awaitable, Callable
from dataclasses import replace
from functools import partial

from tablecron.engine.deployment import Deployment
from tablecron.engine.fence import FRESH_FOR
from tablecron.errors import Conflict
from tablecron.ledger import keys, kinds
from tablecron.ledger.codec import from_row
from tablecron.model.accounts import MAX_MOVES, Move, Moves, MoveStep, Place
from tablecron.model.values import shown


class Record:
    """A mover writes only within moments of seeing its own name here, and its successor waits that out."""

    def __init__(self, home: Deployment, move: Move) -> None:
        self.move = move
        self.tenant = move.tenant
        self.source, self.target = home.account(move.source), home.account(move.target)

    async def begin(self) -> None:
        await self._change(self.source, lambda old: self._own(old or self.move), self._check_place)

    async def take_over(self) -> None:
        mover = self.source.token()

        def take(old: Move | None) -> Move:
            if old is None or old.id != self.move.id:
                raise self._overtaken()
            self.move = replace(old, mover=mover)
            return self.move

        await self._change(self.source, take)

    async def step(self, step: MoveStep) -> None:
        copied_from = self.source.clock.service_now() if step == "copying" else self.move.copied_from
        await self.save(replace(self.move, step=step, copied_from=copied_from))

    async def save(self, move: Move) -> None:
        await self._change(self.source, lambda old: self._own(old) and move)
        self.move = move

    async def close_target(self) -> None:
        await self._change(
            self.target, lambda old: replace(self.move, step="copying"), partial(self.check, 0)
        )

    async def is_target_closed(self) -> bool:
        there = await self.target.fence.move(self.tenant, 0)
        return there is not None and there.id == self.move.id

    async def open_target(self) -> None:
        def remove(old: Move | None) -> Move | None:
            return old if old and old.id != self.move.id else None

        await self._change(self.target, remove, partial(self.check, 0))

    async def end(self) -> None:
        await self._change(self.source, lambda old: None if old is None or self._own(old) else old)

    async def check(self, age: float = FRESH_FOR) -> None:
        """Raises `Conflict` if another process has taken the move over."""
        self._own(await self.source.fence.move(self.tenant, age))

    async def _check_place(self) -> None:
        row = await self.source.ledger.table.get(*keys.tenant(kinds.ACCOUNT_OF, self.tenant))
        if row and from_row(Place, row).account != self.source.name:
            raise self._overtaken()

    def _own(self, move: Move | None) -> Move:
        if move is None or move.mover != self.move.mover:
            raise self._overtaken()
        return move

    def _overtaken(self) -> Conflict:
        return Conflict(f"someone else has taken over the move of the tenant {shown(self.tenant)}")

    async def _change(
        self,
        account: Deployment,
        change: Callable[[Move | None], Move | None],
        check: Callable[[], Awaitable[None]] | None = None,
    ) -> None:
        """`check` follows each read, so a whole move by someone else fails either it or the write's ETag."""

        async def attempt() -> None:
            row = await account.ledger.table.get(keys.COMMON, kinds.MOVES.prefix)
            if check:
                await check()
            moves = from_row(Moves, row) if row else Moves()
            if (new := change(old := moves.of(self.tenant))) == old:
                return
            others = tuple(move for move in moves.active if move is not old)
            if len(others) >= MAX_MOVES:
                raise Conflict(
                    f"the account {account.name} has {MAX_MOVES} moves under way, which is the limit"
                )
            moves = replace(moves, active=(*others, new)) if new else replace(moves, active=others)
            moves = replace(moves, ended=moves.ended + (new is None))
            write = account.ledger.put(kinds.MOVES.prefix, moves, row.etag if row else None)
            await account.ledger.table.write(keys.COMMON, [write])

        try:
            await account.retry(attempt)
        finally:
            account.fence.forget()
