"""Each cause that `why` names is brought about on real nodes, and its answer read."""

import asyncio
from dataclasses import replace
from datetime import timedelta

import pytest

from tablecron import Fail, NotFound, ScheduleError, Skip, aio
from tablecron.admin.why import explain
from tablecron.ledger import keys
from tablecron.ledger.codec import to_columns
from tablecron.model.history import HistoryRecord
from tablecron.model.ids import Key, occurrence_id
from tablecron.storage.base import Write
from tablecron_cli.commands.status import print_status
from tablecron_worker.runners.base import RunnerFailed
from tests.support.clients import client_of
from tests.support.pool import LEDGER, at, virtual

DAILY = "daily at 08:01"


async def says(pool, id, time, cause, *words, tenant="default", **options):
    [answer] = (await explain(pool.deployment, tenant, id, time, **options)).answers
    text = " ".join([answer.text, *answer.notes])
    assert answer.cause == cause, text
    for word in words:
        assert word in text
    return answer


async def running(pool, schedule=DAILY, until="08:00:20", **columns):
    pool.put("report", schedule, **columns)
    node = pool.start()
    await pool.until(until)
    return node


@virtual
async def test_it_ran_and_the_time_is_read_in_its_zone(pool):
    await running(pool, "daily at 09:01", "08:02", Timezone="Europe/Berlin")
    for time in ("09:01", "2027-03-01", "2027-03-01T08:01Z", None):
        answer = await says(pool, "report", time, "ran", "on time", "09:01:00+01:00", "attempt 1", "node1")
        assert (answer.scheduled_for, answer.run_id) == (at("08:01"), pool.calls[0].ctx.run_id)


@virtual
async def test_no_worker_and_then_it_ran_late(pool):
    pool.put("report", DAILY)
    pool.start("scheduler")
    await pool.until("08:04")
    await says(pool, "report", None, "no_worker", "queue default", "due for 3m")
    pool.start("worker")
    await pool.until("08:04:10")
    await says(pool, "report", None, "ran", "3m late")


@virtual
async def test_jitter_is_not_lateness(pool):
    await running(pool, until="08:01:00.5", Jitter="10m")
    await says(pool, "report", None, "ahead", "Jitter")
    await pool.until("08:12")
    assert pool.calls[0].at > at("08:01:10")
    await says(pool, "report", None, "ran", "on time", "Jitter")


@virtual
async def test_retrying_and_then_failed(pool):
    @pool.app.task(max_attempts=2)
    async def flaky():
        raise OSError("no route")

    await running(pool, until="08:01:03", Task="flaky")
    await says(pool, "report", None, "retrying", "attempt 2 is next", "Attempt 1 failed", "no route")
    job = await pool.enqueue("flaky", id="job", tenant="big co")
    await pool.until("08:02")
    await says(pool, "report", None, "failed", "on attempt 2: OSError: no route", "runs retry")
    await says(pool, "job", None, "failed", f"retry {job.run_id} --tenant 'big co'", tenant="big co")


@virtual
async def test_running_and_then_lost(pool):
    node = await running(pool, until="08:01:20.5", Args='{"takes": 600}')
    await says(pool, "report", None, "running", "node1", "attempt 1", "20s")
    node.kill()
    await pool.until("08:04")
    await says(pool, "report", None, "lost", "node1", "No live worker", "no leader")


@virtual
async def test_paused_then_and_not_now(pool):
    await running(pool, "every minute")
    pool.edit("report", Enabled=False)
    await pool.until("08:02:30")
    await says(pool, "report", None, "paused", "from 2027-03-01 08:00:20Z, and still is")
    pool.edit("report", Enabled=True)
    await pool.until("08:03:30")
    await says(pool, "report", "08:01", "paused", "until 2027-03-01 08:02:30Z")
    await says(pool, "report", None, "ran")


@virtual
async def test_a_pause_that_no_node_has_seen(pool):
    await (await running(pool)).stop()
    pool.edit("report", Enabled=False)
    await pool.until("08:02")
    await says(pool, "report", "08:01", "paused")


