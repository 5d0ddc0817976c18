"""Schedules made at run time. Each is one item, in a list that is sorted by when a worker should next look at it.

Whoever changes one holds its item's lock. Workers pass over those that are locked, so they share a backlog between
them, and a caller's open transaction holds up only the schedules that it has changed.
"""

from __future__ import annotations

import secrets
from base64 import b32hexencode
from collections.abc import Sequence
from typing import Final, NamedTuple

import msgspec

from towline._common import clock
from towline._common.errors import ConfigError
from towline._common.stored import digest, write
from towline._db.contract import Op
from towline._ops.schedules import rules, successes
from towline._ops.schedules.rules import Position
from towline._ops.schedules.successes import Success
from towline._ops.transactions import LockedJobs
from towline._store.contract import StoreTransaction
from towline._store.values import Item, Span
from towline._tasks.schedule import Missed, Schedule, restore
from towline._tasks.step import Step

BATCH: Final = 250
#: In the profile of each worker that ticks them.
FEATURE: Final = "schedules made at run time"

_NAMES: Final = "schedule "
_LIST: Final = "schedules"
#: The record that says since when workers have been behind. Each rewrites it, about once a second, while they are.
_BEHIND: Final = "schedule backlog"
#: How long a schedule that could not tick is left alone.
_RETRY_AFTER: Final = 10 * clock.SECOND
_SHORTEST_WAIT: Final = clock.SECOND // 10
#: The batch that workers will look at next, whether or not it is due.
SOONEST: Final = Span(_LIST, "", "~", BATCH)


class Stored(msgspec.Struct, omit_defaults=True):
    name: str
    step: Step
    position: Position
    missed: Missed = "latest"
    overlap: bool = False
    offset: int = 0  # what `spread` adds to each tick
    paused: bool = False
    success: Success = Success()

    def schedule(self) -> Schedule:
        at = self.position
        return restore(self.name, self.step, self.missed, self.overlap, at.zone, at.spec, self.offset)


class Ticked(NamedTuple):
    problems: list[str]  # why any had to be put off
    waiting: list[str]  # the items of those that wait for their last job


_decode: Final = msgspec.json.Decoder(Stored).decode


def read(item: Item) -> Stored:
    return _decode(item.value)


def item(stored: Stored) -> Item:
    due_at = clock.FOREVER if stored.paused else stored.position.next or clock.FOREVER
    return _item(_item_name(stored.name.encode()), due_at, write(stored))


def named(name: str) -> Span:
    return by_item_name(_item_name(name.encode()))


def by_item_name(name: str) -> Span:
    return Span(None, name, name + " ", 1)


def page(prefix: str, after: str, limit: int) -> Span:
    """By name, those whose names start with `prefix` and come after `after`."""
    start = max(_item_name(prefix.encode()), _item_name(after.encode()) + " ")
    return Span(None, start, _item_name(prefix.encode() + b"\xff"), limit)


def exist(db: StoreTransaction) -> Op[bool]:
    return any((yield from db.items([page("", "", 1)])))


def lock(db: StoreTransaction, name: str) -> Op[Item | None]:
    """Its item, if there is one. A placeholder is locked otherwise, since MySQL would lock the gap where it goes."""
    placeholder = _item(_item_name(name.encode()), clock.FOREVER, "null")
    found = yield from db.lock_item(placeholder)
    if found.stamp != placeholder.stamp:
        return found
    yield from db.drop_items([placeholder])
    return None


def next_due(db: StoreTransaction) -> Op[tuple[Span | None, int]]:
    """The first batch if any schedule is due, and the time until one is. It reads one item however many there are."""
    [first], now = yield from db.together(db.items([Span(_LIST, "", _sort_key(clock.FOREVER), 1)]), db.now())
    wait = (int(first[0].sort_key[:16], 16) if first else clock.FOREVER) - now
    return Span(_LIST, first[0].sort_key, _sort_key(now + 1), BATCH) if wait <= 0 else None, wait


