"""The application's resources: opened once in each process, and closed within a deadline."""

from __future__ import annotations

import asyncio
import signal
import sys
import threading
from collections.abc import Iterable
from concurrent.futures import Future
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager, contextmanager
from typing import Any

from towline._tasks.registry import Registry
from towline._worker import logs, process_state


class Resources:
    def __init__(self) -> None:
        #: By the resource's id.
        self.values: dict[int, Any] = {}
        #: Done once closing has run past its deadline, for a thread that waits for the worker's.
        self.overdue: Future[None] = Future()
        self._opened = AsyncExitStack()

    async def open(self, registries: Iterable[Registry]) -> None:
        for resource in (resource for registry in registries for resource in registry._resources):
            if resource._is_async:
                value = await self._opened.enter_async_context(asynccontextmanager(resource._fn)())
            else:
                value = self._opened.enter_context(contextmanager(resource._fn)())
            self.values[id(resource)] = value

    async def close(self, seconds: float) -> None:
        """At the deadline, and each second after it, whichever resource is closing is interrupted.

        A plain resource must close in the thread that opened it, so only a signal can interrupt it.
        """
        if not self.values:
            return
        loop, closing, closed = asyncio.get_running_loop(), asyncio.current_task(), threading.Event()
        assert closing
        cancelled_before = closing.cancelling()
        by_signal = sys.platform != "win32" and threading.current_thread() is threading.main_thread()

        def interrupt(number: int, frame: Any) -> None:
            if asyncio.current_task() is closing and not closed.is_set():
                raise asyncio.CancelledError

        def watch() -> None:
            if closed.wait(seconds):
                return
            logs.logger.error("the worker's resources did not close within %g s, so it stops without them", seconds)
            self.overdue.set_result(None)
            while not closed.is_set():
                loop.call_soon_threadsafe(lambda: closed.is_set() or closing.cancel())
                if sys.platform != "win32" and by_signal:
                    signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGALRM)
                closed.wait(1)

        with ExitStack() as stack:
            if sys.platform != "win32" and by_signal:
                stack.enter_context(process_state.handling([signal.SIGALRM], interrupt))
            watcher = threading.Thread(target=watch, name="towline-closing", daemon=True)
            watcher.start()
            try:
                await self._opened.aclose()
            except asyncio.CancelledError:
                if not self.overdue.done():
                    raise
            finally:
                closed.set()
                watcher.join()
                while self.overdue.done() and closing.cancelling() > cancelled_before:
                    closing.uncancel()