@virtual
async def test_edited_away_or_in_too_late(pool):
    await running(pool)
    pool.edit("report", Schedule="weekly on tue at 08:01")
    await pool.until("08:03")
    for time in ("08:01", "2027-03-01"):
        await says(pool, "report", time, "edited", "changed at 2027-03-01 08:00:20Z", "Tuesday")
    pool.edit("report", Schedule="daily at 08:02")
    await pool.until("08:04")
    await says(pool, "report", "08:02", "edited", "only got this timing at 2027-03-01 08:03:00Z")


@virtual
async def test_deleted(pool):
    await running(pool, "every minute")
    pool.delete("report")
    await pool.until("08:03:30")
    for time in ("08:01", "08:03", None):
        await says(pool, "report", time, "deleted", "deleted")


async def created_again(pool, first, second):
    await running(pool, first, "08:03:10")
    await client_of(pool).schedules.delete("report")
    await pool.until("08:04:20")
    pool.put("report", second)
    await pool.until("08:06")


@virtual
async def test_a_time_before_the_first_creation_of_a_schedule_that_was_created_again(pool):
    await created_again(pool, DAILY, "every minute")
    await says(pool, "report", "07:58", "not_created_yet", "first seen at 2027-03-01 08:00:00Z")
    await says(pool, "report", "08:01", "ran")


@virtual
async def test_a_rule_that_counts_from_the_creation_counts_from_the_one_of_its_own_time(pool):
    schedules, rule = client_of(pool).schedules, "FREQ=DAILY;INTERVAL=3;BYHOUR=7"
    await schedules.create("report", task="note", schedule=rule)
    pool.skip_to(at("08:00") + timedelta(days=1))
    await schedules.delete("report")
    await schedules.create("report", task="note", schedule=rule)
    await says(pool, "report", "2027-03-02 06:00", "not_an_occurrence", "2027-03-04 07:00:00Z after it")


@virtual
async def test_a_schedule_is_not_called_new_when_its_earlier_life_may_have_been_pruned(pool):
    await created_again(pool, "every minute", "every minute")
    for row in pool.ledger("h."):
        pool.account.write(LEDGER, row.partition, [Write("delete", row.key)])
    await says(pool, "report", "08:01", "too_old", retention=60)


@virtual
async def test_invalid_since_an_edit_or_from_the_start(pool):
    pool.put("typo", "dayly")
    await running(pool)
    pool.edit("report", Timezone="Mars/Olympus")
    await pool.until("08:02")
    await says(pool, "report", None, "invalid", "Mars/Olympus")
    pool.edit("report", Timezone="UTC")
    await pool.until("08:03")
    await says(pool, "report", "08:01", "invalid", "Mars/Olympus", "until 2027-03-01 08:02:00Z")
    for time in (None, "08:01", "2027-03-01"):
        await says(pool, "typo", time, "invalid", "dayly")


@virtual
async def test_expired_and_missed(pool):
    pool.put("tick", "every minute")
    await (await running(pool, ExpiresAfter="1m")).stop()
    await pool.enqueue(id="job", expires_after="1m")
    await pool.until("08:05:10")
    pool.start()
    await pool.until("08:05:30")
    await says(pool, "report", None, "expired", "ExpiresAfter")
    await says(pool, "job", None, "expired", "expires_after")
    for time in ("08:01", "08:03", "08:04"):
        await says(pool, "tick", time, "skipped", "CatchUp", "08:01:00Z to 2027-03-01 08:04:00Z")
    await says(pool, "tick", "08:03:30", "not_an_occurrence")


@pytest.mark.parametrize(("error", "cause"), [(Skip("a holiday"), "skipped"), (Fail("a holiday"), "failed")])
@virtual
async def test_the_task_says_why(pool, error, cause):
    @pool.app.task
    async def picky():
        raise error

    await running(pool, until="08:02", Task="picky")
    await says(pool, "report", None, cause, "a holiday")


