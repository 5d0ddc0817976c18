"""Recovering the jobs of workers that are lost.

A job's lease ends at its start or its worker's last beat, whichever is later, plus its task's lease.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Final

from towline._common import clock
from towline._db.contract import Op
from towline._jobs.job_error import JobError
from towline._jobs.outcome import Ending, Outcome
from towline._jobs.states import RUNNING
from towline._ops.fleet import Terms, last_beats, leave, profiles
from towline._ops.settle import apply
from towline._ops.transactions import LockedJobs
from towline._tasks.retry import Retry

_BATCH: Final = 1000


def reap(jobs: LockedJobs, me: int, steady: int, terms: Mapping[str, Terms], retries: Mapping[str, Retry]) -> Op[int]:
    """Recover other workers' jobs, of the tasks in `terms`, whose lease has ended or that have long overrun.

    After an outage live workers look dead. `steady` is how long our own beats have been getting through, and a
    worker is spared until it has had that chance too.
    """
    db = jobs.db
    holdings = [each for each in (yield from db.running_groups()) if each.holder != me and each.task in terms]
    if not holdings:
        return 0
    now = yield from db.now()
    holders = {each.holder for each in holdings}
    seen = yield from last_beats(db, [str(holder) for holder in holders])
    published = yield from profiles(db, holders)

    def overdue(holder: int, task: str, started_at: int) -> tuple[Ending, JobError] | None:
        # The terms that count are those of the worker that made the claim.
        profile = published.get(holder)
        lease, timeout = (profile and profile.tasks.get(task)) or terms[task]
        last = seen.get(holder)
        if now > max(started_at, last.at if last else 0) + lease and (last is None or steady >= last.fresh_for):
            return Ending.CRASHED, JobError("WorkerLost", f"its worker was silent for {lease / clock.SECOND:g} s")
        if timeout is not None and now > started_at + timeout + lease:
            return Ending.FAILED, timed_out(timeout / clock.SECOND)
        return None

    outcomes = []
    for holder in {each.holder for each in holdings if overdue(each.holder, each.task, each.oldest)}:
        for job_id, token, task, started_at in (yield from db.claims(holder)):
            if task in terms and (found := overdue(holder, task, started_at)):
                outcomes.append(Outcome(job_id, token, found[0], error=found[1], retry=retries[task]))
    return (yield from take_back(jobs, outcomes[:_BATCH]))


def release_worker(jobs: LockedJobs, holder: int, error: JobError, retries: Mapping[str, Retry]) -> Op[tuple[int, int]]:
    """Recover the jobs of a worker that is known to have ended. Returns how many, and how many were locked."""
    claims = yield from jobs.db.claims(holder)
    outcomes = [Outcome(job, token, Ending.CRASHED, error=error, retry=retries[task]) for job, token, task, _ in claims]
    released = yield from take_back(jobs, outcomes)
    yield from leave(jobs.db, holder)
    return released, len(claims) - released


def take_back(jobs: LockedJobs, outcomes: Collection[Outcome]) -> Op[int]:
    """End other workers' attempts. Unlike their own outcomes, these leave no token behind."""
    yield from jobs.lock([outcome.job_id for outcome in outcomes], skip=True)
    count = 0
    for outcome in outcomes:
        if (row := jobs.rows.get(outcome.job_id)) and row.state == RUNNING and row.token == outcome.token:
            row.token = None
            yield from apply(jobs, row, outcome)
            count += 1
    return count


def timed_out(timeout: float) -> JobError:
    return JobError("TimeoutError", f"the attempt ran past its timeout of {timeout:g} s")
