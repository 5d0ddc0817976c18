"""Any other library, behind the caller's `Executor` or `AsyncExecutor`."""

from __future__ import annotations

import inspect
from collections.abc import Mapping
from typing import Any

from towline._common.errors import TransactionError
from towline._db.adapters.base import Adapter, as_text, formatted
from towline._db.contract import Rows, Statement
from towline._db.runner import Steps, adrive, drive

_KINDS = {"sqlite": "sqlite", "postgres": "postgres", "postgresql": "postgres", "mysql": "mysql", "mariadb": "mysql"}


class Wrapped(Adapter):
    autocommits = False  # There is no way to tell.

    def __init__(self, executor: Any) -> None:
        super().__init__(executor)
        if not isinstance(executor.dialect, str) or executor.dialect not in _KINDS:
            raise TransactionError(
                f"an Executor's `dialect` must be 'sqlite', 'postgres' or 'mysql', not {executor.dialect!r}"
            )
        self.connection = executor
        self.kind = _KINDS[executor.dialect]
        self.awaits = inspect.iscoroutinefunction(executor.execute)

    def execute(self, statement: Statement) -> Any:
        return (adrive if self.awaits else drive)(self._execute(statement))

    def enter(self) -> None:
        raise TransactionError(
            "an Executor cannot begin or commit, so it serves only as `tx=`: have the source yield the driver's "
            "connection that is under it"
        )

    def _execute(self, statement: Statement) -> Steps[Rows]:
        sql, params, many = statement
        rows = None
        for each in params if many else [params]:
            rows = yield self.connection.execute(formatted(sql) if each and self.kind != "sqlite" else sql, tuple(each))
        return as_text([tuple(row.values()) if isinstance(row, Mapping) else row for row in rows or ()])
