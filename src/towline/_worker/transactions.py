"""A handler's transactions: `ctx.prepare` and `ctx.begin`.

Neither locks the job's row as it opens. The fence comes last: if the job is no longer ours, all of it rolls back.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from towline._common.errors import Aborted, TransactionError
from towline._db.contract import Work
from towline._tasks.middleware import Hook
from towline._worker.attempt import GRACE, Attempt
from towline._worker.flavour import Entered, Steps, enter, unwind

Source = Callable[[], Any]


class OpenTransaction:
    def __init__(self, attempt: Attempt, *, final: bool) -> None:
        self.attempt = attempt
        #: Whether this is the transaction that completes the step.
        self.final = final
        self.committed = False
        self.result: Any = None
        self._is_async = attempt.handler.task._is_async
        self._source: list[Entered] = []
        self._hooks: list[Entered] = []
        self._tx: Any = None

    def open(self, ctx: object, source: Source | None, hooks: Sequence[Hook]) -> Steps[Any]:
        attempt, host = self.attempt, self.attempt.host
        self._check_order()
        attempt.transaction = self
        try:
            connection = yield from enter(
                self._source, self._manager(source or host.lender(self._is_async)), self._is_async
            )
            if connection is None:
                raise TransactionError(
                    "this handler's source gave None, and must give a connection or session; "
                    "in Django, use towline.django.atomic in place of transaction.atomic"
                )
            driver = host.store.driver
            tx = driver.async_transaction(connection) if self._is_async else driver.transaction(connection)
            self._tx = tx  # from here an abort ends the wait for SQLite's lock
            self._check_abort()
            try:
                yield tx.begin()
            except TransactionError:
                self._check_abort()
                raise
            self._check_abort()
            for hook in hooks:
                yield from enter_hook(self._hooks, attempt, hook, ctx, connection)
        except BaseException as error:
            yield from self.close(error, None)
            raise
        return connection

    def close(self, error: BaseException | None, fence: Work[Any] | None) -> Steps[BaseException | None]:
        """Commit if there is no error and the fence holds, or else roll back. Returns the error, if any."""
        attempt, lost = self.attempt, None
        error = yield from unwind(self._hooks, error)
        if error is None:
            try:
                attempt.committing = self.final
                self._check_abort()
                self.result = yield self._tx.run(fence)
                yield self._tx.commit()
                self.committed = True
            except BaseException as raised:
                error = raised
                lost = raised.reason if isinstance(raised, Aborted) else None
        if not self.committed and self._tx:
            with suppress(BaseException):  # the first error is the one to tell
                yield self._tx.rollback()
        attempt.transaction = self._tx = None
        error = yield from unwind(self._source, error)
        if lost and not self.final and not attempt.reason:
            self._tell(lost)
        return error

    def interrupt(self) -> None:
        """A thread cannot be cancelled, but it must not keep a lock on the whole store."""
        if not self._is_async and (tx := self._tx):
            tx.interrupt()

    def _tell(self, reason: Any) -> None:
        """The fence was the first to know. A handler that swallows its `Aborted` is stopped like any other."""
        attempt = self.attempt
        interrupt, attempt.interrupt = attempt.interrupt, None
        attempt.abort(reason)
        attempt.interrupt = interrupt
        if self._is_async:  # not at once, which would cancel the clean-up of one that lets it through
            import asyncio

            asyncio.get_running_loop().call_later(GRACE, lambda: attempt.interrupt and attempt.interrupt())

    def _check_abort(self) -> None:
        if reason := self.attempt.reason:
            raise Aborted(reason)

    def _check_order(self) -> None:
        attempt, name = self.attempt, "begin" if self.final else "prepare"
        self._check_abort()
        if attempt.committing or attempt.outcome or attempt.reported:
            raise TransactionError(
                f"ctx.{name}() was called after its step had ended; call it before the handler returns"
            )
        if attempt.transaction is None:
            return
        if not attempt.transaction.final:
            raise TransactionError(f"ctx.{name}() was called inside ctx.prepare(); leave that block first")
        if self.final:
            raise TransactionError("ctx.begin() was called twice; a step has one such transaction, so keep the first")
        raise TransactionError("ctx.prepare() was called after ctx.begin(); prepare first, or use the open transaction")

    def _manager(self, source: Source) -> Any:
        manager = source() if callable(source) else None
        if hasattr(manager, "__aenter__" if self._is_async else "__enter__"):
            return manager
        if hasattr(manager, "send"):
            manager.close()  # a coroutine, which would warn that it was never awaited
        kind, example = ("an async", "async_sessionmaker") if self._is_async else ("a plain", "sessionmaker")
        raise TransactionError(
            f"this handler's source must be a function that returns {kind} context manager, "
            f"such as a SQLAlchemy {example} or engine.connect, not {type(source).__name__}"
        )


def enter_hook(stack: list[Entered], attempt: Attempt, hook: Hook, *args: object) -> Steps[None]:
    value = yield from enter(stack, hook.open(*args), hook.is_async)
    attempt.values = attempt.values or {}
    if value is not None or id(hook.owner) not in attempt.values:
        attempt.values[id(hook.owner)] = value
