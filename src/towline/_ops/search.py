"""Listing jobs for the web, at a cost that a filter with no index cannot raise. A client uses `views.page`."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import Final, NamedTuple

from towline._common import clock
from towline._db.contract import Op
from towline._jobs import transitions
from towline._jobs.contents import Contents
from towline._jobs.job import Job
from towline._jobs.row import Row
from towline._jobs.states import CANCELLED, DEAD, RETRYING, State
from towline._ops import fleet, views
from towline._store.contract import Filter, StoreTransaction

#: One search looks at no more jobs than this, and for no longer.
SCAN_JOBS: Final = 2000
_SCAN_SECONDS: Final = 0.1


class Found(NamedTuple):
    jobs: list[Job]
    cursor: int | None
    cut_short: bool  # the search stopped before it had a page full, and there is more to look at


def search(db: StoreTransaction, match: Filter, contents: Contents, size: int, before: int | None) -> Op[Found]:
    """A page of jobs. Filters that no index serves are applied here, to at most `SCAN_JOBS` jobs."""
    tests: list[Callable[[Job], bool]] = []
    indexed = match._replace(key=None, since=None)
    since = None if match.since is None else clock.to_datetime(match.since)
    if since:
        tests.append(lambda job: job.created_at >= since)
    if match.key is not None:
        tests.append(lambda job: job.key == match.key)
    if match.error_type and not set(match.states or State) <= {DEAD, RETRYING, CANCELLED}:
        indexed = indexed._replace(error_type=None)
        tests.append(lambda job: job.error is not None and job.error.type == match.error_type)
    stride = views.PAGE if tests or any(contents) else size + 1
    jobs: list[Job] = []
    cursor, deadline = before, time.monotonic() + _SCAN_SECONDS
    for _ in range(SCAN_JOBS // views.PAGE):
        page, cursor = yield from views.page(db, indexed, contents, stride, cursor)
        jobs += (job for job in page if all(test(job) for test in tests))
        if since and page and all(job.created_at < since for job in page):
            cursor = None
        if len(jobs) > size:
            return Found(jobs[:size], jobs[size - 1].id, False)
        if cursor is None or time.monotonic() > deadline:
            break
    return Found(jobs, cursor, cursor is not None)


def key_holders(db: StoreTransaction, key: str, task: str | None) -> Op[list[Row]]:
    """The latest job of each known task to have this key, however old it is."""
    tasks = [task] if task else (yield from fleet.definitions(db))
    return (yield from db.by_key([transitions.key_hash(name, key) for name in tasks])) if tasks else []


def at_offset(db: StoreTransaction, match: Filter, offset: int, limit: int) -> Op[list[Job]]:
    """A page for those who count instead of keeping a cursor. Its cost grows with `offset`."""
    before = None
    while offset:
        rows = yield from db.page(match, before, min(offset, 1000), payloads=False)
        if not rows:
            return []
        before, offset = rows[-1].id, offset - len(rows)
    return (yield from views.snapshots(db, (yield from db.page(match, before, limit))))
