"""A connection that we opened: a library's adapter, with a deadline on each request and errors of our own."""

from __future__ import annotations

import math
import select
import sys
from abc import ABC, abstractmethod
from time import monotonic

from towline._common.errors import StoreError
from towline._db import sockets
from towline._db.adapters.base import Adapter
from towline._db.address import Address
from towline._db.contract import Mode, Rows, Statement, Unavailable
from towline._db.errors import translate
from towline._db.watchdog import watchdog


class BaseConnection(ABC):
    def __init__(self, address: Address, adapter: Adapter, timeout: float, fd: int = -1) -> None:
        self.address = address
        self.adapter = adapter
        self.timeout = timeout
        self.deadline = math.inf
        self.mode = Mode.DIRECT
        self._fd = fd
        self._broken: str | None = None  # why, once it is
        watchdog.watch(self)

    @property
    def closed(self) -> bool:
        return self.adapter.closed

    @staticmethod
    @abstractmethod
    def classify(error: Exception) -> type[StoreError] | None:
        """What the driver's error means; None if this connection is no more use after it."""

    def reusable(self) -> bool:
        """Asked as it comes back to the pool."""
        return not (self._broken or self.closed or self.adapter.in_transaction)

    def alive(self) -> bool:
        """Asked as it leaves the pool. Between requests a server sends something only when it hangs up."""
        if self._broken or self.closed:
            return False
        if sys.platform == "win32" or not hasattr(select, "poll"):
            return not select.select([self._fd], [], [], 0)[0]
        poll = select.poll()
        poll.register(self._fd, select.POLLIN)
        return not poll.poll(0)

    def restore(self) -> None:  # noqa: B027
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
        ours = translate(self.address, error, (not self.closed and self.classify(error)) or Unavailable)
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

    @abstractmethod
    async def _close(self) -> None:
        """Without waiting for the server."""
