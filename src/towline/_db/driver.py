"""What the SQL databases' drivers share, which is everything but connecting."""

from __future__ import annotations

from abc import ABC, abstractmethod
from functools import partial
from typing import TypeVar
from weakref import WeakValueDictionary

from towline._db import adapters, contract
from towline._db.adapters.base import Bridge
from towline._db.address import Address
from towline._db.async_pool import AsyncConnectionPool
from towline._db.borrowed import AwaitingBorrowed, BlockingBorrowed, HoppingBorrowed
from towline._db.connection import AsyncConnection, BaseConnection, Connection
from towline._db.contract import Op, PoolSettings, Statement
from towline._db.lent import AsyncTimedTransaction, TimedTransaction
from towline._db.pool import ConnectionPool
from towline._db.runner import adrive, drive
from towline._db.transaction import AwaitingTransaction, BlockingTransaction, HoppingTransaction
from towline._db.watchdog import watchdog

C = TypeVar("C", bound=BaseConnection)

FOREVER = float("inf")

# For handlers' connections. The timeout bounds connecting: what a handler sends is the handler's business.
HANDLER_SETTINGS = PoolSettings(size=1, timeout=30, lock_wait=FOREVER)
# For what we send on them. It is long because a step's completion may wait for the application's lock on its job.
LENT_REQUEST_TIMEOUT = 120.0


class SqlDriver(ABC):
    def __init__(self, address: Address) -> None:
        self.address = address
        self._lent: WeakValueDictionary[int, BaseConnection] = WeakValueDictionary()  # by the library's connection

    @abstractmethod
    def connect(self, settings: PoolSettings) -> Connection: ...

    @abstractmethod
    async def async_connect(self, settings: PoolSettings) -> AsyncConnection: ...

    def prepare(self, connection: BaseConnection, settings: PoolSettings) -> Op[None]:
        """The first operation on a new connection."""
        for sql in settings.setup:
            yield Statement(sql)

    def pool(self, settings: PoolSettings) -> contract.Pool:
        return ConnectionPool(partial(self._open, settings), settings.size, settings.timeout)

    def async_pool(self, settings: PoolSettings) -> contract.AsyncPool:
        return AsyncConnectionPool(partial(self._async_open, settings), settings.size, settings.timeout)

    def handler_pool(self, size: int) -> contract.HandlerPool:
        return ConnectionPool(lambda: self._to_lend(self._open(HANDLER_SETTINGS)), size, FOREVER)

    def async_handler_pool(self, size: int) -> contract.AsyncHandlerPool:
        async def connect() -> AsyncConnection:
            return self._to_lend(await self._async_open(HANDLER_SETTINGS))

        return AsyncConnectionPool(connect, size, FOREVER)

    def caller_tx(self, tx: object) -> contract.CallerTx:
        return BlockingBorrowed(adapters.blocking(tx), self.address)

    def async_caller_tx(self, tx: object) -> contract.AsyncCallerTx:
        found = adapters.awaiting(tx, borrowed=True)
        if isinstance(found, Bridge):
            return HoppingBorrowed(found, self.address)
        return AwaitingBorrowed(found, self.address)

    def transaction(self, connection: object) -> contract.Transaction:
        transaction = BlockingTransaction(adapters.blocking(connection), self.address)
        ours = self._lent.get(id(connection))
        return TimedTransaction(transaction, ours) if ours else transaction

    def async_transaction(self, connection: object) -> contract.AsyncTransaction:
        found = adapters.awaiting(connection, borrowed=False)
        if isinstance(found, Bridge):
            return HoppingTransaction(found, self.address)
        transaction = AwaitingTransaction(found, self.address)
        ours = self._lent.get(id(connection))
        return AsyncTimedTransaction(transaction, ours) if ours else transaction

    def _to_lend(self, connection: C) -> C:
        if self.address.kind != "sqlite":  # A file cannot stop answering, and its lock is worth any wait.
            connection.timeout = LENT_REQUEST_TIMEOUT
            watchdog.watch(connection)
            self._lent[id(connection.adapter.connection)] = connection
        return connection

    def _open(self, settings: PoolSettings) -> Connection:
        connection = self.connect(settings)
        try:
            drive(self.prepare(connection, settings), connection.execute)
        except BaseException:
            connection.close()
            raise
        return connection

    async def _async_open(self, settings: PoolSettings) -> AsyncConnection:
        connection = await self.async_connect(settings)
        try:
            await adrive(self.prepare(connection, settings), connection.execute)
        except BaseException:
            await connection.close()
            raise
        return connection
