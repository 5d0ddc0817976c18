"""asyncmy."""

from asyncmy.cursors import Cursor

from towline._db import sockets
from towline._db.adapters.base import Destination, MysqlAdapter, as_text
from towline._db.contract import Rows, Statement
from towline._db.placeholders import formatted


class _Quiet(Cursor):
    async def _show_warnings(self, connection: object) -> None:
        """asyncmy would spend a round trip on the server's remarks about our SQL, and log them for the application."""


class Asyncmy(MysqlAdapter):
    awaits = True
    how_to_begin = "await the connection's `begin()` first"

    async def execute(self, statement: Statement) -> Rows:
        sql, params, many = statement
        async with self.connection.cursor(_Quiet) as cursor:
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
