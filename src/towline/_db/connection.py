"""One connection of our own, whatever its library."""

from __future__ import annotations

import math
from collections.abc import Callable
from time import monotonic

from towline._common.errors import StoreError
from towline._db import sockets
from towline._db.adapters.base import Adapter
from towline._db.address import Address
from towline._db.contract import Mode, Rows, Statement, Unavailable
from towline._db.errors import Classify, translate
from towline._db.watchdog import watchdog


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
