"""Passing news from blockers to the jobs that wait on them.

A blocker that finishes only leaves a mark. Folding marks into dependants is a separate batch, so that thousands of
children never queue on their parent's row.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from typing import Final

from towline._db.contract import Op
from towline._jobs.job_error import JobError
from towline._jobs.row import Row
from towline._jobs.states import BLOCKED, COMPLETED
from towline._ops.transactions import LockedJobs
from towline._store.contract import Edge, StoreTransaction

_BATCH: Final = 500


def apply_results(jobs: LockedJobs) -> Op[bool]:
    """Fold one batch of marks. False if there were none, or only those of jobs that others have locked."""
    db, after = jobs.db, 0
    while ids := (yield from db.with_blocker_results(after, _BATCH)):
        rows = {row.id: row for row in (yield from jobs.lock(ids, skip=True))}
        locked = {row.id for row in (yield from db.read([job_id for job_id in ids if job_id not in rows]))}
        if len(locked) < len(ids):
            for mark in (yield from db.take_blocker_results([job_id for job_id in ids if job_id not in locked])):
                if (row := rows.get(mark.job)) and row.step == mark.step:
                    row.waiting -= mark.met
                    reconsider(jobs, row, mark.failed)
            return True
        after = ids[-1]
    return False


def reconsider(jobs: LockedJobs, row: Row, failed: int | None) -> None:
    if row.state != BLOCKED:
        return
    if failed is not None:
        jobs.cancel(row, JobError("BlockerFailed", f"its blocker, job {failed}, is dead or cancelled"))
    elif not row.waiting:
        jobs.unblock(row)


def reaches(jobs: LockedJobs, ids: Iterable[int], target: int) -> Op[bool]:
    """Whether any of these jobs is `target`, or waits on it however indirectly."""
    # Two edges that close a cycle need have no row in common, so those who might add one take turns.
    yield from jobs.db.lock_record("lock", "cycles")
    seen, frontier = set(ids), set(ids)
    while frontier and target not in seen:
        found = set()
        for stored in (yield from jobs.db.read(frontier)):
            row = jobs.rows.get(stored.id, stored)
            if row.waiting and row.state != COMPLETED:  # one completed from outside has stopped waiting
                edges = yield from jobs.db.edges(row.id, row.step, -1, row.blockers)
                found |= {edge.blocker for edge in edges if not edge.closed}
        frontier = found - seen
        seen |= found
    return target in seen


def awaited(db: StoreTransaction, rows: Sequence[Row], by_states: Collection[str]) -> Op[list[Edge]]:
    """The edges to these jobs from steps that are still current, of jobs in those states."""
    if not (ids := [row.id for row in rows if row.watched]):
        return []
    edges = yield from db.dependants(ids)
    dependants = yield from db.read({edge.job for edge in edges})
    current = {(row.id, row.step) for row in dependants if row.state in by_states}
    return [edge for edge in edges if (edge.job, edge.step) in current]
