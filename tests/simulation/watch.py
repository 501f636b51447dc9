"""Watches what lands in storage, for the story, the trace and the counts of recovery paths."""

from tablecron.engine.fence import GOOD_FOR
from tablecron.ledger import kinds
from tablecron.ledger.codec import from_row
from tablecron.ledger.keys import under
from tablecron.model.accounts import HOME, Moves
from tablecron.model.history import HistoryRecord
from tablecron.model.ids import JOB, digest
from tablecron.model.layout import Layout
from tablecron.model.locks import Lock
from tablecron.model.states import State
from tests.simulation.oracle import users_part
from tests.simulation.processes import LEDGER
from tests.simulation.story import Line, Version

# A line of history shows that a path was reached by these words in its reason.
REASONS = {
    "stopped renewing": "orphan recovered",
    "could not renew": "task stopped for its claim",
    "shut down": "task stopped for a shutdown",
    "timed out": "task timed out",
    "no attempts are left": "attempts used up by losses",
    "CatchUp is latest": "missed occurrence skipped",
    "it expired before": "run expired",
    "Overlap is skip": "overlap skipped",
    "timing was changed": "run dropped by an edit",
    "was paused": "run dropped by a pause",
    "was deleted": "run dropped by a deletion",
    "was invalid": "run dropped by a bad row",
    "fell due (Overlap is replace)": "run replaced by the next occurrence",
    "cancelled on request": "run cancelled",
    "replaced it": "waiting run skipped by a replacement",
    "it needs the step": "step skipped",
    "its block raised": "batch cancelled by its block",
    "was never closed": "abandoned batch cancelled",
    "is not undone": "undo failed",
    "its pipeline stopped at": "step skipped for undoing",
}
_PRUNED = {"h": "history pruned", "l": "idle lock pruned"}


