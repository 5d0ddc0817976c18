"""One call of a batch's handler, from its members' arguments to its result."""

from __future__ import annotations

from collections.abc import Sequence
from types import CoroutineType
from typing import Any, cast

from towline._common.errors import Aborted, InvalidJob, JobNotFound, TransactionError
from towline._common.text import brief, plural
from towline._db.runner import Steps
from towline._db.transaction import follows_a_failure
from towline._jobs.outcome import Ending, Outcome
from towline._jobs.row import Claim
from towline._tasks.batch import BatchTask
from towline._tasks.flow import ITEM
from towline._tasks.task import stored_result
from towline._worker import logs
from towline._worker.attempt import Attempt, Result
from towline._worker.batches.context import AsyncBatchContext, BatchContext
from towline._worker.batches.scope import BatchScope
from towline._worker.failures import crash, failure, refuse_coroutine
from towline._worker.transactions import returned_inside_prepare


def execute_batch(attempt: Attempt) -> Steps[Result]:
    """Never raises. A member with no outcome in the result has committed if the result has, or else must run again."""
    logs.current.set(attempt.claims[0])
    if attempt.handler.settings.logs:
        attempt.keep_log()
    call = _Call(attempt)
    try:
        if attempt.on_start:
            attempt.on_start(attempt)
        result = (yield from call.run()) if call.decode() else Result()
    except BaseException as error:  # as when the call is cancelled between two of its stages
        result = failure(call.attempt, error)
    attempt.control.phase = "ended"
    result.outcomes += tuple(call.own.values())
    result.exceptions = call.exceptions
    result.exception = result.exception or next(iter(call.exceptions.values()), None)
    return result


