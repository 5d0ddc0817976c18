"""Both kinds of schedule in one order, by name, a page at a time."""

from __future__ import annotations

from typing import Final, NamedTuple

from towline._common import clock
from towline._common.errors import ScheduleNotFound
from towline._db.contract import Op
from towline._jobs.states import UNFINISHED
from towline._jobs.stats import ScheduleInfo
from towline._ops.schedules import from_code, run_time, ticking
from towline._ops.schedules.rules import Position
from towline._store.contract import StoreTransaction
from towline._tasks import codec
from towline._tasks.step import Step

PAGE: Final = 250


class SchedulePage(NamedTuple):
    schedules: list[ScheduleInfo]
    #: The name after which the next page starts, or None if this is the last.
    cursor: str | None
    #: By name, those that are from code.
    in_code: dict[str, tuple[Position, from_code.ScheduleDefinition | None]]
    #: The names of those that do not wait for their last job.
    overlapping: set[str]


class Status(NamedTuple):
    """A schedule as an operator is shown it."""

    info: ScheduleInfo
    in_code: bool
    served: bool  # whether a live worker ticks it
    state: str | None  # of its last job
    waiting: bool  # its next tick cannot become a job until that one finishes
    removed: bool  # it has been taken out of the code


def page(db: StoreTransaction, prefix: str, after: str, limit: int) -> Op[SchedulePage]:
    [items], positions = yield from db.together(
        db.items([run_time.page(prefix, after, limit + 1)]), from_code.positions(db)
    )
    stored = {each.name: each for each in map(run_time.read, items)}
    names = sorted({*stored, *(name for name in positions if name.startswith(prefix) and name > after)})
    in_code = {name for name in names[:limit] if name not in stored}
    published, pauses = yield from db.together(from_code.definitions(db, in_code), from_code.pauses(db, in_code))
    found = []
    for name in names[:limit]:
        if each := stored.get(name):
            found.append(_info(name, each.position, each.step, each.paused))
        else:
            step = published[name].step if name in published else None
            found.append(_info(name, positions[name], step, name in pauses and pauses[name].paused))
    cursor = names[limit - 1] if len(names) > limit else None
    overlapping = {name for name, each in (published | stored).items() if each.overlap}
    return SchedulePage(found, cursor, {name: (positions[name], published.get(name)) for name in in_code}, overlapping)


def one(db: StoreTransaction, name: str) -> Op[ScheduleInfo]:
    found = (yield from page(db, name, "", 1)).schedules  # a name sorts before all the others that start with it
    if not found or found[0].name != name:
        raise ScheduleNotFound(name)
    return found[0]


def statuses(db: StoreTransaction, prefix: str, after: str, limit: int) -> Op[tuple[list[Status], str | None]]:
    found, cursor, in_code, overlapping = yield from page(db, prefix, after, limit)
    live = yield from ticking.tickers(db)
    states = {row.id: row.state for row in (yield from db.read({each.last_job for each in found if each.last_job}))}
    return [
        Status(
            each,
            each.name in in_code,
            each.name in live.schedules if each.name in in_code else live.tick_run_time,
            states.get(each.last_job or 0),
            states.get(each.last_job or 0) in UNFINISHED and each.name not in overlapping,
            each.name in in_code and live.has_dropped(each.name, *in_code[each.name]),
        )
        for each in found
    ], cursor


def _info(name: str, position: Position, step: Step | None, paused: bool) -> ScheduleInfo:
    return ScheduleInfo(
        name=name,
        task=step.task if step else position.task,  # the position names a new task only from its next tick
        args=codec.plain(step.args) if step else {},
        timing=position.spec,
        tz=position.zone,
        paused=paused,
        next_tick=None if paused else clock.maybe_datetime(position.next),
        last_tick=clock.maybe_datetime(position.last),
        last_job=position.job,
    )
