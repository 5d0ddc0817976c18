"""Everything about one job, for its page."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass
from datetime import datetime
from typing import Final, NamedTuple

from towline._db.contract import Op
from towline._jobs import extra
from towline._jobs.events import Event
from towline._jobs.job import Job, Report
from towline._jobs.row import Row
from towline._jobs.states import CANCELLED, COMPLETED, DEAD
from towline._ops import explain, task_types, views
from towline._store.contract import StoreTransaction
from towline._tasks import codec

#: How many of a job's blockers, or dependants, are read, and how many boxes they get in the graph on its page.
_RELATIVES: Final = 500
_BOXES: Final = 8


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
    now: datetime
    types: task_types.TaskTypes


def detail(db: StoreTransaction, job_id: int) -> Op[Detail]:
    row = yield from views.row(db, job_id)
    edges = yield from db.edges(row.id, row.step, -1, _RELATIVES)
    failed = (yield from db.failed_blockers(row.id, row.step, _RELATIVES)) if len(edges) == _RELATIVES else []
    blockers = yield from db.read({edge.blocker for edge in (*edges, *failed)})
    first_args = extra.read(row.extra, row.step).first_args
    crowded = row.watched > _RELATIVES
    waiting = (yield from db.dependants([row.id])) if row.watched and not crowded else []
    dependants = yield from db.read({edge.job for edge in waiting})
    return Detail(
        (yield from views.snapshots(db, [row]))[0],
        first_args and codec.plain(first_args),
        (yield from explain.why(db, job_id)),
        (yield from views.history(db, job_id)),
        (yield from views.report(db, job_id)),
        views.Expiry.of(row),
        _side(blockers, max(row.blockers, len(edges), len(blockers))),
        _side(dependants, len(dependants)),
        crowded,
        (yield from views.now(db)),
        (yield from task_types.read(db, row.task)),
    )


def _side(rows: list[Row], total: int) -> Side:
    rows = sorted(rows, key=lambda row: (row.state not in (DEAD, CANCELLED), row.state == COMPLETED, row.id))
    if len(rows) <= _BOXES:
        boxes = [Box(row.task, row.state, row.id) for row in rows]
    else:
        firsts = {(row.task, row.state): row.id for row in reversed(rows)}
        counts = Counter((row.task, row.state) for row in rows)
        boxes = [Box(*kind, firsts[kind], count) for kind, count in counts.items()][:_BOXES]
    return Side(boxes, total - sum(box.jobs for box in boxes))
