"""Reads many states of one partition by the page, which saves a request for each."""

from collections.abc import Sequence
from functools import partial

from tablecron.engine.deployment import Deployment
from tablecron.ledger import keys
from tablecron.ledger.table import readable
from tablecron.model.ids import Key
from tablecron.model.states import State
from tablecron.storage.base import MAX_PAGE, Query
from tablecron.transitions.transaction import LedgerEntry


async def scan_states(
    deployment: Deployment, wanted: Sequence[Key], *, one_in: int, page_size: int = MAX_PAGE
) -> tuple[dict[Key, LedgerEntry], int]:
    """Those found while one row in `one_in` is wanted, and the rows scanned. The caller reads the others."""
    left, found, scanned = {keys.state(key) for key in wanted}, dict[Key, LedgerEntry](), 0
    while len(left) > 1:
        query = Query(keys.partition_of(wanted[0]), key_from=min(left), key_before=f"{max(left)}!")
        limit = min(one_in * len(left), page_size)
        page = await deployment.retry(partial(deployment.ledger.table.page, query, limit=limit))
        scanned += len(page.rows)
        hits = [row for row in page.rows if row.key in left]
        for row in hits:
            # `Ledger.entry` has to see a newer format, since that is how it learns of an upgrade.
            if row.columns.get("Format") == deployment.layout.format and (state := readable(State, row)):
                found[state.key] = LedgerEntry(state, row.etag, row.timestamp)
        if page.token is None or len(hits) * one_in <= len(page.rows):
            break
        left = {key for key in left if key > page.rows[-1].key}
    return found, scanned
