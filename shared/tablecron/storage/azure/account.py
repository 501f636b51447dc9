"""An Azure Storage account, or Azurite."""

import ssl
from collections import Counter
from dataclasses import replace
from datetime import datetime
from email.utils import parsedate_to_datetime
from functools import cache, cached_property, partial

from azure.data.tables.aio import TableClient
from azure.storage.queue.aio import QueueServiceClient

from tablecron.errors import ConfigError
from tablecron.storage.address import Address, other_address
from tablecron.storage.azure.channel import Channel
from tablecron.storage.azure.credentials import SharedTokens, choose_credential
from tablecron.storage.azure.queue import AzureQueue
from tablecron.storage.azure.table import AzureTable
from tablecron.storage.base import Blobs, Denied, Leases, Queue, Table

CALL_SECONDS = 10.0
QUERY_SECONDS = 35.0  # The service gives up on a query after 30 s.
LEASE_SECONDS = 4.0


class AzureStorage:
    """`requests` counts the requests made, by "table", "queue" and "blob"."""

    def __init__(self, address: Address, credential: object | None = None) -> None:
        self.requests: Counter[str] = Counter()
        self._address, self._given = address, credential
        self._credential = choose_credential(address, credential)
        secure = any(url.startswith("https://") for url in address.endpoints.values())
        channel = partial(
            Channel,
            address=address,
            credential=self._credential,
            requests=self.requests,
            tls=ssl.create_default_context() if secure else True,
        )
        # Separate pools, so that renewing a claim or a lease never waits behind scans, messages or blobs.
        self._points = channel("table", connections=128, timeout=CALL_SECONDS)
        self._queries = channel("table", connections=32, timeout=QUERY_SECONDS)
        self._messages = channel("queue", connections=64, timeout=CALL_SECONDS)
        self._leases = channel("blob", connections=32, timeout=LEASE_SECONDS)
        self._transfers = channel("blob", connections=32, timeout=CALL_SECONDS)
        # Cached, because an SDK client is slow to build and callers ask for the same handle often.
        self._table = cache(partial(AzureTable, points=self._points, queries=self._queries))
        self._queue = cache(partial(AzureQueue, channel=self._messages))
        self._blobs = cache(self._open_blobs)

    def table(self, name: str) -> Table:
        return self._table(name)

    def queue(self, name: str) -> Queue:
        return self._queue(name)

    def leases(self, container: str) -> Leases:
        # The Blob SDK is the slowest to import, and most workers and clients never need it.
        from tablecron.storage.azure.leases import AzureLeases

        return AzureLeases(container, self._leases)

    def blobs(self, container: str) -> Blobs:
        return self._blobs(container)

    def other(self, name: str) -> "AzureStorage":
        try:
            address = other_address(self._address, name)
            return AzureStorage(address, None if address.key or address.sas else self._given)
        except ConfigError as error:
            raise Denied(f"cannot sign in to the account {name}: {error}") from None

    async def queue_names(self, prefix: str) -> list[str]:
        service = QueueServiceClient(self._messages.endpoint, **self._messages.client_options)
        queues = await self._messages.list_all(service.list_queues, name_starts_with=prefix or None)
        return [queue.name for queue in queues]

    async def time(self) -> datetime:
        reply = await self._points.send(self._clock.get_entity, "clock", "clock")
        # A 403 has a Date too, and Azure answers 403 to every request from a host whose clock is far off.
        dated = replace(reply, status=200) if reply.status in (403, 404) else reply
        return self._points.parse(dated, lambda reply: parsedate_to_datetime(reply.headers["date"]))

    async def close(self) -> None:
        for channel in (self._points, self._queries, self._messages, self._leases, self._transfers):
            await channel.close()
        if isinstance(self._credential, SharedTokens):
            await self._credential.close()

    def _open_blobs(self, container: str) -> Blobs:
        from tablecron.storage.azure.blobs import AzureBlobs

        return AzureBlobs(container, self._transfers)

    @cached_property
    def _clock(self) -> TableClient:
        """A table that is never created: asking it for a row is the cheapest way to a Date header."""
        return TableClient(self._points.endpoint, "tablecronclock", **self._points.client_options)
