"""Changing jobs and queues from outside a worker."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from graphlib import CycleError, TopologicalSorter
from typing import Final, NamedTuple

from towline._common.errors import JobInUse, JobNotFound
from towline._db.contract import Op
from towline._jobs.events import Entry
from towline._jobs.job import JobFinished, WrongStep, snapshot
from towline._jobs.row import Row
from towline._jobs.seen import Condition, Seen
from towline._jobs.states import FINISHED, RUNNING, TRANSITIONS, UNFINISHED
from towline._notify.contract import Wake
from towline._ops import blockers, timers
from towline._ops.enqueue import advance, check_continuation
from towline._ops.transactions import LockedJobs
from towline._store.contract import PAUSED, StoreTransaction
from towline._store.values import Edge
from towline._tasks.step import Step

#: Outside a caller's transaction, one store transaction cancels, deletes or retries at most this many jobs.
PIECE: Final = 500


class Selection(NamedTuple):
    """Jobs to cancel or delete."""

    ids: Sequence[int]
    cascade: bool = False
    only: Condition | None = None  # if given, a job in `ids` counts only while it meets this
    planned: Collection[int] = ()  # the cascade's blockers, if `plan` has put them in pieces; `only` skips none


class RetryRequest(NamedTuple):
    """Jobs to retry, at even intervals over `spread` from `start` or from now."""

    ids: Sequence[int]
    only: Condition
    spread: int = 0
    start: int = 0
    args: str | None = None  # to take the place of their step's


def complete(jobs: LockedJobs, job_id: int, result: str | Step, expect: Sequence[str] | None, seen: Seen) -> Op[None]:
    """`result` is an output or the next step, and `expect` a task's name followed by its aliases."""
    rows = yield from jobs.lock([job_id], payloads=True)
    if not rows:
        raise JobNotFound(job_id)
    row = rows[0]
    if row.state in FINISHED:
        raise JobFinished(f"job {job_id} is already {row.state}", snapshot(row))
    if expect and row.task not in expect:
        raise WrongStep(f"job {job_id} is at {row.task} (step {row.step}), not at {expect[0]}", snapshot(row))
    seen.check(row)
    if row.state == RUNNING:
        jobs.wake |= Wake.ABORT
    if isinstance(result, Step):
        yield from check_continuation(jobs, row, result)
        jobs.revoke(row)
        yield from advance(jobs, row, result)
    else:
        jobs.revoke(row)
        jobs.complete(row, result)


def cancel(jobs: LockedJobs, chosen: Selection) -> Op[int]:
    rows = [row for row in (yield from _lock(jobs, chosen)) if row.state in UNFINISHED]
    for row in rows:
        row.token = None
        jobs.cancel(row)
    return len(rows)


def delete(jobs: LockedJobs, chosen: Selection) -> Op[int]:
    rows = yield from _lock(jobs, chosen)
    _refuse_in_use((yield from blockers.awaited(jobs.db, rows, UNFINISHED)), {row.id for row in rows})
    if rows:
        yield from jobs.delete(rows)
    jobs.happened += ((row, Entry.of(row, "job.deleted", jobs.now)) for row in rows)
    return len(rows)


def retry(jobs: LockedJobs, request: RetryRequest) -> Op[int]:
    possible = TRANSITIONS["job.retried"].sources
    rows = [
        row
        for row in (yield from jobs.lock(request.ids, payloads=request.args is not None))
        if row.state in possible and request.only(row)
    ]
    for index, row in enumerate(rows):
        run_at = (request.start or jobs.now) + request.spread * index // len(rows)
        jobs.retry(row, max(run_at - jobs.now, 0), request.args)
    return len(rows)


def pause(jobs: LockedJobs, queue: str, paused: bool) -> Op[None]:
    if paused:
        yield from jobs.db.put(PAUSED, {queue: ""})
    else:
        yield from jobs.db.drop(PAUSED, [queue])
        yield from timers.hasten(jobs.db, [timers.paused(queue)])
        jobs.wake |= Wake.WORK | Wake.EVERYONE


def plan(db: StoreTransaction, chosen: Selection, *, deleting: bool) -> Op[list[Selection]]:
    """Split a selection into pieces. If it is `deleting`, raise `JobInUse` now, before any piece is carried out.

    A job comes before its blockers. Otherwise a cancelled blocker could release it, and a blocker could not be deleted.
    """
    named = yield from _meeting(db, chosen.ids, chosen.only)
    added = (yield from owned_blockers(db, named)) if chosen.cascade else set()
    everything = dict.fromkeys([*named, *sorted(added)])
    order = TopologicalSorter[int](dict.fromkeys(everything, ()))
    for ids in pieces(list(everything)):
        edges = yield from blockers.awaited(db, (yield from db.read(ids)), UNFINISHED)
        if deleting:
            _refuse_in_use(edges, everything)
        for edge in edges:
            if edge.job in everything:
                order.add(edge.blocker, edge.job)
    if len(everything) <= PIECE:  # so a cascade starts only from jobs that meet the condition under their locks
        return [chosen]
    try:
        return [chosen._replace(ids=ids, planned=added) for ids in pieces(list(order.static_order()))]
    except CycleError:  # a finished blocker was retried, and now waits on its dependant: they can only go together
        return [chosen]


def plan_retry(db: StoreTransaction, request: RetryRequest) -> Op[list[RetryRequest]]:
    """Split a retry into pieces, each with its share of the spread."""
    ids = yield from _meeting(db, request.ids, request.only)
    now, spread = (yield from db.now()), request.spread
    return [
        RetryRequest(piece, request.only, spread * len(piece) // len(ids), now + spread * number * PIECE // len(ids))
        for number, piece in enumerate(pieces(ids))
    ]


def owned_blockers(db: StoreTransaction, ids: Sequence[int]) -> Op[set[int]]:
    """What a cascade adds to these jobs: the blockers that were enqueued with them, and theirs in turn."""
    found: set[int] = set()
    while ids:
        owned: set[int] = set()
        for piece in pieces(ids):
            owned.update((yield from db.owned(piece)))
        ids = sorted(owned - found)
        found |= owned
    return found


def _lock(jobs: LockedJobs, chosen: Selection) -> Op[list[Row]]:
    """A cascade locks each level before it reads the next, so that no blocker can be added behind it."""
    named = yield from jobs.lock(chosen.ids)
    level = [row for row in named if chosen.only is None or chosen.only(row) or row.id in chosen.planned]
    rows = {row.id: row for row in level}
    while chosen.cascade and level:
        owned = yield from jobs.db.owned([row.id for row in level])
        level = yield from jobs.lock([each for each in owned if each not in rows and each not in chosen.planned])
        rows |= {row.id: row for row in level}
    return list(rows.values())


def _refuse_in_use(edges: Sequence[Edge], deleted: Collection[int]) -> None:
    for edge in edges:
        if edge.job not in deleted:
            raise JobInUse(f"job {edge.job} waits on job {edge.blocker}; cancel it first, or delete both together")


def _meeting(db: StoreTransaction, ids: Sequence[int], only: Condition | None) -> Op[Sequence[int]]:
    if only is None:
        return ids
    found: set[int] = set()
    for piece in pieces(ids):
        found.update(row.id for row in (yield from db.read(piece)) if only(row))
    return [job_id for job_id in ids if job_id in found]


def pieces(ids: Sequence[int]) -> Iterator[Sequence[int]]:
    return (ids[start : start + PIECE] for start in range(0, len(ids), PIECE))
