"""Wake-ups through a server, whichever it is."""

from __future__ import annotations

import math
import weakref
from collections.abc import Callable
from contextlib import suppress
from time import monotonic, perf_counter
from typing import TYPE_CHECKING, NoReturn

from towline._common.errors import ConfigError
from towline._db.address import Address
from towline._notify import transport as transports
from towline._notify.contract import Wake
from towline._notify.local import Inbox, LocalNotifier
from towline._notify.message import Message, decode, new_draw, new_origin
from towline._notify.sender import Sender
from towline._notify.transport import WINDOW, CannotListen, Link, Outage, Transport

if TYPE_CHECKING:
    import asyncio

PING_INTERVAL = 5.0
_STEADY = 1.0  # A connection that ends sooner is one more failure of the same outage.


class RemoteNotifier(LocalNotifier):
    reaches_others = True

    def __init__(self, store: Address, transport: Transport, *, carried: bool = False) -> None:
        """`carried` says that the transport is the store's own, and that its commits can take a message along."""
        super().__init__(store)
        self._transport, self._carried = transport, carried
        self._last_asked = -math.inf
        self._sender = Sender(transport, self._hub)
        # A client that is dropped unclosed leaves no thread behind.
        weakref.finalize(self, self._sender.stop).atexit = False

    def send(self, wake: Wake) -> None:
        if flags := wake._value_:
            if self._hub.inboxes:
                self._hub.post(flags)
            self._sender.send(flags)

    def inline_notify(self) -> str | None:
        """Only after a lull, since those that follow closely are better merged. Listeners here need `send`."""
        if not self._carried or self._hub.inboxes:
            return None
        before, self._last_asked = self._last_asked, monotonic()
        if self._last_asked - before < WINDOW:
            return None
        return Message(int(Wake.WORK), new_draw(), self._hub.origin).encode()

    def close(self) -> None:
        self._sender.close()

    async def round_trip(self) -> float:
        import asyncio

        text = Message(0, new_draw(), new_origin()).encode()  # Without flags, it wakes nobody.
        arrived = asyncio.Event()
        listening = sending = None
        try:
            listening = await transports.connect(self._transport)
            await listening.subscribe(lambda heard: arrived.set() if heard == text else None, lambda: None)
            sending = await transports.connect(self._transport)
            for _ in range(2):  # The first may include connecting.
                arrived.clear()
                start = perf_counter()
                await sending.publish(text)
                await arrived.wait()
            return perf_counter() - start
        finally:
            await transports.hang_up(sending)
            await transports.hang_up(listening)

    async def _hear_others(self, inbox: Inbox, connected: Callable[[bool], None]) -> None:
        import asyncio

        def deliver(text: str) -> None:
            message = decode(text)
            if message and message.flags and message.origin != self._hub.origin and inbox.open:
                inbox.receive(Wake(message.flags), message.draw)

        outage = Outage(self._transport.address, "receive")
        while True:
            link, up, lost = None, False, asyncio.Event()
            try:
                link = await transports.connect(self._transport)
                async with asyncio.timeout(transports.TIMEOUT):
                    await link.subscribe(deliver, lost.set)
                up = True
                connected(True)
                await _watch(link, lost, outage)
            except (CannotListen, ConfigError) as error:
                outage.report(error)
                return
            except Exception as error:
                pause = outage.failed(error)
                if up:
                    connected(False)
            finally:
                await transports.hang_up(link)
            _heed_cancellation()
            await asyncio.sleep(pause)


async def _watch(link: Link, lost: asyncio.Event, outage: Outage) -> NoReturn:
    """Raises once the connection has closed, or gone silent."""
    import asyncio

    interval = min(_STEADY, PING_INTERVAL)
    while True:
        _heed_cancellation()
        with suppress(TimeoutError):
            async with asyncio.timeout(interval):
                await lost.wait()
        if lost.is_set():
            raise ConnectionError("the connection was closed")
        async with asyncio.timeout(transports.TIMEOUT):
            await link.ping()
        outage.over()
        interval = PING_INTERVAL


def _heed_cancellation() -> None:
    """The libraries use `wait_for`, which on Python 3.11 can swallow one."""
    import asyncio

    task = asyncio.current_task()
    if task is not None and task.cancelling():
        raise asyncio.CancelledError
