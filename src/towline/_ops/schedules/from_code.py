"""Schedules from code. Each has up to four records, under its name.

Its position is shared with version 1's workers. Only workers write its definition and last success, and only clients
its pause, so a client's open transaction never holds up a tick.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Final, NamedTuple

import msgspec

from towline._common import clock
from towline._common.errors import ConfigError, ScheduleNotFound
from towline._common.stored import write
from towline._db.contract import Op
from towline._ops import fleet
from towline._ops.schedules import rules, run_time
from towline._ops.schedules.rules import Position
from towline._ops.schedules.successes import Success
from towline._ops.transactions import LockedJobs
from towline._store.contract import StoreTransaction
from towline._tasks import graph
from towline._tasks.schedule import Missed, Schedule
from towline._tasks.step import Step

_POSITION: Final = "schedule"
_DEFINITION: Final = "schedule call"
_PAUSE: Final = "schedule pause"
_SUCCESS: Final = "schedule success"
#: How long the records of a schedule that no worker has any more are kept.
_REMEMBERED: Final = 90 * clock.DAY
#: A call that is larger than this, with all its blockers and fallbacks, is not published.
_LARGEST_CALL: Final = 2**21


class ScheduleDefinition(msgspec.Struct):
    """What its position does not say, for those who do not have the code."""

    step: Step
    missed: Missed
    overlap: bool
    beside: tuple[str, ...] | None = None


class Pause(NamedTuple):
    paused: bool
    since: int  # when it was paused, or resumed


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
    records = yield from db.records(_POSITION, names)
    return {name: msgspec.json.decode(each.value, type=Position) for name, each in records.items() if each.value}


def definitions(db: StoreTransaction, names: Collection[str]) -> Op[dict[str, ScheduleDefinition]]:
    records = yield from db.records(_DEFINITION, names)
    return {name: msgspec.json.decode(each.value, type=ScheduleDefinition) for name, each in records.items()}


def pauses(db: StoreTransaction, names: Collection[str] | None = None) -> Op[dict[str, Pause]]:
    records = yield from db.records(_PAUSE, names)
    return {name: msgspec.json.decode(each.value, type=Pause) for name, each in records.items()}


def successes(db: StoreTransaction, names: Collection[str]) -> Op[dict[str, Success]]:
    records = yield from db.records(_SUCCESS, names)
    return {name: msgspec.json.decode(each.value, type=Success) for name, each in records.items()}


def put_successes(db: StoreTransaction, changed: Mapping[str, Success]) -> Op[None]:
    if changed:  # it outlasts the gap between a yearly schedule's ticks
        yield from db.put(
            _SUCCESS, {name: write(each) for name, each in changed.items()}, 366 * clock.DAY + _REMEMBERED
        )


def any_paused(db: StoreTransaction) -> Op[bool]:
    return any(each.paused for each in (yield from pauses(db)).values())


def pause(db: StoreTransaction, name: str, paused: bool) -> Op[None]:
    known, current, now = yield from db.together(positions(db, [name]), pauses(db, [name]), db.now())
    if not known:
        raise ScheduleNotFound(name)
    if paused != (name in current and current[name].paused):
        yield from db.put(_PAUSE, {name: write(Pause(paused, now))})


def forget(db: StoreTransaction, name: str) -> Op[bool]:
    """Whether there was such a schedule."""
    if not (yield from positions(db, [name])):
        return False
    if any(name in profile.schedules for profile in (yield from fleet.live_profiles(db))):
        raise ConfigError(f"the schedule {name!r} is in the code of a live worker; take it out of that, or pause it")
    for kind in (_POSITION, _DEFINITION, _PAUSE, _SUCCESS):
        yield from db.drop(kind, [name])
    return True


def publish(db: StoreTransaction, schedules: Sequence[Schedule]) -> Op[list[str]]:
    """Store the definitions of a worker that is starting. Returns the names that schedules made at run time have."""
    known, published, paused, taken, now = yield from db.together(
        db.records(_POSITION), db.records(_DEFINITION), db.records(_PAUSE), _taken(db, schedules), db.now()
    )
    ours = _definitions(schedules)
    if changed := {name: text for name, text in ours.items() if name not in published or published[name].value != text}:
        yield from db.put(_DEFINITION, changed)
    for _, (name, *older) in _with_names(schedules):
        if name not in known and name not in paused and (before := next(filter(None, map(paused.get, older)), None)):
            yield from db.put(_PAUSE, {name: before.value})  # its task has been renamed
    for kind, records in (_DEFINITION, published), (_PAUSE, paused):
        if old := [
            name for name in records.keys() - known.keys() - ours.keys() if records[name].at < now - _REMEMBERED
        ]:
            yield from db.drop(kind, old)
    return sorted(taken)


def tick(jobs: LockedJobs, schedules: Sequence[Schedule], started_at: int) -> Op[int | None]:
    """Enqueue what is due. Returns the time until the next tick: zero or less if one is still waiting to be made."""
    db = jobs.db
    named = sorted(_with_names(schedules), key=lambda each: each[0].name)
    known, taken, jobs.now = yield from db.together(
        positions(db, [name for _, names in named for name in names]), _taken(db, schedules), db.now()
    )
    now, upcoming = jobs.now, []
    for schedule, names in named:
        position = _furthest(known[name] for name in names if name in known)
        if schedule.name in taken:
            continue
        if position and version(position) != version(schedule):
            if (yield from _owned_by_newer_worker(db, names, position, started_at)):
                upcoming.append(schedule.after(now))
                continue
        elif position and schedule.name in known and not (yield from _is_due(db, schedule, position, now)):
            upcoming.append(position.next)
            continue
        upcoming.append((yield from _advance(jobs, schedule, names, position)))
    return min((at - now for at in upcoming if at is not None), default=None)


def _definitions(schedules: Iterable[Schedule]) -> dict[str, str]:
    small = (each for each in schedules if graph.size(each.step) <= _LARGEST_CALL)
    return {each.name: write(ScheduleDefinition(each.step, each.missed, each.overlap, each.beside)) for each in small}


def _taken(db: StoreTransaction, schedules: Sequence[Schedule]) -> Op[set[str]]:
    """A name stays with the schedule that had it first, so these stand by while one made at run time has theirs."""
    found = yield from db.items([run_time.named(each.name) for each in schedules])
    return {each.name for each, items in zip(schedules, found, strict=True) if items}


def _furthest(found: Iterable[Position]) -> Position | None:
    return max(found, key=lambda position: position.done, default=None)


def _owned_by_newer_worker(db: StoreTransaction, names: list[str], position: Position, started_at: int) -> Op[bool]:
    """While old and new code overlap, the schedule belongs to whichever started last."""
    newer = [worker for worker in (yield from fleet.live_profiles(db)) if worker.started_at >= started_at]
    return any(worker.schedules.get(name) == version(position) for worker in newer for name in names)


def _is_due(db: StoreTransaction, schedule: Schedule, position: Position, now: int) -> Op[bool]:
    if position.next is None or position.next > now:
        return False
    return schedule.missed == "skip" or not (yield from rules.overlapping(db, [(schedule, position)]))


def _advance(jobs: LockedJobs, schedule: Schedule, names: list[str], seen: Position | None) -> Op[int | None]:
    """Lock the schedule, enqueue its due ticks and return the next. `seen` is its position from before the lock."""
    now, stored = jobs.now, {}
    for name in sorted(names):
        stored[name] = yield from jobs.db.lock_record(_POSITION, name)
    old = _furthest(msgspec.json.decode(stored[name], type=Position) for name in names if stored[name])
    retimed = old is not None and version(old) != version(schedule)
    if old and retimed:
        if not (seen and version(seen) == version(old)):  # a third version has taken it since we read it
            return now
        if ours := _definitions([schedule]):
            yield from jobs.db.put(_DEFINITION, ours)
    position = rules.carry_over(schedule, old, now, retimed=retimed)
    if last_pause := (yield from pauses(jobs.db, [schedule.name])).get(schedule.name):
        rules.pass_over(schedule, position, now if last_pause.paused else last_pause.since)
    yield from rules.advance(jobs, [(schedule, position)], now)
    yield from _save(jobs.db, names, position, max((position.next or now) - now, 0) + _REMEMBERED)
    return position.next


def _save(db: StoreTransaction, names: list[str], position: Position, lifetime: int) -> Op[None]:
    """The record under an older name is kept in step while a live worker knows only that name, and then dropped."""
    name, *older = names
    live = (yield from fleet.live_profiles(db)) if older else ()
    needed = {each for worker in live if name not in worker.schedules for each in older if each in worker.schedules}
    yield from db.put(_POSITION, dict.fromkeys((name, *needed), write(position)), lifetime)
    if unused := set(older) - needed:
        yield from db.drop(_POSITION, unused)
