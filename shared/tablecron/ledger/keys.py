"""The key of each kind of row. Tenants and ids appear as digests, so keys are always short ASCII.

s.TENANT.GROUP.PART           state            d.WAKE.TENANT.GROUP.PART.GEN    due
h.TENANT.GROUP.AGE.UNIQUE     history          i.TENANT.GROUP                  problem
f.TENANT.RUN                  failure          g.AGE.TENANT.RUN                recent failure
l.TENANT.LOCK[.N]             lock             w.TENANT.LOCK.SINCE.WAITER      waiter
r.TASK                        rate             c.TENANT                        closed
n.NODE                        node             a.AGE.NODE                      activity
q.QUEUE                       served queue     rk.TENANT.LOCK                  keyed rate
b.TENANT.GROUP                batch            bg.TENANT.INSTANCE.             gate
bm.TENANT.INSTANCE.GROUP      member           bl.TENANT.INSTANCE.GROUP        live member
o.TENANT.RUN.ATTEMPT          log
t.TENANT.                     limits, pause    tp.TENANT.                      places
ht.TENANT.AGE.UNIQUE.GROUP    timeline         ta.TENANT.                      account
"""

from datetime import UTC, datetime, timedelta
from typing import Any

from tablecron.ledger import kinds
from tablecron.model.history import Failure
from tablecron.model.ids import SCHEDULE, Key, digest, group_of
from tablecron.model.layout import PARTITIONS
from tablecron.model.locks import LockName, Waiter
from tablecron.storage.base import Query

COMMON = PARTITIONS[0]  # Holds the layout, nodes, served queues and activity.

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_LAST_STAMP = 10**18 - 1


def under(partition: str, prefix: str) -> Query:
    return Query(partition=partition, key_from=prefix, key_before=f"{prefix}~")


def stamp(instant: datetime) -> str:
    return f"{_microseconds(instant):018d}"


def age(instant: datetime) -> str:
    """Sorts the newest first."""
    return f"{_LAST_STAMP - _microseconds(instant):018d}"


def partition_of(key: Key) -> str:
    return group_of(key.tenant, key.id)[0]


def state(key: Key) -> str:
    return kinds.STATES.of(key.tenant, group_of(key.tenant, key.id)) + key.part


def is_schedule(state_key: str) -> bool:
    return state_key.endswith(f".{SCHEDULE}")


def due(key: Key, wake: datetime, generation: int) -> str:
    return f"{due_at(wake)}{state(key)[1:]}.{generation}"


def due_at(instant: datetime) -> str:
    return f"{kinds.DUE.prefix}{stamp(instant)}"


def record(key: Key, at: datetime, unique: str) -> str:
    return f"{kinds.HISTORY.of(key.tenant, group_of(key.tenant, key.id))}{age(at)}.{unique}"


def logs(tenant: str, run_id: str) -> str:
    return f"{kinds.LOGS.of(tenant)}{run_id}."


def log(tenant: str, run_id: str, attempt: int) -> str:
    """Sorts the latest attempt first."""
    return f"{logs(tenant, run_id)}{_LAST_STAMP - attempt:018d}"


def timeline(key: Key, at: datetime, unique: str) -> str:
    return f"{kinds.TIMELINE.of(key.tenant)}{age(at)}.{unique}.{group_of(key.tenant, key.id)}"


def problem(key: Key) -> str:
    return kinds.PROBLEMS.of(key.tenant) + group_of(key.tenant, key.id)


def failure(tenant: str, run_id: str) -> str:
    return kinds.FAILURES.of(tenant) + run_id


def recent_failure(failed: Failure) -> str:
    rest = failure(failed.key.tenant, failed.run.id).removeprefix(kinds.FAILURES.prefix)
    return f"{kinds.RECENT_FAILURES.prefix}{age(failed.failed_at)}.{rest}"


def batch(key: Key) -> str:
    return kinds.BATCHES.of(key.tenant) + group_of(key.tenant, key.id)


def gate(tenant: str, instance: str) -> str:
    return kinds.GATES.of(tenant, instance)


def member(kind: kinds.Kind[Any], key: Key, instance: str) -> str:
    return kind.of(key.tenant, instance) + group_of(key.tenant, key.id)


def lock(name: LockName, part: int = 0) -> tuple[str, str]:
    """The partition and the key."""
    own = digest(name.kind, name.tenant or "", name.name, *(() if name.key is None else (name.key,)))
    return own[0], kinds.LOCKS.of(name.tenant) + own + (f".{part}" if part else "")


def waiters(name: LockName) -> str:
    return f"{kinds.WAITERS.prefix}{lock(name)[1].removeprefix(kinds.LOCKS.prefix)}."


def waiter(name: LockName, who: Waiter) -> str:
    return f"{waiters(name)}{stamp(who.since)}.{digest(state(who.key))}"


def rate(name: LockName) -> tuple[str, str]:
    if name.kind == "concurrency":
        own = digest(name.name)
        return own[0], kinds.RATES.prefix + own
    partition, key = lock(name)
    return partition, kinds.KEYED_RATES.prefix + key.removeprefix(kinds.LOCKS.prefix)


def tenant(kind: kinds.Kind[Any], name: str) -> tuple[str, str]:
    """The partition and the key of a row that a tenant has one of."""
    return digest(name)[0], kind.of(name)


def closed(tenant: str) -> tuple[str, str]:
    own = digest(tenant)
    return own[0], kinds.CLOSED.prefix + own


def node(name: str) -> str:
    return kinds.NODES.prefix + digest(name)


def served(queue: str) -> str:
    return kinds.SERVED.prefix + digest(queue)


def activity(hour: datetime, writer: str) -> str:
    return f"{kinds.ACTIVITY.prefix}{age(hour)}.{digest(writer)}"


def _microseconds(instant: datetime) -> int:
    return max(0, (instant - _EPOCH) // timedelta(microseconds=1))
