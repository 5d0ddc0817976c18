"""Every way of reaching a Redis store: our own pools, a caller's pipeline, and a handler's."""

from __future__ import annotations

from time import monotonic
from typing import Any, Final, TypeVar

from towline._db.address import Address
from towline._db.contract import Mode, Op, PoolSettings, Work
from towline._db.pool import AsyncConnectionPool, ConnectionPool
from towline._store.redis.pipelines import CallerPipeline, HandlerPipeline, HandlerPool, Pipelines, intercept
from towline._store.redis.scripts import Request
from towline._store.redis.session import AsyncSession, BlockingSession, Conflict
from towline._store.redis.url import Target, target_of

T = TypeVar("T")

_FOR_PIPELINES: Final = PoolSettings(size=10, timeout=30, lock_wait=25)
_LONGEST_RESERVATION: Final = 30.0


class RedisDriver:
    def __init__(self, address: Address) -> None:
        self._target = target_of(address)
        # A pipeline gives no answers, so the reads that go with it need connections of ours. Nobody closes a driver,
        # so these close whenever another of its pools does, and reopen on demand.
        self._pipelines = Pipelines(address, _Pool(self._target, _FOR_PIPELINES), is_async=False)
        self._async_pipelines = Pipelines(address, _AsyncPool(self._target, _FOR_PIPELINES), is_async=True)

    def pool(self, settings: PoolSettings) -> _Pool:
        return _Pool(self._target, settings, also_close=self._pipelines.pool)

    def async_pool(self, settings: PoolSettings) -> _AsyncPool:
        return _AsyncPool(self._target, settings, also_close=self._async_pipelines.pool)

    def caller_tx(self, tx: object) -> CallerPipeline:
        return CallerPipeline(self._pipelines, tx)

    def async_caller_tx(self, tx: object) -> CallerPipeline:
        return CallerPipeline(self._async_pipelines, tx)

    def handler_pool(self, size: int) -> HandlerPool:
        return HandlerPool(self._pipelines)

    def async_handler_pool(self, size: int) -> HandlerPool:
        return HandlerPool(self._async_pipelines)

    def transaction(self, connection: object) -> HandlerPipeline:
        return HandlerPipeline(self._pipelines, connection)

    def async_transaction(self, connection: object) -> HandlerPipeline:
        return HandlerPipeline(self._async_pipelines, connection)

    def identify_by(self, is_store: Work[bool]) -> None:
        """A pipeline cannot run an operation, so `Pipelines` checks it in a way of its own."""


class _Pool(ConnectionPool):
    def __init__(self, target: Target, settings: PoolSettings, also_close: Any = None) -> None:
        def connect() -> Any:
            return BlockingSession(target, settings)

        super().__init__(connect, int(min(settings.size, target.max_connections)), settings.timeout)
        self._also_close = also_close

    def run(self, work: Work[T]) -> T:
        return super().run(lambda mode: _reserving_after_conflict(work, mode))

    def close(self) -> None:
        super().close()
        if self._also_close:
            self._also_close.close()


class _AsyncPool(AsyncConnectionPool):
    def __init__(self, target: Target, settings: PoolSettings, also_close: Any = None) -> None:
        async def connect() -> Any:
            return AsyncSession(target, settings)

        super().__init__(connect, int(min(settings.size, target.max_connections)), settings.timeout)
        self._also_close = also_close

    async def run(self, work: Work[T]) -> T:
        return await super().run(lambda mode: _reserving_after_conflict(work, mode))

    async def close(self) -> None:
        await super().close()
        if self._also_close:
            await self._also_close.close()


def _reserving_after_conflict(work: Work[T], mode: Mode) -> Op[T]:
    """After a conflict, the next try reserves what it locks, so that a stream of smaller writes cannot starve it."""
    reserve_ms, since = 0, monotonic()

    def send(request: Request) -> Op[Any]:
        nonlocal reserve_ms, since
        try:
            return (yield request._replace(reserve_ms=reserve_ms) if reserve_ms else request)
        except Conflict:
            # Long enough for another try like the last, and short in case this process dies holding it.
            reserve_ms, since = round(1000 * min(1 + 3 * (monotonic() - since), _LONGEST_RESERVATION)), monotonic()
            raise

    return intercept(work(mode), send)
