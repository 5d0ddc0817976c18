"""Reading how a function's children ended."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Final

from towline._common import clock
from towline._common.errors import JobNotFound
from towline._db.contract import Op
from towline._jobs.checkpoint import ChildResult
from towline._jobs.job import Job, snapshot
from towline._jobs.job_error import JobError
from towline._jobs.row import Row
from towline._jobs.states import COMPLETED, FINISHED, State
from towline._ops import views
from towline._store.contract import StoreTransaction

PAGE: Final = 2000


def read(db: StoreTransaction, ids: Sequence[int]) -> Op[dict[int, ChildResult | None]]:
    """For as many of the first of these as make a page: how each ended, or None if it has not."""
    ids = yield from views.within_bytes(db, ids)
    rows = {row.id: row for row in (yield from db.read(ids, payloads=True))}
    now = (yield from db.now()) if len(rows) < len(ids) else 0
    return {job_id: _result(rows[job_id]) if job_id in rows else _deleted(job_id, now) for job_id in ids}


def _result(row: Row) -> ChildResult | None:
    if row.state not in FINISHED:
        return None
    failed = None if row.state == COMPLETED else snapshot(row)
    return ChildResult(row.id, row.origin or row.task, row.step, row.output, failed)


def _deleted(job_id: int, now: int) -> ChildResult:
    """A child can be deleted while its parent is dead or cancelled. To the parent's retry it counts as cancelled."""
    at = clock.to_datetime(now)
    job = Job(
        id=job_id,
        state=State.CANCELLED,
        origin="unknown",
        task="unknown",
        args={},
        step=1,
        attempt=0,
        output=None,
        error=JobError("JobNotFound", str(JobNotFound(job_id))),
        progress=None,
        queue="unknown",
        priority=0,
        key=None,
        meta={},
        worker=None,
        run_at=None,
        created_at=at,
        started_at=None,
        finished_at=at,
    )
    return ChildResult(job_id, job.origin, job.step, None, job)