def count_due(db: StoreTransaction, until: int) -> Op[int]:
    """How many workers should have looked at by then, up to `BATCH`."""
    return len((yield from db.items([Span(_LIST, "", _sort_key(until + 1), BATCH)]))[0])


def tick(jobs: LockedJobs, span: Span, longest_wait: int, taken: list[Item]) -> Op[Ticked]:
    """Tick one batch. It leaves the items in `taken`, even if it fails.

    One that must wait for its last job is looked at again after a tenth of that job's age, up to `longest_wait`.
    """
    db = jobs.db
    taken.clear()
    taken += yield from db.lock_items(span)
    if not taken:
        return Ticked([], [])
    records, jobs.now = yield from db.together(db.records(_BEHIND), db.now())
    now, behind = jobs.now, records.get(_LIST)
    noticed_at = int(behind.value) if behind and now - behind.at <= rules.GRACE else now
    due: list[tuple[Item, Stored, Schedule]] = []
    items, problems = [], []
    for each in taken:
        try:
            stored = read(each)
            due.append((each, stored, stored.schedule()))
        except (ConfigError, msgspec.DecodeError) as error:  # such as a time zone that this machine lacks
            items.append(_item(each.name, now + _RETRY_AFTER, each.value))
            problems.append(problem(each, error))
    rows = yield from successes.jobs(db, ((stored.success, stored.position.job) for _, stored, _ in due))
    for _, stored, _ in due:
        stored.success = stored.success.updated(stored.position.job, rows)
    positions = [(schedule, stored.position) for _, stored, schedule in due]
    waiting = yield from rules.advance(jobs, positions, noticed_at, rows)
    for each, stored, schedule in due:
        not_before = now  # so that one that is making up for missed ticks goes behind the others
        if stored.name in waiting:
            wait = min((now - waiting[stored.name]) // 10, (schedule.after(now) or clock.FOREVER) - now)
            not_before += min(max(wait, _SHORTEST_WAIT), longest_wait)
        items.append(_item(each.name, max(stored.position.next or clock.FOREVER, not_before), write(stored)))
    yield from db.put_items(items)
    if len(taken) == BATCH and not (behind and now - behind.at < clock.SECOND):
        yield from db.put(_BEHIND, {_LIST: str(noticed_at)}, clock.DAY)
    return Ticked(problems, [each.name for each, stored, _ in due if stored.name in waiting])


def past(span: Span, taken: Sequence[Item]) -> Span | None:
    """What is left of a span after a batch, if anything."""
    return span._replace(start=taken[-1].sort_key + " ") if len(taken) == span.limit else None


def span_of(items: Sequence[Item]) -> Span:
    """For neighbours in the list. It does not find those that have been moved since they were read."""
    return Span(_LIST, items[0].sort_key, items[-1].sort_key + " ", len(items))


def put_off(db: StoreTransaction, failed: Item, *, briefly: bool) -> Op[None]:
    """Take a schedule that cannot tick out of the others' way for a while. It keeps its position."""
    found = yield from db.lock_items(span_of([failed]))
    due_at = (yield from db.now()) + (clock.SECOND if briefly else _RETRY_AFTER)
    yield from db.put_items([_item(each.name, due_at, each.value) for each in found if each.stamp == failed.stamp])


def problem(failed: Item, error: Exception) -> str:
    try:
        return f"the schedule {read(failed).name!r} cannot tick: {error}"
    except msgspec.DecodeError:
        return f"the item {failed.name!r} cannot be read as a schedule: {error}"


def _item_name(name: bytes) -> str:
    """This encoding sorts as the names do, whatever characters the database can hold."""
    return _NAMES + b32hexencode(name).decode().rstrip("=")


def _sort_key(at: int) -> str:
    return f"{min(at, clock.FOREVER):016x}"


def _item(name: str, due_at: int, value: str) -> Item:
    """A digest of its name makes its sort key unique, so that a batch can end between two that are due together."""
    return Item(name, _LIST, _sort_key(due_at) + digest(name.encode(), 8), "", value, secrets.randbits(62))
