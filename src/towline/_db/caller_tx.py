"""Running an operation inside the caller's transaction, which stays the caller's to end."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from towline._common.errors import TransactionError
from towline._db.adapters import Access
from towline._db.contract import Mode, Op, Statement, Work
from towline._db.same_database import SameDatabase


class CallerTx:
    def __init__(self, tx: object, same_database: SameDatabase, *, is_async: bool) -> None:
        self._access = Access(tx, is_async=is_async, bridge_django=True)
        self._same_database = same_database

    def run(self, work: Work[Any]) -> Any:
        return self._access.run_op(self._run(work))

    def after_commit(self, callback: Callable[[], None]) -> bool:
        return self._access.adapter.after_commit(callback)

    def _run(self, work: Work[Any]) -> Op[Any]:
        adapter = self._access.adapter
        self._same_database.check(adapter)
        adapter.join()
        autocommits = adapter.autocommits and not adapter.driver.in_transaction
        if autocommits and adapter.kind == "mysql":  # Where its default is off, MySQL tells drivers that it is on.
            [(autocommits,)] = yield Statement("SELECT @@autocommit")
        if autocommits:
            raise TransactionError(
                "`tx` is in autocommit mode and no transaction is open, so the job would not commit together with "
                f"your writes: {adapter.how_to_begin}, or leave `tx` out"
            )
        yield from self._same_database.verify(adapter)
        return (yield from work(Mode.CALLER_TX))
