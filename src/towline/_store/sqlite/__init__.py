"""SQLite."""

from __future__ import annotations

import sqlite3
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any

from towline._common.stored import write
from towline._store import migrations
from towline._store.sql.store import INDEXES, SIFTED, SqlStore
from towline._store.sqlite import health
from towline._store.sqlite.connect import SqliteDriver
from towline._store.sqlite.queries import SqliteTransaction

# Only `octet_length` measures a value without reading it.
_SIZE = "octet_length({})" if sqlite3.sqlite_version_info >= (3, 43) else "length(CAST({} AS BLOB))"
_SIFTED = " || ".join(f"ifnull({column}, '') || ' '" for column in SIFTED)


@dataclass(frozen=True)
class Store(SqlStore):
    self_migrating: bool = True

    fragments = MappingProxyType(
        {
            "order": "priority DESC, run_at, id",  # the order in which jobs run
            "lock": "",  # after a SELECT: hold its rows
            "skip": "",  # the same, leaving out those that others hold
            "by_id": "NOT INDEXED",  # after the jobs table: use its primary key
            "instant": "?",  # a time that is sent as a parameter
            "random": "lower(hex(randomblob(16)))",  # a new installation's id
            "has_pattern": f"lower({_SIFTED}) GLOB '*' || {{}} || '*'",  # see `sift`
            "args_size": _SIZE.format("args"),
            "output_size": _SIZE.format("output"),
        }
    )
    now = None
    among = "IN (SELECT value FROM json_each(?))"
    migrations = migrations.load("sqlite")
    driver_class = SqliteDriver
    transaction_class = SqliteTransaction
    check_settings = health.settings
    single_writer = True

    def scan(self, table: str, index: str) -> str:
        return f"{table} INDEXED BY {self.prefix}{index} WHERE {INDEXES[index]}"

    def expand(self, template: str) -> str:
        """Recent versions compile a statement again on each run if its LIMIT is a bare parameter."""
        return super().expand(template).replace("LIMIT ?", "LIMIT 0 + ?")

    def pack(self, values: Any) -> str:
        return write(list(values))
