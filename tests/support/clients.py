"""Clients for tests on a `Pool`."""

from random import Random

from tablecron import aio
from tablecron.engine.deployment import Deployment
from tablecron.runtime.clock import Clock
from tablecron.storage.base import Unavailable
from tablecron_testkit.memory import default_gate


def client_of(pool, gate=None, seed=1, **options):
    """With a `gate`, the client has a connection of its own."""
    deployment = pool.deployment
    if gate:
        storage = pool.account.connect(gate)
        deployment = Deployment(storage, "tablecron", clock=Clock(pool.now), random=Random(seed))
    return aio.Client._over(deployment, **options)


class Fault:
    """A gate that fails request number `nth` after `arm`, either before or after it has landed."""

    def __init__(self, landed):
        self.landed, self.left, self.struck = landed, -1, False

    def arm(self, nth):
        self.left, self.struck = nth, False

    async def __call__(self, request, apply):
        self.left -= 1
        if self.left != -1:
            return await default_gate(request, apply)
        self.struck = True
        if self.landed:
            await default_gate(request, apply)
        raise Unavailable("the connection was reset")


async def everything(call, *args, limit=3, **options):
    """All of a list, through small pages."""
    items, token = [], None
    while True:
        page = await call(*args, limit=limit, token=token, **options)
        assert len(page) <= limit
        items += page
        if (token := page.token) is None:
            return items
