"""Storing how attempts ended. Every write here is fenced by the claim's token."""

from __future__ import annotations

from collections.abc import Sequence

import msgspec

from towline._drivers.contract import Op
from towline._model import moves
from towline._model.errors import Aborted, InvalidJob, JobNotFound
from towline._model.events import Entry
from towline._model.job_error import JobError
from towline._model.outcome import Ending, Outcome, Verdict
from towline._model.row import Claim, Row
from towline._model.states import CANCELLED, RUNNING
from towline._ops.changes import Changes
from towline._ops.enqueue import advance, check_continuation
from towline._store.contract import Claimant, Done, Unit


def settle(changes: Changes, outcomes: Sequence[Outcome]) -> Op[list[Verdict]]:
    """Safe to repeat. It never waits for a job that someone else has locked."""
    ids = {outcome.job_id for outcome in outcomes}
    yield from changes.lock(ids, skip=True)
    busy = {row.id: row for row in (yield from changes.unit.read(ids - changes.rows.keys()))}
    verdicts = []
    for outcome in outcomes:
        row = changes.rows.get(outcome.job_id) or busy.get(outcome.job_id)
        if row is None or row.token != outcome.token:
            verdicts.append(Verdict.LOST)
        elif row.state == RUNNING and row.id in busy:
            verdicts.append(Verdict.LOCKED)
        else:
            if row.state == RUNNING:  # or else this is a repeat, after a lost reply
                yield from apply(changes, row, outcome)
            verdicts.append(Verdict.APPLIED)
    return verdicts


def apply(changes: Changes, row: Row, outcome: Outcome) -> Op[None]:
    if outcome.step is None:
        fatal = changes.end_attempt(row, outcome)
    else:
        try:
            yield from check_continuation(changes, row, outcome.step)
        except (InvalidJob, JobNotFound) as refusal:
            fatal = JobError(type(refusal).__name__, str(refusal))
        else:
            return (yield from advance(changes, row, outcome.step))
    if fatal is None:
        return
    if fallback := moves.fallback(row):
        try:
            yield from check_continuation(changes, row, fallback)
        except (InvalidJob, JobNotFound) as refusal:
            fatal = JobError(fatal.type, f"{fatal.message} (and its fallback cannot run: {refusal})", fatal.traceback)
        else:
            return (yield from advance(changes, row, fallback, fatal))
    changes.die(row, fatal)


def hold(changes: Changes, claim: Claim) -> Op[Row]:
    """In a handler's transaction: lock the job, or raise `Aborted` if it is no longer ours."""
    rows = yield from changes.lock([claim.id])
    if not rows or rows[0].token != claim.token or rows[0].state != RUNNING:
        raise Aborted((yield from why_lost(changes.unit, claim)))
    return rows[0]


def commit_step(changes: Changes, claim: Claim, outcome: Outcome) -> Op[bool]:
    """In a handler's transaction: complete or continue its step. True if that left no trace in `changes`."""
    if outcome.ending is Ending.COMPLETED:
        done = [Done(claim.id, claim.token, outcome.output or "null")]
        completed, _ = yield from changes.unit.exchange(done, None, Claimant(0, 0, ""), watched=bool(claim.watched))
        if completed:
            changes.marked = bool(claim.watched)
            return True
    row = yield from hold(changes, claim)
    if outcome.step:
        yield from check_continuation(changes, row, outcome.step)
        yield from advance(changes, row, outcome.step)
    else:
        changes.end_attempt(row, outcome)
    return False


def why_lost(unit: Unit, claim: Claim) -> Op[str]:
    """The abort reason for a claim that the store no longer honours."""
    rows = yield from unit.read([claim.id])
    if not rows:
        return "not_found"
    for text in reversed((yield from unit.history(claim.id))):
        entry = msgspec.json.decode(text, type=Entry)
        if entry.started_at == claim.started_at and entry.attempt == claim.attempt and entry.step == claim.step:
            reasons = {"job.released": "already_completed", "job.cancelled": "cancelled"}
            return reasons.get(entry.name, "taken_by_another_worker")
    return "cancelled" if rows[0].state == CANCELLED else "taken_by_another_worker"
