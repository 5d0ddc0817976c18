"""asyncpg: a connection, or a pool's proxy for one."""

from __future__ import annotations

from functools import lru_cache
from typing import Any

import asyncpg

from towline._common.errors import TransactionError
from towline._db import sockets
from towline._db.adapters.base import BROKEN, Adapter, Destination
from towline._db.contract import Rows, Statement
from towline._db.placeholders import numbered


class Asyncpg(Adapter):
    kind = "postgres"
    awaits = True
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
            rows = await self.connection.fetch(text, *params, record_class=asyncpg.Record)
        else:
            await self.connection.execute(sql)
        return rows

    @property
    def autocommits(self) -> bool:
        return True

    def destination(self) -> Destination:
        address = self.connection._addr
        host, port = (address, None) if isinstance(address, str) else address
        return host, port, self.connection._params.database

    @property
    def closed(self) -> bool:
        return bool(self.connection.is_closed())

    @property
    def in_transaction(self) -> bool:
        return not self.closed and bool(self.connection.is_in_transaction())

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

    async def rollback(self) -> None:
        self._leave_block()
        if not self.closed:  # Whatever its status says: a cancelled BEGIN may be on its way.
            await self.connection.execute("ROLLBACK")

    def _leave_block(self) -> None:
        if self._block is not None:
            self._block._connection._top_xact = None
            self._block = None


@lru_cache(maxsize=512)
def _returns_rows(sql: str) -> bool:
    """The rest goes by the simple protocol, which takes several commands at once but gives no rows."""
    text = sql.lstrip().upper()
    return text.startswith(("SELECT", "WITH", "SHOW", "EXPLAIN", "VALUES", "(")) or (
        "RETURNING" in text and ";" not in text
    )
