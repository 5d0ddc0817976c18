"""What a client does to one schedule."""

from __future__ import annotations

from datetime import date

from towline._common import clock
from towline._common.errors import ConfigError, ScheduleNotFound
from towline._db.contract import Op
from towline._notify.contract import Wake
from towline._ops.enqueue import Meta, Ref, enqueue
from towline._ops.schedules import from_code, rules, run_time
from towline._ops.transactions import LockedJobs
from towline._store.contract import StoreTransaction
from towline._tasks.schedule import Schedule


def put(jobs: LockedJobs, schedule: Schedule) -> Op[None]:
    db, name = jobs.db, schedule.name
    in_code, now = yield from db.together(from_code.positions(db, [name]), db.now())
    if in_code and not (yield from db.items([run_time.named(name)]))[0]:
        raise ConfigError(
            f"a schedule from code is called {name!r}; choose another name or, once no worker has that code, "
            "unschedule it first"
        )
    position = rules.carry_over(schedule, None, now, retimed=False)
    new = run_time.Stored(name, schedule.step, position, schedule.missed, schedule.overlap, schedule.offset)
    found = yield from db.lock_item(initial := run_time.item(new))
    if found.stamp != initial.stamp:
        old = run_time.read(found)
        retimed = (from_code.version(old.position), old.offset) != (from_code.version(schedule), schedule.offset)
        new.position, new.paused = rules.carry_over(schedule, old.position, now, retimed=retimed), old.paused
        new.success = old.success
        if new == old:
            return
        yield from db.put_items([run_time.item(new)])
    jobs.wake |= Wake.SCHEDULE


def remove(jobs: LockedJobs, name: str) -> Op[bool]:
    if found := (yield from run_time.lock(jobs.db, name)):
        yield from jobs.db.drop_items([found])
        return True
    return (yield from from_code.forget(jobs.db, name))


def pause(jobs: LockedJobs, name: str, paused: bool) -> Op[None]:
    db = jobs.db
    if not (found := (yield from run_time.lock(db, name))):
        return (yield from from_code.pause(db, name, paused))
    stored = run_time.read(found)
    if stored.paused == paused:
        return
    stored.paused = paused
    if not paused:
        rules.pass_over(stored.schedule(), stored.position, (yield from db.now()))
        jobs.wake |= Wake.SCHEDULE
    yield from db.put_items([run_time.item(stored)])


def run(jobs: LockedJobs, name: str, tick: date | None, meta: Meta) -> Op[Ref]:
    """One job besides the regular ticks, which it neither moves nor holds up."""
    found = yield from find(jobs.db, name)
    zone = found.position.zone
    at = (yield from jobs.clock()) if tick is None else clock.day_or_instant(tick, "tick", zone)
    step = rules.step_at(found.step, at, zone)
    return (yield from enqueue(jobs, [step], meta))[0]


def find(db: StoreTransaction, name: str) -> Op[run_time.Stored]:
    """A schedule of either kind, from what the store keeps of it."""
    [found] = yield from db.items([run_time.named(name)])
    if found:
        return run_time.read(found[0])
    if not (position := (yield from from_code.positions(db, [name])).get(name)):
        raise ScheduleNotFound(name)
    if not (published := (yield from from_code.definitions(db, [name])).get(name)):
        raise ConfigError(
            f"the call of the schedule {name!r} is not in the store, because only version 1's workers have had it or "
            "it is over 2 MiB; enqueue the call yourself"
        )
    return run_time.Stored(name, published.step, position, published.missed, published.overlap)
