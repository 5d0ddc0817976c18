"""An awaiting face for a blocking pool. A whole operation goes to a thread, so it costs one hop however long it is."""

from __future__ import annotations

import asyncio
import queue
import threading
import weakref
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, TypeAlias, TypeVar

from towline._db.contract import Pool, Work
from towline._db.forks import ForkAware

T = TypeVar("T")

_Request: TypeAlias = tuple[Callable[[], Any], "asyncio.Future[Any]"]


class ThreadedPool(ForkAware):
    """An operation that has started runs to its end even if its caller is cancelled."""

    def __init__(self, pool: Pool, size: int) -> None:
        self._pool = pool
        self._size = size
        self._crew = self._new_crew()
        super().__init__()

    async def run(self, work: Work[T]) -> T:
        result: T = await self._crew.submit(partial(self._pool.run, work))
        return result

    async def close(self) -> None:
        try:
            await self._crew.submit(self._pool.close)
        finally:
            self._crew.dismiss()

    def after_fork_in_child(self) -> None:
        self._farewell.detach()
        self._crew = self._new_crew()

    def _new_crew(self) -> _Crew:
        crew = _Crew(self._size)
        self._farewell: weakref.finalize[[], ThreadedPool] = weakref.finalize(self, crew.dismiss)
        return crew


class _Crew:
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

    def dismiss(self) -> None:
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
