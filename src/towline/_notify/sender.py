"""The caller's side of sending: it notes the flags, and leaves the rest to a thread."""

from __future__ import annotations

import atexit
import threading
from collections.abc import Iterable
from time import monotonic
from typing import TYPE_CHECKING

from towline._db.extras import require
from towline._db.forks import ForkAware, abandon
from towline._notify.transport import Outage, Transport

if TYPE_CHECKING:
    from towline._notify.local import Hub
    from towline._notify.thread import NotifyThread

_FLUSH_TIMEOUT = 1.0


class Sender(ForkAware):
    def __init__(self, transport: Transport, hub: Hub) -> None:
        self._transport = transport
        self._hub = hub
        self._reset()
        super().__init__()

    def _reset(self) -> None:
        self._lock = threading.RLock()  # A signal handler or a finaliser may come here, too.
        self._courier: NotifyThread | None = None
        self._unable = False

    def send(self, flags: int) -> None:
        courier = self._courier
        # `post` fails if another thread has just closed it.
        if courier is None or (flags & ~courier.pending and not courier.post(flags)):
            self._start(flags)

    def stop(self) -> NotifyThread | None:
        """Let the thread end once it has sent what is waiting."""
        with self._lock:
            courier, self._courier, self._unable = self._courier, None, False
        if courier is not None:
            courier.stop()
        return courier

    def close(self) -> None:
        if courier := self.stop():
            _flush([courier])

    def after_fork_in_child(self) -> None:
        self._reset()

    def _start(self, flags: int) -> None:
        if self._unable:
            return
        try:
            # Imported here and not in the thread, where a fork or the interpreter's exit could catch it half done.
            from towline._notify.thread import NotifyThread

            require(self._transport.library, self._transport.extra)
            with self._lock:
                if self._courier is None or not self._courier.post(flags):
                    self._courier = NotifyThread(self._transport, self._hub.origin, _couriers.running)
                    self._courier.post(flags)
        except Exception as error:  # The library is missing, or there is no thread to be had.
            self._unable = True
            Outage(self._transport.address, "send").report(error)


class _Couriers(ForkAware):
    """All of them, for one may outlive its client: a script can enqueue, drop the client and exit."""

    def __init__(self) -> None:
        self.running: set[NotifyThread] = set()
        super().__init__()

    def after_fork_in_child(self) -> None:
        if self.running:
            abandon(self.running)
        self.running = set()


def _flush(couriers: Iterable[NotifyThread]) -> None:
    deadline = monotonic() + _FLUSH_TIMEOUT
    couriers = list(couriers)
    for courier in couriers:
        courier.stop()
    for courier in couriers:
        courier.finish(deadline)


_couriers = _Couriers()
atexit.register(lambda: _flush(_couriers.running))
