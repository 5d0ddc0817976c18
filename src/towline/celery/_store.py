"""What the store keeps for Celery, and the operations on it.

A task's id is its job's key, hashed without the task's name so that the id alone finds it. A success is the job's
output. Any other state is a record, since it may belong to an id that has no job.

A chord is a job that is blocked by its members. A member that has not been sent yet, such as the end of a chain, has a
*placeholder*: a job that holds its id and is never due. The message continues that job, and a result finishes it.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Final, NamedTuple, TypeVar

from msgspec.structs import replace

from towline._common import clock
from towline._common.stored import write
from towline._db.contract import Op
from towline._jobs import transitions
from towline._jobs.job_error import JobError
from towline._jobs.row import NewRow, Row
from towline._jobs.states import FINISHED, RUNNING, WAITING
from towline._ops import enqueue
from towline._ops.transactions import LockedJobs
from towline._store.contract import StoreTransaction
from towline._tasks.step import Step

T = TypeVar("T")

PLACEHOLDER: Final = "celery.placeholder"
#: The output of a job whose result, if it has one, is elsewhere.
NO_RESULT: Final = '{"_celery":"no result"}'
REVOKED: Final = JobError("TaskRevokedError", "revoked")

# Kinds of record.
STATES: Final = "celery.state"
GROUPS: Final = "celery.group"
_REVOKED: Final = "celery.revoked"
_ADDED: Final = "celery.added"

_PAGE: Final = 1000


class Send(NamedTuple):
    task_id: str
    step: Step
    #: Whether the id was made for this message, so that nothing in the store can have it.
    new_id: bool = False


class Chord(NamedTuple):
    members: Sequence[str]
    step: Step


class State(NamedTuple):
    text: str
    ready: bool
    error: JobError | None = None


@dataclass
class Writes:
    """What is stored in one transaction."""

    sends: list[Send] = field(default_factory=list)
    chords: list[Chord] = field(default_factory=list)
    states: dict[str, State] = field(default_factory=dict)

    def __bool__(self) -> bool:
        return bool(self.sends or self.chords or self.states)

    def extend(self, other: Writes) -> None:
        self.sends += other.sends
        self.chords += other.chords
        self.states |= other.states


class Found(NamedTuple):
    row: Row | None
    state: str | None
    revoked: bool


def hashed(task_id: object) -> str:
    return transitions.key_hash("", str(task_id))  # no task has an empty name


def placeholder(task_id: str, queue: str) -> Send:
    return Send(task_id, Step(PLACEHOLDER, write({"id": task_id}), queue, run_at=clock.FOREVER))


def save(
    jobs: LockedJobs, writes: Writes, lifetime: int | None, meta: enqueue.Meta, inline_notify: str | None = None
) -> Op[None]:
    """`lifetime` is how long states are kept."""
    if not (writes.chords or writes.states) and all(send.new_id for send in writes.sends):
        yield from enqueue.insert(jobs, (yield from _rows(jobs, writes.sends, meta)), inline_notify)
        return
    yield from jobs.db.begin()
    sent = {send.task_id for send in writes.sends}
    later = {each: chord.step.queue for chord in writes.chords for each in chord.members if each not in sent}
    ids = yield from _send(jobs, [*writes.sends, *(placeholder(*each) for each in later.items())], meta)
    if writes.chords:
        steps = [replace(step, blockers=tuple({ids[each]: 0 for each in members})) for members, step in writes.chords]
        yield from enqueue.enqueue(jobs, steps, meta)
    if writes.states:
        yield from jobs.db.put(STATES, {hashed(each): state.text for each, state in writes.states.items()}, lifetime)
        ready = {hashed(each): state for each, state in writes.states.items() if state.ready}
        for name, row in (yield from _lock(jobs, ready)).items():
            if _is_placeholder(row):
                jobs.cancel(row, error) if (error := ready[name].error) else jobs.complete(row, NO_RESULT)


def read(db: StoreTransaction, ids: Sequence[str]) -> Op[dict[str, Found]]:
    found: dict[str, Found] = {}
    for page in _pages(ids):
        names = {hashed(each): each for each in page}
        # The job comes first: one that is seen to have finished has its state stored by then.
        keyed, states, revoked = yield from db.together(
            db.by_key(names), db.records(STATES, names), db.records(_REVOKED, names)
        )
        rows = {row.key_hash: row for row in keyed}
        if finished := [row.id for row in keyed if row.state in FINISHED]:
            rows |= {row.key_hash: row for row in (yield from db.read(finished, payloads=True))}
        for name, each in names.items():
            found[each] = Found(rows.get(name), states[name].value if name in states else None, name in revoked)
    return found


def revoke(jobs: LockedJobs, ids: Sequence[str], terminate: bool, lifetime: int | None) -> Op[None]:
    """The record is for what is sent under these ids later: the rest of a chain, or a running task's retry."""
    yield from jobs.db.begin()
    names = [hashed(each) for each in ids]
    yield from jobs.db.put(_REVOKED, dict.fromkeys(names, "revoked"), lifetime)
    for row in (yield from _lock(jobs, names)).values():
        if row.state in WAITING or (terminate and row.state == RUNNING):
            error = JobError(REVOKED.type, "terminated") if row.state == RUNNING else REVOKED
            row.token = None
            jobs.cancel(row, error)


