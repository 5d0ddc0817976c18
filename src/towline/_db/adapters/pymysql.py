"""PyMySQL."""

from pymysql.cursors import Cursor

from towline._db import sockets
from towline._db.adapters.base import Destination, MysqlAdapter, as_text, run_formatted
from towline._db.contract import Rows, Statement


class _LastResult(Cursor):  # type: ignore[misc]
    """Of several statements, the last one's rows are wanted."""

    def execute(self, query: str, args: object = None) -> int:
        super().execute(query, args)
        while self.nextset():
            pass
        return int(self.rowcount)


class PyMySQL(MysqlAdapter):
    def execute(self, statement: Statement) -> Rows:
        return as_text(run_formatted(self.connection.cursor(_LastResult), statement))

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
