"""Listing jobs for the web, at a cost that a filter with no index cannot raise. A client uses `views.page`."""

from __future__ import annotations

import time
from typing import Final, NamedTuple

from towline._common import clock
from towline._db.contract import Op
from towline._jobs import transitions
from towline._jobs.contents import Contents
from towline._jobs.job import Job
from towline._jobs.row import Row
from towline._jobs.states import CANCELLED, DEAD, RETRYING, State
from towline._ops import fleet, views
from towline._store.contract import StoreTransaction
from towline._store.values import Filter

#: One search reads no more jobs than this, and goes on for no longer. The store may sift many more.
SCAN_JOBS: Final = 2000
_SCAN_SECONDS: Final = 0.1


class Found(NamedTuple):
    jobs: list[Job]
    cursor: int | None
    cut_short: bool  # the search stopped before it had a page full, and there is more to look at


def search(db: StoreTransaction, match: Filter, contents: Contents, size: int, before: int | None) -> Op[Found]:
    """A page of jobs. Filters that no index serves are taken from the store, which would look as far as it had to."""
    since = match.since
    indexed, contents = match._replace(key=None, since=None), contents._replace(key=match.key)
    if match.error_type and not set(match.states or State) <= {DEAD, RETRYING, CANCELLED}:
        indexed, contents = indexed._replace(error_type=None), contents._replace(error_type=match.error_type)
    stride = views.PAGE if since is not None or any(contents) else size + 1
    jobs: list[Job] = []
    cursor, deadline = before, time.monotonic() + _SCAN_SECONDS
    for _ in range(SCAN_JOBS // views.PAGE):
        page, cursor = yield from views.page(db, indexed, contents, stride, cursor)
        jobs += (job for job in page if since is None or job.created_at >= clock.to_datetime(since))
        if len(jobs) > size:
            return Found(jobs[:size], jobs[size - 1].id, False)
        if cursor and since is not None:
            following = yield from db.page(Filter(), cursor, views.PAGE, payloads=False)
            cursor = cursor if any(row.created_at >= since for row in following) else None
        if cursor is None or time.monotonic() > deadline:
            break
    return Found(jobs, cursor, cursor is not None)


def key_holders(db: StoreTransaction, key: str, task: str | None) -> Op[list[Row]]:
    """The latest job of each known task to have this key, and the Celery task with this id, however old they are."""
    tasks = [task] if task else (yield from fleet.definitions(db))
    rows = yield from db.by_key([transitions.key_hash(name, key) for name in ("", *tasks)])  # Celery's have no task
    return [row for row in rows if not task or task in (row.task, row.origin)]


def at_offset(db: StoreTransaction, match: Filter, offset: int, limit: int) -> Op[list[Job]]:
    """A page for those who count instead of keeping a cursor. Its cost grows with `offset`."""
    before = None
    while offset:
        rows = yield from db.page(match, before, min(offset, 1000), payloads=False)
        if not rows:
            return []
        before, offset = rows[-1].id, offset - len(rows)
    return (yield from views.snapshots(db, (yield from db.page(match, before, limit))))
