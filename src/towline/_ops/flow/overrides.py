"""Counts that an application sets at run time, in place of those in its code.

An override is stored under the name that it was given, so one can be set before any worker has the rule.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any, Final

import msgspec

from towline._common import clock
from towline._common.errors import ConfigError, warn
from towline._common.stored import digest, write
from towline._common.text import suggest
from towline._db.contract import Op
from towline._jobs.stats import OverrideInfo
from towline._notify.contract import Wake
from towline._ops import fleet, timers
from towline._ops.transactions import LockedJobs
from towline._store.contract import StoreTransaction
from towline._store.values import Record
from towline._tasks.flow import Flow, Limit, Rule, word

KIND: Final = "override"


class Override(msgspec.Struct):
    name: str
    count: int
    #: The value of `per` that it is for, as plain JSON. None is all of them.
    value: Any = None
    until: int | None = None


def names(gate: str, flow: Flow, rule: Rule) -> list[str]:
    """The records that could override this gate, the most specific first."""
    value = gate.partition(".")[2]
    stems = _stems(flow, rule)
    return [*(stem + value for stem in stems), *stems] if value else stems


def in_force(choices: Sequence[str], records: Mapping[str, Record], now: int) -> Override | None:
    found = (_read(records[name]) for name in choices if name in records)
    return next((each for each in found if each.until is None or each.until > now), None)


def put(jobs: LockedJobs, name: str, count: int | None, value: object, until: int | None) -> Op[None]:
    db, now = jobs.db, (yield from jobs.clock())
    tasks = yield from fleet.in_force(db)
    suffix, known_as = "" if value is None else word(value), [name]
    fitting = _rules_called(fleet.flows(tasks), name)
    if count is not None:  # removing is always allowed, since it may have been set under other rules
        _check(name, [rule for _, rule in fitting.values()], count, value)
    if len(fitting) == 1:
        [(flow, rule)] = fitting.values()
        name, *_ = known_as = flow.override_names(rule)
    if fitting:
        yield from timers.reset(db, [f"{stored_as}.{suffix}" for stored_as in fitting])
    elif tasks and count is not None:
        rules = {
            each for flow in fleet.flows(tasks).values() for r in flow.rules.values() for each in (r.group, flow.task)
        }
        hint = suggest(name, filter(None, rules))
        warn(f"no worker has had a limit or rate called {name!r}, so this override waits for one that does.{hint}")
    yield from db.drop(KIND, [_stem(each) + suffix for each in known_as])
    if count is not None and (until is None or until > now):
        yield from db.put(
            KIND, {_stem(name) + suffix: write(Override(name, count, value, until))}, until and until - now
        )
    jobs.wake |= Wake.WORK | Wake.EVERYONE


def current(db: StoreTransaction) -> Op[list[OverrideInfo]]:
    return _listed(*(yield from db.together(db.records(KIND), db.now())))


def some(db: StoreTransaction, limit: int = 200) -> Op[tuple[list[OverrideInfo], bool]]:
    """Up to `limit` of those in force, and whether there may be more. There can be one for each tenant."""
    records, now = yield from db.together(db.some_records(KIND, limit + 1), db.now())
    return _listed(records, now)[:limit], len(records) > limit


def pausing(db: StoreTransaction, flows: Mapping[str, Flow]) -> Op[dict[str, str]]:
    """For each of these tasks that has a rule overridden to 0 for all values, the name of that override."""
    choices = [(task, _stems(flow, rule)) for task, flow in flows.items() for rule in flow.rules.values()]
    records, now = yield from db.together(db.records(KIND, {name for _, stems in choices for name in stems}), db.now())
    return {task: each.name for task, stems in choices if (each := in_force(stems, records, now)) and not each.count}


def exist(db: StoreTransaction) -> Op[bool]:
    return any((yield from some(db)))


def _listed(records: Mapping[str, Record], now: int) -> list[OverrideInfo]:
    found = [each for each in map(_read, records.values()) if each.until is None or each.until > now]
    found.sort(key=lambda each: (each.name, each.value is not None, write(each.value)))
    return [
        OverrideInfo(name=each.name, count=each.count, value=each.value, until=clock.maybe_datetime(each.until))
        for each in found
    ]


def _rules_called(flows: Mapping[str, Flow], name: str) -> dict[str, tuple[Flow, Rule]]:
    """The rules that a name could mean, by their names in the store, each with its task's flow control."""
    return {
        stored_as: (flow, rule)
        for task, flow in flows.items()
        for stored_as, rule in flow.rules.items()
        if name in (task, rule.group)
    }


def _check(name: str, rules: Sequence[Rule], count: int, value: object) -> None:
    if len(rules) > 1:
        distinct = len({rule.group for rule in rules} - {None, name}) == len(rules)
        fix = "name one of those groups" if distinct else "give each a group of its own, and name that"
        raise ConfigError(f"{name!r} fits several rules ({'; '.join(map(str, rules))}); {fix}")
    for rule in rules:
        if isinstance(rule, Limit) and rule.ordered and count > 1:
            raise ConfigError(f"the limit {name!r} is ordered, so its count can only be 1, or 0 to pause it")
        if value is not None and not rule.per:
            raise ConfigError(f"{name!r} ({rule}) has no `per`, so it has one count for all jobs; leave out value=")


@lru_cache(maxsize=4096)
def _stems(flow: Flow, rule: Rule) -> list[str]:
    return [_stem(name) for name in flow.override_names(rule)]


def _stem(name: str) -> str:
    return digest(name.encode(), 8) + "."


def _read(record: Record) -> Override:
    return msgspec.json.decode(record.value, type=Override)
