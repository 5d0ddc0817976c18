"""MySQL and MariaDB."""

from __future__ import annotations

import math
from functools import lru_cache
from types import MappingProxyType
from typing import Any

from towline._db.address import Address
from towline._db.contract import Mode, PoolSettings, Statement
from towline._store.mysql.connect import MysqlDriver
from towline._store.mysql.literals import listed, literal
from towline._store.mysql.queries import StoreTransaction
from towline._store.mysql.schema import FIRST_MIGRATION, SCANS
from towline._store.sql.dialect import PARAMETER, Dialect

_OPTIONS = " ENGINE = InnoDB ROW_FORMAT = DYNAMIC"
_NOW = "TIMESTAMPDIFF(MICROSECOND, TIMESTAMP'1970-01-01 00:00:00', UTC_TIMESTAMP(6))"
# A semi-join would trade the order of an index for a sort of the whole backlog.
_SESSION = "SET SESSION sql_mode = 'STRICT_ALL_TABLES,NO_ENGINE_SUBSTITUTION', optimizer_switch = 'semijoin=off'"


class Store(Dialect):
    words = MappingProxyType(
        {
            "order": "urgency, run_at, id",
            "kept": "kept",
            "lock": "FOR UPDATE",
            "skip": "FOR UPDATE SKIP LOCKED",
            "by_id": "FORCE INDEX (PRIMARY)",
            "random": "LEFT(SHA2(CONCAT(UUID(), RAND()), 256), 32)",
            "serial": "BIGINT NOT NULL AUTO_INCREMENT PRIMARY KEY",
            # Bytes compare exactly, and no connection's character set converts them.
            "name": "VARBINARY(255)",
            "text": "LONGBLOB",
            "options": _OPTIONS,
            "jobs_options": _OPTIONS,
            "edges_options": _OPTIONS,
        }
    )
    now = _NOW
    migrations = (FIRST_MIGRATION,)
    tables = (*Dialect.tables, "keys")

    def __init__(self, address: Address) -> None:
        super().__init__(address)
        self.qualify("`{}`.".format(address.database.replace("`", "``")))
        self._pieces = lru_cache(maxsize=512)(self._split)
        self._patience = 30

    def new_driver(self) -> MysqlDriver:
        return MysqlDriver(self.address)

    def scan(self, table: str, index: str) -> str:
        return "{} FORCE INDEX ({}) WHERE {}".format(table, *SCANS[index])

    def settings(self, size: int, timeout: float, lock_wait: float) -> PoolSettings:
        self._patience = math.ceil(min(timeout, 3600))
        return PoolSettings(size, timeout, lock_wait, [_SESSION])

    def transaction(self, mode: Mode) -> StoreTransaction:
        return StoreTransaction(self, mode, self._patience)

    def statement(self, template: str, params: dict[str, Any]) -> Statement:
        pieces, end = self._pieces(template)
        sql: list[str] = []
        for text, among, name in pieces:
            if name == "now":
                sql += text, literal(self.clock()) if self.clock else _NOW
            else:
                sql += text, f"IN {listed(params[name])}" if among else literal(params[name])
        return Statement("".join(sql) + end)

    def _split(self, template: str) -> tuple[list[tuple[str, str | None, str]], str]:
        *parts, end = PARAMETER.split(" ".join(template.split()))
        return list(zip(map(self.expand, parts[::3]), parts[1::3], parts[2::3], strict=True)), self.expand(end)