@virtual
async def test_a_job_that_is_ahead_and_then_cancelled(pool):
    job = await pool.enqueue(id="mail/7", delay="1h", tenant="acme")
    await says(pool, "mail/7", None, "ahead", "09:00:00Z", "No live worker", tenant="acme")
    await client_of(pool).for_tenant("acme").runs.cancel(job.run_id)
    for time in (None, "2027-03-01", "09:00"):
        await says(pool, "mail/7", time, "cancelled", "on request", tenant="acme")
    await says(pool, "mail/7", "2027-04-01", "not_an_occurrence", "2027-03-01 09:00:00Z", tenant="acme")
    with pytest.raises(NotFound, match="another tenant"):
        await explain(pool.deployment, "default", "mail/7")


@pytest.mark.parametrize(("had_a_life_before", "cause"), [(False, "not_created_yet"), (True, "unknown")])
@virtual
async def test_a_history_too_long_to_read_hides_no_earlier_life(pool, monkeypatch, had_a_life_before, cause):
    pool.start()
    if had_a_life_before:
        await pool.client.schedules.create("report", task="note", schedule="daily at 23:00")
        await pool.client.schedules.delete("report")
    await pool.until("08:01")
    await pool.client.schedules.create("report", task="note", schedule="every 2 seconds")
    await pool.until("08:03")
    monkeypatch.setattr(pool.account._table(LEDGER), "_max_scan", 1)
    await says(pool, "report", "08:00:30", cause)


@virtual
async def test_times_that_have_no_run(pool):
    pool.put("weekly", "weekly on wed at 09:00")
    await running(pool)
    await says(pool, "report", "2027-02-28 08:01", "not_created_yet", "2027-03-01 08:00:00Z")
    await says(
        pool, "report", "12:00", "not_an_occurrence", "03-01 08:01:00Z before", "03-02 08:01:00Z after"
    )
    await says(pool, "weekly", "2027-03-02", "not_an_occurrence", "that day", "2027-03-03 09:00:00Z after")
    await says(pool, "report", None, "ahead", "in 39s")
    await says(pool, "report", "2027-03-05", "ahead", "2027-03-05 08:01:00Z")
    for bad in ("someday", "0001-01-01", "9999-12-31"):
        with pytest.raises(ScheduleError, match=r"^at: "):
            await explain(pool.deployment, "default", "report", bad)


@virtual
async def test_older_than_the_history(pool):
    pool.put("report", DAILY)
    pool.start(history_retention="1m")
    await pool.enqueue(id="job")
    await pool.until("08:04")
    assert len(pool.calls) == 2 and not pool.history()
    await says(pool, "report", "08:01", "too_old", "kept for 1m", retention=60)
    await says(pool, "report", None, "too_old")
    await says(pool, "job", None, "too_old")


@pytest.mark.parametrize(
    ("options", "cause", "words"),
    [
        ({"lock": "match"}, "lock", ["lock 'match'", "Held by 'first'", "node1"]),
        ({"lock": "match", "lock_scope": "global"}, "lock", ["Held by 'first'"]),
        ({"concurrency": 1}, "limit", ["concurrency limit", "Held by 'first'"]),
        ({"rate": "1/h"}, "limit", ["rate limit", "again by 2027-03-01 08:06:0"]),
    ],
)
@virtual
async def test_it_waits_for_a_lock_or_a_limit(pool, options, cause, words):
    @pool.app.task(**options)
    async def crawl():
        await asyncio.sleep(600)

    await pool.enqueue("crawl", id="first")
    await running(pool, until="08:01:05", Task="crawl")
    await says(pool, "report", None, cause, *words)


@virtual
async def test_it_waits_its_turn_and_then_says_what_made_it_late(pool):
    await running(pool, "every minute", "08:02:10", Args='{"takes": 90}')
    await says(pool, "report", None, "turn", "the run for 2027-03-01 08:01:00Z", "running on node1")
    await pool.until("08:04:10")
    await says(
        pool, "report", "08:02", "ran", "took 1m 30s", "30s late", "went on until 2027-03-01 08:02:30Z"
    )


