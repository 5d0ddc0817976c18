"""The sorted list by which jobs that expire are found, without reading any others.

Each item names some jobs and their steps, and is sorted by when to look at them. A claim checks the expiry itself, so a
job that is missing here still cannot start late.
"""

from __future__ import annotations

import secrets
from collections.abc import Iterator, Sequence
from typing import Final

import msgspec

from towline._common import clock
from towline._common.stored import write
from towline._db.contract import Op
from towline._store.contract import StoreTransaction
from towline._store.values import Item, Span

_LIST: Final = "expiries"
_JOBS_PER_ITEM: Final = 250

_decode: Final = msgspec.json.Decoder(list[tuple[int, int]]).decode


def items(steps: Sequence[tuple[int, int]], at: int = 0) -> Iterator[Item]:
    """For these job ids and steps. New ones are due at once, which needs no clock; most have finished by that look."""
    for start in range(0, len(steps), _JOBS_PER_ITEM):
        value = write(steps[start : start + _JOBS_PER_ITEM])
        yield Item(f"expiry {secrets.token_hex(12)}", _LIST, f"{at:016x}", "", value, 0)


def due(now: int, limit: int) -> Span:
    return Span(_LIST, "", f"{now + 1:016x}", limit)


def first(db: StoreTransaction) -> Op[list[Item]]:
    return (yield from db.items([due(clock.FOREVER, 1)]))[0]


def read(item: Item) -> list[tuple[int, int]]:
    return _decode(item.value)
