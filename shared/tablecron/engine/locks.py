"""Locks and concurrency limits: taking and freeing permits, and waking those that wait for one."""

import math
from collections import OrderedDict
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from datetime import timedelta
from functools import partial
from typing import Protocol

from tablecron.engine.deployment import Deployment
from tablecron.engine.lines import LINE_WRITES, Call, Duties, Join
from tablecron.engine.lock_rows import LockRows, Release, Take
from tablecron.engine.places import locate_for_writing, unless_away
from tablecron.engine.rates import Rates
from tablecron.ledger import kinds
from tablecron.ledger.codec import Unreadable, from_row
from tablecron.ledger.table import readable
from tablecron.model.ids import Key
from tablecron.model.locks import Lock, LockName, Permit, TokenFloor, Waiter
from tablecron.row import Row
from tablecron.runtime.clock import monotonic
from tablecron.runtime.retries import all_of
from tablecron.storage.base import Write
from tablecron.transitions import claims, waiters
from tablecron.transitions.permits import is_wide
from tablecron.transitions.transaction import LedgerEntry, ReadSet, Transaction

# Checking that a holder's claim is alive costs a read, so waiters trust the last check for this long.
_CHECK_EVERY = timedelta(seconds=2)
_CHECKED_BY_A_WAITER = 3
_CHECKED_BY_A_WATCHER = 32
_REMEMBERED_LOCKS = 256


class Apply(Protocol):
    async def __call__(
        self,
        deployment: Deployment,
        key: Key,
        transition: Callable[[Transaction], bool],
        *,
        reads: ReadSet | None = None,
    ) -> bool: ...


@dataclass
class _Known:
    """A wide limit's line is written apart from its permits, so that neither holds up the other."""

    permits: LockRows
    line: LockRows
    checked_at: float = -math.inf


