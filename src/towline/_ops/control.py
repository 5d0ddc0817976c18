"""Changing jobs and queues from outside a worker."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from towline._common.errors import JobFinished, JobInUse, JobNotFound, WrongStep
from towline._db.contract import Op
from towline._jobs.events import Entry
from towline._jobs.job import snapshot
from towline._jobs.row import Row
from towline._jobs.states import FINISHED, RUNNING, TRANSITIONS, UNFINISHED
from towline._notify.contract import Wake
from towline._ops import blockers
from towline._ops.enqueue import advance, check_continuation
from towline._ops.locked_jobs import LockedJobs
from towline._store.contract import PAUSED
from towline._tasks.step import Step


def complete(jobs: LockedJobs, job_id: int, result: str | Step, expect: Sequence[str] | None) -> Op[None]:
    """`result` is an output or the next step, and `expect` a task's name followed by its aliases."""
    rows = yield from jobs.lock([job_id], payloads=True)
    if not rows:
        raise JobNotFound(job_id)
    row = rows[0]
    if row.state in FINISHED:
        raise JobFinished(f"job {job_id} is already {row.state}", snapshot(row))
    if expect and row.task not in expect:
        raise WrongStep(f"job {job_id} is at {row.task} (step {row.step}), not at {expect[0]}", snapshot(row))
    if row.state == RUNNING:
        jobs.wake |= Wake.ABORT
    if isinstance(result, Step):
        yield from check_continuation(jobs, row, result)
        jobs.revoke(row)
        yield from advance(jobs, row, result)
    else:
        jobs.revoke(row)
        jobs.complete(row, result)


def cancel(jobs: LockedJobs, ids: Collection[int], cascade: bool) -> Op[int]:
    rows = [row for row in (yield from _family(jobs, ids, cascade)) if row.state in UNFINISHED]
    for row in rows:
        row.token = None
        jobs.cancel(row)
    return len(rows)


def delete(jobs: LockedJobs, ids: Collection[int], cascade: bool) -> Op[int]:
    rows = yield from _family(jobs, ids, cascade)
    for edge in (yield from blockers.awaited(jobs.db, rows, UNFINISHED)):
        if edge.job not in jobs.rows:
            raise in_use(edge.job, edge.blocker)
    if rows:
        yield from jobs.delete(rows)
    jobs.happened += ((row, Entry("job.deleted", jobs.now, row.step, row.task, row.queue, row.attempt)) for row in rows)
    return len(rows)


def in_use(dependant: int, blocker: int) -> JobInUse:
    return JobInUse(f"job {dependant} waits on job {blocker}; cancel it first, or delete both together")


def retry(jobs: LockedJobs, ids: Collection[int], states: Collection[str], spread: int) -> Op[int]:
    states = TRANSITIONS["job.retried"].sources.intersection(states)
    rows = [row for row in (yield from jobs.lock(ids)) if row.state in states]
    for index, row in enumerate(rows):
        jobs.retry(row, spread * index // len(rows))
    return len(rows)


def pause(jobs: LockedJobs, queue: str, paused: bool) -> Op[None]:
    if paused:
        yield from jobs.db.put(PAUSED, {queue: ""})
    else:
        yield from jobs.db.drop(PAUSED, [queue])
        jobs.wake |= Wake.WORK | Wake.EVERYONE


def _family(jobs: LockedJobs, ids: Collection[int], cascade: bool) -> Op[list[Row]]:
    """Lock these jobs and, to cascade, the blockers that were enqueued with them."""
    generation = yield from jobs.lock(ids)
    while cascade and generation:
        owned = yield from jobs.db.owned([row.id for row in generation])
        generation = yield from jobs.lock([job_id for job_id in owned if job_id not in jobs.rows])
    return list(jobs.rows.values())
