"""What a handler is given."""

from __future__ import annotations

import sys
import threading
from collections.abc import Awaitable, Callable, Coroutine, Iterable
from datetime import datetime
from typing import Any, Literal, ParamSpec, TypeVar, overload

from towline._client import reading
from towline._client.arguments import task_names
from towline._common import clock
from towline._common.checks import check_text
from towline._common.errors import InvalidJob
from towline._common.stored import digest, read_meta, write
from towline._common.text import brief
from towline._db.contract import Op
from towline._db.runner import Steps, adrive, drive
from towline._jobs import extra
from towline._jobs.job import Job, JobFailed, Progress
from towline._jobs.job_error import JobError, read_error
from towline._jobs.states import COMPLETED
from towline._ops import views
from towline._tasks import codec
from towline._tasks.call import Call
from towline._tasks.task import Task
from towline._tasks.topic import Topic, encode_for, topic_name
from towline._worker import logs
from towline._worker.durable import children, waits
from towline._worker.durable.once import OnceScope, once
from towline._worker.durable.state import Durable, current_once
from towline._worker.emissions import Emissions
from towline._worker.shared_context import Awaiting, Blocking, SharedContext
from towline._worker.transactions import Scope, Source

P = ParamSpec("P")
T = TypeVar("T")

_LOCK = threading.Lock()


def _amount(value: object, name: str) -> int | float:
    """As an exact int or float: a subclass, such as NumPy's, could not be stored."""
    if isinstance(value, bool) or not isinstance(value, (int, float)) or not abs(value) <= sys.float_info.max:
        raise InvalidJob(f"progress takes a finite number as {name}, not {brief(value)}")
    return int(value) if isinstance(value, int) else float(value)


