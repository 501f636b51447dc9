"""A tenant moves from one Azurite to another under real nodes."""

import time
from dataclasses import replace
from datetime import timedelta
from itertools import pairwise

from tablecron.ledger import keys, kinds
from tablecron.ledger.codec import dump, load
from tablecron.model.layout import Layout
from tablecron_cli.azurite import Azurite
from tests.support.recording import RecordingSite

APP = """
from tests.support.recording import app, note

@app.task(lock="record")
def locked(ctx, until=None):
    note(ctx, str(ctx.lock_token), until=until)
"""
ODD_IDS = ("o'clock & 100%", "tick tock", "日報 (é), a+b=c")


def skip_the_wait_for_old_clients(site):
    ledger = site._tables.get_table_client(f"{site.namespace}Ledger")
    row = ledger.get_entity(keys.COMMON, kinds.LAYOUT.prefix)
    layout = load(Layout, row["Body"], "the layout")
    ledger.update_entity(row | {"Body": dump(replace(layout, accounts_from=layout.created_at))})


def test_a_running_tenant_moves_with_its_jobs_history_and_lock(azurite, namespace, tmp_path, monkeypatch):
    with Azurite() as second, RecordingSite(azurite, namespace, tmp_path) as site:
        monkeypatch.setenv("TABLECRON_CONNECTION_STRING_EU", second.connection_string)
        site.write_app(APP)
        site.run(
            "schedules",
            "create",
            "tick",
            "--tenant=acme",
            "--task=note",
            "--schedule=every 2 seconds",
            "--catch-up=all",
        )
        assert "TABLECRON_CONNECTION_STRING_EU" in site.run("accounts", "add", "eu", code=None).stderr
        site.environment["TABLECRON_CONNECTION_STRING_EU"] = second.connection_string
        site.run("accounts", "add", "eu")
        skip_the_wait_for_old_clients(site)
        site.start("serve")
        acme = site.client.for_tenant("acme")
        for id in ODD_IDS:
            acme.schedules.create(id, task="note", schedule="daily at 02:00", enabled=False)
        acme.enqueue("locked", {"until": "draining"}, id="job0")
        site.wait_until(lambda: site.starts("job0") and acme.history("tick").items)
        for number in range(1, 5):
            acme.enqueue("locked", id=f"job{number}")
        before = acme.history("tick").items

        mover = site.start("tenants", "move", "acme", "--to=eu")
        mover.wait_for_output("waiting for those that are running")
        ticks = site.wait_until(lambda: time.time() - site.starts("tick")[-1].at > 4 and site.starts("tick"))
        site.release("draining")
        assert mover.wait() == 0, mover.output

        site.wait_until(
            lambda: site.starts("tick")[-1].lateness < 2 and len(site.starts("tick")) > len(ticks) + 2
        )
        site.wait_until(lambda: all(acme.runs.get(f"job{n}").status == "succeeded" for n in range(5)))
        due = [start.scheduled_for for start in site.starts("tick")]
        assert {later - earlier for earlier, later in pairwise(due)} == {timedelta(seconds=2)}
        tokens = [int(start.label) for start in site.starts() if start.id != "tick"]
        assert len(tokens) == 5 and all(earlier < later for earlier, later in pairwise(tokens))
        assert acme.history("tick", limit=1000).items[-len(before) :] == before
        assert site.json("tenants", "show", "acme")["account"] == "eu" and site.row("tick", "acme") is None
        assert {one.id for one in acme.schedules.list()} == {"tick", *ODD_IDS}
        assert not list(site._tables.get_table_client(f"{site.namespace}Schedules").list_entities())
        assert "tick" in site.run("schedules", "export").stdout
