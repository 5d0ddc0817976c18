"""Where a durable function has got to, for `show`, the HTTP API and the dashboard. It all holds users' text."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import datetime
from typing import Any, Final, Literal

from towline._common import clock
from towline._common.text import plural
from towline._db.contract import Op
from towline._jobs import extra
from towline._jobs.checkpoint import CHECKPOINT, Checkpoint, Key
from towline._jobs.job import Job
from towline._jobs.row import Row
from towline._jobs.states import BLOCKED, COMPLETED
from towline._ops import views
from towline._ops.durable import checkpoints, messages
from towline._store.contract import StoreTransaction
from towline._store.values import JournalEntry
from towline._tasks import codec

#: Each list is cut to this many, and comes with its whole count.
SHOWN: Final = 100
#: How many children are looked at in order to find those that have not completed.
_CHILDREN_READ: Final = 2000


@dataclass(frozen=True, slots=True, kw_only=True)
class Wait:
    """What a parked function waits for: a message on `topic`, the time `until`, or so many unfinished `children`."""

    kind: str
    name: str
    topic: str | None
    until: datetime | None
    children: int

    def __str__(self) -> str:
        until = f"{self.until:%Y-%m-%d %H:%M:%S} UTC" if self.until else None
        if self.topic:
            return f"waits for a message on {self.topic}" + (f", until {until}" if until else "")
        if self.children:
            return f"waits for {plural(self.children, 'child job')}"
        return f"sleeps until {until}" if until else "sleeps until it is cancelled or completed from outside"


@dataclass(frozen=True, slots=True, kw_only=True)
class CheckpointInfo:
    """One checkpoint. `repeat` counts the earlier ones of its kind and name.

    `value` is what `once` returned, `receive` took or the child of `run` gave, as plain JSON.
    """

    kind: str
    name: str
    repeat: int
    at: datetime
    state: Literal["waiting", "done", "timed_out", "failed"]
    value: Any
    until: datetime | None
    children: list[int]
    child_count: int


@dataclass(frozen=True, slots=True, kw_only=True)
class Message:
    """`problem` says why it was set aside, if it was."""

    topic: str
    at: datetime
    value: Any
    problem: str | None


@dataclass(frozen=True, slots=True, kw_only=True)
class Function:
    """The current step's latest checkpoints in order, its children, and the job's oldest unread messages.

    The children that have not completed come first, and then the newest.
    """

    waiting_for: Wait | None
    checkpoints: list[CheckpointInfo]
    checkpoint_count: int
    children: list[Job]
    child_count: int
    messages: list[Message]
    message_count: int
    set_aside: list[Message]

    def __bool__(self) -> bool:
        return bool(self.checkpoint_count or self.messages or self.set_aside)


def waiting_for(row: Row) -> Wait | None:
    if not (parked := extra.parked(row)):
        return None
    until = None if row.state == BLOCKED else clock.maybe_datetime(row.run_at)
    return Wait(kind=parked.kind, name=parked.name, topic=parked.topic, until=until, children=row.waiting)


def read(db: StoreTransaction, job_id: int, most: int | None = None) -> Op[Function]:
    """If it has more than `most` checkpoints, they are only counted, and roughly."""
    row = yield from views.row(db, job_id, payloads=False)
    found, now = extra.read(row.extra, row.step), (yield from db.now())
    stored = (yield from db.count_journal(job_id, CHECKPOINT)) if found.checkpoints and most else 0
    skipped = stored if most and stored > most else 0
    saved = (yield from checkpoints.read(db, job_id, row.step)) if found.checkpoints and not skipped else {}
    calls = sorted(checkpoints.calls(saved), key=lambda each: (each[1].at, each[0].repeat))
    ids = list(dict.fromkeys(job_id for _, checkpoint in calls for job_id in checkpoint.children))
    unread = (yield from db.journal(job_id, messages.UNREAD)) if found.messages else []
    set_aside = (yield from db.journal(job_id, messages.SET_ASIDE)) if found.messages else []
    return Function(
        waiting_for=waiting_for(row),
        checkpoints=[_info(saved, key, checkpoint, now) for key, checkpoint in calls[-SHOWN:]],
        checkpoint_count=skipped or len(calls),
        children=(yield from _children(db, ids[-_CHILDREN_READ:])),
        child_count=len(ids),
        messages=list(map(_message, sorted(unread, key=lambda each: each.seq)[:SHOWN])),
        message_count=len(unread),
        set_aside=sorted(map(_message, set_aside), key=lambda each: each.at),
    )


def _info(saved: dict[Key, str], key: Key, checkpoint: Checkpoint, now: int) -> CheckpointInfo:
    results = [] if checkpoint.open else checkpoints.results(saved, key, checkpoint)
    value = results[0].output if results and key.kind == "run" else checkpoint.value
    state: Literal["waiting", "done", "timed_out", "failed"] = "done"
    if checkpoint.forgotten or any(each.failed for each in results):
        state = "failed"
    elif checkpoint.open or (key.kind == "sleep" and now < (checkpoint.until or 0)):
        state = "waiting"
    elif key.kind == "receive" and value is None:
        state = "timed_out"
    return CheckpointInfo(
        kind=key.kind,
        name=key.name,
        repeat=key.repeat,
        at=clock.to_datetime(checkpoint.at),
        state=state,
        value=value and codec.plain(value),
        until=clock.maybe_datetime(checkpoint.until),
        children=list(checkpoint.children[:SHOWN]),
        child_count=len(checkpoint.children),
    )


def _children(db: StoreTransaction, ids: list[int]) -> Op[list[Job]]:
    rows = sorted((yield from views.rows(db, ids)), key=lambda each: (each.state == COMPLETED, -each.id))
    shown, _ = yield from views.read_within_bytes(db, {row.id: row.id for row in rows[:SHOWN]}, SHOWN)
    return (yield from views.snapshots(db, shown)) if shown else []


def _message(entry: JournalEntry) -> Message:
    found = messages.decode(entry.value)
    return Message(
        topic=found.topic, at=clock.to_datetime(found.at), value=codec.plain(found.value), problem=found.problem
    )
