"""Runs a node's roles together, keeps its clock right, and writes its heartbeat."""

import asyncio
import logging
import os
import socket
from collections.abc import Callable, Coroutine, Sequence
from contextlib import suppress
from typing import Any, Protocol

from tablecron.engine.activity import Tally
from tablecron.engine.deployment import Deployment
from tablecron.engine.nodes import HEARTBEAT, leaving_writes
from tablecron.errors import StorageError
from tablecron.ledger import keys
from tablecron.ledger.codec import NEWEST_FORMAT, Unreadable
from tablecron.model.accounts import HOME
from tablecron.model.nodes import Identity, Presence
from tablecron.runtime import liveness
from tablecron.runtime.clock import monotonic
from tablecron.runtime.retries import wait_for
from tablecron.storage.base import Write

log = logging.getLogger("tablecron.node")
_RETRY = 2.0


class Role(Protocol):
    async def run(self) -> None:
        """Work until stopped or done."""

    def stop(self) -> None: ...

    def describe(self, presence: Presence) -> Presence: ...


def identify_this_process(token: str) -> Identity:
    """Containers share host names and pids, hence the token."""
    host, pid = socket.gethostname(), os.getpid()
    return Identity(f"{host}-{pid}-{token[:4]}", host, pid)


class Supervisor:
    """Its roles live and end together, so that it is never half alive.

    Home's starts one more for each other account for which `roles_in` gives any roles.
    """

    def __init__(
        self,
        deployment: Deployment,
        identity: Identity,
        roles: Sequence[Role],
        roles_in: Callable[[str], Sequence[Role]] = lambda account: (),
        named: Sequence[str] = (),
    ) -> None:
        self.others: dict[str, Supervisor] = {}
        self.unreached: set[str] = set()  # The accounts that this process cannot sign in to.
        self._roles_in = roles_in
        self._named = named
        self._playing: list[asyncio.Task[None]] = []
        self.deployment = deployment
        self.identity = identity
        self.roles = roles
        self.started = False
        self.in_touch = False
        self.stopping = asyncio.Event()
        self._began_at = deployment.clock.now()
        self._tally = Tally(f"{identity.name} {self._began_at}")
        if deployment.name == HOME:  # The accounts share their observers.
            deployment.observers.append(self._tally.add)

    @property
    def serving(self) -> list["Supervisor"]:
        """One for each account in which the node has a role."""
        return [one for one in (self, *self.others.values()) if one.roles]

    def presence(self) -> Presence:
        heard = self.deployment.controls.is_in_use
        presence = Presence(self.identity, self._began_at, format=NEWEST_FORMAT, reads_controls=heard)
        for role in self.roles:
            presence = role.describe(presence)
        return presence

    def stop(self) -> None:
        """Drain and end. Asked twice, running tasks get no more grace."""
        self.stopping.set()
        for role in self.roles:
            role.stop()
        for other in self.others.values():
            other.stop()

    async def run(self) -> None:
        while not await self._beat():
            if await wait_for(self.stopping, _RETRY):
                return
        self.started = True
        for name in sorted({*self._named} - {HOME, *self.deployment.layout.accounts}):
            log.warning("There is no account %s yet to serve; `tablecron accounts` lists them", name)
        async with asyncio.TaskGroup() as group:
            beating = group.create_task(self._keep_beating(group))
            for role in self.roles:
                self._play(group, role.run())
            self._serve_others(group)
            await self.stopping.wait()
            for task in self._playing:
                await asyncio.wait([task])
            beating.cancel()
        with suppress(StorageError, TimeoutError):
            async with asyncio.timeout(1):
                await self._write(*leaving_writes(self.deployment.ledger, self.presence()))

    def _play(self, group: asyncio.TaskGroup, work: Coroutine[Any, Any, None]) -> None:
        self._playing.append(task := group.create_task(work))
        task.add_done_callback(lambda _: None if self.stopping.is_set() else self.stop())

    def _serve_others(self, group: asyncio.TaskGroup) -> None:
        for name in self.deployment.layout.accounts:
            if name in self.others or name in self.unreached or self.stopping.is_set():
                continue
            try:
                roles = self._roles_in(name)
            except StorageError as error:
                log.error("Not serving the account %s: %s", name, error)
                self.unreached.add(name)
            else:
                if roles:
                    log.info("Serving the account %s too", name)
                    self.others[name] = Supervisor(self.deployment.account(name), self.identity, roles)
                    self._play(group, self.others[name].run())

    async def _keep_beating(self, group: asyncio.TaskGroup) -> None:
        with self.deployment.liveness.watching("heartbeat"):
            rest = HEARTBEAT
            while True:
                liveness.beat(rest)
                await wait_for(self.deployment.beat_now, rest)
                self.deployment.beat_now.clear()
                rest = HEARTBEAT if await self._beat() else _RETRY
                self._serve_others(group)

    async def _beat(self) -> bool:
        try:
            try:
                await self.deployment.sync()
            except Unreadable as error:
                log.warning("Keeping the layout that this node knows: %s", error)
            sent_at = monotonic()
            await self._write(
                Write("upsert", keys.node(self.identity.name), self.deployment.ledger.encode(self.presence()))
            )
            with suppress(Unreadable):
                await self.deployment.controls.note_heartbeat(sent_at)
        except StorageError as error:
            self.deployment.outages.report("announcing this node", error)
            self.in_touch = False
        else:
            self.in_touch = True
        return self.in_touch

    async def _write(self, *writes: Write) -> None:
        with self._tally.saving(self.deployment.ledger) as activity:
            await self.deployment.ledger.table.write(keys.COMMON, [*writes, *activity])
