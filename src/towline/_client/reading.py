"""Reading jobs and waiting for their outputs, for both clients."""

from __future__ import annotations

import math
import time
from collections.abc import Callable
from typing import Any, TypeAlias

from towline._client.arguments import JobLike
from towline._client.core import Core, Sleep
from towline._common import clock
from towline._common.checks import check_count
from towline._common.errors import (
    InvalidJob,
    SchemaError,
    StoreError,
    TransactionError,
    WaitTimeout,
)
from towline._db.contract import Op
from towline._jobs.checkpoint import ChildResult
from towline._jobs.contents import Contents
from towline._jobs.job import Job, failure_of
from towline._jobs.row import Row
from towline._jobs.states import COMPLETED, FINISHED, RUNNING
from towline._ops import views
from towline._store.values import Filter
from towline._tasks import codec
from towline._tasks.call import BadArguments, BoundTask, JobRef, job_id

#: Fetches the page at a cursor (None at first).
Pager: TypeAlias = Callable[[int | None], Op[views.Page]]


def get(core: Core, job: JobLike, tx: object, lock: bool) -> Op[Job]:
    if lock and tx is None and (tx := core.open_transaction()) is None:
        raise TransactionError("a lock lasts until its transaction ends, so get(lock=True) needs tx=")
    return (yield from core.read(tx, views.get, job_id(job), lock))


def jobs(core: Core, match: Filter, contents: Contents, limit: int | None) -> Pager:
    left = math.inf if limit is None else check_count(limit, "limit", 0, BadArguments)

    def fetch(cursor: int | None) -> Op[views.Page]:
        nonlocal left
        if not left or match.states == []:
            return views.Page([], None)
        size = views.PAGE if any(contents) else int(min(views.PAGE, left))
        jobs, cursor = yield from core.read(None, views.page, match, contents, size, cursor)
        jobs = jobs[: int(min(left, len(jobs)))]
        left -= len(jobs)
        return views.Page(jobs, cursor if left else None)

    return fetch


def blockers(core: Core, job: JobLike, step: int | None = None) -> Pager:
    number = job_id(job)

    def fetch(cursor: int | None) -> Op[views.Page]:
        nonlocal step
        step = step or (yield from core.read(None, views.row, number, payloads=False)).step
        return (yield from core.read(None, views.blocker_page, number, step, cursor))

    return fetch


def wait(core: Core, job: JobLike, timeout: clock.Duration | None) -> Op[Any]:
    number = job_id(job)
    seconds = math.inf if timeout is None else clock.seconds(timeout, "timeout")
    deadline, pause = time.monotonic() + seconds, 0.002
    row = yield from _poll(core, number)
    while row.state != COMPLETED:
        if (left := deadline - time.monotonic()) <= 0:
            raise WaitTimeout(
                f"job {number} is still {row.state} after {seconds:g} s; `towline show {number}` says why"
            )
        yield Sleep(min(pause, left))
        pause = min(pause * 1.3, 0.1 if row.state == RUNNING else 0.25)
        try:
            row = yield from _poll(core, number)
        except StoreError as error:  # the job outlasts an outage, so the wait for it should too
            if isinstance(error, SchemaError) or time.monotonic() >= deadline:
                raise
    return output_of(row, job._task if isinstance(job, JobRef) else None)


def _poll(core: Core, number: int) -> Op[Row]:
    """The job's row, with its output if it has completed. Raises `JobFailed` if it has ended otherwise."""
    row = yield from core.read(None, views.row, number, payloads=False)
    if row.state in FINISHED:  # it may be retried between the two reads, and the second is the one that counts
        row = yield from core.read(None, views.row, number)
    if row.state in FINISHED and row.state != COMPLETED:
        [failed] = yield from core.read(None, views.snapshots, [row])
        raise failure_of(failed)
    return row


def output_of(row: Row | ChildResult, task: BoundTask | None) -> Any:
    """A completed job's output, decoded by the task that it was enqueued as, if that is known."""
    output = row.output or "null"
    if task:
        try:
            return task._decode_output(output)
        except InvalidJob as error:
            if row.step == 1:  # a later step, such as a fallback, may rightly end with something else
                raise InvalidJob(f"job {row.id} has completed, but {error}") from error.__cause__
    return codec.plain(output)
