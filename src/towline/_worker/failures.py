"""The result of an attempt that did not return a value: it raised, or it was aborted."""

from __future__ import annotations

import traceback
from collections.abc import Coroutine, Iterator
from dataclasses import replace
from typing import Any, Final, NoReturn

from towline._common import clock
from towline._common.errors import Aborted, Cancel, ConfigError, InvalidJob, Reschedule, Throttled, TransactionError
from towline._db.runner import Steps
from towline._jobs.job_error import JobError, describe
from towline._jobs.outcome import Ending, Reason, timeout_details
from towline._jobs.policy import class_name, class_names
from towline._ops.flow import corrections
from towline._worker.attempt import Attempt, Result
from towline._worker.transactions import Scope

#: The abort reasons that a handler can bring about itself, each with what it did and what to do instead.
_SELF_INFLICTED: Final = {
    "cancelled": ("cancelled", "raise towline.Cancel"),
    "not_found": ("deleted", "raise towline.Cancel, or give the task a short keep"),
    "already_completed": ("completed", "return the result"),
}


def failure(attempt: Attempt, error: BaseException, *, no_retry: bool = False) -> Result:
    """An exception means the same inside a group. There `Cancel` wins, and a real error outranks `Reschedule`."""
    reason, leaves = attempt.control.reason, list(members(error))
    for each in () if reason else leaves:
        if isinstance(each, Aborted) and each.reason in _SELF_INFLICTED:
            return _disowned(attempt, each.reason)
    if cancel := next((each for each in leaves if isinstance(each, Cancel)), None):
        return Result(attempt.outcomes(Ending.CANCELLED, error=describe(cancel)), exception=cancel, aborted=reason)
    errors = [each for each in leaves if not isinstance(each, Reschedule)]
    if not errors and isinstance(first := leaves[0], Reschedule):
        try:
            first = next((each for each in leaves if isinstance(each, Throttled)), first)
            delay, run_at = clock.due(first.delay, first.run_at)
            closes = _closes(attempt, first, delay) if isinstance(first, Throttled) else None
        except (InvalidJob, ConfigError) as refusal:
            return failure(attempt, refusal.with_traceback(first.__traceback__), no_retry=True)
        outcomes = attempt.outcomes(Ending.RESCHEDULED, delay=delay, run_at=run_at, closes=closes)
        return Result(outcomes, exception=first, aborted=reason)
    if (counts_as_crash := attempt.handler.task._counts_as_crash) and counts_as_crash(error):
        return Result(attempt.outcomes(Ending.CRASHED, error=describe(error)), exception=error, aborted=reason)
    # An abstract class matches exceptions that do not inherit from it.
    retry = attempt.handler.settings.retry
    listed = (*retry.give_up_on, *(retry.only_on or ()))
    raised = frozenset(
        class_names(type(each), type(error))
        | {class_name(kind) for kind in listed if isinstance(each, kind) or isinstance(error, kind)}
        for each in errors
    )
    outcomes = attempt.outcomes(Ending.FATAL if no_retry else Ending.FAILED, error=describe(error), raised=raised)
    return Result(outcomes, exception=error, aborted=reason)


def crash(attempt: Attempt, scope: Scope | None) -> Steps[Result]:
    """For `Sandbox.crash`: end as if the worker had been killed just now, which loses whatever is not yet committed."""
    attempt.host.crashes.difference_update(claim.id for claim in attempt.claims)
    if scope:
        killed = Aborted("taken_by_another_worker")
        raised = (yield from scope.roll_back(killed)) if scope.transaction else None
        yield from scope.exit_middleware(raised or killed)
    attempt.control.phase = "ended"
    return Result(attempt.outcomes(Ending.CRASHED, error=JobError("WorkerLost", "the sandbox killed its worker")))


def refuse_coroutine(task: str, returned: Coroutine[Any, Any, Any]) -> NoReturn:
    returned.close()
    raise InvalidJob(
        f"{task} returned a coroutine, which nothing would run; await it in an `async def` task, "
        "and make any decorator around that task `async def` too"
    )


def aborted(attempt: Attempt, reason: Reason, late: Result | None) -> Result:
    """An aborted attempt ends by its reason, whatever its handler came back with (`late`), if it has."""
    if reason in _SELF_INFLICTED:
        return _disowned(attempt, reason, aborted=reason)
    if reason != "timeout":
        rescheduled = late and any(outcome.ending in (Ending.RESCHEDULED, Ending.PARKED) for outcome in late.outcomes)
        if attempt.handler.policy.at_most_once and attempt.control.called and not rescheduled:
            why = JobError("Aborted", f"the attempt was aborted ({reason}), and its task runs at most once")
            return Result(attempt.outcomes(Ending.FATAL, error=why), aborted=reason)
        return Result(attempt.outcomes(Ending.RELEASED), aborted=reason)
    error, raised = timeout_details(attempt.timeout or 0)
    error = replace(error, traceback=attempt.control.stack)
    for outcome in late.outcomes if late else ():
        if (
            outcome.error
            and outcome.ending is not Ending.CRASHED
            and not any(class_name(Aborted) in names for names in outcome.raised)
        ):
            error = replace(error, traceback=outcome.error.traceback)  # it shows where the handler was stuck
    return Result(attempt.outcomes(Ending.FAILED, error=error, raised=raised), exception=TimeoutError(error.message))


def clear_frames(exception: BaseException | None) -> None:
    """An exception and its frames form a cycle, which would keep a handler's variables until a garbage collection."""
    todo, seen = [exception], set()
    while todo:
        if (each := todo.pop()) is not None and id(each) not in seen:
            seen.add(id(each))
            traceback.clear_frames(each.__traceback__)
            todo += (each.__cause__, each.__context__)
            todo += each.exceptions if isinstance(each, BaseExceptionGroup) else ()


def _closes(attempt: Attempt, throttled: Throttled, delay: int) -> tuple[str, tuple[str, ...]]:
    if throttled.delay is None:  # as zero, it would call the vendor again at once, for ever
        raise InvalidJob("Throttled needs a delay, not None; choose one for when the vendor does not say how long")
    if delay >= clock.FOREVER:
        raise InvalidJob(
            "Throttled needs a finite delay; to stop a rate until further notice, override its count with 0"
        )
    task, flow = attempt.handler.task, attempt.handler.flow
    return corrections.closes((task.name, *task._aliases), flow, attempt.claims[0].args, throttled.rate)


def members(error: BaseException) -> Iterator[BaseException]:
    todo = [error]
    while todo:
        if isinstance(each := todo.pop(), BaseExceptionGroup):
            todo += reversed(each.exceptions)
        else:
            yield each


def _disowned(attempt: Attempt, reason: str, aborted: Reason | None = None) -> Result:
    """For an attempt that was told that its job had been finished or deleted.

    Usually that is so, and the store ignores this outcome. It applies only if the handler did that to its own job, in
    a transaction that then rolled back. Handing such a job back would repeat that for ever.
    """
    did, fix = _SELF_INFLICTED[reason]
    error = TransactionError(f"the handler {did} its own job, which rolled its transaction back; {fix} instead")
    return Result(attempt.outcomes(Ending.FAILED, error=describe(error)), exception=error, aborted=aborted)
