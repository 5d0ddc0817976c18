"""mysqlclient."""

from MySQLdb import OperationalError
from MySQLdb.cursors import Cursor

from towline._db import sockets
from towline._db.adapters.base import Destination, MysqlAdapter, as_text, run_formatted
from towline._db.contract import Rows, Statement

_NO_SUCH_SAVEPOINT = 1305


class Mysqlclient(MysqlAdapter):
    def execute(self, statement: Statement) -> Rows:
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
        except OperationalError as error:
            if error.args[0] != _NO_SUCH_SAVEPOINT:
                raise
            return False
        return True
