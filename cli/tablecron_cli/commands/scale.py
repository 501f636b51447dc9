"""`tablecron scale`."""

from datetime import datetime
from functools import partial

import click

from tablecron.admin import accounts, scaling
from tablecron.model.accounts import HOME
from tablecron.model.layout import Layout
from tablecron.text import ago, span
from tablecron_cli import output
from tablecron_cli.options import open_deployment, storage_command
from tablecron_cli.output import Column


@click.command("scale")
@click.option(
    "--shards",
    type=click.IntRange(1, scaling.MAX_SHARDS),
    metavar="N",
    help="Split the scheduler's work under this many leases. Reads the whole schedule table.",
)
@click.option(
    "--queue-width",
    type=click.IntRange(1, scaling.MAX_WIDTH),
    metavar="N",
    help="Spread each tier over this many Azure queues.",
)
@click.option(
    "--in", "within", metavar="ACCOUNT", help="Only in this account.  [default: all, and show home]"
)
@storage_command
async def command(shards: int | None, queue_width: int | None, within: str | None, as_json: bool) -> None:
    """Show or change the shards and the width of queues, while nodes run."""
    async with open_deployment() as deployment:
        scale = partial(scaling.scale, shards=shards, width=queue_width)
        if within or (shards, queue_width) == (None, None):
            layout = await scale(await accounts.named(deployment, within or HOME))
        else:
            layout, *_ = await accounts.in_each(deployment, scale)
        now = deployment.clock.now()
    if as_json:
        widths = {"queue_width": layout.width, "queue_width_now": layout.width_at(now)}
        widths_later = {"queue_width_from": layout.width_from, "widest": layout.widest}
        output.print_json({"shards": layout.shards(), **widths, **widths_later})
        return
    output.print_details({"Shards": len(layout.shards()), "Queue width": _width(layout, now)})
    if layout.bounds:
        output.say()
        columns = [
            Column("Lease", "lease"),
            Column("Partitions", lambda shard: "".join(shard.partitions), spare=True),
            Column("Tenants from", "tenants_from"),
            Column("Tenants before", "tenants_before"),
        ]
        output.print_table(layout.shards(), columns)
    if shards is not None:
        output.note(f"Schedulers follow within {span(scaling.HEARD_WITHIN.total_seconds())}.")


def _width(layout: Layout, now: datetime) -> str:
    text = str(layout.width_at(now))
    if layout.width_at(now) != layout.width:
        text += f", and {layout.width} {ago(layout.width_from, now)}, once every node has heard"
    if layout.widest > max(layout.width, layout.width_at(now)):
        text += f" (workers still look at all {layout.widest} now and then)"
    return text
