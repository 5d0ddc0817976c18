"""SQLite, through the standard library. Only the connections for `async def` handlers are aiosqlite's."""

from __future__ import annotations

import os
import sqlite3
import time
from collections.abc import Sequence
from contextlib import closing, suppress
from functools import cache, partial
from typing import Any, NoReturn

from towline._common.errors import ConfigError, Contended, SchemaError, StoreError, TransactionError
from towline._db import contract
from towline._db.adapters.sqlite import Sqlite3, is_busy
from towline._db.address import Address
from towline._db.contract import DiskFull, PoolSettings
from towline._db.driver import FOREVER, HANDLER_SETTINGS, SqlDriver
from towline._db.errors import unreachable
from towline._db.extras import require
from towline._db.pool import AsyncConnection, AsyncConnectionPool, BaseConnection, Connection
from towline._store.sql.store import SqlStore
from towline._store.sqlite.pools import FilePool, ThreadedPool

_SYNCHRONOUS = ("OFF", "NORMAL", "FULL", "EXTRA")
# SQLite gives these no code of their own.
_PART_MISSING = (
    "no such table",
    "no such index",
    "no such column",
    "no column named",
    "ON CONFLICT clause does not match",
)
_LONGEST_WAIT = 2_000_000  # The busy timeout is 32 bits of milliseconds.
# A handler waits for the write lock without limit, but in short waits, so that an abort is noticed between them.
_HANDLER_SETTINGS = HANDLER_SETTINGS._replace(lock_wait=0.25)


class SqliteDriver(SqlDriver):
    def __init__(self, address: Address) -> None:
        super().__init__(address)
        self._tables = [f"{address.namespace}_{table}" for table in SqlStore.tables]
        address.check_options(["synchronous"])
        self._synchronous = dict(address.options).get("synchronous", "FULL").upper()
        if self._synchronous not in _SYNCHRONOUS:
            raise ConfigError(f"the URL's option 'synchronous' must be one of {', '.join(_SYNCHRONOUS)}")

    def pool(self, settings: PoolSettings) -> contract.Pool:
        return FilePool(partial(self._open, settings), settings.size, settings.timeout)

    def async_pool(self, settings: PoolSettings) -> contract.AsyncPool:
        return ThreadedPool(self.pool(settings), settings.size)

    def handler_pool(self, size: int, *, is_async: bool = False) -> contract.HandlerPool:
        """There is one write lock, so handlers share one connection and get it in the order in which they asked."""
        if is_async:
            return AsyncConnectionPool(partial(self.async_connect, _HANDLER_SETTINGS), 1, FOREVER)
        return FilePool(self._connect_for_handler, 1, FOREVER)

    def connect(self, settings: PoolSettings) -> Connection:
        connection = self._connect(settings, _Raw, None)
        connection.execute("PRAGMA temp_store = MEMORY")  # or each batch's statement journal goes through a file
        return _BlockingConnection(self.address, connection, settings.timeout)

    async def async_connect(self, settings: PoolSettings) -> AsyncConnection:
        aiosqlite = require("aiosqlite", "sqlite")
        connection = await aiosqlite.Connection(partial(self._connect, settings, _HandlerRaw, "IMMEDIATE"), 64)
        return _AsyncHandlerConnection(self.address, connection, settings.timeout)

    def classify(self, error: Exception) -> type[StoreError] | None:
        return _classify(error)

    def _connect_for_handler(self) -> Connection:
        # With an isolation level, a write that strays outside the step's transaction opens one that never commits.
        return _BlockingConnection(
            self.address, self._connect(_HANDLER_SETTINGS, _HandlerRaw, "IMMEDIATE"), _HANDLER_SETTINGS.timeout
        )

    def _connect(self, settings: PoolSettings, factory: type[_Raw], isolation_level: Any) -> _Raw:
        _check_library()
        directory = os.path.dirname(self.address.database)
        if directory and not os.path.isdir(directory):
            raise StoreError(f"cannot open {self.address}: the directory {directory} does not exist, so create it")
        try:
            connection = sqlite3.connect(
                self.address.database,
                factory=factory,
                isolation_level=isolation_level,
                check_same_thread=False,
                cached_statements=256,
            )
        except sqlite3.Error as error:
            raise unreachable(self.address, error) from error
        try:
            connection.configure(min(settings.lock_wait, _LONGEST_WAIT), self._synchronous, self._tables)
        except sqlite3.Error as error:
            connection.close()
            raise unreachable(self.address, error) from error
        return connection


@cache
def _check_library() -> None:
    if sqlite3.sqlite_version_info < (3, 35):
        raise ConfigError(f"Towline needs SQLite 3.35 or later, and this Python has {sqlite3.sqlite_version}")
    try:
        with closing(sqlite3.connect(":memory:")) as connection:
            connection.execute("SELECT * FROM json_each('[]')")
    except sqlite3.OperationalError:
        raise ConfigError(
            f"Towline needs SQLite's JSON functions, and this Python's SQLite {sqlite3.sqlite_version} was built "
            "without them; use a build that has them, as nearly all do from 3.38"
        ) from None


