"""The faults and recovery paths that a long run must reach, and spies for those that leave no mark."""

import logging
from contextlib import ExitStack, contextmanager
from types import SimpleNamespace
from unittest.mock import patch

from tablecron.engine import jobs
from tablecron.messaging import bundles, dispatch
from tablecron.transitions import claims, permits
from tablecron_scheduler.rescuer import Rescuer
from tablecron_scheduler.stager import Stager
from tablecron_worker.fetch import delivery
from tablecron_worker.fetch.receipts import Bundle
from tests.simulation.accounts import STEPS
from tests.simulation.faults import STANDING
from tests.simulation.network import REQUEST_FAULTS, SEND_FAULTS
from tests.simulation.people import ACTIONS
from tests.simulation.watch import REASONS

_LOGGED = {
    "Lost the lease": "lease lost",
    "Holding the lease": "lease taken",
    "clock is off": "clock corrected",
    "Moved message": "message moved to poison",
}
_CAUSES = (
    *("ran", "failed", "cancelled", "skipped", "expired", "paused", "edited", "deleted", "invalid"),
    *("running", "retrying", "lost", "lock", "turn", "ahead", "not_created_yet"),
)
REQUIRED = {
    "Faults": (
        *REQUEST_FAULTS,
        *SEND_FAULTS,
        *("crash", "freeze", "graceful stop", "outage", "leader outage", "clock step", "queues cleared"),
        *("lease broken", "junk message", "shards changed", "queue width changed", "killed by its task"),
        *("runner crash", "runner killed by its task"),
        *(f"seeds with {kind}" for kind in STANDING),
    ),
    "Operations": (
        *("upgrade", "unknown fields added", "history pruned", "idle lock pruned", "ended job pruned"),
        *("tenant purged", "purge run again", "ledger deleted"),
    ),
    "Accounts": (
        *("tenant moved", "move given up", "move run again"),
        *(f"mover killed while {step}" for step in STEPS),
    ),
    "Answers": tuple(f"why: {cause}" for cause in _CAUSES),
    "People": tuple(dict.fromkeys(f"people {action}" for some in ACTIONS.values() for action in some)),
    "Work": tuple(
        f"{origin} run succeeded"
        for origin in ("schedule", "job", "trigger", "backfill", "step", "follow_up", "batch")
    ),
    "Recovery": (
        *REASONS.values(),
        *_LOGGED.values(),
        *(f"waited for {reason}" for reason in ("lock", "concurrency", "limit", "rate", "turn", "task")),
        *("waiter woken", "lock taken from an ended claim", "run forwarded to another queue"),
        *("run quarantined", "paused by failures", "checkpoint saved", "run resumed"),
        *("shared transaction", "outcome left for a successor", "drained", "node restarted"),
        *("ended by its watchdog", "exited over a stuck task", "own claim found after a lost reply"),
        *("runner killed by its guard", "runner replaced over a stuck task", "run in a runner of its own"),
        *("overdue row rescued", "distant row staged", "redelivered stale message followed up"),
        *("bundle received", "message moved out of its bundle"),
    ),
}


def unreached(counts):
    return [name for names in REQUIRED.values() for name in names if not counts[name]]


@contextmanager
def watching(world):
    def own_claim(tx, key, generation, request):
        entry = tx.reads.entries.get(key)
        return entry and entry.state.claim and entry.state.claim.token == request.token

    def distant(stager, dues, **_):
        return any(row.timestamp.timestamp() < world.now() - 20 for row, _ in dues)

    def spy(target, name, path, when=lambda *args, **options: True):
        real = getattr(target, name)

        def call(*args, **options):
            if when(*args, **options):
                world.note(path)
            return real(*args, **options)

        stack.enter_context(patch.object(target, name, call))

    def loop_error(loop, context):
        world.story.errors.append(f"{context['message']}: {context.get('exception')!r}")

    world.loop.set_exception_handler(loop_error)
    with ExitStack() as stack:
        spy(claims, "claim", "own claim found after a lost reply", own_claim)
        spy(Rescuer, "note_sent", "overdue row rescued")
        spy(Stager, "_send", "distant row staged", distant)
        spy(delivery, "finish_for_dead_worker", "redelivered stale message followed up")
        stack.enter_context(patch.multiple(permits, _MOST_IN_ONE_ROW=2, _SHARE=2, _BRISK=2))
        if "bundles" in world.kinds:  # Of any two messages that are sent together.
            spy(Bundle, "run", "bundle received")
            spy(Bundle, "_moved", "message moved out of its bundle")
            stack.enter_context(patch.multiple(bundles, DEEP=2, _FEWEST_MESSAGES=1))
            stack.enter_context(patch.object(jobs, "DEEP", 2))
            stack.enter_context(patch.object(dispatch, "keys", SimpleNamespace(partition_of=lambda key: "")))
        log = logging.getLogger("tablecron")
        stack.enter_context(patch.multiple(log, handlers=[_Listener(world)], propagate=False))
        stack.callback(log.setLevel, log.level)
        log.setLevel(logging.INFO)
        yield


class _Listener(logging.Handler):
    def __init__(self, world):
        super().__init__()
        self._world = world

    def emit(self, record):
        if record.exc_info and record.levelno >= logging.ERROR:
            self._world.note_error(record.getMessage())
        for words, path in _LOGGED.items():
            if words in record.msg:
                self._world.note(path, record.getMessage())
