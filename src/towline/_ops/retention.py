"""Removing completed and cancelled jobs once their task's `keep` has passed."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Final

from towline._common import clock
from towline._common.defaults import KEEP
from towline._db.contract import Op
from towline._jobs import transitions
from towline._jobs.states import DEAD, UNFINISHED
from towline._ops import blockers, fleet
from towline._ops.transactions import LockedJobs
from towline._store.contract import StoreTransaction
from towline._store.values import FinishedGroup

BATCH: Final = 1000
_GROUPS_IN_A_PAGE: Final = 200


def overdue(
    db: StoreTransaction, keeps: Mapping[str, int], start: str
) -> Op[tuple[list[tuple[FinishedGroup, int]], str]]:
    """In a page of the groups of finished jobs, those that have something to remove, each with its `keep`.

    Returns the next page's `start` too, or "" after the last.
    """
    groups, start = yield from db.finished_groups(start, _GROUPS_IN_A_PAGE)
    if not groups:
        return [], start
    published = yield from fleet.definitions(db, {group.task for group in groups} - keeps.keys())
    keeps = {**{name: task.keep for name, task in published.items()}, **keeps}
    now = yield from db.now()
    kept = [(group, keeps.get(group.task, clock.micros(KEEP))) for group in groups]
    return [(group, keep) for group, keep in kept if group.oldest + keep <= now], start


def purge(jobs: LockedJobs, group: FinishedGroup, keep: int) -> Op[FinishedGroup | None]:
    """Delete one batch of jobs whose `keep` has passed. Returns what is left of the group if there may be more."""
    now = yield from jobs.clock()
    ids = yield from jobs.db.finished_before(group, now - keep, BATCH)
    locked = yield from jobs.lock(ids, skip=True)
    rows = [row for row in locked if row.state == group.state and (row.kept_from or 0) + keep <= now]
    rest = group._replace(oldest=rows[-1].kept_from or 0) if rows and len(ids) == BATCH else None
    # A dead dependant may be retried, and would then read its blockers' outputs.
    needed = {edge.blocker for edge in (yield from blockers.awaited(jobs.db, rows, UNFINISHED | {DEAD}))}
    unwanted = []
    for row in rows:
        if row.id in needed:  # put off its removal, by longer the longer it has been overdue
            row.kept_from = now - keep + min(max(now - (row.finished_at or 0) - keep, clock.SECOND), clock.DAY)
        elif row.key_for and transitions.holds_key(row, now):  # keep it for as long as its key holds
            row.kept_from = row.created_at + row.key_for - keep
        else:
            unwanted.append(row)
    if unwanted:
        yield from jobs.delete(unwanted)
    return rest


def sweep_journals(db: StoreTransaction, after: int) -> Op[tuple[int, int]]:
    """Drop the journals of jobs that version 1 deleted, among the next batch past the id `after`.

    Returns how many, and where to go on from.
    """
    ids = yield from db.with_journals(after, BATCH)
    orphans = set(ids).difference((yield from db.payload_sizes(ids))) if ids else set()  # far lighter than their rows
    yield from db.drop_journals(orphans)
    return len(orphans), ids[-1] if len(ids) == BATCH else 0
