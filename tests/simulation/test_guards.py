"""The checks can fail: with any one guard taken out of the product, the checker objects."""

import asyncio
from dataclasses import replace
from datetime import timedelta

import pytest

from tablecron.admin.why.answers import Answer
from tablecron.admin.why.waiting import LiveState
from tablecron.engine import large_values, transactions
from tablecron.engine.locks import Locks
from tablecron.engine.members import Members
from tablecron.ledger import kinds, table
from tablecron.model.jobs import Enqueued
from tablecron.runtime import clock
from tablecron.storage.base import Write
from tablecron.transitions import attempts, claims, edits, endings, permits, pipelines, requests
from tablecron.transitions.transaction import Transaction
from tablecron_scheduler import pruner
from tablecron_scheduler.rescuer import Rescuer
from tablecron_testkit.memory_table import MemoryTable
from tablecron_worker.attempt.attempt import Attempt
from tablecron_worker.attempt.execution import Execution
from tablecron_worker.attempt.updates import Updates
from tests.simulation.world import simulate

# The search ends at the first seed that objects, which is far sooner than this.
MOST_SEEDS = 200


def nothing(*args, **options):
    return None


async def never(*args, **options):
    return None


async def always(*args, **options):
    return True


def the_claims_etag(patch):
    real = table._state_write

    def write(ledger, change):
        claims = change.before and change.after and change.after.claim and not change.before.state.claim
        return replace(real(ledger, change), etag=None) if claims else real(ledger, change)

    patch(table, "_state_write", write)


def the_watermark(patch):
    for module in (edits, claims, endings):
        patch(module, "raise_watermark", nothing)


def the_reread(patch):
    patch(attempts, "reconcile", lambda tx, key: tx.state(key))


def lost_message_rescue(patch):
    patch(Rescuer, "look_at", never)


def the_look_for_ones_own_token(patch):
    real = claims.claim

    def claim(tx, key, generation, request):
        state = tx.state(key)
        is_own = state and state.claim and state.claim.token == request.token
        return real(tx, key, generation, replace(request, token="another") if is_own else request)

    patch(claims, "claim", claim)


def stopping_before_a_claim_ends(patch):
    patch(Execution, "_guard", nothing)


def the_watchdog(patch):
    patch("tests.simulation.processes.NodeProcess.watch", nothing)
    patch("tests.simulation.runners.Runner.set_deadline", nothing)


def a_fresh_claim_at_the_start(patch):
    patch(Attempt, "_claim_is_fresh", always)


def the_locks_etag(patch):
    real = table.Ledger.put

    def put(ledger, key, *args, **indexed):
        write = real(ledger, key, *args, **indexed)
        return replace(write, action="upsert", etag=None) if key.startswith(kinds.LOCKS.prefix) else write

    patch(table.Ledger, "put", put)


def the_shares_of_a_wide_limit(patch):
    patch(permits, "shares", lambda width: dict.fromkeys(range(2), width))
    patch(permits.LockDraft, "room", lambda draft, width: width - len(draft.head.permits))


def the_life_of_a_pipelines_permit(patch):
    patch(
        transactions,
        "_pipeline_lock_left",
        lambda change: change.after and change.after.run and change.after.run.holds,
    )


def the_write_backs_etag(patch):
    real = MemoryTable.write

    def write(table, partition, writes):
        if "Status" in writes[0].columns and (row := table._data.get(partition, writes[0].key)):
            writes = [Write("upsert", row.key, {**row.columns, **writes[0].columns})]
        return real(table, partition, writes)

    patch(MemoryTable, "write", write)


def the_clock_check(patch):
    patch(clock, "MOST_AHEAD", 1e9)


def the_overlap_slot(patch):
    patch(attempts, "_take_overlap_slot", lambda *args: True)


def dispatching_without_the_leader(patch):
    for module in (table, transactions):
        patch(module, "is_near", lambda wake, now: False)


def the_quarantine(patch):
    patch(claims, "LOSSES_BEFORE_QUARANTINE", 100)


def the_look_in_the_history(patch):
    patch(Transaction, "was_added_before", nothing)