class _Context(SharedContext):
    __slots__ = ("_durable", "_key")

    def __init__(self, scope: Scope) -> None:
        super().__init__(scope)
        self._durable: Durable | None = None
        #: The step's idempotency key, once the handler has asked for it.
        self._key: str | None = None

    @property
    def job_id(self) -> int:
        """The same in every step of the job."""
        return self._claim.id

    @property
    def args(self) -> dict[str, Any]:
        """This step's arguments as they are stored: plain JSON."""
        args: dict[str, Any] = codec.plain(self._claim.args)
        return args

    @property
    def step(self) -> int:
        """Which step of its job this is, from 1."""
        return self._claim.step

    @property
    def attempt(self) -> int:
        """1 plus this step's failures and crashes."""
        return self._claim.attempt

    @property
    def meta(self) -> dict[str, str]:
        """The job's `meta`, which its continuations and the jobs that it enqueues inherit."""
        return read_meta(self._claim.meta)

    @property
    def error(self) -> JobError | None:
        """The previous failure; in a fallback, the one that led to it."""
        return read_error(self._claim.error)

    @property
    def tick(self) -> datetime | None:
        """The scheduled instant, in its schedule's zone, if a schedule made this job."""
        claim = self._claim
        return None if claim.tick is None else clock.to_datetime(claim.tick).astimezone(clock.zone(claim.zone))

    @property
    def idempotency_key(self) -> str:
        """Unique in the world to this step, or inside `once` to that checkpoint. It is the same in each attempt."""
        key = self._attempt.idempotency_key(self._claim)
        if isinstance(scope := self._here(), OnceScope):
            return digest(write([key, *scope.key]).encode(), 16)
        self._key = key
        return key

    def progress(self, done: float, total: float | None = None, note: str | None = None) -> None:
        """Report how far it has got. This never blocks: the latest report is stored a moment later."""
        report = Progress(
            _amount(done, "done"),
            None if total is None else _amount(total, "total"),
            None if note is None else check_text(note, "a progress note", 1000),
        )
        if not self._attempt.control.reason:
            self._attempt.host.report_progress(self._claim, report)

    def emit(self, topic: Topic[T], value: T) -> None:
        """Add a value to the job's live output, for `client.follow`. This never blocks."""
        name, text = topic_name(topic), encode_for(topic, value)
        attempt, scope, here = self._attempt, self._scope, self._here()
        codec.check_size(text, attempt.host.max_payload, f"a value for the topic {name}")
        if attempt.control.reason or scope.parking:  # none of it could be kept
            return
        if scope.returned or here.over:
            ended = "the function of its ctx.once had ended" if here.over else "its handler had returned"
            raise InvalidJob(f"ctx.emit was called after {ended}, so nothing would keep the value; emit before then")
        if here is scope and self._durable and self._durable.has_calls and logs.current.get() is not self._claim:
            raise InvalidJob(
                "ctx.emit was called from a thread that cannot tell whether it is inside a ctx.once; start that "
                "thread's work with asyncio.to_thread or contextvars.copy_context().run"
            )
        if scope.emissions is None:
            with _LOCK:
                scope.emissions = scope.emissions or Emissions(self._claim, attempt.host.report_emitted)
        scope.emissions.add(name, text, None if here is scope else here)

    def _followed(self) -> tuple[int, ...]:
        """The blockers that only keep its turn in a backfill, which the handler is not shown."""
        return extra.read(self._claim.extra, self._claim.step).follows

    def _function(self) -> Durable:
        if self._durable is None:
            with _LOCK:
                self._durable = self._durable or Durable(self._scope)
        return self._durable

    def _here(self) -> Scope:
        scope = self._durable and current_once.get()
        return scope if scope and scope.attempt is self._attempt else self._scope

    def _begin(self, source: Source | None) -> Steps[Any]:
        if (scope := self._here()) is self._scope and self._durable:
            self._durable.check_no_calls()
        return scope.begin(self, source)

    def _outputs(self, task: Task[..., Any] | str) -> Op[list[Any]]:
        names, claim, core = task_names(task), self._claim, self._core()
        outputs: list[Any] = []
        cursor, followed = None, self._followed()
        while True:
            rows, cursor = yield from core.read(None, views.blocker_rows, claim.id, claim.step, cursor, 2000)
            completed = (row for row in rows if row.state == COMPLETED and (row.origin or row.task) in names)
            outputs += (
                reading.output_of(row, task if isinstance(task, Task) else None)
                for row in completed
                if row.id not in followed
            )
            if cursor is None:
                return outputs


