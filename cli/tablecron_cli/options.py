"""What commands share: their common options, the way from those to storage, and reading paged lists.

@click.command()
@tenant_command
async def command(tenant: str, as_json: bool) -> None:
    async with open_client(tenant) as client: ...
"""

import asyncio
import functools
import json
import signal
import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Sequence
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

import click
from pydantic_core import from_json

from tablecron import Page
from tablecron.admin import accounts
from tablecron.aio import Admin, Client
from tablecron.engine.deployment import Deployment
from tablecron.engine.fence import Moving
from tablecron.engine.places import locate
from tablecron.errors import ConfigError, ScheduleError
from tablecron.model.ids import DEFAULT_TENANT
from tablecron.model.values import shown
from tablecron.runtime.retries import retry
from tablecron.settings import Settings, load_settings
from tablecron.storage.base import MAX_PAGE, Unavailable
from tablecron.storage.connect import open_storage
from tablecron.text import safe
from tablecron_cli.azurite import running_dev
from tablecron_cli.output import note

P = ParamSpec("P")
T = TypeVar("T")
F = TypeVar("F", bound=Callable[..., Any])

_FLAGS = "tablecron.flags"
# A person is waiting, so the first request is retried only briefly. Signing in can take a while.
_FIRST_RETRY_TIMEOUT = 1.0
_FIRST_REPLY = 8.0
_FIRST_REPLY_WITH_SIGN_IN = 30.0


def setting_option(flag: str, metavar: str, help: str) -> Callable[[F], F]:
    """A flag for the setting of that name. It reaches `read_settings`, not the command's function."""

    def keep(ctx: click.Context, param: click.Parameter, value: str | None) -> None:
        if value is not None:
            ctx.meta.setdefault(_FLAGS, {})[param.name] = value

    return click.option(flag, metavar=metavar, help=help, expose_value=False, callback=keep)


def together(*decorators: Callable[[Any], Any]) -> Callable[[F], F]:
    """Several options as one decorator, listed in the help in this order."""
    return lambda function: functools.reduce(lambda done, add: add(done), reversed(decorators), function)


config_option = setting_option("--config", "FILE", "Read settings from this file.  [default: tablecron.toml]")
namespace_option = setting_option("--namespace", "NAME", "Begins the name of every table and queue.")
app_option = setting_option("--app", "MODULE:ATTRIBUTE", "The App that has your tasks.")
storage_options = together(
    setting_option("--connection-string", "TEXT", "Safer as TABLECRON_CONNECTION_STRING."),
    setting_option("--account", "NAME", "A storage account to sign in to."),
    namespace_option,
    config_option,
)
json_option = click.option(
    "--json",
    "as_json",
    is_flag=True,
    help="Print JSON, for scripts.",
    # It counts before a subcommand too, as in `queues --json peek`.
    callback=lambda ctx, _, given: given or bool(ctx.parent and ctx.parent.params.get("as_json")),
)
tenant_option = click.option(
    "--tenant", metavar="NAME", default=DEFAULT_TENANT, help="Whose schedules and runs."
)


def _tenant_or_all(default: str | None, help: str) -> Callable[[F], F]:
    """`--tenant` and `--all-tenants`. For all tenants, the command's `tenant` is None."""

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(function)
        def run(*, tenant: str | None, all_tenants: bool, **others: Any) -> Any:
            if all_tenants and tenant is not None:
                raise click.UsageError("Give either --tenant or --all-tenants.")
            return function(tenant=default if tenant is None and not all_tenants else tenant, **others)

        return run

    return together(
        click.option("--tenant", metavar="NAME", help=help),
        click.option("--all-tenants", is_flag=True, help="Every tenant's."),
        decorate,
    )


any_tenant_option: Callable[[Any], Any] = _tenant_or_all(None, "Only this tenant's.  [default: everyone's]")
tenant_or_all_option: Callable[[Any], Any] = _tenant_or_all(DEFAULT_TENANT, "Whose schedules and runs.")
yes_option = click.option("--yes", "-y", is_flag=True, help="Do not ask for confirmation.")
# Gives the command `args` and `arg`, which `read_args` joins.
args_options = together(
    click.option("--args", metavar="JSON", help="The task's keyword arguments: a JSON object, or @FILE."),
    click.option(
        "--arg",
        metavar="KEY=VALUE",
        multiple=True,
        help="One argument: JSON where VALUE reads as JSON, and otherwise text. Repeatable.",
    ),
)


def asynchronous(function: Callable[P, Coroutine[Any, Any, T]]) -> Callable[P, T]:
    """Lets a command be `async def`. It goes below the options."""

    @functools.wraps(function)
    def run(*args: P.args, **kwargs: P.kwargs) -> T:
        return asyncio.run(function(*args, **kwargs))

    return run


# What most commands end with: `--json`, the storage flags, and an event loop.
storage_command = together(json_option, storage_options, asynchronous)
tenant_command = together(tenant_option, storage_command)


def read_by(read: Callable[[str], object]) -> Callable[..., object]:
    """An option's callback: the command gets what `read` returns, and its refusal is a usage error."""

    def callback(ctx: click.Context, param: click.Parameter, value: str | None) -> object:
        try:
            return None if value is None else read(value)
        except ScheduleError as error:
            raise click.BadParameter(str(error)) from None

    return callback


def read_settings(**flags: Any) -> Settings:
    """From the command's flags, the environment and the file. They need not name storage."""
    ctx = click.get_current_context()
    flags = {**(ctx.find_root().obj or {}), **ctx.meta.get(_FLAGS, {}), **flags}
    config = flags.pop("config", None)
    return load_settings(Path(config) if config else None, **flags)