class _Raw(sqlite3.Connection):
    """A sqlite3 connection that applies our pragmas, and tries again later if the file is busy."""

    configured = False
    _schema_version: int | None = None

    @property
    def up_to_date(self) -> bool:
        return self.configured and self._schema_version == self._read_schema_version()

    def configure(self, lock_wait: float, synchronous: str, tables: Sequence[str]) -> None:
        self._tables = tables
        self._lock_wait = lock_wait
        self._synchronous = synchronous
        for _ in range(10):  # Processes that start together get in each other's way, briefly.
            self.try_configure()
            if self.configured:
                return
            time.sleep(0.01)

    def try_configure(self) -> None:
        """Switching to WAL needs the file to itself. If the application is using it, work on without for now."""
        self.execute("PRAGMA busy_timeout = 0")
        try:
            self.execute(f"PRAGMA synchronous = {self._synchronous}")
            self.execute("PRAGMA fullfsync = ON")  # on macOS, a plain fsync stops at the drive's cache
            self.execute("PRAGMA journal_mode = WAL").fetchall()
            self._discard_statistics()
            self.configured = True
        except sqlite3.OperationalError as error:
            if _classify(error) is not Contended:
                raise
        finally:
            self.execute(f"PRAGMA busy_timeout = {int(self._lock_wait * 1000)}")

    def _read_schema_version(self) -> int:
        return int(self.execute("PRAGMA schema_version").fetchall()[0][0])

    def _discard_statistics(self) -> None:
        """If the application ran ANALYZE while a table was small, SQLite would scan that table when it is large.

        A connection reads the statistics as it opens, and again whenever the schema has changed.
        """
        version = self._read_schema_version()
        ours = f"FROM sqlite_stat1 WHERE tbl IN ({', '.join('?' * len(self._tables))})"
        if self.execute("SELECT 1 FROM sqlite_master WHERE name = 'sqlite_stat1'").fetchall() and (
            self._schema_version is not None or self.execute(f"SELECT 1 {ours}", self._tables).fetchall()
        ):
            try:
                self.execute("BEGIN IMMEDIATE")
                self.execute(f"DELETE {ours}", self._tables)
                self.execute("ANALYZE sqlite_master")  # this makes the connection reload the statistics
                self.execute("COMMIT")
            except sqlite3.Error as error:
                self.rollback()
                if is_busy(error):  # a file that cannot be written can still be read
                    raise
        self._schema_version = version


class _HandlerRaw(_Raw):
    """A handler's connection. Its commit waits for readers, and it refuses sqlite3's two other ways to commit."""

    def commit(self) -> None:
        while True:
            try:
                return super().commit()
            except sqlite3.OperationalError as error:
                if self.configured or not is_busy(error):  # Until the file is in WAL mode, readers are in the way.
                    raise

    def __enter__(self) -> NoReturn:
        raise TransactionError("`with connection:` would commit the step's transaction: leave it out")

    def executescript(self, sql_script: str, /) -> NoReturn:
        raise TransactionError("`executescript` would commit the step's transaction: `execute` each statement")


def _classify(error: Exception) -> type[StoreError] | None:
    code = getattr(error, "sqlite_errorcode", sqlite3.SQLITE_ERROR) & 0xFF
    if code in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED):
        return Contended
    if code == sqlite3.SQLITE_FULL:
        return DiskFull
    if code in (sqlite3.SQLITE_IOERR, sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_READONLY):
        return None
    return SchemaError if any(part in str(error) for part in _PART_MISSING) else StoreError


class _FileConnection(BaseConnection):
    raw: _Raw

    @property
    def closed(self) -> bool:
        try:
            self.raw.total_changes  # noqa: B018
        except sqlite3.ProgrammingError:
            return True
        return False

    def alive(self) -> bool:
        try:
            if not self.raw.up_to_date:
                self.raw.try_configure()
        except sqlite3.Error:  # The operation will meet it again, and report it.
            pass
        return not self._broken

    def restore(self) -> None:
        self.raw.row_factory = None
        self.raw.text_factory = str

    def _interrupt(self) -> None:
        with suppress(sqlite3.ProgrammingError):
            self.raw.interrupt()


class _BlockingConnection(_FileConnection, Connection):
    def __init__(self, address: Address, raw: _Raw, timeout: float) -> None:
        self.raw = raw
        super().__init__(address, Sqlite3(raw), _classify, timeout)


class _AsyncHandlerConnection(_FileConnection, AsyncConnection):
    def __init__(self, address: Address, connection: Any, timeout: float) -> None:
        self.raw = connection._conn
        super().__init__(address, Sqlite3(connection), _classify, timeout)  # only asked for `in_transaction`

    async def _close(self) -> None:
        self._interrupt()
        await self.adapter.connection.close()
