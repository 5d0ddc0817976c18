"""The way to pass `tx=` for a library that Towline does not know."""

from collections.abc import Sequence
from typing import Any, Protocol, runtime_checkable


@runtime_checkable
class Executor(Protocol):
    """Runs statements inside a transaction that the caller has opened, and will end. With Peewee:

    class PeeweeExecutor:
        dialect = "postgres"

        def execute(self, sql, params):
            cursor = db.execute_sql(sql, params)
            return cursor.fetchall() if cursor.description else []

    Towline cannot see through it, so it cannot check that a transaction is open.
    """

    @property
    def dialect(self) -> str:
        """The kind of database: "sqlite", "postgres" or "mysql"."""
        ...

    def execute(self, sql: str, params: Sequence[Any], /) -> Sequence[Sequence[Any]]:
        """Run one statement and return its rows, if any. Placeholders are `?` on SQLite and `%s` elsewhere."""
        ...


@runtime_checkable
class AsyncExecutor(Protocol):
    """An `Executor` for `AsyncClient`."""

    @property
    def dialect(self) -> str:
        """The kind of database: "sqlite", "postgres" or "mysql"."""
        ...

    async def execute(self, sql: str, params: Sequence[Any], /) -> Sequence[Sequence[Any]]:
        """Run one statement and return its rows, if any. Placeholders are `?` on SQLite and `%s` elsewhere."""
        ...
