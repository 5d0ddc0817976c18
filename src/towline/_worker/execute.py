"""Running one attempt, from its arguments to its result. This is the same in a task, a thread or a child process."""

from __future__ import annotations

from collections.abc import Callable
from types import CoroutineType

from towline._common.errors import Aborted, InvalidJob, JobNotFound
from towline._db.runner import Steps
from towline._jobs import extra
from towline._jobs.outcome import Ending, Outcome
from towline._tasks.task import stored_result
from towline._worker import logs
from towline._worker.attempt import Attempt, Result
from towline._worker.batches.execute import execute_batch
from towline._worker.context import AsyncContext, Context
from towline._worker.failures import crash, failure, refuse_coroutine
from towline._worker.transactions import Scope

_COMPLETED = Ending.COMPLETED


def execute(attempt: Attempt, before_end: Callable[[BaseException | None], None] | None = None) -> Steps[Result]:
    """Never raises, whatever the handler does. `drive` runs it for a `def` handler, and `adrive` for the others.

    `before_end` is given the handler's error, if any, before `Scope.end` runs in a transaction of its own.
    """
    if attempt.handler.settings.batch:
        return (yield from execute_batch(attempt))
    [claim], handler, control = attempt.claims, attempt.handler, attempt.control
    task = handler.task
    logs.current.set(claim)
    if handler.settings.logs:
        attempt.keep_log()
    # A handler that takes no context and has no middleware can open nothing, so it pays for neither.
    scope = Scope(attempt) if handler.needs_context else None
    ctx = scope and (AsyncContext if task._is_async else Context)(scope)
    error: BaseException | None = None
    outcome = commit = None
    resumed = claim.extra is not None and extra.has_checkpoints(claim.extra, claim.step)
    # True outside the application's code, where an error (arguments that no longer fit, say) would only repeat.
    no_retry = False
    returned = False
    try:
        if attempt.on_start:
            attempt.on_start(attempt)
        if scope:
            yield from scope.enter_middleware(ctx)
        if ctx and resumed:
            yield from ctx._function().load()
        no_retry = True
        kwargs = task._decode_args(claim.args)
        if handler.flow and handler.flow.has_costs:
            handler.flow.costs(claim.args)  # it raises for a job that its rate could never allow
        no_retry = False
        # In this order, so that whoever aborts the attempt and then finds `called` false can rely on that.
        control.called = True
        if control.reason:
            control.called = False
            raise Aborted(control.reason)
        value = yield task._call(ctx, kwargs)
        returned = True
        if ctx and ctx._durable:
            yield from ctx._durable.returned()
        if scope and scope.sessions:
            yield from scope.check_sessions()
        no_retry = True
        if type(value) is CoroutineType:
            refuse_coroutine(task.name, value)
        stored = "null" if value is None else stored_result(value, attempt.host.max_payload, "the output", task)
        no_retry = False
        if isinstance(stored, str):
            outcome = Outcome(claim.id, claim.token, _COMPLETED, stored)
        else:
            outcome = attempt.continued(stored)
        if scope and handler.on_complete and not scope.transaction:
            yield from scope.begin(ctx, None)
    except BaseException as raised:
        error = raised
    durable = ctx._durable if ctx else None
    if durable and error is not None:
        yield from durable.raised()
    if outcome and (resumed or durable):
        outcome.has_checkpoints = True
    if claim.id in attempt.host.crashes and not (durable and durable.restarting):
        return (yield from crash(attempt, scope))
    if outcome and control.log:
        outcome.log = control.log.text(outcome.ending)
    if scope:
        scope.returned = error is None
        if outcome and scope.emissions:
            outcome.emitted = scope.emissions.close()
        commit, error = yield from scope.end_transaction(outcome, error)
        if scope.returned and isinstance(error, InvalidJob | JobNotFound):  # a refused continuation
            no_retry = True
        error = yield from scope.exit_middleware(error)
        # A handler that returned set `end` for a success, which must not be stored if anything has failed since.
        if scope.end and not commit and returned == (error is None) and not attempt.host.dry_run:
            try:
                if before_end:
                    before_end(error)
                commit, error = scope.commit_end(error), None
            except Exception as raised:
                error = raised
    control.phase = "ended"
    if commit:
        if error is not None:
            logs.logger.error("job %d had committed when its clean-up failed", claim.id, exc_info=error)
        return Result(commit=commit)
    if error is not None:
        return durable.result(error, no_retry) if durable else failure(attempt, error, no_retry=no_retry)
    assert outcome
    if scope and control.log:  # middleware may have logged since
        outcome.log = control.log.text(outcome.ending)
    return Result((outcome,))
