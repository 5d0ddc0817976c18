"""Deadlines for what we send on a connection that we lent. What its handler sends is the handler's business."""

from __future__ import annotations

from typing import TypeVar

from towline._db.connection import BaseConnection
from towline._db.contract import AsyncTransaction, Transaction, Work

T = TypeVar("T")


class TimedTransaction:
    def __init__(self, transaction: Transaction, connection: BaseConnection) -> None:
        self._transaction = transaction
        self._connection = connection

    def begin(self) -> None:
        with self._connection:
            self._transaction.begin()

    def run(self, work: Work[T]) -> T:
        with self._connection:
            return self._transaction.run(work)

    def commit(self) -> None:
        with self._connection:
            self._transaction.commit()

    def rollback(self) -> None:
        with self._connection:
            self._transaction.rollback()

    def interrupt(self) -> None:
        self._transaction.interrupt()


class AsyncTimedTransaction:
    def __init__(self, transaction: AsyncTransaction, connection: BaseConnection) -> None:
        self._transaction = transaction
        self._connection = connection

    async def begin(self) -> None:
        with self._connection:
            await self._transaction.begin()

    async def run(self, work: Work[T]) -> T:
        with self._connection:
            return await self._transaction.run(work)

    async def commit(self) -> None:
        with self._connection:
            await self._transaction.commit()

    async def rollback(self) -> None:
        with self._connection:
            await self._transaction.rollback()
