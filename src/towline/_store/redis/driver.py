"""Every way of reaching a Redis store: our own pools, a caller's pipeline, and a handler's."""

from __future__ import annotations

from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager
from functools import cached_property
from time import monotonic
from typing import Any, Final, TypeVar

from towline._db.address import Address
from towline._db.async_pool import AsyncConnectionPool
from towline._db.contract import Mode, Op, PoolSettings, Work
from towline._db.pool import ConnectionPool
from towline._db.runner import adrive, drive
from towline._store.redis.connect import spare_pipelines, target_of
from towline._store.redis.pipelines import (
    AsyncPipelineLink,
    AsyncStep,
    PipelineLink,
    Pipelines,
    Step,
    relay,
    seal,
)
from towline._store.redis.session import Overtaken, Request, Session
from towline._store.redis.wire import AsyncWire, BlockingWire

T = TypeVar("T")

#: For the reads and commits that go with pipelines.
_BESIDE_PIPELINES: Final = PoolSettings(size=10, timeout=30, lock_wait=25)
_LONGEST_TURN: Final = 30.0


class RedisDriver:
    def __init__(self, address: Address) -> None:
        self._address, self._target = address, target_of(address)
        self._pipelines = Pipelines(address)

    def pool(self, settings: PoolSettings) -> Pool:
        return Pool(self._sessions(settings), self._close)

    def async_pool(self, settings: PoolSettings) -> AsyncPool:
        return AsyncPool(self._async_sessions(settings), self._aclose)

    def caller_tx(self, tx: object) -> PipelineLink:
        return PipelineLink(self._pipelines, tx, self._own.run)

    def async_caller_tx(self, tx: object) -> AsyncPipelineLink:
        return AsyncPipelineLink(self._pipelines, tx, self._async_own.run)

    def handler_pool(self, size: int) -> HandlerPool:
        return HandlerPool(spare_pipelines("redis"), self._close)

    def async_handler_pool(self, size: int) -> AsyncHandlerPool:
        return AsyncHandlerPool(spare_pipelines("redis.asyncio"), self._aclose)

    def transaction(self, connection: object) -> Step:
        return Step(self._pipelines, connection, self._own.run)

    def async_transaction(self, connection: object) -> AsyncStep:
        return AsyncStep(self._pipelines, connection, self._async_own.run)

    @cached_property
    def _own(self) -> Pool:
        return self.pool(_BESIDE_PIPELINES)

    @cached_property
    def _async_own(self) -> AsyncPool:
        return self.async_pool(_BESIDE_PIPELINES)

    def _close(self) -> None:
        """Nobody closes a driver, so its own connections go with any pool's. They reopen on demand."""
        if "_own" in vars(self):
            self._own.sessions.close()

    async def _aclose(self) -> None:
        if "_async_own" in vars(self):
            await self._async_own.sessions.close()

    def _sessions(self, settings: PoolSettings) -> ConnectionPool:
        def connect() -> Any:
            return _BlockingSession(self._address, self._target, settings, BlockingWire())

        return ConnectionPool(connect, self._size(settings), settings.timeout)

    def _async_sessions(self, settings: PoolSettings) -> AsyncConnectionPool:
        async def connect() -> Any:
            return _AsyncSession(self._address, self._target, settings, AsyncWire())

        return AsyncConnectionPool(connect, self._size(settings), settings.timeout)

    def _size(self, settings: PoolSettings) -> int:
        return int(min(settings.size, self._target.options.get("max_connections", settings.size)))


class _BlockingSession(Session):
    def execute(self, request: Request) -> Any:
        return drive(self.perform(request))

    def close(self) -> None:
        self._wire.close()


class _AsyncSession(Session):
    async def execute(self, request: Request) -> Any:
        return await adrive(self.perform(request))

    async def close(self) -> None:
        await self._wire.close()


def _insisting(work: Work[T]) -> Work[T]:
    """Once overtaken, work asks for the turn as it tries again, so that no stream of smaller writes can starve it."""

    def insist(mode: Mode) -> Op[T]:
        turn, since = 0, monotonic()

        def send(request: Request) -> Op[Any]:
            nonlocal turn, since
            try:
                return (yield request._replace(turn=turn) if turn else request)
            except Overtaken:
                # Long enough for another try like the last, and short in case this process dies with it.
                turn, since = round(1000 * min(1 + 3 * (monotonic() - since), _LONGEST_TURN)), monotonic()
                raise

        return relay(work(mode), send)

    return insist


class Pool:
    def __init__(self, sessions: ConnectionPool, on_close: Callable[[], None]) -> None:
        self.sessions, self._on_close = sessions, on_close

    def run(self, work: Work[T]) -> T:
        return self.sessions.run(_insisting(work))

    def close(self) -> None:
        self.sessions.close()
        self._on_close()


class AsyncPool:
    def __init__(self, sessions: AsyncConnectionPool, on_close: Callable[[], Any]) -> None:
        self.sessions, self._on_close = sessions, on_close

    async def run(self, work: Work[T]) -> T:
        return await self.sessions.run(_insisting(work))

    async def close(self) -> None:
        await self.sessions.close()
        await self._on_close()


class HandlerPool:
    """A lent pipeline only gathers commands. It has no connection, so no handler waits for one."""

    def __init__(self, make: Callable[[], Any], on_close: Callable[[], None]) -> None:
        self._make, self._on_close = make, on_close

    @contextmanager
    def __call__(self) -> Iterator[Any]:
        yield seal(self._make())

    def close(self) -> None:
        self._on_close()


class AsyncHandlerPool:
    def __init__(self, make: Callable[[], Any], on_close: Callable[[], Any]) -> None:
        self._make, self._on_close = make, on_close

    @asynccontextmanager
    async def __call__(self) -> AsyncIterator[Any]:
        yield seal(self._make())

    async def close(self) -> None:
        await self._on_close()
