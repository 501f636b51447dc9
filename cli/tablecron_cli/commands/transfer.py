"""`tablecron schedules import` and `export`."""

import io
import json
import sys
import tempfile
from collections.abc import AsyncIterator, Iterable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import IO

import click

from tablecron.admin.transfer.entries import Entry, Fault, preview
from tablecron.admin.transfer.exporting import whole_file, write_csv, write_jsonl
from tablecron.admin.transfer.importing import check_entries, import_entries
from tablecron.admin.transfer.reading import read_entries
from tablecron.admin.transfer.text import FileError
from tablecron.errors import ScheduleError
from tablecron.model import values
from tablecron.row import Row
from tablecron.storage.base import Query
from tablecron.text import counted, plain, safe
from tablecron_cli import output
from tablecron_cli.import_report import ImportReport, progress_bar
from tablecron_cli.options import (
    asynchronous,
    open_accounts,
    open_deployment,
    read_by,
    storage_command,
    storage_options,
)

_JSONL_SUFFIXES = (".jsonl", ".ndjson", ".json")


def _read_encoding(name: str) -> str:
    try:
        "a".encode(name)
    except (LookupError, UnicodeError):
        raise ScheduleError(f"{values.shown(name)} is not an encoding such as cp1252") from None
    return name


_tenant_option = partial(click.option, "--tenant", metavar="NAME", callback=read_by(values.read_id))
_encoding_option = partial(click.option, "--encoding", metavar="NAME", callback=read_by(_read_encoding))


@click.command("import")
@click.argument("file", type=click.File("rb"))
@click.option("--dry-run", is_flag=True, help="Write nothing. With --json, show the rows as they are read.")
@_tenant_option(help="The tenant of rows that name none; others are refused.")
@_encoding_option(help="If it is not UTF-8 or UTF-16.")
@storage_command
async def import_command(
    file: IO[bytes], dry_run: bool, tenant: str | None, encoding: str | None, as_json: bool
) -> None:
    """Create or replace schedules from CSV, JSON Lines or a JSON array.

    FILE may be - for standard input. A bad line is reported, and the others are still imported.
    """
    entries, report = read_entries(file, tenant=tenant, encoding=encoding), ImportReport()
    if dry_run and as_json:
        _print_as_read(entries, report)
    else:
        async with open_deployment() as deployment:
            try:
                with progress_bar("Checking" if dry_run else "Importing", file) as show:
                    async for result in import_entries(deployment, entries, dry_run=dry_run):
                        report.add(result)
                        show(report.rows)
            finally:
                report.print_summary(as_json=as_json, dry_run=dry_run)
    if report.counts["refused"]:
        raise click.exceptions.Exit(1)


@click.command("export")
@click.argument("file", default="-", type=click.Path(dir_okay=False, allow_dash=True))
@click.option(
    "--format", "kind", type=click.Choice(["csv", "jsonl"]), help="[default: by FILE's ending, or else csv]"
)
@_tenant_option(help="Only this tenant.  [default: all of them]")
@_encoding_option(default="utf-8", help="Use utf-8-sig for Excel.")
@storage_options
@asynchronous
async def export_command(file: str, kind: str | None, tenant: str | None, encoding: str) -> None:
    """Write schedules as CSV or JSON Lines, to FILE or to standard output."""
    as_jsonl = kind == "jsonl" if kind else file.lower().endswith(_JSONL_SUFFIXES)
    count = 0

    async def rows() -> AsyncIterator[Row]:
        nonlocal count
        with progress_bar("Exporting") as show:
            async for row in deployment.rows(deployment.schedules, Query(partition=tenant)):
                count += 1
                show(count)
                yield row

    async with open_accounts(tenant) as deployment:
        try:
            with _whole_output(encoding) if file == "-" else whole_file(Path(file), encoding) as out:
                await (write_jsonl if as_jsonl else write_csv)(rows(), out)
        except UnicodeEncodeError as error:
            text = values.shown(error.object[error.start : error.end])
            raise FileError(f"{text} cannot be written in {encoding}; use --format jsonl") from None
    output.note(f"Exported {counted(count, 'schedule')}.")


def _print_as_read(entries: Iterable[Entry | Fault], report: ImportReport) -> None:
    """One JSON list, a row to a line."""
    separator = "\n"
    click.echo("[", nl=False)
    try:
        for result in check_entries(entries, datetime.now(UTC)):
            report.add(result)
            if not isinstance(result, Fault):
                click.echo(separator + json.dumps(plain(preview(result.entry))), nl=False)
                separator = ",\n"
    finally:
        click.echo("\n]")


@contextmanager
def _whole_output(encoding: str) -> Iterator[IO[str]]:
    """Standard output gets all of the export or none, since it is often a file too."""
    with tempfile.TemporaryFile() as data, io.TextIOWrapper(data, encoding, newline="") as draft:
        yield draft
        draft.seek(0)
        if sys.stdout.isatty():
            for line in draft:
                click.echo(safe(line.rstrip("\r\n")))
        else:
            sys.stdout.buffer.writelines(data)
            sys.stdout.buffer.flush()