@virtual
async def test_a_duplicate_job_waits_its_turn(pool):
    pool.start()
    await pool.enqueue(args={"takes": 60}, id="job")
    await pool.until("08:00:10")
    await pool.enqueue(id="job", on_duplicate="run_after")
    await says(pool, "job", None, "running")
    await says(pool, "job", "08:00:10", "turn", "the same id")


@virtual
async def test_a_backlog(pool):
    pool.put("report", DAILY)
    pool.start(concurrency=1)
    await pool.enqueue(args={"takes": 600})
    await pool.until("08:03")
    await says(pool, "report", None, "backlog", "queue default", "slots: 1")


@virtual
async def test_an_unknown_task_and_an_unserved_queue(pool):
    pool.put("heavy", DAILY, Queue="gpu")
    await running(pool, Task="notes")
    await says(pool, "report", None, "ahead", "knows the task 'notes'")
    await pool.until("08:01:30")
    await says(pool, "report", None, "unknown_task", "'notes'", "did you mean")
    await says(pool, "heavy", None, "no_worker", "--queue gpu")


@virtual
async def test_no_leader_to_queue_a_run_or_to_read_a_row(pool):
    await (await running(pool, "daily at 08:10")).stop()
    pool.put("new", DAILY)
    pool.put("overdue", "once", StartAt="2027-01-01 00:00")
    pool.start("worker")
    await pool.until("08:11")
    await says(pool, "report", None, "no_leader", "tablecron scheduler", "due for 1m")
    await says(pool, "new", None, "no_leader", "No node has read the row")
    await says(pool, "overdue", None, "no_leader")


@virtual
async def test_a_lost_wake_message(pool):
    await running(pool)
    pool.clear_queues()
    await pool.until("08:01:20")
    await says(pool, "report", None, "due", "message was lost")


@virtual
async def test_a_pipeline_and_a_backfill(pool):
    pool.app.pipeline("nightly", {"note": []})
    await running(pool, until="08:01:10", Task="nightly", Args='{"takes": 20}')
    await says(pool, "report", None, "running", "note started")
    await client_of(pool).schedules.backfill("report", "2027-02-28 00:00", "2027-02-28 12:00")
    await pool.until("08:03")
    await says(pool, "report", None, "ran")
    await says(pool, "report", "2027-02-28", "not_created_yet", "A backfill for this time", "succeeded")


@virtual
async def test_a_pipeline_says_what_holds_up_its_step_or_undo(pool):
    @pool.app.task(lock="depot")
    async def ship(takes: float = 0):
        await asyncio.sleep(takes)
        raise Fail("no van")

    @pool.app.task
    async def refund():
        raise OSError("bank down")

    pool.app.pipeline("order", {"note": [], "ship": ["note"]}, undo={"note": "refund"})
    await running(pool, Task="order")
    await client_of(pool).enqueue("ship", {"takes": 60}, id="parcel")
    await pool.until("08:01:10")
    await says(pool, "report", None, "running", "Step ship: It waits for the lock 'depot'. Held by 'parcel'")
    await pool.until("08:01:25")
    await says(pool, "report", None, "running", "Undo refund: It is retrying")


@virtual
async def test_a_date_means_that_days_occurrences(pool):
    pool.put("tick", "every minute", StartAt="2027-03-01 08:01")
    await running(pool, "daily at 07:00,08:01,20:00", "08:02:30")
    day = await explain(pool.deployment, "default", "report", "1 March 2027")
    assert [answer.cause for answer in day.answers] == ["not_created_yet", "ran", "ahead"]
    dense = await explain(pool.deployment, "default", "tick", "2027-03-01")
    assert (day.cut_off, dense.cut_off, len(dense.answers)) == (False, True, 24)


