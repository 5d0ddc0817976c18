"""Which of a schedule's ticks become jobs, whichever kind of schedule it is."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Final

import msgspec
from msgspec.structs import replace

from towline._common import clock
from towline._db.contract import Op
from towline._jobs.row import Row
from towline._jobs.states import FINISHED
from towline._ops.enqueue import enqueue
from towline._ops.transactions import LockedJobs
from towline._store.contract import StoreTransaction
from towline._tasks.schedule import Schedule
from towline._tasks.step import Step

#: Under missed="skip", a tick may be this late and still count as on time.
GRACE: Final = 10 * clock.SECOND
#: Under missed="all", the schedules that tick together make up for this many between them, or one each.
_MADE_UP_AT_ONCE: Final = 100


class Position(msgspec.Struct, kw_only=True):
    """How far a schedule has got. Version 1 rewrites it whole, so it can gain no field."""

    task: str
    spec: str
    zone: str
    done: int  # every tick up to here has made a job or been skipped
    next: int | None
    last: int | None = None  # the last tick that made a job
    job: int | None = None


def carry_over(schedule: Schedule, old: Position | None, now: int, *, retimed: bool) -> Position:
    """Where a schedule starts: from now if it is new, and from its `old` position unless its timing has changed."""
    done = now if old is None else max(old.done, _takes_over(schedule, old, now)) if retimed else old.done
    position = Position(task=schedule.step.task, spec=schedule.spec, zone=schedule.zone, done=done, next=None)
    position.next = schedule.after(done)
    if old:
        position.last, position.job = old.last, old.job
    return position


def pass_over(schedule: Schedule, position: Position, until: int) -> None:
    """No tick up to `until` is owed any more."""
    position.done = max(position.done, until)
    position.next = schedule.after(position.done)


def step_at(step: Step, tick: int, zone: str) -> Step:
    return replace(step, tick=tick, zone=zone)


def overlapping(
    db: StoreTransaction, schedules: Sequence[tuple[Schedule, Position]], read: Mapping[int, Row] | None = None
) -> Op[dict[str, int]]:
    """By name, those that must wait for their last job, and when that was enqueued. Their jobs may have been `read`."""
    last = {each.name: position.job for each, position in schedules if position.job and not each.overlap}
    rows = (yield from db.read(set(last.values()))) if last and read is None else (read or {}).values()
    unfinished = {row.id: row.created_at for row in rows if row.state not in FINISHED}
    return {name: unfinished[job] for name, job in last.items() if job in unfinished}


def advance(
    jobs: LockedJobs,
    schedules: Sequence[tuple[Schedule, Position]],
    noticed_at: int,
    read: Mapping[int, Row] | None = None,
) -> Op[dict[str, int]]:
    """Enqueue the due ticks of these locked schedules and move their positions. Returns those that are `overlapping`.

    A tick's lateness is counted to `noticed_at`, so that waiting its turn behind other schedules does not miss it.
    """
    now, most = jobs.now, max(_MADE_UP_AT_ONCE // max(len(schedules), 1), 1)
    waiting = yield from overlapping(jobs.db, schedules, read)
    steps: list[Step] = []
    owners: list[Position] = []
    for schedule, position in schedules:
        if ticks := () if schedule.name in waiting else _ticks(schedule, position.done, now, noticed_at, most):
            steps += (step_at(schedule.step, at, schedule.zone) for at in ticks)
            owners += [position] * len(ticks)
            position.last = ticks[-1]
            pass_over(schedule, position, ticks[-1])
        elif schedule.missed == "skip":
            pass_over(schedule, position, now)
    if steps:
        for position, (job_id, _) in zip(owners, (yield from enqueue(jobs, steps, None)), strict=True):
            position.job = job_id
    return waiting


def _takes_over(schedule: Schedule, old: Position, now: int) -> int:
    """A changed schedule starts from now. If the old one was owed a tick, it starts early enough to make up for it."""
    if old.next is None or old.next > now:
        return now
    return min(old.next, schedule.at_or_before(now) or now) - 1


def _ticks(schedule: Schedule, done: int, now: int, noticed_at: int, most: int) -> list[int]:
    """The ticks after `done` that should become jobs now."""
    if schedule.missed == "all":
        ticks: list[int] = []
        most = most if schedule.overlap else 1
        while len(ticks) < most and (at := schedule.after(ticks[-1] if ticks else done)) is not None and at <= now:
            ticks.append(at)
        return ticks
    latest = schedule.at_or_before(now)
    if latest is None or latest <= done:
        return []
    if schedule.missed == "skip":
        period = (schedule.after(latest) or clock.FOREVER) - latest
        if noticed_at - latest > min(GRACE, period // 2):
            return []
    return [latest]
