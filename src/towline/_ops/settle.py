"""Storing how attempts ended. Every write here first checks the claim's token."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Final, cast

from msgspec.structs import replace

from towline._common.errors import Aborted, InvalidJob, JobNotFound
from towline._common.stored import read_meta, write
from towline._db.contract import CheckedWrite, Op
from towline._jobs import transitions
from towline._jobs.emitted import Emitted
from towline._jobs.events import read_entry
from towline._jobs.job_error import JobError
from towline._jobs.outcome import Completion, Outcome, Reason, Verdict
from towline._jobs.row import Claim, Row
from towline._jobs.states import CANCELLED, RUNNING
from towline._ops import job_logs, streams
from towline._ops.durable import checkpoints, parking
from towline._ops.enqueue import advance, check_continuation, enqueue
from towline._ops.flow import corrections
from towline._ops.transactions import LockedJobs
from towline._store.contract import CombiningTransaction, Store, StoreTransaction
from towline._store.values import Claimant, JournalWrite
from towline._tasks.step import Step

#: In the `meta` of a job that `on_dead` made. The jobs that it enqueues inherit that, so none of them can start a loop.
_DEAD_JOB: Final = "towline.dead_job"
#: For a `complete_and_claim` that claims nothing.
NOBODY: Final = Claimant(0, 0, "")


def settle(jobs: LockedJobs, outcomes: Sequence[Outcome]) -> Op[list[Verdict]]:
    """Safe to repeat. It never waits for a lock: if another holds the job's, or a new blocker's, that is `LOCKED`."""
    ids = {outcome.job_id for outcome in outcomes}
    yield from jobs.lock(ids, skip=True)
    blockers = {outcome.job_id: {each for each in _awaited(outcome) if isinstance(each, int)} for outcome in outcomes}
    awaited = set().union(*blockers.values())
    yield from jobs.lock(awaited, skip=True)
    busy = {row.id: row for row in (yield from jobs.db.read((ids | awaited) - jobs.rows.keys()))}
    verdicts = []
    for outcome in outcomes:
        row = jobs.rows.get(outcome.job_id) or busy.get(outcome.job_id)
        if row is None or row.token != outcome.token:
            verdicts.append(Verdict.LOST)
        elif row.state == RUNNING and not busy.keys().isdisjoint([row.id, *blockers.get(row.id, ())]):
            verdicts.append(Verdict.LOCKED)
        else:
            if row.state == RUNNING:  # or else this is a repeat, after a lost reply
                yield from apply(jobs, row, outcome)
            verdicts.append(Verdict.APPLIED)
    return verdicts


def may_be_slow(outcome: Outcome) -> bool:
    """Whether it makes the job wait on other jobs, which may mean many rows or a search for cycles."""
    return bool(_awaited(outcome))


def _awaited(outcome: Outcome) -> Sequence[int | Step]:
    return outcome.step.blockers if outcome.step else outcome.parking.children if outcome.parking else ()


def apply(jobs: LockedJobs, row: Row, outcome: Outcome) -> Op[None]:
    if outcome.log or outcome.emitted:
        yield from _keep(jobs.db, row, outcome.log, outcome.emitted)
    jobs.journal += (checkpoints.entry(row, *each) for each in outcome.checkpoints)
    if outcome.parking:
        fatal = yield from parking.park(jobs, row, outcome.parking)
    elif outcome.step is None:
        fatal = jobs.end_attempt(row, outcome)
        if outcome.closes:
            yield from corrections.close(jobs.db, *outcome.closes, jobs.now, row.run_at)
    else:
        try:
            yield from check_continuation(jobs, row, outcome.step)
        except (InvalidJob, JobNotFound) as refusal:
            fatal = JobError(type(refusal).__name__, str(refusal))
        else:
            return (yield from advance(jobs, row, outcome.step, None, outcome.first_args))
    if fatal is None:
        return
    if fallback := transitions.fallback(row):
        try:
            yield from check_continuation(jobs, row, fallback)
        except (InvalidJob, JobNotFound) as refusal:
            fatal = JobError(fatal.type, f"{fatal.message} (and its fallback cannot run: {refusal})", fatal.traceback)
        else:
            return (yield from advance(jobs, row, fallback, fatal))
    jobs.die(row, fatal)
    if (on_dead := outcome.policy.on_dead) and _DEAD_JOB not in (meta := read_meta(row.meta)):
        step = replace(on_dead, args=write({"job_id": row.id}), queue=on_dead.queue or row.queue)
        yield from enqueue(jobs, [step], meta | {_DEAD_JOB: str(row.id)})


def _keep(db: StoreTransaction, row: Row, log: str | None, emitted: Sequence[Emitted]) -> Op[None]:
    """What an attempt leaves with its job as it ends."""
    if log:
        yield from job_logs.put(db, row, log)
    yield from streams.keep(db, row, emitted)


def hold(jobs: LockedJobs, claim: Claim) -> Op[Row]:
    """In a handler's transaction: lock the job, or raise `Aborted` if it is no longer ours."""
    rows = yield from jobs.lock([claim.id])
    if not rows or not rows[0].runs_under(claim.token):
        raise Aborted((yield from why_lost(jobs.db, claim)))
    return rows[0]


