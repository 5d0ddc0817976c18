"""The last statements of a batch's transaction, which check every member's token. `settle.py` has those for one job."""

from __future__ import annotations

from collections.abc import Sequence

from towline._common.errors import Aborted
from towline._db.contract import Op
from towline._jobs.outcome import Completion, Outcome
from towline._jobs.row import Claim
from towline._jobs.states import RUNNING
from towline._ops import settle
from towline._ops.transactions import LockedJobs


def hold(jobs: LockedJobs, claims: Sequence[Claim], lost: set[int]) -> Op[bool]:
    """Lock the jobs. If any are no longer ours, add their ids to `lost` and raise `Aborted`."""
    rows = yield from jobs.lock([claim.id for claim in claims])
    ours = {(row.id, row.token) for row in rows if row.state == RUNNING}
    if gone := [claim for claim in claims if (claim.id, claim.token) not in ours]:
        lost.update(claim.id for claim in gone)
        raise Aborted((yield from settle.why_lost(jobs.db, gone[0])))
    return True


def commit(jobs: LockedJobs, claims: Sequence[Claim], outcomes: Sequence[Outcome], lost: set[int]) -> Op[bool]:
    """Complete or continue each job, or raise as `hold` does. There is one outcome for each claim, in order."""
    done = [Completion.of(claim, each) for claim, each in zip(claims, outcomes, strict=True) if each.plain]
    completed: set[int] = set()
    if done:
        done.sort()  # rows are locked in the order of their ids everywhere, which avoids deadlocks
        ids, _ = yield from jobs.db.complete_and_claim(done, None, settle.NOBODY)
        completed, jobs.has_blocker_results = set(ids), any(each.watched for each in done)
    if len(completed) < len(claims):
        yield from hold(jobs, [claim for claim in claims if claim.id not in completed], lost)
        for outcome in outcomes:
            if outcome.job_id not in completed:
                yield from settle.finish_step(jobs, jobs.rows[outcome.job_id], outcome)
    return True
