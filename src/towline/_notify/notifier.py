"""A wake-up's way from `send` to `receive`.

Listeners in the sender's own process get it directly, so they need no server. For other processes, a background thread
publishes it as one line of text, `wake FLAGS RANDOM ORIGIN`. On both ways, wake-ups that come close together merge.

Flags are plain integers in between, since an operator on `Wake` costs more than all the rest of `send`.
"""

from __future__ import annotations

import atexit
import math
import os
import re
import threading
import weakref
from collections.abc import Awaitable, Callable, Hashable
from contextlib import closing, suppress
from time import monotonic, perf_counter
from typing import NoReturn

from towline._common.errors import ConfigError
from towline._db.address import MEMORY, Address
from towline._db.forks import ForkAware, abandon
from towline._notify.contract import Notifier, Receiver, Wake
from towline._notify.transport import TIMEOUT, Outage, Ping, Publisher, Transport

_MERGE_WINDOW = 0.005
_EARLY_MERGE_WINDOW = 0.025  # After an early wake-up, workers keep looking by themselves.
_PING_INTERVAL = 5.0
_SUBSCRIBE_TIMEOUT = 30.0  # for trying all of a URL's hosts
_FLUSH_TIMEOUT = 1.0

_MESSAGE = re.compile(r"wake ([0-9]{1,9}) ([0-9]{1,10}) ([0-9a-f]{16})")
_KNOWN_FLAGS = sum(Wake)
_EVERYONE = int(Wake.EVERYONE)


def _message(flags: int, origin: str) -> str:
    # Not `random`, which the application may have seeded alike in every process.
    return f"wake {flags} {int.from_bytes(os.urandom(4))} {origin}"


class Inbox:
    """Passes wake-ups from any thread of this process to one listener's loop."""

    def __init__(self, receive: Receiver) -> None:
        import asyncio

        self.open = True
        self._receive, self._loop = receive, asyncio.get_running_loop()
        self._pending = 0
        self._lock = threading.RLock()  # A signal handler may enqueue, too.

    def post(self, flags: int) -> None:
        with self._lock:
            scheduled = self._pending
            # Otherwise only a few random workers would react, and they might all be in other processes.
            self._pending |= flags | _EVERYONE
        if not scheduled:
            self.call(self._deliver)

    def call(self, function: Callable[[], None]) -> None:
        """Run it on the listener's loop, unless listening has ended by then."""
        with suppress(RuntimeError):  # The loop has closed.
            self._loop.call_soon_threadsafe(lambda: function() if self.open else None)

    def _deliver(self) -> None:
        with self._lock:
            flags, self._pending = self._pending, 0
        self._receive(Wake(flags), 0)


class _Listeners(ForkAware):
    """This process's listeners on one store and namespace."""

    def __init__(self) -> None:
        self.after_fork_in_child()
        super().__init__()

    def after_fork_in_child(self) -> None:
        self.inboxes: list[Inbox] = []
        self.origin = os.urandom(8).hex()  # marks this process's messages, which its listeners get directly


_listeners: weakref.WeakValueDictionary[Hashable, _Listeners] = weakref.WeakValueDictionary()


def _listeners_on(store: Address) -> _Listeners:
    if store.database == MEMORY:  # Each is a different store.
        return _Listeners()
    place = tuple(option for option in store.options if option[0] in ("host", "port", "dbname", "db"))
    return _listeners.setdefault((store.kind, store.hosts, place, store.database, store.namespace), _Listeners())


class LocalNotifier(Notifier):
    """Wake-ups within this process. Subclasses add a way to hear from others."""

    def __init__(self, store: Address) -> None:
        self._local = _listeners_on(store)

    def send(self, wake: Wake) -> None:
        if self._local.inboxes and wake._value_:
            for inbox in self._local.inboxes.copy():
                inbox.post(wake._value_)

    async def listen(self, receive: Receiver, connected: Callable[[bool], None]) -> None:
        inbox, inboxes = Inbox(receive), self._local.inboxes
        inboxes.append(inbox)
        try:
            await self._listen_to_others(receive, connected)
            await super().listen(receive, connected)
        finally:
            inbox.open = False
            inboxes.remove(inbox)

    async def _listen_to_others(self, receive: Receiver, connected: Callable[[bool], None]) -> None:
        """Returns only if there is no way to."""


