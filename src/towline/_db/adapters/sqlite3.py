"""The standard library's sqlite3."""

from __future__ import annotations

import sqlite3
import time
from contextlib import suppress
from typing import Any

from towline._db.adapters.base import Adapter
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
            with suppress(sqlite3.ProgrammingError):  # The connection is closed, or is another thread's.
                cursor.close()

    @property
    def autocommits(self) -> bool:
        mode = getattr(self.connection, "autocommit", None)  # From Python 3.12; neither value means the old way.
        return mode if isinstance(mode, bool) else self.connection.isolation_level is None

    @property
    def in_transaction(self) -> bool:
        return bool(self.connection.in_transaction)

    @property
    def lock_holder(self) -> Any:
        return self.connection

    def file(self) -> str:
        return str(self.execute(Statement("PRAGMA database_list"))[0][2])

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


def lock_out(connection: sqlite3.Connection) -> None:
    """Roll back under a thread that may go on using the connection, and let it write nothing more."""
    for _ in range(100):
        try:
            sqlite3.Cursor(connection).execute("PRAGMA query_only = ON")
            if connection.in_transaction:
                sqlite3.Cursor(connection).execute("ROLLBACK")
            return
        except sqlite3.OperationalError:  # The interrupt that was meant for the handler.
            time.sleep(0.01)
        except sqlite3.ProgrammingError:  # It is closed, or is for its own thread only.
            return
