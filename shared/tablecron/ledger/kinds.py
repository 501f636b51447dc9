"""The ledger's kinds of row. The pruner and a tenant's purge walk this table, so a new kind goes here."""

from dataclasses import dataclass
from datetime import timedelta
from functools import lru_cache
from typing import Any, Generic, TypeVar

from tablecron.model.accounts import Moves, Place
from tablecron.model.alerts import Alerts
from tablecron.model.batches import BatchRecord, Gate, LiveMember, Member
from tablecron.model.history import AttemptLog, Failure, HistoryRecord, TimelineRow
from tablecron.model.ids import digest
from tablecron.model.indexes import Closed, Due, Problem, RecentFailure
from tablecron.model.layout import Layout
from tablecron.model.locks import Lock, Rate, TokenFloor, Waiter
from tablecron.model.nodes import Hour, Presence, Served
from tablecron.model.states import State
from tablecron.model.tenants import Pauses, Places, Tenant
from tablecron.storage.base import Query

T = TypeVar("T")

_HOUR = timedelta(hours=1)


@dataclass(frozen=True)
class Kind(Generic[T]):
    prefix: str  # Begins the key of every such row.
    type: type[T]  # What its body holds.
    by_tenant: bool = False  # The key goes on with a tenant, whose purge erases the row.
    kept: timedelta | None = None  # The pruner deletes it this long after its last write; None is never.
    with_history: bool = False  # It is kept as long as history is, if that is longer.

    def retention(self, history: timedelta) -> timedelta | None:
        return max(history, self.kept or history) if self.with_history else self.kept

    def of(self, tenant: str | None, group: str | None = None) -> str:
        """The prefix of one tenant's rows, or of one entity group's. None is the whole deployment."""
        return f"{self.prefix}{_tenant_part(tenant)}.{'' if group is None else f'{group}.'}"

    def within(self, partition: str | None) -> Query:
        return Query(partition, key_from=self.prefix, key_before=f"{self.prefix}~")


# The rest of each key is in `keys.py`. A purge takes the kinds in this order: locks go last, since a task
# may rely on one until its claim has ended.
STATES = Kind(
    "s.", State, by_tenant=True, kept=_HOUR, with_history=True
)  # Pruned only if a job or batch, ended.
FAILURES = Kind("f.", Failure, by_tenant=True, with_history=True)
HISTORY = Kind("h.", HistoryRecord, by_tenant=True, with_history=True)
LOGS = Kind("o.", AttemptLog, by_tenant=True, with_history=True)
# The next three are pruned only once their batch has gone.
BATCHES = Kind("b.", BatchRecord, by_tenant=True, kept=_HOUR, with_history=True)
GATES = Kind("bg.", Gate, by_tenant=True, kept=_HOUR)
MEMBERS = Kind("bm.", Member, by_tenant=True, kept=_HOUR, with_history=True)
LIVE_MEMBERS = Kind("bl.", LiveMember, by_tenant=True)
TIMELINE = Kind("ht.", TimelineRow, by_tenant=True, with_history=True)
PROBLEMS = Kind("i.", Problem, by_tenant=True)
WAITERS = Kind("w.", Waiter, by_tenant=True, kept=_HOUR)  # Pruned only if its run no longer waits.
LOCKS = Kind("l.", Lock, by_tenant=True, kept=_HOUR)  # Pruned only if nobody holds it or waits.
TENANTS = Kind("t.", Tenant, by_tenant=True)
PLACES = Kind("tp.", Places, by_tenant=True)
DUE = Kind("d.", Due)  # Purged with its state.
RECENT_FAILURES = Kind("g.", RecentFailure, with_history=True)  # Purged with its failure.
RATES = Kind("r.", Rate)  # Those of tasks.
KEYED_RATES = Kind("rk.", Rate, by_tenant=True, kept=_HOUR)  # Pruned only once it has rested.
CLOSED = Kind("c.", Closed)
ACCOUNT_OF = Kind("ta.", Place)
NODES = Kind("n.", Presence, kept=24 * _HOUR)
SERVED = Kind("q.", Served, kept=35 * 24 * _HOUR)
ACTIVITY = Kind("a.", Hour, kept=26 * _HOUR)
ALERTS = Kind("x.alerts", Alerts)
LAYOUT = Kind("x.layout", Layout)
MOVES = Kind("x.moves", Moves)
PAUSES = Kind("x.pauses", Pauses)
TOKEN_FLOOR = Kind("x.tokens", TokenFloor)

KINDS: tuple[Kind[Any], ...] = tuple(kind for kind in list(globals().values()) if isinstance(kind, Kind))


@lru_cache(maxsize=4096)
def _tenant_part(tenant: str | None) -> str:
    return "all" if tenant is None else digest(tenant)
