"""Removing completed and cancelled jobs once their task's `keep` has passed."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Final

from towline._drivers.contract import Op
from towline._model import clock, moves
from towline._model.states import DEAD, UNFINISHED
from towline._ops import blockers, fleet
from towline._ops.changes import Changes
from towline._store.contract import Shelf, Unit

BATCH: Final = 1000
_DEFAULT_KEEP: Final = 7 * clock.DAY


def overdue(unit: Unit, keeps: Mapping[str, int]) -> Op[list[tuple[Shelf, int]]]:
    """The shelves that have something to remove, each with its `keep`."""
    shelves = yield from unit.shelves()
    if not shelves:
        return []
    published = yield from fleet.definitions(unit, {shelf.task for shelf in shelves} - keeps.keys())
    keeps = {**{name: task.keep for name, task in published.items()}, **keeps}
    now = yield from unit.now()
    return [(shelf, keep) for shelf in shelves if shelf.oldest + (keep := keeps.get(shelf.task, _DEFAULT_KEEP)) <= now]


def purge(changes: Changes, shelf: Shelf, keep: int) -> Op[Shelf | None]:
    """Deal with one batch. Returns what is left of the shelf if there may be more."""
    now = yield from changes.clock()
    ids = yield from changes.unit.shelved(shelf, now - keep, BATCH)
    locked = yield from changes.lock(ids, skip=True)
    rows = [row for row in locked if row.state == shelf.state and (row.kept_from or 0) + keep <= now]
    rest = shelf._replace(oldest=rows[-1].kept_from or 0) if rows and len(ids) == BATCH else None
    # A dead dependant may be retried, and would then read its blockers' outputs.
    needed = {edge.blocker for edge in (yield from blockers.awaited(changes.unit, rows, UNFINISHED | {DEAD}))}
    spent = []
    for row in rows:
        if row.id in needed:  # look again, ever less often
            row.kept_from = now - keep + min(max(now - (row.finished_at or 0) - keep, clock.SECOND), clock.DAY)
        elif row.key_for and moves.holds_key(row, now):
            row.kept_from = row.created_at + row.key_for - keep
        else:
            spent.append(row)
    if spent:
        yield from changes.delete(spent)
    return rest
