"""Which schedules nobody ticks, and which are not meant to tick any more."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Final, NamedTuple

from towline._common import clock
from towline._common.text import first_few, plural, span
from towline._db.contract import Op
from towline._ops import fleet
from towline._ops.schedules import from_code, run_time
from towline._ops.schedules.rules import Position
from towline._ops.stranded import START_ONE
from towline._store.contract import StoreTransaction

#: Workers that have left a schedule made at run time for this long are not keeping up.
_BEHIND_AFTER: Final = 5 * 60 * clock.SECOND


class Tickers(NamedTuple):
    """What the live workers have between them. One that is draining ticks nothing, so it does not count."""

    workers: int
    schedules: set[str]
    tasks: set[str]
    tick_run_time: bool

    def has_dropped(self, name: str, position: Position, definition: from_code.ScheduleDefinition | None) -> bool:
        """Whether a worker runs the registry that this schedule was in, and so it has been taken out of the code."""
        beside = [position.task] if definition is None or definition.beside is None else definition.beside
        return name not in self.schedules and not self.tasks.isdisjoint(beside)


class Unticked(NamedTuple):
    schedules: int
    message: str
    fix: str


def tickers(db: StoreTransaction) -> Op[Tickers]:
    staying = [holder for holder, beat in (yield from fleet.beats(db)).items() if not beat.draining]
    live = (yield from fleet.profiles(db, staying)).values()
    return Tickers(
        len(live),
        {name for profile in live for name in profile.schedules},
        {name for profile in live for name in profile.tasks},
        any(run_time.FEATURE in profile.features for profile in live),
    )


def unticked(db: StoreTransaction) -> Op[list[Unticked]]:
    """Of those made at run time it counts one batch, however many there are."""
    live, found = (yield from tickers(db)), []
    positions = yield from from_code.positions(db)
    if names := (yield from _orphans(db, live, positions)):
        fix = (
            f"Start one that has the code, or use `towline schedule remove {names[0]}`." if live.workers else START_ONE
        )
        found.append(
            Unticked(len(names), f"No worker ticks {plural(len(names), 'schedule')}: {first_few(names)}.", fix)
        )
    _, wait = yield from run_time.next_due(db)
    if not live.tick_run_time:
        if count := (yield from run_time.count_due(db, clock.FOREVER - 1)):
            fix = "Start one with this release of Towline." if live.workers else START_ONE
            found.append(Unticked(count, f"No worker ticks {_some(count)}.", fix))
    elif wait < -_BEHIND_AFTER:
        count = yield from run_time.count_due(db, (yield from db.now()) - _BEHIND_AFTER)
        message = f"Workers are {span(-wait / clock.SECOND)} behind with {_some(count)}."
        found.append(Unticked(count, message, "See their logs, or start more."))
    return found


def _orphans(db: StoreTransaction, live: Tickers, positions: Mapping[str, Position]) -> Op[list[str]]:
    names: Collection[str] = [name for name, each in positions.items() if name not in live.schedules and each.next]
    published, pauses = yield from db.together(from_code.definitions(db, names), from_code.pauses(db, names))
    return sorted(
        name
        for name in names
        if not (name in pauses and pauses[name].paused)
        and not live.has_dropped(name, positions[name], published.get(name))
    )


def _some(count: int) -> str:
    return f"{'at least ' * (count == run_time.BATCH)}{plural(count, 'schedule')} made at run time"
