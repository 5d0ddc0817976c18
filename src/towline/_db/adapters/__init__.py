"""Telling which library a connection belongs to, without importing any that the application has not."""

from __future__ import annotations

import importlib
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

from towline._common.errors import TransactionError
from towline._db.adapters.base import Adapter, Bridge, unwrapped
from towline._db.contract import Op
from towline._db.executor import Executor
from towline._db.runner import Steps, adrive, drive

# A class's top-level package and name, to our module and what in it makes the adapter.
_KNOWN = {
    "sqlite3.Connection": "sqlite.Sqlite3",
    "aiosqlite.Connection": "sqlite.aiosqlite",
    "psycopg.Connection": "postgres.Psycopg",
    "psycopg.AsyncConnection": "postgres.AsyncPsycopg",
    "psycopg2.connection": "postgres.Psycopg2",
    "asyncpg.Connection": "postgres.Asyncpg",
    "asyncpg.PoolConnectionProxy": "postgres.Asyncpg",
    "pymysql.Connection": "mysql.PyMySQL",
    "MySQLdb.Connection": "mysql.Mysqlclient",
    "asyncmy.Connection": "mysql.Asyncmy",
    "sqlalchemy.Connection": "sqlalchemy.Core",
    "sqlalchemy.Session": "sqlalchemy.Orm",
    "sqlalchemy.scoped_session": "sqlalchemy.scoped",
    "sqlalchemy.AsyncConnection": "sqlalchemy.bridge",
    "sqlalchemy.AsyncSession": "sqlalchemy.bridge",
    "sqlalchemy.async_scoped_session": "sqlalchemy.scoped_bridge",
    "django.BaseDatabaseWrapper": "django.Django",
    "django.ConnectionProxy": "django.proxied",
}
_FACTORIES = ("Engine", "Pool", "sessionmaker")


class Access:
    """A connection that the application gave us, from blocking or from async code."""

    def __init__(self, connection: object, *, is_async: bool, bridge_django: bool = False) -> None:
        found = _recognise(connection)
        if is_async and bridge_django and (bridge := getattr(found, "bridge", None)):
            found = bridge()
        self._bridge: Bridge | None = None
        if isinstance(found, Bridge):
            self._bridge, awaits = found, True
        else:
            self.adapter, awaits = found, found.awaits
        if awaits != is_async:
            check_async(_name(connection), awaits=awaits, is_async=is_async)

    def run(self, steps: Steps[Any]) -> Any:
        """Run logic that yields what the methods of `adapter` return. From async code, await the result."""
        if self._bridge:
            return self._bridge.call(partial(self._run_across, self._bridge, steps))
        return adrive(steps) if self.adapter.awaits else drive(steps)

    def run_op(self, op: Op[Any]) -> Any:
        """The same for logic that yields statements."""
        return self.run(self._as_steps(op)) if self._bridge else self.adapter.run(op)

    def _as_steps(self, op: Op[Any]) -> Steps[Any]:
        return (yield self.adapter.run(op))

    def _run_across(self, bridge: Bridge, steps: Steps[Any]) -> Any:
        if not hasattr(self, "adapter"):  # It can be made only on this side of the bridge.
            self.adapter = bridge.adapter()
        return drive(steps)


def check_async(name: str, *, awaits: bool, is_async: bool) -> None:
    """Refuse a blocking connection in async code, or the reverse."""
    if is_async and not awaits:
        raise TransactionError(f"{name} blocks: use it with Client, or in a plain `def` task")
    if awaits and not is_async:
        raise TransactionError(f"{name} is asynchronous: use it with AsyncClient, or in an `async def` task")


def is_connection(value: object) -> bool:
    cls: type = type(value)
    return _maker(cls) is not None


def native(connection: object) -> Adapter:
    """The adapter of a driver's own connection. For aiosqlite's, it can describe the connection but not execute."""
    found = _recognise(connection)
    return found.adapter() if isinstance(found, Bridge) else found


def _recognise(connection: Any) -> Adapter | Bridge:
    cls: type = type(unwrapped(connection))
    if make := _maker(cls):
        return make(connection)
    if any(base.__name__.endswith(_FACTORIES) for base in cls.__mro__):
        raise TransactionError(
            f"{_name(connection)} makes connections, and is not in a transaction itself: "
            "pass the connection or session that your own writes are on"
        )
    if isinstance(connection, Executor):
        return _load("executor.Wrapped")(connection)
    raise TransactionError(
        f"{_name(connection)} is not a connection or session that Towline knows: pass one of sqlite3, aiosqlite, "
        "psycopg, psycopg2, asyncpg, PyMySQL, mysqlclient, asyncmy, SQLAlchemy or Django, or wrap yours in a "
        "towline.Executor"
    )


@lru_cache(maxsize=128)
def _maker(cls: type) -> Callable[[Any], Adapter | Bridge] | None:
    for base in cls.__mro__:
        if target := _KNOWN.get(f"{base.__module__.partition('.')[0]}.{base.__name__}"):
            return _load(target)
    return None


def _load(target: str) -> Callable[[Any], Adapter | Bridge]:
    module, name = target.split(".")
    make: Callable[[Any], Adapter | Bridge] = getattr(importlib.import_module(f"{__name__}.{module}"), name)
    return make


def _name(connection: object) -> str:
    return f"{connection.__class__.__module__}.{connection.__class__.__qualname__}"
