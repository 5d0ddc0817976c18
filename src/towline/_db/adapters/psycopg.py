"""psycopg 3, blocking and async."""

from __future__ import annotations

from typing import Any

import psycopg
from psycopg.pq import TransactionStatus
from psycopg.rows import tuple_row

from towline._db.adapters.base import Adapter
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
            return cursor.fetchall() if _has_rows(cursor) else ()

    @property
    def autocommits(self) -> bool:
        return bool(self.connection.autocommit)

    @property
    def in_transaction(self) -> bool:
        return self.connection.pgconn.transaction_status in _OPEN

    @property
    def failed(self) -> bool:
        return bool(self.connection.pgconn.transaction_status == TransactionStatus.INERROR)

    def reported(self, setting: str) -> str | None:
        value: str | None = self.connection.info.parameter_status(setting)
        return value

    def begin(self, *commands: str) -> Any:
        return self.execute(Statement("; ".join(commands)))

    def rollback(self) -> Any:
        if self.in_transaction:
            self.execute(Statement("ROLLBACK"))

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
            return await cursor.fetchall() if _has_rows(cursor) else ()

    async def rollback(self) -> None:
        if self.in_transaction:
            await self.execute(Statement("ROLLBACK"))


def _has_rows(cursor: Any) -> bool:
    return bool(cursor.pgresult and cursor.pgresult.nfields)  # `description` would build an object per column.
