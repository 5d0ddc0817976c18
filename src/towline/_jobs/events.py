"""Events: what listeners are told, and what a job's history is made of."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Final, Literal, TypeAlias, cast

import msgspec

from towline._common import clock
from towline._common.errors import ConfigError
from towline._jobs.job_error import JobError
from towline._jobs.row import Row
from towline._tasks import codec

EventName: TypeAlias = Literal[
    "job.enqueued",
    "job.replaced",
    "job.unblocked",
    "job.started",
    "job.completed",
    "job.continued",
    "job.fell_back",
    "job.failed",
    "job.reaped",
    "job.rescheduled",
    "job.checkpointed",
    "job.parked",
    "job.woken",
    "job.released",
    "job.dead",
    "job.cancelled",
    "job.retried",
    "job.skipped",
    "job.deleted",
    "job.aborted",
    "queue.paused",
    "queue.resumed",
    "worker.started",
    "worker.stalled",
    "worker.disconnected",
    "worker.reconnected",
    "worker.stopping",
    "worker.stopped",
]

#: A job's history keeps this many entries, the latest.
HISTORY_LIMIT: Final = 100


@dataclass(frozen=True, slots=True, kw_only=True)
class Event:
    """One thing that happened to a job, a queue or a worker. Fields that do not apply to its `name` are None.

    `waited` is the seconds from due to started, and `duration` those that the attempt ran. `exception` is there only
    in the process that raised it. A `provisional` event happened inside a caller's `tx`, which may yet roll back.
    `old_args` are the arguments that a retry replaced.
    """

    name: EventName
    at: datetime
    job_id: int | None = None
    task: str | None = None
    queue: str | None = None
    step: int | None = None
    attempt: int | None = None
    worker: str | None = None
    waited: float | None = None
    duration: float | None = None
    reason: str | None = None
    error: JobError | None = None
    exception: BaseException | None = field(default=None, compare=False)
    meta: dict[str, str] = field(default_factory=dict)
    provisional: bool = False
    old_args: dict[str, Any] | None = None


Listener: TypeAlias = Callable[[Event], object]


class Entry(msgspec.Struct, omit_defaults=True):
    """One stored entry in a job's history. `started_at` is there when it ended an attempt."""

    name: str  # not `EventName`, or one entry from a later release would make the whole history unreadable
    at: int
    step: int
    task: str
    queue: str
    attempt: int
    worker: str | None = None
    started_at: int | None = None
    error: JobError | None = None
    old_args: str | None = None

    @classmethod
    def of(cls, row: Row, name: EventName, at: int, worker: str | None = None, started_at: int | None = None) -> Entry:
        return cls(name, at, row.step, row.task, row.queue, row.attempt, worker, started_at)

    def event(self, job_id: int, meta: dict[str, str]) -> Event:
        return Event(
            name=cast(EventName, self.name),
            at=clock.to_datetime(self.at),
            job_id=job_id,
            task=self.task,
            queue=self.queue,
            step=self.step,
            attempt=self.attempt,
            worker=self.worker,
            duration=None if self.started_at is None else max(self.at - self.started_at, 0) / clock.SECOND,
            error=self.error,
            meta=meta,
            old_args=None if self.old_args is None else codec.plain(self.old_args),
        )


read_entry: Final = msgspec.json.Decoder(Entry).decode


def check_listeners(listeners: Iterable[Listener]) -> tuple[Listener, ...]:
    if not isinstance(listeners, Iterable) or not all(map(callable, checked := tuple(listeners))):
        raise ConfigError("listeners must be a list of functions that each take an Event")
    return checked


def must_await(listener: Listener) -> bool:
    return inspect.iscoroutinefunction(listener) or inspect.iscoroutinefunction(type(listener).__call__)


def deliver(listeners: Iterable[Listener], event: Event) -> None:
    for listener in listeners:
        try:
            listener(event)
        except Exception:
            import logging

            logging.getLogger("towline").exception("the listener %r failed on %s", listener, event.name)
