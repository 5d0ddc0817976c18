"""A handler's transaction: opened by us, used by the handler, and ended by us.

The handler must not end it. Where the library lets us, `commit` and `rollback` are refused up front. Besides, the
transaction carries a mark that dies with it, so one that was ended any other way, or replaced, is never taken for ours.
"""

from __future__ import annotations

import asyncio
import threading
import time
from contextlib import suppress
from typing import Any, NoReturn, TypeVar

from towline._common.errors import TransactionError
from towline._db.adapters.base import BROKEN, ENDED, Adapter, Bridge
from towline._db.adapters.sqlite3 import is_busy, lock_out
from towline._db.address import Address
from towline._db.borrowed import check_database
from towline._db.contract import Mode, Op, Statement, Work
from towline._db.runner import adrive, drive

T = TypeVar("T")

# PostgreSQL's mark. The server reports each change of this setting unasked, so looking costs no round trip, and it has
# no effect on a transaction under way. A savepoint would make every step a subtransaction.
_SETTING = "default_transaction_read_only"
_SAVEPOINT = "SAVEPOINT towline_step"
# Takes SQLite's write lock inside an open transaction, needs no table, and changes no data.
_TAKE_WRITE_LOCK = "PRAGMA incremental_vacuum(1)"
_BUSY_PAUSE = 0.01
_IN_FAILED_TRANSACTION = "25P02"

_REFUSED = (
    "a handler must not commit or roll back its step's transaction: return to commit it, raise to roll it back, "
    "and use a savepoint to undo a part"
)
_INTERRUPTED = "the attempt was aborted, and its transaction was rolled back"


class _Steps:
    """The logic, once. Each method yields what the handle's methods return, and is sent the (awaited) result."""

    def __init__(self, handle: Adapter, address: Address) -> None:
        check_database(handle, address)
        self.handle = handle
        self.open = False
        self.doomed: str | None = None  # why it must not commit
        self._marked = False
        self._guarded: dict[str, Any] = {}

    def begin(self) -> Op[None]:
        handle = self.handle
        self.open = True
        handle.enter()
        if handle.kind == "sqlite":
            yield handle.begin(_TAKE_WRITE_LOCK if handle.in_transaction else "BEGIN IMMEDIATE", _SAVEPOINT)
        else:
            begin = ["BEGIN"] if handle.autocommits and not handle.in_transaction else []
            yield handle.begin(*begin, f"SET LOCAL {_SETTING} = on" if handle.kind == "postgres" else _SAVEPOINT)
            self._marked = handle.reported(_SETTING) == "on"
        self._guard()

    def ready(self, *, to_commit: bool = False) -> Op[None]:
        """Make sure that the transaction is still ours and sound, with all of the handler's writes in it."""
        handle = self.handle
        if self.doomed or not self.open:
            raise TransactionError(self.doomed or "the step's transaction is not open")
        try:
            handle.check()
            if handle.kind == "postgres":
                yield from self._check_setting(to_commit)
            else:
                yield from self._check_savepoint(to_commit)
        except TransactionError as error:
            self.doomed = str(error)
            raise
        handle.flush()

    def run(self, work: Work[T]) -> Op[T]:
        try:
            return (yield from work(Mode.HANDLER_TX))
        except Exception as error:
            # asyncpg cannot tell of a failure inside a savepoint, so our own statement is the first to meet it.
            if getattr(getattr(error, "orig", error), "sqlstate", None) == _IN_FAILED_TRANSACTION:
                raise TransactionError(BROKEN) from error
            raise

    def commit(self) -> Op[None]:
        try:
            yield from self.ready(to_commit=True)
            self._unguard()
            yield self.handle.commit()
        except Exception:
            with suppress(Exception):
                yield from self.rollback()
            raise
        self.open = False

    def rollback(self) -> Op[None]:
        if self.open:
            self.open = False
            self._unguard()
            yield self.handle.rollback()

    def _check_setting(self, to_commit: bool) -> Op[None]:
        handle = self.handle
        if not handle.in_transaction:
            raise TransactionError(ENDED)
        if handle.failed:
            raise TransactionError(BROKEN)
        intact = self._marked and handle.reported(_SETTING) == "on"
        if not intact or (to_commit and handle.failed is None):
            try:
                yield handle.execute(Statement("SELECT 1"))
            except Exception as error:
                raise TransactionError(BROKEN) from error
            if self._marked and not intact:
                raise TransactionError(ENDED)

    def _check_savepoint(self, to_commit: bool) -> Op[None]:
        try:
            yield self.handle.execute(Statement(f"RELEASE {_SAVEPOINT}"))
        except Exception as error:
            raise TransactionError(ENDED) from error
        if not to_commit:
            yield self.handle.execute(Statement(_SAVEPOINT))

    def _guard(self) -> None:
        self._guarded = getattr(self.handle.exposed, "__dict__", {})
        self._guarded.update(commit=self._refuse, rollback=self._refuse)

    def _unguard(self) -> None:
        self._guarded.pop("commit", None)
        self._guarded.pop("rollback", None)
        self._guarded = {}

    def _refuse(self, *args: object, **kwargs: object) -> NoReturn:
        self.doomed = _REFUSED  # A handler that swallows this must not commit what it meant to undo.
        raise TransactionError(_REFUSED)


