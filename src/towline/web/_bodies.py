"""The bodies of the API's requests and answers."""

from __future__ import annotations

from datetime import datetime
from typing import Any, Literal

from msgspec import Struct, field

from towline._jobs.job import Job
from towline._jobs.states import State
from towline._jobs.stats import OverrideInfo, ScheduleInfo, WorkerInfo
from towline._jobs.wire import Event
from towline._ops.job_logs import LogEntry


class NewJob(Struct, forbid_unknown_fields=True):
    """A call by name. Durations are seconds; a `delay` of "forever" waits to be completed from outside."""

    task: str
    args: dict[str, Any] = field(default_factory=dict)
    delay: float | Literal["forever"] | None = None
    run_at: datetime | None = None
    queue: str | None = None
    priority: int | None = None
    key: str | None = None
    key_until: Literal["finished", "started"] | float | None = None
    replace: bool | None = None
    meta: dict[str, str] | None = None
    expires: float | datetime | None = None
    inherit: bool | None = None


class Completion(Struct, forbid_unknown_fields=True):
    result: Any = None
    expect: str | None = None
    check: bool = False


class Retry(Struct, forbid_unknown_fields=True):
    args: dict[str, Any] | None = None


class NewMessage(Struct, forbid_unknown_fields=True):
    topic: str
    value: Any
    key: str | None = None


class NewSchedule(Struct, forbid_unknown_fields=True):
    """A call by name, and either `cron` or `every`. Durations are seconds."""

    task: str
    args: dict[str, Any] = field(default_factory=dict)
    queue: str | None = None
    priority: int | None = None
    meta: dict[str, str] | None = None
    expires: float | None = None
    cron: str | None = None
    every: float | None = None
    tz: str = "UTC"
    missed: Literal["skip", "latest", "all"] = "latest"
    overlap: bool = False
    spread: float = 0


class Backfill(Struct, forbid_unknown_fields=True):
    """From `start` up to but not including `end`. Each is a time with its zone, or a date in the schedule's zone."""

    start: str
    end: str
    priority: int | None = None


class Tick(Struct, forbid_unknown_fields=True):
    """A time with its zone, or a date in the schedule's zone."""

    tick: str | None = None


class NewOverride(Struct, forbid_unknown_fields=True):
    """A `count` of 0 pauses, and null removes the override."""

    count: int | None
    value: Any = None
    until: datetime | None = None


class Error(Struct):
    error: str


class Health(Struct):
    status: str = "ok"


class Enqueued(Struct):
    id: int
    created: bool


class Backfilled(Struct):
    jobs: list[Enqueued]


class Sent(Struct):
    stored: bool


class Deleted(Struct):
    deleted: int


class Paused(Struct):
    queue: str
    paused: bool


class Counts(Struct):
    blocked: int
    scheduled: int
    pending: int
    running: int
    retrying: int
    completed: int
    dead: int
    cancelled: int
    states: dict[State, int]
    oldest_pending: float | None


class Stats(Counts):
    """`age` is how many seconds ago the jobs were counted: zero, unless the store is large."""

    queues: dict[str, Counts]
    tasks: dict[str, Counts]
    paused: list[str]
    age: float


class Cause(Struct):
    cause: str
    jobs: int
    message: str
    fix: str


class Stranded(Struct):
    stranded: list[Cause]


class Workers(Struct):
    workers: list[WorkerInfo]
    total: int


class Jobs(Struct):
    jobs: list[Job]
    cursor: int | None


class Schedules(Struct):
    schedules: list[ScheduleInfo]
    cursor: str | None


class Overrides(Struct):
    overrides: list[OverrideInfo]


class Failure(Struct):
    state: State
    task: str
    error_type: str
    cause: str | None
    jobs: int
    newest: int


class Failures(Struct):
    failures: list[Failure]
    age: float


class DeadJobs(Struct):
    jobs: list[Job]
    total: int


class Logs(Struct):
    logs: list[LogEntry]


class History(Struct):
    events: list[Event]
