"""The public names that only a running deployment shows: JSON keys, metrics, routes and log keys.

Everything is read through the command line and HTTP, so any release can be asked. A new command that
takes `--json` needs a line in `JSON_COMMANDS`.
"""

import contextlib
import csv
import io
import json
import os
import re
import shlex
import uuid
from html.parser import HTMLParser
from http.client import HTTPConnection
from unittest import mock
from urllib.parse import urljoin, urlsplit

from azure.storage.queue import QueueClient
from prometheus_client.parser import text_string_to_metric_families

from tablecron_cli.azurite import Azurite
from tablecron_cli.main import run
from tests.support.processes import Site

# In the order in which they run, on the deployment that `_fill` makes.
JSON_COMMANDS = {
    "status": [""],
    "workers": [""],
    "leases": [""],
    "locks": [""],
    "queues": [""],
    "queues peek": [""],
    "queues poison": [""],
    "queues replay": ["--all"],
    "queues drop": ["--all --yes"],
    "doctor": [""],
    "next": ["daily"],
    "exec": ["parent", "chain"],
    "enqueue": ["succeed --id later --delay 1d"],
    "failures": [""],
    "history": ["chain"],
    "why": ["report", "failed"],
    "runs list": [""],
    "runs get": ["chain"],
    "runs show": ["chain"],
    "runs logs": ["failed"],
    "runs cancel": ["later", "--id unserved --yes"],
    "runs retry": ["failed", "--task nothing"],
    "runs dismiss": ["--task nothing"],
    "batches list": [""],
    "batches show": ["batch"],
    "batches cancel": ["batch"],
    "schedules create": ["new --task succeed --schedule daily --start-at 2020-01-01"],
    "schedules put": ["new --task succeed --schedule daily --start-at 2020-01-01"],
    "schedules update": ["new --jitter 1s"],
    "schedules show": ["new"],
    "schedules get": ["new"],
    "schedules list": [""],
    "schedules pause": ["new"],
    "schedules resume": ["new"],
    "schedules trigger": ["new"],
    "schedules backfill": ["new --start 2020-01-01 --end 2020-01-02"],
    "schedules delete": ["new"],
    "schedules import": ["rows.csv", "rows.csv --dry-run"],
    "apply": ["--config declared.toml"],
    "scale": [""],
    "leases break": ["--yes"],
    "tenants limit": ["nobody --concurrency 1"],
    "tenants show": ["nobody"],
    "tenants pause": ["nobody"],
    "tenants resume": ["nobody"],
    "pause": ["--task nothing"],
    "resume": ["--task nothing"],
    "tenants purge": ["nobody --yes"],
    "accounts": [""],
    "tenants move": ["nobody --to home"],
    "accounts add": ["second"],
}
# The keys inside these are the user's own.
_USERS_KEYS = ("args", "result", "columns", "queues", "by_queue", "by_tenant", "refused")
_SECOND = "TABLECRON_CONNECTION_STRING_SECOND"
_TOKEN = "a-token-for-the-dashboard"
_APP = """
    import logging
    from tablecron import App

    app = App()

    @app.task
    def succeed(ctx, seconds=0):
        logging.getLogger("own").info("working")
        ctx.sleep(seconds)

    @app.task(max_attempts=1)
    def fail():
        raise OSError("no route")

    @app.task(on_success="succeed")
    def parent(ctx):
        ctx.enqueue("succeed")

    app.pipeline("chain", {"succeed": []})
"""


def running_names(azurite, folder, listed):
    """A server does not list its routes, so this tries those in `listed` and those that pages link to."""
    namespace = f"t{uuid.uuid4().hex[:15]}"
    with Azurite() as second, Site(azurite, namespace, folder, TABLECRON_CLAIM_SECONDS=30) as site:
        site.environment[_SECOND] = second.connection_string
        site.write_app(_APP)
        node = site.start("serve", "--http-port=0")
        dashboard = site.start("dashboard", "--port=0", TABLECRON_DASHBOARD_TOKEN=_TOKEN)
        _fill(site, node)
        return {
            *_log_keys(node),
            *_node_routes(site, node),
            *_dashboard_routes(site, dashboard, listed),
            *_variables(site),
            *_exported_columns(site),
            *_json_keys(site),
        }


