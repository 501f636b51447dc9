"""A call that its runner is slow to make obeys a pause that came meanwhile, and otherwise goes ahead."""

import sys

import psutil
import pytest

from tests.support.recording import RecordingSite

APP = """
import asyncio, pathlib, time
from tests.support.recording import app, note

@app.task
async def note_on_the_loop(ctx):
    pathlib.Path("noted").touch()

@app.task
async def block_once():
    pathlib.Path("blocking").touch()
    while not pathlib.Path("go").exists():
        time.sleep(0.05)

@app.task
async def keep_blocking():
    pathlib.Path("blocking").touch()
    while not pathlib.Path("noted").exists():
        time.sleep(4)
        await asyncio.sleep(0)
"""


@pytest.fixture
def site(azurite, namespace, tmp_path):
    with RecordingSite(azurite, namespace, tmp_path) as site:
        site.write_app(APP)
        site.environment["TABLECRON_CLAIM_SECONDS"] = "120"
        site.client.for_tenant("acme").set_limits(priority="normal")  # The first one takes longer.
        yield site


def pause_once_claimed(site, task):
    acme = site.client.for_tenant("acme")
    acme.enqueue(task, id="late")
    site.wait_until(lambda: acme.runs.get("late").status == "running")
    acme.pause()
    return acme


def assert_it_waits_for_the_resume(site, acme, has_started):
    site.wait_until(lambda: has_started() or acme.runs.get("late").waiting_for == "paused")
    assert not has_started()
    acme.resume()
    site.wait_until(lambda: acme.runs.get("late").status == "succeeded")
    assert [(entry.outcome, entry.attempt) for entry in acme.history("late").items] == [("succeeded", 1)]


def test_a_call_behind_a_blocked_event_loop_does_not_begin_in_a_pause(site):
    site.start_node("worker")
    site.client.enqueue("block_once")
    site.wait_until((site.folder / "blocking").exists)
    acme = pause_once_claimed(site, "note_on_the_loop")
    site.release("go")
    assert_it_waits_for_the_resume(site, acme, (site.folder / "noted").exists)


@pytest.mark.skipif(sys.platform == "win32", reason="it freezes a process with a signal")
def test_a_call_to_a_frozen_runner_does_not_begin_in_a_pause(site):
    node = site.start_node("worker")
    site.client.enqueue("note", id="first")
    site.wait_until(lambda: site.client.runs.get("first").status == "succeeded")
    runners = psutil.Process(node.pid).children()
    for runner in runners:
        runner.suspend()
    try:
        acme = pause_once_claimed(site, "note")
    finally:
        for runner in runners:
            runner.resume()
    assert_it_waits_for_the_resume(site, acme, lambda: site.starts("late"))


def test_a_call_begins_on_an_event_loop_that_is_blocked_again_and_again(site):
    site.start_node("worker")
    site.client.enqueue("keep_blocking")
    site.wait_until((site.folder / "blocking").exists)
    site.client.enqueue("note_on_the_loop", id="late")
    site.wait_until(lambda: site.client.runs.get("late").status == "succeeded")
    assert site.outcomes("late") == ["succeeded"]
