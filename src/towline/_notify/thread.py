"""The thread that sends wake-ups: the first at once, and those that follow closely as one."""

from __future__ import annotations

import asyncio
import socket
import threading
from collections.abc import Callable
from contextlib import suppress
from time import monotonic
from typing import Any

from towline._notify import transport as transports
from towline._notify.contract import Wake
from towline._notify.message import Message, new_draw
from towline._notify.transport import WINDOW, Link, Outage, Transport

#: After an early wake-up workers look again by themselves, so the next can wait longer.
_EARLY_WINDOWS = 5


class _Loop(asyncio.SelectorEventLoop):
    async def getaddrinfo(self, host: Any, port: Any, **options: Any) -> Any:
        # In place: executors take no work once the interpreter is exiting, which is when a script's wake-up goes.
        return socket.getaddrinfo(host, port, **options)


class NotifyThread:
    def __init__(self, transport: Transport, origin: str, running: set[NotifyThread]) -> None:
        """It is in `running` for as long as its thread runs."""
        self.pending = 0
        self._transport = transport
        self._origin = origin
        self._lock = threading.RLock()
        self._accepting = True
        self._link: Link | None = None
        self._posted = asyncio.Event()
        self._stopped = asyncio.Event()
        self._loop = _Loop()
        self._task: asyncio.Task[None] | None = None
        self._thread = threading.Thread(target=self._run, name="towline-notify", daemon=True)
        self._running = running
        running.add(self)
        try:
            self._thread.start()
        except RuntimeError:
            running.discard(self)
            self._loop.close()
            raise

    def post(self, flags: int) -> bool:
        """False if it has been stopped."""
        with self._lock:
            if not self._accepting:
                return False
            waiting = self.pending
            self.pending |= flags
        if not waiting:
            self._call(self._posted.set)
        return True

    def stop(self) -> None:
        with self._lock:
            self._accepting = False
        self._call(self._stopped.set)
        self._call(self._posted.set)

    def finish(self, deadline: float) -> None:
        """Wait for it to end, and give up on what is unsent at the deadline."""
        if threading.current_thread() is not self._thread:
            self._thread.join(max(0, deadline - monotonic()))
            if self._task is not None:
                self._call(self._task.cancel)

    def _call(self, function: Callable[[], object]) -> None:
        with suppress(RuntimeError):  # The loop has closed.
            self._loop.call_soon_threadsafe(function)

    def _run(self) -> None:
        with suppress(asyncio.CancelledError), asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            runner.run(self._serve())
        self._running.discard(self)

    async def _serve(self) -> None:
        self._task = asyncio.current_task()
        outage = Outage(self._transport.address, "send")
        try:
            while self.pending or not self._stopped.is_set():
                if not self.pending:
                    await self._posted.wait()
                    self._posted.clear()
                    continue
                last_chance = self._link is None and self._stopped.is_set()
                try:
                    pause = await self._publish()
                    outage.over()
                except Exception as error:
                    await transports.hang_up(self._link)
                    self._link = None
                    pause = outage.failed(error)
                    if last_chance and pause:
                        return
                with suppress(TimeoutError):
                    async with asyncio.timeout(pause):
                        await self._stopped.wait()
        finally:
            await transports.hang_up(self._link)

    async def _publish(self) -> float:
        """Send what is waiting, and return what is left of the window."""
        if self._link is None:
            self._link = await transports.connect(self._transport)
        with self._lock:
            flags, self.pending = self.pending, 0
        closes = monotonic() + WINDOW * (_EARLY_WINDOWS if flags & Wake.EARLY else 1)
        try:
            async with asyncio.timeout(transports.TIMEOUT):
                await self._link.publish(Message(flags, new_draw(), self._origin).encode())
        except Exception:
            with self._lock:
                self.pending |= flags
            raise
        return closes - monotonic()
