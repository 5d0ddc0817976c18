"""What a client does with schedules, written once for `Client` and `AsyncClient`."""

from __future__ import annotations

from collections.abc import Callable
from datetime import date
from typing import Any

from towline._client.core import Core
from towline._common.checks import check_name
from towline._common.errors import ConfigError, InvalidJob
from towline._db.contract import Op
from towline._jobs.stats import ScheduleInfo
from towline._ops import control
from towline._ops.schedules import backfill as backfills
from towline._ops.schedules import listing, manage
from towline._tasks import graph
from towline._tasks.call import JobRef
from towline._tasks.schedule import Schedule
from towline._tasks.settings import check_priority


def put(core: Core, schedule: Schedule, tx: object) -> Op[None]:
    graph.check([schedule.step], core.max_payload)
    return core.write(tx, manage.put, schedule)


def remove(core: Core, name: str, tx: object) -> Op[bool]:
    return core.write(tx, manage.remove, _name(name))


def pause(core: Core, name: str, paused: bool, tx: object) -> Op[None]:
    return core.write(tx, manage.pause, _name(name), paused)


def run(core: Core, name: str, tick: date | None, tx: object) -> Op[JobRef[Any]]:
    return JobRef(*(yield from core.write(tx, manage.run, _name(name), tick, core.current_meta())))


def backfill(core: Core, name: str, start: date, end: date, priority: int | None, tx: object) -> Op[list[JobRef[Any]]]:
    """A long range takes several transactions, unless `tx` is given. Doing it again finishes one that was cut short."""
    if priority is not None:
        priority = check_priority(priority, "priority", InvalidJob)
    meta = core.current_meta()
    found = yield from core.read(core.open_transaction() if tx is None else tx, manage.find, _name(name))
    schedule, refs = found.schedule(), []
    for ticks in control.pieces(backfills.ticks(schedule, start, end)):
        refs += yield from core.write(tx, backfills.add, schedule, ticks, priority, meta)
    return [JobRef(*ref) for ref in refs]


def pager(core: Core, prefix: str | None) -> Callable[[str | None], Op[tuple[list[ScheduleInfo], str | None]]]:
    start = part_of_name(prefix, "prefix")

    def fetch(cursor: str | None) -> Op[tuple[list[ScheduleInfo], str | None]]:
        page = yield from core.read(None, listing.page, start, cursor or "", listing.PAGE)
        return page.schedules, page.cursor

    return fetch


def part_of_name(given: str | None, what: str) -> str:
    return "" if given is None or given == "" else check_name(given, what, ConfigError)


def _name(name: str) -> str:
    return check_name(name, "a schedule's name", ConfigError)
