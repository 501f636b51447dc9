"""One namespace in one storage account, as this process sees it."""

import asyncio
import math
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from dataclasses import replace
from functools import cached_property, partial
from random import Random, SystemRandom
from typing import TypeVar

from tablecron.engine.controls import Controls
from tablecron.engine.fence import Fence
from tablecron.engine.layout import LayoutRow
from tablecron.engine.moved_rows import as_edited
from tablecron.errors import ConfigError, Conflict, ScheduleError
from tablecron.ledger import keys
from tablecron.ledger.table import Ledger
from tablecron.messaging.dispatch import Dispatcher
from tablecron.messaging.tiers import TierChooser
from tablecron.model import values
from tablecron.model.accounts import HOME
from tablecron.model.columns import ScheduleRow, read_schedule_row
from tablecron.model.history import HistoryRecord
from tablecron.model.ids import Key
from tablecron.model.layout import Layout
from tablecron.model.locks import LockName
from tablecron.model.runs import WaitReason
from tablecron.row import Row
from tablecron.runtime import liveness
from tablecron.runtime.clock import MOST_AHEAD, QUICK_REPLY, Clock, monotonic
from tablecron.runtime.liveness import Liveness
from tablecron.runtime.retries import Outages, retry
from tablecron.runtime.sharing import SharedCalls
from tablecron.runtime.throttle import CountedTable, Throttle
from tablecron.storage.base import MAX_PAGE, Blobs, Denied, Leases, Query, Storage, Table
from tablecron.transitions.transaction import LedgerEntry

T = TypeVar("T")

# A process caches "this tenant is open" for this long, so a purge waits as long after closing one.
OPEN_FOR = 4.0
_CLOCK_TRIES = 3
_SYNC_EVERY = 60.0
_TRANSFERS = 8


