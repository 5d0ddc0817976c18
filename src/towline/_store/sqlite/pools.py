"""What SQLite needs of a pool: nothing open during a fork, and threads for async callers."""

from __future__ import annotations

import asyncio
import queue
import threading
import weakref
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from time import monotonic
from typing import Any, TypeAlias, TypeVar

from towline._db.contract import Pool, Work
from towline._db.forks import ForkAware
from towline._db.pool import ConnectionPool

T = TypeVar("T")

_Request: TypeAlias = tuple[Callable[[], Any], "asyncio.Future[Any]"]


_FORK_WAIT = 2.0


class FilePool(ConnectionPool):
    """A pool that has nothing open as the process forks.

    SQLite keeps one record per process of the locks that it holds on a file. A child inherits the record but not the
    locks, so even its new connections would go unprotected, and the parent could delete the log from under them.
    """

    def before_fork(self) -> None:
        deadline, slots = monotonic() + _FORK_WAIT, self._connections.slots
        self._held = sum(slots.acquire(timeout=max(0, deadline - monotonic())) for _ in range(self.size))
        self.close()

    def after_fork_in_parent(self) -> None:
        for _ in range(self._held):
            self._connections.slots.release()


class ThreadedPool(ForkAware):
    """A blocking pool for coroutines. Each operation runs whole in a thread, even if its caller is cancelled."""

    def __init__(self, pool: Pool, size: int) -> None:
        self._pool = pool
        self._size = size
        self._threads = self._new_threads()
        super().__init__()

    async def run(self, work: Work[T]) -> T:
        result: T = await self._threads.submit(partial(self._pool.run, work))
        return result

    async def close(self) -> None:
        try:
            await self._threads.submit(self._pool.close)
        finally:
            self._threads.stop()

    def after_fork_in_child(self) -> None:
        self._finalizer.detach()
        self._threads = self._new_threads()

    def _new_threads(self) -> _Threads:
        threads = _Threads(self._size)
        self._finalizer: weakref.finalize[[], ThreadedPool] = weakref.finalize(self, threads.stop)
        return threads


class _Threads:
    """Daemon threads, started as they are needed: an executor's would hold up the process's exit."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._lock = threading.Lock()
        self._requests: queue.SimpleQueue[_Request | None] = queue.SimpleQueue()
        self._threads = 0
        self._unfinished = 0

    def submit(self, function: Callable[[], Any]) -> asyncio.Future[Any]:
        future = asyncio.get_running_loop().create_future()
        with self._lock:
            if self._threads <= self._unfinished and self._threads < self._size:
                threading.Thread(target=self._serve, name="towline-sqlite", daemon=True).start()
                self._threads += 1
            self._unfinished += 1
            self._requests.put((function, future))
        return future

    def stop(self) -> None:
        with self._lock:
            for _ in range(self._threads):
                self._requests.put(None)
            self._threads = 0

    def _serve(self) -> None:
        while request := self._requests.get():
            self._answer(*request)
            del request  # Or its result would live as long as this thread waits.

    def _answer(self, function: Callable[[], Any], future: asyncio.Future[Any]) -> None:
        settle: Callable[[Any], None] = future.set_result
        try:
            outcome = None if future.cancelled() else function()
        except BaseException as error:
            settle, outcome = future.set_exception, error
        with self._lock:
            self._unfinished -= 1
        with suppress(RuntimeError):  # The loop has closed.
            future.get_loop().call_soon_threadsafe(lambda: None if future.done() else settle(outcome))
