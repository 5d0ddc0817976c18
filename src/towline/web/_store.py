"""The store as the application sees it: through either kind of client, with the costly counts shared."""

from __future__ import annotations

import asyncio
import math
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from functools import partial
from typing import Annotated, Final, Generic, NamedTuple, TypeVar

import anyio.to_thread
from fastapi import Depends, Request

from towline._client.async_client import AsyncClient
from towline._client.client import Client
from towline._common.errors import ConfigError
from towline._common.text import brief
from towline._db.contract import Op
from towline._ops import dashboard, failures
from towline._store.contract import StoreTransaction

T = TypeVar("T")

#: A store with up to this many jobs is counted afresh for every request.
SMALL: Final = 50_000
#: The seconds between two counts of a larger one, or ten times as long as a count takes if that is more.
_REST: Final = 5
#: How long a page waits for a large store's count when it has no recent one to show.
_PAGE_TIMEOUT: Final = 0.08
#: A count that is older than this many seconds is not shown without first waiting for a newer one.
_RECENT: Final = 60


class _ThreadedClient(AsyncClient):
    """A blocking client's work, done in a thread so that it can be awaited."""

    def __init__(self, client: Client) -> None:
        self._core, self._blocking = client._core, client

    def _do(self, op: Op[T]) -> Awaitable[T]:
        return anyio.to_thread.run_sync(self._blocking._do, op, abandon_on_cancel=True)


class WebStore:
    def __init__(self, client: Client | AsyncClient) -> None:
        if not isinstance(client, Client | AsyncClient):
            raise ConfigError(f"client must be a towline.Client or AsyncClient, not a {brief(type(client).__name__)}")
        self.client = _ThreadedClient(client) if isinstance(client, Client) else client
        self.read, self.max_payload = self.client._read, client._core.max_payload
        self.stats = SharedCount(self, dashboard.totals, lambda stats: sum(stats.states.values()))
        # Counting a failure reads its row and not just an index, which costs as much as counting five jobs.
        self.failures = SharedCount(self, failures.totals, lambda totals: 5 * sum(totals.values()))
        # Reading its message costs as much as counting twenty-five.
        self.causes = SharedCount(self, failures.grouped, lambda found: 25 * sum(found.totals.values()))

    def in_background(self, work: Callable[[], Awaitable[T]]) -> asyncio.Future[T] | Future[T]:
        """Start work that may outlast the request."""
        return _unheeded(asyncio.ensure_future(work()))

    def changed(self) -> None:
        """Count again soon, since whoever changed a job will look for the effect."""
        self.stats.expire()
        self.failures.expire()
        self.causes.expire()


class Counted(NamedTuple, Generic[T]):
    value: T
    age: float  # seconds since the count began; zero if it was made for this request


class SharedCount(Generic[T]):
    """A read whose cost grows with the store. On a large one it runs in the background, once for all who ask."""

    def __init__(self, store: WebStore, op: Callable[[StoreTransaction], Op[T]], size: Callable[[T], int]) -> None:
        self._store, self._op, self._size = store, op, size
        self._value: T | None = None
        self._began = self._due = -math.inf
        self._absent = 0  # by how much the newest id overstated the last count's cost, as deleted jobs make it do
        self._task: asyncio.Future[T] | Future[T] | None = None

    def expire(self) -> None:
        self._due = -math.inf

    async def latest(self) -> Counted[T] | None:
        """For a page: whatever there is. None while a large store is counted for the first time."""
        return await self._get(_PAGE_TIMEOUT)

    async def recent(self) -> Counted[T]:
        """For a program: never more than about a minute old."""
        counted = await self._get(None)
        assert counted is not None
        return counted

    async def _get(self, timeout: float | None) -> Counted[T] | None:
        # Ids only rise, so the newest bounds how much there can be to count.
        newest = await self._store.read(dashboard.newest_id)
        if newest - self._absent <= SMALL:
            return Counted(await self._count(newest), 0)
        task = self._task
        if time.monotonic() >= self._due and (task is None or task.done()):
            task = self._task = self._store.in_background(partial(self._count, newest))
        if task and time.monotonic() - self._began > _RECENT:
            await asyncio.wait([_unheeded(asyncio.wrap_future(task))], timeout=timeout)
            if task.done():
                task.result()
        return None if self._value is None else Counted(self._value, time.monotonic() - self._began)

    async def _count(self, newest: int) -> T:
        began = time.monotonic()
        value = await self._store.read(self._op)
        ended = time.monotonic()
        self._value, self._began, self._absent = value, began, newest - self._size(value)
        self._due = ended + min(max(_REST, 10 * (ended - began)), _RECENT / 2)
        return value


def _unheeded(future: asyncio.Future[T]) -> asyncio.Future[T]:
    """Keep asyncio from logging its error, which is raised to whoever needs the result."""
    future.add_done_callback(lambda done: done.cancelled() or done.exception())
    return future


async def _store(request: Request) -> WebStore:
    store: WebStore = request.app.state.store
    return store


Store = Annotated[WebStore, Depends(_store)]