class Context(_Context, Blocking):
    """The context of a `def` handler."""

    __slots__ = ()

    @overload
    def outputs(self, task: Task[..., T]) -> list[T]: ...
    @overload
    def outputs(self, task: str) -> list[Any]: ...
    def outputs(self, task: Task[..., Any] | str) -> list[Any]:
        """The outputs of the completed blockers that were enqueued as `task`, in the order given."""
        return self.client._do(self._outputs(task))

    def blockers(self) -> list[Job]:
        """All of this step's blockers, in the order given."""
        found, followed = self.client._each(reading.blockers(self._core(), self.job_id, self.step)), self._followed()
        return [job for job in found if job.id not in followed]

    def once(self, name: str, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        """Call `fn` and save its result, or give the result that an earlier run of this step saved.

        Inside `fn`, `ctx.begin()` commits with the checkpoint, and `ctx.idempotency_key` is the checkpoint's own.
        """
        result: T = drive(once(self._function(), name, fn, args, kwargs, self._key))
        return result

    def sleep(self, when: clock.Duration | datetime, /, *, name: str | None = None) -> None:
        """Park until an instant, or for a duration from when this was first reached."""
        drive(waits.sleep(self._function(), when, name))

    def receive(self, topic: Topic[T], *, timeout: clock.Duration | None = None, name: str | None = None) -> T | None:
        """Take the oldest unread message on the topic, parking until there is one. None at the timeout."""
        return drive(waits.receive(self._function(), topic, timeout, name))

    def run(self, call: Call[T], *, name: str | None = None) -> T:
        """Enqueue a child job, park until it has finished, and give its output. Raises `JobFailed`."""
        output: T = drive(children.run(self._function(), call, name))
        return output

    @overload
    def gather(
        self, calls: Iterable[Call[T]], *, name: str | None = None, return_exceptions: Literal[False] = False
    ) -> list[T]: ...
    @overload
    def gather(
        self, calls: Iterable[Call[T]], *, name: str | None = None, return_exceptions: bool
    ) -> list[T | JobFailed]: ...
    def gather(
        self, calls: Iterable[Call[Any]], *, name: str | None = None, return_exceptions: bool = False
    ) -> list[Any]:
        """`run` for many: their outputs in order, once all have finished."""
        return drive(children.gather(self._function(), calls, name, return_exceptions))


class AsyncContext(_Context, Awaiting):
    """The context of an `async def` handler: `Context`, with whatever waits awaited."""

    __slots__ = ()

    @overload
    async def outputs(self, task: Task[..., T]) -> list[T]: ...
    @overload
    async def outputs(self, task: str) -> list[Any]: ...
    async def outputs(self, task: Task[..., Any] | str) -> list[Any]:
        """The outputs of the completed blockers that were enqueued as `task`, in the order given."""
        return await self.client._do(self._outputs(task))

    async def blockers(self) -> list[Job]:
        """All of this step's blockers, in the order given."""
        found, followed = self.client._each(reading.blockers(self._core(), self.job_id, self.step)), self._followed()
        return [job async for job in found if job.id not in followed]

    # These are not `async def`, since a name is counted at the call and not when it is awaited.
    @overload
    def once(
        self, name: str, fn: Callable[P, Awaitable[T]], /, *args: P.args, **kwargs: P.kwargs
    ) -> Coroutine[Any, Any, T]: ...
    @overload
    def once(self, name: str, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Coroutine[Any, Any, T]: ...
    def once(self, name: str, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Coroutine[Any, Any, Any]:
        """Call `fn` and save its result, or give the result that an earlier run of this step saved.

        Inside `fn`, `ctx.begin()` commits with the checkpoint, and `ctx.idempotency_key` is the checkpoint's own.
        Several may run at once. A plain `fn` is called on the event loop, so it must not block.
        """
        return adrive(once(self._function(), name, fn, args, kwargs, self._key))

    def sleep(self, when: clock.Duration | datetime, /, *, name: str | None = None) -> Coroutine[Any, Any, None]:
        """Park until an instant, or for a duration from when this was first reached."""
        return adrive(waits.sleep(self._function(), when, name))

    def receive(
        self, topic: Topic[T], *, timeout: clock.Duration | None = None, name: str | None = None
    ) -> Coroutine[Any, Any, T | None]:
        """Take the oldest unread message on the topic, parking until there is one. None at the timeout."""
        return adrive(waits.receive(self._function(), topic, timeout, name))

    def run(self, call: Call[T], *, name: str | None = None) -> Coroutine[Any, Any, T]:
        """Enqueue a child job, park until it has finished, and give its output. Raises `JobFailed`."""
        return adrive(children.run(self._function(), call, name))

    @overload
    def gather(
        self, calls: Iterable[Call[T]], *, name: str | None = None, return_exceptions: Literal[False] = False
    ) -> Coroutine[Any, Any, list[T]]: ...
    @overload
    def gather(
        self, calls: Iterable[Call[T]], *, name: str | None = None, return_exceptions: bool
    ) -> Coroutine[Any, Any, list[T | JobFailed]]: ...
    def gather(
        self, calls: Iterable[Call[Any]], *, name: str | None = None, return_exceptions: bool = False
    ) -> Coroutine[Any, Any, list[Any]]:
        """`run` for many: their outputs in order, once all have finished."""
        return adrive(children.gather(self._function(), calls, name, return_exceptions))