def the_memory_of_replacements(patch):
    real = requests._replace_waiting

    def replace_waiting(tx, state, run):
        answer, state.replacements = real(tx, state, run), ()
        return answer

    patch(requests, "_replace_waiting", replace_waiting)


def the_new_arguments_of_a_replacement(patch):
    patch(requests, "_replace_waiting", lambda tx, state, run: Enqueued(state.key.id, state.run.id, False))


def the_look_at_live_runs_in_why(patch):
    patch(LiveState, "of_run", lambda *args: asyncio.sleep(0, Answer("due", "")))


def the_purge_of_history(patch):
    patch(kinds, "KINDS", tuple(kind for kind in kinds.KINDS if kind is not kinds.HISTORY))


class _Unheld(Locks):
    is_held = never


def the_look_for_holders_before_pruning_a_lock(patch):
    patch(pruner, "locks_of", lambda deployment: _Unheld(deployment, transactions.apply))


def finishing_the_undoing_before_a_retry(patch):
    def retry(run):
        run.cancelled = False
        pipelines._reset(run)

    patch(pipelines, "retry", retry)


def undoing_dependents_first(patch):
    real = pipelines._start_undos

    def start_undos(*args):
        with pytest.MonkeyPatch.context() as inner:
            inner.setattr(pipelines.steps, "all_needs", lambda run, name: [])
            real(*args)

    patch(pipelines, "_start_undos", start_undos)


def undoing_a_cancelled_pipeline(patch):
    real = pipelines._start_undos
    patch(
        pipelines, "_start_undos", lambda tx, state, run, *rest: run.cancelled or real(tx, state, run, *rest)
    )


def the_look_at_every_partition(patch):
    patch(Members, "any_live", never)


def the_seal(patch):
    patch(Members, "seal", never)


def the_gates_etags(patch):
    patch(Members, "gates", lambda members: asyncio.sleep(0, []))


def storing_a_checkpoint_before_its_call_returns(patch):
    patch(Execution, "update", always)


def keeping_a_blob_until_its_checkpoint_is_replaced(patch):
    real = Updates.save_checkpoint

    async def save(updates, text):
        if updates._checkpoint and updates._checkpoint.blob:
            await large_values.delete(updates._deployment, updates._checkpoint.blob.name)
        await real(updates, text)

    patch(Updates, "save_checkpoint", save)


def outlasting_the_copies_of_a_pause(patch):
    patch("tablecron.engine.controls.Controls.outlast_copies", never)


def waiting_until_every_node_has_heard(patch):
    patch("tablecron.admin.controls._until_heard", never)


def the_tenants_permit(patch):
    patch("tablecron.model.tenants.Tenant.requirements", [])


def reserving_a_schedules_place(patch):
    patch("tablecron.engine.quotas._RESERVED_FOR", timedelta())


def the_overflow_tiers(patch):
    patch("tablecron.messaging.tiers.TierChooser._has_rivals", never)


def holding_back_a_moving_tenants_runs(patch):
    for name in ("check_start", "is_closed"):
        patch(f"tablecron.engine.fence.Fence.{name}", never)


def waiting_for_a_moving_tenants_tasks(patch):
    patch("tablecron.admin.moving.steps._wait_for_claims", never)