class ServerNotifier(LocalNotifier):
    """Wake-ups through PostgreSQL, Redis or NATS. `inline` says that the store's own INSERT can send one."""

    reaches_others = True

    def __init__(self, store: Address, transport: Transport, *, inline: bool = False) -> None:
        super().__init__(store)
        self._transport, self._inline = transport, inline
        self._last_inline = -math.inf
        self._sender = _Sender(transport, self._local)
        weakref.finalize(self, self._sender.stop).atexit = False  # A dropped client leaves no thread behind.

    def send(self, wake: Wake) -> None:
        if self._local.inboxes:
            super().send(wake)
        if wake._value_ & ~self._sender.pending:
            self._sender.post(wake._value_)

    def inline_notify(self) -> str | None:
        """Not in a burst of enqueues, whose wake-ups `send` merges, nor if this process has listeners to tell."""
        if not self._inline or self._local.inboxes:
            return None
        before, self._last_inline = self._last_inline, monotonic()
        return _message(Wake.WORK._value_, self._local.origin) if self._last_inline - before >= _MERGE_WINDOW else None

    def close(self) -> None:
        _flush([self._sender])

    async def round_trip(self) -> float:
        import asyncio

        text, arrived = _message(0, self._local.origin), asyncio.Event()  # Without flags, it wakes nobody.
        publisher = self._transport.publisher()

        def publish() -> float:
            with closing(publisher):
                publisher.publish("")  # so that connecting is not timed
                start = perf_counter()
                publisher.publish(text)
            return start

        async with self._transport.subscribe(lambda heard: arrived.set() if heard == text else None, lambda: None):
            start = await asyncio.to_thread(publish)
            await arrived.wait()
            return perf_counter() - start

    async def _listen_to_others(self, receive: Receiver, connected: Callable[[bool], None]) -> None:
        import asyncio

        def deliver(text: str) -> None:
            """Other text on the channel is ignored, and so are flags from a later release."""
            message = _MESSAGE.fullmatch(text)
            if message and message[3] != self._local.origin and (flags := int(message[1]) & _KNOWN_FLAGS):
                receive(Wake(flags), int(message[2]))

        outage = Outage(self._transport.address, "receive")
        while True:
            subscribed, lost = False, asyncio.Event()
            try:
                async with (
                    asyncio.timeout(_SUBSCRIBE_TIMEOUT) as deadline,
                    self._transport.subscribe(deliver, lost.set) as ping,
                ):
                    deadline.reschedule(None)
                    subscribed = True
                    connected(True)
                    await _ping_until_lost(ping, lost.wait, outage)
            except ConfigError as error:
                outage.report(error)
                return
            except Exception as error:
                pause = outage.failed(error)
            _raise_if_cancelled()
            if subscribed:
                connected(False)
            await asyncio.sleep(pause)


async def _ping_until_lost(ping: Ping, wait_until_lost: Callable[[], Awaitable[object]], outage: Outage) -> NoReturn:
    import asyncio

    interval = min(1.0, _PING_INTERVAL)  # An outage is over only once a connection has lasted this long.
    while True:
        _raise_if_cancelled()
        with suppress(TimeoutError):
            async with asyncio.timeout(interval):
                await wait_until_lost()
            raise ConnectionError("the connection was closed")
        async with asyncio.timeout(TIMEOUT):
            await ping()
        if outage.failures:
            outage.over()
        interval = _PING_INTERVAL