class BlockingTransaction:
    def __init__(self, handle: Adapter, address: Address) -> None:
        self._handle = handle
        self._steps = _Steps(handle, address)
        self._ending = threading.Lock()
        self._locked_out = False

    def begin(self) -> None:
        while not self.try_begin():
            time.sleep(_BUSY_PAUSE)

    def try_begin(self) -> bool:
        """False while another connection has SQLite's write lock."""
        try:
            drive(self._steps.begin())
        except Exception as error:
            if not (is_busy(error) or self._steps.doomed):  # after an interrupt, the error is our own doing
                with suppress(Exception):
                    self.rollback()
                raise
            begun = False
        else:
            begun = True
        if self._steps.doomed:
            self.rollback()
            raise TransactionError(self._steps.doomed)
        return begun

    def run(self, work: Work[T]) -> T:
        drive(self._steps.ready())
        return drive(self._steps.run(work), self._handle.execute)

    def commit(self) -> None:
        self._end(self._steps.commit())

    def rollback(self) -> None:
        self._end(self._steps.rollback())

    def interrupt(self) -> None:
        connection = self._handle.lock_holder
        if connection is None or self._steps.doomed == _INTERRUPTED:
            return
        self._steps.doomed = _INTERRUPTED

        def let_go() -> None:
            with self._ending:
                if self._steps.open:
                    self._locked_out = True
                    lock_out(connection)

        # It has to wait for a statement that is running. Only then do we interrupt: with a half-read cursor about,
        # an interrupt stays in force, and would stop the rollback too.
        thread = threading.Thread(target=let_go, name="towline-interrupt", daemon=True)
        thread.start()
        thread.join(0.1)
        if thread.is_alive() and self._steps.open:
            with suppress(Exception):
                connection.interrupt()

    def _end(self, steps: Op[None]) -> None:
        with self._ending:
            if self._locked_out:
                self._locked_out = False
                with suppress(Exception):
                    self._handle.lock_holder.execute("PRAGMA query_only = OFF")
            drive(steps)


class AwaitingTransaction:
    def __init__(self, handle: Adapter, address: Address) -> None:
        self._handle = handle
        self._steps = _Steps(handle, address)

    async def begin(self) -> None:
        try:
            await adrive(self._steps.begin())
        except Exception:
            with suppress(Exception):
                await self.rollback()
            raise

    async def run(self, work: Work[T]) -> T:
        await adrive(self._steps.ready())
        return await adrive(self._steps.run(work), self._handle.execute)

    async def commit(self) -> None:
        await adrive(self._steps.commit())

    async def rollback(self) -> None:
        await adrive(self._steps.rollback())


class HoppingTransaction:
    """A blocking transaction, reached through its library's own bridge."""

    def __init__(self, hop: Bridge, address: Address) -> None:
        self._hop = hop
        self._address = address
        self._transaction: BlockingTransaction | None = None

    async def begin(self) -> None:
        while not await self._hop.call(lambda: self._there().try_begin()):
            await asyncio.sleep(_BUSY_PAUSE)

    async def run(self, work: Work[T]) -> T:
        result: T = await self._hop.call(lambda: self._there().run(work))
        return result

    async def commit(self) -> None:
        await self._hop.call(lambda: self._there().commit())

    async def rollback(self) -> None:
        await self._hop.call(lambda: self._transaction.rollback() if self._transaction else None)

    def _there(self) -> BlockingTransaction:
        self._transaction = self._transaction or BlockingTransaction(self._hop.handle(), self._address)
        return self._transaction
