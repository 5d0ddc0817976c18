"""Turning schedules into jobs. A schedule's record holds its last tick, and moves with the job that it enqueues."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Final, NamedTuple

import msgspec

from towline._common import clock
from towline._common.stored import write
from towline._db.contract import Op
from towline._jobs.states import FINISHED
from towline._ops import fleet
from towline._ops.enqueue import enqueue
from towline._ops.transactions import LockedJobs
from towline._store.contract import StoreTransaction
from towline._tasks.schedule import Schedule

#: Under missed="skip", a tick may be this late and still count as on time.
_GRACE: Final = 10 * clock.SECOND
#: How long the record of a schedule that no worker has any more is kept.
_REMEMBERED: Final = 90 * clock.DAY
_BATCH: Final = 100


class Position(msgspec.Struct, kw_only=True):
    """A schedule's stored record: how far it has got."""

    task: str
    spec: str
    zone: str
    done: int  # every tick up to here has made a job or been skipped
    next: int | None
    last: int | None = None  # the last tick that made a job
    job: int | None = None


def version(schedule: Schedule | Position) -> str:
    """A text that changes when a deploy changes the schedule's timing."""
    return f"{schedule.spec} {schedule.zone}"


def versions(schedules: Sequence[Schedule]) -> dict[str, str]:
    """What a worker publishes of its schedules. It includes older names, so that old code leaves those to it too."""
    return {name: version(each) for each, names in _with_names(schedules) for name in names}


def _with_names(schedules: Sequence[Schedule]) -> list[tuple[Schedule, list[str]]]:
    """Each schedule with its name, and then the older ones that no other schedule has taken."""
    taken = {each.name for each in schedules}
    return [(each, [each.name, *(name for name in each.aliases if name not in taken)]) for each in schedules]


def positions(db: StoreTransaction, names: Sequence[str] | None = None) -> Op[dict[str, Position]]:
    records = yield from db.records("schedule", names)
    return {name: msgspec.json.decode(each.value, type=Position) for name, each in records.items() if each.value}


class Timetable(NamedTuple):
    name: str
    position: Position
    served: bool  # whether a live worker has it
    state: str | None  # of its last job


def timetables(db: StoreTransaction) -> Op[list[Timetable]]:
    """Every schedule that the store remembers, by name."""
    found = yield from positions(db)
    served = {name for profile in (yield from fleet.live_profiles(db)) for name in profile.schedules}
    states = {row.id: row.state for row in (yield from db.read([at.job for at in found.values() if at.job]))}
    return [Timetable(name, at, name in served, states.get(at.job or 0)) for name, at in sorted(found.items())]


def tick(jobs: LockedJobs, schedules: Sequence[Schedule], started_at: int) -> Op[int | None]:
    """Enqueue what is due. Returns the time until the next tick: zero or less if one is still waiting to be made."""
    db = jobs.db
    named = sorted(_with_names(schedules), key=lambda each: each[0].name)
    known = yield from positions(db, [name for _, names in named for name in names])
    now = yield from jobs.clock()
    upcoming = []
    for schedule, names in named:
        position = _furthest(known[name] for name in names if name in known)
        if position and version(position) != version(schedule):
            if (yield from _owned_by_newer_worker(db, names, position, started_at)):
                upcoming.append(schedule.after(now))
                continue
        elif position and schedule.name in known and not (yield from _is_due(db, schedule, position, now)):
            upcoming.append(position.next)
            continue
        upcoming.append((yield from _advance(jobs, schedule, names, position)))
    return min((at - now for at in upcoming if at is not None), default=None)


def _furthest(found: Iterable[Position]) -> Position | None:
    return max(found, key=lambda position: position.done, default=None)


def _owned_by_newer_worker(db: StoreTransaction, names: list[str], position: Position, started_at: int) -> Op[bool]:
    """While old and new code overlap, the schedule belongs to whichever started last."""
    newer = [worker for worker in (yield from fleet.live_profiles(db)) if worker.started_at >= started_at]
    return any(worker.schedules.get(name) == version(position) for worker in newer for name in names)


def _is_due(db: StoreTransaction, schedule: Schedule, position: Position, now: int) -> Op[bool]:
    if position.next is None or position.next > now:
        return False
    return schedule.missed == "skip" or not (yield from _overlaps(db, schedule, position))


def _overlaps(db: StoreTransaction, schedule: Schedule, position: Position) -> Op[bool]:
    if schedule.overlap or position.job is None:
        return False
    return any(row.state not in FINISHED for row in (yield from db.read([position.job])))


def _advance(jobs: LockedJobs, schedule: Schedule, names: list[str], seen: Position | None) -> Op[int | None]:
    """Lock the schedule, enqueue its due ticks and return the next. `seen` is its position from before the lock."""
    now, stored = jobs.now, {}
    for name in sorted(names):
        stored[name] = yield from jobs.db.lock_record("schedule", name)
    position = Position(task=schedule.step.task, spec=schedule.spec, zone=schedule.zone, done=now, next=None)
    if old := _furthest(msgspec.json.decode(stored[name], type=Position) for name in names if stored[name]):
        changed = version(old) != version(schedule)
        if changed and not (seen and version(seen) == version(old)):  # a third version has taken it since we read it
            return now
        position.last, position.job = old.last, old.job
        position.done = max(old.done, _takes_over(schedule, old, now)) if changed else old.done
    ticks = _ticks(schedule, position.done, now)
    if ticks and (yield from _overlaps(jobs.db, schedule, position)):
        ticks = []
    if ticks:
        steps = [msgspec.structs.replace(schedule.step, tick=at, zone=schedule.zone) for at in ticks]
        position.job = (yield from enqueue(jobs, steps, None))[-1][0]
        position.done = position.last = ticks[-1]
    elif schedule.missed == "skip":
        position.done = max(position.done, now)
    position.next = schedule.after(position.done)
    yield from _save(jobs.db, names, position, max((position.next or now) - now, 0) + _REMEMBERED)
    return position.next


def _save(db: StoreTransaction, names: list[str], position: Position, lifetime: int) -> Op[None]:
    """The record under an older name is kept in step while a live worker knows only that name, and then dropped."""
    name, *older = names
    live = (yield from fleet.live_profiles(db)) if older else ()
    needed = {each for worker in live if name not in worker.schedules for each in older if each in worker.schedules}
    yield from db.put("schedule", dict.fromkeys((name, *needed), write(position)), lifetime)
    if unused := set(older) - needed:
        yield from db.drop("schedule", unused)


def _takes_over(schedule: Schedule, old: Position, now: int) -> int:
    """A changed schedule starts from now. If the old one was owed a tick, it starts early enough to make up for it."""
    if old.next is None or old.next > now:
        return now
    return min(old.next, schedule.at_or_before(now) or now) - 1


def _ticks(schedule: Schedule, done: int, now: int) -> list[int]:
    """The ticks after `done` that should become jobs now."""
    if schedule.missed == "all":
        ticks: list[int] = []
        most = _BATCH if schedule.overlap else 1
        while len(ticks) < most and (at := schedule.after(ticks[-1] if ticks else done)) is not None and at <= now:
            ticks.append(at)
        return ticks
    latest = schedule.at_or_before(now)
    if latest is None or latest <= done:
        return []
    period = (schedule.after(latest) or clock.FOREVER) - latest
    return [] if schedule.missed == "skip" and now - latest > min(_GRACE, period // 2) else [latest]
