"""One request's only way to storage, which hands out no more than its `Access` allows."""

from datetime import datetime
from typing import Annotated

from fastapi import Depends
from starlette.requests import Request
from starlette.responses import Response

from tablecron import aio
from tablecron.admin.accounts import merged
from tablecron.engine.deployment import Deployment
from tablecron.errors import NotFound
from tablecron.model.ids import DEFAULT_TENANT
from tablecron.model.values import shown
from tablecron.row import key_problem
from tablecron_web import rendering
from tablecron_web.access import Access
from tablecron_web.refusals import forbidden
from tablecron_web.scoped_client import ScopedClient
from tablecron_web.site import Site

SCOPE_KEY = "tablecron.visit"
READING = ("GET", "HEAD", "OPTIONS")


class Visit:
    """`client` serves anyone. `admin`, `deployment` and `whole_client` refuse all but operators."""

    def __init__(self, request: Request, access: Access, site: Site) -> None:
        self.request, self.access, self.app = request, access, site.app
        self.query = request.query_params
        self.notices: dict[str, object] = {}
        self._has_token = site.token is not None
        self._client = site.client()
        self._opened = self._client._connection.opened()

    @property
    def now(self) -> datetime:
        return self._opened.clock.now()

    @property
    def tenant(self) -> str | None:
        """The one that the address names, or else the visitor's own. None is an operator's view of all."""
        return self.query.get("tenant", self.access.tenant)

    def client(self, tenant: str | None = None) -> ScopedClient:
        """Without a name, of the tenant that the address means."""
        return ScopedClient(self._client_of(self.tenant if tenant is None else tenant), self.access, self.app)

    def subject(self) -> tuple[ScopedClient, str]:
        """The client of the tenant that a link names, and the id."""
        return self.client(), self.query.get("id", "")

    @property
    def admin(self) -> aio.Admin:
        return aio.Admin(self.whole_client())

    async def deployment(self, tenant: str | None = None) -> Deployment:
        """All accounts as one, or else the tenant's. Its clock and layout have lately been read."""
        return await self.whole_client()._connection.reading(tenant)

    async def with_home(self, tenant: str) -> Deployment:
        """The tenant's account and home as one, since home has the locks that all tenants share."""
        return merged(list(dict.fromkeys([await self.home(), await self.deployment(tenant)])))

    async def home(self) -> Deployment:
        return await self.whole_client()._connection.home()

    def whole_client(self, tenant: str | None = None) -> aio.Client:
        if not self.access.all_tenants:
            raise forbidden("This is for operators only.")
        if self.request.method not in READING and self.access.tasks is not None:
            raise forbidden("This is for operators whose access is not limited to some tasks.")
        return self._client_of(tenant)

    def render(self, template: str, /, *, status: int = 200, **values: object) -> Response:
        operator, namespace = self.access.all_tenants, self._opened.namespace
        common = {
            "access": self.access,
            "operator": operator,
            "read_only": not self.access.write,
            "may_control": operator and self.access.write and self.access.tasks is None,
            "notices": self.notices,
            "namespace": namespace if operator else None,
            "has_token": self._has_token,
            "now": self.now,
        }
        return rendering.render(self.request, template, status=status, **common | values)

    def _client_of(self, tenant: str | None) -> aio.Client:
        """Not `for_tenant`, which refuses a blank tenant: a row typed with one runs, so it must show."""
        tenant = DEFAULT_TENANT if tenant is None else tenant
        if not self.access.all_tenants and tenant != self.access.tenant:
            raise forbidden("You have no access to that tenant.", "tenant")
        if problem := key_problem(tenant):
            raise NotFound(f"the tenant {shown(tenant)} {problem}")
        return aio.Client._sharing(self._client._connection, tenant)


async def _current(request: Request) -> Visit:
    visit: Visit = request.scope[SCOPE_KEY]
    visit.request = request  # The route's own can read the body.
    return visit


Visitor = Annotated[Visit, Depends(_current)]
