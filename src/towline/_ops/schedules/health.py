"""Whether schedules are getting on: how late each is, when it last succeeded, and which have stalled.

Without `overlap` a schedule waits for its last job. It has *stalled* if that job waits on a dead or cancelled one, and
so needs a person, or if it has kept a tick waiting for long. The cost is bounded however many schedules there are.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Final, NamedTuple

import msgspec

from towline._common import clock
from towline._common.errors import ConfigError
from towline._common.stored import write
from towline._common.text import plural, span
from towline._db.contract import Op
from towline._jobs.row import Row
from towline._jobs.states import BLOCKED, FINISHED
from towline._ops.schedules import from_code, run_time, successes
from towline._ops.schedules.run_time import Stored
from towline._store.contract import StoreTransaction
from towline._store.findings import Finding, problem, warning
from towline._store.values import Item
from towline._tasks.step import Step

_STALLED_AFTER: Final = 15 * 60 * clock.SECOND
#: Workers note here the run-time schedules that they find stalled, since a survey reads only some of the others.
_STALLED: Final = "stalled schedule"
_NOTED_FOR: Final = 60 * 60 * clock.SECOND
#: How many blocked jobs are searched for a failed blocker: for one schedule, and for all together.
_SEARCH_EACH: Final = 10
_SEARCH_ALL: Final = 100
_EDGES: Final = 1000
_FINDINGS: Final = 10


class Stall(NamedTuple):
    job: int
    #: The dead or cancelled job that it waits on, if there is one.
    blocker: int | None
    message: str
    fix: str


class Health(NamedTuple):
    name: str
    in_code: bool
    #: The seconds since the first tick that has not become a job, or 0.
    late: float
    succeeded_at: int | None
    stall: Stall | None


def survey(db: StoreTransaction) -> Op[list[Health]]:
    """Of every schedule from code, and of those made at run time that are due first or were seen stalled."""
    noted = yield from db.some_records(_STALLED, run_time.BATCH)
    found = yield from db.items([run_time.SOONEST, *map(run_time.by_item_name, noted)])
    return (yield from _assess(db, (yield from _from_code(db, None)), _readable(found)))


def findings(db: StoreTransaction) -> Op[list[Finding]]:
    stalls = sorted((each.stall for each in (yield from survey(db)) if each.stall), key=lambda each: not each.blocker)
    found = [(problem if it.blocker else warning)("schedules", it.message, it.fix) for it in stalls[:_FINDINGS]]
    if rest := len(stalls) - len(found):
        more = f"At least {plural(rest, 'more schedule')} stalled."
        found.append(warning("schedules", more, "`towline schedules` shows the state of each one's last job."))
    return found


def watch(db: StoreTransaction, in_code: Collection[str], waiting: Collection[str]) -> Op[dict[str, Stall]]:
    """A worker's look at its own schedules, and at the items of run-time ones that were waiting for their last job.

    It notes their successes and stalls in the store, and returns the stalls by name.
    """
    ours = (yield from _from_code(db, list(in_code))) if in_code else []
    others = _readable((yield from db.items(list(map(run_time.by_item_name, waiting))))) if waiting else []
    before = {each.name: each.success for each in ours}
    stalls = {each.name: each.stall for each in (yield from _assess(db, ours, others)) if each.stall}
    yield from from_code.put_successes(db, {it.name: it.success for it in ours if it.success != before[it.name]})
    if noted := {run_time.named(each.name).start: write(None) for each in others if each.name in stalls}:
        yield from db.put(_STALLED, noted, _NOTED_FOR)
    return stalls


def _from_code(db: StoreTransaction, names: Sequence[str] | None) -> Op[list[Stored]]:
    """In the form that run-time schedules have. Version 1 publishes no definition, and there the defaults stand."""
    if not (positions := (yield from from_code.positions(db, names))):
        return []
    published, pauses, succeeded = yield from db.together(
        from_code.definitions(db, positions), from_code.pauses(db, positions), from_code.successes(db, positions)
    )
    found = []
    for name, position in positions.items():
        found.append(each := Stored(name, Step(position.task, "{}", "", 0), position))
        each.paused = name in pauses and pauses[name].paused
        each.success = succeeded.get(name, each.success)
        if definition := published.get(name):
            each.missed, each.overlap = definition.missed, definition.overlap
    return found


def _readable(found: Iterable[list[Item]]) -> list[Stored]:
    schedules = []
    for item in {item.name: item for items in found for item in items}.values():
        with suppress(msgspec.DecodeError):  # the ticker reports it
            schedules.append(run_time.read(item))
    return schedules


def _assess(db: StoreTransaction, in_code: list[Stored], others: list[Stored]) -> Op[list[Health]]:
    """The latest first. It also brings each one's `success` up to date."""
    schedules = list({each.name: each for each in (*in_code, *others)}.values())  # a run-time one keeps a shared name
    if not schedules:
        return []
    rows, now = yield from db.together(
        successes.jobs(db, ((each.success, each.position.job) for each in schedules)), db.now()
    )
    made_at_run_time, budget, found = {each.name for each in others}, _SEARCH_ALL, []
    holding = {each.name: _holding_up(each, rows) for each in schedules}
    late = {each.name: _lateness(each, bool(holding[each.name]), now) for each in schedules}
    for each in sorted(schedules, key=lambda each: (-late[each.name], each.name)):
        name, blocker, stall = each.name, None, None
        if job := holding[name]:
            blocker, searched = yield from _failed_blocker(db, job, min(budget, _SEARCH_EACH))
            budget -= searched
            stall = _stall(name, job, blocker, late[name]) if blocker or late[name] > _STALLED_AFTER else None
        each.success = each.success.updated(each.position.job, rows)
        found.append(Health(name, name not in made_at_run_time, late[name] / clock.SECOND, each.success.at, stall))
    return found


