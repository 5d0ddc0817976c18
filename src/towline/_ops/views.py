"""Reading jobs, their histories and the queue's counts."""

from __future__ import annotations

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from datetime import datetime
from itertools import accumulate
from typing import Final, NamedTuple

from towline._common import clock
from towline._common.errors import JobNotFound
from towline._common.stored import read_meta
from towline._db.contract import Op
from towline._jobs import extra, transitions
from towline._jobs.checkpoint import FIRST_CHILD
from towline._jobs.contents import Contents
from towline._jobs.events import Entry, Event, read_entry
from towline._jobs.job import Job, Report, current_error, snapshot
from towline._jobs.row import Row
from towline._jobs.states import COMPLETED, RUNNING, UNFINISHED, State
from towline._jobs.stats import Counts, Stats
from towline._ops.progress import progress_of
from towline._store.contract import PAUSED, StoreTransaction
from towline._store.values import Filter, StateCount

PAGE: Final = 200
#: A page ends early once its arguments and outputs take this much.
PAGE_BYTES: Final = 8 * 2**20
#: How many ids a store sifts for one page.
SIFTED: Final = 20_000


def row(db: StoreTransaction, job_id: int, *, lock: bool = False, payloads: bool = True) -> Op[Row]:
    rows = yield from (db.lock if lock else db.read)([job_id], payloads=payloads)
    if not rows:
        raise JobNotFound(job_id)
    return rows[0]


def rows(db: StoreTransaction, ids: Iterable[int]) -> Op[list[Row]]:
    """Those that exist, oldest first, without their arguments and outputs."""
    wanted, found = sorted(set(ids)), list[Row]()
    for start in range(0, len(wanted), PAGE):
        found += yield from db.read(wanted[start : start + PAGE])
    return sorted(found, key=lambda each: each.id)


def get(db: StoreTransaction, job_id: int, lock: bool = False) -> Op[Job]:
    return (yield from snapshots(db, [(yield from row(db, job_id, lock=lock))]))[0]


def snapshots(db: StoreTransaction, rows: Sequence[Row]) -> Op[list[Job]]:
    stored = yield from progress_of(db, rows)
    return [snapshot(row, stored.get(row.id)) for row in rows]


class Page(NamedTuple):
    jobs: list[Job]
    cursor: int | None  # where the next page starts, if there may be one


def page(db: StoreTransaction, match: Filter, contents: Contents, size: int, before: int | None) -> Op[Page]:
    """Reads up to `size` jobs, and keeps those that have these contents."""
    found = yield from db.page(match, before, size, payloads=False)
    reached = found[-1].id if len(found) == size else None
    # Where `match` fits so many jobs that its index skips few, the store gets further by looking inside them all.
    if reached and found[0].id - reached < SIFTED // 5 and (patterns := contents.patterns()):
        stop = found[0].id + 1
        found, reached = yield from db.sift(match, patterns, range(max(stop - SIFTED, 1), stop), size)
    wanted = {row.id: row.id for row in found if contents.may_match(row)}
    rows, cursor = yield from read_within_bytes(db, wanted, size)
    return Page((yield from snapshots(db, list(filter(contents.matches, rows)))), cursor or reached)


def unfinished(db: StoreTransaction, before: int | None) -> Op[list[Row]]:
    found = yield from db.page(Filter(states=sorted(UNFINISHED)), before, PAGE, payloads=False)
    rows, cursor = yield from read_within_bytes(db, {row.id: row.id for row in found}, PAGE)
    return rows if rows or cursor is None else (yield from unfinished(db, cursor))


def within_bytes(db: StoreTransaction, ids: Sequence[int]) -> Op[Sequence[int]]:
    """The first of these jobs whose payloads fit in `PAGE_BYTES`, and always at least one."""
    if len(ids) <= 1:
        return ids
    sizes = yield from db.payload_sizes(ids)
    totals = list(accumulate(sizes.get(job_id, 0) for job_id in ids))
    return ids[: max(bisect_right(totals, PAGE_BYTES), 1)]


def read_within_bytes(db: StoreTransaction, cursors: dict[int, int], size: int) -> Op[tuple[list[Row], int | None]]:
    """Read as many of a page's jobs as fit in `PAGE_BYTES`, and give the next page's cursor if there may be one.

    `cursors` maps the id of each job on the page, which holds up to `size`, to the cursor that continues after it.
    """
    ids = yield from within_bytes(db, list(cursors))
    rows = {row.id: row for row in (yield from db.read(ids, payloads=True))}
    more = len(ids) < len(cursors) or len(ids) == size
    return [rows[job_id] for job_id in ids if job_id in rows], cursors[ids[-1]] if more else None