def _raise_if_cancelled() -> None:
    """The drivers use `asyncio.wait_for`, which on Python 3.11 can swallow a cancellation."""
    import asyncio

    if (task := asyncio.current_task()) and task.cancelling():
        raise asyncio.CancelledError


class _Condition(threading.Condition):
    """One that still works if eventlet patches the process after it was made.

    eventlet swaps the lock that `with` takes, but not the one that `wait` and `notify` use. This keeps to the latter.
    """

    def __enter__(self) -> bool:
        return self.acquire()

    def __exit__(self, *exception: object) -> None:
        self.release()


class _Sender(ForkAware):
    """Publishes from a thread, started on demand: the first wake-up at once, and those that follow closely as one."""

    def __init__(self, transport: Transport, local: _Listeners) -> None:
        self._transport, self._local = transport, local
        self._reset()
        super().__init__()

    def _reset(self) -> None:
        self.pending = 0
        self.thread: threading.Thread | None = None
        self._publisher: Publisher | None = None
        self._changed = _Condition()  # reentrant, as a signal handler or a finaliser may come here too
        self._running = self._stopping = self._pausing = False

    def post(self, flags: int) -> None:
        with self._changed:
            self.pending |= flags
            if not self._pausing:  # or it would wake only to sleep again
                self._changed.notify()
            was_running, self._running = self._running, True
        if was_running:
            return
        outage = Outage(self._transport.address, "send")
        try:
            # Made here and not in the thread, where a fork or the interpreter's exit could interrupt its imports.
            publisher = self._publisher = self._transport.publisher()
            thread = threading.Thread(target=self._run, args=(publisher, outage), name="towline-notify", daemon=True)
            thread.start()
            self.thread = thread
            _senders.add(self)
        except Exception as error:  # No library, or no thread to be had. It stays "running", so this is logged once.
            outage.report(error)

    def stop(self) -> None:
        """Let the thread end once it has sent what is waiting."""
        with self._changed:
            self._stopping = self._running
            self._changed.notify()

    def after_fork_in_child(self) -> None:
        if self._publisher:
            abandon(self._publisher)
        self._reset()

    def _run(self, publisher: Publisher, outage: Outage) -> None:
        pid = os.getpid()
        while flags := self._take():
            window_end = monotonic() + (_EARLY_MERGE_WINDOW if flags & Wake.EARLY._value_ else _MERGE_WINDOW)
            try:
                publisher.publish(_message(flags, self._local.origin))
                pause, flags = window_end - monotonic(), 0
                if outage.failures:
                    outage.over()
            except Exception as error:
                pause = outage.failed(error)
            _halt_if_forked(pid)
            with self._changed:
                if not (self._stopping and pause):  # When stopping, only a stale connection gets another try.
                    self.pending |= flags
                self._pausing = True
                self._changed.wait_for(lambda: self._stopping, pause)
                self._pausing = False
            _halt_if_forked(pid)
        publisher.close()

    def _take(self) -> int:
        """Wait for flags to send. 0 means that the thread must end, and the next `post` starts another."""
        with self._changed:
            self._changed.wait_for(lambda: self.pending or self._stopping)
            flags, self.pending = self.pending, 0
            if not flags:
                self._running = self._stopping = False
            return flags


def _halt_if_forked(pid: int) -> None:
    """gevent's threads survive a fork. In the child, the connection is the parent's and the flags a new thread's."""
    if os.getpid() != pid:
        threading.Event().wait()  # for ever: `threading` has forgotten this thread, and would raise if it ended


def _flush(senders: list[_Sender]) -> None:
    deadline = monotonic() + _FLUSH_TIMEOUT
    for sender in senders:
        sender.stop()
    for sender in senders:
        if sender.thread and sender.thread is not threading.current_thread():
            sender.thread.join(max(0, deadline - monotonic()))


#: A thread keeps its sender alive, so this includes that of a script that enqueues, drops its client and exits.
_senders: weakref.WeakSet[_Sender] = weakref.WeakSet()
atexit.register(lambda: _flush(list(_senders)))
