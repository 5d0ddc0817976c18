"""Refusing a connection of the application's that does not lead to the store, and so cannot commit with its jobs."""

from __future__ import annotations

import os

from towline._common.errors import TransactionError
from towline._db.adapters.base import Adapter, Destination
from towline._db.address import MEMORY, Address
from towline._db.contract import Mode, Op, Work

_DEFAULT_PORTS = {"postgres": 5432, "mysql": 3306}
_MOST_REMEMBERED = 1000


class SameDatabase:
    def __init__(self, address: Address) -> None:
        self.address = address
        self.is_store: Work[bool] | None = None  # known once the schema has been checked
        self._verified: set[Destination] = set()

    def check(self, adapter: Adapter) -> None:
        """What can be told without asking a server."""
        if adapter.kind != self.address.kind:
            raise TransactionError(
                f"this is a {adapter.kind} connection, so it cannot commit together with jobs in {self.address}: "
                "use a connection to the store's own database"
            )
        file = adapter.file()
        if file is not None and not _same_file(file or MEMORY, self.address.database):
            raise TransactionError(
                f"this connection is to {file or 'a database in memory'}, so it cannot commit together with jobs in "
                f"{self.address.database}: keep the jobs and your tables in one file"
            )

    def is_our_server(self, adapter: Adapter) -> bool:
        """Whether it was opened to a host and port in the store's URL."""
        theirs, default = adapter.destination(), _DEFAULT_PORTS.get(self.address.kind)
        return theirs is not None and any(
            (host, port or default) == (theirs[0], theirs[1] or default)
            for host, port in self.address.hosts or [("", None)]
        )

    def verify(self, adapter: Adapter) -> Op[None]:
        """A destination that is not in the store's URL may be an alias or a pooler, so ask it, once."""
        if not self.is_store or not (destination := adapter.destination()) or destination in self._verified:
            return
        in_url = self.is_our_server(adapter) and destination[2] in (None, self.address.database)
        if not in_url and not (yield from self.is_store(Mode.CALLER_TX)):
            raise TransactionError(
                f"this connection leads to another database or server than {self.address}, so it cannot commit "
                "together with the jobs there: use a connection to the store's own database"
            )
        if len(self._verified) >= _MOST_REMEMBERED:
            self._verified.clear()
        self._verified.add(destination)


def _same_file(one: str, other: str) -> bool:
    try:
        return one == other or os.path.samefile(one, other)
    except OSError:
        return False
