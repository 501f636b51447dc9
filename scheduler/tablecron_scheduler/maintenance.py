"""Runs the pruner and the auditor on each of a shard's partitions in turn."""

from collections.abc import Sequence
from datetime import timedelta

from tablecron.engine.deployment import Deployment
from tablecron.runtime.clock import monotonic
from tablecron.runtime.retries import all_of
from tablecron_scheduler import auditor, blob_pruner, pruner

_FIRST_REST = 90.0


class Maintenance:
    """Each leader starts at a random partition, so that short-lived leaders still cover them all."""

    def __init__(self, deployment: Deployment, partitions: Sequence[str], retention: float) -> None:
        start = deployment.random.randrange(len(partitions))
        self._deployment = deployment
        self._retention = timedelta(seconds=retention)
        self._partitions = [*partitions[start:], *partitions[:start]]
        # New zone or holiday data comes with a new process, so each leader checks it once.
        self._unaudited = list(self._partitions)
        self._at_once = 1
        self._rest = min(self._retention / 2, auditor.LONGEST_ROUND).total_seconds() / len(partitions)

    async def one_pass(self) -> float:
        if self._unaudited:
            await auditor.follow_data(self._deployment, self._unaudited[0])
            del self._unaudited[0]
            return 0 if self._unaudited else min(self._rest, _FIRST_REST)
        began_at, partitions = monotonic(), self._partitions[: self._at_once]
        self._partitions = [*self._partitions[self._at_once :], *partitions]
        await all_of(map(self._maintain, partitions))
        rest = began_at + self._rest * len(partitions) - monotonic()
        # It takes more partitions at once while it falls behind, and fewer when it has time to spare.
        if rest < 0:
            self._at_once = min(2 * self._at_once, len(self._partitions))
        elif rest > self._rest * len(partitions) * 2 / 3:
            self._at_once = max(self._at_once // 2, 1)
        return max(1, rest)

    async def _maintain(self, partition: str) -> None:
        await pruner.prune(self._deployment, partition, self._retention)
        await auditor.find_deleted_rows(self._deployment, partition)
        await blob_pruner.prune_blobs(self._deployment, partition)
