"""Storing steps: new jobs and continuations, with their keys and their blockers.

Whatever can refuse a step is checked before the first write, so a refusal leaves a caller's transaction as it was.
"""

from __future__ import annotations

import time
from collections.abc import Sequence
from graphlib import CycleError, TopologicalSorter
from operator import attrgetter
from typing import Any, Final, cast

from towline._common.errors import InvalidJob, JobNotFound
from towline._common.stored import read_meta
from towline._db.contract import Mode, Op
from towline._jobs import extra, inheritance, transitions
from towline._jobs.job_error import JobError
from towline._jobs.row import UNREAD, UNTIL_STARTED, NewRow, Row
from towline._jobs.states import COMPLETED, FINISHED, PENDING
from towline._ops import blockers, expiry_list, fleet, pointers
from towline._ops.transactions import LockedJobs
from towline._store.contract import NotifyingTransaction
from towline._store.values import Edge, Head, Item
from towline._tasks import graph
from towline._tasks.step import Step

_PART: Final = attrgetter("part")

Meta = dict[str, str] | None
#: A job's id, and whether it is new.
Ref = tuple[int, bool]


def enqueue(jobs: LockedJobs, steps: Sequence[Step], meta: Meta, inline_notify: str | None = None) -> Op[list[Ref]]:
    """`inline_notify` is a NOTIFY payload to send in the INSERT itself. Only for one job with no key or blockers."""
    expires = False
    for step in steps:
        if step.blockers or step.key is not None:
            yield from jobs.db.begin()
            yield from _prepare(jobs, steps)
            return (yield from _add(jobs, steps, meta))
        if step.expires_at or step.expires_after:
            expires = True
    if expires:  # the list of expiries needs their ids, so the insert cannot stand alone
        if jobs.db.mode is not Mode.CALLER_TX:
            yield from jobs.db.begin()
        return (yield from _add(jobs, steps, meta))
    rows = yield from new_rows(jobs, steps, meta)
    ids: list[Any] = yield from insert(jobs, rows, inline_notify)  # only a key can make an insert give None
    return [(job_id, True) for job_id in ids]


def insert(jobs: LockedJobs, rows: Sequence[NewRow], inline_notify: str | None = None) -> Op[list[int | None]]:
    """Store rows that have no blockers or expiry. The id is None for one whose `key_hash` is taken."""
    if any(map(_PART, rows)) and (items := _pointers(jobs, rows)):
        ids = yield from jobs.db.insert_with_items(rows, items)
    elif inline_notify and len(rows) == 1:
        db = cast("NotifyingTransaction", jobs.db)
        job_id, jobs.notified = yield from db.insert_and_notify(rows[0], inline_notify)
        ids = [job_id]
    else:
        ids = (yield from jobs.db.insert(rows)) if rows else []
    jobs.added += [(job_id, row) for job_id, row in zip(ids, rows, strict=True) if job_id]
    return ids


def check_continuation(jobs: LockedJobs, row: Row, step: Step) -> Op[None]:
    """Raises `JobNotFound` or `InvalidJob` if the step's blockers make it impossible."""
    existing = yield from _prepare(jobs, [step])
    inside = graph.walk(graph.inner(step))
    if keyed := {key_hash for each in inside for key_hash in _key_hashes(jobs, each)}:
        existing += [held.id for held in (yield from jobs.db.by_key(keyed)) if transitions.holds_key(held, jobs.now)]
    if existing and (yield from blockers.reaches(jobs, existing, row)):
        raise InvalidJob(f"job {row.id} would wait on itself through the blockers of {step.task}; remove that blocker")


def advance(
    jobs: LockedJobs, row: Row, step: Step, error: JobError | None = None, first_args: str | None = None
) -> Op[None]:
    """Continue a job with a step that has passed `check_continuation`. Give its `first_args` to save reading them."""
    if row.step == 1 and first_args is None:
        first_args = (yield from jobs.db.read([row.id], payloads=True))[0].args if row.args == UNREAD else row.args
    jobs.advance(row, step, error, first_args)
    if step.blockers:
        yield from _block(jobs, [(row, step)], read_meta(row.meta))


