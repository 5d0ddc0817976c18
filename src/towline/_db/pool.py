"""Connections of our own, kept in pools. A pool runs our operations, or hands its connections to handlers."""

from __future__ import annotations

import asyncio
import math
import threading
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from time import monotonic
from typing import Any, NamedTuple, TypeVar

from towline._common.errors import StoreError
from towline._db import sockets
from towline._db.adapters.base import Adapter
from towline._db.address import Address
from towline._db.contract import Mode, Rows, Statement, Unavailable, Work
from towline._db.errors import Classify, translate
from towline._db.forks import ForkAware, abandon
from towline._db.runner import Steps, adrive, drive
from towline._db.watchdog import watchdog

T = TypeVar("T")


class BaseConnection:
    """A library's adapter, with a deadline on each request and errors of our own."""

    def __init__(self, address: Address, adapter: Adapter, classify: Classify, timeout: float, fd: int = -1) -> None:
        self.address = address
        self.adapter = adapter
        self.timeout = timeout
        self.deadline = math.inf
        self.mode = Mode.DIRECT
        self._classify = classify
        self._fd = fd
        self._broken: str | None = None  # why, once it is
        self._readable: Callable[[], object] | None = None
        watchdog.watch(self)

    @property
    def closed(self) -> bool:
        return self.adapter.closed

    def reusable(self) -> bool:
        """Asked as it comes back to the pool."""
        return not (self._broken or self.closed or self.adapter.in_transaction)

    def alive(self) -> bool:
        """Asked as it leaves the pool. Between requests a server sends something only when it hangs up."""
        if self._broken or self.closed:
            return False
        self._readable = self._readable or sockets.readable(self._fd)
        return not self._readable()

    def restore(self) -> None:
        """Undo what a handler is likely to have set on the connection."""

    def expire(self) -> None:
        self._broken = f"{self.address} did not answer within {self.timeout:g} s"
        self._interrupt()

    def __enter__(self) -> None:
        """Put one deadline on requests that go straight to the library. Their errors stay the library's."""
        self._start_request()

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self.deadline = math.inf
        if self._broken and isinstance(error, Exception):
            raise Unavailable(self._broken) from error

    def _interrupt(self) -> None:
        sockets.shut_down(self._fd)

    def _start_request(self) -> None:
        if self._broken:
            raise Unavailable(self._broken)
        self.deadline = monotonic() + self.timeout

    def _translate(self, error: Exception) -> StoreError:
        if self._broken:
            return Unavailable(self._broken)
        ours = translate(self.address, error, (not self.closed and self._classify(error)) or Unavailable)
        if isinstance(ours, Unavailable):
            self._broken = str(ours)
        return ours


class Connection(BaseConnection):
    def execute(self, statement: Statement) -> Rows:
        self._start_request()
        try:
            rows: Rows = self.adapter.execute(statement)
            return rows
        except Exception as error:
            raise self._translate(error) from error
        finally:
            self.deadline = math.inf

    def close(self) -> None:
        watchdog.forget(self)
        self.adapter.connection.close()


class AsyncConnection(BaseConnection):
    async def execute(self, statement: Statement) -> Rows:
        self._start_request()
        try:
            rows: Rows = await self.adapter.execute(statement)
            return rows
        except Exception as error:
            raise self._translate(error) from error
        finally:
            self.deadline = math.inf

    async def close(self) -> None:
        watchdog.forget(self)
        await self._close()

    async def _close(self) -> None:
        """Without waiting for the server."""
        self.adapter.connection.close()


class Checkout(NamedTuple):
    connection: BaseConnection
    evict: Callable[[], None]  # from any thread: free its slot now, and close it if it ever comes back


#: The connections that handlers hold, by the `id` of what each was given.
checkouts: dict[int, Checkout] = {}


