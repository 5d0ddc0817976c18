"""Sliding windows. A rate's record lists its recent starts, as pairs of an instant and a count."""

from __future__ import annotations

from collections.abc import Collection
from typing import Final

import msgspec

from towline._db.contract import Op
from towline._store.contract import StoreTransaction
from towline._tasks.flow import Rate

Starts = list[tuple[int, int]]

_DETAIL: Final = 200


def load(db: StoreTransaction, gates: Collection[str]) -> Op[dict[str, Starts]]:
    records = yield from db.records("rate", gates)
    return {gate: msgspec.json.decode(record.value, type=Starts) for gate, record in records.items()}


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
