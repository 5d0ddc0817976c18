"""Django's connections: as a way to the store, and as a handler's transaction."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from contextvars import ContextVar
from time import monotonic
from typing import Any, Final, TypeVar, cast

from django import db
from django.db import connections, transaction

from towline._common.errors import Contended, TransactionError
from towline._db.adapters.django import Django
from towline._db.contract import Deadlock, Mode, Work
from towline._db.driver import SqlDriver
from towline._db.runner import drive
from towline._store.contract import Store
from towline._tasks.middleware import Hook, Middleware
from towline.django import _settings

T = TypeVar("T")

#: How often an operation is tried if it keeps deadlocking, or losing races within `_RACE` seconds.
_TRIES: Final = 5
_RACE: Final = 2.0

#: By database, how many atomic blocks were open as the running handler started.
_depths_at_start: Final[ContextVar[dict[str, int] | None]] = ContextVar("towline_atomic_depths", default=None)


def open_transaction() -> Any:
    """Django's connection, if the application has a transaction open on it. Finding out does not connect."""
    connection = connections[_settings.alias()]
    autocommit = connection.autocommit if connection.connection else connection.settings_dict["AUTOCOMMIT"]
    return connection if connection.in_atomic_block or not autocommit else None


def open_block() -> str | None:
    """Blocks that were open before the handler started, a test's or an eager caller's, are not its own."""
    before = _depths_at_start.get() or {}
    is_inside = any(depth > before.get(alias, 0) for alias, depth in _depths().items())
    return "transaction.atomic()" if is_inside else None


def _depths() -> dict[str, int]:
    return {each.alias: len(each.atomic_blocks) for each in connections.all(initialized_only=True)}


@contextmanager
def _noting_depths(ctx: object) -> Iterator[None]:
    token = _depths_at_start.set(_depths())
    try:
        yield
    finally:
        _depths_at_start.reset(token)


HOOK: Final = Hook(Middleware(), _noting_depths, is_async=False)


class DjangoPool:
    """Runs operations on the calling thread's connection, each in an atomic block of its own if `atomic`."""

    def __init__(self, store: Store, *, atomic: bool) -> None:
        self._driver, self._atomic = cast(SqlDriver, store.driver), atomic

    def run(self, work: Work[T]) -> T:
        connection, tries, started = connections[_settings.alias()], 0, monotonic()
        while True:
            try:
                with transaction.atomic(using=connection.alias) if self._atomic else nullcontext():
                    return drive(work(Mode.CALLER_TX), Django(connection).execute)
            except db.Error as error:
                if open_transaction():
                    raise  # code inside `atomic()` expects Django's errors
                if connection.connection and not connection.is_usable():
                    with suppress(db.Error):
                        connection.close()  # outside a request, nothing else would
                ours = self._driver.translate(error.__cause__ or error)
                raced = isinstance(ours, Contended) and monotonic() - started < _RACE
                if (tries := tries + 1) == _TRIES or not (raced or isinstance(ours, Deadlock)):
                    raise ours from error

    def close(self) -> None:
        """Django closes its own connections."""


def atomic() -> AbstractContextManager[Any]:
    """The source for `ctx.begin` and `ctx.prepare` that makes the ORM's writes part of the step's transaction.

    They give Django's connection. It is for `def` tasks only.
    """
    return _Source()


class _Source(nullcontext[None]):
    """Only hands over the connection. The Django adapter opens and ends the atomic block."""

    def __enter__(self) -> Any:
        return connections[_settings.alias()]

    async def __aenter__(self) -> None:
        raise TransactionError(
            "Django has no asynchronous transactions, so `atomic` cannot serve an `async def` task: "
            "make the task a plain `def`, with a towline.Context"
        )
