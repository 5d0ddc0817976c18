"""Results on their way to the store. A claim is ours until its outcome is stored, or turns out to be lost.

A plain completion travels with the next claim. Other outcomes are stored in batches beside the claims. One that may be
slow, or that was in a batch which failed, is stored alone, so that it holds up no other.
"""

from __future__ import annotations

import sys
import time
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from itertools import accumulate
from typing import Final, TypeAlias

from towline._common.errors import Contended
from towline._db.contract import DiskFull
from towline._jobs import extra
from towline._jobs.job_error import JobError
from towline._jobs.outcome import Ending, Outcome, Verdict
from towline._jobs.row import Claim
from towline._jobs.states import RUNNING
from towline._notify.contract import Wake
from towline._ops import settle
from towline._ops.activity import Activity
from towline._tasks.flow import Flow
from towline._tasks.step import Step
from towline._worker import failures
from towline._worker.announcer import Announcer
from towline._worker.attempt import Attempt, Result
from towline._worker.connection import Connection
from towline._worker.pacing import MOST_BYTES, MOST_ROWS, NEVER

Completions: TypeAlias = list[tuple[Attempt, Outcome]]

#: How often an outcome may fail by itself, on a store that takes other writes, before a failure takes its place.
_MOST_FAILURES: Final = 5
#: After a claim has waited for a locked job, completions go by the way that skips locks for this many seconds.
_AVOID_LOCKS_FOR: Final = 1.0
#: The store may refuse a next step, and it ignores the failure of a job that someone has cancelled or completed.
_COUNTED_ONCE_STORED: Final = (Ending.CONTINUED, Ending.FAILED, Ending.FATAL, Ending.CRASHED)
_COMPLETED: Final = Ending.COMPLETED


@dataclass(slots=True, eq=False)
class PendingOutcome:
    outcome: Outcome
    attempt: Attempt | None = None  # None for a claim that never started
    result: Result | None = None
    failures: int = 0
    postponed: int = 0
    due_at: float = 0.0


