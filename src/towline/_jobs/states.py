"""The states of a job, and every transition between them."""

from __future__ import annotations

import enum
from typing import Final, NamedTuple


class State(enum.StrEnum):
    """Where a job stands. Each member equals its name in lower case, so `job.state == "dead"` works.

    It is `blocked` by other jobs, `scheduled` for later, `pending` until a worker takes it, `running`, or `retrying`
    after a backoff. The finished states are `completed`, `dead` and `cancelled`.
    """

    BLOCKED = "blocked"
    SCHEDULED = "scheduled"
    PENDING = "pending"
    RUNNING = "running"
    RETRYING = "retrying"
    COMPLETED = "completed"
    DEAD = "dead"
    CANCELLED = "cancelled"


# Rows hold plain strings, which is what drivers bind and return.
BLOCKED: Final = "blocked"
SCHEDULED: Final = "scheduled"
PENDING: Final = "pending"
RUNNING: Final = "running"
RETRYING: Final = "retrying"
COMPLETED: Final = "completed"
DEAD: Final = "dead"
CANCELLED: Final = "cancelled"

WAITING: Final = frozenset({BLOCKED, SCHEDULED, PENDING, RETRYING})
UNFINISHED: Final = WAITING | {RUNNING}
FINISHED: Final = frozenset({COMPLETED, DEAD, CANCELLED})


class Transition(NamedTuple):
    sources: frozenset[str]
    targets: frozenset[str]


def _transition(sources: frozenset[str] | set[str], *targets: str) -> Transition:
    return Transition(frozenset(sources), frozenset(targets))


#: By event name. One more transition has no event, since only time makes it: scheduled or retrying to pending.
TRANSITIONS: Final = {
    "job.enqueued": _transition(set(), BLOCKED, SCHEDULED, PENDING),
    "job.replaced": _transition(WAITING, BLOCKED, SCHEDULED, PENDING),
    "job.unblocked": _transition({BLOCKED}, SCHEDULED, PENDING),
    "job.started": _transition({PENDING}, RUNNING),
    "job.completed": _transition(UNFINISHED, COMPLETED),
    "job.continued": _transition(UNFINISHED, BLOCKED, SCHEDULED, PENDING),
    "job.fell_back": _transition({RUNNING}, BLOCKED, SCHEDULED, PENDING),
    "job.failed": _transition({RUNNING}, RETRYING, PENDING),
    "job.reaped": _transition({RUNNING}, RETRYING, PENDING),
    "job.rescheduled": _transition({RUNNING}, SCHEDULED, PENDING),
    "job.released": _transition({RUNNING}, PENDING),
    "job.dead": _transition({RUNNING}, DEAD),
    "job.cancelled": _transition(UNFINISHED, CANCELLED),
    "job.retried": _transition(FINISHED | {SCHEDULED, RETRYING}, BLOCKED, SCHEDULED, PENDING),
}
