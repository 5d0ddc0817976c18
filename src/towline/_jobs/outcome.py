"""How an attempt ended, as a worker reports it."""

from __future__ import annotations

import enum
from collections.abc import Iterable
from operator import attrgetter
from typing import Literal, NamedTuple, TypeAlias

import msgspec

from towline._jobs.checkpoint import Checkpoint, Key, Parking
from towline._jobs.emitted import Emitted
from towline._jobs.job_error import JobError
from towline._jobs.policy import Policy, Raised, class_names
from towline._jobs.row import Claim
from towline._tasks.step import Step

#: Why an attempt was aborted.
Reason: TypeAlias = Literal[
    "taken_by_another_worker", "already_completed", "not_found", "error", "cancelled", "timeout", "shutdown"
]


class Ending(enum.Enum):
    COMPLETED = enum.auto()  # with `output`
    CONTINUED = enum.auto()  # with `step`
    FAILED = enum.auto()  # with `error`, to be tried again as `policy` allows
    CRASHED = enum.auto()  # the same, but its worker or process was lost
    FATAL = enum.auto()  # with `error`, which a retry would only repeat
    CANCELLED = enum.auto()  # with `error`
    RESCHEDULED = enum.auto()  # with `delay` or `run_at`
    PARKED = enum.auto()  # with `parking`
    RELEASED = enum.auto()  # handed back, with no attempt used
    EXPIRED = enum.auto()  # it was claimed too late, and no attempt started


class Outcome(msgspec.Struct):
    job_id: int
    token: int
    ending: Ending
    output: str | None = None
    step: Step | None = None
    error: JobError | None = None
    policy: Policy = Policy()
    delay: int = 0
    run_at: int | None = None
    raised: Raised = frozenset()
    #: False only if the handler is known not to have been called.
    called: bool = True
    #: After `Throttled`, the kind and names of the records that are to keep other jobs from starting meanwhile.
    closes: tuple[str, tuple[str, ...]] | None = None
    #: If it continues from the first step, that step's arguments. The store is then spared a read of them.
    first_args: str | None = None
    #: In a batch: whether it comes from this member's own item or result, and not from how the whole call ended.
    own: bool = False

    parking: Parking | None = None
    #: Checkpoints to store with a failure, in place of those that are there.
    checkpoints: tuple[tuple[Key, Checkpoint], ...] = ()
    #: Whether the step may have saved checkpoints, which its completion must drop.
    has_checkpoints: bool = False
    #: Live output to keep, if the step completes, continues or parks.
    emitted: tuple[Emitted, ...] = ()
    #: The attempt's log records, as JSON, if they are to be kept with the job.
    log: str | None = None

    @property
    def plain(self) -> bool:
        """Whether it only stores an output, and so can take the store's fast path."""
        return self.ending is Ending.COMPLETED and not (self.log or self.has_checkpoints or self.emitted)

    def is_fatal(self) -> bool:
        """Whether the error is one that no retry would mend."""
        return self.ending is Ending.FATAL or not self.policy.retries(self.raised)

    def is_final(self, failures: int, crashes: int) -> bool:
        """Whether the step is not to be tried again. The counts include this attempt."""
        policy = self.policy
        if policy.at_most_once and self.called:
            return True
        if self.ending is Ending.CRASHED:
            return crashes >= policy.max_crashes
        return self.is_fatal() or (policy.max_attempts is not None and failures >= policy.max_attempts)


class Completion(NamedTuple):
    """A plain completion: an output to store, with no next step and no log."""

    job_id: int
    token: int
    output: str
    #: As its claim had it. If it is not zero, the caller must apply the blocker results that this leaves.
    watched: int = 0

    @classmethod
    def of(cls, claim: Claim, outcome: Outcome) -> Completion:
        return cls(claim.id, claim.token, outcome.output or "null", claim.watched)


def any_watched(done: Iterable[Completion]) -> bool:
    return any(map(attrgetter("watched"), done))


class Verdict(enum.Enum):
    """What became of an outcome."""

    APPLIED = enum.auto()
    LOCKED = enum.auto()  # another transaction holds the row: keep the claim and try again
    LOST = enum.auto()  # the job is no longer ours


def timeout_details(timeout: float) -> tuple[JobError, Raised]:
    """An outcome's `error` and `raised` after a timeout, whichever worker noticed it."""
    error = JobError("TimeoutError", f"the attempt ran past its timeout of {timeout:g} s")
    return error, frozenset({class_names(TimeoutError)})
