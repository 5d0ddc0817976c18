"""`Client`. It only gives signatures to the logic in `core`, and runs it blocking. `async_client.py` is its twin."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from datetime import date, datetime, tzinfo
from typing import Any, Concatenate, ParamSpec, Self, TypeVar, Unpack, overload

from towline._client import enqueueing, following, reading, schedules, steering
from towline._client.arguments import JobLike, Jobs, States, TaskLike, condition, job_contents, job_filter, seen
from towline._client.base import BaseClient
from towline._client.core import Run, Sleep
from towline._common.clock import Duration
from towline._db.contract import Op
from towline._db.runner import drive
from towline._jobs.emitted import Chunk
from towline._jobs.events import Event
from towline._jobs.job import Job, Report
from towline._jobs.stats import OverrideInfo, ScheduleInfo, Stats, WorkerInfo
from towline._ops import fleet, job_logs, views
from towline._ops.flow import overrides
from towline._store.contract import StoreTransaction
from towline._tasks.call import Call, CallOptions, JobRef, job_id
from towline._tasks.schedule import Missed, at_run_time
from towline._tasks.topic import Topic

P = ParamSpec("P")
R = TypeVar("R")
Cursor = TypeVar("Cursor")


class Client(BaseClient):
    """Enqueues, reads and steers jobs. It connects on first use, and is safe across threads and forks.

    `url` names the store, and defaults to `TOWLINE_URL`. `notify` is another server's URL for wake-ups, or False for
    polling alone. `listeners` are given each event that this client causes. What the function `meta` returns is added
    to every job. `max_payload` limits arguments and outputs, in bytes. `password`, a function at the top level of a
    module, is called for each new connection.

    Where a method takes `tx`, your own connection or session, it acts inside that transaction. Where it takes `states`
    and `step`, it changes a job only if that is in one of those states and at that step, which it checks under a lock.
    """

    _is_async = False

    def migrate(self) -> None:
        """Create or upgrade the schema. It is safe to repeat and to race."""
        self._do(self._core.migrate())

    def enqueue(self, call: Call[R], *, tx: object = None, **options: Unpack[CallOptions]) -> JobRef[R]:
        """Store a call as a job."""
        return self._do(enqueueing.enqueue(self._core, call, tx, options))

    def enqueue_many(self, calls: Iterable[Call[R]], *, tx: object = None) -> list[JobRef[R]]:
        """Store all of these calls, or none."""
        return self._do(enqueueing.enqueue_many(self._core, calls, tx))

    def get(self, job: JobLike, *, tx: object = None, lock: bool = False) -> Job:
        """The job as it is now. With `lock`, it stays so until `tx` ends."""
        return self._do(reading.get(self._core, job, tx, lock))

    def jobs(
        self,
        *,
        state: States | None = None,
        task: TaskLike | None = None,
        queue: str | None = None,
        key: str | None = None,
        error_type: str | type[BaseException] | None = None,
        since: datetime | None = None,
        until: datetime | None = None,
        contains: str | None = None,
        args: Mapping[str, object] | None = None,
        meta: Mapping[str, str] | None = None,
        origin: TaskLike | None = None,
        search: str | None = None,
        limit: int | None = None,
    ) -> Iterator[Job]:
        """The jobs that match every filter given, newest first."""
        match = job_filter(state, task, queue, key, error_type, since, until)
        return self._each(reading.jobs(self._core, match, job_contents(contains, args, meta, origin, search), limit))

    def blockers(self, job: JobLike) -> Iterator[Job]:
        """The blockers of the job's current step, in the order given."""
        return self._each(reading.blockers(self._core, job))

    @overload
    def wait(self, job: JobRef[R], *, timeout: Duration | None = None) -> R: ...
    @overload
    def wait(self, job: JobLike, *, timeout: Duration | None = None) -> Any: ...
    def wait(self, job: JobLike, *, timeout: Duration | None = None) -> Any:
        """The output of the job's last step. Raises `JobFailed`, `JobNotFound` or `WaitTimeout`."""
        return self._do(reading.wait(self._core, job, timeout))

    @overload
    def follow(self, job: JobLike, topic: Topic[R], *, after: int | None = None) -> Iterator[Chunk[R]]: ...
    @overload
    def follow(self, job: JobLike, topic: str, *, after: int | None = None) -> Iterator[Chunk[Any]]: ...
    def follow(self, job: JobLike, topic: Topic[Any] | str, *, after: int | None = None) -> Iterator[Chunk[Any]]:
        """What the job emits on a topic, from the start or past the position `after`. It ends when the job does."""
        return self._each(following.pager(self._core, job, topic, after))

    def complete(
        self,
        job: JobLike,
        result: object = None,
        *,
        expect: TaskLike | None = None,
        states: States | None = None,
        step: int | None = None,
        tx: object = None,
    ) -> None:
        """Complete the job's current step without a worker. A call as `result` continues it, and needs `expect`."""
        self._do(steering.complete(self._core, job, result, expect, tx, seen(states, step)))

    @overload
    def send(self, job: JobLike, topic: Topic[R], value: R, *, key: str | None = None, tx: object = None) -> bool: ...
    @overload
    def send(self, job: JobLike, topic: str, value: object, *, key: str | None = None, tx: object = None) -> bool: ...
    def send(
        self, job: JobLike, topic: Topic[Any] | str, value: object, *, key: str | None = None, tx: object = None
    ) -> bool:
        """Keep a message for the job's `ctx.receive`, and say so. False if it was sent this `key` before."""
        return self._do(steering.send(self._core, job, topic, value, key, tx))

    def cancel(
        self,
        jobs: Jobs,
        *,
        cascade: bool = False,
        states: States | None = None,
        step: int | None = None,
        tx: object = None,
    ) -> int:
        """Cancel those that are unfinished, and count them. `cascade` adds the blockers enqueued with them."""
        return self._do(steering.cancel(self._core, jobs, cascade, tx, only=condition(states, step)))

    def delete(
        self,
        jobs: Jobs,
        *,
        cascade: bool = False,
        states: States | None = None,
        step: int | None = None,
        tx: object = None,
    ) -> int:
        """Delete jobs in any state, and count them. Raises `JobInUse` if another unfinished job waits on one."""
        return self._do(steering.delete(self._core, jobs, cascade, tx, only=condition(states, step)))

    def retry(
        self,
        jobs: Jobs,
        *,
        states: States = ("dead", "retrying"),
        step: int | None = None,
        spread: Duration = 0,
        args: Mapping[str, object] | None = None,
        tx: object = None,
    ) -> int:
        """Run those in `states` again from their current step, with fresh attempts, and count them.

        `args` replace all the arguments of one job's step, and its history keeps the old ones.
        """
        return self._do(steering.retry(self._core, jobs, states, spread, tx, args=args, only=condition(None, step)))

    def skip(self, jobs: Jobs, *, states: States | None = None, step: int | None = None, tx: object = None) -> int:
        """Let the dependants of those that are dead or cancelled go on without them, and count those."""
        return self._do(steering.skip(self._core, jobs, tx, only=condition(states, step)))

    def history(self, job: JobLike) -> list[Event]:
        """What has happened to the job, oldest first."""
        return self._read(views.history, job_id(job))

    def logs(self, job: JobLike) -> list[job_logs.LogEntry]:
        """What its handlers logged, oldest first, if their tasks have the setting `logs`."""
        return self._read(job_logs.read, job_id(job))

    def report(self, job: JobLike) -> Report:
        """The job's outcome, its attempts, and its time waiting and running."""
        return self._read(views.report, job_id(job))

    def stats(self) -> Stats:
        """Counts by state, queue and task."""
        return self._read(views.stats)

    def workers(self) -> list[WorkerInfo]:
        """The live workers."""
        return self._read(fleet.workers)

    def override(
        self,
        name: TaskLike,
        count: int | None,
        *,
        value: object = None,
        until: datetime | None = None,
        tx: object = None,
    ) -> None:
        """Change the count of the limit or rate with that group, or of that task's only one. It outlasts deploys.

        It is for all jobs, or for one `value` of the rule's `per`. A count of 0 pauses, and None removes the override.
        """
        self._do(steering.override(self._core, name, count, value, until, tx))

    def overrides(self) -> list[OverrideInfo]:
        """The overrides in force."""
        return self._read(overrides.current)

    def schedule(
        self,
        name: str,
        call: Call[object],
        *,
        cron: str | None = None,
        every: Duration | None = None,
        tz: str | tzinfo = "UTC",
        missed: Missed = "latest",
        overlap: bool = False,
        spread: Duration = 0,
        tx: object = None,
    ) -> None:
        """Make a schedule, or replace the one with that name. It keeps its position unless its timing changes.

        It ticks by a `cron` expression in the zone `tz`, or `every` so many seconds; `missed` and `overlap` are as in
        `Registry.cron`. `spread` delays its ticks by up to that many seconds, always the same for one name.
        """
        made = at_run_time(name, call, cron, every, tz, missed, overlap, spread)
        self._do(schedules.put(self._core, made, tx))

    def unschedule(self, name: str, *, tx: object = None) -> bool:
        """Remove a schedule, and say whether there was one. The jobs that it has made stay."""
        return self._do(schedules.remove(self._core, name, tx))

    def pause_schedule(self, name: str, *, tx: object = None) -> None:
        """Stop a schedule's ticks, whether it is from code or was made at run time."""
        self._do(schedules.pause(self._core, name, True, tx))

    def resume_schedule(self, name: str, *, tx: object = None) -> None:
        """Undo `pause_schedule`. The ticks that fell in the pause are not made up."""
        self._do(schedules.pause(self._core, name, False, tx))

    def run_schedule(self, name: str, *, tick: date | None = None, tx: object = None) -> JobRef[Any]:
        """Enqueue a schedule's call now, besides its regular ticks. `ctx.tick` is `tick`, or else the present time."""
        return self._do(schedules.run(self._core, name, tick, tx))

    def backfill(
        self, name: str, start: date, end: date, *, priority: int | None = None, tx: object = None
    ) -> list[JobRef[Any]]:
        """A job for each of a schedule's ticks from `start` up to but not including `end`.

        A date is its midnight in the schedule's zone. A tick that was backfilled before keeps its job, unless that is
        dead, cancelled or gone. The jobs' later steps and children inherit `priority`.
        """
        return self._do(schedules.backfill(self._core, name, start, end, priority, tx))

    def schedules(self, *, prefix: str | None = None) -> Iterator[ScheduleInfo]:
        """Every schedule, or those whose names start with `prefix`, in the order of their names."""
        return self._each(schedules.pager(self._core, prefix))

    def pause(self, queue: str) -> None:
        """Start no more jobs from this queue. Running ones finish, and new ones can still be enqueued."""
        self._do(steering.pause(self._core, queue, True))

    def resume(self, queue: str) -> None:
        """Undo `pause`."""
        self._do(steering.pause(self._core, queue, False))

    def close(self) -> None:
        """Close its connections. Using it again reopens them."""
        if self._core.awaited:
            self._core.awaited.wait()
        if backend := self._core.detach():
            backend.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _read(self, op: Callable[Concatenate[StoreTransaction, P], Op[R]], *args: P.args, **kwargs: P.kwargs) -> R:
        return self._do(self._core.read(None, op, *args, **kwargs))

    def _do(self, op: Op[R]) -> R:
        return drive(op, _perform)

    def _each(self, fetch: Callable[[Cursor | None], Op[tuple[list[R], Cursor | None]]]) -> Iterator[R]:
        cursor = None
        while True:
            page, cursor = self._do(fetch(cursor))
            yield from page
            if cursor is None:
                return


def _perform(request: Run | Sleep) -> Any:
    return request.run(request.work) if isinstance(request, Run) else time.sleep(request.seconds)
