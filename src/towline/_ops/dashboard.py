"""What the dashboard reads. Only `totals` costs more as the store grows."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

from towline._db.contract import Op
from towline._jobs import wire
from towline._jobs.stats import Stats, WorkerInfo
from towline._ops import fleet, stranded, views
from towline._store.contract import StoreTransaction
from towline._store.values import Filter


def newest_id(db: StoreTransaction) -> Op[int]:
    rows = yield from db.page(Filter(), None, 1)
    return rows[0].id if rows else 0


@dataclass(frozen=True, kw_only=True)
class Totals(Stats):
    waiting: stranded.Waiting


def totals(db: StoreTransaction) -> Op[Totals]:
    counts = yield from db.count_jobs()
    waiting = yield from stranded.waiting_jobs(db, counts)
    return Totals(**wire.fields((yield from views.summarise(db, counts))), waiting=waiting)


class Live(NamedTuple):
    """What is cheap enough to read afresh for every page."""

    now: datetime
    paused: tuple[str, ...]
    workers: list[WorkerInfo]

    @property
    def slots(self) -> int:
        """A worker that is draining has no free ones."""
        return sum(each.running if each.draining else each.concurrency for each in self.workers)


def live(db: StoreTransaction) -> Op[Live]:
    return Live((yield from views.now(db)), (yield from views.paused(db)), (yield from fleet.workers(db)))
