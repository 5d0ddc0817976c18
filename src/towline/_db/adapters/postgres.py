"""PostgreSQL's drivers. Methods import their library, since an application may have only one of them."""

from __future__ import annotations

from abc import abstractmethod
from contextlib import suppress
from functools import cache, lru_cache
from typing import Any

from towline._common.errors import TransactionError
from towline._db import sockets
from towline._db.adapters.base import BROKEN, Adapter, Destination, as_text, numbered, run_formatted
from towline._db.contract import Rows, Statement

# libpq's transaction statuses
_ACTIVE, _IN_TRANSACTION, _IN_ERROR = 1, 2, 3


class _Libpq(Adapter):
    """What psycopg and psycopg2 share."""

    kind = "postgres"

    @abstractmethod
    def _status(self) -> int: ...

    @abstractmethod
    def _cancel(self) -> None: ...

    @property
    def autocommits(self) -> bool:
        return bool(self.connection.autocommit)

    def destination(self) -> Destination:
        info = self.connection.info
        return info.host, info.port, info.dbname

    @property
    def closed(self) -> bool:
        return bool(self.connection.closed)

    @property
    def in_transaction(self) -> bool:
        return self._status() in (_ACTIVE, _IN_TRANSACTION, _IN_ERROR)

    @property
    def failed(self) -> bool:
        return self._status() == _IN_ERROR

    def disconnect(self) -> None:
        with suppress(self.connection.Error):
            self._cancel()  # The server would not notice a closed socket until its statement ended.
        sockets.shut_down(self.connection.fileno())


class Psycopg2(_Libpq):
    how_to_begin = "turn `autocommit` off"

    def execute(self, statement: Statement) -> Rows:
        from psycopg2.extensions import cursor

        return run_formatted(cursor(self.connection), statement)

    def _status(self) -> int:
        return int(self.connection.info.transaction_status)

    def reported(self, setting: str) -> str | None:
        value: str | None = self.connection.info.parameter_status(setting)
        return value

    def _cancel(self) -> None:
        self.connection.cancel()

    # Its methods end only a transaction that it began, and it would not notice if SQL ended that one.

    def commit(self) -> None:
        self.connection.commit()
        if self.in_transaction:
            super().commit()

    def rollback(self) -> None:
        if not self.connection.closed:
            self.connection.rollback()
        if self.in_transaction:
            super().rollback()


class Psycopg(_Libpq):
    """It makes its own cursors, since the caller's factories change placeholders and rows."""

    how_to_begin = "do both inside the connection's `transaction()` block"

    def execute(self, statement: Statement) -> Any:
        import psycopg

        sql, params, many = statement
        with psycopg.RawCursor(self.connection, row_factory=psycopg.rows.tuple_row) as cursor:
            if many:
                cursor.executemany(numbered(sql), params)
                return ()
            cursor.execute(numbered(sql) if params else sql, params or None, prepare=self._prepare(statement))
            if self.connection.pgconn.pipeline_status:
                with self.connection.pipeline():  # Leaving a nested block waits for the results.
                    pass
            return self._decoded(cursor.fetchall()) if _has_rows(cursor) else ()

    def _status(self) -> int:
        return int(self.connection.pgconn.transaction_status)

    def reported(self, setting: str) -> str | None:
        value: bytes | None = self.connection.pgconn.parameter_status(setting.encode())
        return value.decode() if value else None

    def _cancel(self) -> None:
        if not self.awaits:  # Cancelling a coroutine has cancelled its statement.
            self.connection.cancel_safe(timeout=5)

    def begin(self, *commands: str) -> Any:
        if self._in_pipeline:
            return super().begin(*commands)
        if not (self.autocommits or self.in_transaction):  # psycopg would spend a round trip on this alone
            commands = self.connection._get_tx_start_command().decode(), *commands
        return self.send("; ".join(commands))

    @property
    def can_commit_in_sql(self) -> bool:
        return not self._in_pipeline

    def commit_after(self, commands: str) -> Any:
        return self.send(f"{commands}; COMMIT")

    def send(self, commands: str) -> Any:
        """Straight through libpq, which gives up the GIL once for the round trip. A cursor does so several times."""
        import psycopg

        with self.connection.lock:
            result = self.connection.pgconn.exec_(commands.encode(self._encoding(commands)))
        if result.status == psycopg.pq.ExecStatus.FATAL_ERROR:
            error = psycopg.errors.error_from_result(result, self.connection.info.encoding)
            raise error if error.sqlstate else psycopg.OperationalError(str(error))  # libpq's own have no code

    @property
    def _in_pipeline(self) -> bool:
        return bool(self.connection.pgconn.pipeline_status)

    def _encoding(self, sql: str) -> str:
        return "ascii" if sql.isascii() else str(self.connection.info.encoding)

    def _decoded(self, rows: Rows) -> Rows:
        return as_text(rows) if self.connection.pgconn.parameter_status(b"client_encoding") == b"SQL_ASCII" else rows

    def _prepare(self, statement: Statement) -> bool | None:
        """Whoever binds on the client may be behind a pooler. Otherwise the connection's own threshold decides."""
        import psycopg

        client_side = issubclass(self.connection.cursor_factory, psycopg.ClientCursor | psycopg.AsyncClientCursor)
        return None if statement.params and not client_side else False


