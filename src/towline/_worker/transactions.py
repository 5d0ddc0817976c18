"""What a running handler has open: its middleware, and the transaction of `ctx.prepare` or `ctx.begin`.

Neither transaction locks the job as it opens. Its last statement checks the claim's token, and if the job is no longer
ours, all of it rolls back. Each method yields the result of every call that an `async def` handler must await.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, Final, NamedTuple

from towline._client.dry_run import RolledBack
from towline._common.errors import Aborted, Contended, Parked, TransactionError
from towline._db import uncommitted
from towline._db.contract import CheckedWrite, Mode, Op, Unavailable, Work
from towline._db.runner import Steps
from towline._jobs.outcome import Ending, Outcome
from towline._jobs.row import Row
from towline._notify.contract import Wake
from towline._ops import settle
from towline._ops.transactions import LockedJobs, change_jobs
from towline._tasks.middleware import Hook
from towline._worker.attempt import Attempt, Commit
from towline._worker.emissions import Emissions

Source = Callable[[], Any]

#: An `async def` handler that catches `Aborted` and goes on is cancelled after this many seconds.
_CANCEL_AFTER: Final = 1.0
_RETRY_END_EVERY: Final = 0.2
_SESSIONS_WATCHED: Final = 8


class _Entered(NamedTuple):
    manager: Any
    is_async: bool


class _Transaction:
    def __init__(self, *, final: bool) -> None:
        #: Whether it is the one that completes the step.
        self.final = final
        self.source: list[_Entered] = []
        self.hooks: list[_Entered] = []
        #: The driver's transaction, blocking or awaiting, once the source has given a connection.
        self.driver: Any = None
        self.unwatch: Callable[[], None] = lambda: None


class Scope:
    """Only the handler's own thread or task uses it."""

    def __init__(self, attempt: Attempt) -> None:
        self.attempt = attempt
        #: What each middleware's hook yielded, by the middleware's id.
        self.values: dict[int, Any] = {}
        self.transaction: _Transaction | None = None
        #: What `ctx.begin()` gave, once it has been called.
        self.connection: Any = None
        #: A `def` handler sets this just before it returns or raises, to make its job's transition itself and so commit
        #: other jobs and records with it.
        self.end: Callable[[LockedJobs, Row], Op[None]] | None = None
        #: Whether a durable function is unwinding in order to park. It may commit nothing more.
        self.parking = False
        #: Whether the handler has returned, and what it has emitted, if anything.
        self.returned = False
        self.emissions: Emissions | None = None
        #: For the scope of a `ctx.once`: whether that call has ended.
        self.over = False
        #: The latest sessions that sources gave. One that is closed takes more writes, and drops them in silence.
        self.sessions: list[Any] = []
        self._is_async = attempt.handler.task._is_async
        self._middleware: list[_Entered] = []

    @property
    def in_transaction(self) -> bool:
        """False in a callback that follows the commit, such as Django's `on_commit`."""
        return bool(self.transaction and self.transaction.driver and self.transaction.driver.is_open)

    def check_abort(self) -> None:
        if reason := self.attempt.control.reason:
            raise Aborted(reason)
        if self.parking:
            raise Parked

    def enter_middleware(self, ctx: object) -> Steps[None]:
        return self._enter_hooks(self._middleware, self.attempt.handler.around, ctx)

    def exit_middleware(self, error: BaseException | None) -> Steps[BaseException | None]:
        return _exit(self._middleware, error)

    def begin(self, ctx: object, source: Source | None, *, final: bool = True) -> Steps[Any]:
        """Open a transaction, and return the connection that the handler writes through."""
        attempt, handler = self.attempt, self.attempt.handler
        self._check_order(final)
        transaction = self.transaction = _Transaction(final=final)
        try:
            manager = self._open_source(source or attempt.host.default_source(self._is_async))
            connection = yield from _enter(transaction.source, manager, self._is_async)
            if connection is None:
                raise TransactionError(
                    "this handler's source gave None, and must give a connection or session; "
                    "in Django, use towline.django.atomic in place of transaction.atomic"
                )
            yield from self._send_begin(transaction, connection)
            if not final and hasattr(connection, "expunge"):
                self.sessions[:] = *self.sessions[1 - _SESSIONS_WATCHED :], connection
            hooks = handler.on_complete if final else handler.on_prepare
            yield from self._enter_hooks(transaction.hooks, hooks, ctx, connection)
        except BaseException as error:
            yield from self._close(error, None)
            raise
        self.connection = connection if final else None
        return connection

    def end_prepare(self, error: BaseException | None, last: Work[Any] | None = None) -> Steps[None]:
        """Leave the block of `ctx.prepare`, which raised `error` if that is not None.

        `last` takes the place of the token check, and must make that itself.
        """
        control, [claim] = self.attempt.control, self.attempt.claims
        if not self.transaction:  # the handler returned inside the block, and the step has been rolled back
            return
        last = last or change_jobs(self.attempt.host.store, settle.hold, claim)
        committed, raised = yield from self._close(error, last)
        if error is None and isinstance(raised, Aborted) and not (committed or control.reason):
            # The token check found that the job is no longer ours. Abort the attempt, in case the handler catches
            # `Aborted`, but leave one that lets it through the time to clean up.
            control.abort(raised.reason, interrupt=False)  # type: ignore[arg-type]
            if self._is_async:
                import asyncio

                asyncio.get_running_loop().call_later(_CANCEL_AFTER, lambda: control.interrupt and control.interrupt())
        if raised is not None:
            raise raised

    def end_transaction(
        self, outcome: Outcome | None, error: BaseException | None
    ) -> Steps[tuple[Commit | None, BaseException | None]]:
        """Once the handler has ended: commit its transaction, if it has one, together with `outcome`."""
        if not self.transaction:
            return None, error
        if error is None and not self.transaction.final:
            error = returned_inside_prepare()
        store, [claim] = self.attempt.host.store, self.attempt.claims
        work = change_jobs(store, settle.commit_step, claim, outcome) if outcome else None
        if outcome and self.end:
            work = change_jobs(store, settle.commit_own_end, claim, self.end, outcome.log, outcome.emitted)
        shortcut = settle.checked_completion(store, claim, outcome) if outcome and not self.end else None
        committed, error = yield from self._close(error, work, shortcut)
        if not committed:
            return None, error
        if committed is shortcut:
            return Commit(None, Wake.NONE), error
        plain, jobs = committed
        if plain:
            return Commit(None, Wake.WORK if jobs.has_blocker_results else Wake.NONE), error
        return Commit(list(jobs.events()), jobs.wake_up()), error

    def roll_back(self, cause: BaseException) -> Steps[BaseException | None]:
        """Hooks and the source are told the cause. Returns any other error that they raise."""
        _, error = yield from self._close(cause, None)
        return None if error is cause else error

    def check_sessions(self) -> Steps[None]:
        """The handler has returned. Raise if it left writes in a session that nothing will commit."""
        if self.attempt.handler.has_middleware:  # one of which may yet commit them
            return
        if session := (yield from uncommitted.find(self.sessions, is_async=self._is_async)):
            yield session.rollback()  # or it would keep its locks
            raise TransactionError(
                "the handler wrote to a session of ctx.prepare() or ctx.once after its transaction had ended, so "
                "nothing would commit that; write inside the block, or to a new session from ctx.begin()"
            )

    def commit_end(self, error: BaseException | None) -> Commit:
        """Run `end` in a transaction of its own, for as long as the store is down. Raises if the job is not ours."""
        attempt, [claim], log = self.attempt, self.attempt.claims, self.attempt.control.log
        assert self.end
        text = log.text(Ending.FAILED if error else Ending.COMPLETED) if log else None
        emitted = self.emissions.close() if self.emissions and not error else ()
        work = change_jobs(attempt.host.store, settle.commit_own_end, claim, self.end, text, emitted)
        attempt.control.start_commit()
        while True:
            if reason := attempt.control.reason:  # not `check_abort`: an error that replaced `Parked` is stored too
                raise Aborted(reason)
            try:
                _, jobs = attempt.host.backend.pool.run(work)
            except (Unavailable, Contended):
                time.sleep(_RETRY_END_EVERY)
            else:
                events = list(jobs.events())
                if error is not None and not attempt.host.in_child:  # an exception cannot be sent to the worker
                    events = [
                        replace(it, exception=error) if it.error and it.job_id == claim.id else it for it in events
                    ]
                return Commit(events, jobs.wake_up(), failed=error is not None)

    def _send_begin(self, transaction: _Transaction, connection: object) -> Steps[None]:
        driver, control = self.attempt.host.store.driver, self.attempt.control
        opened = transaction.driver = driver.transaction(connection, is_async=self._is_async)
        # A handler may ignore an abort, but must not keep its connection and its locks.
        transaction.unwatch = control.watch(lambda: None if control.phase == "committing" else opened.interrupt())
        self.check_abort()
        try:
            yield transaction.driver.begin()
        except TransactionError:
            self.check_abort()
            raise
        self.check_abort()

    def _close(
        self, error: BaseException | None, last: Work[Any] | None, shortcut: CheckedWrite | None = None
    ) -> Steps[tuple[Any, BaseException | None]]:
        """Run `last` and commit, or roll back if anything failed. Returns its result if it committed, and any error.

        A `shortcut` does the work of `last` and travels with the COMMIT. If that succeeds, it is itself the result.
        """
        transaction, committed = self.transaction, None
        assert transaction
        if type(error) is TypeError and self.connection is not None:
            _explain_with(error, self.connection)
        error = yield from _exit(transaction.hooks, error)
        if error is None:
            try:
                if transaction.final:
                    self.attempt.control.start_commit()
                self.check_abort()
                if self.attempt.host.dry_run:
                    yield transaction.driver.run(_nothing)  # this flushes an ORM's writes, which may fail
                    raise RolledBack
                if shortcut and (yield transaction.driver.commit_with(shortcut)):
                    committed = shortcut
                else:
                    result = yield transaction.driver.run(last)
                    yield transaction.driver.commit()
                    committed = result
            except BaseException as raised:
                error = raised
        if not committed and transaction.driver:
            with suppress(BaseException):  # the first error is the one to report
                yield transaction.driver.rollback()
        transaction.unwatch()
        self.transaction = None
        error = yield from _exit(transaction.source, error)
        return committed, None if isinstance(error, RolledBack) else error

    def _enter_hooks(self, stack: list[_Entered], hooks: Sequence[Hook], *args: object) -> Steps[None]:
        for hook in hooks:
            value = yield from _enter(stack, hook.open(*args), hook.is_async)
            if value is not None or id(hook.owner) not in self.values:
                self.values[id(hook.owner)] = value

    def _check_order(self, final: bool) -> None:
        self.check_abort()
        call = "ctx.begin()" if final else "ctx.prepare()"
        if self.attempt.control.phase != "running":
            raise TransactionError(f"{call} was called after its step had ended; call it before the handler returns")
        if self.transaction is None:
            return
        if not self.transaction.final:
            raise TransactionError(f"{call} was called inside ctx.prepare(); leave that block first")
        if final:
            raise TransactionError("ctx.begin() was called twice; a step has one such transaction, so keep the first")
        raise TransactionError("ctx.prepare() was called after ctx.begin(); prepare first, or use the open transaction")

    def _open_source(self, source: Source) -> Any:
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


