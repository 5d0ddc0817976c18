"""Awaiting `async def` listeners, so that the client or worker that has an event never waits for them."""

from __future__ import annotations

import asyncio
import atexit
import contextvars
import logging
import os
import threading
from collections import deque
from collections.abc import Iterable
from contextlib import suppress
from typing import Any, Final

from towline._jobs.events import Event

#: The most events that wait for one listener. Later ones are dropped.
MOST_WAITING: Final = 100_000
#: The seconds for which a client that is closing waits for its listeners.
_CLOSE_WITHIN: Final = 10.0
_TASK: Final = "towline-listener"

logger = logging.getLogger("towline")


class Awaited:
    """One listener. It hears events in order, in a task of its own on `loop`. Any thread may call it."""

    def __init__(self, listener: Any, loop: asyncio.AbstractEventLoop, context: contextvars.Context) -> None:
        self.running: asyncio.Task[None] | None = None
        self._listener, self._loop, self._context = listener, loop, context
        self._events: deque[Event] = deque()
        self._starting = self._dropping = False

    def __call__(self, event: Event) -> None:
        if len(self._events) < MOST_WAITING:
            self._events.append(event)
        elif not self._dropping:
            self._dropping = True
            logger.warning("the listener %r is too far behind, so it will miss events; make it quicker", self._listener)
        if not self._starting:
            self._starting = True
            with suppress(RuntimeError):  # the loop has closed
                self._loop.call_soon_threadsafe(self._start, context=self._context)

    def _start(self) -> None:
        self._starting = False
        if not self.running or self.running.done():
            self.running = self._loop.create_task(self._deliver(), name=_TASK)

    async def _deliver(self) -> None:
        while self._events:
            event = self._events.popleft()
            try:
                await self._listener(event)
            except Exception:
                logger.exception("the listener %r failed on %s", self._listener, event.name)
        self._dropping = False


async def flush(listeners: Iterable[object], timeout: float | None = None) -> None:
    """On their loop, wait until those that are `Awaited` have heard everything."""
    await asyncio.sleep(0)
    running = {each.running for each in listeners if isinstance(each, Awaited) and each.running}
    if others := [task for task in running if task is not asyncio.current_task()]:
        await asyncio.wait(others, timeout=timeout)


class AwaitedListeners:
    """Those of one client. They run on the caller's loop or, for a blocking client, on one in a background thread."""

    def __init__(self, *, on_callers_loop: bool) -> None:
        self._on_callers_loop = on_callers_loop
        self._by_loop: dict[asyncio.AbstractEventLoop, dict[int, Awaited]] = {}

    def tell(self, listener: object, event: Event) -> None:
        loop = asyncio.get_running_loop() if self._on_callers_loop else _background_loop()
        if loop not in self._by_loop:
            for closed in [each for each in list(self._by_loop) if each.is_closed()]:
                self._by_loop.pop(closed, None)
        known = self._by_loop.setdefault(loop, {})
        if id(listener) not in known:  # The context is empty, or one caller's variables would stay for good.
            known.setdefault(id(listener), Awaited(listener, loop, contextvars.Context()))
        known[id(listener)](event)

    def wait(self) -> None:
        """Until the background thread has delivered everything, or for too long."""
        if not self._on_callers_loop:
            _wait_in_background(flush(self._on(_background_loop()), _CLOSE_WITHIN))

    async def async_wait(self) -> None:
        if self._on_callers_loop:
            await flush(self._on(asyncio.get_running_loop()), _CLOSE_WITHIN)
        else:
            await asyncio.to_thread(self.wait)

    def _on(self, loop: asyncio.AbstractEventLoop) -> list[Awaited]:
        return list(self._by_loop.get(loop, {}).values())


#: By process id, since a fork inherits the loop but not its thread.
_background: Final[dict[int, asyncio.AbstractEventLoop]] = {}


def _background_loop() -> asyncio.AbstractEventLoop:
    if os.getpid() not in _background:
        loop = asyncio.new_event_loop()
        if _background.setdefault(os.getpid(), loop) is loop:
            threading.Thread(target=loop.run_forever, name="towline-listeners", daemon=True).start()
        else:  # another thread was quicker
            loop.close()
    return _background[os.getpid()]


def _wait_in_background(coroutine: Any) -> None:
    loop = _background_loop()
    done = asyncio.run_coroutine_threadsafe(coroutine, loop)
    with suppress(RuntimeError):
        if asyncio.get_running_loop() is loop:  # a listener has closed its own client
            return
    with suppress(TimeoutError):
        done.result(_CLOSE_WITHIN)


@atexit.register
def _finish() -> None:
    """A script need not close its client."""

    async def deliveries() -> None:
        if running := [task for task in asyncio.all_tasks() if task.get_name() == _TASK]:
            await asyncio.wait(running)

    if os.getpid() in _background:
        _wait_in_background(deliveries())
