"""The checks behind `tablecron doctor`. `examine` runs them all, in order."""

import asyncio
from collections.abc import AsyncIterator, Awaitable
from dataclasses import replace

from tablecron.admin.doctor import basics, rights, rows
from tablecron.admin.doctor.finding import Finding
from tablecron.app import App
from tablecron.engine.deployment import Deployment
from tablecron.errors import StorageError

__all__ = ["Finding", "examine"]


async def examine(home: Deployment, app: App | None) -> AsyncIterator[Finding]:
    """Home first, and then each account that its layout lists."""
    async for finding in _examine(home, app):
        yield finding
    for name in home.layout.accounts:
        connection = await basics.check_account(home, name)
        if connection.result == "fault":
            yield replace(connection, account=name)
            continue
        async for finding in _examine(home.account(name), app):
            yield replace(finding, account=name)


async def _examine(deployment: Deployment, app: App | None) -> AsyncIterator[Finding]:
    """Stops after a fault that would make every later check fail too."""
    connection = await basics.check_connection(deployment)
    yield connection
    if connection.result == "fault":
        return
    yield basics.check_clock(deployment)
    allowed = await asyncio.gather(*(rights.check(deployment, service) for service in rights.SERVICES))
    for finding in allowed:
        yield finding
    if any(finding.result == "fault" for finding in allowed):
        return
    yield await rights.check(deployment, "values")
    checks = {
        "versioning": basics.check_versioning,
        "format": basics.check_format,
        "nodes": basics.check_nodes,
        "moves": basics.check_moves,
        "pauses": basics.check_pauses,
    }
    for name, check in checks.items():
        for finding in await _guarded(name, check(deployment)):
            yield finding
    for finding in await _guarded("rows", rows.check_rows(deployment, app)):
        yield finding


async def _guarded(name: str, check: Awaitable[list[Finding]]) -> list[Finding]:
    try:
        return await check
    except StorageError as error:
        return [Finding(name, "fault", f"Could not be checked: {error}", "Run this again.")]