class Deployment:
    """Storage, the clock and randomness are handed in, so the same code runs in a simulation.

    `observers` are called with each history record whose write this process saw succeed. With several
    accounts there is one for each, which `home` opens and closes.
    """

    def __init__(
        self,
        storage: Storage,
        namespace: str,
        *,
        clock: Clock | None = None,
        random: Random | None = None,
        name: str = HOME,
        home: "Deployment | None" = None,
    ) -> None:
        self.name = name
        self.home = home or self
        self.accounts: Sequence[Deployment] = (self,)  # Those that it covers. See `accounts.merged`.
        self.last_places: dict[str, str] = {}  # In home: where this process last found each tenant.
        self.storage = storage
        self.namespace = namespace
        self.clock = clock or Clock()
        self.random = random or SystemRandom()
        self.throttle = Throttle()
        self.schedules: Table = CountedTable(storage.table(f"{namespace}Schedules"), self.throttle)
        self.ledger = Ledger(CountedTable(storage.table(f"{namespace}Ledger"), self.throttle))
        self.layout_row = LayoutRow(self.ledger, self.schedules, self.clock, self.random)
        self.controls = Controls(self.ledger, self.layout_row, self.random)
        self.fence = Fence(name, self.ledger, self.layout_row, self.random)
        self.tiers = TierChooser(storage, self.ledger, namespace, self.clock, self.change_layout)
        self.dispatcher = Dispatcher(
            storage,
            self.ledger,
            namespace,
            self.clock,
            self.random,
            self.throttle,
            self.tiers,
            self.controls.priority,
        )
        self.beat_now = asyncio.Event()  # A node is asked for its heartbeat early.
        self.transfers = asyncio.Semaphore(_TRANSFERS)  # Else many blobs at once would all time out.
        self.outages = Outages()
        self.liveness: Liveness = home.liveness if home else Liveness()
        self.observers: list[Callable[[HistoryRecord], None]] = home.observers if home else []
        self.waits: Counter[WaitReason] = home.waits if home else Counter()  # The runs put back here.
        self._others: dict[str, Deployment] = {}
        self._shared = SharedCalls()
        self._synced_at = -math.inf
        self._difference = 0.0
        self._open_until: dict[str, float] = {}

    @cached_property
    def leases(self) -> Leases:
        """On demand, so that only a process that needs blobs imports their SDK."""
        return self.storage.leases(f"{self.namespace}-leases")

    @cached_property
    def values(self) -> Blobs:
        """The blobs that hold arguments, results and checkpoints too large for a row."""
        return self.storage.blobs(f"{self.namespace}-values")

    @property
    def layout(self) -> Layout:
        return self.ledger.layout

    def account(self, name: str) -> "Deployment":
        """Any account of the same deployment. It makes no request, and may raise `Denied`."""
        home = self.home
        if name != HOME and name not in home._others:
            storage, clock = home.storage.other(name), home.clock.for_another_account()
            home._others[name] = Deployment(
                storage, self.namespace, clock=clock, random=self.random, name=name, home=home
            )
        return home if name == HOME else home._others[name]

    def account_of_lock(self, name: LockName) -> "Deployment":
        """Home keeps the locks and limits that all tenants share."""
        return self.home if name.tenant is None else self

    def read_row(self, row: Row) -> ScheduleRow:
        return read_schedule_row(as_edited(row), self.layout.format)

    def token(self) -> str:
        return f"{self.random.getrandbits(64):016x}"

    async def sync(self) -> None:
        """Read the service's clock and the layout."""
        for _ in range(_CLOCK_TRIES):
            asked_at = monotonic()
            self.clock.observe(await self.storage.time(), asked_at=asked_at)
            # A slow reply, as a first one often is, makes a correct clock look fast.
            if monotonic() - asked_at < QUICK_REPLY or self.clock.difference() <= MOST_AHEAD:
                break
        await self._check_name(await self.layout_row.read())
        self._synced_at, self._difference = asked_at, self.clock.difference()

    async def _check_name(self, layout: Layout) -> None:
        if (layout.account or HOME) == self.name:
            return
        if self.name == HOME:
            raise ConfigError(f"the settings name the account {layout.account}; they must name its home")
        if layout.has_others or not layout.lost_at:
            raise Denied(
                f"what this process reaches as {self.name} is not the account that was added under that name;"
                f" check TABLECRON_CONNECTION_STRING_{self.name.upper()}"
            )
        await self.change_layout(lambda restored: replace(restored, account=self.name))

    async def ready(self) -> None:
        """Sync unless that was done lately. Clients call this, since they have no heartbeat that syncs."""
        # Monotonic time stands still while a machine is suspended, which shows as a jump of the host's clock.
        jumped = abs(self.clock.difference() - self._difference) > MOST_AHEAD
        if jumped or monotonic() - self._synced_at > _SYNC_EVERY:
            await self._shared.once("sync", partial(retry, self.sync, self.random))

    async def require_format(self, format: int, what: str) -> None:
        """Refuse `what`, such as "a secret", unless the deployment has been upgraded to that format."""
        if self.layout.format < format:
            await retry(self.sync, self.random)  # It may have been since this process last looked.
        if self.layout.format < format:
            raise ScheduleError(
                f"{what} needs stored format {format}, and this deployment has format {self.layout.format}; "
                "run `tablecron upgrade`"
            )

    async def change_layout(self, change: Callable[[Layout], Layout]) -> Layout:
        return await self.layout_row.change(change)

    async def retry(self, call: Callable[[], Awaitable[T]]) -> T:
        """Repeat a request through a short outage, slowing this whole process if storage throttles it."""
        return await retry(call, self.random, throttle=self.throttle)

    async def entry(self, key: Key) -> LedgerEntry | None:
        return await self.retry(partial(self.ledger.entry, key))

    async def pages(self, table: Table, query: Query, size: int = MAX_PAGE) -> AsyncIterator[Sequence[Row]]:
        """A whole query, going on from the same page after a short outage."""
        token = None
        while True:
            page = await self.retry(partial(table.page, query, limit=min(size, MAX_PAGE), token=token))
            liveness.beat()
            yield page.rows
            if (token := page.token) is None:
                return

    async def rows(self, table: Table, query: Query, page_size: int = MAX_PAGE) -> AsyncIterator[Row]:
        async for page in self.pages(table, query, page_size):
            for row in page:
                yield row

    async def is_closed(self, tenant: str) -> bool:
        asked_at = monotonic()
        if self._open_until.get(tenant, -math.inf) > asked_at:
            return False
        closed = await self.ledger.table.get(*keys.closed(tenant)) is not None
        if len(self._open_until) > 1000:
            self._open_until.clear()
        if not closed:
            self._open_until[tenant] = asked_at + OPEN_FOR
        return closed

    async def refuse_if_closed(self, tenant: str) -> None:
        if await self.is_closed(tenant):
            raise Conflict(f"the tenant {values.shown(tenant)} is being purged")

    async def close(self) -> None:
        for other in self._others.values():
            await other.close()
        await self.ledger.shared.close()
        await self.storage.close()
