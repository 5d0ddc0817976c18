"""Running one attempt, from its arguments to its outcome. This is the same in a task, a thread or a child process."""

from __future__ import annotations

from types import CoroutineType

from towline._client import arguments
from towline._common import clock
from towline._common.errors import Aborted, Cancel, Fatal, InvalidJob, JobNotFound, Reschedule, TransactionError
from towline._jobs.job_error import describe
from towline._jobs.outcome import Ending, Outcome
from towline._notify.contract import Wake
from towline._ops import settle
from towline._ops.transactions import change_jobs
from towline._tasks.step import Step
from towline._worker import logs
from towline._worker.attempt import Attempt, Receipt
from towline._worker.context import AsyncContext, Context
from towline._worker.flavour import Entered, Steps, unwind
from towline._worker.transactions import enter_hook

_COMPLETED = Ending.COMPLETED

#: The abort reasons that a handler can bring about itself, each with what it did and what to do instead.
_OWN_DOING = {
    "cancelled": ("cancelled", "raise towline.Cancel"),
    "not_found": ("deleted", "raise towline.Cancel, or give the task a short keep"),
    "already_completed": ("completed", "return the result"),
}


def execute(attempt: Attempt) -> Steps[None]:
    """Leaves an `outcome` or a `receipt` on the attempt, whatever the handler does."""
    logs.current.set(attempt.claim)
    claim, handler, host = attempt.claim, attempt.handler, attempt.host
    task = handler.task
    ctx = AsyncContext(attempt) if task._is_async else Context(attempt)
    hooks: list[Entered] = []
    error: BaseException | None = None
    outcome = None
    # An error of ours, such as arguments that no longer fit, would only repeat on a retry.
    hopeless = False
    try:
        if host.on_start:
            host.on_start(attempt)
        for hook in handler.around:
            yield from enter_hook(hooks, attempt, hook, ctx)
        hopeless = True
        kwargs = task._decode_args(claim.args)
        hopeless = False
        value = yield task._call(ctx, kwargs)
        hopeless = True
        if type(value) is CoroutineType:
            value.close()
            raise InvalidJob(
                f"{task.name} returned a coroutine, which nothing would run; await it in an `async def` task, "
                "and make any decorator around that task `async def` too"
            )
        stored = arguments.result(value, host.max_payload, "the output", task)
        hopeless = False
        if isinstance(stored, Step):
            outcome = Outcome(claim.id, claim.token, Ending.CONTINUED, step=stored)
        else:
            outcome = Outcome(claim.id, claim.token, _COMPLETED, stored)
        if handler.on_complete and not attempt.transaction:
            yield from ctx._begin(None)
    except BaseException as raised:
        error = raised
    if attempt.transaction:
        failed = error is not None
        error = yield from _end_transaction(attempt, outcome, error)
        hopeless = hopeless or (not failed and isinstance(error, InvalidJob | JobNotFound))
    if hooks:
        error = yield from unwind(hooks, error)
    if error is None:
        attempt.outcome = outcome
    elif attempt.receipt:
        logs.logger.error("job %d had committed when its clean-up failed", claim.id, exc_info=error)
    elif attempt.reason or not (isinstance(error, Aborted) and disown(attempt, error.reason)):
        attempt.outcome, attempt.exception = _failure(attempt, error, hopeless=hopeless), error


def disown(attempt: Attempt, reason: str) -> bool:
    """End an attempt that was told its job had been finished or deleted. False for any other reason.

    Usually that is so, and the store ignores this outcome. It applies only if the handler did it to its own job, in
    a transaction that then rolled back. Handing such a job back would repeat that for ever.
    """
    if reason not in _OWN_DOING:
        return False
    claim, retry, (did, fix) = attempt.claim, attempt.handler.settings.retry, _OWN_DOING[reason]
    error = TransactionError(f"the handler {did} its own job, which rolled its transaction back; {fix} instead")
    attempt.outcome = Outcome(claim.id, claim.token, Ending.DISOWNED, error=describe(error), retry=retry)
    attempt.exception = error
    return True


def _end_transaction(
    attempt: Attempt, outcome: Outcome | None, error: BaseException | None
) -> Steps[BaseException | None]:
    transaction, host = attempt.transaction, attempt.host
    assert transaction
    if error is None and not transaction.final:
        error = TransactionError("the handler returned inside ctx.prepare(); use it in a `with` block")
    fence = change_jobs(host.store, settle.commit_step, attempt.claim, outcome) if outcome else None
    error = yield from transaction.close(error, fence)
    if transaction.committed:
        plain, changes = transaction.result
        if plain:
            attempt.receipt = Receipt(None, Wake.WORK if changes.has_blocker_results else Wake.NONE)
        else:
            attempt.receipt = Receipt(list(changes.events()), changes.wake_up())
    return error


def _failure(attempt: Attempt, error: BaseException, *, hopeless: bool) -> Outcome:
    claim, retry = attempt.claim, attempt.handler.settings.retry
    if isinstance(error, Reschedule):
        try:
            delay, run_at = clock.due(error.delay, error.run_at)
            return Outcome(claim.id, claim.token, Ending.RESCHEDULED, delay=delay, run_at=run_at)
        except InvalidJob as refusal:
            error, hopeless = refusal.with_traceback(error.__traceback__), True
    if isinstance(error, Cancel):
        ending = Ending.CANCELLED
    elif hopeless or isinstance(error, (Fatal, *retry.give_up_on)):
        ending = Ending.FATAL
    else:
        ending = Ending.FAILED
    return Outcome(claim.id, claim.token, ending, error=describe(error), retry=retry)
