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

#: Either table shows that a prefix is a namespace, so the loss of one does not cost the others.
_TELLTALE_COLUMNS: Final = {
    "records": {"kind", "name", "body", "put_at", "expires_at"},
    "jobs": {"job_key", "key_hash", "key_for", "kept_from", "watched"},
}


def include_name(name: str | None, type_: str, parent_names: Mapping[Any, str | None]) -> bool:
    """For `context.configure` in env.py: keeps autogenerate away from Towline's tables, in any namespace."""
    namespace, _, table = (name or "").rpartition("_")
    if type_ != "table" or not namespace:
        return True
    try:
        connection = context.get_bind()
    except (NameError, AttributeError):  # outside env.py, as under `compare_metadata`, there is no connection to ask
        return namespace != "towline" or table not in _store("mysql").tables  # MySQL has every table
    if table not in _store(connection.dialect.name).tables:
        return True
    # An application may have a `print_jobs` of its own, so the name alone does not tell.
    inspector, schema = sqlalchemy.inspect(connection), parent_names.get("schema_name")
    return not any(
        columns.issubset(column["name"] for column in inspector.get_columns(f"{namespace}_{telltale}", schema))
        for telltale, columns in _TELLTALE_COLUMNS.items()
        if inspector.has_table(f"{namespace}_{telltale}", schema)
    )


def upgrade(op: Any, version: int, *, namespace: str = "towline") -> None:
    """For a revision's `upgrade()`: bring Towline's tables to this schema version, if they are not there yet.

    Offline it cannot look, and writes the statements that lead from the version before.
    """
    migration = op.get_context()
    store = _store(migration.dialect.name, namespace, getattr(migration.dialect, "default_schema_name", None))
    if type(version) is not int or not 1 <= version <= store.version:
        raise ConfigError(f"this Towline knows schema versions 1 to {store.version}, not {version!r}")
    if migration.as_sql:
        for sql, transactional in store.upgrade_statements(version - 1, version):
            with nullcontext() if transactional else migration.autocommit_block():
                migration.impl.static_output(f"{sql};")
    else:
        work = transact(store, lambda db: cast(SqlTransaction, db).migrate(version))
        drive(work(Mode.CALLER_TX), Core(op.get_bind()).execute)


def _store(dialect: str, namespace: str = "towline", database: str | None = None) -> SqlStore:
    """A store that only supplies SQL. MySQL's names the database, which SQLAlchemy calls the default schema."""
    database = quote(database or "offline", safe="")
    return cast(SqlStore, open_store(parse(with_namespace(f"{dialect}:///{database}", namespace))))
