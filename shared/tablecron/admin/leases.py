"""Who leads each shard."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime

from tablecron.engine.deployment import Deployment
from tablecron.errors import Conflict, NotFound
from tablecron.model.accounts import HOME, label
from tablecron.model.values import shown
from tablecron.runtime.retries import all_of, retry
from tablecron.storage.base import LeaseInfo

_HELD = ("leased", "breaking")


@dataclass(frozen=True, slots=True)
class Lease:
    """While nobody holds it, only `last_sweep` is known: it is that of the last holder.

    A lease that is not `in_use` belongs to an earlier number of shards, and is about to be given up.
    """

    name: str
    state: str
    holder: str | None
    host: str | None
    pid: int | None
    since: datetime | None
    last_sweep: datetime | None
    in_use: bool
    account: str = HOME

    @property
    def label(self) -> str:
        return label(self.account, self.name)


async def list_leases(deployment: Deployment) -> list[Lease]:
    """One for each shard, even if nobody has ever asked for it. One request for each account."""
    return [lease for some in await all_of(map(_leases_in, deployment.accounts)) for lease in some]


async def _leases_in(deployment: Deployment) -> list[Lease]:
    found = {info.name: info for info in await retry(deployment.leases.list, deployment.random)}
    names = [shard.lease for shard in deployment.layout.shards()]
    current = [_lease(found.pop(name, LeaseInfo(name, "available", {})), True) for name in names]
    earlier = [_lease(info, False) for info in found.values() if info.state == "leased"]
    return [replace(lease, account=deployment.name) for lease in current + earlier]


def unheld(leases: Iterable[Lease]) -> list[Lease]:
    """The leases of the shards that have no leader."""
    return [lease for lease in leases if lease.in_use and lease.state != "leased"]


def held_lease(leases: Sequence[Lease], name: str) -> Lease:
    if (
        lease := next((one for one in leases if name in (one.label, f"{one.account}/{one.name}")), None)
    ) is None:
        names = ", ".join(one.label for one in leases)
        raise NotFound(f"there is no lease {shown(name)}; the leases are {names}")
    if lease.state not in _HELD:
        raise Conflict(f"nobody holds the lease {name}")
    return lease


async def break_lease(deployment: Deployment, lease: Lease) -> None:
    await retry(lambda: deployment.account(lease.account).leases.force_break(lease.name), deployment.random)


def _lease(info: LeaseInfo, in_use: bool) -> Lease:
    held = info.note if info.state in _HELD else {}
    pid = held.get("pid", "")
    return Lease(
        name=info.name,
        state=info.state,
        holder=held.get("holder"),
        host=held.get("host"),
        pid=int(pid) if pid.isdecimal() and len(pid) < 20 else None,
        since=_instant(held, "since"),
        last_sweep=_instant(info.note, "last_sweep"),
        in_use=in_use,
    )


def _instant(note: Mapping[str, str], name: str) -> datetime | None:
    try:
        instant = datetime.fromisoformat(note.get(name, ""))
    except ValueError:
        return None
    return instant if instant.tzinfo else None
