"""`tablecron accounts`."""

import click

from tablecron.admin.accounts import AccountInfo
from tablecron.model.accounts import read_account
from tablecron.text import ago
from tablecron_cli import output
from tablecron_cli.options import admin_of, open_deployment, storage_command
from tablecron_cli.output import Column


@click.group("accounts", invoke_without_command=True)
@storage_command
async def command(as_json: bool) -> None:
    """List the storage accounts: whether each answers, and which tenants are moving out of it."""
    if click.get_current_context().invoked_subcommand:
        return
    async with open_deployment() as home:
        found = await admin_of(home).accounts()
    columns = [
        Column("Name", "name"),
        Column("State", lambda one: "away" if one.problem else "answers"),
        Column("Moving", moves_out_of, wrap=True, optional=True),
        Column("Problem", "problem", wrap=True, optional=True),
    ]
    output.print_list(found, columns, as_json=as_json)


@command.command()
@click.argument("name")
@storage_command
async def add(name: str, as_json: bool) -> None:
    """Spread new tenants over one more storage account. Those that exist stay where they are.

    NAME is the account's name in Azure if you sign in with an identity. Otherwise choose one, and give every
    node and client TABLECRON_CONNECTION_STRING_<NAME> first. An account cannot be removed.
    """
    async with open_deployment() as home:
        await admin_of(home).add_account(name)
        spread_from, now = home.layout.accounts_from, home.clock.now()
    soon = f" New tenants are spread {ago(spread_from, now)}." if spread_from and spread_from > now else ""
    added = {"name": read_account(name), "added": True, "spread_from": spread_from}
    output.print_result(added, f"Added the account {added['name']}.{soon}", as_json=as_json)


def moves_out_of(account: AccountInfo) -> str:
    return "; ".join(
        f"{one.tenant} to {one.to} ({one.step}, began {ago(one.since)})" for one in account.moving
    )