class Watch:
    """`states` has the latest of each state row, and `writes` counts the transactions of both tables."""

    def __init__(self, world):
        self.world, self.story, self.states = world, world.story, {}
        self.layout, self.writes, self._lines = None, 0, {}

    def forget(self):
        """The ledger has been deleted."""
        self.states, self.layout = {}, None

    def written(self, table, changes, account=HOME):
        self.writes += 1
        if table.endswith("Schedules"):
            if self._counts(changes[0], account):
                self._schedule(*changes)
            return
        groups = set()
        elsewhere = {digest(tenant) for tenant, name in self.world.accounts.owner.items() if name != account}
        for change in changes:
            kind, _, rest = change.write.key.partition(".")
            if rest.partition(".")[0] in elsewhere:  # A copy, or a write that came too late to be copied.
                continue
            self._format(change)
            if change.write.key == kinds.MOVES.prefix:
                self._moves(from_row(Moves, change.after), account)
            elif change.write.key == kinds.LAYOUT.prefix and account == HOME:
                self.layout = from_row(Layout, change.after)
            elif kind in _PRUNED and change.after is None and self.story.is_pruned:
                self.world.note(_PRUNED[kind])
            elif kind == "s":
                groups.add(self._state(change))
            elif kind == "h" and change.before is None:
                self._line(line := Line.of(change.after))
                self._lines[change.after.partition, change.after.key] = line
                if (from_row(HistoryRecord, change.after).note or "").startswith("paused after"):
                    self.story.pauses.append(line)
                    self.world.note("paused by failures")
            elif kind == "w" and change.after is None:
                self.world.note("waiter woken")
            elif kind == "l" and change.before and change.after:
                self._lock(*(from_row(Lock, row) for row in (change.before, change.after)))
        if len(groups) > 1:
            self.world.note("shared transaction")

    def _counts(self, change, account):
        """Not a mover's copying and deleting, nor a row that lands where its tenant no longer is."""
        accounts, sender = self.world.accounts, self.world.network.sender
        tenant = (change.after or change.before).partition
        is_write_back = change.write.action == "merge" and "Status" in change.write.columns
        if sender and "mover" in sender.name and not is_write_back:
            return False
        owner = accounts.owner.setdefault(tenant, account)  # A new tenant's first row shows its place.
        is_followed = accounts.step() == "deleting" and "Status" not in change.write.columns
        return owner == account or is_followed

    def _moves(self, moves, account):
        """Once all is copied, the target's rows are the story. Any other write never counted."""
        accounts = self.world.accounts
        for move in moves.active:
            if (move.step, accounts.owner[move.tenant]) != ("deleting", account) or move.source != account:
                continue
            if move.id not in [one.id for one in accounts.moves(move.target)]:
                continue  # An earlier move's record, of a tenant that has come back.
            self.world.trace("the copy is whole", move.tenant)
            accounts.owner[move.tenant] = move.target
            source, target = accounts.by_name[account], accounts.by_name[move.target]
            self.states = {
                key: state for key, state in self.states.items() if state.key.tenant != move.tenant
            }
            rows = target.rows(LEDGER, under(None, kinds.STATES.of(move.tenant)))
            self.states |= {row.key: from_row(State, row) for row in rows}
            for where, line in self._lines.items():
                is_late = line.stored > move.copied_from.timestamp() + GOOD_FOR and line in self.story.history
                if (
                    line.who[0] == move.tenant
                    and source.row(LEDGER, *where)
                    and not target.row(LEDGER, *where)
                ):
                    if is_late:
                        self.story.history.remove(line)
                    else:
                        self.story.errors.append(f"the move left behind {line}")

    def _schedule(self, change):
        world, row = self.world, change.after or change.before
        who, now, sender = (row.partition, row.key), world.now(), world.network.sender
        before, after = (row and dict(row.columns) for row in (change.before, change.after))
        is_write_back = sender is not None and "Status" in change.write.columns
        if is_write_back or (sender is not None and sender.name.startswith("node")):
            self.story.rewrites.append((who, before, after))
            latest = self.story.versions[who][-1]
            latest.seen_at = min(latest.seen_at, now)
            world.trace(f"{sender.name} writes back the status of {who[1]}", after and after.get("Status"))
        else:
            self.story.versions[who].append(Version(after, now, now))
            world.trace(
                f"{sender.name if sender else 'a person'} writes {who[1]}", users_part(after) or "deleted"
            )

    def _state(self, change):
        world, key = self.world, change.write.key
        old, new = self.states.pop(key, None), change.after and from_row(State, change.after)
        if new is None:
            if old.key.part == JOB and self.story.is_pruned:
                world.note("ended job pruned")
            return old.key.id
        self.states[key] = new
        was_claimed = old and old.claim
        if new.claim and not (was_claimed and old.claim.token == new.claim.token):
            self.story.claims[new.run.id, new.run.attempt] = world.now()
            if new.run.losses >= 2:
                world.note("run quarantined")
        elif was_claimed and not new.claim and new.run and new.run.attempt < old.run.attempt:
            if new.run.waiting_for:
                world.note(f"waited for {new.run.waiting_for}")
            elif new.queue != old.queue:
                world.note("run forwarded to another queue")
        if new.claim and new.claim.result:
            world.note("outcome left for a successor")
        if world.tracing and world.network.sender:
            world.trace(f"{world.network.sender.name} stores", describe(new))
        return new.key.id

    def _format(self, change):
        before, after, story = change.before, change.after, self.story
        if after is None:
            return
        is_old = "upgrades" in story.faults and self.world.now() < story.upgraded_at
        if is_old and after.columns["Format"] != 1:
            story.format_faults.append(f"{after.key} was written in a new format before the upgrade")
        if before and after.key.startswith(kinds.STATES.prefix):
            if after.columns["Format"] < before.columns["Format"]:
                story.format_faults.append(f"{after.key} was rewritten in an earlier format")
            if after.columns["Body"].count('"field"') < before.columns["Body"].count('"field"'):
                story.format_faults.append(f"{after.key} lost a field that this release does not know")

    def _line(self, line):
        self.story.history.append(line)
        self.world.trace("history", line)
        self.world.counts.update(path for words, path in REASONS.items() if words in (line.error or ""))
        if line.outcome == "succeeded":
            self.world.counts[f"{line.origin} run succeeded"] += 1

    def _lock(self, old, new):
        gone = [permit for permit in old.permits if permit.claim not in [kept.claim for kept in new.permits]]
        sender = self.world.network.sender
        if sender and any(permit.worker != sender.name for permit in gone):
            self.world.note("lock taken from an ended claim")


def describe(state):
    run, progress, claim = state.run, state.progress, state.claim
    parts = [f"{state.key.id}/{state.key.part} generation {state.generation}, wake {_time(state.wake)}"]
    if progress:
        parts.append(
            f"{progress.row_status}, next {_time(progress.next)}, watermark {_time(progress.watermark)}"
        )
        parts += [f"overlap slot held by {progress.slot_holder}"] if progress.slot_holder else []
    if run:
        parts.append(f"{run.origin} run {run.id[21:]} attempt {run.attempt}")
        parts += [f"waiting for {run.waiting_for}"] if run.waiting_for else []
    return "; ".join(parts + ([f"claim {claim.token[:4]} of {claim.worker}"] if claim else []))


def _time(instant):
    return instant and f"{instant:%M:%S.%f}"[:-3]