class Outbox:
    def __init__(self, announcer: Announcer, on_stored: Callable[[Wake], None], *, keep_frames: bool) -> None:
        self.completions: Completions = []
        self.activity = Activity()
        #: Those to be stored together at once, and those that go alone or wait for a lock.
        self.quick: list[PendingOutcome] = []
        self.slow: list[PendingOutcome] = []
        self._announcer, self._on_stored, self._keep_frames = announcer, on_stored, keep_frames
        self._completing: dict[int, Completions] = {}
        self._storing: set[PendingOutcome] = set()
        self._avoid_locks_until = 0.0
        #: The jobs whose handlers raised `Throttled`, until that is stored.
        self._throttling: set[int] = set()

    @property
    def empty(self) -> bool:
        return not (self.completions or self.quick or self.slow or self._completing or self._storing)

    @property
    def throttling(self) -> bool:
        """No job may start between a `Throttled` and the pause that it asks for."""
        return bool(self._throttling)

    @property
    def slots_held(self) -> int:
        """Outcomes that pile up hold back new claims, or memory and the number of running jobs would have no bound."""
        if self._throttling:
            return sys.maxsize
        return len(self.quick) + max(len(self.slow) - MOST_ROWS, 0) + len(self.completions) // MOST_ROWS

    @property
    def slow_due_at(self) -> float:
        return min((each.due_at for each in self.slow), default=NEVER)

    def held(self) -> set[tuple[int, int]]:
        """The id and token of each claim whose outcome is here."""
        outcomes = [outcome for some in (self.completions, *self._completing.values()) for _, outcome in some]
        outcomes += (each.outcome for each in (*self.quick, *self.slow, *self._storing))
        return {(outcome.job_id, outcome.token) for outcome in outcomes}

    def completing_under_limits(self) -> dict[int, Flow]:
        """The jobs that hold a slot under a limit, and whose plain completions are still to be stored."""
        completions = (each for some in (self.completions, *self._completing.values()) for each in some)
        return {outcome.job_id: flow for a, outcome in completions if (flow := a.handler.flow) and flow.limits}

    def add(self, results: Iterable[tuple[Attempt, Result]]) -> None:
        activity, announcer = self.activity, self._announcer
        claims_may_carry = time.monotonic() >= self._avoid_locks_until
        for attempt, result in results:
            if result.aborted:
                announcer.ended("job.aborted", attempt, reason=result.aborted)
            if commit := result.commit:
                activity.succeeded += not commit.failed
                activity.failed += commit.failed
                for event in commit.events or ():
                    announcer.emit(event)
                if commit.events is None and announcer.verbose:
                    announcer.ended("job.completed", attempt)
                if commit.wake:
                    self._on_stored(Wake(commit.wake))
            for outcome in result.outcomes:
                if claims_may_carry and outcome.plain:
                    activity.succeeded += 1
                    self.completions.append((attempt, outcome))
                    continue
                activity.succeeded += outcome.ending is _COMPLETED
                if outcome.closes:
                    self._throttling.add(outcome.job_id)
                (self.slow if settle.may_be_slow(outcome) else self.quick).append(
                    PendingOutcome(outcome, attempt, result)
                )

    def release(self, claims: Iterable[tuple[int, int]]) -> None:
        """Hand back these claims, each an id and a token, which were never started."""
        self.quick += (PendingOutcome(Outcome(job_id, token, Ending.RELEASED)) for job_id, token in claims)

    def without_expired(self, claims: list[Claim], waited: int) -> list[Claim]:
        """Those that may start, `waited` microseconds after their claim. The jobs of the others are cancelled."""
        expired = {
            claim.id: PendingOutcome(Outcome(claim.id, claim.token, Ending.EXPIRED))
            for claim in claims
            if claim.extra and (deadline := extra.deadline(claim.extra, claim.step, claim.run_at, RUNNING))
            if deadline <= claim.started_at + waited
        }
        self.quick += expired.values()
        return [claim for claim in claims if claim.id not in expired] if expired else claims

    def take_completions(self, most: int, max_bytes: int) -> Completions:
        """For a claim to carry. Whatever becomes of that, pass them to `completed` afterwards."""
        count = _fitting([len(outcome.output or "") for _, outcome in self.completions[:most]], max_bytes)
        taken, self.completions = self.completions[:count], self.completions[count:]
        self._completing[id(taken)] = taken
        return taken

    def completed(self, sent: Completions, ids: Collection[int], *, contended: bool = False) -> None:
        """The store completed the jobs with these ids. The rest go in a batch, which finds out why they were left."""
        del self._completing[id(sent)]
        if contended and sent:
            self._avoid_locks_until = time.monotonic() + _AVOID_LOCKS_FOR
        if len(ids) == len(sent) and not self._announcer.verbose:
            return
        # If we hold two claims on one job, its id does not say which of them was honoured.
        done = set(ids) if len({outcome.job_id for _, outcome in sent}) == len(sent) else set()
        for attempt, outcome in sent:
            if outcome.job_id not in done:
                self.quick.append(PendingOutcome(outcome, attempt))
            elif self._announcer.verbose:
                self._announcer.ended("job.completed", attempt)

    def put_back(self, sent: Completions) -> None:
        """Nothing was written, and they can simply be sent again."""
        self.completions += self._completing.pop(id(sent))

    def take_quick(self) -> list[PendingOutcome]:
        taken = _one_batch(self.quick)
        del self.quick[: len(taken)]
        return taken

    def take_slow(self) -> list[PendingOutcome]:
        """A batch of those that are due and have never failed, or else the one that has failed least."""
        now = time.monotonic()
        due = sorted((each for each in self.slow if each.due_at <= now), key=lambda each: each.failures)
        taken = _one_batch([each for each in due if not each.failures]) or due[:1]
        chosen = set(taken)
        self.slow = [each for each in self.slow if each not in chosen]
        return taken

    async def store(self, connection: Connection, pending: list[PendingOutcome]) -> None:
        if not pending:
            return
        self._storing.update(pending)
        try:
            verdicts, jobs = await connection.change_jobs(settle.settle, [each.outcome for each in pending])
        except BaseException as error:
            self._failed(pending, error, connection.store.single_writer)
            raise
        finally:
            self._storing.difference_update(pending)
            self._throttling.difference_update(each.outcome.job_id for each in pending)
        self._announcer.changed(jobs, {each.outcome.job_id: each.result.exception for each in pending if each.result})
        self._on_stored(jobs.wake_up())
        if ids := {each.outcome.job_id for each in pending if each.outcome.ending in _COUNTED_ONCE_STORED}:
            endings = [entry.name for row, entry in jobs.happened if row.id in ids and entry.started_at]
            self.activity.succeeded += endings.count("job.continued")
            self.activity.failed += len(endings) - endings.count("job.continued")
        announced, lost = {row.id for row, _ in jobs.happened}, []
        for each, verdict in zip(pending, verdicts, strict=True):
            if verdict is Verdict.LOCKED:
                self._postpone(each)
            elif attempt := each.attempt:
                if each.result and not self._keep_frames:
                    failures.clear_frames(each.result.exception)
                if verdict is Verdict.LOST and not (attempt.control.reason or (each.result and each.result.aborted)):
                    lost.append(attempt)
                repeated = verdict is Verdict.APPLIED and each.outcome.job_id not in announced
                if repeated and each.outcome.ending is _COMPLETED:  # it was stored before, but the reply was lost
                    self._announcer.ended("job.completed", attempt)
        for attempt in lost:
            reason = await connection.transact(settle.why_lost, attempt.claims[0])
            self._announcer.ended("job.aborted", attempt, reason=reason)

    def _failed(self, pending: list[PendingOutcome], error: BaseException, single_writer: bool) -> None:
        if not isinstance(error, Exception) or (isinstance(error, Contended) and single_writer):
            self.quick += pending  # none of them is to blame
            return
        for each in pending:
            if isinstance(error, Contended):
                each.failures = max(each.failures, 1)
                self._postpone(each)
                continue
            # On a full disk a heartbeat may fit where an outcome does not, through no fault of the outcome's.
            each.failures = each.failures + 1 if len(pending) == 1 and not isinstance(error, DiskFull) else 1
            if each.failures > _MOST_FAILURES and each.attempt:
                why = JobError("StoreError", f"the store would not take this attempt's outcome: {error}"[:2000])
                [each.outcome] = each.attempt.outcomes(Ending.FAILED, error=why)
            self.slow.append(each)

    def _postpone(self, pending: PendingOutcome) -> None:
        pending.due_at = time.monotonic() + min(0.02 * 2 ** min(pending.postponed, 10), 1)
        pending.postponed += 1
        self.slow.append(pending)


def _one_batch(pending: list[PendingOutcome]) -> list[PendingOutcome]:
    return pending[: _fitting([_size(each.outcome) for each in pending[:MOST_ROWS]], MOST_BYTES)]


def _size(outcome: Outcome) -> int:
    payload = outcome.step.args if outcome.step else outcome.error.traceback if outcome.error else outcome.output
    children = outcome.parking.children if outcome.parking else ()
    kept = len(outcome.log or "") + sum(each.size for each in outcome.emitted)
    return len(payload or "") + kept + sum(len(each.args) for each in children if type(each) is Step)


def _fitting(sizes: list[int], max_bytes: int) -> int:
    """How many of these make one batch. It ends with the one that reaches `max_bytes`."""
    if sum(sizes) <= max_bytes:
        return len(sizes)
    return next(count for count, total in enumerate(accumulate(sizes), 1) if total >= max_bytes)