class Connections:
    """The rules of a pool, for threads or for one event loop. Each connection in use takes one of the `slots`."""

    def __init__(
        self, connect: Callable[[], Any], size: int, timeout: float, loop: asyncio.AbstractEventLoop | None = None
    ) -> None:
        self._connect, self._timeout, self._loop = connect, timeout, loop
        self._drive = adrive if loop else drive
        self.slots: Any = asyncio.Semaphore(size) if loop else threading.Semaphore(size)
        self._lock = threading.RLock()
        self._idle: list[Any] = []  # the most recently used goes out first, so a quiet process keeps using one
        self._in_use: set[Any] = set()
        self._closing: set[Any] = set()  # in use, and not to be used again
        self._failing = False  # whether the last connection to be opened or used failed
        self._inherited = False  # true in a forked child, where these connections are the parent's

    def run(self, work: Work[T]) -> Steps[T]:
        connection, interrupted = (yield from self._acquire()), False
        try:
            result: T = yield self._drive(work(connection.mode), connection.execute)
            return result
        except BaseException as error:
            interrupted = not isinstance(error, Exception)
            raise
        finally:
            yield from self._release(connection, interrupted)

    def check_out(self) -> Steps[Any]:
        connection = yield from self._acquire()
        checkouts[id(connection.adapter.given)] = Checkout(connection, partial(self._evict, connection))
        return connection.adapter.given

    def check_in(self, given: object, error: BaseException | None) -> Steps[None]:
        connection = checkouts.pop(id(given)).connection
        connection.restore()
        # When one of the tasks under `asyncio.gather` raises, the others go on, and must not write after the rollback.
        may_be_in_use = error is not None and (self._loop is not None or not isinstance(error, Exception))
        yield from self._release(connection, interrupted=may_be_in_use)

    def close(self) -> Steps[None]:
        with self._lock:
            idle, self._idle = self._idle, []
            self._closing |= self._in_use
        for connection in idle:
            yield from _close(connection)

    def leave_to_parent(self) -> None:
        self._inherited = True
        if self._idle or self._in_use or self._closing or self._loop:
            abandon(self)

    def _acquire(self) -> Steps[Any]:
        since = monotonic()
        yield self.slots.acquire()
        try:
            # A long wait is fine while the store answers. While it fails, each waiter would add a timeout of its own.
            if self._failing and monotonic() - since > self._timeout:
                raise StoreError(
                    f"no connection to the store came free within {self._timeout:g} s, and those in use are failing"
                )
            while (connection := self._pop_idle()) and not connection.alive():
                yield from _close(connection)
            connection = connection or (yield self._connect())
        except BaseException as error:
            self._failing = isinstance(error, Exception)
            self.slots.release()
            raise
        with self._lock:
            self._in_use.add(connection)
        return connection

    def _pop_idle(self) -> Any:
        with self._lock:
            return self._idle.pop() if self._idle else None

    def _release(self, connection: Any, interrupted: bool) -> Steps[None]:
        """After an interruption, such as a cancellation, a reply may still be on its way, so the connection goes."""
        if self._inherited:
            return
        self._failing = not interrupted and not connection.reusable()
        with self._lock:
            evicted = connection not in self._in_use  # Its slot is free already.
            if keep := not (interrupted or self._failing or connection in self._closing):
                self._idle.append(connection)
            self._in_use.discard(connection)
            self._closing.discard(connection)
        try:
            if not keep:
                yield from _close(connection)
        finally:
            if not evicted:
                self.slots.release()

    def _evict(self, connection: Any) -> None:
        with self._lock:
            self._in_use.remove(connection)
            self._closing.add(connection)
        if self._loop is None:
            self.slots.release()
        else:
            with suppress(RuntimeError):  # The loop has closed.
                self._loop.call_soon_threadsafe(self.slots.release)


def _close(connection: Any) -> Steps[None]:
    with suppress(Exception):
        yield connection.close()


class ConnectionPool(ForkAware):
    def __init__(self, connect: Callable[[], Any], size: int, timeout: float) -> None:
        self.size = size
        self._new = partial(Connections, connect, size, timeout)
        self._connections = self._new()
        super().__init__()

    def run(self, work: Work[T]) -> T:
        return drive(self._connections.run(work))

    @contextmanager
    def __call__(self) -> Iterator[Any]:
        connections = self._connections
        given = drive(connections.check_out())
        try:
            yield given
        except BaseException as error:
            drive(connections.check_in(given, error))
            raise
        drive(connections.check_in(given, None))

    def close(self) -> None:
        drive(self._connections.close())

    def after_fork_in_child(self) -> None:
        self._connections.leave_to_parent()
        self._connections = self._new()


class AsyncConnectionPool(ForkAware):
    """A connection belongs to one event loop, so each loop has connections of its own."""

    def __init__(self, connect: Callable[[], Any], size: int, timeout: float) -> None:
        self._new = partial(_LoopConnections, connect, size, timeout)
        self._by_loop: dict[asyncio.AbstractEventLoop, _LoopConnections] = {}
        super().__init__()

    async def run(self, work: Work[T]) -> T:
        connections = self._by_loop.get(asyncio.get_running_loop()) or await self._add_loop()
        return await adrive(connections.run(work))

    def __call__(self) -> _AsyncLoan:
        return _AsyncLoan(self)

    async def close(self) -> None:
        for loop, connections in list(self._by_loop.items()):
            if loop is asyncio.get_running_loop() or loop.is_closed():
                await connections.aclose()
            else:
                with suppress(RuntimeError):  # It has closed since.
                    loop.call_soon_threadsafe(connections.close_in_background)

    def after_fork_in_child(self) -> None:
        while self._by_loop:
            self._by_loop.popitem()[1].leave_to_parent()

    async def _add_loop(self) -> Connections:
        connections = self._by_loop[asyncio.get_running_loop()] = self._new(asyncio.get_running_loop())
        connections.finalizer = connections.close_at_shutdown()
        await anext(connections.finalizer)
        for loop in list(self._by_loop):
            if loop.is_closed() and (stale := self._by_loop.pop(loop, None)):
                await stale.aclose()
        return connections


class _AsyncLoan:
    """A handler's use of one connection."""

    def __init__(self, pool: AsyncConnectionPool) -> None:
        self._pool = pool

    async def __aenter__(self) -> Any:
        pool = self._pool
        self._connections = pool._by_loop.get(asyncio.get_running_loop()) or await pool._add_loop()
        self._given = await adrive(self._connections.check_out())
        return self._given

    def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> Awaitable[None]:
        return adrive(self._connections.check_in(self._given, error))


class _LoopConnections(Connections):
    finalizer: AsyncGenerator[None, None]  # kept here, since the loop holds it only weakly

    async def aclose(self) -> None:
        had_idle = bool(self._idle)
        await adrive(self.close())
        if had_idle:
            await asyncio.sleep(0)  # Transports close in the loop's next iteration.

    def close_in_background(self) -> None:
        self._task = asyncio.create_task(self.aclose())

    async def close_at_shutdown(self) -> AsyncGenerator[None, None]:
        """asyncio has no shutdown hook, but `shutdown_asyncgens()` runs this `finally`."""
        try:
            yield
        finally:
            await self.aclose()
