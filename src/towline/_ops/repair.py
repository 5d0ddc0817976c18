"""Skipping a job that cannot succeed, so that its dependants go on without it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Final

from towline._db.contract import Op
from towline._jobs import extra
from towline._jobs.seen import Condition
from towline._jobs.states import TRANSITIONS
from towline._ops.transactions import LockedJobs

SKIPPABLE: Final = TRANSITIONS["job.skipped"].sources


def skip(jobs: LockedJobs, ids: Sequence[int], only: Condition | None = None) -> Op[int]:
    """Count these jobs as done for all that wait on them. Returns how many had not been skipped before."""
    rows = [row for row in (yield from jobs.lock(ids)) if row.state in SKIPPABLE and (not only or only(row))]
    # Also for those skipped before, since version 1 may have made more jobs wait on them.
    if watched := [row.id for row in rows if row.watched]:
        yield from jobs.db.add_blocker_results(watched, None, met=True)
        jobs.has_blocker_results = True
    new = [row for row in rows if not extra.is_skipped(row)]
    for row in new:
        jobs.skip(row)
    return len(new)