# Each guard's removal, how the checker's objection begins, and the kinds of work and fault that provoke it.
GUARDS = {
    holding_back_a_moving_tenants_runs: ("G2 an_attempt_is_lost", ["accounts", "moves", "jobs", "long runs"]),
    waiting_for_a_moving_tenants_tasks: ("G2 an_attempt_is_lost", ["accounts", "moves", "jobs", "long runs"]),
    outlasting_the_copies_of_a_pause: ("G10 nothing_starts", ["pauses"]),
    waiting_until_every_node_has_heard: ("G10 nothing_starts", ["pauses"]),
    the_tenants_permit: ("G10 a_tenants_concurrency", ["tenants", "long runs"]),
    reserving_a_schedules_place: ("G10 a_quota", ["tenants", "late requests"]),
    the_overflow_tiers: ("G10 a_backlog", ["backlogs"]),
    the_look_at_every_partition: ("G9 then_is_one_run", ["batches"]),
    the_seal: ("G9 then_is_one_run", ["batches"]),
    the_gates_etags: ("G9 a_batch_takes_members", ["batches", "late requests"]),
    storing_a_checkpoint_before_its_call_returns: ("Values an_attempt_starts", ["checkpoints", "failures"]),
    keeping_a_blob_until_its_checkpoint_is_replaced: (
        "Values large_values",
        ["checkpoints", "jobs", "long runs", "crashes"],
    ),
    finishing_the_undoing_before_a_retry: ("G9 a_step_is_undone_before", ["undos"]),
    undoing_dependents_first: ("G9 nothing_stands_on", ["undos"]),
    undoing_a_cancelled_pipeline: ("G9 a_pipeline_that_stops_short", ["undos", "long runs"]),
    the_memory_of_replacements: ("G2 an_ask_makes_one_run", ["replacements", "timeouts after landing"]),
    the_new_arguments_of_a_replacement: ("G1 a_job_runs_the_last", ["replacements"]),
    the_look_at_live_runs_in_why: ("Answers why", ["long runs"]),
    the_purge_of_history: ("Operations a_purge_leaves_nothing", ["purges"]),
    the_look_for_holders_before_pruning_a_lock: ("G3 a_lock_has", ["locks", "long runs", "pruning"]),
    dispatching_without_the_leader: ("G7", ["leader outages"]),
    the_quarantine: ("G8 a_killer_costs", ["killer tasks", "jobs", "long runs"]),
    the_look_in_the_history: ("G2 an_attempt_starts_once", ["duplicates", "timeouts after landing"]),
    the_claims_etag: (
        "G2 an_attempt_starts_once",
        ["jobs", "doubled messages", "late requests", "long runs"],
    ),
    the_watermark: ("G6 no_finished_run_is_repeated", ["once", "hand edits"]),
    the_reread: ("G4 runs_obey_their_row", ["hand edits", "leader outages"]),
    lost_message_rescue: ("G1 due_occurrences_end_in_the_history", ["cleared queues"]),
    the_look_for_ones_own_token: ("G2 an_attempt_is_lost_only_with_its_worker", ["jobs", "lost replies"]),
    stopping_before_a_claim_ends: ("G3", ["jobs", "long runs", "outages", "slow replies"]),
    the_watchdog: ("G3", ["jobs", "long runs", "stubborn tasks", "outages", "slow replies"]),
    # Embedded, since with runner processes no seed shows a breach without it.
    a_fresh_claim_at_the_start: ("G3", ["jobs", "locks", "long runs", "slow replies", "embedded nodes"]),
    the_locks_etag: ("G3 a_lock_has_one_holder", ["locks", "late requests"]),
    the_shares_of_a_wide_limit: ("G3 declared_limits_hold", ["declared limits", "long runs"]),
    the_life_of_a_pipelines_permit: ("G3 a_pipeline_holds_its_lock", ["locked pipelines"]),
    the_write_backs_etag: ("G4 edits_are_never_overwritten", ["hand edits", "late requests"]),
    the_clock_check: ("G5", ["jobs", "wrong clocks"]),
    the_overlap_slot: ("G3 a_schedule_or_job_does_not_overlap", ["extra runs", "long runs"]),
}
# Where a long search last ended, and so where the next begins.
FIRST_SEEDS = {
    a_fresh_claim_at_the_start: 9,
    keeping_a_blob_until_its_checkpoint_is_replaced: 16,
    the_gates_etags: 17,
    the_look_in_the_history: 14,
    the_memory_of_replacements: 14,
    the_quarantine: 9,
    the_watchdog: 40,
    the_watermark: 20,
}


@pytest.mark.parametrize("remove", GUARDS, ids=lambda remove: remove.__name__)
def test_the_checker_objects_without(remove, monkeypatch):
    objection, mix = GUARDS[remove]

    def objects(seed):
        return any(breach.startswith(objection) for breach in simulate(seed, kinds=mix).breaches)

    remove(monkeypatch.setattr)
    seed = next(filter(objects, range(FIRST_SEEDS.get(remove, 0), MOST_SEEDS)), None)
    assert seed is not None
    monkeypatch.undo()
    assert not simulate(seed, kinds=mix).breaches, "it objects with the guard in place too"
