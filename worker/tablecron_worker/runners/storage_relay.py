"""Lets `ctx.client` use its node's connections from another event loop, or from a runner process.

Requests are relayed, and not the client's methods, so that the node never sees an object of the app's.
"""

import asyncio
from collections.abc import Callable, Coroutine, Mapping
from dataclasses import dataclass, replace
from datetime import datetime
from functools import partial
from typing import Any

from tablecron.client.connection import Connection
from tablecron.engine.deployment import Deployment
from tablecron.model.accounts import HOME
from tablecron.tasks.logs import capturing
from tablecron.tasks.threads import on_loop


@dataclass(frozen=True, slots=True)
class StorageRequest:
    resource: tuple[str, str] | None  # Such as ("table", its name). None is the account itself.
    method: str
    arguments: tuple[Any, ...]
    keywords: Mapping[str, Any]
    account: str = HOME

    async def make(self, deployment: Deployment) -> Any:
        storage = deployment.account(self.account).storage
        target = getattr(storage, self.resource[0])(self.resource[1]) if self.resource else storage
        return await getattr(target, self.method)(*self.arguments, **self.keywords)


Send = Callable[[StorageRequest], Coroutine[Any, Any, Any]]


def relayed(send: Send, namespace: str, history_retention: float) -> Connection:
    """A connection for any event loop, whose requests `send` makes on the running one."""
    return Connection(partial(_open, send, asyncio.get_running_loop(), namespace), None, history_retention)


def shared(deployment: Deployment, history_retention: float) -> Connection:
    """A connection for any event loop, to a deployment that belongs to the running one."""
    home = asyncio.get_running_loop()

    def open() -> Deployment:
        if asyncio.get_running_loop() is home:
            return deployment
        return _open(lambda request: request.make(deployment), home, deployment.namespace)

    return Connection(open, None, history_retention)


def _open(send: Send, home: asyncio.AbstractEventLoop, namespace: str) -> Deployment:
    async def send_from_home(request: StorageRequest) -> Any:
        with capturing(None):  # What the SDK logs is not the task's.
            return await on_loop(home, send(request))

    return Deployment(_Account(send_from_home), namespace)


class _Resource:
    """A table, a queue or a container."""

    def __init__(self, send: Send, kind: str, name: str) -> None:
        self.name = name
        self._send = send
        self._kind = kind

    def __getattr__(self, method: str) -> Callable[..., Coroutine[Any, Any, Any]]:
        return lambda *args, **named: self._send(StorageRequest((self._kind, self.name), method, args, named))


class _Account:
    def __init__(self, send: Send) -> None:
        self._send = send

    def table(self, name: str) -> Any:
        return _Resource(self._send, "table", name)

    def queue(self, name: str) -> Any:
        return _Resource(self._send, "queue", name)

    def leases(self, container: str) -> Any:
        return _Resource(self._send, "leases", container)

    def blobs(self, container: str) -> Any:
        return _Resource(self._send, "blobs", container)

    def other(self, name: str) -> "_Account":
        return _Account(lambda request: self._send(replace(request, account=name)))

    async def queue_names(self, prefix: str) -> list[str]:
        return list(await self._send(StorageRequest(None, "queue_names", (prefix,), {})))

    async def time(self) -> datetime:
        now: datetime = await self._send(StorageRequest(None, "time", (), {}))
        return now

    async def close(self) -> None:
        """The connections are the node's."""
