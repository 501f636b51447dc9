"""`tablecron leases`."""

import click

from tablecron.admin.leases import break_lease, held_lease
from tablecron.text import ago
from tablecron_cli import output
from tablecron_cli.options import (
    admin_of,
    confirm,
    open_deployment,
    storage_command,
    yes_option,
)
from tablecron_cli.output import Column


@click.group("leases", invoke_without_command=True)
@storage_command
async def command(as_json: bool) -> None:
    """Show who holds each scheduler's lease, and when it last swept."""
    if click.get_current_context().invoked_subcommand:
        return
    async with open_deployment() as deployment:
        leases, now = await admin_of(deployment).leases(), deployment.clock.now()
    columns = [
        Column("Name", "label"),
        Column("State", "state"),
        Column("Holder", "holder"),
        Column("Host", "host", spare=True),
        Column("Pid", "pid", spare=True),
        Column("Held for", lambda lease: lease.since and now - lease.since, spare=True),
        Column("Last sweep", lambda lease: ago(lease.last_sweep, now) or "never"),
    ]
    output.print_list(leases, columns, as_json=as_json)


@command.command("break")
@click.argument("name", required=False)
@yes_option
@storage_command
async def break_(name: str | None, yes: bool, as_json: bool) -> None:
    """Take a lease from its holder, so that any candidate can win it.

    No run is lost or repeated. NAME can be left out where there is only one lease.
    """
    async with open_deployment() as deployment:
        leases = await admin_of(deployment).leases()
        if name is None and len(leases) > 1:
            raise click.UsageError(f"Name one of the leases: {', '.join(one.label for one in leases)}.")
        lease = held_lease(leases, leases[0].name if name is None else name)
        confirm(f"Break the lease {lease.label}, which {lease.holder or 'a node'} holds?", yes)
        await break_lease(deployment, lease)
    broken = {"name": lease.name, "holder": lease.holder, "broken": True}
    output.print_result(broken, f"Broke the lease {lease.label}.", as_json=as_json)
