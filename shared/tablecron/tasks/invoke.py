"""The one way to invoke a task."""

import inspect
import json
import math
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, ExitStack, suppress
from dataclasses import dataclass, field, fields
from datetime import datetime
from functools import partial
from typing import Any, Protocol

from tablecron.errors import ScheduleError
from tablecron.model import marks
from tablecron.model.runs import Job
from tablecron.runtime.tracing import inside_run
from tablecron.tasks import results
from tablecron.tasks.context import Context, ContextBackend, StopFlag, read_checkpoint
from tablecron.tasks.results import CallResult
from tablecron.tasks.signals import Fail, RetryLater, Skip
from tablecron.tasks.task import Task
from tablecron.tasks.threads import Threads

_RUNNERS_OWN = ("claim", "start_by", "job")


@dataclass(frozen=True, slots=True, kw_only=True)
class Call:
    """One attempt, as plain data that another process can be sent. The fields after `job` are `Context`'s."""

    claim: str = ""  # Its token. After a loss of the ledger, a runner can have one attempt twice at once.
    start_by: float = math.inf  # In the event loop's time. Later, the runner must first ask about pauses.
    job: Job
    tenant: str
    schedule_id: str | None = None
    job_id: str | None = None
    run_id: str
    attempt: int = 1
    scheduled_for: datetime
    last_success_for: datetime | None = None
    lock_token: int | None = None
    checkpoint: str | None = None  # As JSON.
    results: Mapping[str, str] = field(default_factory=dict)  # As JSON.

    @property
    def id(self) -> str:
        return f"{self.run_id}/{self.attempt}/{self.claim}"

    @property
    def names(self) -> dict[str, str | int]:
        """What log lines and spans say about the attempt."""
        whose = {"tenant": self.tenant, "id": self.schedule_id or self.job_id or ""}
        return {**whose, "run_id": self.run_id, "task": self.job.task, "attempt": self.attempt}


class Backend(ContextBackend, Protocol):
    threads: Threads

    def mask(self, text: str) -> str:
        """The text without the secrets that the attempt was given or has saved."""

    async def finishing(self, call: Awaitable[CallResult]) -> CallResult: ...


async def invoke(
    task: Task,
    hooks: Sequence[Callable[..., Any]],
    call: Call,
    resources: Mapping[str, Any],
    backend: Backend,
    stop: StopFlag,
    tasks: Mapping[str, Task],
) -> CallResult:
    try:
        arguments = task.signature.check(call.job.args, offered=call.job.offered)
    except ScheduleError as error:
        return results.refused(error)
    shared = {one.name: getattr(call, one.name) for one in fields(call) if one.name not in _RUNNERS_OWN}
    shared["results"] = {name: _read_result(tasks.get(name), text) for name, text in call.results.items()}
    shared["checkpoint"] = read_checkpoint(call.checkpoint)
    ctx = Context(
        **shared,
        task=task.name,
        parent=call.job.parent,
        resources=dict(resources),
        _batch=call.job.batch,
        _backend=backend,
        _stop=stop,
    )
    with inside_run(call.names):
        return await backend.finishing(_call_in_hooks(task, hooks, ctx, arguments, backend))


def _read_result(step: Task | None, text: str) -> Any:
    """As the step's return type. If it is not one, perhaps since a deploy, an undo still needs the data."""
    with suppress(ScheduleError):
        if step:
            return step.signature.read_result(text)
    return marks.restored(json.loads(text))


async def _call_in_hooks(
    task: Task,
    run_hooks: Sequence[Callable[..., Any]],
    ctx: Context,
    arguments: Mapping[str, Any],
    backend: Backend,
) -> CallResult:
    """Never raises: `SystemExit` or a cancellation in a task is that task's outcome, not the worker's.

    Async hooks go outside plain ones, which run where the task does: in its thread, or on this loop.
    """
    call = _Body(partial(task.function, *([ctx] if task.signature.takes_context else []), **arguments))
    try:
        async with AsyncExitStack() as stack:
            hooks, plain = [hook(ctx) for hook in run_hooks], []
            for hook in hooks:
                if isinstance(hook, AbstractAsyncContextManager):
                    _join(ctx, await stack.enter_async_context(hook))
                else:
                    plain.append(hook)
            if task.is_async:
                for hook in plain:
                    _join(ctx, stack.enter_context(hook))
                await call.on_this_loop()
            elif (error := await backend.threads.run(partial(call.in_this_thread, plain, ctx))) is not None:
                raise error
    except BaseException as error:
        missing = task.signature.missing_in(error)
        return results.refused(missing) if missing else results.raised(call.original_of(error), backend.mask)
    return results.returned(call.value, task.signature.write_result)


class _Body:
    """The task's own call, inside the hooks."""

    def __init__(self, function: Callable[[], Any]) -> None:
        self.value: object = None
        self._function = function
        self._error: BaseException | None = None

    async def on_this_loop(self) -> None:
        with self:
            self.value = _finished(await self._function())

    def in_this_thread(self, hooks: Sequence[Any], ctx: Context) -> BaseException | None:
        """The error is returned, since a future cannot carry every kind (`StopIteration`, for one)."""
        try:
            with ExitStack() as stack:
                for hook in hooks:
                    _join(ctx, stack.enter_context(hook))
                with self:
                    self.value = _finished(self._function())
        except BaseException as error:
            return error
        return None

    def original_of(self, error: BaseException) -> BaseException:
        """contextlib assigns to an exception that passes through a hook, which an immutable one refuses."""
        if self._error is None or isinstance(error, Fail | Skip | RetryLater):
            return error
        try:
            self._error.__traceback__ = self._error.__traceback__
        except Exception:
            return self._error
        return error

    def __enter__(self) -> None:
        return

    def __exit__(self, kind: object, error: BaseException | None, frames: object) -> None:
        self._error = error


def _join(ctx: Context, yielded: object) -> None:
    if isinstance(yielded, Mapping):
        ctx.resources.update(yielded)


def _finished(value: object) -> object:
    """A decorator or a missing `await` can leave the task's work undone, and that is no success."""
    if inspect.iscoroutine(value):
        value.close()
        raise Fail(
            "the task returned a coroutine; await it, and make the outermost decorator `async def` too"
        )
    if inspect.isasyncgen(value):
        raise Fail("the task returned an async generator, which does no work until it is read")
    return list(value) if inspect.isgenerator(value) else value
