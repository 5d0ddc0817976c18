"""Any other library, behind the caller's `Executor` or `AsyncExecutor`."""

from __future__ import annotations

import inspect
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from towline._common.errors import TransactionError
from towline._db.adapters.base import Adapter, as_text
from towline._db.contract import Rows, Statement
from towline._db.placeholders import formatted

_KINDS = {"sqlite": "sqlite", "postgres": "postgres", "postgresql": "postgres", "mysql": "mysql", "mariadb": "mysql"}


def wrap(executor: Any) -> Adapter:
    return AsyncWrapped(executor) if inspect.iscoroutinefunction(executor.execute) else Wrapped(executor)


class Wrapped(Adapter):
    def __init__(self, executor: Any) -> None:
        super().__init__(executor)
        if not isinstance(executor.dialect, str) or executor.dialect not in _KINDS:
            raise TransactionError(
                f"an Executor's `dialect` must be 'sqlite', 'postgres' or 'mysql', not {executor.dialect!r}"
            )
        self.kind = _KINDS[executor.dialect]

    def execute(self, statement: Statement) -> Any:
        rows = None
        for sql, params in self._runs(statement):
            rows = self.connection.execute(sql, params)
        return self._plain(rows)

    @property
    def autocommits(self) -> bool:
        return False

    @property
    def in_transaction(self) -> bool:
        return True  # The caller's word for it.

    def enter(self) -> None:
        raise TransactionError(
            "an Executor cannot begin or commit, so it serves only as `tx=`: have the source yield the driver's "
            "connection that is under it"
        )

    def _runs(self, statement: Statement) -> Iterator[tuple[str, Sequence[Any]]]:
        sql, params, many = statement
        for each in params if many else [params]:
            yield formatted(sql) if each and self.kind != "sqlite" else sql, tuple(each)

    def _plain(self, rows: Any) -> Rows:
        return as_text([tuple(row.values()) if isinstance(row, Mapping) else row for row in rows or ()])

    def rollback(self) -> Any:
        pass


class AsyncWrapped(Wrapped):
    awaits = True

    async def execute(self, statement: Statement) -> Rows:
        rows = None
        for sql, params in self._runs(statement):
            rows = await self.connection.execute(sql, params)
        return self._plain(rows)

    async def rollback(self) -> None:
        pass
