"""When a schedule last succeeded. Its jobs do not know of it and retention removes them, so workers keep note."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

import msgspec

from towline._db.contract import Op
from towline._jobs.row import Row
from towline._jobs.states import COMPLETED, FINISHED
from towline._store.contract import StoreTransaction


class Success(msgspec.Struct, frozen=True, omit_defaults=True):
    at: int | None = None
    #: A job that was unfinished at the last look. By the next, it may no longer be the schedule's last.
    awaited: int | None = None

    def updated(self, last_job: int | None, rows: Mapping[int, Row]) -> Success:
        jobs = [rows[job] for job in (self.awaited, last_job) if job and job in rows]
        ends = [self.at, *(row.finished_at for row in jobs if row.state == COMPLETED)]
        unfinished = next((row.id for row in jobs if row.state not in FINISHED), None)
        return Success(max(filter(None, ends), default=None), unfinished)


def jobs(db: StoreTransaction, schedules: Iterable[tuple[Success, int | None]]) -> Op[dict[int, Row]]:
    """The rows that `updated` needs, given each schedule's success and last job."""
    ids = {job for success, last_job in schedules for job in (success.awaited, last_job) if job}
    return {row.id: row for row in ((yield from db.read(ids)) if ids else ())}
