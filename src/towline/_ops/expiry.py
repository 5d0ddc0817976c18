"""Cancelling jobs that have expired while they waited."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection
from typing import Final

from towline._common import clock
from towline._db.contract import Op
from towline._jobs import extra
from towline._jobs.states import RUNNING, WAITING
from towline._ops import expiry_list
from towline._ops.transactions import LockedJobs

_BATCH: Final = 500
#: How soon to come back to a job that is past its deadline, but is running or locked.
_AGAIN_AFTER: Final = 10 * clock.SECOND
#: A distant deadline is approached in ever longer strides, so that the items of jobs that finish do not pile up.
_FIRST_STRIDE: Final = clock.DAY // 24


def cancel(jobs: LockedJobs, ids: Collection[int]) -> Op[set[int]]:
    """Those of these jobs that are waiting, past their deadline and not locked. Returns their ids."""
    cancelled = set()
    for row in (yield from jobs.lock(ids, skip=True)):
        if row.state in WAITING and (deadline := extra.deadline_of(row)) and deadline <= jobs.now:
            jobs.expire(row)
            cancelled.add(row.id)
    return cancelled


def sweep(jobs: LockedJobs) -> Op[bool]:
    """Look at one batch of the jobs that are due for it. True if it was a full one."""
    db, now = jobs.db, (yield from jobs.clock())
    if not (yield from db.items([expiry_list.due(now, 1)]))[0]:  # so an idle worker only ever reads
        return False
    yield from db.lock_record("lock", "expiries")
    taken, steps = [], set[tuple[int, int]]()
    for item in (yield from db.items([expiry_list.due(now, _BATCH)]))[0]:
        if len(steps) < _BATCH:
            taken.append(item)
            steps.update(expiry_list.read(item))
    rows = yield from db.read({job_id for job_id, _ in steps})
    expiring = [(row, at) for row in rows if (row.id, row.step) in steps and (at := extra.deadline_of(row))]
    cancelled = yield from cancel(jobs, [row.id for row, at in expiring if at <= now and row.state != RUNNING])

    by_second: dict[int, list[tuple[int, int, int]]] = defaultdict(list)
    for row, at in expiring:
        if row.id not in cancelled:
            at = min(at, now + max(now - row.created_at, _FIRST_STRIDE)) if at > now else now + _AGAIN_AFTER
            by_second[at // clock.SECOND].append((at, row.id, row.step))
    yield from db.drop_items(taken)
    yield from db.put_items(
        [item for some in by_second.values() for item in expiry_list.items([each[1:] for each in some], min(some)[0])]
    )
    return len(steps) >= _BATCH or len(taken) == _BATCH
