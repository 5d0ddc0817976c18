"""Recovering the jobs of workers that are lost.

A job's lease ends at its start or its worker's last heartbeat, whichever is later, plus its task's lease. The settings
that count are those that its worker published, so recovering a job does not take the task's code.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Final

from msgspec.structs import replace

from towline._common import clock
from towline._db.contract import Op
from towline._jobs.job_error import JobError
from towline._jobs.outcome import Ending, Outcome, timeout_details
from towline._jobs.policy import Policy
from towline._ops import activity
from towline._ops.fleet import Terms, last_beats, leave, profiles
from towline._ops.settle import apply
from towline._ops.transactions import LockedJobs
from towline._tasks.settings import Settings

#: A job that has been lost with its process this often runs in a child, where it can hurt no neighbour.
_ISOLATE_AFTER_CRASHES: Final = 2
#: The seconds that a child process has to start. They do not count against a task's timeout.
CHILD_STARTS_WITHIN: Final = 120.0
_BATCH: Final = 1000


def runs_in_child(policy: Policy, crashes: int) -> bool:
    return policy.process or crashes >= _ISOLATE_AFTER_CRASHES


def reap(jobs: LockedJobs, me: int, steady: int, tasks: Mapping[str, Settings]) -> Op[int]:
    """Recover other workers' jobs whose lease has ended or that are a lease past their timeout.

    `tasks` stand in for the settings of a worker that has published none, as one of version 1 does not.

    After an outage live workers look dead. So `steady` is how long our own heartbeats have been getting through, and
    no worker counts as lost until that is long enough for it to have sent one too.
    """
    db = jobs.db
    groups = [each for each in (yield from db.running_groups()) if each.holder != me]
    if not groups:
        return 0
    now = yield from db.now()
    holders = {each.holder for each in groups}
    beats = yield from last_beats(db, [str(holder) for holder in holders])
    published = yield from profiles(db, holders)

    def overdue(holder: int, task: str, started_at: int, crashes: int = 0) -> Outcome | None:
        profile, last, ours = published.get(holder), beats.get(holder), tasks.get(task)
        terms = (profile and profile.tasks.get(task)) or (ours and Terms.of(ours))
        policy = (profile and profile.policies.get(task)) or (ours and Policy.of(ours))
        if not (terms and policy):
            return None
        lease, timeout = terms
        if now > max(started_at, last.at if last else 0) + lease and (last is None or steady >= last.fresh_for):
            lost = JobError("WorkerLost", f"its worker was silent for {lease / clock.SECOND:g} s")
            return Outcome(0, 0, Ending.CRASHED, error=lost, policy=policy)
        start_up = clock.micros(CHILD_STARTS_WITHIN) if runs_in_child(policy, crashes) else 0
        if timeout is not None and now > started_at + start_up + timeout + lease:
            error, raised = timeout_details(timeout / clock.SECOND)
            return Outcome(0, 0, Ending.FAILED, error=error, policy=policy, raised=raised)
        return None

    ids = []
    for holder in {each.holder for each in groups if overdue(each.holder, each.task, each.oldest)}:
        claims = yield from db.claims(holder)
        ids += [job_id for job_id, _, task, started_at in claims if overdue(holder, task, started_at)]
    outcomes = [
        replace(outcome, job_id=row.id, token=row.token)
        for row in (yield from jobs.lock(ids[:_BATCH], skip=True))
        if row.holder and row.holder in holders
        if (outcome := overdue(row.holder, row.task, row.started_at or now, row.crashes))
    ]
    return (yield from take_back(jobs, outcomes))


def release_worker(
    jobs: LockedJobs, holder: int, error: JobError, policies: Mapping[str, Policy]
) -> Op[tuple[int, int]]:
    """Recover the jobs of a worker that is known to have ended. Returns how many, and how many were locked."""
    claims = yield from jobs.db.claims(holder)
    outcomes = [
        Outcome(job, token, Ending.CRASHED, error=error, policy=policies[task]) for job, token, task, _ in claims
    ]
    released = yield from take_back(jobs, outcomes)
    yield from leave(jobs.db, holder, {}, keep_profile=released < len(claims))
    return released, len(claims) - released


def take_back(jobs: LockedJobs, outcomes: Collection[Outcome]) -> Op[int]:
    """End other workers' attempts. The token is cleared, so that a worker that is still alive finds its job lost."""
    yield from jobs.lock([outcome.job_id for outcome in outcomes], skip=True)
    count = 0
    for outcome in outcomes:
        if (row := jobs.rows.get(outcome.job_id)) and row.runs_under(outcome.token):
            row.token = None
            yield from apply(jobs, row, outcome)
            count += 1
    if count:  # their own workers will never count them
        yield from activity.record(jobs.db, activity.Activity(failed=count))
    return count
