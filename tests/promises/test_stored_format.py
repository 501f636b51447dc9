"""What a release stored opens whole in every later one, and its work goes on."""

import json
from datetime import timedelta

import pytest

from tablecron import aio
from tablecron.admin.leases import list_leases
from tablecron.admin.queues import list_poison
from tablecron.ledger import codec
from tablecron.ledger.kinds import KINDS
from tablecron.messaging import wake_messages
from tablecron.row import Row
from tests.promises import stored
from tests.promises.stored import CAUGHT_AT
from tests.support.pool import LEDGER, at, virtual

each_format = pytest.mark.parametrize(
    "path", sorted(stored.FOLDER.glob("format-*.jsonl")), ids=lambda p: p.stem
)


def test_this_versions_format_has_its_file():
    assert (stored.FOLDER / f"format-{codec.NEWEST_FORMAT}.jsonl").exists()


@pytest.mark.parametrize("path", stored.SAMPLES, ids=lambda path: path.stem)
def test_every_row_and_wake_message_is_read_with_nothing_dropped(path):
    items = stored.read(path)
    rows = [item for item in items if item.get("table") == LEDGER]
    assert rows
    for item in rows:
        (kind,) = [kind for kind in KINDS if item["key"].startswith(kind.prefix)]
        value = codec.from_row(kind.type, Row("", item["key"], item["columns"], "", CAUGHT_AT))
        body = "".join(text for name, text in item["columns"].items() if name.startswith("Body"))
        assert json.loads(codec.dump(value)) == json.loads(body)
    for item in items:
        is_wake = "queue" in item and not item["queue"].endswith("poison")
        for text in wake_messages.unbundle(item["text"]) if is_wake else ():
            message, written = wake_messages.decode(text), json.loads(text)
            assert json.loads(wake_messages.encode(message, written["format"])) == written


@each_format
@virtual
async def test_the_work_that_was_under_way_is_finished(pool, path):
    stored.add_tasks(pool)
    await stored.restore(pool, stored.read(path))
    client = aio.Client._over(pool.deployment)
    await pool.deployment.sync()
    assert [lease.holder for lease in await list_leases(pool.deployment)] == ["node1", "node1"]
    assert [message.text for message in await list_poison(pool.deployment)] == ["junk"]
    statuses = {schedule.id: schedule.status for schedule in await client.schedules.list()}
    assert statuses == {id: id for id in ("paused", "invalid", "retrying", "running")} | {
        "done": "finished",
        "pipeline": "running",
    } | ({} if path.stem == "format-1" else {"gave up": "paused", "replacing": "running"})
    pool.put("deleted", "once", StartAt="2027-03-01 07:00")
    pool.start().deployment.random.seed(1)  # Or it draws the very tokens of the node that was caught.
    await client.runs.retry("failed")
    await pool.until("08:10")

    def calls(id):
        return [call for call in pool.calls if id in (call.ctx.schedule_id, call.ctx.job_id)]

    assert not (calls("done") or calls("deleted") or calls("paused") or calls("invalid") or calls("polite1"))
    assert [call.ctx.scheduled_for.isoformat() for call in calls("berlin")] == ["2027-03-01T09:05:00+01:00"]
    assert [(c.ctx.attempt, c.args) for c in calls("retrying")] == [(2, {}), (1, {"result": {"rows": 7}})]
    assert [(c.ctx.scheduled_for.day, c.ctx.attempt) for c in calls("running")] == [(1, 2), (26, 1), (27, 1)]
    assert [c.ctx.task for c in calls("pipeline")] == ["slow", "flaky", "note"]
    assert [(c.ctx.attempt, c.args) for c in calls("failed")] == [(2, {"name": "café"})]
    assert [(c.args["n"], c.ctx.attempt) for c in calls("twice")] == [(1, 2), (2, 1)]
    assert min(c.ctx.lock_token for c in calls("twice") + calls("waiter")) > 1 and calls("waiter")
    assert [len(call.args["text"]) for call in calls("later")] == [5000]
    assert calls("polite2")[0].at >= at("08:01:02") + timedelta(minutes=1)
    assert not [state for state in pool.states() if state.run]
    assert [entry.outcome for entry in await client.history("failed")] == ["succeeded", "failed"]
