"""The stager: dispatches runs that are due within the lookahead, and passes overdue ones to the rescuer."""

import asyncio
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime
from functools import partial

from tablecron.engine.deployment import Deployment
from tablecron.engine.state_scans import scan_states
from tablecron.ledger import keys, kinds
from tablecron.ledger.codec import Unreadable
from tablecron.ledger.table import first_rows, readable
from tablecron.messaging.bundles import DEEP
from tablecron.messaging.wake_messages import WakeMessage, message_for
from tablecron.model.ids import Key
from tablecron.model.indexes import LOOKAHEAD, Due
from tablecron.model.layout import PARTITIONS
from tablecron.row import Row
from tablecron.runtime import liveness
from tablecron.runtime.clock import monotonic
from tablecron.runtime.retries import all_of
from tablecron.storage.base import Query
from tablecron.transitions.transaction import LedgerEntry
from tablecron_scheduler.passes import ROWS_A_SECOND, each
from tablecron_scheduler.peaks import Peaks
from tablecron_scheduler.rescuer import GRACE, Rescuer

EVERY = 60.0
# The most overdue rows that a pass reads from one partition. The next pass goes on from there.
_MOST_OVERDUE = 1000
_FIRST = kinds.DUE.prefix
_DISPATCHED_AT_ONCE = 64
_TOGETHER = 96
_STATES_A_PAGE = 100
_SCAN_PAYS = 4  # While one row in this many is wanted. Sparser scans would hold a large peak up.
# A pass that has taken this long has met a large peak. It then sends messages without reading their states.
_HURRY_AFTER = 2 * EVERY


class Stager:
    """A new leader dispatches the whole lookahead again, and all that is overdue since `staged_through`."""

    def __init__(self, deployment: Deployment, partitions: Sequence[str]) -> None:
        self.behind: set[str] = set()  # The partitions that had overdue rows when last swept.
        self.staged_through: datetime | None = None
        self.peaks = Peaks()
        self._deployment = deployment
        self._table = deployment.ledger.table
        self._partitions = partitions
        self._rescuer = Rescuer(deployment)
        self._staged_before: dict[str, str] = {}
        self._overdue_from: dict[str, str] = {}
        self._began_at = 0.0
        self._at_once = _DISPATCHED_AT_ONCE // len(partitions)

    async def one_pass(self) -> float:
        self._began_at, now = monotonic(), self._deployment.clock.now()
        late, horizon = keys.due_at(now - GRACE), keys.due_at(now + LOOKAHEAD)
        unswept = min(late, keys.due_at(self.staged_through)) if self.staged_through else _FIRST
        overdue: list[Row] = []
        staging = []
        for partition in self._partitions:
            oldest = self._overdue_from.pop(partition, _FIRST)
            query = Query(partition, key_from=oldest, key_before=horizon)
            rows = await first_rows(self._deployment.rows(self._table, query), _MOST_OVERDUE)
            whole = len(rows) < _MOST_OVERDUE
            overdue += [row for row in rows if row.key < late]
            is_behind = oldest != _FIRST or any(row.key < late for row in rows)
            (self.behind.add if is_behind else self.behind.discard)(partition)
            fresh = self._staged_before.get(partition, unswept)
            # When little is due, that one query has found the new rows too.
            known = rows if whole and oldest <= fresh else None
            staging.append(partial(self._stage, partition, fresh, horizon, known))
            if not whole:
                if rows[-1].key < late:
                    self._overdue_from[partition] = rows[-1].key
                await asyncio.sleep(len(rows) / ROWS_A_SECOND)
        # Side by side, so that the earliest runs are dispatched first whichever partition holds them.
        await all_of(dispatch() for dispatch in staging)
        self.staged_through = now + LOOKAHEAD
        await self._rescuer.look_at(overdue)
        return max(1, self._began_at + EVERY - monotonic())

    async def _stage(self, partition: str, fresh: str, horizon: str, known: list[Row] | None) -> None:
        dispatch = partial(self._dispatch, may_be_double=partition not in self._staged_before)
        if known is not None:
            await dispatch([row for row in known if row.key >= fresh])
        else:
            query = Query(partition, key_from=fresh, key_before=horizon)
            async for page in self._deployment.pages(self._table, query):
                await dispatch(page)
                # Noted after each page, so that after an outage the stager does not send a whole peak twice.
                self._staged_before[partition] = fresh = page[-1].key if page else fresh
        self._staged_before[partition] = max(horizon, fresh)

    async def _dispatch(self, rows: Sequence[Row], *, may_be_double: bool) -> None:
        """Runs that come due in one second go together, and others by themselves."""
        by_second = defaultdict[int, list[tuple[Row, Due]]](list)
        for row in rows:
            if (due := readable(Due, row)) and not due.dispatched:
                by_second[int(max(due.wake, self._deployment.clock.now()).timestamp())].append((row, due))
        send, alone = partial(self._send, may_be_double=may_be_double), list[list[tuple[Row, Due]]]()
        for second, dues in by_second.items():
            if (depth := len(dues) * len(PARTITIONS)) < DEEP:
                alone += [[one] for one in dues]
                continue
            self.peaks.add(second, depth // len(self._partitions))
            # A few at a time, so that the partitions alternate in the queue, and workers overload none.
            parts = [dues[start : start + _TOGETHER] for start in range(0, len(dues), _TOGETHER)]
            await each(parts, partial(send, depth=depth), 1)
        await each(alone, partial(send, depth=1), self._at_once)

    async def _send(self, dues: list[tuple[Row, Due]], *, depth: int, may_be_double: bool) -> None:
        deployment = self._deployment
        await deployment.throttle.turn()
        if may_be_double or monotonic() - self._began_at > _HURRY_AFTER:
            messages = [
                (WakeMessage(due.key, due.generation, due.wake, priority=due.priority), due.queue)
                for _, due in dues
            ]
        else:  # Each carries its state, which saves a worker a read.
            entries = await self._entries([due.key for _, due in dues])
            messages = [
                (message_for(entry), entry.state.queue)
                for _, due in dues
                if (entry := entries.get(due.key)) and entry.state.generation == due.generation
            ]
        await deployment.dispatcher.send_all(messages, depth)
        for row, due in dues:
            if due.wake < (now := deployment.clock.now()):
                self._rescuer.note_sent(row, now)

    async def _entries(self, wanted: Sequence[Key]) -> dict[Key, LedgerEntry]:
        """States of one partition: by the page while they lie close together, and then one at a time."""
        deployment = self._deployment
        found, scanned = await scan_states(deployment, wanted, one_in=_SCAN_PAYS, page_size=_STATES_A_PAGE)
        if scanned:
            await liveness.rest(scanned * len(self._partitions) / ROWS_A_SECOND)

        async def read(key: Key) -> None:
            with suppress(Unreadable):  # The rescuer reports it once it is overdue.
                if entry := await deployment.entry(key):
                    found[key] = entry

        left = [key for key in wanted if key not in found]
        await (read(*left) if len(left) == 1 else each(left, read, self._at_once))
        return found
