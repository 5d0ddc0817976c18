"""One attempt of a Celery task: what it has asked to store, and how its job ends.

While the task's own function runs, whatever it sends is stored at once, as in Celery. What Celery does afterwards (its
callbacks, the rest of its chain, its result) is held back, and commits with the job's outcome. So a worker that is
killed at any point leaves all of that or none.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, Final, NoReturn, Protocol, TypeAlias

from towline._common.errors import Cancel, ConfigError
from towline._db.contract import Op
from towline._jobs.job_error import describe
from towline._jobs.outcome import Ending, Outcome
from towline._jobs.policy import Policy
from towline._jobs.row import Row
from towline._jobs.states import RETRYING
from towline._ops import enqueue, settle
from towline._ops.transactions import LockedJobs
from towline._tasks.step import Step
from towline._worker import failures
from towline._worker.context import Context
from towline._worker.durable.once import OnceScope
from towline.celery import _store

Transition: TypeAlias = Callable[[LockedJobs, Row], Op[None]]

current: Final[ContextVar[TaskRun | None]] = ContextVar("towline.celery", default=None)
#: Celery has already decided that the task is to run again.
_AGAIN: Final = Policy(max_attempts=None)


def context() -> Context:
    """The `Context` of the Celery task that is running."""
    if (run := current.get()) is None:
        raise ConfigError("towline.celery.context() works only inside a task that a worker or a Sandbox is running")
    return run.ctx


class Store(Protocol):
    """What an attempt needs of `_access.Store`, which imports this module."""

    @property
    def lifetime(self) -> int | None: ...

    def meta(self) -> enqueue.Meta: ...


class TaskRun:
    def __init__(self, store: Store, ctx: Context, task_id: str | None = None) -> None:
        self.store, self.ctx, self.task_id = store, ctx, task_id
        #: False for a job that was enqueued by name, which its task's id cannot find. Its output is for Towline's API.
        self.has_key = True
        #: Its message's header `expires`, which a retry sends again.
        self.expires: str | None = None
        #: Whether the task's own function has been called.
        self.entered = False
        #: Whether what is sent and stored now is held back in `writes`.
        self.holding = False
        self.writes = _store.Writes()
        #: What the task sent after `ctx.begin()`, which rolls back with that transaction.
        self.in_transaction = _store.Writes()
        #: The message that it sent under its own id, to be retried or replaced.
        self.resent: Step | None = None
        self.output = _store.NO_RESULT

    @contextmanager
    def active(self, *, holding: bool = False) -> Iterator[TaskRun]:
        self.holding, token = holding, current.set(self)
        try:
            yield self
        finally:
            current.reset(token)

    @property
    def has_transaction(self) -> bool:
        transaction = self.ctx._scope.transaction
        return bool(transaction and transaction.final and self.ctx._scope.in_transaction)

    @property
    def once_tx(self) -> object:
        """The transaction that `ctx.begin()` has opened inside the running `ctx.once`, if any."""
        scope = self.ctx._here()
        return scope.connection if isinstance(scope, OnceScope) and scope.in_transaction else None

    def complete(self, then: Transition | None = None) -> str:
        """The job's output, for the handler to return. `then` runs in the same commit."""
        self.writes.extend(self.in_transaction)
        if not self.has_key and self.output == _store.NO_RESULT:
            self.output = "null"
        if self.resent:
            self.continue_with(self.resent)
        elif self.writes or then:

            def transition(jobs: LockedJobs, row: Row) -> Op[None]:
                jobs.complete(row, self.output)
                if then:
                    yield from then(jobs, row)

            self._end_with(transition)
        return self.output

    def continue_with(self, step: Step) -> None:
        def transition(jobs: LockedJobs, row: Row) -> Op[None]:
            yield from enqueue.check_continuation(jobs, row, step)
            yield from enqueue.advance(jobs, row, step)
            yield from self._unless_revoked(jobs, row)

        self._end_with(transition)

    def retry(self, error: BaseException, step: Step | None = None) -> NoReturn:
        """Fail this attempt, and run again as `step`, or else at once and as before."""
        failure = _failure(error, Ending.FAILED, policy=_AGAIN)

        def transition(jobs: LockedJobs, row: Row) -> Op[None]:
            jobs.end_attempt(row, failure())
            if step:
                row.args, row.queue, row.priority = step.args, step.queue, step.priority
            jobs.wait(row, jobs.now + (step.delay if step else 0), RETRYING)
            yield from self._unless_revoked(jobs, row)

        self._end_with(transition)
        raise error

    def fail(self, error: BaseException) -> NoReturn:
        """End the job. Its `on_dead` does not fire, since Celery has already seen this failure."""
        if self.resent:  # `self.retry(throw=False)`, and then an error
            self.retry(error, self.resent)
        reopened = durable.reopened_by(failures.members(error)) if (durable := self.ctx._durable) else ()
        failure = _failure(error, Ending.CANCELLED if isinstance(error, Cancel) else Ending.FATAL, checkpoints=reopened)
        self._end_with(lambda jobs, row: settle.apply(jobs, row, failure()))
        raise error

    def _unless_revoked(self, jobs: LockedJobs, row: Row) -> Op[None]:
        return _store.cancel_revoked(jobs, {self.task_id: row.id} if self.task_id else {})

    def _end_with(self, transition: Transition) -> None:
        lifetime, meta = self.store.lifetime, self.store.meta()

        def end(jobs: LockedJobs, row: Row) -> Op[None]:
            yield from transition(jobs, row)
            if self.writes:
                yield from _store.save(jobs, self.writes, lifetime, meta)

        self.ctx._scope.end = end


def _failure(error: BaseException, ending: Ending, **details: Any) -> Callable[[], Outcome]:
    """The error is described as it is stored, since middleware may yet add notes to it, but with the frames of now."""
    frames = error.__traceback__
    return lambda: Outcome(0, 0, ending, error=describe(error.with_traceback(frames)), **details)
