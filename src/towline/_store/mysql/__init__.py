"""MySQL and MariaDB."""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import cached_property, lru_cache
from types import MappingProxyType
from typing import Any

from towline._db.contract import PoolSettings, Statement
from towline._store import migrations
from towline._store.mysql import health
from towline._store.mysql.batching import NO_LIMITS
from towline._store.mysql.connect import MysqlDriver
from towline._store.mysql.literals import listed, literal
from towline._store.mysql.queries import MysqlTransaction
from towline._store.sql.store import PARAMETER, SIFTED, SqlStore

_NOW = "TIMESTAMPDIFF(MICROSECOND, TIMESTAMP'1970-01-01 00:00:00', UTC_TIMESTAMP(6))"
_SESSION = (
    "sql_mode = 'STRICT_ALL_TABLES,NO_ENGINE_SUBSTITUTION'",
    "optimizer_switch = 'semijoin=off'",  # A semi-join would sort the whole backlog instead of following an index.
    *NO_LIMITS,
)
#: Templates name seven partial indexes. MySQL has none, so each is a range of one of its four full indexes.
_SCANS = {
    "ready": ("ready", "stage = 1"),
    "timed": ("ready", "stage = 2 AND urgency = 0"),
    "lanes": ("lanes", "state = 'pending' AND kept = 0"),
    "held": ("lanes", "state = 'running'"),
    "rest": ("lanes", "state NOT IN ('pending', 'running')"),
    "troubled": ("lanes", "state IN ('dead', 'retrying', 'cancelled')"),
    "gates": ("gates", "place IS NOT NULL"),
}


class Store(SqlStore):
    fragments = MappingProxyType(
        {
            "order": "urgency, run_at, id",
            "kept": "kept",
            "lock": "FOR UPDATE",
            "skip": "FOR UPDATE SKIP LOCKED",
            "by_id": "FORCE INDEX (PRIMARY)",
            "has_pattern": f"LOWER(CONVERT(CONCAT_WS(' ', {', '.join(SIFTED)}, ' ') USING latin1)) "
            "REGEXP CONVERT({} USING latin1)",
            "integer": "SIGNED",
            "by_name": "FORCE INDEX (PRIMARY)",
            "by_sort_key": "FORCE INDEX (sorted)",
            "random": "LEFT(SHA2(CONCAT(UUID(), RAND()), 256), 32)",
        }
    )
    now = _NOW
    migrations = migrations.load("mysql")
    driver_class = MysqlDriver
    transaction_class = MysqlTransaction
    check_settings = health.settings
    tables = (*SqlStore.tables, "keys")

    @property
    def qualifier(self) -> str:
        return "`{}`.".format(self.address.database.replace("`", "``"))

    def scan(self, table: str, index: str) -> str:
        return "{} FORCE INDEX ({}) WHERE {}".format(table, *_SCANS[index])

    def pool_settings(self, size: int) -> PoolSettings:
        return PoolSettings(size, self.timeout, self.lock_wait, [f"SET {', '.join(_SESSION)}"])

    def statement(self, template: str, params: dict[str, Any]) -> Statement:
        pieces, end = self._pieces(template)
        sql: list[str] = []
        for text, is_list, name in pieces:
            if name == "now":
                sql += text, literal(self.clock()) if self.clock else _NOW
            else:
                sql += text, f"IN {listed(params[name])}" if is_list else literal(params[name])
        return Statement("".join(sql) + end)

    @cached_property
    def _pieces(self) -> Callable[[str], tuple[list[tuple[str, str | None, str]], str]]:
        return lru_cache(maxsize=512)(self._split)

    def _split(self, template: str) -> tuple[list[tuple[str, str | None, str]], str]:
        """For each parameter, the SQL before it, whether it is a list, and its name; then the remaining SQL."""
        # In MariaDB's Oracle mode, which a caller's connection may be in, '' can mean NULL and BODY is a keyword.
        template = re.sub(r"(?<!:)\bbody\b", "`body`", " ".join(template.split())).replace("''", literal(""))
        *parts, end = PARAMETER.split(template)
        return list(zip(map(self.expand, parts[::3]), parts[1::3], parts[2::3], strict=True)), self.expand(end)