def add_blockers(jobs: LockedJobs, calls: Sequence[Step], meta: Meta) -> Op[list[Ref]]:
    """Enqueue calls that are about to be waited on. Where a key matches a stored job, that job is locked."""
    refs = (yield from _add(jobs, calls, meta, watched=True)) if calls else []
    yield from jobs.lock([job_id for job_id, created in refs if not created])
    return refs


def _pointers(jobs: LockedJobs, rows: Sequence[NewRow]) -> list[Item]:
    """To the partitions of those that are pending. Their order need only be near, so the store's clock is not read."""
    now = jobs.now or (jobs.db.clock() if jobs.db.clock else time.time_ns() // 1000)
    return pointers.for_jobs(
        Head(row.task, row.queue, row.part, row.priority, row.run_at or now, index, PENDING)
        for index, row in enumerate(rows)
        if row.part and row.state == PENDING
    )


def _key_hashes(jobs: LockedJobs, step: Step) -> list[str]:
    """The hash that a new job takes, and then those that jobs stored under its task's other names have."""
    return [] if step.key is None else [transitions.key_hash(name, step.key) for name in jobs.task_names[step.task]]


def _refuse_keyed_cycles(jobs: LockedJobs, steps: Sequence[Step]) -> None:
    """Calls alone cannot form a cycle, but those that share a key become one job, which can close one."""

    def job(step: Step) -> object:
        return id(step) if step.key is None else (jobs.task_names[step.task][0], step.key)

    order: TopologicalSorter[object] = TopologicalSorter()
    for step in steps:
        order.add(job(step), *map(job, graph.inner(step)))
    try:
        order.prepare()
    except CycleError:
        raise InvalidJob("a job would wait on itself, through a blocker with its own task and key; remove it") from None


def _prepare(jobs: LockedJobs, steps: Sequence[Step]) -> Op[list[int]]:
    """Lock the stored jobs that these steps wait on, and return their ids. Raises if the steps cannot be stored."""
    steps = list(graph.walk(steps))
    if keyed := [step for step in steps if step.key is not None]:
        jobs.task_names |= yield from fleet.task_names(jobs.db, keyed)
        _refuse_keyed_cycles(jobs, [step for step in steps if step.blockers])
    ids = [blocker for step in steps for blocker in step.blockers if isinstance(blocker, int)]
    yield from jobs.lock(ids)
    for job_id in ids:
        if job_id not in jobs.rows:
            raise JobNotFound(job_id)
    return ids


def new_rows(jobs: LockedJobs, steps: Sequence[Step], meta: Meta, watched: bool = False) -> Op[list[NewRow]]:
    now = (yield from jobs.clock()) if any(map(transitions.needs_clock, steps)) else 0
    return [transitions.new_row(step, meta, now, watched) for step in steps]


def _add(jobs: LockedJobs, steps: Sequence[Step], meta: Meta, *, watched: bool = False) -> Op[list[Ref]]:
    rows = yield from new_rows(jobs, steps, meta, watched)
    yield from _choose_key_hashes(jobs, steps, rows)
    refs = yield from _insert(jobs, steps, rows)
    pending = _pointers(jobs, [row for row, (_, new) in zip(rows, refs, strict=True) if new])
    expiring = [
        (job_id, 1)
        for step, (job_id, new) in zip(steps, refs, strict=True)
        if new and (step.expires_at or step.expires_after)
    ]
    yield from jobs.db.put_items([*pending, *expiry_list.items(expiring)])
    # Blockers are inserted after their dependant, and only if it is new: a duplicate must not enqueue them again.
    blocked = {ref[0]: step for step, ref in zip(steps, refs, strict=True) if step.blockers and ref[1]}
    if blocked:
        dependants = yield from jobs.lock(blocked)
        yield from _block(jobs, [(row, blocked[row.id]) for row in dependants], meta)
    return refs


def _choose_key_hashes(jobs: LockedJobs, steps: Sequence[Step], rows: list[NewRow]) -> Op[None]:
    """If a job holds the key under another of the task's names, take that job's hash, so as to clash with it."""
    hashes = [_key_hashes(jobs, step) for step in steps]
    held: set[str | None] = set()
    if older := {key_hash for each in hashes for key_hash in each[1:]}:
        now = yield from jobs.clock()
        held = {row.key_hash for row in (yield from jobs.db.by_key(older)) if transitions.holds_key(row, now)}
    for row, each in zip(rows, hashes, strict=True):
        if each:
            row.key_hash = next((key_hash for key_hash in each if key_hash in held), each[0])


def _insert(jobs: LockedJobs, steps: Sequence[Step], rows: list[NewRow]) -> Op[list[Ref]]:
    """Insert each row, or find the job that holds its key. A job whose key has lapsed gives it up."""
    refs: list[Ref] = [(0, False)] * len(rows)
    todo: Sequence[int] = range(len(rows))
    while todo:
        # Of several with one key the first is tried, and the rest then find the key taken.
        first_by_key = {rows[index].key_hash or index: index for index in reversed(todo)}
        trying = todo if len(first_by_key) == len(todo) else sorted(first_by_key.values())
        ids = yield from jobs.db.insert([rows[index] for index in trying])
        for index, job_id in zip(trying, ids, strict=True):
            if job_id is not None:
                refs[index] = job_id, True
                jobs.added.append((job_id, rows[index]))
        if not (clashed := [index for index in todo if not refs[index][1]]):
            break
        existing = yield from _jobs_with_keys(jobs, [rows[index] for index in clashed])
        todo = []
        for index in clashed:
            other = existing.get(rows[index].key_hash)
            if other and transitions.holds_key(other, jobs.now):
                refs[index] = other.id, False
                if steps[index].replace and transitions.unstarted(other):
                    jobs.replace(other, steps[index])
            else:
                todo.append(index)
                if other:
                    other.key_hash = None
        yield from jobs.save()
    return refs


def _jobs_with_keys(jobs: LockedJobs, rows: Sequence[NewRow]) -> Op[dict[str | None, Row]]:
    """The jobs that have these rows' keys.

    One is locked if it may be replaced, lose its key or become a blocker. So is one whose key holds until it starts,
    which must not start before the caller's writes are committed.
    """
    found = yield from jobs.db.by_key({row.key_hash for row in rows if row.key_hash})
    now = yield from jobs.clock()
    must_lock = {row.key_hash for row in rows if row.key_for == UNTIL_STARTED or row.watched}
    current = [jobs.rows.get(row.id, row) for row in found]
    to_lock = {
        row.id
        for row in current
        if row.key_hash in must_lock or row.key_for == UNTIL_STARTED or not transitions.holds_key(row, now)
    }
    locked = yield from jobs.lock(to_lock)
    return {row.key_hash: row for row in (*(row for row in current if row.id not in to_lock), *locked)}


def _block(jobs: LockedJobs, dependants: Sequence[tuple[Row, Step]], meta: Meta) -> Op[None]:
    """Enqueue the blockers that are calls, and tie each dependant to all of its own."""
    calls = [blocker for row, step in dependants for blocker in inheritance.blockers_of(row, step)]
    upcoming = iter((yield from add_blockers(jobs, calls, inheritance.without_priority(meta))))
    new_edges: list[Edge] = []
    for row, step in dependants:
        owned: dict[int, bool] = {}
        for blocker in step.blockers:
            job_id, created = (blocker, False) if isinstance(blocker, int) else next(upcoming)
            owned.setdefault(job_id, created)
        edges, failed = [], None
        for seq, (job_id, created) in enumerate(owned.items()):
            met = False
            if known := jobs.rows.get(job_id):
                known.watched += 1  # changing the row makes a completion that is under way notice the new edge
                met = known.state == COMPLETED or (known.state in FINISHED and step.on_failure == "run")
                met = met or extra.is_skipped(known)
                if not met and known.state in FINISHED and step.on_failure == "cancel":
                    failed = job_id
            edges.append(Edge(row.id, row.step, seq, job_id, step.on_failure, int(created), int(met)))
        new_edges += edges
        row.blockers, row.waiting = len(edges), sum(not edge.closed for edge in edges)
        if row.waiting:  # a `replace` later in the batch may have made it pending, before it had these blockers
            jobs.wait(row, row.run_at)
        blockers.reconsider(jobs, row, failed)
    yield from jobs.db.link(new_edges)