def returned_inside_prepare(who: str = "the handler") -> TransactionError:
    return TransactionError(f"{who} returned inside ctx.prepare(); use it in a `with` block")


def _explain_with(error: TypeError, connection: object) -> None:
    """Add the cure, if this is Python's refusal of `with ctx.begin():`."""
    said = error.args[0] if error.args and type(error.args[0]) is str else ""  # `str(error)` could raise
    if f"{type(connection).__name__}' object does not support the" in said and "context manager" in said:
        error.args = (f"{said}; ctx.begin() is a plain call, so leave out `with`. It commits as the function returns",)


def _nothing(mode: Mode) -> Op[None]:
    yield from ()


def _enter(stack: list[_Entered], manager: Any, is_async: bool) -> Steps[Any]:
    value = (yield manager.__aenter__()) if is_async else manager.__enter__()
    stack.append(_Entered(manager, is_async))
    return value


def _exit(stack: list[_Entered], error: BaseException | None) -> Steps[BaseException | None]:
    """Leave each context manager, innermost first. One may replace the error, but none can suppress it."""
    while stack:
        manager, is_async = stack.pop()
        details = (type(error), error, error.__traceback__) if error is not None else (None, None, None)
        try:
            (yield manager.__aexit__(*details)) if is_async else manager.__exit__(*details)
        except BaseException as raised:
            error = raised
    return error
