"""`tablecron serve`, `scheduler` and `worker`."""

import gc
from functools import partial
from typing import Any

import click

from tablecron.errors import ConfigError
from tablecron_cli.options import app_option, setting_option, storage_options, storage_settings, together
from tablecron_cli.serving import whole_process
from tablecron_node.assembly import Plan, read_queues, runner_processes
from tablecron_node.logs import set_up_logging

# At Python 3.11's 700, a busy worker spends an eighth of its time collecting around live requests.
_ALLOCATIONS_A_COLLECTION = 10_000


def _read_queues(ctx: click.Context, param: click.Parameter, given: tuple[str, ...]) -> dict[str, int | None]:
    try:
        return read_queues([one for several in given for one in several.split(",")])
    except ConfigError as error:
        raise click.BadParameter(str(error)) from None


worker_options = together(
    app_option,
    click.option(
        "--queue",
        "queues",
        metavar="NAME[:CONCURRENCY]",
        multiple=True,
        callback=_read_queues,
        help="A queue to serve, with slots of its own if a number is given. Repeatable.  [default: default]",
    ),
    setting_option("--concurrency", "N", "Runs at once.  [default: 32]"),
    setting_option("--processes", "N", "Runner processes that share those runs.  [default: 1]"),
    setting_option("--max-runs", "N", "Replace a runner process after this many attempts."),
    setting_option("--max-memory", "SIZE", "Replace a runner process that uses more, such as 500MB."),
    setting_option("--claim-seconds", "N", "How long a silent worker keeps a run.  [default: 30]"),
    setting_option("--shutdown-grace", "DURATION", "What running tasks get at a stop.  [default: 25s]"),
)
scheduler_options = setting_option(
    "--history-retention", "DURATION", "How long history is kept.  [default: 30d]"
)
accounts_option = setting_option("--accounts", "NAMES", "Serve only these, such as home,eu2.  [default: all]")
http_options = together(
    click.option(
        "--http-port",
        type=click.IntRange(0, 65535),
        metavar="PORT",
        envvar="TABLECRON_HTTP_PORT",
        help="Serve /healthz, /readyz and /metrics here.",
    ),
    click.option(
        "--http-host",
        metavar="ADDRESS",
        envvar="TABLECRON_HTTP_HOST",
        default="127.0.0.1",
        show_default=True,
        help="The address for --http-port.",
    ),
)


@click.command()
@click.option("--once", is_flag=True, help="Do what is due now and what that leads to, then exit.")
@worker_options
@scheduler_options
@accounts_option
@http_options
@storage_options
def serve(once: bool, **plan: Any) -> None:
    """Run a worker and a scheduler in one process.

    Start as many as you like: one at a time holds the scheduler's lease, and all of them run tasks.
    """
    _run(works=True, leads=not once, once=once, **plan)


@click.command()
@scheduler_options
@accounts_option
@http_options
@storage_options
def scheduler(**plan: Any) -> None:
    """Run only a scheduler, which needs no app. A second one stands by."""
    _run(works=False, leads=True, **plan)


@click.command()
@worker_options
@accounts_option
@http_options
@storage_options
def worker(**plan: Any) -> None:
    """Run only a worker. Schedules need a scheduler somewhere as well."""
    _run(works=True, **plan)


def _run(*, works: bool, **plan: Any) -> None:
    settings = storage_settings()
    set_up_logging()
    gc.set_threshold(_ALLOCATIONS_A_COLLECTION)
    runners = runner_processes(settings) if works else None
    with whole_process() as process:
        process.run(partial(process.serve, Plan(settings=settings, runners=runners, **plan)))
