"""A job as users are shown it."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import datetime
from typing import TYPE_CHECKING, Any, Generic, NoReturn, TypeVar

from towline._common import clock
from towline._common.stored import read_meta
from towline._common.text import no_attribute
from towline._jobs.job_error import JobError, read_error
from towline._jobs.row import Row
from towline._jobs.states import State
from towline._tasks import codec

if TYPE_CHECKING:
    from towline._tasks.task import Task

R_co = TypeVar("R_co", covariant=True)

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