@virtual
async def test_an_old_skip_is_found_under_a_long_history_in_few_requests(pool):
    await (await running(pool, "every minute")).stop()
    await pool.until("08:05:10")
    node = pool.start()
    await pool.until("08:05:30")
    await node.stop()
    key, writes = Key("default", "report"), []
    for minute in range(5000):
        time = at("08:06") + timedelta(minutes=minute)
        run_id = occurrence_id(key, time)
        record = HistoryRecord(
            "default", "report", "succeeded", time, run_id, "schedule", "note", time, final=True
        )
        writes.append(Write("insert", keys.record(key, time, "x"), to_columns(record, 1, Run=run_id)))
    for start in range(0, len(writes), 100):
        pool.account.write(LEDGER, keys.partition_of(key), writes[start : start + 100])
    pool.skip_to(time)
    before = pool.account.requests.total()
    await says(pool, "report", "2027-03-01 08:03", "skipped", "CatchUp")
    assert pool.account.requests.total() - before <= 12
    await says(pool, "report", "2027-03-02 12:00", "ran")


@virtual
async def test_a_row_typed_with_blank_keys_is_explained(pool):
    pool.put("", DAILY, tenant="")
    pool.start()
    await pool.until("08:02")
    await says(pool, "", None, "ran", tenant="")


@virtual
async def test_a_frequent_schedule_says_how_long_nothing_has_started(pool):
    await running(pool, "every minute", "08:05:10", Queue="mail")
    await says(pool, "report", None, "no_worker", "due for 10s", "08:01:00Z fell due, 4m 10s ago")


@virtual
async def test_a_trigger_that_failed_or_is_stuck_is_told_of(pool):
    @pool.app.task
    async def broken():
        raise Fail("no mailbox")

    pool.put("stuck", DAILY, Queue="mail")
    await running(pool, Task="broken")
    for id in ("report", "stuck"):
        await client_of(pool).schedules.trigger(id)
    await pool.until("08:00:40")
    await says(pool, "report", None, "ahead", "last run was a trigger", "no mailbox")
    await says(pool, "stuck", None, "ahead", "A trigger has not ended")
    await pool.until("08:01:10")
    answer = await says(pool, "report", None, "failed")
    assert "trigger" not in " ".join(answer.notes)


@virtual
async def test_a_day_before_it_existed_has_the_times_that_a_backfill_ran(pool):
    await running(pool, "daily at 03:00")
    schedules = client_of(pool).schedules
    await schedules.update("report", schedule="daily at 09:00")
    await schedules.backfill("report", "2027-02-27", "2027-02-27")
    await pool.until("08:01")
    await says(pool, "report", "2027-02-27", "not_created_yet", "A backfill for this time", "succeeded")


def told(answer):
    return " ".join([answer.text, *answer.notes])


@virtual
async def test_a_row_that_was_never_valid_is_read_in_its_own_zone(pool):
    pool.put("bad_rule", "dayly at 00:01", Timezone="America/Los_Angeles")
    pool.put("bad_option", "daily at 00:01", timezone="America/Los_Angeles", MaxAttempts="many")
    await running(pool, until="08:05")
    for id, fault in (("bad_rule", "dayly"), ("bad_option", "many")):
        answer = await says(pool, id, "2027-03-01 00:01", "invalid", fault)
        assert answer.scheduled_for.isoformat() == "2027-03-01T00:01:00-08:00"
        await says(pool, id, "today", "invalid", fault)
        await says(pool, id, "yesterday", "not_created_yet", "As things are now", fault)


@virtual
async def test_a_mended_row_keeps_the_fault_that_it_was_created_with(pool):
    await running(pool, "dayly at 08:01", "08:02")
    pool.edit("report", Schedule=DAILY)
    await pool.until("08:03")
    for time in ("08:01", "08:00:30"):
        await says(pool, "report", time, "invalid", "dayly", "until 2027-03-01 08:02:00Z")


@virtual
async def test_a_later_typing_error_is_not_blamed(pool):
    await running(pool, "every minute", "08:01:30")
    pool.edit("report", Timezone="Mars/Olympus")
    await pool.until("08:02:30")
    pool.edit("report", Timezone="UTC", Schedule="evry minute")
    await pool.until("08:03:30")
    for time, cause, fault in (
        ("08:01", "ran", None),
        ("08:02", "invalid", "Mars"),
        ("08:03", "invalid", "evry"),
    ):
        then, _, now = told(await says(pool, "report", time, cause)).partition("As things are now")
        assert [word for word in ("Mars", "evry") if word in then] == ([fault] if fault else [])
        assert ("evry" in now) == (fault != "evry")


