"""PyMySQL."""

from pymysql.cursors import Cursor

from towline._db.adapters.base import Adapter, as_text, run_formatted
from towline._db.contract import Rows, Statement


class _LastResult(Cursor):  # type: ignore[misc]
    """Of several statements, the last one's rows are wanted."""

    def execute(self, query: str, args: object = None) -> int:
        super().execute(query, args)
        while self.nextset():
            pass
        return int(self.rowcount)


class PyMySQL(Adapter):
    kind = "mysql"
    how_to_begin = "call the connection's `begin()` first"

    def execute(self, statement: Statement) -> Rows:
        return as_text(run_formatted(self.connection.cursor(_LastResult), statement))

    @property
    def autocommits(self) -> bool:
        return bool(self.connection.get_autocommit())

    @property
    def in_transaction(self) -> bool:
        return bool(self.connection.server_status & 1)

    def rollback(self) -> None:
        if self.connection.open:
            super().rollback()
