"""`schedules`, `enqueue`, `runs`, `history`, `locks` and `tenants`, on Azurite."""

import time
from datetime import UTC, datetime, timedelta

import pytest
from azure.data.tables import TableClient

from tablecron.model.options import COLUMN_OF
from tests.support.processes import Site

EVERY_COLUMN = {
    "task": "report",
    "schedule": "weekly on mon at 09:00",
    "timezone": "Europe/Berlin",
    "start_at": "2020-01-01T00:00:00",
    "end_at": "2099-01-01T00:00:00",
    "catch_up": "all",
    "expires_after": 60,
    "overlap": "skip",
    "jitter": 5,
    "queue": "mail",
    "max_attempts": 2,
    "timeout": "never",
    "lock": "one",
    "on_success": "cheer",
    "on_failure": "page",
    "on_failure_args": {"team": "ops"},
    "backoff": [60, 60],
    "pause_after": 3,
    "priority": "high",
}
DAILY = ("--task=report", "--schedule=daily")
APP = """
    import pathlib
    from tablecron import App, Fail

    app = App()

    @app.task
    def fragile(ctx):
        if not pathlib.Path("mended").exists():
            raise Fail("[bold]broke\\x1b[31m")
        return {"ok": True}

    @app.task
    def holder(ctx):
        ctx.sleep("10m")
"""


def test_every_column_has_a_flag_and_can_be_changed_or_cleared(cli):
    assert {*EVERY_COLUMN, "args", "enabled"} == COLUMN_OF.keys()
    typed = EVERY_COLUMN | {"backoff": "1m", "on_failure_args": '{"team": "ops"}'}
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in typed.items()]
    made = cli.json("schedules", "create", "r", *flags, "--args", '{"a": 1}', "--arg=b=x", "--disabled")
    assert {name: made[name] for name in EVERY_COLUMN} == EVERY_COLUMN
    assert (made["args"], made["status"]) == ({"a": 1, "b": "x"}, "paused")
    assert "already has" in cli.refuses("schedules", "create", "r", *DAILY)

    changed = cli.json("schedules", "update", "r", "--jitter=", "--arg=b=y", "--etag", made["etag"])
    assert (changed["jitter"], changed["args"], changed["queue"]) == (0, {"a": 1, "b": "y"}, "mail")
    cli.refuses("schedules", "delete", "r", "--etag", made["etag"])
    assert cli.json("schedules", "resume", "r")["status"] == "scheduled"
    assert " 09:00:00+0" in cli("schedules", "show", "r").out
    assert cli.json("schedules", "pause", "r")["status"] == "paused"
    assert cli.json("schedules", "put", "r", *DAILY)["queue"] == "default"
    cli("schedules", "delete", "r")
    assert "no schedule" in cli.refuses("schedules", "get", "r")


def test_lists_keep_to_a_tenant_and_say_when_they_are_cut_short(cli, azurite, namespace, tmp_path):
    for tenant, id in [("acme", "a"), ("acme", "b"), ("other", "c")]:
        cli("schedules", "create", id, *DAILY, "--tenant", tenant)
    with Site(azurite, namespace, tmp_path) as site:
        site.type_row("bad", "other", Task="report", Schedule="dayly")

    def ids(*flags):
        return [one["id"] for one in cli.json("schedules", "list", *flags)]

    assert (ids(), ids("--tenant=acme"), ids("--all-tenants")) == ([], ["a", "b"], ["a", "b", "bad", "c"])
    assert ids("--all-tenants", "--status=invalid") == ["bad"]
    assert ids("--all-tenants", "--search= OTH ba") == ["bad"] and ids("--tenant=acme", "--search=B") == ["b"]
    assert "Problem with other/bad" in cli("schedules", "list", "--tenant=other").out
    assert "invalid" in cli("schedules", "show", "bad", "--tenant=other").out
    assert "--limit 0" in cli("schedules", "list", "--tenant=acme", "--limit=1").err
    assert cli("schedules", "list", "--tenant=acme", "--limit=2").err == ""


def test_runs_are_made_listed_and_cancelled_singly_or_by_filter(cli):
    cli("schedules", "create", "r", *DAILY)
    day = f"{datetime.now(UTC) - timedelta(days=3):%Y-%m-%d}"
    triggered = cli.json("schedules", "trigger", "r")["run_id"]
    filled = cli.json("schedules", "backfill", "r", "--start", day, "--end", day)["run_id"]
    job = cli.json("enqueue", "crawl", "--id=match", "--arg=n=1", "--delay=1h")
    assert cli.json("enqueue", "crawl", "--id=match") == {**job, "created": False}
    cli("enqueue", "crawl", "--id=match", "--on-duplicate=run_after")
    assert cli.json("runs", "get", job["run_id"])["args"] == {"n": 1}

    assert "pass --yes" in cli("runs", "cancel", "--task=crawl", code=1).err
    assert cli.json("runs", "cancel", "--task=crawl", "--yes") == {"count": 2, "refused": {}}
    assert {run["run_id"] for run in cli.json("runs", "list")} == {triggered, filled}
    assert cli.json("runs", "cancel", triggered)["status"] == "cancelled"
    assert len(cli.json("runs", "list", "--status=cancelled")) == 3


