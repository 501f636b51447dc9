"""`tablecron queues`."""

import click

from tablecron.admin import queues
from tablecron.aio import Admin
from tablecron.messaging.queues import poison_name
from tablecron.text import ago, brief, span
from tablecron_cli import output
from tablecron_cli.options import (
    any_tenant_option,
    confirm,
    open_accounts,
    open_client,
    storage_command,
    together,
    yes_option,
)
from tablecron_cli.output import Column

_some_or_all = together(
    click.argument("ids", metavar="[MESSAGE_ID]...", nargs=-1),
    click.option("--all", "everything", is_flag=True, help="Every poison message."),
)


@click.group("queues", invoke_without_command=True)
@storage_command
async def command(as_json: bool) -> None:
    """Show each queue's count, and how long its oldest wake message has waited.

    Wake messages for the next five minutes are counted too, so only the wait shows a backlog.
    """
    if click.get_current_context().invoked_subcommand:
        return
    async with open_client() as client:
        found = await Admin(client).queues()
    columns = [
        Column("Name", "label"),
        Column("Count", "count"),
        Column("Oldest waiting", lambda one: one.oldest_waiting and span(one.oldest_waiting_seconds)),
    ]
    output.print_list(found, columns, as_json=as_json, empty="There are no queues yet.")


@command.command()
@click.argument("queue", required=False)
@any_tenant_option
@storage_command
async def peek(queue: str | None, tenant: str | None, as_json: bool) -> None:
    """Show the messages at the front of a queue, or of every queue.

    Azure shows at most 32 of each, and none that is hidden until its time or by a worker.
    """
    async with open_accounts() as deployment:
        if queue == poison_name(deployment.namespace):
            raise click.UsageError("`tablecron queues poison` lists that queue.")
        found = [one for one in await queues.peek(deployment, queue) if tenant in (None, one.tenant)]
    columns = [
        Column("Queue", "queue"),
        Column("Tenant", "tenant"),
        Column("Id", "id"),
        Column("Due", lambda one: ago(one.due_at)),
        Column("Deliveries", "deliveries", spare=True),
        Column("Problem", "problem", wrap=True, optional=True),
    ]
    output.print_list(found, columns, as_json=as_json, empty="No message is waiting.")


@command.command()
@storage_command
async def poison(as_json: bool) -> None:
    """List the messages that workers could not read."""
    async with open_accounts() as deployment:
        found, count = await queues.list_poison(deployment), await queues.count_poison(deployment)
    columns = [
        Column("Message", "message_id"),
        Column("Poisoned", lambda one: ago(one.poisoned_at), spare=True),
        Column("From", "queue", spare=True),
        Column("Reason", "reason", wrap=True),
        Column("Text", lambda one: brief(one.text, 80), wrap=True),
    ]
    output.print_list(found, columns, as_json=as_json, empty="There are no poison messages.")
    if count > len(found):
        output.note(f"Showing {len(found)} of about {count}.")


@command.command()
@_some_or_all
@storage_command
async def replay(ids: tuple[str, ...], everything: bool, as_json: bool) -> None:
    """Send poison messages back to the queues that they came from."""
    await _remove(_chosen(ids, everything), as_json, replay=True)


@command.command()
@_some_or_all
@yes_option
@storage_command
async def drop(ids: tuple[str, ...], everything: bool, yes: bool, as_json: bool) -> None:
    """Delete poison messages. No run is lost, since the scheduler sends a missing wake message again."""
    chosen = _chosen(ids, everything)
    confirm("Delete every poison message?", yes or not everything)
    await _remove(chosen, as_json, replay=False)


def _chosen(ids: tuple[str, ...], everything: bool) -> tuple[str, ...] | None:
    if bool(ids) == everything:
        raise click.UsageError("Give either message ids or --all.")
    return ids or None


async def _remove(ids: tuple[str, ...] | None, as_json: bool, *, replay: bool) -> None:
    async with open_accounts() as deployment:
        count, refused = await queues.remove_poison(deployment, ids, replay=replay)
    output.print_count("Replayed" if replay else "Dropped", count, "message", refused, as_json=as_json)
    if refused:
        raise click.exceptions.Exit(1)
