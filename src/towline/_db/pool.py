"""The blocking pool, for every database. It runs our operations, or lends its connections to handlers."""

from __future__ import annotations

import queue
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from time import monotonic
from typing import Any, TypeVar

from towline._common.errors import StoreError
from towline._db.connection import Connection
from towline._db.contract import Work
from towline._db.forks import ForkAware, abandon
from towline._db.runner import drive

T = TypeVar("T")

_FORK_WAIT = 2.0


def check_wait(since: float, timeout: float, failing: bool) -> None:
    """A long queue is fine while it moves. Behind connections that fail, each waiter must not time out in turn."""
    if failing and monotonic() - since > timeout:
        raise StoreError(f"no connection to the store came free within {timeout:g} s, and those in use are failing")


class ConnectionPool(ForkAware):
    """The most recently used connection goes out first, so a quiet process keeps using one."""

    def __init__(self, connect: Callable[[], Connection], size: int, timeout: float) -> None:
        self._connect = connect
        self._size = size
        self._timeout = timeout
        self._reset()
        super().__init__()

    def _reset(self) -> None:
        self._lock = threading.Lock()
        self._open: set[Connection] = set()  # one that is not here is closed when it comes back
        self._idle: list[Connection] = []
        self._failing = False
        self._slots: queue.SimpleQueue[None] = queue.SimpleQueue()
        for _ in range(self._size):
            self._slots.put(None)

    def run(self, work: Work[T]) -> T:
        slots, connection = self._acquire()
        try:
            result = drive(work(connection.mode), connection.execute)
        except BaseException as error:
            self._release(slots, connection, keep=isinstance(error, Exception))
            raise
        self._release(slots, connection, keep=True)
        return result

    @contextmanager
    def __call__(self) -> Iterator[Any]:
        slots, connection = self._acquire()
        keep = True
        try:
            yield connection.adapter.connection
        except BaseException as error:
            keep = isinstance(error, Exception)
            raise
        finally:
            connection.restore()
            self._release(slots, connection, keep=keep)

    def close(self) -> None:
        with self._lock:
            idle, self._idle, self._open = self._idle, [], set()
        for connection in idle:
            self._drop(connection)

    def after_fork_in_child(self) -> None:
        if self._open:
            abandon(self._open)
        self._reset()

    def _acquire(self) -> tuple[queue.SimpleQueue[None], Connection]:
        slots, since = self._slots, monotonic()
        slots.get()
        try:
            check_wait(since, self._timeout, self._failing)
            while True:
                with self._lock:
                    if not self._idle:
                        break
                    connection = self._idle.pop()
                if connection.alive():
                    return slots, connection
                self._drop(connection)
            connection = self._connect()
            with self._lock:
                self._open.add(connection)
            return slots, connection
        except BaseException:
            self._failing = True
            slots.put(None)
            raise

    def _release(self, slots: queue.SimpleQueue[None], connection: Connection, *, keep: bool) -> None:
        if slots is not self._slots:
            return  # It went out before a fork, and is the parent's.
        try:
            keep = keep and connection.reusable()
            self._failing = not keep
            with self._lock:
                if keep and connection in self._open:
                    self._idle.append(connection)
                    return
            self._drop(connection)
        finally:
            slots.put(None)

    def _drop(self, connection: Connection) -> None:
        with self._lock:
            self._open.discard(connection)
        with suppress(Exception):
            connection.close()


class FilePool(ConnectionPool):
    """A pool that has nothing open as the process forks.

    SQLite keeps one record per process of the locks that it holds on a file. A child inherits the record but not the
    locks, so even its new connections would go unprotected, and the parent could delete the log from under them.
    """

    def before_fork(self) -> None:
        deadline = monotonic() + _FORK_WAIT
        self._held = 0
        with suppress(queue.Empty):
            while self._held < self._size:
                self._slots.get(timeout=max(0, deadline - monotonic()))
                self._held += 1
        with self._lock:
            idle, self._idle = self._idle, []
        for connection in idle:
            self._drop(connection)

    def after_fork_in_parent(self) -> None:
        for _ in range(self._held):
            self._slots.put(None)
