"""aiosqlite, which is sqlite3 in a thread."""

from typing import Any

from towline._db.adapters.handle import Handle, Hop
from towline._db.adapters.sqlite3 import Sqlite3


def inner(connection: Any) -> Handle:
    handle = Sqlite3(connection._conn)
    handle.exposed = connection
    return handle


def hop(connection: Any) -> Hop:
    # Its public methods hop for every call, and always apply the caller's row factory.
    return Hop(connection._execute, lambda: inner(connection))
