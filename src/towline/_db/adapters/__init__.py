"""Telling which library a connection belongs to, without importing any that the application has not."""

from __future__ import annotations

import importlib
from collections.abc import Callable
from functools import lru_cache
from typing import Any

from towline._common.errors import TransactionError
from towline._db.adapters.base import Adapter, Bridge
from towline._db.executor import Executor

# A class's top-level package and name, to our module and what in it makes the handle.
_KNOWN = {
    "sqlite3.Connection": "sqlite3.Sqlite3",
    "aiosqlite.Connection": "aiosqlite.hop",
    "psycopg.Connection": "psycopg.Psycopg",
    "psycopg.AsyncConnection": "psycopg.AsyncPsycopg",
    "psycopg2.connection": "psycopg2.Psycopg2",
    "asyncpg.Connection": "asyncpg.Asyncpg",
    "asyncpg.PoolConnectionProxy": "asyncpg.Asyncpg",
    "pymysql.Connection": "pymysql.PyMySQL",
    "MySQLdb.Connection": "mysqlclient.Mysqlclient",
    "asyncmy.Connection": "asyncmy.Asyncmy",
    "sqlalchemy.Connection": "sqlalchemy.Core",
    "sqlalchemy.Session": "sqlalchemy.Orm",
    "sqlalchemy.scoped_session": "sqlalchemy.scoped",
    "sqlalchemy.AsyncConnection": "sqlalchemy.hop",
    "sqlalchemy.AsyncSession": "sqlalchemy.hop",
    "sqlalchemy.async_scoped_session": "sqlalchemy.scoped_hop",
    "django.BaseDatabaseWrapper": "django.Django",
    "django.ConnectionProxy": "django.proxied",
}
_FACTORIES = ("Engine", "Pool", "sessionmaker")


def blocking(connection: object) -> Adapter:
    found = recognise(connection)
    if isinstance(found, Bridge) or found.awaits:
        raise TransactionError(
            f"{_name(connection)} is asynchronous: use it with AsyncClient, or in an `async def` task"
        )
    return found


def awaiting(connection: object, *, borrowed: bool) -> Adapter | Bridge:
    found = recognise(connection)
    if isinstance(found, Bridge) or found.awaits:
        return found
    if borrowed and (bridge := getattr(found, "hop", None)):
        hop: Bridge = bridge()
        return hop
    raise TransactionError(f"{_name(connection)} blocks: use it with Client, or in a plain `def` task")


def native(connection: object) -> Adapter:
    """The handle of a driver's own connection. For one behind a hop, it is good only for what it knows offhand."""
    found = recognise(connection)
    return found.handle() if isinstance(found, Bridge) else found


def recognise(connection: object) -> Adapter | Bridge:
    cls: type = type(connection)
    if make := _maker(cls):
        return make(connection)
    if any(base.__name__.endswith(_FACTORIES) for base in cls.__mro__):
        raise TransactionError(
            f"{_name(connection)} makes connections, and is not in a transaction itself: "
            "pass the connection or session that your own writes are on"
        )
    if isinstance(connection, Executor):
        return _load("executor.wrap")(connection)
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
    return f"{type(connection).__module__}.{type(connection).__qualname__}"