class _Call:
    def __init__(self, attempt: Attempt) -> None:
        #: Once the items are decoded, it has only the members that the handler is given.
        self.attempt = attempt
        #: The outcomes that are one member's own, whatever becomes of the others, and the exceptions behind them.
        self.own: dict[int, Outcome] = {}
        self.exceptions: dict[int, BaseException] = {}
        self._task = cast("BatchTask[..., Any]", attempt.handler.task)
        self._items: list[Any] = []

    def decode(self) -> bool:
        """A member whose item does not fit dies, and the handler never sees it. False if none is left."""
        decode, flow, fit = self._task._decode_args, self.attempt.handler.flow, []
        for claim in self.attempt.claims:
            try:
                item = decode(claim.args)[ITEM]
                if flow and flow.has_costs:
                    flow.costs(claim.args)  # it raises for an item that its rate could never allow
            except Exception as error:
                self._fail(claim, error, no_retry=True)
            else:
                fit.append(claim)
                self._items.append(item)
        self.attempt = self.attempt.only(*fit)
        return bool(fit)

    def run(self) -> Steps[Result]:
        attempt, control, scope = self.attempt, self.attempt.control, BatchScope(self.attempt)
        ctx = (AsyncBatchContext if self._task._is_async else BatchContext)(scope)
        error: BaseException | None = None
        commit, no_retry = None, False
        succeeded: list[Outcome] = []
        try:
            yield from scope.enter_middleware(ctx)
            control.called = True
            scope.check_abort()
            value = yield self._task._call_with(ctx, self._items)
            if scope.lost:  # the handler went on after its `prepare` was rolled back
                raise Aborted("taken_by_another_worker")
            yield from scope.check_sessions()
            no_retry = True
            succeeded = self._successes(self._one_for_each(value), in_transaction=bool(scope.transaction))
            no_retry = False
            if scope.transaction and not scope.transaction.final:
                raise returned_inside_prepare()
            if scope.transaction and len(succeeded) < len(attempt.claims):
                # Some of its writes may be for the items that failed, so none can stand.
                succeeded, cause = [], next(self.exceptions[c.id] for c in attempt.claims if c.id in self.exceptions)
                error = yield from scope.roll_back(cause)
            elif succeeded and attempt.handler.on_complete and not scope.transaction:
                yield from scope.begin(ctx, None)
        except BaseException as raised:
            error = raised
        if attempt.host.crashes and not attempt.host.crashes.isdisjoint(claim.id for claim in attempt.claims):
            for claim in attempt.claims:
                self.own.pop(claim.id, None)
                self.exceptions.pop(claim.id, None)
            return (yield from crash(attempt, scope))
        if scope.transaction and error is not None:
            error = (yield from scope.roll_back(error)) or error
        elif scope.transaction:
            commit, error = yield from scope.commit(self._without_outcomes(), succeeded)
            no_retry = isinstance(error, InvalidJob | JobNotFound)  # a refused continuation
        error = yield from scope.exit_middleware(error)
        if commit:
            if error is not None:
                logs.logger.error("a batch of %s had committed when its clean-up failed", ctx.task, exc_info=error)
            return Result(commit=commit)
        if error is None:
            self.own |= {outcome.job_id: outcome for outcome in succeeded}
        elif scope.lost:
            self._fail_lost(scope.lost)
        elif rest := self._without_outcomes():
            return failure(attempt.only(*rest), error, no_retry=no_retry)
        return Result()

    def _without_outcomes(self) -> Sequence[Claim]:
        return [claim for claim in self.attempt.claims if claim.id not in self.own] if self.own else self.attempt.claims

    def _one_for_each(self, value: object) -> Sequence[object]:
        count, name = len(self.attempt.claims), self._task.name
        if value is None:
            return [None] * count
        if type(value) is CoroutineType:
            refuse_coroutine(name, value)
        if not isinstance(value, list | tuple) or len(value) != count:
            got = plural(len(value), "result") if isinstance(value, list | tuple) else brief(value)
            raise InvalidJob(
                f"{name} was given {plural(count, 'item')} and returned {got}; "
                "return a list with one result for each item, in the same order, or None"
            )
        return value

    def _successes(self, results: Sequence[object], *, in_transaction: bool) -> list[Outcome]:
        """The outcomes of the members that succeeded. The others' go in `own`."""
        attempt, succeeded = self.attempt, []
        log = attempt.control.log.text(Ending.COMPLETED) if attempt.control.log else None
        has_cause = in_transaction and any(isinstance(it, Exception) and not follows_a_failure(it) for it in results)
        for claim, value in zip(attempt.claims, results, strict=True):
            if isinstance(value, BaseException):
                if not (has_cause and follows_a_failure(value)):  # or it gets no outcome, and so runs again
                    self._fail(claim, value)
                continue
            try:
                stored = stored_result(value, attempt.host.max_payload, "the output", self._task)
            except Exception as error:
                self._fail(claim, error, no_retry=True)
                continue
            if isinstance(stored, str):
                outcome = Outcome(claim.id, claim.token, Ending.COMPLETED, stored, log=log)
            else:
                outcome = attempt.only(claim).continued(stored)
            outcome.own = True
            succeeded.append(outcome)
        return succeeded

    def _fail_lost(self, ids: set[int]) -> None:
        """End the members that a token check missed, so that the next call is without them.

        The store ignores the outcome of one that is no longer ours. The error is for one that the handler itself had
        finished or deleted in its transaction, and that the rollback has given back to us.
        """
        error = TransactionError(
            "the handler finished or deleted a job of its own batch, which rolled its transaction back; "
            "return that item's result, or towline.Cancel(), instead"
        )
        for claim in self.attempt.claims:
            if claim.id in ids:
                self._fail(claim, error)

    def _fail(self, claim: Claim, error: BaseException, *, no_retry: bool = False) -> None:
        result = failure(self.attempt.only(claim), error, no_retry=no_retry)
        [outcome], self.exceptions[claim.id] = result.outcomes, result.exception or error
        outcome.own, self.own[claim.id] = True, outcome
