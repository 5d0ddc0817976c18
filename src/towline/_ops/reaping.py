"""Recovering the jobs of workers that are lost.

A job's lease ends at its start or its worker's last heartbeat, whichever is later, plus its task's lease.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Final

from msgspec.structs import replace

from towline._common import clock
from towline._db.contract import Op
from towline._jobs.job_error import JobError
from towline._jobs.outcome import Ending, Outcome, timeout_details
from towline._jobs.states import RUNNING
from towline._ops.fleet import Terms, last_beats, leave, profiles
from towline._ops.settle import apply
from towline._ops.transactions import LockedJobs
from towline._tasks.retry import Retry
from towline._tasks.settings import Settings

#: A job that has been lost with its process this often runs in a child, where it can hurt no neighbour.
_ISOLATE_AFTER_CRASHES: Final = 2
#: The seconds that a child process has to start. They do not count against a task's timeout.
CHILD_STARTS_WITHIN: Final = 120.0
_BATCH: Final = 1000


def runs_in_child(settings: Settings, crashes: int) -> bool:
    return settings.process or crashes >= _ISOLATE_AFTER_CRASHES


def reap(jobs: LockedJobs, me: int, steady: int, tasks: Mapping[str, Settings]) -> Op[int]:
    """Recover other workers' jobs, of these tasks, whose lease has ended or that are a lease past their timeout.

    After an outage live workers look dead. So `steady` is how long our own heartbeats have been getting through, and
    no worker counts as lost until that is long enough for it to have sent one too.
    """
    db = jobs.db
    groups = [each for each in (yield from db.running_groups()) if each.holder != me and each.task in tasks]
    if not groups:
        return 0
    now = yield from db.now()
    holders = {each.holder for each in groups}
    beats = yield from last_beats(db, [str(holder) for holder in holders])
    published = yield from profiles(db, holders)

    def overdue(holder: int, task: str, started_at: int, crashes: int = 0) -> Outcome | None:
        # The lease and timeout that count are those of the worker that made the claim.
        profile, last, settings = published.get(holder), beats.get(holder), tasks[task]
        lease, timeout = (profile and profile.tasks.get(task)) or Terms.of(settings)
        if now > max(started_at, last.at if last else 0) + lease and (last is None or steady >= last.fresh_for):
            lost = JobError("WorkerLost", f"its worker was silent for {lease / clock.SECOND:g} s")
            return Outcome(0, 0, Ending.CRASHED, error=lost, retry=settings.retry)
        start_up = clock.micros(CHILD_STARTS_WITHIN) if runs_in_child(settings, crashes) else 0
        if timeout is not None and now > started_at + start_up + timeout + lease:
            error, raised = timeout_details(timeout / clock.SECOND)
            return Outcome(0, 0, Ending.FAILED, error=error, retry=settings.retry, raised=raised)
        return None

    ids = []
    for holder in {each.holder for each in groups if overdue(each.holder, each.task, each.oldest)}:
        claims = yield from db.claims(holder)
        ids += [job_id for job_id, _, task, started_at in claims if task in tasks and overdue(holder, task, started_at)]
    outcomes = [
        replace(outcome, job_id=row.id, token=row.token)
        for row in (yield from jobs.lock(ids[:_BATCH], skip=True))
        if row.holder and row.holder in holders and row.task in tasks
        if (outcome := overdue(row.holder, row.task, row.started_at or now, row.crashes))
    ]
    return (yield from take_back(jobs, outcomes))


def release_worker(jobs: LockedJobs, holder: int, error: JobError, retries: Mapping[str, Retry]) -> Op[tuple[int, int]]:
    """Recover the jobs of a worker that is known to have ended. Returns how many, and how many were locked."""
    claims = yield from jobs.db.claims(holder)
    outcomes = [Outcome(job, token, Ending.CRASHED, error=error, retry=retries[task]) for job, token, task, _ in claims]
    released = yield from take_back(jobs, outcomes)
    yield from leave(jobs.db, holder, {})
    return released, len(claims) - released


def take_back(jobs: LockedJobs, outcomes: Collection[Outcome]) -> Op[int]:
    """End other workers' attempts. The token is cleared, so that a worker that is still alive finds its job lost."""
    yield from jobs.lock([outcome.job_id for outcome in outcomes], skip=True)
    count = 0
    for outcome in outcomes:
        if (row := jobs.rows.get(outcome.job_id)) and row.state == RUNNING and row.token == outcome.token:
            row.token = None
            yield from apply(jobs, row, outcome)
            count += 1
    return count
