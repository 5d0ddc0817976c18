"""Parking a function: its wait's checkpoint, its children and its new state are stored together."""

from __future__ import annotations

from msgspec.structs import replace

from towline._common.errors import InvalidJob, JobNotFound
from towline._common.stored import read_meta
from towline._db.contract import Op
from towline._jobs import extra
from towline._jobs.checkpoint import FIRST_CHILD, Parking
from towline._jobs.job_error import JobError
from towline._jobs.row import Row
from towline._jobs.states import FINISHED
from towline._ops.durable import checkpoints, messages
from towline._ops.enqueue import add_blockers, check_continuation
from towline._ops.transactions import LockedJobs
from towline._store.values import Edge
from towline._tasks.step import Step


def park(jobs: LockedJobs, row: Row, parking: Parking) -> Op[JobError | None]:
    """The job must be locked. If it must die instead, since its children cannot be enqueued, say why."""
    until, new = parking.until, parking.new
    if parking.children:
        calls = [each for each in parking.children if isinstance(each, Step)]
        ids = [each for each in parking.children if isinstance(each, int)]
        yield from jobs.lock(ids)
        ids = [each for each in ids if each in jobs.rows]  # the next run finds out that the others were deleted
        try:  # children are stored as the blockers of a continuation would be
            yield from check_continuation(jobs, row, Step(str(parking.key), "", blockers=(*calls, *ids)))
        except (InvalidJob, JobNotFound) as refusal:
            return JobError(type(refusal).__name__, str(refusal))
        if new:
            refs = yield from add_blockers(jobs, calls, read_meta(row.meta))
            new = replace(new, children=tuple(job_id for job_id, _ in refs))
            row.waiting = yield from _link(jobs, row, dict(reversed(refs)))
        else:
            yield from _wait_again(jobs, row, ids)
        until = jobs.now
    elif (yield from _has_message(jobs, row, parking)):
        until = jobs.now
    if new:
        checkpoints.note_progress(row)
        jobs.journal.append(checkpoints.entry(row, parking.key, new))
    jobs.park(row, extra.ParkedAt(*parking.key, parking.topic), until)
    return None


def _has_message(jobs: LockedJobs, row: Row, parking: Parking) -> Op[bool]:
    """Whether one has come since the handler looked."""
    if not parking.topic or extra.read(row.extra, row.step).messages == parking.messages_seen:
        return False
    return bool((yield from messages.oldest(jobs.db, row.id, parking.topic)))


def _link(jobs: LockedJobs, row: Row, children: dict[int, bool]) -> Op[int]:
    """Tie the job to those of these that are unfinished, and count them. Each id comes with whether it is new."""
    edges: list[Edge] = []
    for job_id, created in sorted(children.items()):
        finished = False
        if known := jobs.rows.get(job_id):
            known.watched += 1  # changing the row makes a completion that is under way notice the new edge
            finished = known.state in FINISHED
        seq = FIRST_CHILD + row.blockers + len(edges)
        edges.append(Edge(row.id, row.step, seq, job_id, "run", int(created), int(finished)))
    row.blockers += len(edges)
    yield from jobs.db.link(edges)
    return sum(not edge.closed for edge in edges)


def _wait_again(jobs: LockedJobs, row: Row, ids: list[int]) -> Op[None]:
    """After a retry of the job or of a child, count afresh. The children are locked, so none finishes meanwhile."""
    yield from jobs.db.take_blocker_results([row.id])
    edges = (yield from jobs.db.dependants(ids)) if ids else []
    linked = {edge.blocker for edge in edges if (edge.job, edge.step, edge.closed) == (row.id, row.step, 0)}
    row.waiting = len(linked) + (yield from _link(jobs, row, dict.fromkeys(set(ids) - linked, False)))
