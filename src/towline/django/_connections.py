"""Django's connections: as a link to the store, as a handler's transaction, and tidied between jobs."""

from __future__ import annotations

from collections.abc import AsyncIterator, Iterator
from contextlib import AbstractContextManager, nullcontext, suppress
from typing import Any, Final, TypeVar

from asgiref.sync import sync_to_async
from django import db
from django.db import connections, transaction

from towline._common.errors import StoreError, TransactionError
from towline._db.adapters.django import Django
from towline._db.address import Address
from towline._db.connection import describe
from towline._db.contract import Mode, Work
from towline._db.runner import drive
from towline._tasks.middleware import Middleware, hooks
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


def tidy() -> None:
    """What Django does around a request. A connection inside an atomic block is a test's."""
    for connection in connections.all(initialized_only=True):
        if not connection.in_atomic_block:
            connection.queries_log.clear()
            with suppress(db.Error):  # Django lets go of a connection even if closing it fails
                connection.close_if_unusable_or_obsolete()


class _Tidy(Middleware[None]):
    def handler(self, ctx: Any) -> Iterator[None]:
        tidy()
        try:
            yield
        finally:
            tidy()


class _AsyncTidy(Middleware[None]):
    """An `async def` task reaches the ORM through Django's thread, so that is where its connections are."""

    async def handler(self, ctx: Any) -> AsyncIterator[None]:
        await sync_to_async(tidy)()
        try:
            yield
        finally:
            await sync_to_async(tidy)()


#: By whether the task is `async def`.
HOOKS: Final = {False: hooks([_Tidy()], "handler")[0], True: hooks([_AsyncTidy()], "handler")[0]}
