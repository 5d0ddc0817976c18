"""How an attempt ended, as a worker reports it."""

from __future__ import annotations

import enum

import msgspec

from towline._jobs.job_error import JobError
from towline._tasks.retry import Retry
from towline._tasks.step import Step


class Ending(enum.Enum):
    COMPLETED = enum.auto()  # with `output`
    CONTINUED = enum.auto()  # with `step`
    FAILED = enum.auto()  # with `error`, to be tried again as `retry` allows
    CRASHED = enum.auto()  # the same, but its worker or process was lost
    FATAL = enum.auto()  # with `error`
    CANCELLED = enum.auto()  # with `error`
    RESCHEDULED = enum.auto()  # with `delay` or `run_at`
    RELEASED = enum.auto()  # handed back unharmed
    DISOWNED = enum.auto()  # like FAILED, but it is expected to find the job no longer ours


class Outcome(msgspec.Struct):
    job_id: int
    token: int
    ending: Ending
    output: str | None = None
    step: Step | None = None
    error: JobError | None = None
    retry: Retry | None = None
    delay: int = 0
    run_at: int | None = None


class Verdict(enum.Enum):
    """What became of an outcome."""

    APPLIED = enum.auto()
    LOCKED = enum.auto()  # another transaction holds the row: keep the claim and try again
    LOST = enum.auto()  # the job is no longer ours
