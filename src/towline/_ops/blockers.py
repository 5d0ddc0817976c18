"""Unblocking the jobs that wait on others, and keeping them from waiting in a cycle.

A blocker that finishes does not touch its dependants' rows: it stores a blocker result for each. `apply_results` counts
those later, in batches, so that thousands of children never queue for the lock on their parent's row.

A backfill's jobs take turns by the same edges (`follow`). Applying a result keeps that order, so they are here too.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from typing import Final

from msgspec.structs import replace

from towline._db.contract import Op
from towline._jobs import extra
from towline._jobs.job_error import JobError
from towline._jobs.row import Row
from towline._jobs.states import BLOCKED, COMPLETED, FINISHED
from towline._ops.transactions import LockedJobs
from towline._store.contract import StoreTransaction
from towline._store.values import Edge

BATCH: Final = 500
_PICK_AMONG: Final = 25_000


def apply_results(jobs: LockedJobs, by_priority: bool = False) -> Op[bool]:
    """Apply one batch of blocker results. False if there were none, or only those of jobs that others have locked.

    With `by_priority`, if there is more than a batch, it reads their jobs in order to take the most urgent.
    """
    db, after = jobs.db, 0
    while ids := (yield from db.with_blocker_results(after, BATCH)):
        after = ids[-1]
        if by_priority and len(ids) == BATCH:
            ids, after, by_priority = (yield from _most_urgent(db)), 0, False
        rows = {row.id: row for row in (yield from jobs.lock(ids, skip=True))}
        busy = {row.id for row in (yield from db.read([job_id for job_id in ids if job_id not in rows]))}
        if len(busy) < len(ids):
            for result in (yield from db.take_blocker_results([job_id for job_id in ids if job_id not in busy])):
                if (row := rows.get(result.job)) and row.step == result.step:
                    row.waiting = max(row.waiting - result.met, 0)  # a retry stops a function counting its children
                    if row.extra:
                        yield from _keep_turn(jobs, row)
                    reconsider(jobs, row, result.failed)
            return True
    return False


def _most_urgent(db: StoreTransaction) -> Op[list[int]]:
    ids, ranked = (yield from db.with_blocker_results(0, _PICK_AMONG)), []
    for start in range(0, len(ids), BATCH):
        ranked += [(-row.priority, row.id) for row in (yield from db.read(ids[start : start + BATCH]))]
    return [job_id for _, job_id in sorted(ranked)[:BATCH]]


def reconsider(jobs: LockedJobs, row: Row, failed: int | None) -> None:
    """Unblock a job that waits for nothing more, or cancel it because its blocker `failed`."""
    if row.state != BLOCKED:
        return
    if failed is not None:
        jobs.cancel(row, JobError("BlockerFailed", f"its blocker, job {failed}, is dead or cancelled"))
    elif not row.waiting:
        jobs.unblock(row)


def follow(jobs: LockedJobs, pairs: Sequence[tuple[int, int]]) -> Op[None]:
    """Make the first job of each pair, which has not started, wait until the second has finished, however it ends.

    It is a blocker like any other, except that the handler is not shown it.
    """
    yield from jobs.lock([job_id for pair in pairs for job_id in pair])
    edges = []
    for row, previous in ((jobs.rows[job_id], jobs.rows.get(before)) for job_id, before in pairs):
        if previous and previous.state not in FINISHED and row.state not in FINISHED:
            edges.append(Edge(row.id, row.step, row.blockers, previous.id, "run", 0, 0))
            previous.watched += 1
            row.blockers, row.waiting = row.blockers + 1, row.waiting + 1
            found = extra.read(row.extra, row.step)
            row.extra = extra.text(replace(found, follows=(*found.follows, previous.id)))
            jobs.wait(row, row.run_at)
    yield from jobs.db.link(edges)


def unfinished_before(jobs: LockedJobs, job_id: int) -> Op[int | None]:
    """This job if it is unfinished or, if it was ended before its turn, the unfinished one that it followed."""
    while found := (yield from jobs.db.read([job_id])):
        row = found[0]
        if row.state not in FINISHED:
            return row.id
        if row.started_at or not (follows := extra.read(row.extra, row.step).follows):
            break
        job_id = follows[-1]
    return None


def _keep_turn(jobs: LockedJobs, row: Row) -> Op[None]:
    """Cancelling or completing a job in the middle of a line must not start the next one beside the first."""
    if row.state == BLOCKED and row.started_at is None and (follows := extra.read(row.extra, row.step).follows):
        previous = yield from unfinished_before(jobs, follows[-1])
        if previous and previous not in follows:
            yield from follow(jobs, [(row.id, previous)])


def reaches(jobs: LockedJobs, ids: Iterable[int], target: Row) -> Op[bool]:
    """Whether any of these jobs is `target`, which is locked, or waits on it however indirectly.

    It searches down from them and up from `target` by turns, and stops when either side runs out. So a huge graph on
    one side costs no more round trips than the other side does.
    """
    below, above = set(ids), {target.id}
    if not target.watched:  # nothing waits on it, and nothing can start to while it is locked
        return target.id in below
    # Two transactions can close a cycle between them without locking any row in common, so they take turns.
    yield from jobs.db.lock_record("lock", "cycles")
    down, up, met = (yield from _waiting(jobs, below)), [target], target.id in below
    while down and up and not met:
        edges = [edge for edge in (yield from jobs.db.dependants([row.id for row in up])) if not edge.closed]
        steps = {(edge.job, edge.step) for edge in edges}
        up = yield from _waiting(jobs, {edge.job for edge in edges} - above)
        up = [row for row in up if (row.id, row.step) in steps]
        above.update(row.id for row in up)

        row = down.pop()
        edges = yield from jobs.db.edges(row.id, row.step, -1, row.blockers)
        found = {edge.blocker for edge in edges if not edge.closed} - below
        below |= found
        down += yield from _waiting(jobs, found)
        met = not found.isdisjoint(above) or any(row.id in below for row in up)
    return met


def _waiting(jobs: LockedJobs, ids: Collection[int]) -> Op[list[Row]]:
    """Those of these jobs that still wait on blockers. One that was completed from outside has stopped."""
    rows = [jobs.rows.get(row.id, row) for row in (yield from jobs.db.read(ids))]
    return [row for row in rows if row.waiting and row.state != COMPLETED]


def awaited(db: StoreTransaction, rows: Sequence[Row], by_states: Collection[str]) -> Op[list[Edge]]:
    """The edges to these jobs from steps that are still current, of jobs in those states."""
    if not (ids := [row.id for row in rows if row.watched]):
        return []
    edges = yield from db.dependants(ids)
    dependants = yield from db.read({edge.job for edge in edges})
    current = {(row.id, row.step) for row in dependants if row.state in by_states}
    return [edge for edge in edges if (edge.job, edge.step) in current]