def _holding_up(schedule: Stored, rows: Mapping[int, Row]) -> Row | None:
    job = rows.get(schedule.position.job or 0)
    return job if job and job.state not in FINISHED and not (schedule.overlap or schedule.paused) else None


def _lateness(schedule: Stored, held_up: bool, now: int) -> int:
    position = schedule.position
    due = None if schedule.paused else position.next
    if held_up and schedule.missed == "skip" and position.last:  # its position moves on although it makes no job
        with suppress(ConfigError):  # this machine lacks its time zone
            due = schedule.schedule().after(position.last)
    return max(now - due, 0) if due else 0


def _failed_blocker(db: StoreTransaction, job: Row, most: int) -> Op[tuple[Row | None, int]]:
    """A dead or cancelled job that this one waits on, however indirectly, and how many jobs were searched."""
    todo, searched = deque([job] if job.state == BLOCKED else []), 0
    while todo and searched < most:
        row, searched = todo.popleft(), searched + 1
        failed, edges = yield from db.together(
            db.failed_blockers(row.id, row.step, _EDGES), db.edges(row.id, row.step, -1, _EDGES)
        )
        if stuck := [edge.blocker for edge in failed if not edge.closed and edge.policy == "wait"]:
            return next(iter((yield from db.read(stuck[:1]))), None), searched
        blockers = yield from db.read([edge.blocker for edge in edges if not edge.closed])
        todo += (each for each in blockers if each.state == BLOCKED)
    return None, searched


def _stall(name: str, job: Row, blocker: Row | None, late: int) -> Stall:
    last = f"its last job, {job.id} ({job.task})"
    if blocker:
        why = f"{last}, waits on job {blocker.id} ({blocker.task}), which is {blocker.state}"
        fix = f"Use `towline retry {blocker.id}` or `towline skip {blocker.id}`, or cancel job {job.id}."
        return Stall(job.id, blocker.id, f"The schedule {name!r} cannot tick: {why}.", fix)
    message = f"The schedule {name!r} is {span(late / clock.SECOND)} late: {last}, is still {job.state}."
    fix = f"See why with `towline show {job.id}`. Cancel that job, or give the schedule overlap=True."
    return Stall(job.id, None, message, fix)
