"""What the SQL databases' drivers share, which is everything but connecting."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import closing
from functools import partial
from typing import Any

from towline._common.errors import StoreError
from towline._db import contract
from towline._db.address import Address
from towline._db.caller_tx import CallerTx
from towline._db.contract import Op, PoolSettings, Statement, Unavailable, Work
from towline._db.errors import translate
from towline._db.pool import AsyncConnection, AsyncConnectionPool, BaseConnection, Connection, ConnectionPool
from towline._db.runner import Steps, adrive, drive
from towline._db.same_database import SameDatabase
from towline._db.transaction import HandlerTransaction

FOREVER = float("inf")

# For handlers' connections. The timeout bounds connecting: what a handler sends is the handler's business.
HANDLER_SETTINGS = PoolSettings(size=1, timeout=30, lock_wait=FOREVER)
# For what we send on them. It is long because a step's completion may wait for the application's lock on its job.
_HANDLER_REQUEST_TIMEOUT = 120.0


class SqlDriver(ABC):
    def __init__(self, address: Address) -> None:
        self.address = address
        self._same_database = SameDatabase(address)

    @abstractmethod
    def connect(self, settings: PoolSettings) -> Connection: ...

    @abstractmethod
    async def async_connect(self, settings: PoolSettings) -> AsyncConnection: ...

    @abstractmethod
    def classify(self, error: Exception) -> type[StoreError] | None:
        """What a library's error means; None if the connection is no more use after it."""

    def translate(self, error: Exception) -> StoreError:
        """For an error on a connection that is not ours but that we answer for, such as Django's."""
        return translate(self.address, error, self.classify(error) or Unavailable)

    def prepare(self, connection: BaseConnection, settings: PoolSettings) -> Op[None]:
        """The first operation on a new connection."""
        for sql in settings.setup:
            yield Statement(sql)

    def pool(self, settings: PoolSettings) -> contract.Pool:
        return ConnectionPool(partial(self._open, settings), settings.size, settings.timeout)

    def async_pool(self, settings: PoolSettings) -> contract.AsyncPool:
        return AsyncConnectionPool(partial(self._async_open, settings), settings.size, settings.timeout)

    def handler_pool(self, size: int, *, is_async: bool = False) -> contract.HandlerPool:
        if is_async:
            return AsyncConnectionPool(partial(self._async_open, HANDLER_SETTINGS), size, FOREVER)
        return ConnectionPool(partial(self._open, HANDLER_SETTINGS), size, FOREVER)

    def identify_by(self, is_store: Work[bool]) -> None:
        self._same_database.is_store = is_store

    def caller_tx(self, tx: object, *, is_async: bool = False) -> contract.CallerTx:
        return CallerTx(tx, self._same_database, is_async=is_async)

    def transaction(self, connection: object, *, is_async: bool = False) -> contract.Transaction:
        return HandlerTransaction(connection, self._same_database, self._kill, is_async=is_async)

    def _kill(self, session_id: int) -> None:
        """End a MySQL session."""
        with closing(self.connect(HANDLER_SETTINGS)) as connection:
            connection.execute(Statement(f"KILL {session_id:d}"))

    def _open(self, settings: PoolSettings) -> Any:
        return drive(self._set_up(self.connect, drive, settings))

    def _async_open(self, settings: PoolSettings) -> Any:
        return adrive(self._set_up(self.async_connect, adrive, settings))

    def _set_up(self, connect: Callable[..., Any], run: Callable[..., Any], settings: PoolSettings) -> Steps[Any]:
        connection = yield connect(settings)
        try:
            yield run(self.prepare(connection, settings), connection.execute)
        except BaseException:
            yield connection.close()
            raise
        if settings is HANDLER_SETTINGS:
            connection.timeout = _HANDLER_REQUEST_TIMEOUT
        return connection
