"""A handler's transaction: opened by us, used by the handler, and ended by us.

The handler must not end it. Where the library lets us, the methods that would are refused up front. Besides, we put
something in the transaction that ends with it: a setting on PostgreSQL, a savepoint elsewhere. So a transaction that
was ended in any other way, or replaced by a new one, is never taken for ours.
"""

from __future__ import annotations

import asyncio
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NoReturn
from weakref import WeakValueDictionary

from towline._common.errors import TransactionError
from towline._db.adapters import Access
from towline._db.adapters.base import BROKEN, ENDED, Adapter
from towline._db.adapters.mysql import NO_SUCH_SAVEPOINT
from towline._db.adapters.sqlite import is_busy
from towline._db.contract import NOT_WRITTEN, CheckedWrite, Mode, Statement, Work
from towline._db.pool import checkouts
from towline._db.runner import Steps, adrive, drive
from towline._db.same_database import SameDatabase

# From version 14, PostgreSQL reports each change of this setting unasked, so looking costs no round trip. It has no
# effect on a transaction under way. A savepoint would make every step a subtransaction.
_SETTING = "default_transaction_read_only"
_SAVEPOINT = "SAVEPOINT towline_step"
# Takes SQLite's write lock inside an open transaction, needs no table, and changes no data.
_TAKE_WRITE_LOCK = "PRAGMA incremental_vacuum(1)"
_BUSY_PAUSE = 0.01
_IN_FAILED_TRANSACTION = "25P02"
#: SQLAlchemy and Django say so before the database can: the name of each error's class, and a part of its message.
_BROKEN_IN_WORDS = {
    "PendingRollbackError": "",
    "InvalidRequestError": "closed transaction",
    "TransactionManagementError": "An error occurred in the current transaction",
}
#: How long an aborted handler has to stop by itself, and so to keep its connection.
_GRACE = 1.0

_REFUSED = (
    "a handler must not commit or roll back its step's transaction, or begin another: return to commit it, raise to "
    "roll it back, and use a savepoint to undo a part"
)
_INTERRUPTED = "the attempt was aborted, and its transaction was rolled back"
_SHARED = (
    "this source gave a connection on which another step or ctx.once has its transaction open, so each would commit "
    "or undo the other's writes; use a source that gives each a connection of its own, such as a sessionmaker or a pool"
)

#: The latest transaction on each of the application's connections, by the `id` of the driver's.
_latest: WeakValueDictionary[int, HandlerTransaction] = WeakValueDictionary()


