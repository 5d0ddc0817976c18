"""What users are shown: snapshots of jobs, of workers and of the whole queue."""

from __future__ import annotations

import traceback
from dataclasses import dataclass, field
from datetime import datetime
from typing import TYPE_CHECKING, Any, Generic, NoReturn, TypeVar

import msgspec

from towline._model import clock, codec, text
from towline._model.row import Row
from towline._model.states import State
from towline._model.text import no_attribute

if TYPE_CHECKING:
    from towline._model.task import Task

R_co = TypeVar("R_co", covariant=True)

#: How we came to call a handler is of no interest in its traceback.
_CALLERS = ("towline._worker.", "towline._model.task")
#: What Celery and Dramatiq have on a result.
_INSTEAD = {
    **dict.fromkeys(("get", "get_result", "result", "wait"), "client.wait(job)"),
    **dict.fromkeys(("state", "status", "ready"), "client.get(job).state"),
    "revoke": "client.cancel(job)",
}


class JobRef(Generic[R_co]):
    """A stored job, as `enqueue` returns it: its `id`, typed by its output so that `wait` can decode that.

    `created` is False when its key matched a job that was already there. Two with one id are equal.
    """

    __slots__ = ("_task", "created", "id")

    def __init__(self, id: int, created: bool = True, _task: Task[..., Any] | None = None) -> None:
        self.id = id
        self.created = created
        self._task = _task

    def __eq__(self, other: object) -> bool:
        return isinstance(other, JobRef) and other.id == self.id

    def __hash__(self) -> int:
        return hash(self.id)

    def __repr__(self) -> str:
        return f"JobRef(id={self.id}, created={self.created})"

    def __reduce__(self) -> tuple[Any, ...]:
        return JobRef, (self.id, self.created)

    if not TYPE_CHECKING:  # or a type checker would accept any name

        def __getattr__(self, name: str) -> NoReturn:
            raise no_attribute(self, name, _INSTEAD)


@dataclass(frozen=True, slots=True)
class JobError:
    """Why an attempt failed. `type` is the name of the exception's class. Long texts are cut in the middle."""

    type: str
    message: str
    traceback: str | None = field(default=None, repr=False)

    def __str__(self) -> str:
        return f"{self.type}: {self.message}" if self.message else self.type


def describe(exception: BaseException) -> JobError:
    """This cannot fail, however odd the exception, and its result is small enough to store."""
    try:
        message = str(exception)
    except BaseException:
        message = "(its message cannot be printed)"
    try:
        frames = exception.__traceback__
        while frames and frames.tb_next and frames.tb_frame.f_globals.get("__name__", "").startswith(_CALLERS):
            frames = frames.tb_next
        lines = "".join(traceback.format_exception(type(exception), exception, frames))
    except BaseException:
        lines = "(its traceback cannot be printed)"
    return JobError(text.scrub(type(exception).__name__, 128), text.scrub(message, 2_000), text.scrub(lines, 16_000))


def read_error(stored: str | None) -> JobError | None:
    return None if stored is None else msgspec.json.decode(stored, type=JobError)


def read_meta(stored: str | None) -> dict[str, str]:
    return {} if stored is None else msgspec.json.decode(stored, type=dict[str, str])


def write(value: object) -> str:
    """JSON for values that we made or checked ourselves."""
    return msgspec.json.encode(value).decode()


@dataclass(frozen=True, slots=True)
class Progress:
    """What a handler last passed to `ctx.progress`; for a blocked job, how many of its blockers are done."""

    done: int | float
    total: int | float | None = None
    note: str | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class Job:
    """A job as it was when it was read. `args` and `output` are plain JSON.

    `origin` is the task that it was enqueued as. `task`, `args`, `queue`, `priority` and `run_at` are those of its
    current `step`, counted from 1, and `attempt` is 0 until that step first starts. `run_at` is None while it waits
    only to be completed from outside, and `worker` is None once it has been.
    """

    id: int
    state: State
    origin: str
    task: str
    args: dict[str, Any]
    step: int
    attempt: int
    output: Any
    error: JobError | None
    progress: Progress | None
    queue: str
    priority: int
    key: str | None
    meta: dict[str, str]
    worker: str | None
    run_at: datetime | None
    created_at: datetime
    started_at: datetime | None
    finished_at: datetime | None


def snapshot(row: Row, progress: Progress | None = None) -> Job:
    if row.state == State.BLOCKED:
        progress = Progress(row.blockers - row.waiting, row.blockers)
    args = _readable(row.args)
    return Job(
        id=row.id,
        state=State(row.state),
        origin=row.origin or row.task,
        task=row.task,
        args=args if isinstance(args, dict) else {"": args},
        step=row.step,
        attempt=row.attempt,
        output=None if row.output is None else _readable(row.output),
        error=read_error(row.error),
        progress=progress,
        queue=row.queue,
        priority=row.priority,
        key=row.job_key,
        meta=read_meta(row.meta),
        worker=row.worker,
        run_at=clock.maybe_datetime(row.run_at),
        created_at=clock.to_datetime(row.created_at),
        started_at=clock.maybe_datetime(row.started_at),
        finished_at=clock.maybe_datetime(row.finished_at),
    )


def _readable(payload: str) -> Any:
    try:
        return codec.plain(payload)
    except (ValueError, RecursionError):
        return payload  # written by another producer; one bad row must not hide a page of jobs


@dataclass(frozen=True, slots=True, kw_only=True)
class Report:
    """How a job has gone so far, over all its steps. `waiting` and `running` are seconds."""

    job_id: int
    outcome: State
    steps: int
    attempts: int
    waiting: float
    running: float
    error: JobError | None


@dataclass(frozen=True, slots=True, kw_only=True)
class Counts:
    """How many jobs are in each state: `counts["dead"]`, or all of them in `states`.

    `oldest_pending` is for how many seconds the oldest pending job has been due, or None if none is pending.
    """

    states: dict[State, int]
    oldest_pending: float | None

    def __getitem__(self, state: State | str) -> int:
        return self.states[State(state)]

    __iter__ = None  # or `in` and `for` would try the numbers from 0 as states


@dataclass(frozen=True, slots=True, kw_only=True)
class Stats(Counts):
    """`Counts` for the whole store, the same by queue and by task, and the names of the queues that are `paused`."""

    queues: dict[str, Counts]
    tasks: dict[str, Counts]
    paused: tuple[str, ...]


@dataclass(frozen=True, slots=True, kw_only=True)
class WorkerInfo:
    """A live worker. `running` of its `concurrency` slots are busy, and `queues` is None when it serves them all."""

    id: str
    host: str
    pid: int
    concurrency: int
    tasks: tuple[str, ...]
    queues: tuple[str, ...] | None
    running: int
    started_at: datetime
    last_seen: datetime
