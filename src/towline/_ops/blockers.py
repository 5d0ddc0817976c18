"""Passing news from blockers to the jobs that wait on them.

A blocker that finishes only leaves a mark. Folding marks into dependants is a separate batch, so that thousands of
children never queue on their parent's row.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from typing import Final

from towline._drivers.contract import Op
from towline._model.job_error import JobError
from towline._model.row import Row
from towline._model.states import BLOCKED, COMPLETED
from towline._ops.changes import Changes
from towline._store.contract import Edge, Unit

_BATCH: Final = 500


def fold(changes: Changes) -> Op[bool]:
    """Fold one batch of marks. False if there were none, or only those of jobs that others have locked."""
    unit, after = changes.unit, 0
    while ids := (yield from unit.marked(after, _BATCH)):
        rows = {row.id: row for row in (yield from changes.lock(ids, skip=True))}
        locked = {row.id for row in (yield from unit.read([job_id for job_id in ids if job_id not in rows]))}
        if len(locked) < len(ids):
            for mark in (yield from unit.take_marks([job_id for job_id in ids if job_id not in locked])):
                if (row := rows.get(mark.job)) and row.step == mark.step:
                    row.waiting -= mark.met
                    reconsider(changes, row, mark.failed)
            return True
        after = ids[-1]
    return False


def reconsider(changes: Changes, row: Row, failed: int | None) -> None:
    if row.state != BLOCKED:
        return
    if failed is not None:
        changes.cancel(row, JobError("BlockerFailed", f"its blocker, job {failed}, is dead or cancelled"))
    elif not row.waiting:
        changes.unblock(row)


def reaches(changes: Changes, ids: Iterable[int], target: int) -> Op[bool]:
    """Whether any of these jobs is `target`, or waits on it however indirectly."""
    # Two edges that close a cycle need have no row in common, so those who might add one take turns.
    yield from changes.unit.lock_record("lock", "cycles")
    seen, frontier = set(ids), set(ids)
    while frontier and target not in seen:
        found = set()
        for stored in (yield from changes.unit.read(frontier)):
            row = changes.rows.get(stored.id, stored)
            if row.waiting and row.state != COMPLETED:  # one completed from outside has stopped waiting
                edges = yield from changes.unit.edges(row.id, row.step, -1, row.blockers)
                found |= {edge.blocker for edge in edges if not edge.closed}
        frontier = found - seen
        seen |= found
    return target in seen


def awaited(unit: Unit, rows: Sequence[Row], by_states: Collection[str]) -> Op[list[Edge]]:
    """The edges to these jobs from steps that are still current, of jobs in those states."""
    if not (ids := [row.id for row in rows if row.watched]):
        return []
    edges = yield from unit.dependants(ids)
    dependants = yield from unit.read({edge.job for edge in edges})
    current = {(row.id, row.step) for row in dependants if row.state in by_states}
    return [edge for edge in edges if (edge.job, edge.step) in current]