class HandlerTransaction:
    """If it `is_async`, the public methods other than `interrupt` return awaitables."""

    def __init__(
        self, connection: object, same_database: SameDatabase, kill: Callable[[int], None], *, is_async: bool
    ) -> None:
        self._access = Access(connection, is_async=is_async)
        self._same_database, self._kill, self._is_async = same_database, kill, is_async
        self._kind = same_database.address.kind
        self._checkout = checkouts.get(id(connection))
        self._driver: Adapter | None = None  # set while the transaction is open
        self._doomed: str | None = None  # why it must not commit
        self._guarded: dict[str, Any] = {}
        self._timer: threading.Timer | None = None
        self._lock = threading.Lock()  # Either the handler's side ends the transaction, or `_abort` does.
        self._ending = self._aborted = False

    @property
    def is_open(self) -> bool:
        return self._driver is not None and (not self._ending or self._driver.in_transaction)

    def begin(self) -> Any:
        if self._kind != "sqlite":  # a server does its own waiting
            return self._perform(self._try_begin())
        return (adrive if self._is_async else drive)(self._begin_when_free())

    def run(self, work: Work[Any]) -> Any:
        return self._perform(self._run(work))

    def commit(self) -> Any:
        return self._perform(self._commit())

    def commit_with(self, last: CheckedWrite) -> Any:
        return self._perform(self._commit_with(last))

    def rollback(self) -> Any:
        return self._perform(self._rollback())

    def interrupt(self) -> None:
        if self._timer:
            return
        at_once = self._kind == "sqlite" and not self._is_async  # It locks the whole store, and cannot be cancelled.
        if at_once:
            self._doomed = _INTERRUPTED
        self._timer = timer = threading.Timer(0 if at_once else _GRACE, self._abort)
        timer.name, timer.daemon = "towline-interrupt", True
        timer.start()

    def _perform(self, steps: Steps[Any]) -> Any:
        # No deadline on SQLite, which has no connection to lose, and where a handler may wait long for the write lock.
        return self._access.run(self._with_deadline(steps) if self._checkout and self._kind != "sqlite" else steps)

    def _with_deadline(self, steps: Steps[Any]) -> Steps[Any]:
        assert self._checkout
        with self._checkout.connection:
            return (yield from steps)

    def _begin_when_free(self) -> Steps[None]:
        while not (yield self._perform(self._try_begin())):
            yield (asyncio.sleep if self._is_async else time.sleep)(_BUSY_PAUSE)

    def _try_begin(self) -> Steps[bool]:
        """False while another connection has SQLite's write lock."""
        try:
            yield from self._open(self._access.adapter)
            if not self._doomed:
                return True
        except Exception as error:
            if not self._doomed:  # After an interrupt, the error is our own doing.
                if is_busy(error):
                    return False
                with suppress(Exception):
                    yield from self._rollback()
                raise
        yield from self._rollback()
        raise TransactionError(self._doomed)

    def _open(self, adapter: Adapter) -> Steps[None]:
        if not self._checkout:
            self._same_database.check(adapter)
        adapter.enter()
        driver = adapter.driver
        if not (self._checkout or adapter.nested):
            if (other := _latest.get(id(driver.connection))) and other is not self and other.is_open:
                raise TransactionError(_SHARED)
            _latest[id(driver.connection)] = self
        self._driver = driver
        if self._kind == "sqlite":
            yield adapter.begin(_TAKE_WRITE_LOCK if driver.in_transaction else "BEGIN IMMEDIATE", _SAVEPOINT)
        else:
            begin = ["START TRANSACTION"] if adapter.autocommits and not driver.in_transaction else []
            yield adapter.begin(*begin, f"SET LOCAL {_SETTING} = on" if self._kind == "postgres" else _SAVEPOINT)
        if not self._checkout:
            yield adapter.run(self._same_database.verify(adapter))
        if adapter.ending_methods:
            self._guarded = getattr(adapter.exposed, "__dict__", {})
            self._guarded.update(dict.fromkeys(adapter.ending_methods, self._refuse))

    def _run(self, work: Work[Any]) -> Steps[Any]:
        yield from self._check(to_commit=False)
        try:
            return (yield self._access.adapter.run(work(Mode.HANDLER_TX)))
        except Exception as error:
            # asyncpg cannot tell of a failure inside a savepoint, so our own statement is the first to meet it.
            if _sqlstate(error) == _IN_FAILED_TRANSACTION:
                raise TransactionError(BROKEN) from error
            raise

    def _commit(self) -> Steps[None]:
        try:
            self._start_ending()
            yield from self._check(to_commit=True)
            self._unguard()
            yield self._access.adapter.commit()
        except Exception:
            with suppress(Exception):
                yield from self._rollback()
            raise
        self._driver = None

    def _commit_with(self, last: CheckedWrite) -> Steps[bool]:
        adapter = self._access.adapter
        yield from self._check(to_commit=False)
        if not adapter.can_commit_in_sql:
            return False
        self._start_ending()
        if self._doomed:  # by an interrupt since the check
            raise TransactionError(self._doomed)
        self._unguard()
        try:
            # The savepoint keeps the handler's writes if the check fails. With no write after it, it costs no XID.
            yield adapter.commit_after(f"{last.write}; {_SAVEPOINT}; {last.check}")
        except Exception as error:
            if _sqlstate(error) == _IN_FAILED_TRANSACTION:
                raise TransactionError(BROKEN) from error
            if _sqlstate(error) != NOT_WRITTEN:
                raise
            yield adapter.execute(Statement(f"ROLLBACK TO {_SAVEPOINT}"))
            return False
        self._driver = None
        return True

    def _rollback(self) -> Steps[None]:
        self._start_ending()
        driver, self._driver = self._driver, None
        if driver:
            self._unguard()
            if self._aborted and self._kind == "sqlite":  # Undo `disconnect`: it may be the application's connection.
                with suppress(Exception):
                    driver.execute(Statement("PRAGMA query_only = OFF"))
            yield self._access.adapter.rollback()

    def _start_ending(self) -> None:
        with self._lock:
            self._ending = True
        if self._timer:
            self._timer.cancel()

    def _abort(self) -> None:
        """Take the connection from a handler that has not stopped. It runs in a thread of its own."""
        with self._lock, suppress(Exception):  # The connection may be closed already, or be for its own thread only.
            driver = self._driver
            if self._ending or not driver or self._access.adapter.nested:
                return
            self._doomed, self._aborted = _INTERRUPTED, True
            if self._checkout:
                self._checkout.evict()
            session_id = driver.session_to_kill()
            if session_id and not (self._checkout or self._same_database.is_our_server(driver)):
                session_id = None  # On our server, that id could be another session's.
            driver.disconnect()
            if session_id:
                self._kill(session_id)

    def _check(self, *, to_commit: bool) -> Steps[None]:
        """Make sure that the transaction is still ours and sound, with all of the handler's writes in it."""
        if self._doomed or not self._driver:
            raise TransactionError(self._doomed or "the step's transaction is not open")
        adapter = self._access.adapter
        try:
            adapter.check()
            if self._kind == "postgres":
                yield from _check_setting(adapter, self._driver, to_commit)
            else:
                yield from _check_savepoint(adapter, self._driver, to_commit)
        except TransactionError as error:
            self._doomed = str(error)
            raise
        adapter.flush()

    def _unguard(self) -> None:
        for name in self._access.adapter.ending_methods:
            self._guarded.pop(name, None)
        self._guarded = {}

    def _refuse(self, *args: object, **kwargs: object) -> NoReturn:
        self._doomed = _REFUSED  # A handler that swallows this must not commit what it meant to undo.
        raise TransactionError(_REFUSED)


