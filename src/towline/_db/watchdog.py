"""Deadlines for every driver, blocking or not, from one thread.

A request only writes its deadline down, which costs far less than a timer. The thread wakes about once per timeout,
and breaks the connection under a request that is overdue. It is a real thread even under gevent or eventlet, since a
greenlet could not run while a C driver blocks.
"""

import math
import time
import weakref
from contextlib import suppress
from typing import Protocol

from towline._db.forks import ForkAware
from towline._db.green import original


class Watched(Protocol):
    timeout: float
    deadline: float  # on the monotonic clock; infinite between requests

    def expire(self) -> None: ...


class Watchdog(ForkAware):
    def __init__(self) -> None:
        super().__init__()
        self.after_fork_in_child()

    def after_fork_in_child(self) -> None:
        self._lock = original("_thread", "RLock")()
        self._asleep = original("_thread", "allocate_lock")()  # The thread sleeps on it, and releasing it wakes it.
        self._watched: weakref.WeakSet[Watched] = weakref.WeakSet()
        self._running = False

    def watch(self, connection: Watched) -> None:
        with self._lock:
            self._watched.add(connection)
            self._wake()
            if not self._running:
                original("_thread", "start_new_thread")(self._run, ())
                self._running = True

    def forget(self, connection: Watched) -> None:
        with self._lock:
            self._watched.discard(connection)
            if not self._watched:
                self._wake()

    def _wake(self) -> None:
        with suppress(RuntimeError):  # It has been woken already.
            self._asleep.release()

    def _run(self) -> None:
        while True:
            with self._lock:
                if not self._watched:
                    self._running = False
                    return
                pause = self._expire_overdue()
            self._asleep.acquire(timeout=pause)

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