def blocker_rows(
    db: StoreTransaction, job_id: int, step: int, after: int | None, size: int
) -> Op[tuple[list[Row], int | None]]:
    edges = yield from db.edges(job_id, step, -1 if after is None else after, size)
    edges = [edge for edge in edges if edge.seq < FIRST_CHILD]
    return (yield from read_within_bytes(db, {edge.blocker: edge.seq for edge in edges}, size))


def blocker_page(db: StoreTransaction, job_id: int, step: int, after: int | None) -> Op[Page]:
    rows, cursor = yield from blocker_rows(db, job_id, step, after, PAGE)
    return Page((yield from snapshots(db, rows)), cursor)


def history(db: StoreTransaction, job_id: int) -> Op[list[Event]]:
    job, counted = (yield from row(db, job_id, payloads=False)), None
    while job.entries != counted:  # read again if the job changed between the two reads
        counted = job.entries
        entries = list(map(read_entry, (yield from db.history(job_id))))
        job = yield from row(db, job_id, payloads=False)
    if job.state == COMPLETED:
        entries.append(transitions.completion(job))
    elif job.state == RUNNING:
        entries.append(Entry.of(job, "job.started", job.started_at or 0, job.worker))
    meta = read_meta(job.meta)
    queue = entries[0].queue if entries else job.queue
    events = [Entry("job.enqueued", job.created_at, 1, job.origin or job.task, queue, 0).event(job_id, meta)]
    for entry in entries:
        event = entry.event(job_id, meta)
        if entry.started_at is not None:
            at = clock.to_datetime(entry.started_at)
            events.append(replace(event, name="job.started", at=at, duration=None, error=None))
        events.append(event)
    return events


def report(db: StoreTransaction, job_id: int) -> Op[Report]:
    job = yield from row(db, job_id, payloads=False)
    end = job.finished_at or (yield from db.now())
    runs, ran = job.runs, job.ran
    if job.state in (RUNNING, COMPLETED) and job.worker and job.started_at:  # the history lacks this last attempt
        runs, ran = runs + 1, ran + max(end - job.started_at, 0)
    return Report(
        job_id=job_id,
        outcome=State(job.state),
        steps=job.step,
        attempts=runs,
        waiting=max(end - job.created_at - ran, 0) / clock.SECOND,
        running=ran / clock.SECOND,
        error=current_error(job),
    )


class Expiry(NamedTuple):
    """When an unfinished job expires. One at most is set."""

    at: datetime | None = None
    #: Seconds from when it is first due, while that time is not known.
    after: float | None = None

    @classmethod
    def of(cls, job: Row) -> Expiry:
        if job.state not in UNFINISHED or not job.extra:
            return cls()
        if deadline := extra.deadline_of(job):
            return cls(clock.maybe_datetime(deadline))
        after = extra.read(job.extra, job.step).expires_after
        return cls(after=after / clock.SECOND if after and after < clock.FOREVER else None)


def expiry(db: StoreTransaction, job_id: int) -> Op[Expiry]:
    return Expiry.of((yield from row(db, job_id, payloads=False)))


def now(db: StoreTransaction) -> Op[datetime]:
    """By the store's clock, which is the one that stamped the jobs."""
    return clock.to_datetime((yield from db.now()))


def paused(db: StoreTransaction) -> Op[tuple[str, ...]]:
    return tuple(sorted((yield from db.records(PAUSED))))


def stats(db: StoreTransaction) -> Op[Stats]:
    return (yield from summarise(db, (yield from db.count_jobs())))


def summarise(db: StoreTransaction, counts: Sequence[StateCount]) -> Op[Stats]:
    paused_queues = yield from paused(db)
    moment = yield from db.now()

    def add_up(some: Sequence[StateCount]) -> Counts:
        states = dict.fromkeys(State, 0)
        for count in some:
            states[State(count.state)] += count.jobs
        oldest = min((count.oldest for count in some if count.oldest is not None), default=None)
        return Counts(states=states, oldest_pending=None if oldest is None else max(moment - oldest, 0) / clock.SECOND)

    queues: dict[str, list[StateCount]] = defaultdict(list, {name: [] for name in paused_queues})
    tasks: dict[str, list[StateCount]] = defaultdict(list)
    for count in counts:
        queues[count.queue].append(count)
        tasks[count.task].append(count)
    total = add_up(counts)
    return Stats(
        states=total.states,
        oldest_pending=total.oldest_pending,
        queues={name: add_up(queues[name]) for name in sorted(queues)},
        tasks={name: add_up(tasks[name]) for name in sorted(tasks)},
        paused=paused_queues,
    )