def _fill(site, node):
    """One of everything, so that no list in any command's output is empty."""
    client = site.client
    client.enqueue("succeed", id="unserved", queue="unserved")
    client.enqueue("succeed", {"seconds": 3600}, id="holder", lock="key")
    client.enqueue("fail", id="failed")
    client.enqueue("chain", id="chain")
    client.schedules.create("report", task="succeed", schedule="once", start_at="2999-01-01")
    client.schedules.create("skipping", task="succeed", schedule="every 1 second", args={"seconds": 3})
    client.for_tenant("acme").schedules.create("both", task="succeed", schedule="once", start_at="2999-01-01")
    client.for_tenant("acme").enqueue("succeed", id="both", delay="1d")
    with client.batches.open("batch", then="succeed") as batch:
        batch.enqueue("succeed", delay="1d")
    site.type_row("invalid", Task="succeed")
    with QueueClient.from_connection_string(
        site.connection_string, f"{site.namespace}-default-main"
    ) as queue:
        queue.send_message("junk")
    (site.folder / "rows.csv").write_text("RowKey,Task,Schedule\nimported,succeed,daily\n")
    (site.folder / "declared.toml").write_text('[schedules.declared]\ntask = "succeed"\nschedule = "daily"\n')

    def is_full():
        status = _json(site, "status")
        lists = status["nodes"], status["failures"]["items"], status["problems"]["items"]
        return all(lists) and status["backlog"]["oldest"] and _json(site, "locks")

    # Only the record of several skips in a row has this key.
    site.wait_until(lambda: any("through" in line for line in _log(node)))
    client.schedules.pause("skipping")
    site.wait_until(lambda: client.runs.get("chain").status == "succeeded")
    site.wait_until(lambda: _json(site, "queues", "poison") and is_full())


def _command(site, *args):
    """What a command prints on stdout and stderr. It runs in this process, which is far quicker."""
    kept = {name: value for name, value in os.environ.items() if not name.startswith("TABLECRON_")}
    storage = {"TABLECRON_CONNECTION_STRING": site.connection_string, "TABLECRON_NAMESPACE": site.namespace}
    storage[_SECOND] = site.environment[_SECOND]
    with (
        mock.patch.dict(os.environ, kept | storage, clear=True),
        mock.patch("tablecron.engine.controls.GOOD_FOR", 0),  # Or each pause would take seconds.
        contextlib.chdir(site.folder),
        contextlib.redirect_stdout(io.StringIO()) as out,
        contextlib.redirect_stderr(io.StringIO()) as err,
    ):
        run(args)
    return out.getvalue(), err.getvalue()


def _json(site, *args):
    if args[0] == "exec":  # It ends the process that it runs in.
        return site.json(*args)
    out, err = _command(site, *args, "--json")
    assert out, f"{args} printed no JSON: {err}"
    return json.loads(out)


def _json_keys(site):
    for command, uses in JSON_COMMANDS.items():
        for use in uses:
            printed = _json(site, *command.split(), *shlex.split(use))
            assert printed, f"`{command} {use}` printed no keys; give it something to show in `_fill`"
            yield from (f"json {command} {path}" for path in _paths(printed))


def _paths(value, path=""):
    if isinstance(value, list):
        for item in value:
            yield from _paths(item, f"{path}[]")
    elif isinstance(value, dict):
        for key, item in value.items():
            yield f"{path}.{key}"
            if key not in _USERS_KEYS:
                yield from _paths(item, f"{path}.{key}")


