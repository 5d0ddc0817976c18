"""Sliding windows. A rate's record lists its recent starts, as pairs of an instant and a cost."""

from __future__ import annotations

from collections import Counter
from functools import reduce
from operator import or_
from typing import Final

import msgspec

from towline._tasks.flow import Rate

Starts = list[tuple[int, int]]

_DETAIL: Final = 200
_decode: Final = msgspec.json.Decoder(Starts).decode


def read(rate: Rate, records: list[str], now: int) -> Starts:
    """Those in the window. A renamed task has a record under each name; old code writes only to its own."""
    copies = [_decode(record) for record in records]
    if len(copies) > 1:
        copies = [sorted(reduce(or_, map(Counter, copies)).elements())]
    since = now - rate._window
    return [start for starts in copies for start in starts if start[0] > since]


def frees_at(rate: Rate, starts: Starts, amount: int) -> int:
    """When that much of what these starts cost will have left the window."""
    for at, cost in starts:
        if (amount := amount - cost) <= 0:
            return at + rate._window
    raise ValueError("they cost less than that")


def add(rate: Rate, starts: Starts, now: int, cost: int) -> None:
    grain = max(rate._window // _DETAIL, 1)
    if starts and (starts[-1][0] >= now or (len(starts) >= _DETAIL and starts[-1][0] // grain == now // grain)):
        at, earlier = starts.pop()  # counting them as later than they were keeps the list short and errs safely
        now, cost = max(at, now), cost + earlier
    starts.append((now, cost))


def refund(rate: Rate, starts: Starts, started_at: int, now: int, amount: int) -> None:
    """Take back part of what the start at that time cost, if it is still in the window."""
    if started_at > now - rate._window:
        for index, (at, cost) in enumerate(starts):
            if at >= started_at:
                starts[index] = at, max(cost - amount, 0)
                return