def save_checkpoint(jobs: LockedJobs, claim: Claim, change: JournalWrite, first: bool) -> Op[None]:
    """Safe to repeat. Raises `Aborted` if the job is no longer ours. Only an attempt's `first` changes the row."""
    db = jobs.db
    if db.combines:
        changed = checkpoints.first_change(claim) if first else None
        if (yield from cast("CombiningTransaction", db).write_journal(claim, change, changed)):
            return
    checkpoints.note_progress((yield from hold(jobs, claim)))
    yield from db.put_journal(change.put)
    if change.trim:
        yield from db.trim_journal(claim.id, *change.trim)


def checked_completion(store: Store, claim: Claim, outcome: Outcome) -> CheckedWrite | None:
    """What can take the place of `commit_step` and travel with the COMMIT, if only an output is to be stored."""
    if not outcome.plain or claim.watched:
        return None
    return store.checked_completion(Completion.of(claim, outcome))


def commit_step(jobs: LockedJobs, claim: Claim, outcome: Outcome) -> Op[bool]:
    """In a handler's transaction: complete or continue its step. True if the store's fast path completed it."""
    if outcome.plain:
        completed, _ = yield from jobs.db.complete_and_claim([Completion.of(claim, outcome)], None, NOBODY)
        if completed:
            jobs.has_blocker_results = bool(claim.watched)
            return True
    yield from finish_step(jobs, (yield from hold(jobs, claim)), outcome)
    return False


def finish_step(jobs: LockedJobs, row: Row, outcome: Outcome) -> Op[None]:
    """Complete or continue a job that a handler's transaction holds."""
    if outcome.log or outcome.emitted:
        yield from _keep(jobs.db, row, outcome.log, outcome.emitted)
    if outcome.step:
        yield from check_continuation(jobs, row, outcome.step)
        yield from advance(jobs, row, outcome.step, None, outcome.first_args)
    else:
        jobs.end_attempt(row, outcome)


def commit_own_end(
    jobs: LockedJobs,
    claim: Claim,
    end: Callable[[LockedJobs, Row], Op[None]],
    log: str | None,
    emitted: Sequence[Emitted],
) -> Op[bool]:
    """`commit_step`, for a handler that says by `end` what becomes of its job."""
    row = yield from hold(jobs, claim)
    yield from _keep(jobs.db, row, log, emitted)
    yield from end(jobs, row)
    return False


def why_lost(db: StoreTransaction, claim: Claim) -> Op[Reason]:
    """The abort reason for a claim that the store no longer honours."""
    rows = yield from db.read([claim.id])
    if not rows:
        return "not_found"
    for entry in map(read_entry, reversed((yield from db.history(claim.id)))):
        if entry.started_at == claim.started_at and entry.attempt == claim.attempt and entry.step == claim.step:
            reasons: dict[str, Reason] = {"job.released": "already_completed", "job.cancelled": "cancelled"}
            return reasons.get(entry.name, "taken_by_another_worker")
    return "cancelled" if rows[0].state == CANCELLED else "taken_by_another_worker"