def _exported_columns(site):
    for name in ("export.csv", "export.jsonl"):
        _command(site, "schedules", "export", name)
    with (site.folder / "export.csv").open(encoding="utf-8-sig") as file:
        yield from (f"export csv {column}" for column in next(csv.reader(file)))
    for line in (site.folder / "export.jsonl").read_text(encoding="utf-8").splitlines():
        yield from (f"export jsonl {key}" for key in json.loads(line))


def _variables(site):
    """Those that belong to no setting or flag. A command shows that it reads one by refusing a bad value."""
    for name in ("TABLECRON_CONFIG", "TABLECRON_LOG_FORMAT", "TABLECRON_LOG_LEVEL"):
        err = site.run("exec", "succeed", code=None, **{name: "nonsense"}).stderr
        if name in err or "nonsense" in err:
            yield f"variable {name}"


def _log(node, logger="tablecron.history"):
    lines = [json.loads(line) for line in node.output.split("\n")[:-1] if line.startswith("{")]
    return [line for line in lines if line["logger"] == logger]


def _log_keys(node):
    yield from (f"log of history {key}" for line in _log(node) for key in line)
    yield from (f"log of a task {key}" for line in _log(node, "own") for key in line)


def _request(port, method, target, **headers):
    with contextlib.closing(HTTPConnection("127.0.0.1", port, timeout=60)) as connection:
        connection.request(method, target, headers=headers)
        response = connection.getresponse()
        return response.status, response.read().decode()


def _node_routes(site, node):
    port = int(site.wait_until(lambda: re.search(r"127\.0\.0\.1 port (\d+)", node.output))[1])
    for path in ("/healthz", "/readyz", "/metrics"):
        if _request(port, "GET", path)[0] != 404:
            yield f"route of a node GET {path}"
    # A node leaves out the backlog's metrics if storage is slow to answer, and tries again later.
    text = site.wait_until(lambda: "backlog" in (text := _request(port, "GET", "/metrics")[1]) and text)
    for family in text_string_to_metric_families(text):
        for sample in family.samples:
            if sample.name.startswith("tablecron_") and not sample.name.endswith("_created"):
                yield f"metric {sample.name} is a {family.type}"
                yield from (f"metric {sample.name} label {label}" for label in sample.labels)


class _Links(HTMLParser):
    """The method and path of each link and form of a page."""

    def __init__(self, path, page):
        super().__init__()
        self._path, self.found = path, set()
        self.feed(page)

    def handle_starttag(self, tag, attrs):
        attrs = dict(attrs)
        target = urlsplit(urljoin(self._path, attrs.get("href") or attrs.get("action") or ""))
        if tag in ("a", "form") and not target.netloc:
            self.found.add((attrs.get("method", "GET").upper(), target.path))


def _dashboard_routes(site, dashboard, listed):
    port = int(site.wait_until(lambda: re.search(r"http://127\.0\.0\.1:(\d+)", dashboard.output))[1])
    if _request(port, "GET", "/")[0] != 200:
        yield "variable TABLECRON_DASHBOARD_TOKEN"
    document = _request(port, "GET", "/api/v1/openapi.json", Authorization=f"Bearer {_TOKEN}")[1]
    for path, operations in json.loads(document)["paths"].items():
        yield from (f"route of the API {method.upper()} {path}" for method in operations)
    prefix, tried = "route of the dashboard ", set()
    routes = {("GET", "/")} | {tuple(line.split()[-2:]) for line in listed if line.startswith(prefix)}
    while untried := routes - tried:
        method, path = min(untried, key=lambda route: (route[1] == "/delete", route))
        tried.add((method, path))
        # A schedule and a job have this id, so only a missing route or parameter gives a 404.
        status, page = _request(port, method, f"{path}?tenant=acme&id=both", Authorization=f"Bearer {_TOKEN}")
        if status not in (404, 405):
            yield f"{prefix}{method} {path}"
            routes |= _Links(path, page).found