def is_taken(driver: Adapter) -> bool:
    """Whether a transaction that we will end may be open on this connection."""
    latest = _latest.get(id(driver.connection))
    return id(driver.given) in checkouts or id(driver.exposed) in checkouts or bool(latest and latest.is_open)


def follows_a_failure(error: object) -> bool:
    """Whether this error says only that an earlier one has broken the transaction."""
    if not isinstance(error, Exception):
        return False
    words = _BROKEN_IN_WORDS.get(type(error).__name__)
    return _sqlstate(error) == _IN_FAILED_TRANSACTION or (words is not None and words in str(error))


def _sqlstate(error: Exception) -> str | None:
    """SQLAlchemy and Django raise errors of their own from the driver's. psycopg2 calls it `pgcode`."""
    codes = (getattr(each, name, None) for each in (error, error.__cause__) for name in ("sqlstate", "pgcode"))
    return next(filter(None, codes), None)


def _lacks_savepoint(error: Exception) -> bool:
    """MySQL says so by a code, in any language, and SQLite only in words."""
    return NO_SUCH_SAVEPOINT in (error.__cause__ or error).args or "no such savepoint" in str(error)


def _check_setting(adapter: Adapter, driver: Adapter, to_commit: bool) -> Steps[None]:
    if not driver.in_transaction:
        raise TransactionError(ENDED)
    failed = adapter.failed
    if failed:
        raise TransactionError(BROKEN)
    if driver.reported(_SETTING) != "on" or (to_commit and failed is None):
        try:
            [(value,)] = yield adapter.execute(Statement(f"SELECT current_setting('{_SETTING}')"))
        except Exception as error:
            if _sqlstate(error) != _IN_FAILED_TRANSACTION:
                raise  # such as a lost connection, which is not the handler's doing
            raise TransactionError(BROKEN) from error
        if value != "on":
            raise TransactionError(ENDED)


def _check_savepoint(adapter: Adapter, driver: Adapter, to_commit: bool) -> Steps[None]:
    if driver.closed:
        raise TransactionError(ENDED)
    try:
        yield adapter.execute(Statement(f"RELEASE {_SAVEPOINT}"))
    except Exception as error:
        if not _lacks_savepoint(error):
            raise
        raise TransactionError(ENDED) from error
    if not to_commit:
        yield adapter.execute(Statement(_SAVEPOINT))
