"""Every way of reaching a Redis store: our own pools, a caller's pipeline, and a handler's."""

from __future__ import annotations

from typing import Any, Final

from towline._db.address import Address
from towline._db.contract import PoolSettings, Work
from towline._db.pool import AsyncConnectionPool, ConnectionPool
from towline._store.redis.pipelines import CallerPipeline, HandlerPipeline, HandlerPool, Pipelines
from towline._store.redis.session import AsyncSession, BlockingSession
from towline._store.redis.url import Target, target_of

_FOR_PIPELINES: Final = PoolSettings(size=10, timeout=30, lock_wait=25)


class RedisDriver:
    def __init__(self, address: Address) -> None:
        self._target = target_of(address)
        # A pipeline gives no answers, so the reads that go with it need connections of ours. Nobody closes a driver,
        # so these close whenever another of its pools does, and reopen on demand.
        self._pipelines = {  # by `is_async`
            False: Pipelines(address, _Pool(self._target, _FOR_PIPELINES), is_async=False),
            True: Pipelines(address, _AsyncPool(self._target, _FOR_PIPELINES), is_async=True),
        }

    def pool(self, settings: PoolSettings) -> _Pool:
        return _Pool(self._target, settings, also_close=self._pipelines[False].pool)

    def async_pool(self, settings: PoolSettings) -> _AsyncPool:
        return _AsyncPool(self._target, settings, also_close=self._pipelines[True].pool)

    def caller_tx(self, tx: object, *, is_async: bool = False) -> CallerPipeline:
        return CallerPipeline(self._pipelines[is_async], tx)

    def handler_pool(self, size: int, *, is_async: bool = False) -> HandlerPool:
        return HandlerPool(self._pipelines[is_async])

    def transaction(self, connection: object, *, is_async: bool = False) -> HandlerPipeline:
        return HandlerPipeline(self._pipelines[is_async], connection)

    def identify_by(self, is_store: Work[bool]) -> None:
        """A pipeline cannot run an operation, so `Pipelines` checks it in a way of its own."""


class _Pool(ConnectionPool):
    def __init__(self, target: Target, settings: PoolSettings, also_close: Any = None) -> None:
        def connect() -> Any:
            return BlockingSession(target, settings)

        super().__init__(connect, int(min(settings.size, target.max_connections)), settings.timeout)
        self._also_close = also_close

    def close(self) -> None:
        super().close()
        if self._also_close:
            self._also_close.close()


class _AsyncPool(AsyncConnectionPool):
    def __init__(self, target: Target, settings: PoolSettings, also_close: Any = None) -> None:
        async def connect() -> Any:
            # At once, so that a worker can tell a refused connection from a request that failed, and use another.
            await (session := AsyncSession(target, settings)).connect()
            return session

        super().__init__(connect, int(min(settings.size, target.max_connections)), settings.timeout)
        self._also_close = also_close

    async def close(self) -> None:
        await super().close()
        if self._also_close:
            await self._also_close.close()
