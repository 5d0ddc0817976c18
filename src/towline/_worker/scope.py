"""Where the ordinary claim looks.

Usually it reads one index in running order, resuming after the last job that it took. If the front of that index is
full of jobs that this worker cannot run, it reads its own lanes (a task in a queue) instead, and never sees them.
"""

from __future__ import annotations

import time
from collections.abc import Sequence
from typing import Final

from towline._db.contract import Op
from towline._jobs.row import Claim
from towline._store.contract import PAUSED, ClaimRequest, Head, OrderKey, StoreTransaction
from towline._worker.budget import Budget

_SAMPLE: Final = 1000
_LANES_AT_ONCE: Final = 8
_REWIND_EVERY: Final = 1.0
_SURVEY_EVERY: Final = 5.0
_SLOW_CLAIM: Final = 0.1


class Scope:
    def __init__(self, tasks: Sequence[str], queues: Sequence[str] | None) -> None:
        self._tasks, self._queues = list(tasks), queues and list(queues)
        self._cursors: dict[int, OrderKey] = {}
        self._rewind_at = 0.0
        #: When reading by lane, how far each has got.
        self._lanes: dict[tuple[str, str], OrderKey] | None = None
        self._claimed = False
        self._survey_at = 0.0
        self._budget = Budget()

    @property
    def by_lane(self) -> bool:
        return self._lanes is not None

    def want(self, limit: int) -> ClaimRequest:
        """Its `tasks` are empty if there is nowhere to look."""
        if self._lanes is not None:
            lanes = sorted(self._lanes, key=self._lanes.__getitem__)[:_LANES_AT_ONCE]
            return ClaimRequest(
                limit, self._tasks if lanes else (), self._queues, lanes, sorted(self._cursors.values())
            )
        if self._cursors and time.monotonic() > self._rewind_at:
            self._cursors.clear()  # to find late commits, and rows that were locked as we passed
        return ClaimRequest(limit, self._tasks, self._queues, None, sorted(self._cursors.values()))

    def took(self, want: ClaimRequest, claims: Sequence[Claim], began: float) -> bool:
        """Note what a claim found. True if there is surely nothing more."""
        full = len(claims) == want.limit
        if (want.lanes is None) != (self._lanes is None):  # a survey changed the way of looking meanwhile
            return False
        if self._lanes is not None:
            self._claimed |= bool(claims)
            self._lanes |= {(claim.task, claim.queue): _key(claim) for claim in claims}
            for lane in () if full else want.lanes or ():
                self._lanes.pop(lane, None)
            if full and len(want.lanes or ()) == len(self._lanes) < _LANES_AT_ONCE:  # no lane was left behind
                self._resume_after(claims)
            if not self._lanes and self._claimed:
                self._survey_at = 0
            return not self._lanes and not self._claimed
        now = time.monotonic()
        if now - began > _SLOW_CLAIM:
            self._survey_at = min(self._survey_at, self._budget.ready_at)
        if not full:
            self._cursors.clear()
            return not want.after
        if not want.after:
            self._rewind_at = now + max(_REWIND_EVERY, min(20 * (now - began), 5))
        self._resume_after(claims)
        return False

    def _resume_after(self, claims: Sequence[Claim]) -> None:
        for claim in claims if claims[0].priority != claims[-1].priority else claims[-1:]:
            self._cursors[claim.priority] = _key(claim)

    def stir(self, *, thoroughly: bool = False) -> None:
        """There may be new jobs, perhaps in a lane that was empty."""
        if thoroughly or self._lanes == {}:
            self._survey_at = 0
        elif self._lanes:
            self._survey_at = min(self._survey_at, self._budget.ready_at)

    def needs_survey(self, now: float) -> bool:
        return now >= self._survey_at and bool(self._tasks)

    def survey(self, db: StoreTransaction) -> Op[list[Head]]:
        """Choose how to look. Returns our lanes whose jobs bear a label from when their task had flow control."""
        began, known = time.monotonic(), set(self._tasks)
        heads = yield from db.lane_heads(None)
        paused = (yield from db.records(PAUSED)) if heads else {}
        ours = [
            head
            for head in heads
            if head.task in known and head.queue not in paused and (self._queues is None or head.queue in self._queues)
        ]
        crowded = (
            len(ours) < len(heads)
            and (yield from db.count_unclaimable(ClaimRequest(_SAMPLE, self._tasks, self._queues))) > _SAMPLE / 2
        )
        self._lanes = {(head.task, head.queue): head.key for head in ours if not head.part} if crowded else None
        self._claimed = False
        if crowded:
            self._cursors.clear()
        self._budget.spend(began)
        self._survey_at = max(began + (_REWIND_EVERY if crowded else _SURVEY_EVERY), self._budget.ready_at)
        return [head for head in ours if head.part]


def _key(claim: Claim) -> OrderKey:
    return -claim.priority, claim.run_at, claim.id
