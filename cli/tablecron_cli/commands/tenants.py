"""`tablecron tenants`."""

import functools
from collections.abc import Callable
from typing import Any

import click

from tablecron import Limits
from tablecron.admin.moving import USUAL_WAIT, move_tenant
from tablecron.model import values
from tablecron.model.accounts import read_account
from tablecron.recurrence import format_duration
from tablecron.text import when
from tablecron_cli import output
from tablecron_cli.options import confirm, open_client, open_deployment, read_by, storage_command, yes_option


def _of_tenant(function: Callable[..., Any]) -> Callable[..., Any]:
    """The tenant as an argument. `--tenant` is taken too, since other commands have it."""

    @click.argument("name", metavar="TENANT", required=False)
    @click.option("--tenant", hidden=True)
    @functools.wraps(function)
    def run(name: str | None, tenant: str | None, **others: Any) -> Any:
        named = {name, tenant} - {None}
        if len(named) != 1 or not (tenant := named.pop()):
            raise click.UsageError("Name one TENANT.")
        return function(tenant=tenant, **others)

    return run


@click.group("tenants")
def command() -> None:
    """Limit, pause, move or erase a tenant."""


@command.command()
@_of_tenant
@storage_command
async def show(tenant: str, as_json: bool) -> None:
    """Show a tenant's limits and account, and whether it is paused."""
    async with open_client(tenant) as client:
        _print(await client.limits(), as_json)


@command.command()
@_of_tenant
@click.option("--concurrency", metavar="N", help="The most tasks that run at once.")
@click.option("--rate", metavar="RATE", help="The most starts in a time, such as 100/h.")
@click.option("--priority", metavar="LEVEL", help="high, normal or low, for runs with none of their own.")
@click.option("--max-schedules", metavar="N", help="The most schedules that it may have.")
@click.option("--shortest-interval", metavar="DURATION", help="No schedule may run more often.")
@storage_command
async def limit(tenant: str, as_json: bool, **given: str | None) -> None:
    """Change the limits that are named. The value `none` lifts one."""
    changes: dict[str, Any] = {
        name: None if value.lower() == "none" else value for name, value in given.items() if value is not None
    }
    if not changes:
        raise click.UsageError("Name a limit to change.")
    async with open_client(tenant) as client:
        _print(await client.set_limits(**changes), as_json)


@command.command()
@_of_tenant
@storage_command
async def pause(tenant: str, as_json: bool) -> None:
    """Start nothing more of a tenant's: its jobs wait, and its occurrences are skipped.

    It returns once every node obeys, which takes a few seconds.
    """
    async with open_client(tenant) as client:
        output.print_result(await client.pause(), f"Paused the tenant {tenant}.", as_json=as_json)


@command.command()
@_of_tenant
@storage_command
async def resume(tenant: str, as_json: bool) -> None:
    """Start a paused tenant's jobs and schedules again."""
    async with open_client(tenant) as client:
        output.print_result(await client.resume(), f"Resumed the tenant {tenant}.", as_json=as_json)


@command.command()
@_of_tenant
@click.option("--to", metavar="ACCOUNT", required=True, help="One that `tablecron accounts` lists.")
@click.option(
    "--wait",
    metavar="DURATION",
    default=format_duration(USUAL_WAIT),
    show_default=True,
    callback=read_by(values.read_duration),
    help="How long to wait for its running tasks, before leaving it where it is.",
)
@storage_command
async def move(tenant: str, to: str, wait: float, as_json: bool) -> None:
    """Move a tenant to another storage account, with its schedules, jobs, history, locks and limits.

    Its runs wait for some seconds, and none is lost or repeated. If it is cut short, run it again; to call
    the move off, name the account that the tenant was in.
    """
    tenant = values.named("tenant", values.read_id, tenant)
    async with open_deployment() as home:
        await move_tenant(home, tenant, to, wait, output.note)
    moved = {"tenant": tenant, "account": read_account(to)}
    output.print_result(moved, f"The tenant {tenant} is in the account {moved['account']}.", as_json=as_json)


@command.command()
@_of_tenant
@yes_option
@storage_command
async def purge(tenant: str, yes: bool, as_json: bool) -> None:
    """Erase a tenant's schedules, jobs, history, locks and limits permanently.

    It waits for the tenant's running tasks to stop. If it is cut short, run it again.
    """
    confirm(f"Erase all schedules, jobs and history of the tenant {tenant}? There is no undo.", yes)
    async with open_client(tenant) as client:
        await client.purge()
    output.print_result({"tenant": tenant, "purged": True}, f"Purged the tenant {tenant}.", as_json=as_json)


def _print(limits: Limits, as_json: bool) -> None:
    if as_json:
        output.print_json(limits)
        return
    names = "concurrency", "rate", "priority", "max_schedules"
    shortest = limits.shortest_interval and format_duration(limits.shortest_interval)
    fields = output.fields(limits, *names) | {"Shortest interval": shortest}
    shown = {title: "not set" if it is None else it for title, it in fields.items()}
    paused = f"since {when(limits.paused_at)}" if limits.paused_at else "no"
    output.print_details({"Tenant": limits.tenant, "Account": limits.account, "Paused": paused, **shown})
