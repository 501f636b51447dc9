"""What a page costs with 100,000 schedules."""

import asyncio
import html
import re
from dataclasses import replace
from datetime import timedelta
from random import Random

from tablecron.ledger import keys, kinds
from tablecron.ledger.codec import from_row, to_columns
from tablecron.model.ids import Key
from tablecron.model.layout import PARTITIONS
from tablecron.model.locks import Lock, LockName, Waiter
from tablecron.storage.base import MAX_WRITES, Write
from tablecron_web import Access
from tests.dashboard import story
from tests.dashboard.mounting import visitor
from tests.dashboard.test_pages import LISTS
from tests.support.pool import LEDGER, SCHEDULES

MANY = 100_000
MOST_REQUESTS = 100
MOST_ROWS = 8_000
OPERATOR = Access(all_tenants=True)
PAGES = [
    *LISTS,
    "/?range=day",
    "/runs?when=later",
    "/schedules?tenant=acme",
    "/failures?tenant=acme",
    "/failures?error=declined",
    "/failures?error=nothing",
    "/tenant?tenant=acme",
    "/batch?tenant=acme&id=site-a",
    "/run?tenant=default&id=match-1234",
    "/run?tenant=acme&id=order-77",
    "/schedule?tenant=acme&id=sync-crm",
    "/why?tenant=acme&id=sync-crm",
    "/why?tenant=acme&id=sync-crm&at=2027-03-01",
    "/run?tenant=acme&id=rebuild",
    "/queues?name=default",
]
SEARCHES = ["/find?tenant=acme&id=missing", "/find?id=missing", "/find?tenant=+acm&id=+s1+", "/find?id=999"]
TENANTS_PAGES = ["/schedules", "/runs", "/failures", "/schedule?id=s1", "/find?id=missing", "/find?id=s"]


def write_all(account, table, partition, keys, columns):
    for start in range(0, len(keys), MAX_WRITES):
        account.write(
            table, partition, [Write("upsert", key, columns) for key in keys[start : start + MAX_WRITES]]
        )


def crowd(account):
    """Copies of real rows under new keys. One tenant has most; half are overdue, and a tenth have failed."""
    row = {
        "Task": "note",
        "Schedule": "daily",
        "LastOutcome": "failed",
    }  # So each that is listed costs a read.
    write_all(account, SCHEDULES, "acme", [f"s{number}" for number in range(MANY - 1000)], row)
    for number in range(1000):
        write_all(account, SCHEDULES, f"tenant{number}", ["s"], row)
    real = {row.key[0]: row.columns for row in account.rows(LEDGER)}
    now, own = account.now(), kinds.STATES.of("acme")[1:]
    wakes = [keys.due_at(now + timedelta(hours=hours)) for hours in (-1, 1)]
    for partition in PARTITIONS:
        groups = [f"{own}{partition}{number:019x}" for number in range(MANY // len(PARTITIONS))]
        for kind, names in {
            "s": [f"s{group}.schedule" for group in groups],
            "h": [f"h{group}.{keys.age(now)}.0" for group in groups[::2]],
            "d": [f"{wakes[index % 2]}{group}.schedule.1" for index, group in enumerate(groups)],
            "i": [f"i{group}" for group in groups[::10]],
            "f": [f"f{group}-0" for group in groups[::10]],
            "g": [f"g.{keys.age(now)}{group}-0" for group in groups[::10]],
        }.items():
            write_all(account, LEDGER, partition, names, real[kind])


def crowd_locks(account):
    """Copies of a held lock, some with many waiters. The oldest holders are dead."""
    real = next(from_row(Lock, row) for row in account.rows(LEDGER) if row.columns.get("Held"))
    [permit] = real.permits
    dead = replace(permit, claim="gone", since=permit.since - timedelta(hours=1))
    for number in range(2000):
        lock = Lock(LockName(f"lock{number}", "acme"), 1, (permit if number >= 20 else dead,), contended=True)
        partition, key = keys.lock(lock.name)
        write_all(account, LEDGER, partition, [key], to_columns(lock, 1, Held="1"))
        if number < 100:
            for waiter in (Waiter(Key("acme", f"{number}-{n}"), permit.since) for n in range(200)):
                write_all(account, LEDGER, partition, [keys.waiter(lock.name, waiter)], to_columns(waiter, 1))


def crowd_batches(account):
    """Copies of the one batch, and 32,000 more members of it, a quarter of them failed."""
    [listed], [member, *_] = (
        [row for row in account.rows(LEDGER) if row.key.startswith(kind)] for kind in ("b.", "bm.")
    )
    random = Random(1)
    for partition in PARTITIONS:
        names = [f"{member.key[:-20]}{partition}{random.getrandbits(76):019x}" for _ in range(2000)]
        write_all(account, LEDGER, partition, names[:500], {**member.columns, "Status": "failed"})
        write_all(account, LEDGER, partition, names[500:], {**member.columns, "Status": "succeeded"})
        write_all(
            account, LEDGER, partition, [listed.key[:-20] + name[-20:] for name in names[:10]], listed.columns
        )


async def test_every_page_makes_few_requests_and_scans_little():
    account = await asyncio.to_thread(story.told, 2, story.eventful, claim_seconds=900)
    crowd_locks(account)
    crowd_batches(account)
    crowd(account)

    async def get(path, access=OPERATOR, most_rows=MOST_ROWS):
        """With a new client, whose first request also reads the clock and the layout."""
        account.requests.clear()
        account.entities.clear()
        async with visitor(story.reopened(account), access) as client:
            response = await client.get(path)
        cost = account.requests.total(), account.entities["table"]
        assert response.status_code == 200, path
        assert cost[0] <= MOST_REQUESTS and cost[1] <= most_rows, (path, cost)
        return response.text

    def onwards(page, pattern=r'stopped early[^<]*<a class="button"[^>]* href="\.([^"]*)">Go on'):
        return html.unescape(re.search(pattern, page)[1])

    pages = {path: await get(path, most_rows=20_000 if "site-a" in path else MOST_ROWS) for path in PAGES}
    for path in ("/failures", "/locks", "/waiting"):
        assert await get(onwards(pages[path])) != pages[path]
    assert "stopped early" in pages["/"]
    line = await get(onwards(pages["/locks"], r'href="\.(/lock\?[^"]*)"'))
    assert "Held by" in line
    for path in ("/batches", "/batch?tenant=acme&id=site-a"):
        total, failed = re.search(
            r"about [\d,]+ of ([\d,]+) ended, <[^>]*>([\d,]+) failed", pages[path]
        ).groups()
        assert 30_000 < int(total.replace(",", "")) < 34_000 and 7_000 < int(failed.replace(",", "")) < 9_000
    for path in SEARCHES:
        assert onwards(await get(path, most_rows=MANY))
    for path in TENANTS_PAGES:
        await get(path, Access(tenant="acme"), most_rows=2 * MANY)
    first = await get("/find?id=TENANT999", most_rows=MANY)
    assert "Nothing so far" in first and "tenant=tenant999" in await get(onwards(first), most_rows=MANY)
