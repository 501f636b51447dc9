"""What operators have set against one claimed run: pauses, and its tenant's limits and quotas."""

from functools import partial

from tablecron.engine import quotas
from tablecron.engine.controls import Rules
from tablecron.engine.deployment import Deployment
from tablecron.engine.transactions import apply
from tablecron.model.locks import Requirement
from tablecron.model.tenants import Tenant
from tablecron.runtime.clock import monotonic
from tablecron.transitions import attempts, tenants
from tablecron.transitions.attempts import Start, Wait
from tablecron_worker.attempt.keeper import ClaimKeeper


class Holds:
    def __init__(self, deployment: Deployment, keeper: ClaimKeeper, start: Start) -> None:
        self._deployment = deployment
        self._keeper = keeper
        self._start = start
        self._rules = Rules(Tenant(start.key.tenant), good_until=0)
        self._were_in_use = False

    @property
    def is_fresh(self) -> bool:
        """Not once the node has heard of the first pause, since it then tells the caller that it obeys."""
        has_heard = self._deployment.controls.is_in_use and not self._were_in_use
        return monotonic() < self._rules.good_until and not has_heard

    @property
    def start_by(self) -> float:
        return self._rules.start_by

    @property
    def requirements(self) -> list[Requirement]:
        return self._rules.tenant.requirements

    @property
    def pause(self) -> Wait | None:
        paused = self._rules.paused(self._start.run.queue, self._start.job.task)
        return Wait("paused", paused) if paused else None

    async def read(self) -> None:
        self._rules = await self._deployment.controls.rules(self._start.key.tenant)
        self._were_in_use = self._deployment.controls.is_in_use

    async def still_allow(self) -> bool:
        """Read them again, for a run that has its permits."""
        needs = self.requirements
        await self.read()
        return not self.pause and self.requirements == needs

    async def skips(self) -> bool:
        """Skip an occurrence that its tenant's pause or quotas rule out. Any other run only waits."""
        start, tenant = self._start, self._rules.tenant
        if not tenants.is_new_occurrence(start.run):
            return False
        if through := tenants.paused_through(tenant, start.run, self._deployment.clock.now()):
            return await self._keeper.apply(attempts.skip_paused, through=through)
        quota = await quotas.quota_of(self._deployment, start.key, tenant)
        return quota != tenants.Quota() and await self._keeper.apply(attempts.skip_if_past, quota=quota)

    async def look_again(self, why: Wait | None) -> None:
        """After the run was put back: whoever lifted its hold meanwhile may have looked for it too early."""
        if why is None or why.reason not in ("paused", "tenant"):
            return
        before, key = (self.pause, self.requirements), self._start.key
        await self.read()
        if (self.pause, self.requirements) != before:
            await apply(self._deployment, key, partial(tenants.wake, key=key, reasons=[why.reason]))