def test_a_purge_needs_a_yes_and_keeps_to_its_tenant(cli):
    for tenant in ("acme", "other"):
        cli("schedules", "create", "r", *DAILY, "--tenant", tenant)
    cli("tenants", "purge", "acme", input="n\n", code=1)
    cli("tenants", "purge", "acme", code=1)
    assert len(cli.json("schedules", "list", "--all-tenants")) == 2
    cli("tenants", "purge", "acme", input="y\n")
    assert [one["tenant"] for one in cli.json("schedules", "list", "--all-tenants")] == ["other"]


@pytest.fixture
def site(cli, azurite, namespace, tmp_path):
    with Site(azurite, namespace, tmp_path) as site:
        site.write_app(APP)
        yield site


def test_failures_are_shown_and_retried_and_a_dead_holders_lock_is_not_shown(cli, site, monkeypatch):
    worker = site.start("worker")
    run_id, *_ = [cli.json("enqueue", "fragile", "--id", id)["run_id"] for id in "abc"]
    site.wait_until(lambda: len(cli.json("runs", "list", "--status=failed")) == 3)
    monkeypatch.setenv("COLUMNS", "80")
    for args in (["runs", "list", "--status=failed"], ["history", "a"], ["history"], ["runs", "get", "a"]):
        printed = cli(*args).out
        assert r"[bold]broke\x1b" in printed
        assert "get" in args or max(map(len, printed.splitlines())) <= 80

    for args in (["retry", "--all"], ["list", "--status=failed"]):
        assert "'default' (3)" in cli("runs", *args, "--tenant=acme").err
    assert not cli("runs", "retry", "--task=hello", "--tenant=acme").err

    for id in "xy":
        cli("enqueue", "fragile", "--id", id, "--tenant=big")
    site.wait_until(lambda: len(cli.json("runs", "list", "--status=failed", "--all-tenants")) == 5)
    [group] = cli.json("failures", "--error=BROKE")
    assert group["by_tenant"] == {"default": 3, "big": 2} and group["id"] in cli("failures").out
    assert {one["tenant"] for one in cli.json("history", "--all-tenants")} == {"default", "big"}
    assert cli.json("runs", "retry", "--all-tenants", "--error=else") == {"count": 0, "refused": {}}
    assert "--yes" in cli("runs", "dismiss", "--all-tenants", code=1).err
    for args in (["a", "--all-tenants"], ["--error="], ["--tenant=big", "--all-tenants"], []):
        cli("runs", "dismiss", "--yes", *args, code=2)
    assert cli.json("runs", "dismiss", "x", "--tenant=big")["count"] == 1
    assert "not on the list" in cli("runs", "dismiss", "x", "--tenant=big", code=1).err
    assert cli.json("runs", "dismiss", "--group", group["id"], "--tenant=big", "--yes")["count"] == 1

    (site.folder / "mended").touch()
    assert cli.json("runs", "retry", "a")["run_id"] == run_id
    assert cli.json("runs", "retry", "--task=fragile") == {"count": 2, "refused": {}}
    site.wait_until(lambda: len(cli.json("runs", "list", "--status=succeeded")) == 3)
    history = [(one["run_id"], one["attempt"], one["outcome"]) for one in cli.json("history", "a")]
    assert history == [(run_id, 2, "succeeded"), (run_id, 1, "failed")]

    holder = cli.json("enqueue", "holder", "--lock=record", "--tenant=acme")["run_id"]
    site.wait_until(lambda: cli.json("locks"))
    cli("enqueue", "holder", "--lock=record", "--tenant=acme")
    (lock,) = site.wait_until(lambda: [lock for lock in cli.json("locks") if lock["waiters"]])
    assert (lock["name"], lock["tenant"], lock["run_id"], lock["token"]) == ("record", "acme", holder, 1)
    assert holder in cli("locks").out
    assert cli.json("locks", "--tenant=other") == []
    worker.kill()
    site.wait_until(lambda: cli.json("locks") == [])
    time.sleep(2)  # Each command reads the service's clock anew, to within a second.
    assert cli.json("runs", "get", holder, "--tenant=acme")["lost"]
    for args in (["get", holder], ["list"]):
        assert " lost" in cli("runs", *args, "--tenant=acme").out


def test_one_argument_does_not_replace_stored_ones_that_cannot_be_read(cli, site):
    cli("schedules", "create", "r", "--task=hello", "--schedule=daily")
    typed = '{"name": "Ada",}'
    with TableClient.from_connection_string(site.connection_string, f"{site.namespace}Schedules") as table:
        table.update_entity({"PartitionKey": "default", "RowKey": "r", "Args": typed})
    assert "--args" in cli.refuses("schedules", "update", "r", "--arg=n=1")
    assert site.row("r")["Args"] == typed
    assert cli.json("schedules", "update", "r", "--args={}", "--arg=n=1")["args"] == {"n": 1}
