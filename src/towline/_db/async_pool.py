"""The awaiting pool, for every database. A connection belongs to one event loop, so each loop has a share."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from time import monotonic
from typing import Any, TypeVar

from towline._db.connection import AsyncConnection
from towline._db.contract import Work
from towline._db.forks import ForkAware, abandon
from towline._db.pool import check_wait
from towline._db.runner import adrive

T = TypeVar("T")


class AsyncConnectionPool(ForkAware):
    def __init__(self, connect: Callable[[], Awaitable[AsyncConnection]], size: int, timeout: float) -> None:
        self._connect = connect
        self._size = size
        self._timeout = timeout
        self._shares: dict[asyncio.AbstractEventLoop, _Share] = {}
        super().__init__()

    async def run(self, work: Work[T]) -> T:
        share = self._shares.get(asyncio.get_running_loop()) or await self._new_share()
        connection = await share.acquire()
        try:
            result = await adrive(work(connection.mode), connection.execute)
        except BaseException as error:
            await share.release(connection, keep=isinstance(error, Exception))
            raise
        await share.release(connection, keep=True)
        return result

    @asynccontextmanager
    async def __call__(self) -> AsyncIterator[Any]:
        share = self._shares.get(asyncio.get_running_loop()) or await self._new_share()
        connection = await share.acquire()
        keep = True
        try:
            yield connection.adapter.connection
        except BaseException as error:
            keep = isinstance(error, Exception)
            raise
        finally:
            connection.restore()
            await share.release(connection, keep=keep)

    async def close(self) -> None:
        for loop, share in list(self._shares.items()):
            if loop is asyncio.get_running_loop() or loop.is_closed():
                await share.close()
            else:
                with suppress(RuntimeError):  # It has closed since.
                    loop.call_soon_threadsafe(share.close_soon)

    def after_fork_in_child(self) -> None:
        if self._shares:
            abandon(self._shares)
        self._shares = {}

    async def _new_share(self) -> _Share:
        share = self._shares[asyncio.get_running_loop()] = _Share(self._connect, self._size, self._timeout)
        await anext(share.lifetime)
        for loop in list(self._shares):
            if loop.is_closed() and (stale := self._shares.pop(loop, None)):
                await stale.close()
        return share


class _Share:
    """One event loop's connections."""

    def __init__(self, connect: Callable[[], Awaitable[AsyncConnection]], size: int, timeout: float) -> None:
        self._connect = connect
        self._timeout = timeout
        self._slots = asyncio.Semaphore(size)
        self._open: set[AsyncConnection] = set()  # one that is not here is closed when it comes back
        self._idle: list[AsyncConnection] = []
        self._failing = False
        self.lifetime = self._until_loop_ends()

    async def acquire(self) -> AsyncConnection:
        since = monotonic()
        await self._slots.acquire()
        try:
            check_wait(since, self._timeout, self._failing)
            while self._idle:
                connection = self._idle.pop()
                if connection.alive():
                    return connection
                await self._drop(connection)
            connection = await self._connect()
            self._open.add(connection)
            return connection
        except BaseException as error:
            self._failing = isinstance(error, Exception)
            self._slots.release()
            raise

    async def release(self, connection: AsyncConnection, *, keep: bool) -> None:
        try:
            self._failing = keep and not connection.reusable()
            if keep and not self._failing and connection in self._open:
                self._idle.append(connection)
            else:
                await self._drop(connection)
        finally:
            self._slots.release()

    async def close(self) -> None:
        idle, self._idle, self._open = self._idle, [], set()
        for connection in idle:
            await self._drop(connection)
        if idle:
            await asyncio.sleep(0)  # Transports close on the loop's next turn.

    def close_soon(self) -> None:
        self._closing = asyncio.create_task(self.close())

    async def _drop(self, connection: AsyncConnection) -> None:
        self._open.discard(connection)
        with suppress(Exception):
            await connection.close()

    async def _until_loop_ends(self) -> AsyncGenerator[None, None]:
        """A loop's only farewell is to close its async generators."""
        try:
            yield
        finally:
            await self.close()