class Locks:
    """Made by `transactions.locks_of`, which hands in the way to run a transition."""

    def __init__(self, deployment: Deployment, apply: Apply) -> None:
        self._apply = apply
        self.rates = Rates(deployment)
        self._deployment = deployment
        self._known: OrderedDict[tuple[LockName, bool], _Known] = OrderedDict()

    async def acquire(
        self, name: LockName, permit: Permit, width: int = 1, *, may_stand_by: bool = False
    ) -> int | None:
        """The fencing token, or None if live claims fill the lock."""
        known, take = self._of(name, width), Take(permit, width, may_stand_by)
        may_have_grown = known.permits.draft.head.width < width
        await known.permits.submit(take)
        head = known.permits.draft.head
        is_watcher = head.watcher is not None and head.watcher.key == permit.key
        if ended := await self._ended_claims(known, take, is_watcher):
            again = [] if take.token else [take := Take(permit, width)]
            await known.permits.submit(Release(ended), *again)
        # There may be room that nobody was woken for.
        if head.contended and (ended or is_watcher or (may_have_grown and take.token)):
            await self._fill(known, width, [permit.key] if take.token else [])
        return take.token

    def ahead_of(self, key: Key, name: LockName, width: int) -> float | None:
        """For a run that was just refused: how many wait for each permit, or None if it is the watcher."""
        head = self._of(name, width).permits.draft.head
        return None if head.watcher and head.watcher.key == key else max(0, head.joined - head.left) / width

    async def register(self, name: LockName, waiter: Waiter, width: int, entry: LedgerEntry | None) -> None:
        """Add a waiter. A release either finds it in the line, or came first and has left room."""
        known, join = self._of(name, width), Join(waiter, entry)
        await known.line.submit(join)
        await self._see_to(known, join.duties)
        if len(known.line.draft.rows) > 1 or known.line.draft.room(width):
            await self._call(known, Call(1, width))

    async def release(self, name: LockName, claim: str, width: int = 1) -> None:
        """Give up a claim's permit, and wake the longest waiter."""
        known, release, call = self._of(name, width), Release({claim}), Call(1)
        if known.line is known.permits:
            await known.permits.submit(release, call)
            await self._see_to(known, call.duties)
            return
        await known.permits.submit(release)
        # A woken run takes a while to arrive. So while permits are idle, more are woken than have left.
        is_idle = release.was_short and known.permits.draft.room(width) > max(2, width // 32)
        await self._call(known, Call(2 if is_idle else 1))

    async def tend(self, name: LockName, gone: Sequence[Key] = (), count: int = 1) -> None:
        """See that a line has a watcher other than those that have `gone`; if there is room, wake `count`."""
        known = self._of(name, 1)
        await self._call(known, Call(0, gone=gone))
        if (draft := known.line.draft).head.contended:
            await self._call(known, call := Call(1, draft.head.width))
            if call.duties.wake and count > 1:
                await self._call(known, Call(count - 1))

    async def erase(self, lock: Lock, tenant: str) -> int:
        """Take a purged tenant's runs out of a row of a shared lock, and say how many it named."""
        permits = [permit for permit in lock.permits if permit.key.tenant == tenant]
        gone = [one.key for one in (lock.watcher, *lock.woken) if one and one.key.tenant == tenant]
        if gone:
            await self.tend(lock.name, gone)
        for permit in permits:
            await self.release(lock.name, permit.claim, lock.width)
        return len(permits) + len(gone)

    async def remove(self, row: Row) -> None:
        """Delete a lock's row, keeping its tokens from being given out again. May raise `Stale`."""
        ledger = self._deployment.ledger
        floor = await ledger.table.get(row.partition, kinds.TOKEN_FLOOR.prefix)
        counter = max(from_row(Lock, row).counter, from_row(TokenFloor, floor).counter if floor else 0)
        raised = ledger.put(kinds.TOKEN_FLOOR.prefix, TokenFloor(counter), floor.etag if floor else None)
        await ledger.table.write(row.partition, [Write("delete", row.key, etag=row.etag), raised])

    async def is_held(self, name: LockName, permit: Permit) -> bool:
        """A permit stands while its claim's account is away, since its task may well be running."""
        check = partial(claims.is_still_held, key=permit.key, token=permit.claim)
        return await self._ask(name, permit.key, lambda at: self._apply(at, permit.key, check), if_away=True)

    async def _ask(
        self, name: LockName, key: Key, ask: Callable[[Deployment], Awaitable[bool]], *, if_away: bool
    ) -> bool:
        """Ask of a run in its own account. Only a lock of all tenants can name a run of another."""
        if name.tenant is not None or not self._deployment.layout.has_others:
            return await ask(self._deployment)

        async def there() -> bool:
            return await ask(await locate_for_writing(self._deployment, key.tenant, wait=0))

        return await unless_away(there(), if_away)

    def _of(self, name: LockName, width: int) -> _Known:
        account = self._deployment.account_of_lock(name)
        key = name, is_wide(width) and account.layout.format >= 2
        if key not in self._known:
            rows = LockRows(account, name)
            self._known[key] = _Known(rows, LockRows(account, name) if key[1] else rows)
            if len(self._known) > _REMEMBERED_LOCKS:
                self._known.popitem(last=False)
        self._known.move_to_end(key)
        return self._known[key]

    async def _ended_claims(self, known: _Known, take: Take, is_watcher: bool) -> set[str]:
        """Checks the run's earlier attempts; and if it was refused, a few others, so that it stays cheap."""
        mine, now = take.permit, self._deployment.clock.now()
        others = [permit for permit in known.permits.draft.permits() if permit.claim != mine.claim]
        suspects = [permit for permit in others if permit.key == mine.key]
        is_due = is_watcher or monotonic() - known.checked_at >= _CHECK_EVERY.total_seconds()
        old = [one for one in others if one not in suspects and abs(now - one.since) >= _CHECK_EVERY]
        if take.token is None and is_due and old:
            known.checked_at = monotonic()
            most = _CHECKED_BY_A_WATCHER if is_watcher else _CHECKED_BY_A_WAITER
            suspects += self._deployment.random.sample(old, min(most, len(old)))
        ended = await self._ended(known.permits.name, suspects)
        if take.token is None and (workers := {permit.worker for permit in ended}):
            theirs = [one for one in old if one.worker in workers and one not in suspects]
            ended += await self._ended(known.permits.name, theirs)
        return {permit.claim for permit in ended}

    async def _ended(self, name: LockName, permits: Sequence[Permit]) -> list[Permit]:
        held = await all_of(self.is_held(name, permit) for permit in permits)
        return [permit for permit, is_held in zip(permits, held, strict=True) if not is_held]

    async def _fill(self, known: _Known, width: int, gone: Sequence[Key]) -> None:
        await self._call(known, Call(min(known.permits.draft.room(width), LINE_WRITES), width, gone))

    async def _call(self, known: _Known, call: Call) -> None:
        await known.line.submit(call)
        await self._see_to(known, call.duties)

    async def _see_to(self, known: _Known, duties: Duties) -> None:
        """Wake and appoint. For each run that turns out not to wait, go on to another."""
        name, line, misses = known.line.name, known.line.line, 0

        async def wake(key: Key, after: timedelta = timedelta()) -> bool:
            def wake_in(account: Deployment) -> Awaitable[bool]:
                # The tenant may have moved since, and an ETag says nothing of a row in another account.
                is_known = key in duties.known and not account.layout.has_others
                reads = ReadSet({key: duties.known[key]}) if is_known else None
                return self._apply(
                    account, key, partial(waiters.wake, key=key, name=name, after=after), reads=reads
                )

            try:
                return await self._ask(name, key, wake_in, if_away=False)
            except Unreadable:  # One bad state must not stop the line.
                return False

        while True:
            woken = await all_of(map(wake, [*duties.wake, *duties.wake_again]))
            line.has_woken.update(duties.wake)
            count, appointed = woken[: len(duties.wake)].count(False), duties.appoint
            gone = [appointed] if appointed and not await wake(appointed, waiters.FIRST_LOOK) else []
            if not (count or gone):
                return
            # The more have been cancelled, the more are checked at once.
            most, misses = min(2**misses, LINE_WRITES - count), min(misses + 1, LINE_WRITES)
            rows = line.front[::-1][:most] if gone else line.front[:most][:-1]
            waits = await all_of(self._still_waits(row, name) for row in rows)
            call = Call(
                count, gone=gone, stale=[row for row, does in zip(rows, waits, strict=True) if not does]
            )
            await known.line.submit(call)
            duties = call.duties

    async def _still_waits(self, row: Row, name: LockName) -> bool:
        """Whether a waiter's row is that of a run which is in the lock's line."""
        if not (waiter := readable(Waiter, row)):
            return False

        async def waits(account: Deployment) -> bool:
            entry = await account.entry(waiter.key)
            return waiters.waiting_run(entry.state if entry else None, name) is not None

        try:
            return await self._ask(name, waiter.key, waits, if_away=False)
        except Unreadable:
            return False
