"""`tablecron status`."""

import asyncio
import json
import sys
from collections.abc import Sequence

import click

from tablecron.admin.controls import AllPauses
from tablecron.admin.leases import Lease
from tablecron.admin.status import Status
from tablecron.admin.waiting import REASONS, Waiting
from tablecron.aio import Admin
from tablecron.engine.layout import LOST
from tablecron.errors import StorageError
from tablecron.model.values import read_duration
from tablecron.recurrence import format_duration
from tablecron.text import ago, brief, plain, span, when
from tablecron_cli import output
from tablecron_cli.commands.accounts import moves_out_of
from tablecron_cli.options import open_client, read_by, storage_command
from tablecron_cli.output import Column

_WATCH_EVERY = 5
_SHOWN = 5
_LONGEST_TEXT = 200


@click.command("status")
@click.option("--watch", is_flag=True, help=f"Show it again every {_WATCH_EVERY} s, until Ctrl+C.")
@click.option(
    "--check", is_flag=True, help="Exit with 1 if a run is later than --max-lateness, or an account is away."
)
@click.option(
    "--max-lateness",
    metavar="DURATION",
    default="1m",
    show_default=True,
    callback=read_by(read_duration),
    help="How long a due run may wait for a worker.",
)
@storage_command
async def command(watch: bool, check: bool, max_lateness: float, as_json: bool) -> None:
    """Show leaders, workers, overdue and waiting runs, failures, invalid rows and what is due next."""
    if watch and check:
        raise click.UsageError("--watch never ends, so it cannot go with --check")
    async with open_client() as client:
        admin = Admin(client)
        if watch:
            await _watch(admin, as_json)
        status = await admin.status(limit=_SHOWN)
    (output.print_json if as_json else print_status)(status)
    if check and status.away:
        raise click.ClickException(f"the account {status.away[0].name} is away")
    if check and (late := status.backlog.lateness_seconds) > max_lateness:
        raise click.ClickException(
            f"a run has been overdue for {span(late)}, which is more than {format_duration(max_lateness)}"
        )


async def _watch(admin: Admin, as_json: bool) -> None:
    while True:
        try:
            status = await admin.status(limit=_SHOWN)
        except StorageError as error:
            output.note(f"Cannot read the status just now: {error}")
        else:
            if as_json:
                click.echo(json.dumps(plain(status)))
            else:
                (click.clear if sys.stdout.isatty() else output.say)()
                print_status(status)
        await asyncio.sleep(_WATCH_EVERY)


def print_status(status: Status) -> None:
    leases = [lease for lease in status.leases if lease.in_use]
    moves = "; ".join(filter(None, map(moves_out_of, status.accounts)))
    output.print_details(
        {
            "Namespace": f"{status.namespace}, at {when(status.at)}",
            "Accounts": status.accounts[1:] and ", ".join(one.name for one in status.accounts),
            "Away": "; ".join(f"{one.name}, whose tenants' runs wait: {one.problem}" for one in status.away),
            "Moving": moves and f"{moves}. If a move was cut short, run `tablecron tenants move` again.",
            **{_title(lease, leases, status): _leader(lease, status) for lease in leases},
            "Ledger": status.ledger_lost_at and f"found deleted at {when(status.ledger_lost_at)}; {LOST}",
            "Workers": _workers(status),
            "Runners": _without_runner(status),
            "Backlog": _backlog(status),
            "Oldest": _oldest(status),
            "Waiting": _waiting(status.waiting),
            "Paused": _paused(status.paused),
            "Unserved": status.unserved_queues and f"no worker serves {', '.join(status.unserved_queues)}",
            "Failures": f"{_count(status.failures.count, status.failures.cut_off)} in the last day",
            "Problems": _count(status.problems.count, status.problems.cut_off),
        }
    )
    whose = [Column("Tenant", "tenant"), Column("Id", "id", wrap=True)]
    failed = Column("Failed", lambda one: ago(one.failed_at, status.at))
    error = Column("Error", lambda one: brief(one.error or "", _LONGEST_TEXT), wrap=True)
    _section("Recent failures", status.failures.items, [*whose, failed, error])
    since = Column("Since", lambda one: ago(one.since, status.at))
    reason = Column(
        "For", lambda one: ": ".join(filter(None, [REASONS[one.waiting_for], one.waiting_on])), wrap=True
    )
    _section("Waiting longest", status.waiting.items, [*whose, since, reason])
    problem = Column("Problem", lambda one: brief(one.problem, _LONGEST_TEXT), wrap=True)
    _section("Rows with a problem", status.problems.items, [*whose, problem])
    due = Column("Due", lambda one: ago(one.due_at, status.at))
    _section("Due next", status.upcoming, [*whose, due, Column("Queue", "queue")])


def _section(title: str, rows: Sequence[object], columns: Sequence[Column]) -> None:
    if rows:
        output.say(f"\n{title}", style="bold")
        output.print_table(rows, columns)


def _count(count: int, cut_off: bool) -> str:
    return f"at least {count:,}" if cut_off else f"{count:,}" if count else "none"


def _title(lease: Lease, leases: Sequence[Lease], status: Status) -> str:
    own = [one for one in leases if one.account == lease.account]
    number = f" {own.index(lease) + 1}" if own[1:] else ""
    return f"Leader{number} of {lease.account}" if status.accounts[1:] else f"Leader{number}"


def _leader(lease: Lease, status: Status) -> str:
    swept = f"; last sweep {ago(lease.last_sweep, status.at)}" if lease.last_sweep else ""
    if lease.state != "leased":
        return f"none{swept}; start `tablecron serve` or `tablecron scheduler`"
    return f"{lease.holder or 'not named yet'}{swept}"


def _workers(status: Status) -> str:
    if not status.workers:
        return "none; start `tablecron serve` or `tablecron worker`"
    queues = sorted({queue for worker in status.workers for queue in worker.queues})
    running = sum(worker.running for worker in status.workers)
    return f"{len(status.workers)}, serving {', '.join(queues)}; {running} running at their last report"


def _without_runner(status: Status) -> str | None:
    if not (problems := [worker.problem for worker in status.workers if worker.problem]):
        return None
    workers = "1 worker" if len(problems) == 1 else f"{len(problems)} workers"
    return f"none starts on {workers}: {brief(problems[0], _LONGEST_TEXT)}"


def _backlog(status: Status) -> str:
    backlog = status.backlog
    queues = ", ".join(f"{queue} {count:,}" for queue, count in backlog.by_queue.items())
    return _count(backlog.count, backlog.cut_off) + (f" overdue ({queues})" if queues else "")


def _oldest(status: Status) -> str | None:
    oldest, late = status.backlog.oldest, status.backlog.lateness_seconds
    whose = f": {oldest.id} of the tenant {oldest.tenant}" if oldest else ""
    return f"waiting for {span(late)}{whose}" if oldest or late else None


def _paused(paused: AllPauses) -> str:
    kinds = {"tenants": paused.tenants, "queues": paused.queues, "tasks": paused.tasks}
    return "; ".join(
        f"{kind} {', '.join(names[:_SHOWN])}{' and more' if names[_SHOWN:] else ''}"
        for kind, names in kinds.items()
        if names
    )


def _waiting(waiting: Waiting) -> str:
    if not waiting.count:
        return "none among the runs that are due soonest" if waiting.cut_off else "none"
    reasons = ", ".join(f"{count:,} for {REASONS[reason]}" for reason, count in waiting.by_reason.items())
    return f"{_count(waiting.count, waiting.cut_off)} ({reasons})"