def is_any_revoked(db: StoreTransaction, ids: Sequence[str]) -> Op[bool]:
    return bool((yield from db.records(_REVOKED, [hashed(each) for each in ids])))


def cancel_revoked(jobs: LockedJobs, ids: dict[str, int]) -> Op[None]:
    """Of these jobs, by their tasks' ids, cancel those that were revoked before they were sent."""
    for page in _pages(list(ids)):
        names = {hashed(each): ids[each] for each in page}
        for row in (yield from jobs.lock([names[name] for name in (yield from jobs.db.records(_REVOKED, names))])):
            if row.state in WAITING:
                jobs.cancel(row, REVOKED)


def forget(jobs: LockedJobs, task_id: str) -> Op[None]:
    yield from jobs.db.begin()
    yield from jobs.db.drop(STATES, [hashed(task_id)])
    for row in (yield from _lock(jobs, [hashed(task_id)])).values():
        if row.state in FINISHED:
            yield from jobs.db.drop(_REVOKED, [hashed(task_id)])
            row.key_hash, row.output = None, None if row.output is None else NO_RESULT


def add_member(jobs: LockedJobs, group_id: str, members: Sequence[str], result: str, queue: str) -> Op[None]:
    """Give a chord that is under way another result to wait for, which these tasks make up."""
    earlier = yield from jobs.db.lock_record(_ADDED, hashed(group_id))
    yield from jobs.db.put(_ADDED, {hashed(group_id): f"{earlier}{result}\n"})
    yield from _send(jobs, [placeholder(each, queue) for each in members], None)


def added_members(db: StoreTransaction, group_id: str) -> Op[list[str]]:
    records = yield from db.records(_ADDED, [hashed(group_id)])
    return [line for record in records.values() for line in record.value.splitlines()]


def drop_added_members(db: StoreTransaction, group_id: str) -> Op[None]:
    return db.drop(_ADDED, [hashed(group_id)])


def _send(jobs: LockedJobs, sends: Sequence[Send], meta: enqueue.Meta) -> Op[dict[str, int]]:
    """Returns the job of each id. As in Celery, an id that is sent twice runs twice; its result is the later job's."""
    todo = {hashed(send.task_id): send for send in sends}
    if len(todo) < len(sends):
        repeats = [send.step for send in sends if todo[hashed(send.task_id)] is not send]
        yield from enqueue.enqueue(jobs, repeats, meta)
    ids: dict[str, int] = {}
    while todo:  # again for any id that another transaction has just taken
        for name, row in (yield from _lock(jobs, [name for name, send in todo.items() if not send.new_id])).items():
            if not _is_placeholder(row):
                row.key_hash = None
                continue
            send = todo.pop(name)
            ids[send.task_id] = row.id
            if send.step.task != PLACEHOLDER:
                jobs.advance(row, send.step)
        yield from jobs.save()
        added = yield from enqueue.insert(jobs, (yield from _rows(jobs, list(todo.values()), meta)))
        ids |= {send.task_id: job for send, job in zip(todo.values(), added, strict=True) if job}
        todo = {name: send._replace(new_id=False) for name, send in todo.items() if send.task_id not in ids}
    yield from cancel_revoked(jobs, {send.task_id: ids[send.task_id] for send in sends if not send.new_id})
    return ids


def _rows(jobs: LockedJobs, sends: Sequence[Send], meta: enqueue.Meta) -> Op[list[NewRow]]:
    rows = yield from enqueue.new_rows(jobs, [send.step for send in sends], meta)
    for row, send in zip(rows, sends, strict=True):
        row.job_key, row.key_hash = send.task_id, hashed(send.task_id)
    return rows


def _lock(jobs: LockedJobs, names: Collection[str]) -> Op[dict[str, Row]]:
    """The jobs that hold these hashed ids."""
    rows: list[Row] = []
    for page in _pages(list(names)):
        rows += yield from jobs.lock([row.id for row in (yield from jobs.db.by_key(page))])
    return {row.key_hash: row for row in rows if row.key_hash}


def _is_placeholder(row: Row) -> bool:
    return row.task == PLACEHOLDER and row.state in WAITING


def _pages(items: Sequence[T]) -> Iterator[Sequence[T]]:
    return (items[start : start + _PAGE] for start in range(0, len(items), _PAGE))
