"""Sliding windows. A rate's record lists its recent starts, as pairs of an instant and a count."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from functools import reduce
from operator import or_
from typing import Final

import msgspec

from towline._db.contract import Op
from towline._store.contract import StoreTransaction
from towline._tasks.flow import Flow, Rate

Starts = list[tuple[int, int]]

_DETAIL: Final = 200


def load(db: StoreTransaction, gates: Mapping[str, Flow]) -> Op[dict[str, Starts]]:
    """A renamed task has a record under each name. New code writes to all of them, and old code only to its own."""
    records = yield from db.records("rate", {each for gate, flow in gates.items() for each in flow.same_gates(gate)})
    found: dict[str, Starts] = {}
    for gate, flow in gates.items():
        copies = [
            msgspec.json.decode(records[each].value, type=Starts) for each in flow.same_gates(gate) if each in records
        ]
        if copies:
            found[gate] = copies[0] if len(copies) == 1 else _union(copies)
    return found


def _union(copies: list[Starts]) -> Starts:
    return sorted(reduce(or_, map(Counter, copies)).elements())


def recent(rate: Rate, starts: Starts, now: int) -> Starts:
    since = now - rate._window
    return [start for start in starts if start[0] > since]


def room(rate: Rate, starts: Starts, now: int) -> int:
    return rate.count - sum(count for _, count in recent(rate, starts, now))


def opens_at(rate: Rate, starts: Starts, now: int) -> int:
    """When there will be room for one more."""
    short = 1 - room(rate, starts, now)
    for at, count in recent(rate, starts, now):
        if short > 0 >= short - count:
            return at + rate._window
        short -= count
    return now


def add(rate: Rate, starts: Starts, now: int, count: int) -> Starts:
    starts = recent(rate, starts, now)
    grain = max(rate._window // _DETAIL, 1)
    if len(starts) >= _DETAIL and starts[-1][0] // grain == now // grain:
        count += starts.pop()[1]  # counting them as later than they were keeps the list short and errs safely
    return [*starts, (now, count)]
