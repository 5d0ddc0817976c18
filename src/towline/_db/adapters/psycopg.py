"""psycopg 3, blocking and async."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

import psycopg
from psycopg.pq import TransactionStatus
from psycopg.rows import tuple_row

from towline._db import sockets
from towline._db.adapters.base import Adapter, Destination, as_text
from towline._db.contract import Rows, Statement
from towline._db.placeholders import numbered

_OPEN = (TransactionStatus.INTRANS, TransactionStatus.INERROR, TransactionStatus.ACTIVE)


class Psycopg(Adapter):
    """It makes its own cursors, since the caller's factories change placeholders and rows."""

    kind = "postgres"
    how_to_begin = "do both inside the connection's `transaction()` block"

    def execute(self, statement: Statement) -> Any:
        sql, params, many = statement
        with psycopg.RawCursor(self.connection, row_factory=tuple_row) as cursor:
            if many:
                cursor.executemany(numbered(sql), params)
                return ()
            cursor.execute(numbered(sql) if params else sql, params or None, prepare=self._prepare(statement))
            if self.connection.pgconn.pipeline_status:
                with self.connection.pipeline():  # Leaving a nested block waits for the results.
                    pass
            return self._decoded(cursor.fetchall()) if _has_rows(cursor) else ()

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
        return self.connection.pgconn.transaction_status in _OPEN

    @property
    def failed(self) -> bool:
        return bool(self.connection.pgconn.transaction_status == TransactionStatus.INERROR)

    def reported(self, setting: str) -> str | None:
        value: str | None = self.connection.info.parameter_status(setting)
        return value

    def disconnect(self) -> None:
        if not self.awaits:  # Cancelling a coroutine has cancelled its statement.
            with suppress(psycopg.Error):  # The server would not notice a closed socket until its statement ended.
                self.connection.cancel_safe(timeout=5)
        sockets.shut_down(self.connection.fileno())

    def begin(self, *commands: str) -> Any:
        return self.execute(Statement("; ".join(commands)))

    def _decoded(self, rows: Rows) -> Rows:
        return as_text(rows) if self.connection.pgconn.parameter_status(b"client_encoding") == b"SQL_ASCII" else rows

    def _prepare(self, statement: Statement) -> bool | None:
        """Whoever binds on the client may be behind a pooler. Otherwise the connection's own threshold decides."""
        client_side = issubclass(self.connection.cursor_factory, psycopg.ClientCursor | psycopg.AsyncClientCursor)
        return None if statement.params and not client_side else False


class AsyncPsycopg(Psycopg):
    awaits = True

    async def execute(self, statement: Statement) -> Rows:
        sql, params, many = statement
        async with psycopg.AsyncRawCursor(self.connection, row_factory=tuple_row) as cursor:
            if many:
                await cursor.executemany(numbered(sql), params)
                return ()
            await cursor.execute(numbered(sql) if params else sql, params or None, prepare=self._prepare(statement))
            if self.connection.pgconn.pipeline_status:
                async with self.connection.pipeline():
                    pass
            return self._decoded(await cursor.fetchall()) if _has_rows(cursor) else ()


def _has_rows(cursor: Any) -> bool:
    return bool(cursor.pgresult and cursor.pgresult.nfields)  # `description` would build an object per column.
