"""aiosqlite, which is sqlite3 in a thread."""

from typing import Any

from towline._db.adapters.base import Adapter, Bridge
from towline._db.adapters.sqlite3 import Sqlite3


def inner(connection: Any) -> Adapter:
    handle = Sqlite3(connection._conn)
    handle.exposed = connection
    return handle


def hop(connection: Any) -> Bridge:
    # Its public methods hop for every call, and always apply the caller's row factory.
    return Bridge(connection._execute, lambda: inner(connection))
