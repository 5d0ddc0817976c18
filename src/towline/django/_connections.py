"""Django's connections: as a way to the store, and as a handler's transaction."""

from __future__ import annotations

from contextlib import AbstractContextManager, nullcontext, suppress
from typing import Any, Final, TypeVar

from django import db
from django.db import connections, transaction

from towline._common.errors import StoreError, TransactionError
from towline._db.adapters.django import Django
from towline._db.address import Address
from towline._db.contract import Mode, Work
from towline._db.errors import describe
from towline._db.runner import drive
from towline.django import _settings

T = TypeVar("T")

_TRIES: Final = 5
#: A deadlock or a lost race, on MySQL and on PostgreSQL.
_WORTH_REPEATING: Final = {1020, 1213, "40001", "40P01"}


class Link:
    """Runs operations on the calling thread's connection, each in an atomic block of its own if `atomic`."""

    def __init__(self, address: Address, *, atomic: bool) -> None:
        self._address, self._atomic = address, atomic

    def run(self, work: Work[T]) -> T:
        connection, tries = connections[_settings.alias()], 0
        while True:
            try:
                with transaction.atomic(using=connection.alias) if self._atomic else nullcontext():
                    return drive(work(Mode.CALLER_TX), Django(connection).execute)
            except db.Error as error:
                if connection.in_atomic_block or (connection.connection and not connection.autocommit):
                    raise  # the caller's transaction, so the error that the caller expects
                if connection.connection and not connection.is_usable():
                    with suppress(db.Error):
                        connection.close()  # outside a request, nothing else would
                if (tries := tries + 1) == _TRIES or not _lost_a_race(error):
                    raise StoreError(f"{self._address} failed: {describe(self._address, error)}") from error

    def close(self) -> None:
        """The connections are Django's."""


def _lost_a_race(error: Exception) -> bool:
    cause = error.__cause__
    codes = (getattr(cause, "sqlstate", None), getattr(cause, "pgcode", None), *error.args[:1])
    return any(code in _WORTH_REPEATING for code in codes)


def atomic() -> AbstractContextManager[Any]:
    """The source for `ctx.begin` and `ctx.prepare` that makes the ORM's writes part of the step's transaction.

    They give Django's connection. It is for `def` tasks only.
    """
    return _Source()


class _Source:
    """It only hands over the connection: the step's transaction opens and ends the atomic block."""

    def __enter__(self) -> Any:
        return connections[_settings.alias()]

    def __exit__(self, *exception: object) -> None:
        pass

    async def __aenter__(self) -> None:
        raise TransactionError(
            "Django has no asynchronous transactions, so `atomic` cannot serve an `async def` task: "
            "make the task a plain `def`, with a towline.Context"
        )

    async def __aexit__(self, *exception: object) -> None:
        pass