@pytest.mark.parametrize(
    ("edit", "after"),
    [({"Schedule": "daily at 10:00"}, "10:00 (UTC)"), ({"Timezone": "Asia/Tokyo"}, "08:01 (Asia/Tokyo)")],
)
@virtual
async def test_an_edit_of_timing_or_zone_is_told_with_before_and_after(pool, edit, after):
    await running(pool, until="08:02")
    pool.edit("report", **edit)
    await pool.until("08:03")
    words = ('from "Every day at 08:01 (UTC)"', f'to "Every day at {after}"')
    for time in (None, "2027-03-01T08:01Z", "2027-03-01 08:01"):
        await says(pool, "report", time, "ran", *words)
    await says(pool, "report", "2027-03-05", "ahead", *words)


@virtual
async def test_a_typed_time_is_read_in_the_schedules_zone_and_says_so(pool):
    await running(pool, "daily at 00:01:30", "08:02", Timezone="America/Los_Angeles")
    await says(pool, "report", "0:01", "ran")
    await says(pool, "report", "0:01:00", "not_an_occurrence")
    found = await explain(pool.deployment, "default", "report", "yesterday 9am")
    assert found.read_as == "Sun 2027-02-28 09:00:00 (America/Los_Angeles)"


@virtual
async def test_a_time_before_the_ledger_was_lost_is_unknown(pool):
    await running(pool)
    await pool.deployment.change_layout(lambda layout: replace(layout, lost_at=at("08:00")))
    await says(pool, "report", "yesterday 08:01", "unknown", "ledger was found deleted")


@virtual
async def test_it_was_moved_off_a_holiday(pool):
    await running(pool, "monthly on 25 at 9 or next working day in US")
    await says(pool, "report", "2027-12-27", "ahead", "moved from 25 December, Christmas Day")
    await says(pool, "report", "2027-12-25", "not_an_occurrence", "Christmas Day, is moved to 27 December")
    await says(pool, "report", "2150-12-25", "not_an_occurrence", "holiday data for US covers")


@virtual
async def test_a_worker_that_cannot_start_a_runner_is_no_backlog(pool, capsys):
    is_broken = False

    @pool.app.lifespan
    async def database():
        if is_broken:
            raise RunnerFailed("no database")  # As a runner process reports it.
        yield

    node = pool.start()
    await pool.until("08:00:02")
    is_broken = True
    node.worker._worker.runners.restart()
    await pool.until("08:00:03")
    await pool.enqueue(id="job")
    await pool.until("08:00:04")  # Long before the next regular heartbeat.
    await says(pool, "job", None, "no_worker", "can start a runner", "no database")
    print_status(await aio.Admin(pool.client).status())
    assert "none starts on 1 worker" in capsys.readouterr().out

    is_broken = False
    await pool.until("08:00:20")
    assert [worker.problem for worker in await aio.Admin(pool.client).workers()] == [None]
    await says(pool, "job", None, "ran")


@virtual
async def test_a_run_is_found_by_its_own_id(pool):
    await running(pool, "every minute")
    first = await pool.client.enqueue("note", id="job")
    await pool.until("08:03:10")
    second = await pool.client.enqueue("note", id="job", queue="gpu")
    triggered = await pool.client.schedules.trigger("report")
    await pool.until("08:03:30")
    occurrence = next(call.ctx.run_id for call in pool.calls if call.ctx.schedule_id)
    for run_id, id, cause in [
        (first.run_id, "job", "ran"),
        (second.run_id, "job", "no_worker"),
        (occurrence, "report", "ran"),
    ]:
        for asker in (pool.client, aio.Admin(pool.client)):
            found = await asker.why(run_id)
            assert (found.id, [(one.run_id, one.cause) for one in found.answers]) == (id, [(run_id, cause)])
    with pytest.raises(NotFound, match="is a run of 'report'"):
        await pool.client.why(triggered)
    with pytest.raises(NotFound, match="has no schedule or job"):
        await pool.client.for_tenant("other").why(first.run_id)
