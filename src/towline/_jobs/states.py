"""The states of a job, and every transition between them."""

from __future__ import annotations

import enum
from collections.abc import Set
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
    sources: Set[str]
    targets: Set[str]


#: By event name. One more transition has no event, since only time makes it: scheduled or retrying to pending.
TRANSITIONS: Final = {
    "job.enqueued": Transition(set(), {BLOCKED, SCHEDULED, PENDING}),
    "job.replaced": Transition(WAITING, {BLOCKED, SCHEDULED, PENDING}),
    "job.unblocked": Transition({BLOCKED}, {SCHEDULED, PENDING}),
    "job.started": Transition({PENDING}, {RUNNING}),
    "job.completed": Transition(UNFINISHED, {COMPLETED}),
    "job.continued": Transition(UNFINISHED, {BLOCKED, SCHEDULED, PENDING}),
    "job.fell_back": Transition({RUNNING}, {BLOCKED, SCHEDULED, PENDING}),
    "job.failed": Transition({RUNNING}, {RETRYING, PENDING}),
    "job.reaped": Transition({RUNNING}, {RETRYING, PENDING}),
    "job.rescheduled": Transition({RUNNING}, {SCHEDULED, PENDING}),
    "job.parked": Transition({RUNNING}, {BLOCKED, SCHEDULED, PENDING}),
    "job.woken": Transition({SCHEDULED}, {PENDING}),
    "job.released": Transition({RUNNING}, {PENDING}),
    "job.dead": Transition({RUNNING}, {DEAD}),
    "job.cancelled": Transition(UNFINISHED, {CANCELLED}),
    "job.skipped": Transition({DEAD, CANCELLED}, {DEAD, CANCELLED}),
    "job.retried": Transition(FINISHED | {SCHEDULED, RETRYING}, {BLOCKED, SCHEDULED, PENDING}),
}
