"""A job as users are shown it, and the errors that carry one."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import datetime
from typing import Any

from towline._common import clock
from towline._common.errors import InvalidJob, TowlineError
from towline._common.stored import read_meta
from towline._jobs import extra
from towline._jobs.job_error import JobError, read_error
from towline._jobs.row import Row
from towline._jobs.states import FINISHED, State
from towline._tasks import codec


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
    if row.state == State.BLOCKED and not extra.parked(row):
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
        error=current_error(row),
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


def current_error(row: Row) -> JobError | None:
    """Its last failure, unless it is a function that has got past that. The row still has it, for `ctx.error`."""
    if not row.error or row.state in FINISHED or not extra.has_checkpoints(row.extra, row.step):
        return read_error(row.error)
    # A new checkpoint resets the counts. So does a retry by hand, but that resets `attempt` too.
    saved_since = row.attempt and not (row.failures or row.crashes)
    return None if saved_since or extra.parked(row) else read_error(row.error)


def _readable(payload: str) -> Any:
    try:
        return codec.plain(payload)
    except InvalidJob:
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


class _AboutJob(TowlineError):
    def __init__(self, message: str, job: Job) -> None:
        super().__init__(message, job)
        self.job = job
        self.job_id = job.id

    def __str__(self) -> str:
        return str(self.args[0])


class JobFailed(_AboutJob):
    """The job that was waited for is dead or cancelled. `job` is its snapshot."""


def failure_of(job: Job) -> JobFailed:
    return JobFailed(f"job {job.id} ({job.task}) is {job.state}" + (f": {job.error}" if job.error else ""), job)


class JobFinished(_AboutJob):
    """The job had already finished. `job` is its snapshot."""


class WrongStep(_AboutJob):
    """The job is not at the expected task. `job` is its snapshot."""
