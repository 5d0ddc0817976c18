"""Changing jobs and queues from outside a worker."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from towline._drivers.contract import Op
from towline._model.errors import JobFinished, JobInUse, JobNotFound, WrongStep
from towline._model.events import Entry
from towline._model.job import snapshot
from towline._model.row import Row
from towline._model.states import FINISHED, MOVES, RUNNING, UNFINISHED
from towline._model.step import Step
from towline._notify.contract import Wake
from towline._ops import blockers
from towline._ops.changes import Changes
from towline._ops.enqueue import advance, check_continuation
from towline._store.contract import PAUSED


def complete(changes: Changes, job_id: int, result: str | Step, expect: Sequence[str] | None) -> Op[None]:
    """`result` is an output or the next step, and `expect` a task's name followed by its aliases."""
    rows = yield from changes.lock([job_id], payloads=True)
    if not rows:
        raise JobNotFound(job_id)
    row = rows[0]
    if row.state in FINISHED:
        raise JobFinished(f"job {job_id} is already {row.state}", snapshot(row))
    if expect and row.task not in expect:
        raise WrongStep(f"job {job_id} is at {row.task} (step {row.step}), not at {expect[0]}", snapshot(row))
    if row.state == RUNNING:
        changes.wake |= Wake.ABORT
    if isinstance(result, Step):
        yield from check_continuation(changes, row, result)
        changes.revoke(row)
        yield from advance(changes, row, result)
    else:
        changes.revoke(row)
        changes.complete(row, result)


def cancel(changes: Changes, ids: Collection[int], cascade: bool) -> Op[int]:
    rows = [row for row in (yield from _family(changes, ids, cascade)) if row.state in UNFINISHED]
    for row in rows:
        row.token = None
        changes.cancel(row)
    return len(rows)


def delete(changes: Changes, ids: Collection[int], cascade: bool) -> Op[int]:
    rows = yield from _family(changes, ids, cascade)
    for edge in (yield from blockers.awaited(changes.unit, rows, UNFINISHED)):
        if edge.job not in changes.rows:
            raise in_use(edge.job, edge.blocker)
    if rows:
        yield from changes.delete(rows)
    changes.happened += (
        (row, Entry("job.deleted", changes.now, row.step, row.task, row.queue, row.attempt)) for row in rows
    )
    return len(rows)


def in_use(dependant: int, blocker: int) -> JobInUse:
    return JobInUse(f"job {dependant} waits on job {blocker}; cancel it first, or delete both together")


def retry(changes: Changes, ids: Collection[int], states: Collection[str], spread: int) -> Op[int]:
    states = MOVES["job.retried"].sources.intersection(states)
    rows = [row for row in (yield from changes.lock(ids)) if row.state in states]
    for index, row in enumerate(rows):
        changes.retry(row, spread * index // len(rows))
    return len(rows)


def pause(changes: Changes, queue: str, paused: bool) -> Op[None]:
    if paused:
        yield from changes.unit.put(PAUSED, {queue: ""})
    else:
        yield from changes.unit.drop(PAUSED, [queue])
        changes.wake |= Wake.WORK | Wake.EVERYONE


def _family(changes: Changes, ids: Collection[int], cascade: bool) -> Op[list[Row]]:
    """Lock these jobs and, to cascade, the blockers that were enqueued with them."""
    generation = yield from changes.lock(ids)
    while cascade and generation:
        owned = yield from changes.unit.owned([row.id for row in generation])
        generation = yield from changes.lock([job_id for job_id in owned if job_id not in changes.rows])
    return list(changes.rows.values())
