"""What each transition does to a job's row. This is the queue's policy; a store only keeps the results."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

import msgspec
from msgspec.structs import replace

from towline._common import clock
from towline._common.stored import digest, read_meta, write
from towline._jobs import extra, inheritance
from towline._jobs.events import Entry, EventName
from towline._jobs.job_error import JobError
from towline._jobs.outcome import Ending, Outcome
from towline._jobs.row import HOLDS_SLOT, KEEPS_PLACE, UNTIL_STARTED, NewRow, Row
from towline._jobs.states import (
    BLOCKED,
    CANCELLED,
    COMPLETED,
    DEAD,
    FINISHED,
    PENDING,
    RETRYING,
    RUNNING,
    SCHEDULED,
    TRANSITIONS,
)
from towline._tasks.step import Step

# These events can be worked out from the row, so a job that succeeds first time has no stored history.
_DERIVED = frozenset({"job.started", "job.completed", "job.replaced", "job.woken"})


class Transitions:
    """Applies transitions at one instant of the store's clock, and remembers what it did."""

    def __init__(self) -> None:
        self.now = 0
        self.happened: list[tuple[Row, Entry]] = []
        self.history: list[tuple[int, int, Entry]] = []  # job id, the entry's number, the entry
        #: The jobs whose checkpoints are to be dropped.
        self.checkpoints_dropped: list[int] = []

    def start(self, row: Row, token: int, holder: int, worker: str, gate: str | None, place: int | None) -> None:
        with self._transition(row, "job.started"):
            row.state, row.token, row.holder, row.worker, row.started_at = RUNNING, token, holder, worker, self.now
            row.attempt = row.failures + row.crashes + 1
            row.gate, row.place = gate, place

    def complete(self, row: Row, output: str) -> None:
        with self._transition(row, "job.completed"):
            self._finish(row, COMPLETED)
            self._drop_checkpoints(row)
            row.output = output
            row.error = row.error_type = None

    def advance(self, row: Row, step: Step, error: JobError | None = None, first_args: str | None = None) -> None:
        """Continue with the next step: the handler's, or after `error`, the fallback.

        `first_args` are the arguments of the step that ends, if that is the first.
        """
        with self._transition(row, "job.fell_back" if error else "job.continued", error):
            self._drop_checkpoints(row)
            row.origin = row.origin or row.task
            row.step += 1
            row.task, row.args, row.queue, row.priority = step.task, step.args, step.queue, step.priority
            row.fallback = write(_storable(step.fallback)) if step.fallback else None
            row.attempt = row.failures = row.crashes = 0
            row.blockers = row.waiting = len(step.blockers)
            row.part, row.gate, row.place = step.part, step.gate, None
            row.worker = None
            if not error:
                row.error = row.error_type = None
            if step.meta:
                row.meta = write(read_meta(row.meta) | step.meta)
            if row.meta or step.inherit:
                inheritance.apply(row, step)
            self.wait(row, step.run_at or self.now + step.delay)
            _set_expiry(row, step.expires_at, step.expires_after)
            if first_args and (kept := extra.first_args(first_args)):
                row.extra = extra.text(replace(extra.read(row.extra, row.step), first_args=kept))

    def cancel(self, row: Row, error: JobError | None = None) -> None:
        with self._transition(row, "job.cancelled", error):
            self._finish(row, CANCELLED)

    def expire(self, row: Row) -> None:
        """Cancel a job that is past its deadline. If a worker has just claimed it, that was not an attempt."""
        deadline = clock.to_datetime(extra.deadline_of(row) or self.now).isoformat(timespec="seconds")
        if row.state == RUNNING:
            row.state, row.holder, row.worker, row.attempt = PENDING, None, None, row.attempt - 1
            row.started_at = row.started_at if row.runs else None
        self.cancel(row, JobError("Expired", f"it expired at {deadline}, before an attempt could start"))

    def die(self, row: Row, error: JobError) -> None:
        with self._transition(row, "job.dead", error):
            self._finish(row, DEAD)

    def replace(self, row: Row, step: Step) -> None:
        with self._transition(row, "job.replaced"):
            row.args, row.part, row.gate, row.place = step.args, step.part, step.gate, None
            row.fallback = write(_storable(step.fallback)) if step.fallback else None
            self.wait(row, step.run_at or self.now + step.delay)
            _set_expiry(row, step.expires_at, step.expires_after)

    def unblock(self, row: Row) -> None:
        with self._transition(row, "job.unblocked"):
            self.wait(row, max(row.run_at, self.now))

    def park(self, row: Row, parked: extra.ParkedAt, until: int) -> None:
        """Set `waiting` first, if it is to wait for children."""
        with self._transition(row, "job.parked"):
            row.extra = extra.text(replace(extra.read(row.extra, row.step), parked=parked))
            self.wait(row, max(until, self.now))

    def wake_parked(self, row: Row) -> None:
        with self._transition(row, "job.woken"):
            self.wait(row, min(row.run_at, self.now))

    def skip(self, row: Row) -> None:
        with self._transition(row, "job.skipped"):
            row.extra = extra.text(replace(extra.read(row.extra, row.step), skipped=row.entries + 1))

    def retry(self, row: Row, delay: int, args: str | None = None) -> None:
        """With new `args`, the row must have been read with its payloads."""
        if row.state == COMPLETED:
            self._record(row, completion(row))
            found = extra.read(row.extra, row.step)
            row.extra = extra.text(replace(found, reruns=found.reruns + 1))
        with self._transition(row, "job.retried") as entry:
            if args is not None:  # they may put it in another partition, which a worker will work out
                entry.old_args, row.args, row.part, row.gate, row.place = row.args, args, "", None, None
            if row.state in FINISHED:
                row.part = ""  # it left its partition when it finished, so a worker must work that out again
                _set_expiry(row, None, None)  # or retrying an expired job would only cancel it again
            row.attempt = row.failures = row.crashes = 0
            row.output = row.finished_at = row.kept_from = row.token = None
            if extra.has_checkpoints(row.extra, row.step):
                _unpark(row)
                row.waiting = 0  # some children may have been deleted, so the function looks at them afresh
            self.wait(row, self.now + delay)

    def revoke(self, row: Row) -> None:
        """Take a job from whichever worker last had it, ahead of a completion from outside."""
        row.token = None
        if row.state == RUNNING:
            self._release(row)
            self.happened.pop()  # the history shows the release, but listeners hear only of the completion
        row.worker = None

    def end_attempt(self, row: Row, outcome: Outcome) -> JobError | None:
        """Apply an outcome that leaves the job at its step. If the step must die instead, say why."""
        match outcome.ending:
            case Ending.COMPLETED:
                self.complete(row, outcome.output or "null")
            case Ending.CANCELLED:
                self.cancel(row, outcome.error)
            case Ending.RELEASED:
                self._release(row)
            case Ending.EXPIRED:
                self.expire(row)
            case Ending.RESCHEDULED:
                with self._transition(row, "job.rescheduled"):
                    self.wait(row, outcome.run_at or self.now + outcome.delay)
            case _:
                return self._fail(row, outcome)
        return None

    def wait(self, row: Row, run_at: int, delayed: str = SCHEDULED) -> None:
        """Put a row in whichever waiting state its blockers and its time call for."""
        if row.extra and not row.waiting and row.run_at <= self.now and (deadline := extra.deadline_of(row)):
            _set_expiry(row, deadline, None)  # it has been due, so its expiry must not move with `run_at`
        row.run_at = min(run_at, clock.FOREVER)
        row.state = BLOCKED if row.waiting else delayed if run_at > self.now else PENDING
        if row.gate and row.place != KEEPS_PLACE:
            row.place = None if row.waiting else row.run_at

    def _fail(self, row: Row, outcome: Outcome) -> JobError | None:
        crashed = outcome.ending is Ending.CRASHED
        row.crashes += crashed
        row.failures += not (crashed or outcome.is_fatal())
        if outcome.is_final(row.failures, row.crashes):
            return outcome.error
        with self._transition(row, "job.reaped" if crashed else "job.failed", outcome.error):
            # A first crash is most likely not the job's fault, so it keeps its place in the queue.
            if count := row.crashes - 1 if crashed else row.failures:
                self.wait(row, self.now + outcome.policy.backoff(count), RETRYING)
            else:
                self.wait(row, min(row.run_at, self.now))
        return None

    def _release(self, row: Row) -> None:
        with self._transition(row, "job.released"):
            self.wait(row, min(row.run_at, self.now))

    def _drop_checkpoints(self, row: Row) -> None:
        if row.extra and (found := extra.read(row.extra, row.step)).checkpoints:
            self.checkpoints_dropped.append(row.id)
            row.extra = extra.text(replace(found, checkpoints=False, parked=None))
            row.waiting = 0  # only checkpoints name its children, so a retry must not wait for them

    def _finish(self, row: Row, state: str) -> None:
        row.state, row.finished_at, row.kept_from = state, self.now, self.now
        row.gate = row.place = None

    @contextmanager
    def _transition(self, row: Row, name: EventName, error: JobError | None = None) -> Iterator[Entry]:
        """Wraps every transition: it ends any claim, checks the states against the table, and adds to the history."""
        source = row.state
        entry = Entry.of(row, name, self.now)
        if source == RUNNING:
            entry.worker, entry.started_at = row.worker, row.started_at
            row.holder = None
            _unpark(row)
            if row.place == HOLDS_SLOT:
                row.gate = row.place = None
        if error:
            entry.error, row.error, row.error_type = error, write(error), error.type
        yield entry
        allowed = TRANSITIONS[name]
        assert source in allowed.sources and row.state in allowed.targets, f"{name}: {source} to {row.state}"
        self.happened.append((row, entry))
        if name not in _DERIVED:
            self._record(row, entry)

    def _record(self, row: Row, entry: Entry) -> None:
        self.history.append((row.id, row.entries, entry))
        row.entries += 1
        if entry.started_at is not None:
            row.runs += 1
            row.ran += max(entry.at - entry.started_at, 0)