def storage_settings(**flags: Any) -> Settings:
    """Settings that name storage: the user's, or else the Azurite that `dev` is running."""
    settings = read_settings(**flags)
    if settings.names_storage:
        return settings
    local = running_dev(lambda folder: note(f"Using the storage of the `tablecron dev` in {folder}"))
    if local is None:
        raise ConfigError(
            "no storage is named: set TABLECRON_CONNECTION_STRING or TABLECRON_ACCOUNT,"
            " or start `tablecron dev` for a local one"
        )
    return read_settings(**flags, connection_string=local)


@asynccontextmanager
async def open_deployment(
    settings: Settings | None = None, *, sync: bool = True
) -> AsyncIterator[Deployment]:
    """With its clock and layout read, which shows within seconds whether storage answers."""
    settings = settings or storage_settings()
    deployment = Deployment(open_storage(settings), settings.namespace)
    try:
        if sync:
            await _first_contact(deployment, settings)
        yield deployment
    finally:
        await deployment.close()


@asynccontextmanager
async def open_client(tenant: str = DEFAULT_TENANT) -> AsyncIterator[Client]:
    settings = storage_settings()
    async with open_deployment(settings) as deployment:
        yield Client._over(deployment, history_retention=settings.history_retention).for_tenant(tenant)


@asynccontextmanager
async def open_accounts(tenant: str | None = None) -> AsyncIterator[Deployment]:
    """All accounts as one, for reading; or the tenant's own."""
    async with open_deployment() as home:
        if tenant is None:
            yield accounts.merged(await accounts.every(home))
            return
        yield (account := await locate(home, tenant))
        if await locate(home, tenant) is not account:  # Its rows went while they were being read.
            raise Moving(tenant, has_left=True)


def admin_of(deployment: Deployment) -> Admin:
    """For a command that also needs the deployment's clock, or does what `Admin` does not offer."""
    return Admin(Client._over(deployment))


def read_args(args: str | None, arg: Sequence[str]) -> dict[str, Any] | None:
    """`--args` with each `--arg` laid over it, or None if neither was given."""
    if args is None and not arg:
        return None
    try:
        joined = {} if args is None else from_json(_given_text(args), allow_inf_nan=False)
    except ValueError as error:
        raise click.BadParameter(
            f"it is not JSON ({error}); --arg needs no quotes", param_hint="--args"
        ) from None
    if not isinstance(joined, dict):
        raise click.BadParameter('it must be a JSON object, such as {"name": "Ada"}', param_hint="--args")
    for pair in arg:
        key, equals, text = pair.partition("=")
        if not (key.strip() and equals):
            raise click.BadParameter(f"{shown(pair)} is not KEY=VALUE", param_hint="--arg")
        try:
            joined[key.strip()] = from_json(text, allow_inf_nan=False)
        except ValueError:
            joined[key.strip()] = text
    return joined


def _given_text(args: str) -> str:
    """A command line is too short for large arguments, so `@FILE` reads a file."""
    if not args.startswith("@"):
        return args
    try:
        data = Path(args[1:]).read_bytes()
    except OSError as error:
        raise click.BadParameter(f"{shown(args[1:])}: {error.strerror}", param_hint="--args") from None
    return data.decode(json.detect_encoding(data))  # PowerShell saves UTF-16.


def confirm(question: str, yes: bool) -> None:
    """Go on only with `--yes`, or a yes from whoever is asked."""
    # In an event loop the first Ctrl+C would only take effect after the answer.
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        agreed = yes or click.confirm(safe(question), err=True)
    except click.Abort:
        click.echo(err=True)
        agreed = False
    finally:
        signal.signal(signal.SIGINT, previous)
    if not agreed:
        raise click.ClickException("nothing was changed" + ("" if sys.stdin.isatty() else "; pass --yes"))


async def _first_contact(deployment: Deployment, settings: Settings) -> None:
    limit = _FIRST_REPLY_WITH_SIGN_IN if settings.account and not settings.sas else _FIRST_REPLY
    try:
        async with asyncio.timeout(limit):
            await retry(deployment.sync, deployment.random, _FIRST_RETRY_TIMEOUT)
    except (Unavailable, TimeoutError) as error:
        raise Unavailable(f"cannot reach storage: {str(error) or f'no reply in {limit:g} s'}") from None


error_option = click.option(
    "--error", metavar="TEXT", help="Only runs whose error has this; * is one id or word."
)
since_option = click.option("--since", metavar="TIME", help="A time in UTC, or a length of time such as 2h.")


def limit_option(default: int) -> Callable[[Any], Any]:
    help = f"Show at most this many; 0 shows all.  [default: {default}]"
    return click.option("--limit", type=click.IntRange(min=0), metavar="N", default=default, help=help)


async def read_list(
    read_page: Callable[..., Awaitable[Page[T]]], limit: int, wanted: Callable[[T], bool] | None = None
) -> list[T]:
    """Up to `limit` items, or all for 0. A list that was cut short is never passed off as whole."""
    items: list[T] = []
    token = None
    size = min(limit + 1, MAX_PAGE) if limit and not wanted else MAX_PAGE
    while True:
        page = await read_page(limit=size, token=token)
        items += [item for item in page if wanted is None or wanted(item)]
        if limit and len(items) > limit:
            note(f"Showing only the first {limit}; --limit 0 shows all.")
            return items[:limit]
        if (token := page.token) is None:
            return items
