"""Wake-ups within one process, which need no server and go on when it is down."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Callable, Hashable
from contextlib import suppress
from typing import TYPE_CHECKING

from towline._db.address import MEMORY, Address
from towline._db.forks import ForkAware
from towline._notify.contract import Receiver, Wake
from towline._notify.message import new_draw, new_origin

if TYPE_CHECKING:
    import asyncio

_EVERYONE = int(Wake.EVERYONE)


class Inbox:
    """Carries wake-ups from any thread to one listener's loop. They merge while one is on its way."""

    def __init__(self, loop: asyncio.AbstractEventLoop, receive: Receiver) -> None:
        self.receive = receive
        self.pending = 0
        self.open = True
        self._loop = loop
        self._lock = threading.RLock()  # A signal handler may enqueue, too.

    def post(self, flags: int, draw: int) -> None:
        with self._lock:
            waiting = self.pending
            self.pending |= flags
        if not waiting:
            with suppress(RuntimeError):  # The loop has closed.
                self._loop.call_soon_threadsafe(self._deliver, draw)

    def _deliver(self, draw: int) -> None:
        with self._lock:
            flags, self.pending = self.pending, 0
        if self.open and flags:
            self.receive(Wake(flags), draw)


class Hub(ForkAware):
    """This process's listeners on one store and namespace."""

    def __init__(self) -> None:
        self._reset()
        super().__init__()

    def _reset(self) -> None:
        self.origin = new_origin()
        self.inboxes: tuple[Inbox, ...] = ()
        self._lock = threading.Lock()

    def join(self, inbox: Inbox) -> None:
        with self._lock:
            self.inboxes += (inbox,)

    def leave(self, inbox: Inbox) -> None:
        inbox.open = False
        with self._lock:
            self.inboxes = tuple(each for each in self.inboxes if each is not inbox)

    def post(self, flags: int) -> None:
        flags |= _EVERYONE  # The draw might pick only workers in other processes, which do not hear this one.
        draw = None
        for inbox in self.inboxes:
            if flags & ~inbox.pending:
                draw = new_draw() if draw is None else draw
                inbox.post(flags, draw)

    def after_fork_in_child(self) -> None:
        self._reset()


_hubs: weakref.WeakValueDictionary[Hashable, Hub] = weakref.WeakValueDictionary()


def _hub_for(address: Address) -> Hub:
    if address.database == MEMORY:  # Each is a different store.
        return Hub()
    place = tuple(option for option in address.options if option[0] in ("host", "port", "dbname", "db"))
    return _hubs.setdefault((address.kind, address.hosts, place, address.database, address.namespace), Hub())


class LocalNotifier:
    """Subclasses add a way to hear from other processes."""

    reaches_others = False
    stride = 1

    def __init__(self, store: Address) -> None:
        self._hub = _hub_for(store)

    def send(self, wake: Wake) -> None:
        # Plain integers from here on: an operator on a flag costs more than all the rest.
        if self._hub.inboxes and (flags := wake._value_):
            self._hub.post(flags)

    def inline_notify(self) -> str | None:
        return None

    async def listen(self, receive: Receiver, connected: Callable[[bool], None]) -> None:
        import asyncio

        inbox = Inbox(asyncio.get_running_loop(), receive)
        self._hub.join(inbox)
        try:
            await self._hear_others(inbox, connected)
            await asyncio.Future()
        finally:
            self._hub.leave(inbox)

    def close(self) -> None:
        pass

    async def round_trip(self) -> float | None:
        """Time one wake-up's way to another process. It may raise, or never return."""
        return None

    async def _hear_others(self, inbox: Inbox, connected: Callable[[bool], None]) -> None:
        """Returns only if there is no way to."""


class Silent:
    """Polling alone."""

    reaches_others = False
    stride = 1

    def send(self, wake: Wake) -> None:
        pass

    def inline_notify(self) -> None:
        return None

    async def listen(self, receive: Receiver, connected: Callable[[bool], None]) -> None:
        import asyncio

        await asyncio.Future()

    def close(self) -> None:
        pass
