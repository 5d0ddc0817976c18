"""The standard library's sqlite3, and aiosqlite, which is sqlite3 in a thread."""

from __future__ import annotations

import sqlite3
import threading
import time
from contextlib import closing, suppress
from typing import Any

from towline._db.adapters.base import Adapter, Bridge
from towline._db.contract import Rows, Statement


class Sqlite3(Adapter):
    kind = "sqlite"

    def execute(self, statement: Statement) -> Rows:
        sql, params, many = statement
        connection = self.connection
        cursor = sqlite3.Cursor(connection)  # This way it does not inherit the caller's row factory.
        text_factory, connection.text_factory = connection.text_factory, str
        try:
            return (cursor.executemany if many else cursor.execute)(sql, params).fetchall()
        finally:
            connection.text_factory = text_factory
            # An error's traceback would leave it to the garbage collector, which must wait for this connection to be
            # idle. In the thread that has the write lock, while this connection waits for that lock, it is a deadlock.
            try:  # noqa: SIM105 (`suppress` costs as much as a small statement)
                cursor.close()
            except sqlite3.ProgrammingError:  # The connection is closed, or is another thread's.
                pass

    @property
    def autocommits(self) -> bool:
        mode = getattr(self.connection, "autocommit", None)  # From Python 3.12; neither value means the old way.
        return mode if isinstance(mode, bool) else self.connection.isolation_level is None

    @property
    def in_transaction(self) -> bool:
        return bool(self.connection.in_transaction)

    @property
    def known_to_have_written(self) -> bool:
        """By default, sqlite3 opens a transaction only before a write."""
        return self.in_transaction and not self.autocommits and getattr(self.connection, "autocommit", -1) == -1

    def file(self) -> str:
        return str(self.execute(Statement("PRAGMA database_list"))[0][2])

    def disconnect(self) -> None:
        """There is no socket to close, so roll back under the handler, and make the connection read-only."""
        while self._is_executing():
            self.connection.interrupt()
            time.sleep(0.05)
        for _ in range(100):
            with suppress(sqlite3.OperationalError):  # The interrupt that was meant for the handler.
                sqlite3.Cursor(self.connection).execute("PRAGMA query_only = ON")
                if self.in_transaction:
                    sqlite3.Cursor(self.connection).execute("ROLLBACK")
                return
            time.sleep(0.01)

    def _is_executing(self) -> bool:
        """Whether a long statement is running. We interrupt only then: a half-read cursor keeps an interrupt in force.

        A running statement holds the connection's mutex. In recent SQLite, `execute` waits for that with the GIL held,
        which stops every thread. `backup` waits without the GIL, and then fails on the name.
        """

        def wait() -> None:
            with closing(sqlite3.Connection(":memory:")) as target, suppress(sqlite3.Error):
                self.connection.backup(target, name="no such database")

        waiter = threading.Thread(target=wait, name="towline-interrupt", daemon=True)
        waiter.start()
        waiter.join(0.1)
        return waiter.is_alive()

    def commit(self) -> None:
        self._end("commit")

    def rollback(self) -> None:
        self._end("rollback")

    def _end(self, how: str) -> None:
        if not self.autocommits:
            getattr(self.connection, how)()
        elif self.in_transaction:  # With autocommit=True the methods do nothing.
            self.execute(Statement(how))


def is_busy(error: BaseException) -> bool:
    """Whether waiting will help. SQLAlchemy and Django chain the driver's error to their own."""
    codes = (getattr(each, "sqlite_errorcode", None) for each in (error, error.__cause__))
    return any(code in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_BUSY_RECOVERY) for code in codes)


def aiosqlite(connection: Any) -> Bridge:
    """Its public methods go to its thread for every call, and always apply the caller's row factory."""

    def adapter() -> Adapter:
        inner = Sqlite3(connection._conn)
        inner.exposed = connection
        return inner

    return Bridge(connection._execute, adapter)
