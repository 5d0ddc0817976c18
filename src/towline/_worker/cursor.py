"""Where a claim of plain jobs looks.

Usually it reads one index in running order, resuming after the last job that it took. If the front of that index is
full of jobs that this worker cannot run, it reads its own lanes (a task in a queue) instead, and never sees those jobs.
"""

from __future__ import annotations

from bisect import bisect_left, insort
from collections.abc import Sequence
from typing import Final, NamedTuple

from towline._db.contract import Op
from towline._jobs.row import Claim
from towline._ops.backlog import LANES_IN_A_PAGE, served_lanes
from towline._store.contract import PAUSED, THROTTLED, StoreTransaction
from towline._store.values import ClaimRequest, Head, OrderKey
from towline._worker.config import Timings
from towline._worker.pacing import Throttle

_SAMPLE: Final = 1000
_LANES_AT_ONCE: Final = 8
_CHOOSE_EVERY: Final = 5.0
_SLOW_CLAIM: Final = 0.1


class Survey(NamedTuple):
    #: The first job in each of this worker's lanes. Among many, only in a page of them, unless `crowded`.
    heads: list[Head]
    #: Whether most jobs at the front of the shared index are ones that this worker cannot run.
    crowded: bool
    next_page: str = ""


class Lanes:
    """How far each lane has got, kept in order so that the furthest behind are found without reading the rest."""

    def __init__(self, heads: Sequence[Head]) -> None:
        self._keys = {(head.task, head.queue): head.key for head in heads}
        self._in_order = sorted((key, lane) for lane, key in self._keys.items())

    def __len__(self) -> int:
        return len(self._keys)

    def first(self, count: int) -> list[tuple[str, str]]:
        return [lane for _, lane in self._in_order[:count]]

    def move(self, lane: tuple[str, str], key: OrderKey) -> None:
        self.remove(lane)
        self._keys[lane] = key
        insort(self._in_order, (key, lane))

    def remove(self, lane: tuple[str, str]) -> None:
        if key := self._keys.pop(lane, None):
            del self._in_order[bisect_left(self._in_order, (key, lane))]


class ClaimCursor:
    def __init__(self, tasks: Sequence[str], queues: Sequence[str] | None, timings: Timings) -> None:
        self.tasks, self._queues = list(tasks), queues and list(queues)
        #: When to choose the index again.
        self.choose_at = 0.0
        #: None while reading the shared index.
        self.lanes: Lanes | None = None
        #: Where the next survey's page of lanes starts.
        self.page = ""
        #: The last job taken at each priority.
        self._positions: dict[int, OrderKey] = {}
        self._rewind_every, self._rewind_at = timings.rewind_every, 0.0
        self._lanes_gave_jobs = False
        self._surveys = Throttle(timings.longest_throttle)

    def request(self, limit: int, max_bytes: int, now: float) -> ClaimRequest:
        """Its `tasks` are empty if there is nowhere to look."""
        if self.lanes is not None:
            lanes = self.lanes.first(_LANES_AT_ONCE)
            tasks = self.tasks if lanes else ()
            return ClaimRequest(limit, tasks, self._queues, lanes, sorted(self._positions.values()), max_bytes)
        if now > self._rewind_at:
            self._positions.clear()  # to find late commits, and rows that were locked as we passed
        return ClaimRequest(limit, self.tasks, self._queues, None, sorted(self._positions.values()), max_bytes)

    def advance(self, request: ClaimRequest, claims: Sequence[Claim], full: bool, took: float, now: float) -> bool:
        """Note what a claim found, in `took` seconds. True if there is surely nothing more."""
        if (request.lanes is None) != (self.lanes is None):  # the index was chosen again meanwhile
            return False
        if self.lanes is not None:
            self._lanes_gave_jobs |= bool(claims)
            for lane, last in {(claim.task, claim.queue): claim for claim in claims}.items():
                self.lanes.move(lane, _order(last))
            for lane in () if full else request.lanes or ():
                self.lanes.remove(lane)
            if full and len(request.lanes or ()) == len(self.lanes) < _LANES_AT_ONCE:  # no lane was left behind
                self._resume_after(claims)
            if not self.lanes and self._lanes_gave_jobs:  # more may have come in lanes that we took for empty
                self.choose_at = 0
            return not self.lanes
        if took > _SLOW_CLAIM:
            self.choose_at = min(self.choose_at, self._surveys.ready_at)
        if not full:
            self._positions.clear()
            return not request.after
        if not request.after:
            self._rewind_at = now + max(self._rewind_every, min(20 * took, 5))
        self._resume_after(claims)
        return False

    def wake(self) -> None:
        """There may be new jobs, perhaps in a lane that was empty."""
        if self.lanes is not None:
            self.choose_at = min(self.choose_at, self._surveys.ready_at if self.lanes else 0)

    def survey(self, db: StoreTransaction) -> Op[Survey]:
        if not self.tasks:
            return Survey([], False)
        heads, next_page = yield from db.lane_heads_page(self.page, LANES_IN_A_PAGE)
        ours, partial = (yield from self._ours(db, heads)), bool(self.page or next_page)
        if len(ours) == len(heads) and not partial:
            return Survey(ours, False)
        sample = ClaimRequest(_SAMPLE, self.tasks, self._queues)
        crowded = (yield from db.count_unclaimable(sample)) > _SAMPLE / 2
        # With nothing to claim, few of our lanes are left, and any that hold only labelled jobs should be found now.
        if partial and (crowded or not (yield from db.peek(sample._replace(limit=1)))):
            ours, next_page = (yield from self._ours(db, (yield from served_lanes(db, self.tasks, self._queues)))), ""
        return Survey(ours, crowded, next_page)

    def _ours(self, db: StoreTransaction, heads: list[Head]) -> Op[list[Head]]:
        known, queues = set(self.tasks), self._queues
        paused = (yield from db.records(PAUSED)) if heads else {}
        if heads and (throttled := (yield from db.records(THROTTLED))):
            now = yield from db.now()
            known -= {task for task, until in throttled.items() if int(until.value) > now}
        return [h for h in heads if h.task in known and h.queue not in paused and (queues is None or h.queue in queues)]

    def choose_index(self, survey: Survey, took: float, now: float) -> bool:
        """True if a claim might now find jobs that it would have missed before."""
        was_by_lane, crowded = self.lanes is not None, survey.crowded
        self.lanes = Lanes([head for head in survey.heads if not head.part]) if crowded else None
        self._lanes_gave_jobs = False
        if crowded:
            self._positions.clear()
        self._surveys.spend(took, now)
        self.choose_at = max(now + (self._rewind_every if crowded else _CHOOSE_EVERY), self._surveys.ready_at)
        return bool(self.lanes) or (was_by_lane and not crowded)

    def _resume_after(self, claims: Sequence[Claim]) -> None:
        for claim in claims if claims[0].priority != claims[-1].priority else claims[-1:]:
            self._positions[claim.priority] = _order(claim)


def _order(claim: Claim) -> OrderKey:
    return -claim.priority, claim.run_at, claim.id
