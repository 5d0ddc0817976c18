"""Deadlines for every driver, blocking or not, from one thread.

A request only writes its deadline down, which costs far less than a timer. The thread wakes about once per timeout,
and breaks the connection under a request that is overdue.
"""

import math
import threading
import time
import weakref
from typing import Protocol

from towline._db.forks import ForkAware


class Watched(Protocol):
    timeout: float
    deadline: float  # on the monotonic clock; infinite between requests

    def expire(self) -> None: ...


class Watchdog(ForkAware):
    def __init__(self) -> None:
        super().__init__()
        self.after_fork_in_child()

    def after_fork_in_child(self) -> None:
        self._changed = threading.Condition()
        self._watched: weakref.WeakSet[Watched] = weakref.WeakSet()
        self._running = False

    def watch(self, connection: Watched) -> None:
        with self._changed:
            self._watched.add(connection)
            self._changed.notify()
            if not self._running:
                threading.Thread(target=self._run, name="towline-deadlines", daemon=True).start()
                self._running = True

    def forget(self, connection: Watched) -> None:
        with self._changed:
            self._watched.discard(connection)
            if not self._watched:
                self._changed.notify()

    def _run(self) -> None:
        with self._changed:
            while self._watched:
                self._changed.wait(self._expire_overdue())
            self._running = False

    def _expire_overdue(self) -> float:
        """Returns how long to sleep: a request that starts now cannot be overdue before its timeout."""
        now, pause = time.monotonic(), 60.0
        for connection in list(self._watched):
            left = connection.deadline - now
            if left <= 0:
                connection.deadline = left = math.inf
                connection.expire()
            pause = min(pause, left, connection.timeout)
        return pause


watchdog = Watchdog()
