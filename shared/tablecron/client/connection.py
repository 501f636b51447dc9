"""The storage behind a client, which all of its tenants share."""

import asyncio
import ctypes
import os
from collections.abc import Callable
from functools import partial
from weakref import WeakSet

from tablecron.admin import accounts
from tablecron.admin.why import USUAL_RETENTION
from tablecron.client import waiting
from tablecron.client.run_view import Found
from tablecron.engine.deployment import Deployment
from tablecron.engine.places import locate, locate_for_writing
from tablecron.errors import ConfigError, NotFound, ScheduleError, TablecronError
from tablecron.model import values
from tablecron.model.values import Duration
from tablecron.runtime.clock import monotonic
from tablecron.settings import Settings
from tablecron.storage.address import find_address
from tablecron.storage.connect import open_storage


class Connection:
    """Opens storage on first use, once for each event loop, since sockets belong to one."""

    def __init__(
        self,
        open: Callable[[], Deployment],
        shortest_interval: Duration | None,
        history_retention: float = USUAL_RETENTION,
    ) -> None:
        self.history_retention = history_retention
        self.shortest_interval = read_shortest(shortest_interval)
        self.wait = waiting.wait  # The test kit puts in its own, which moves its clock.
        self._open = open
        self._opened: dict[asyncio.AbstractEventLoop, Deployment] = {}
        self._closed = False
        _connections.add(self)

    @classmethod
    def to(
        cls, settings: Settings, credential: object | None, shortest_interval: Duration | None
    ) -> "Connection":
        find_address(settings)  # So that a mistake shows at start-up, not in the first web request.
        return cls(partial(_open, settings, credential), shortest_interval, settings.history_retention)

    async def reading(self, tenant: str | None) -> Deployment:
        """The tenant's account. For None, all accounts as one."""
        if tenant is None:
            return accounts.merged(await accounts.every(await self.home()))
        return await locate(self.opened(), tenant)

    async def writing(self, tenant: str) -> Deployment:
        """The tenant's account, once any move lets it be written."""
        return await locate_for_writing(self.opened(), tenant)

    async def home(self) -> Deployment:
        await (home := self.opened().home).ready()
        return home

    async def ended(self, tenant: str, id: str, timeout: float | None) -> tuple[Deployment, Found]:
        """Wait for a run. If its tenant moves meanwhile, it vanishes here, and is waited for there."""
        began_at, left, account = monotonic(), timeout, await self.reading(tenant)
        while True:
            try:
                found = await self.wait(account, tenant, id, left)
            except NotFound:
                if not account.layout.has_others or await self.reading(tenant) is account:
                    raise
            else:
                if not account.layout.has_others or await self.reading(tenant) is account:
                    return account, found
            account = await self.reading(tenant)
            left = None if timeout is None else max(0, began_at + timeout - monotonic())

    def opened(self) -> Deployment:
        """It makes no request."""
        if self._closed:
            raise TablecronError("the client has been closed")
        loop = asyncio.get_running_loop()
        if (deployment := self._opened.get(loop)) is None:
            for ended in [other for other in list(self._opened) if other.is_closed()]:
                self._opened.pop(ended, None)
            deployment = self._opened[loop] = self._open()
        return deployment

    async def close(self) -> None:
        self._closed = True
        if deployment := self._opened.pop(asyncio.get_running_loop(), None):
            await deployment.close()

    def _disown(self) -> None:
        """After a fork, keep the parent's sockets from ever being collected.

        Were they collected, even at exit, that would end the parent's TLS sessions and take them
        out of the epoll set that both processes share.
        """
        if self._opened:
            ctypes.pythonapi.Py_IncRef(ctypes.py_object(self._opened))
            self._opened = {}


def _open(settings: Settings, credential: object | None) -> Deployment:
    return Deployment(open_storage(settings, credential=credential), settings.namespace)


def read_shortest(interval: Duration | None) -> float:
    try:
        return 0 if interval is None else values.read_duration(interval)
    except ScheduleError as error:
        raise ConfigError(f"shortest_interval: {error}") from None


def _after_fork() -> None:
    for connection in _connections:
        connection._disown()


_connections: WeakSet[Connection] = WeakSet()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
