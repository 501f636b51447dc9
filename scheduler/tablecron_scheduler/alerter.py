"""The alerter: stores an alert when a condition starts or ends, and then posts it."""

import math
from contextlib import suppress
from dataclasses import replace

from pydantic import SecretStr

from tablecron.engine.deployment import Deployment
from tablecron.ledger import keys, kinds
from tablecron.ledger.table import readable
from tablecron.model.alerts import Alerts
from tablecron.runtime import liveness
from tablecron.runtime.clock import monotonic
from tablecron.storage.base import Stale
from tablecron.text import plain
from tablecron.transitions.alerts import QUIET, advance
from tablecron_scheduler import webhooks
from tablecron_scheduler.conditions import Conditions
from tablecron_scheduler.passes import SLOW_ROWS_A_SECOND

EVERY = 15.0
_LONGEST_WAIT = 300.0


class Alerter:
    """An alert is posted twice only if the receiver's answer, or the write after it, is lost."""

    def __init__(self, deployment: Deployment, url: SecretStr) -> None:
        self._deployment = deployment
        self._url = url
        self._conditions = Conditions(deployment)
        self._etag: str | None = None
        self._wait = 0.0
        self._post_from = -math.inf

    async def one_pass(self) -> float:
        with suppress(Stale):  # Another leader has written the row, and posts what it added.
            await self._post(await self._check())
        return max(EVERY, self._conditions.rows_read / SLOW_ROWS_A_SECOND)

    async def _check(self) -> Alerts:
        deployment, now = self._deployment, self._deployment.clock.now()
        row = await deployment.ledger.table.get(keys.COMMON, kinds.ALERTS.prefix)
        stored, self._etag = (readable(Alerts, row), row.etag) if row else (None, None)
        alerts = stored or Alerts(now - QUIET)
        alerts = advance(alerts, await self._conditions.read(alerts, now), deployment.namespace, now)
        return alerts if alerts == stored else await self._store(alerts)

    async def _post(self, alerts: Alerts) -> None:
        while alerts.unsent and monotonic() >= self._post_from:
            liveness.beat()
            body = plain(alerts.unsent[0]) | {"namespace": self._deployment.namespace}
            if self._deployment.layout.has_others:
                body["account"] = self._deployment.name
            if await webhooks.request("TABLECRON_ALERT_URL", self._url, body) == "again":
                self._wait = min(2 * self._wait or EVERY, _LONGEST_WAIT)
                self._post_from = monotonic() + self._wait
            else:
                self._wait = 0
                alerts = await self._store(replace(alerts, unsent=alerts.unsent[1:]))

    async def _store(self, alerts: Alerts) -> Alerts:
        ledger = self._deployment.ledger
        write = ledger.put(kinds.ALERTS.prefix, alerts, self._etag)
        (self._etag,) = await self._deployment.retry(lambda: ledger.table.write(keys.COMMON, [write]))
        return alerts
