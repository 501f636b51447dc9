"""What a call of a task came to, as plain data, and how that ends an attempt."""

import traceback
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal, TypeVar

from tablecron.errors import ScheduleError
from tablecron.model.blobs import Blob
from tablecron.model.payloads import to_json
from tablecron.model.runs import CANCELLED, AttemptResult, Job
from tablecron.model.values import MAX_ERROR, MAX_TRACEBACK, clipped, shown, suggestion
from tablecron.recurrence import format_duration
from tablecron.tasks.arguments import UnknownArguments
from tablecron.tasks.signals import Fail, RetryAfter, RetryLater, Skip
from tablecron.tasks.task import TaskSettings
from tablecron.transitions.endings import follow_up

T = TypeVar("T")
StopReason = Literal["timeout", "cancel", "shutdown", "claim"]

_INTERRUPTED = {"shutdown": "its worker shut down", "claim": "its worker could not renew its claim"}


@dataclass(frozen=True, slots=True)
class CallResult:
    # "unknown": a newer worker may know the task or argument. "crashed": a runner that it shared died.
    # "held": it was not called, since a pause or a new limit came first.
    kind: Literal["returned", "raised", "fail", "skip", "later", "unknown", "crashed", "held"]
    text: str | None = None  # The error or the reason; for "returned", why the result could not be kept.
    result: str | None = None  # As JSON.
    traceback: str | None = None
    after: float = 0  # The least seconds before another attempt.
    error_type: str | None = None
    heard_stop: bool = False  # It was told to stop, and may have left its work undone.
    result_blob: Blob | None = None  # In place of a large `result`, once the worker has stored it.


def returned(value: object, write: Callable[[object], str] = to_json) -> CallResult:
    try:
        return CallResult("returned", result=None if value is None else write(value))
    except ScheduleError as error:
        return not_kept(error)
    except BaseException as error:  # From the value's own serializer.
        return not_kept(raised(error).text)


def not_kept(why: object) -> CallResult:
    return CallResult("returned", f"the result was not kept: {why}")


def refused(error: ScheduleError) -> CallResult:
    """The arguments are wrong, and another attempt on this worker would not mend them."""
    return CallResult("unknown" if isinstance(error, UnknownArguments) else "fail", _short(error))


def unknown_task(name: str, known: Iterable[str]) -> CallResult:
    return CallResult("unknown", f"Its worker knows no task {shown(name)}{suggestion(name, known)}")


def too_old(task: TaskSettings, last_error: str | None) -> CallResult:
    last = f"; its last attempt ended so: {last_error}" if last_error else ""
    return CallResult("fail", _short(f"it gave up after {format_duration(task.give_up_after or 0)}{last}"))


def raised(error: BaseException, mask: Callable[[str], str] = str) -> CallResult:
    """Never raises, whatever the exception's own methods do. `mask` hides secrets, before any cut."""
    kind, trace = type(error).__name__, clipped(mask(_or_else(partial(_traceback, error), "")), MAX_TRACEBACK)
    unread = CallResult("raised", kind, None, trace, 0, kind)
    return _or_else(partial(_read_error, error, trace, mask), unread)


def attempt_result(
    call: CallResult | StopReason, task: TaskSettings, job: Job, counted_attempts: int, jitter: float
) -> AttemptResult:
    """`counted_attempts` counts the attempts before this one, and `jitter` is from 0 to 1."""
    if call == "cancel":
        return AttemptResult("cancelled", CANCELLED)
    if call == "timeout" and task.timeout != "never":
        call = CallResult("raised", f"it timed out after {format_duration(task.timeout)}")
    if isinstance(call, str) or call.kind == "crashed":
        reason = _INTERRUPTED[call] if isinstance(call, str) else call.text
        if task.on_interrupt == "fail":
            return final(AttemptResult("failed", f"it was interrupted: {reason}"), task, job)
        return AttemptResult("interrupted", reason, retry_in=0, isolate=not isinstance(call, str))
    if call.kind == "later":
        return AttemptResult("deferred", note=call.text, retry_in=call.after)
    if call.kind == "skip":
        return AttemptResult("skipped", call.text)
    # A follow-up must not be given None in place of a result that was too large.
    if call.kind == "returned" and not (call.text and task.on_success):
        succeeded = AttemptResult("succeeded", value=call.result, value_blob=call.result_blob, note=call.text)
        return final(succeeded, task, job)
    failed = AttemptResult("failed", call.text, call.traceback)
    if call.kind != "raised" or counted_attempts + 1 >= task.max_attempts:
        return final(failed, task, job)
    first, longest = task.backoff
    # Jitter only lengthens the first wait, and never passes the longest.
    wait = min(first * 2 ** min(counted_attempts, 64) * (1 + jitter / 4), longest * (1 - jitter / 4))
    return replace(failed, retry_in=max(wait, first, call.after))


def final(ended: AttemptResult, task: TaskSettings, job: Job) -> AttemptResult:
    job = replace(job, on_success=task.on_success, on_failure=task.on_failure)
    return replace(ended, follow_up=follow_up(job, ended))


def _read_error(error: BaseException, trace: str, mask: Callable[[str], str]) -> CallResult:
    """In an exception group, one `Fail` fails the run, and a `Skip` or `RetryLater` hides no error."""
    leaves = list(_leaves(error))
    errors = [leaf for leaf in leaves if not isinstance(leaf, Skip | RetryLater)]
    chosen = min(errors or leaves, key=lambda leaf: (not isinstance(leaf, Fail), isinstance(leaf, Skip)))
    failed = CallResult("raised", traceback=trace, error_type=type(chosen).__name__)
    if not isinstance(chosen, Fail | Skip | RetryLater | RetryAfter):
        more = f" (and {len(errors) - 1} more)" if len(errors) > 1 else ""
        return replace(failed, text=_short(mask(_summary(chosen)) + more))
    reason = _short(
        mask(str(getattr(chosen, "reason", chosen)))
    )  # A subclass may not have called `__init__`.
    if isinstance(chosen, RetryLater):
        return CallResult("later", reason, after=float(getattr(chosen, "after", 60)))
    if isinstance(chosen, Skip):
        return CallResult("skip", reason)
    if isinstance(chosen, Fail):
        return replace(failed, kind="fail", text=reason)
    return replace(failed, text=reason, after=chosen.after)


def _leaves(error: BaseException) -> Iterator[BaseException]:
    if isinstance(error, BaseExceptionGroup):
        for inner in error.exceptions:
            yield from _leaves(inner)
    else:
        yield error


def _summary(error: BaseException) -> str:
    plain = f"{type(error).__name__}: {_or_else(partial(str, error), '')}".removesuffix(": ")
    return _or_else(lambda: "".join(traceback.format_exception_only(error)).strip(), plain)


def _traceback(error: BaseException) -> str:
    frames = error.__traceback__
    while frames and frames.tb_frame.f_globals.get("__name__") == "tablecron.tasks.invoke":
        frames = frames.tb_next  # A traceback should begin in the task.
    whole = _or_else(lambda: traceback.format_exception(type(error), error, frames), list[str]())
    return "".join(whole or [*traceback.format_tb(frames), _summary(error)])


def _or_else(read: Callable[[], T], otherwise: T) -> T:
    """Reading a user's exception runs the user's code."""
    try:
        return read()
    except BaseException:
        return otherwise


def _short(text: object) -> str:
    return clipped(str(text), MAX_ERROR)
