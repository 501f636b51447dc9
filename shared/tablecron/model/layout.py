"""How a deployment is laid out: its shards, the width of its queues and its stored format."""

from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from typing import Literal

from tablecron.model.stored import Unknown, unknown_fields
from tablecron.row import code_units

PARTITIONS = tuple("0123456789abcdef")

ALWAYS = datetime(1970, 1, 1, tzinfo=UTC)

Tenants = tuple[str | None, str | None]  # From the first, and before the second. None is no bound.
_EVERYONE: Tenants = (None, None)


@dataclass(frozen=True, slots=True)
class Shard:
    """Some of the ledger's partitions and a range of tenants, under one lease."""

    lease: str
    partitions: tuple[str, ...]
    tenants_from: str | None = None
    tenants_before: str | None = None

    @property
    def tenants(self) -> Tenants:
        return self.tenants_from, self.tenants_before

    def has_tenant(self, tenant: str) -> bool:
        name, before = code_units(tenant), self.tenants_before
        return code_units(self.tenants_from or "") <= name and (before is None or name < code_units(before))


@dataclass(frozen=True, slots=True)
class OpenTier:
    since: datetime  # When it was last opened.
    until: datetime  # After this, a worker that finds it empty stops polling it.


@dataclass(frozen=True, slots=True)
class Layout:
    """The deployment's own settings, which every node and client rereads about once a minute."""

    bounds: tuple[str, ...] = ()  # The tenants at which one shard ends and the next begins.
    width: int = 1  # How many Azure queues each tier of a queue is spread over.
    old_width: int = 1  # What senders use until `width_from`.
    width_from: datetime | None = None  # By then every worker has heard of `width`.
    widest: int = 1  # Workers poll this many, so that narrowing strands no message.
    format: int = 1  # The stored format that the deployment writes. Only `tablecron upgrade` raises it.
    created_at: datetime | None = None  # When the row was first written. A later one is a replacement.
    lost_at: datetime | None = None  # When the Ledger table was last found deleted.
    rebuilt: tuple[Tenants, ...] = ()  # The tenants whose schedules have had their states rebuilt since.
    has_blobs: bool = False  # A large value has been stored, so the pruner and a purge look for blobs.
    has_batches: bool = False  # A batch has been opened, so the pruner looks for their rows.
    # Set with the first tenant's limit or pause of any kind, and "heard" once every node reads them.
    controls: Literal["announced", "heard"] | None = None
    tiers: dict[str, OpenTier] = field(default_factory=dict)  # Those but main and bulk that have been used.
    bursting: tuple[str, ...] = ()  # A hash of each of the first two tenants to send a burst.
    timeline_from: datetime | None = None  # Every history record since has a copy in its tenant's timeline.
    accounts: tuple[str, ...] = ()  # In home, the names of the other accounts.
    accounts_from: datetime | None = None  # By then every node and client knows that there are others.
    account: str | None = None  # In any other account, its name.
    home_created_at: datetime | None = None  # Likewise: tells which home has added it.
    unknown: Unknown = unknown_fields()

    @property
    def has_others(self) -> bool:
        """Whether this account is one of several."""
        return bool(self.accounts or self.account)

    @property
    def token_floor(self) -> int:
        """Above every fencing token of a lost ledger, since no lock is taken once a millisecond."""
        return int(self.lost_at.timestamp() * 1000) if self.lost_at else 0

    def needs_rebuild(self, shard: Shard) -> bool:
        is_done = _EVERYONE in self.rebuilt or shard.tenants in self.rebuilt
        return self.lost_at is not None and not is_done

    def with_rebuilt(self, shard: Shard) -> "Layout":
        rebuilt = (*self.rebuilt, shard.tenants)
        is_whole = _EVERYONE in rebuilt or all(each.tenants in rebuilt for each in self.shards())
        return replace(self, rebuilt=(_EVERYONE,) if is_whole else rebuilt)

    def is_open(self, tier: str, now: datetime) -> bool:
        return tier in self.tiers and now < self.tiers[tier].until

    def width_at(self, now: datetime) -> int:
        return self.old_width if self.width_from and now < self.width_from else self.width

    def shards(self) -> list[Shard]:
        count = len(self.bounds) + 1
        if count == 1:
            return [Shard("scheduler", PARTITIONS)]
        edges = (None, *self.bounds, None)
        return [
            Shard(
                f"scheduler-{index + 1}-of-{count}", PARTITIONS[index::count], edges[index], edges[index + 1]
            )
            for index in range(count)
        ]
