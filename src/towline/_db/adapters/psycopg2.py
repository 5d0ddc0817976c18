"""psycopg2."""

from contextlib import suppress

from psycopg2 import Error, extensions

from towline._db import sockets
from towline._db.adapters.base import Adapter, Destination, run_formatted
from towline._db.contract import Rows, Statement


class Psycopg2(Adapter):
    kind = "postgres"
    how_to_begin = "turn `autocommit` off"

    def execute(self, statement: Statement) -> Rows:
        return run_formatted(extensions.cursor(self.connection), statement)

    @property
    def autocommits(self) -> bool:
        return bool(self.connection.autocommit)

    def destination(self) -> Destination:
        info = self.connection.info
        return info.host, info.port, info.dbname

    @property
    def in_transaction(self) -> bool:
        return self.connection.info.transaction_status == extensions.TRANSACTION_STATUS_INTRANS or self.failed

    @property
    def failed(self) -> bool:
        return bool(self.connection.info.transaction_status == extensions.TRANSACTION_STATUS_INERROR)

    def reported(self, setting: str) -> str | None:
        value: str | None = self.connection.info.parameter_status(setting)
        return value

    def disconnect(self) -> None:
        with suppress(Error):
            self.connection.cancel()  # The server would not notice a closed socket until its statement ended.
        sockets.shut_down(self.connection.fileno())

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
