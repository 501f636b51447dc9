"""`tablecron doctor`."""

import logging
from collections.abc import Callable

import click

from tablecron.admin.doctor import Finding, examine
from tablecron.app import App
from tablecron.errors import ConfigError
from tablecron.loading import load_app
from tablecron.settings import Settings
from tablecron.text import counted, safe
from tablecron_cli import output
from tablecron_cli.options import (
    app_option,
    asynchronous,
    json_option,
    open_deployment,
    storage_options,
    storage_settings,
)

_STYLES = {"ok": "", "warning": "yellow", "fault": "red"}


@click.command("doctor")
@app_option
@json_option
@storage_options
def command(as_json: bool) -> None:
    """Check the connection, rights, clock, stored format and rows, and say how to mend each fault.

    Tasks are checked against --app, or else against the live workers. Exits with 1 on a fault.
    """
    settings = storage_settings()
    # The findings say what these would log.
    for name in ("tablecron.clock", "tablecron.ledger"):
        logging.getLogger(name).addHandler(logging.NullHandler())
    findings: list[Finding] = []

    def report(finding: Finding) -> None:
        is_next_account = findings and findings[-1].account != finding.account
        findings.append(finding)
        if not as_json:
            if is_next_account:
                output.say(f"\nThe account {finding.account}", style="bold")
            _print(finding)

    try:
        app = load_app(settings) if settings.app else None
    except ConfigError as error:
        app = None
        report(Finding("app", "fault", str(error), "Correct --app or TABLECRON_APP, or mend the app."))
    _examine(settings, app, report)
    if as_json:
        output.print_json(findings)
    if faults := sum(finding.result == "fault" for finding in findings):
        raise click.ClickException(f"found {counted(faults, 'fault')}")


@asynchronous
async def _examine(settings: Settings, app: App | None, report: Callable[[Finding], None]) -> None:
    async with open_deployment(settings, sync=False) as deployment:
        async for finding in examine(deployment, app):
            report(finding)


def _print(finding: Finding) -> None:
    line = f"{finding.result:<8} {finding.check:<11} {safe(finding.detail)}"
    output.say(line, style=_STYLES[finding.result])
    if finding.remedy:
        output.say(f"{'':<21}{finding.remedy}")
