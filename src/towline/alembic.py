"""Towline's tables in a database that Alembic migrates. It needs `towline[alembic]`."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import nullcontext
from typing import TYPE_CHECKING, Any, Final, cast
from urllib.parse import quote

from towline._common.errors import ConfigError
from towline._db.address import parse, with_namespace
from towline._db.contract import Mode
from towline._db.extras import require
from towline._db.runner import drive
from towline._ops.transactions import transact
from towline._store import open_store
from towline._store.sql.store import SqlStore
from towline._store.sql.transaction import SqlTransaction

if not TYPE_CHECKING:
    require("alembic", "alembic")

import sqlalchemy
from alembic import context

from towline._db.adapters.sqlalchemy import Core

__all__ = ["include_name", "upgrade"]

_RECORDS_COLUMNS: Final = {"kind", "name", "body", "put_at", "expires_at"}


def include_name(name: str | None, type_: str, parent_names: Mapping[Any, str | None]) -> bool:
    """For `context.configure` in env.py: keeps autogenerate away from Towline's tables, in any namespace."""
    namespace, _, table = (name or "").rpartition("_")
    if type_ != "table" or not namespace:
        return True
    connection = context.get_bind()
    if table not in _store(connection.dialect).tables:
        return True
    # An application may have a `print_jobs` of its own, so a prefix is a namespace only if it has our records table.
    inspector, records = sqlalchemy.inspect(connection), (f"{namespace}_records", parent_names.get("schema_name"))
    columns = inspector.get_columns(*records) if inspector.has_table(*records) else []
    return not _RECORDS_COLUMNS.issubset(column["name"] for column in columns)


def upgrade(op: Any, version: int, *, namespace: str = "towline") -> None:
    """For a revision's `upgrade()`: bring Towline's tables to this schema version, if they are not there yet.

    Offline it cannot look, and writes the statements that lead from the version before.
    """
    migration = op.get_context()
    store = _store(migration.dialect, namespace)
    if type(version) is not int or not 1 <= version <= store.version:
        raise ConfigError(f"this Towline knows schema versions 1 to {store.version}, not {version!r}")
    if migration.as_sql:
        for sql, transactional in store.upgrade_statements(version - 1, version):
            with nullcontext() if transactional else migration.autocommit_block():
                migration.impl.static_output(f"{sql};")
    else:
        work = transact(store, lambda db: cast(SqlTransaction, db).migrate(version))
        drive(work(Mode.CALLER_TX), Core(op.get_bind()).execute)


def _store(dialect: sqlalchemy.Dialect, namespace: str = "towline") -> SqlStore:
    """A store that only supplies SQL. MySQL's names the database, which SQLAlchemy calls the default schema."""
    database = quote(getattr(dialect, "default_schema_name", None) or "offline", safe="")
    return cast(SqlStore, open_store(parse(with_namespace(f"{dialect.name}:///{database}", namespace))))