class AsyncPsycopg(Psycopg):
    awaits = True

    async def execute(self, statement: Statement) -> Rows:
        import psycopg

        sql, params, many = statement
        async with psycopg.AsyncRawCursor(self.connection, row_factory=psycopg.rows.tuple_row) as cursor:
            if many:
                await cursor.executemany(numbered(sql), params)
                return ()
            await cursor.execute(numbered(sql) if params else sql, params or None, prepare=self._prepare(statement))
            if self.connection.pgconn.pipeline_status:
                async with self.connection.pipeline():
                    pass
            return self._decoded(await cursor.fetchall()) if _has_rows(cursor) else ()

    def begin(self, *commands: str) -> Any:
        return Adapter.begin(self, *commands) if self._in_pipeline else self.send("; ".join(commands))

    def send(self, commands: str) -> Any:
        return self.execute(Statement(commands))


def _has_rows(cursor: Any) -> bool:
    return bool(cursor.pgresult and cursor.pgresult.nfields)  # `description` would build an object per column.


class Asyncpg(Adapter):
    kind = "postgres"
    awaits = True
    autocommits = True
    how_to_begin = "do both inside `async with connection.transaction():`"
    ending_methods = ()
    _block: Any = None

    async def execute(self, statement: Statement) -> Rows:
        sql, params, many = statement
        rows: Rows = ()
        if many:
            await self.connection.executemany(numbered(sql), params)
        elif params or _returns_rows(sql):
            text = numbered(sql) if params else sql
            rows = await self.connection.fetch(text, *params, record_class=_asyncpg_record())
        else:
            await self.connection.execute(sql)
        return rows

    def destination(self) -> Destination:
        address = self.connection._addr
        host, port = (address, None) if isinstance(address, str) else address
        return host, port, self.connection._params.database

    @property
    def closed(self) -> bool:
        return bool(self.connection.is_closed())

    @property
    def in_transaction(self) -> bool:
        return bool(not self.connection.is_closed() and self.connection.is_in_transaction())

    def reported(self, setting: str) -> str | None:
        return getattr(self.connection.get_settings(), setting, None)

    def disconnect(self) -> None:
        sockets.shut_down(self.connection._transport.get_extra_info("socket").fileno())

    def begin(self, *commands: str) -> Any:
        # A handler's `transaction()` makes a savepoint only if asyncpg knows of an outer block. Starting one in the
        # usual way would take a round trip for BEGIN alone.
        block = self.connection.transaction()
        if block._connection._top_xact is None:
            self._block = block._connection._top_xact = block
        return self.connection.execute("; ".join(commands))

    async def commit(self) -> None:
        self._leave_block()
        if await self.connection.execute("COMMIT") != "COMMIT":
            raise TransactionError(BROKEN)

    @property
    def can_commit_in_sql(self) -> bool:
        return True

    async def commit_after(self, commands: str) -> None:
        await self.connection.execute(f"{commands}; COMMIT")
        self._leave_block()

    async def rollback(self) -> None:
        self._leave_block()
        if not self.closed:  # Whatever its status says: a cancelled BEGIN may be on its way.
            await self.connection.execute("ROLLBACK")

    def _leave_block(self) -> None:
        if self._block is not None:
            self._block._connection._top_xact = None
            self._block = None


@cache
def _asyncpg_record() -> Any:
    """The plain class of rows, since the caller's connection may have another."""
    import asyncpg

    return asyncpg.Record


@lru_cache(maxsize=512)
def _returns_rows(sql: str) -> bool:
    """The rest goes by the simple protocol, which takes several commands at once but gives no rows."""
    text = sql.lstrip().upper()
    return text.startswith(("SELECT", "WITH", "SHOW", "EXPLAIN", "VALUES", "(")) or (
        "RETURNING" in text and ";" not in text
    )
