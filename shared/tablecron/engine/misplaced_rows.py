"""A row that was typed into the wrong account has no state, so it says by itself where its tenant lives."""

from contextlib import suppress
from functools import partial

from tablecron.engine.deployment import Deployment
from tablecron.engine.transactions import misplaced
from tablecron.ledger import keys
from tablecron.model.ids import Key
from tablecron.model.indexes import Problem
from tablecron.row import Row
from tablecron.storage.base import Stale, Write

_MISPLACED = "Its tenant lives in the account"


def says_misplaced(row: Row) -> bool:
    return str(row.columns.get("Problem")).startswith(_MISPLACED)


async def show_if_misplaced(deployment: Deployment, key: Key) -> bool:
    """For a schedule with no state: keep its Problem, and the index of problems, true."""
    if not deployment.layout.has_others:
        return False
    row = await deployment.retry(partial(deployment.schedules.get, key.tenant, key.id))
    account = await misplaced(deployment, key) if row else None
    indexed = Write("delete", keys.problem(key))
    if row and account:
        problem = f"{_MISPLACED} {account}, so this row does not run; put it into that account's table."
        if row.columns.get("Problem") == problem:
            return True
        indexed = Write("upsert", indexed.key, deployment.ledger.encode(Problem(key, problem)))
    with suppress(Stale):
        await deployment.ledger.table.write(keys.partition_of(key), [indexed])
        if row and account:
            write = Write("merge", key.id, {"Status": "invalid", "Problem": problem}, row.etag)
            await deployment.schedules.write(key.tenant, [write])
    return account is not None
