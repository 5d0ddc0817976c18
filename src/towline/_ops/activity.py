"""What workers did in each minute of the last day. It outlasts the jobs themselves, whatever their `keep`."""

from __future__ import annotations

from typing import Final

import msgspec

from towline._common import clock
from towline._common.stored import write
from towline._db.contract import Op
from towline._store.contract import StoreTransaction

MINUTE: Final = 60 * clock.SECOND


class Activity(msgspec.Struct):
    started: int = 0
    succeeded: int = 0  # steps that completed or continued
    failed: int = 0  # attempts
    waited: int = 0  # from due to started, summed

    def __add__(self, other: Activity) -> Activity:
        return Activity(*map(sum, zip(msgspec.structs.astuple(self), msgspec.structs.astuple(other), strict=True)))


def record(db: StoreTransaction, activity: Activity) -> Op[None]:
    name = str((yield from db.now()) // MINUTE)
    if stored := (yield from db.lock_record("minute", name)):
        activity += msgspec.json.decode(stored, type=Activity)
    yield from db.put("minute", {name: write(activity)}, clock.DAY + MINUTE)


def minutes(db: StoreTransaction) -> Op[dict[int, Activity]]:
    """By the instant at which each began."""
    records = yield from db.records("minute")
    return {int(name) * MINUTE: msgspec.json.decode(each.value, type=Activity) for name, each in records.items()}
