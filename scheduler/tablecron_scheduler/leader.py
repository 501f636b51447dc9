"""A shard's leader: renews the lease, and runs the stager, reconciler and maintenance while it holds it."""

import asyncio
import json
import logging
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime

from pydantic import SecretStr

from tablecron.engine.deployment import Deployment
from tablecron.errors import StorageError
from tablecron.ledger.codec import Unreadable, dump, load
from tablecron.model.accounts import HOME, label
from tablecron.model.layout import Layout, Shard
from tablecron.model.nodes import Identity
from tablecron.row import key_problem
from tablecron.runtime.clock import monotonic
from tablecron.settings import Settings
from tablecron_scheduler import webhooks
from tablecron_scheduler.alerter import Alerter
from tablecron_scheduler.history_pruner import HistoryPruner
from tablecron_scheduler.known_tasks import KnownTasks
from tablecron_scheduler.maintenance import Maintenance
from tablecron_scheduler.passes import repeat
from tablecron_scheduler.reconciler import Reconciler
from tablecron_scheduler.stager import Stager

log = logging.getLogger("tablecron.scheduler")

LEASE_SECONDS = 15
_RENEW_EVERY = 6.0
_TRUSTED_FOR = LEASE_SECONDS - 1.0
_LONGEST_COPY = 3000  # Of the 8,000 bytes that a note may have.


class Leadership:
    """The lease only saves work. Two leaders would send some messages twice, and a run still starts once."""

    def __init__(
        self, deployment: Deployment, identity: Identity, shard: Shard, id: str, settings: Settings
    ) -> None:
        self.shard = shard
        self._deployment = deployment
        self._identity = identity
        self._id = id
        self._settings = settings
        self._swept = asyncio.Event()
        self._since = deployment.clock.now()
        self._stager = Stager(deployment, shard.partitions)
        self._reconciler = Reconciler(deployment, shard, KnownTasks(deployment), self._stager.peaks)
        self.behind = self._stager.behind
        self.swept_at = self._since

    async def run(self, asked_at: float) -> None:
        """Lead until cancelled or the lease is lost. The lease is timed from `asked_at`, its request."""
        deployment, shard = self._deployment, self.shard
        name = label(deployment.name, shard.lease)
        log.info("Holding the lease %s", name)
        try:
            async with asyncio.TaskGroup() as group:
                sweeping = group.create_task(self._sweep())
                await self._keep_lease(asked_at)
                log.warning("Lost the lease %s", name)
                sweeping.cancel()
        finally:
            # After an expiry Azure may make a successor wait a minute; after a release, not at all.
            with suppress(StorageError, TimeoutError):
                async with asyncio.timeout(2):
                    await deployment.leases.release(shard.lease, self._id)

    async def _sweep(self) -> None:
        deployment, settings = self._deployment, self._settings
        maintenance = Maintenance(deployment, self.shard.partitions, settings.history_retention)
        history = HistoryPruner(deployment, self.shard.partitions, settings.history_retention)
        is_first = self.shard.tenants_from is None  # Its leader speaks for the whole deployment.
        duties = {
            "sweeping for due runs": self._sweep_due,
            "sweeping for edits": self._reconciler.one_pass,
            "pruning the ledger": maintenance.one_pass,
            "pruning the history": history.one_pass,
        }
        if is_first and settings.alert_url:
            duties["checking for alerts"] = Alerter(deployment, settings.alert_url).one_pass
        await self._take_over()
        async with asyncio.TaskGroup() as group:
            group.create_task(self._publish(None))
            if is_first and settings.heartbeat_url and deployment.name == HOME:
                group.create_task(self._send_heartbeats(settings.heartbeat_url))
            for doing, duty in duties.items():
                group.create_task(repeat(deployment, doing, duty))

    async def _take_over(self) -> None:
        """Resume from the positions that the last leader left in the lease's note, if it left any."""
        deployment, notes = self._deployment, {}
        with suppress(StorageError):
            notes = {lease.name: lease.note for lease in await deployment.retry(deployment.leases.list)}
        deployment.layout_row.lead(_layout_copy(notes.values()))
        with suppress(StorageError, Unreadable):  # The node's heartbeat tries again.
            await deployment.layout_row.read()
        with suppress(ValueError):
            note = notes.get(self.shard.lease, {})
            if "edits_tenant" in note:
                position = note["edits_tenant"], note.get("edits_id", "")
                self._reconciler.position = None if any(map(key_problem, position)) else position
            staged_through = datetime.fromisoformat(note.get("armed_through", ""))
            self._stager.staged_through = staged_through.astimezone(UTC)

    async def _keep_lease(self, renewed_at: float) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout_at(renewed_at + _TRUSTED_FOR) as trust:
                while True:
                    await asyncio.sleep(max(0.5, renewed_at + _RENEW_EVERY - monotonic()))
                    asked_at = monotonic()
                    try:
                        if not await self._deployment.leases.renew(self.shard.lease, self._id):
                            return
                    except StorageError as error:
                        self._deployment.outages.report("renewing the lease", error)
                    else:
                        renewed_at = asked_at
                        trust.reschedule(renewed_at + _TRUSTED_FOR)

    async def _sweep_due(self) -> float:
        rest = await self._stager.one_pass()
        self.swept_at = self._deployment.clock.now()
        self._swept.set()
        await self._publish(self.swept_at)
        return rest

    async def _send_heartbeats(self, url: SecretStr) -> None:
        """One after each sweep, so that a leader that is alive but stuck sends none."""
        while await self._swept.wait():
            self._swept.clear()
            await webhooks.request("TABLECRON_HEARTBEAT_URL", url)

    async def _publish(self, swept_at: datetime | None) -> None:
        """Azure does not show who holds a lease, so the leader writes that, and its positions, in a note."""
        who = self._identity
        note = {"holder": who.name, "host": who.host, "pid": str(who.pid), "since": self._since.isoformat()}
        note["format"] = str(self._deployment.layout.format)
        note["last_sweep"] = swept_at.isoformat() if swept_at else ""
        if self._stager.staged_through:
            note["armed_through"] = self._stager.staged_through.isoformat()
        if position := self._reconciler.position:
            note |= {"edits_tenant": position[0], "edits_id": position[1]}
        if layout := self._deployment.layout_row.known:
            note |= {"layout": _note_text(layout), "layout_at": self._deployment.clock.now().isoformat()}
        try:
            await self._deployment.leases.publish(self.shard.lease, self._id, note)
        except StorageError as error:
            self._deployment.outages.report("writing the lease's note", error)


def _note_text(layout: Layout) -> str:
    """Shards that begin at very long names do not fit. After a loss, one shard then does all the work."""
    text = dump(replace(layout, rebuilt=()))
    return text if len(json.dumps(text)) <= _LONGEST_COPY else dump(replace(layout, rebuilt=(), bounds=()))


def _layout_copy(notes: Iterable[Mapping[str, str]]) -> Layout | None:
    """The newest of any lease: without its layout, this leader may not know how many shards there were."""
    newest = max(notes, key=lambda note: note.get("layout_at", ""), default={})
    try:
        return load(Layout, newest.get("layout", ""), "the lease's note")
    except Unreadable:
        return None
