"""MySQL's drivers. Methods import their library, since an application may have only one of them."""

from __future__ import annotations

from functools import cache
from typing import Any

from towline._db import sockets
from towline._db.adapters.base import Adapter, Destination, as_text, formatted, run_formatted
from towline._db.contract import Rows, Statement

NO_SUCH_SAVEPOINT = 1305


class _Mysql(Adapter):
    """What the three MySQL drivers share."""

    kind = "mysql"
    how_to_begin = "call the connection's `begin()` first"
    ending_methods = ("commit", "rollback", "begin")  # MySQL's BEGIN commits the transaction that is open.

    @property
    def autocommits(self) -> bool:
        return bool(self.connection.get_autocommit())

    def session_to_kill(self) -> int:
        return int(self.connection.thread_id())


class PyMySQL(_Mysql):
    def execute(self, statement: Statement) -> Rows:
        from pymysql.cursors import Cursor

        return as_text(run_formatted(self.connection.cursor(Cursor), statement, last_result=True))

    def destination(self) -> Destination:
        return self.connection.unix_socket or self.connection.host, self.connection.port, None

    @property
    def in_transaction(self) -> bool:
        return bool(self.connection.server_status & 1)

    @property
    def closed(self) -> bool:
        return not self.connection.open

    def disconnect(self) -> None:
        sockets.shut_down(self.connection._sock.fileno())


class Mysqlclient(_Mysql):
    def execute(self, statement: Statement) -> Rows:
        from MySQLdb.cursors import Cursor

        return as_text(run_formatted(self.connection.cursor(Cursor), statement))

    def destination(self) -> Destination:
        return self.connection.get_host_info().partition(" ")[0], self.connection.port, None

    def disconnect(self) -> None:
        sockets.shut_down(self.connection.fileno())

    @property
    def in_transaction(self) -> bool:
        """It hides the server's status, but a savepoint outlives its statement only in a transaction."""
        self.execute(Statement("SAVEPOINT towline_probe"))
        try:
            self.execute(Statement("RELEASE SAVEPOINT towline_probe"))
        except self.connection.OperationalError as error:
            if error.args[0] != NO_SUCH_SAVEPOINT:
                raise
            return False
        return True


class Asyncmy(_Mysql):
    awaits = True
    how_to_begin = "await the connection's `begin()` first"

    async def execute(self, statement: Statement) -> Rows:
        sql, params, many = statement
        async with self.connection.cursor(_quiet_cursor()) as cursor:
            if many:
                await cursor.executemany(formatted(sql), [tuple(each) for each in params])
                return ()
            await cursor.execute(formatted(sql) if params else sql, tuple(params) or None)
            while await cursor.nextset():  # Of several statements, the last one's rows are wanted.
                pass
            return as_text(await cursor.fetchall()) if cursor.description else ()

    def destination(self) -> Destination:
        return self.connection._unix_socket or self.connection._host, self.connection._port, None

    @property
    def in_transaction(self) -> bool:
        return bool(self.connection.get_transaction_status())

    @property
    def closed(self) -> bool:
        return not self.connection.connected or bool(self.connection._stream_broken)

    def disconnect(self) -> None:
        sockets.shut_down(self.connection._transport.get_extra_info("socket").fileno())


@cache
def _quiet_cursor() -> Any:
    from asyncmy.cursors import Cursor

    class Quiet(Cursor):
        async def _show_warnings(self, connection: object) -> None:
            """asyncmy would spend a round trip on the server's warnings about our SQL, and log them."""

    return Quiet
