"""Everything about one job, for its page."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass
from datetime import datetime
from typing import Final, NamedTuple

from towline._db.contract import Op
from towline._jobs import extra
from towline._jobs.checkpoint import FIRST_CHILD
from towline._jobs.events import Event
from towline._jobs.job import Job, Report
from towline._jobs.row import Row
from towline._jobs.states import CANCELLED, COMPLETED, DEAD
from towline._ops import explain, streams, task_types, views
from towline._ops.durable import view
from towline._ops.flow import batches
from towline._store.contract import StoreTransaction
from towline._tasks import codec

#: How many of a job's blockers, or dependants, are read, and how many boxes they get in the graph on its page.
_RELATIVES: Final = 500
_BOXES: Final = 8
#: A page is refreshed every few seconds, so it does not read more checkpoints than this.
_CHECKPOINTS: Final = 10_000
#: How many topics of live output are read, and how many of the last values of each.
_TOPICS: Final = 5
_VALUES: Final = 500


class Box(NamedTuple):
    """One job in the graph, or `jobs` of them that are alike."""

    task: str
    state: str
    id: int
    jobs: int = 1


class Side(NamedTuple):
    """A job's blockers, or its dependants."""

    boxes: list[Box]
    others: int  # jobs that have no box


class Tail(NamedTuple):
    """The end of one topic's live output."""

    topic: str
    values: list[object]
    whole: bool  # whether nothing came before them


@dataclass(frozen=True)
class Detail:
    job: Job
    first_args: object  # what a chain has kept of its first step's arguments
    why: str
    history: list[Event]
    report: Report
    expiry: views.Expiry
    blockers: Side
    dependants: Side
    crowded: bool  # too many jobs wait on it to list
    has_children: bool  # they are among its `blockers`
    function: view.Function | None
    tails: list[Tail]
    other_topics: int
    batch: list[int]  # the ids in the one that it last started in
    states: dict[int, str]  # of the first few in its batch, and of each wait's first children
    now: datetime
    types: task_types.TaskTypes


def detail(db: StoreTransaction, job_id: int) -> Op[Detail]:
    row = yield from views.row(db, job_id)
    edges = yield from db.edges(row.id, row.step, -1, _RELATIVES)
    failed = (yield from db.failed_blockers(row.id, row.step, _RELATIVES)) if len(edges) == _RELATIVES else []
    blockers = yield from db.read({edge.blocker for edge in (*edges, *failed)})
    extras = extra.read(row.extra, row.step)
    function = (yield from view.read(db, job_id, _CHECKPOINTS)) if extras.checkpoints or extras.messages else None
    topics = yield from streams.topics(db, job_id)
    batch = yield from batches.members(db, row)
    children = [each for call in reversed(function.checkpoints) for each in call.children[:_BOXES]] if function else []
    others = yield from db.read({*batch[:_RELATIVES], *children[:_RELATIVES]})
    crowded = row.watched > _RELATIVES
    waiting = (yield from db.dependants([row.id])) if row.watched and not crowded else []
    dependants = yield from db.read({edge.job for edge in waiting})
    return Detail(
        (yield from views.snapshots(db, [row]))[0],
        extras.first_args and codec.plain(extras.first_args),
        (yield from explain.why(db, job_id)),
        (yield from views.history(db, job_id)),
        (yield from views.report(db, job_id)),
        views.Expiry.of(row),
        _side(blockers, max(row.blockers, len(edges), len(blockers))),
        _side(dependants, len(dependants)),
        crowded,
        any(edge.seq >= FIRST_CHILD for edge in edges),
        function,
        (yield from _tails(db, job_id, topics[:_TOPICS])) if topics else [],
        len(topics[_TOPICS:]),
        batch,
        {each.id: each.state for each in others},
        (yield from views.now(db)),
        (yield from task_types.read(db, row.task)),
    )


def _tails(db: StoreTransaction, job_id: int, topics: list[str]) -> Op[list[Tail]]:
    _, extents = yield from streams.extents(db, [job_id], [streams.Stream(job_id, topic) for topic in topics])
    tails = []
    for stream, extent in extents.items():
        start = after = max(extent.last - _VALUES, 0)
        kept: dict[int, str] = {}
        while after < extent.last:
            [page] = yield from streams.pages(db, [(stream, after, extent)])
            if page.after == after:  # the rest has just been withdrawn, or the job deleted
                break
            after = page.after
            for position, value, rewind_to in page.chunks:
                if rewind_to is None:
                    kept[position] = value or "null"
                else:
                    kept = {at: each for at, each in kept.items() if at <= rewind_to}
        tails.append(Tail(stream.topic, list(map(codec.plain, kept.values())), not start))
    return tails


def _side(rows: list[Row], total: int) -> Side:
    rows = sorted(rows, key=lambda row: (row.state not in (DEAD, CANCELLED), row.state == COMPLETED, row.id))
    if len(rows) <= _BOXES:
        boxes = [Box(row.task, row.state, row.id) for row in rows]
    else:
        firsts = {(row.task, row.state): row.id for row in reversed(rows)}
        counts = Counter((row.task, row.state) for row in rows)
        boxes = [Box(*kind, firsts[kind], count) for kind, count in counts.items()][:_BOXES]
    return Side(boxes, total - sum(box.jobs for box in boxes))