def completion(row: Row) -> Entry:
    """The last entry of a completed job."""
    return Entry.of(row, "job.completed", row.finished_at or 0, row.worker, row.started_at if row.worker else None)


def fallback(row: Row) -> Step | None:
    return None if row.fallback is None else msgspec.json.decode(row.fallback, type=Step)


def _set_expiry(row: Row, at: int | None, after: int | None) -> None:
    if row.extra or at or after:
        row.extra = extra.text(replace(extra.read(row.extra, row.step), expires_at=at, expires_after=after))


def _unpark(row: Row) -> None:
    if row.extra and (found := extra.read(row.extra, row.step)).parked:
        row.extra = extra.text(replace(found, parked=None))


def _storable(step: Step) -> Step:
    """A fallback without its `aliases`, which are no part of the stored format."""
    blockers = tuple(each if isinstance(each, int) else _storable(each) for each in step.blockers)
    return replace(step, aliases=None, blockers=blockers, fallback=step.fallback and _storable(step.fallback))


def needs_clock(step: Step) -> bool:
    """Whether `new_row` must be told the time; if not, the store fills it in as it inserts."""
    return step.run_at is not None or step.gate is not None


def new_row(step: Step, meta: dict[str, str] | None, now: int = 0, watched: bool = False) -> NewRow:
    """The caller sets its `key_hash`, which depends on whether a job has the key under one of the task's aliases."""
    run_at = step.run_at or (now + step.delay if step.gate else None)
    state = BLOCKED if step.blockers else SCHEDULED if (run_at > now if run_at else step.delay) else PENDING
    row = NewRow(state, step.task, step.args, step.queue, step.priority, step.part, step.delay, run_at)
    if meta or step.meta:
        row.meta = write((meta or {}) | (step.meta or {}))
    if row.meta or step.inherit:
        inheritance.apply(row, step)
    if step.fallback:
        row.fallback = write(_storable(step.fallback))
    if step.tick is not None:
        row.tick, row.zone = step.tick, step.zone
    if step.key is not None:
        row.job_key, row.key_for = step.key, _key_for(step)
    if step.gate:
        row.gate, row.place = step.gate, None if step.blockers else run_at
    if watched:
        row.watched = 1
    if step.expires_at or step.expires_after:
        row.extra = write(extra.Extra(expires_at=step.expires_at, expires_after=step.expires_after))
    return row


def key_hash(task: str, key: str) -> str:
    return digest(f"{task}\0{key}".encode(), 16)


def _key_for(step: Step) -> int | None:
    if isinstance(step.key_until, int):
        return max(step.key_until, 1)
    return UNTIL_STARTED if step.key_until == "started" else None


def unstarted(row: Row) -> bool:
    return row.started_at is None and row.step == 1 and row.state not in FINISHED


def holds_key(row: Row, now: int) -> bool:
    """Whether a row's key still turns duplicates away. An enqueue asks this, so workers never need to free keys."""
    if row.key_hash is None:
        return False
    if row.key_for is None:
        return row.state not in FINISHED
    return unstarted(row) if row.key_for == UNTIL_STARTED else now < row.created_at + row.key_for
