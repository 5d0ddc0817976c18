"""A Django connection. Statements go through its cursor, so its checks, wrappers and query log see them.

On PostgreSQL, those that travel with a step's BEGIN or COMMIT go to the driver, as Django's own BEGIN and COMMIT do.
"""

from __future__ import annotations

import logging
from collections.abc import Callable
from typing import Any

from asgiref.sync import sync_to_async
from django.db import connections, transaction

from towline._common.errors import TransactionError
from towline._db.adapters import native
from towline._db.adapters.base import ENDED, Adapter, Bridge, Destination, as_text, run_formatted
from towline._db.contract import Rows, Statement

logger = logging.getLogger("towline")


class Django(Adapter):
    how_to_begin = "do both inside `transaction.atomic()`"
    ending_methods = ()  # Inside `atomic`, Django itself refuses.

    def __init__(self, connection: Any) -> None:
        super().__init__(connection)
        self.kind = "postgres" if connection.vendor == "postgresql" else connection.vendor
        self._atomic: Any = None
        self._committed = False
        self._driver: Adapter | None = None

    def bridge(self) -> Bridge:
        """Async code reaches the ORM through this thread, so that is where its transaction is."""
        alias = self.connection.alias
        return Bridge(lambda function: sync_to_async(function)(), lambda: Django(connections[alias]))

    def execute(self, statement: Statement) -> Rows:
        rows = run_formatted(self.connection.cursor(), statement)
        return as_text(rows) if self.kind == "mysql" else rows

    @property
    def autocommits(self) -> bool:
        return not self.connection.in_atomic_block and bool(self.connection.get_autocommit())

    @property
    def driver(self) -> Adapter:
        if not self._driver or self._driver.given is not self.connection.connection:
            self.connection.ensure_connection()
            self._driver = native(self.connection.connection)
        return self._driver

    @property
    def failed(self) -> bool | None:
        return self.driver.failed

    def destination(self) -> Destination | None:
        settings = self.connection.settings_dict
        port = str(settings["PORT"])
        destination = settings["HOST"], int(port) if port.isdecimal() else None, settings["NAME"]
        return None if self.kind == "sqlite" else destination

    def file(self) -> str | None:
        return self.driver.file() if self.kind == "sqlite" else None

    def after_commit(self, callback: Callable[[], None]) -> bool:
        if not self.connection.in_atomic_block:
            return False
        self.connection.on_commit(callback, robust=True)
        return True

    def enter(self) -> None:
        if self._atomic is None:
            self.nested = self.connection.in_atomic_block
            atomic = transaction.atomic(using=self.connection.alias)
            atomic.__enter__()
            self._atomic = atomic
            if not self.nested:
                self.connection.on_commit(self._note_commit)

    def begin(self, *commands: str) -> None:
        if self.kind != "postgres" or self.nested:
            super().begin(*commands)
        else:
            with self.connection.wrap_database_errors:
                self.driver.begin(*commands)

    def check(self) -> None:
        if self.nested and self._atomic not in self.connection.atomic_blocks:
            raise TransactionError(
                "ctx.begin() was called inside the handler's own transaction.atomic(), which ended first, so the "
                "writes were rolled back: remove that block or decorator, or call ctx.begin() before it"
            )
        if self.connection.closed_in_transaction or self._atomic not in self.connection.atomic_blocks[-1:]:
            raise TransactionError(ENDED)
        if self.connection.needs_rollback:
            raise TransactionError(
                "the step's transaction is marked for rollback, by `set_rollback` or a database error that the handler "
                "caught: let the error propagate, or put the statement in a nested `atomic()`"
            )

    def commit(self) -> None:
        atomic, self._atomic = self._atomic, None
        try:
            atomic.__exit__(None, None, None)
        except Exception:
            if not self._committed:
                raise
            logger.exception("An on_commit callback failed after its step had committed")
        if self._is_manual():
            self.connection.commit()

    @property
    def can_commit_in_sql(self) -> bool:
        return not self.nested and self.connection.commit_on_exit and self.driver.can_commit_in_sql

    def commit_after(self, commands: str) -> None:
        with self.connection.wrap_database_errors:
            self.driver.commit_after(commands)
        self.commit()  # It has nothing left to send, but runs the `on_commit` callbacks.

    def rollback(self) -> None:
        atomic, self._atomic = self._atomic, None
        if atomic is None:
            return
        if atomic not in self.connection.atomic_blocks and self.connection.atomic_blocks:
            # Django ends the innermost block, whichever is left. So one around ours has ended ours, and is still open.
            self.connection.atomic_blocks[-1].__exit__(TransactionError, None, None)
        while atomic in self.connection.atomic_blocks:  # With any that the handler left open.
            self.connection.atomic_blocks[-1].__exit__(TransactionError, None, None)
        if self._is_manual():
            self.connection.rollback()

    def _note_commit(self) -> None:
        self._committed = True

    def _is_manual(self) -> bool:
        """With AUTOCOMMIT off, the outermost `atomic` is only a savepoint."""
        return not self.nested and not self.connection.autocommit and self.connection.connection is not None


def proxied(proxy: Any) -> Adapter:
    if not hasattr(proxy, "vendor"):  # The same class stands in for caches.
        raise TransactionError("this is not a database connection: pass `django.db.connection`")
    return Django(connections[proxy.alias])
