"""The whole queue and its workers, as users are shown them."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import datetime
from typing import Any

from towline._jobs.states import State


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
    """A live worker. `running` of its `concurrency` slots are busy, and `queues` is None when it serves them all.

    It takes no jobs while it is `draining`, or `stalled` by something that blocks its event loop. `abandoned` of the
    busy slots are held by handlers that were told to stop and have not.
    """

    id: str
    host: str
    pid: int
    concurrency: int
    tasks: tuple[str, ...]
    queues: tuple[str, ...] | None
    running: int
    started_at: datetime
    last_seen: datetime
    draining: bool = False
    stalled: bool = False
    abandoned: int = 0


@dataclass(frozen=True, slots=True, kw_only=True)
class OverrideInfo:
    """The `count` in force for the limit or rate called `name`: for one `value` of its `per` (as plain JSON), or for
    all if that is None. It lasts `until` then, or until it is removed."""

    name: str
    count: int
    value: Any
    until: datetime | None


@dataclass(frozen=True, slots=True, kw_only=True)
class ScheduleInfo:
    """A schedule, from code or made at run time. `timing` is its cron expression, or a text such as "every 60 s".

    `next_tick` is None while it is `paused`. `last_job` is the id of the job that `last_tick` made.
    """

    name: str
    task: str
    args: dict[str, Any]
    timing: str
    tz: str
    paused: bool
    next_tick: datetime | None
    last_tick: datetime | None
    last_job: int | None
