"""How an attempt ended, as a worker reports it."""

from __future__ import annotations

import enum
from typing import Final, Literal, TypeAlias

import msgspec

from towline._common.errors import Fatal
from towline._jobs.job_error import JobError
from towline._tasks.retry import Retry
from towline._tasks.step import Step

#: What the main script is called in a child process, so that its guarded part does not run there.
MAIN_IN_CHILD: Final = "__towline_main__"

#: Why an attempt was aborted.
Reason: TypeAlias = Literal[
    "taken_by_another_worker", "already_completed", "not_found", "error", "cancelled", "timeout", "shutdown"
]


class Ending(enum.Enum):
    COMPLETED = enum.auto()  # with `output`
    CONTINUED = enum.auto()  # with `step`
    FAILED = enum.auto()  # with `error`, to be tried again as `retry` allows
    CRASHED = enum.auto()  # the same, but its worker or process was lost
    FATAL = enum.auto()  # with `error`, which a retry would only repeat
    CANCELLED = enum.auto()  # with `error`
    RESCHEDULED = enum.auto()  # with `delay` or `run_at`
    RELEASED = enum.auto()  # handed back, with no attempt used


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
    #: The classes of what was raised, by name, since a child process cannot send the classes themselves.
    raised: frozenset[str] = frozenset()
    #: After `Throttled`, the kind and names of the records that are to keep other jobs from starting meanwhile.
    closes: tuple[str, tuple[str, ...]] | None = None

    def is_fatal(self) -> bool:
        """Whether the error is one that no retry would mend."""
        fatal: tuple[type, ...] = (Fatal, *(self.retry.give_up_on if self.retry else ()))
        return self.ending is Ending.FATAL or any(class_name(kind) in self.raised for kind in fatal)

    #: The attempt's log records, as JSON, if they are to be kept with the job.
    log: str | None = None

    def is_final(self, failures: int, crashes: int) -> bool:
        """Whether the step is not to be tried again. The counts include this attempt."""
        retry = self.retry or Retry()
        if self.ending is Ending.CRASHED:
            return crashes >= retry.max_crashes
        return self.is_fatal() or (retry.max_attempts is not None and failures >= retry.max_attempts)


class Verdict(enum.Enum):
    """What became of an outcome."""

    APPLIED = enum.auto()
    LOCKED = enum.auto()  # another transaction holds the row: keep the claim and try again
    LOST = enum.auto()  # the job is no longer ours


def class_name(kind: type) -> str:
    return f"{'__main__' if kind.__module__ == MAIN_IN_CHILD else kind.__module__}.{kind.__qualname__}"


def class_names(*kinds: type) -> frozenset[str]:
    """The names of these classes and of all their bases."""
    return frozenset(class_name(base) for kind in kinds for base in kind.__mro__)


def timeout_details(timeout: float) -> tuple[JobError, frozenset[str]]:
    """An outcome's `error` and `raised` after a timeout, whichever worker noticed it."""
    return JobError("TimeoutError", f"the attempt ran past its timeout of {timeout:g} s"), class_names(TimeoutError)
