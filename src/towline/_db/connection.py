"""A connection that we opened: a library's adapter, with a deadline on each request and errors of our own."""

from __future__ import annotations

import math
import select
import sys
from abc import ABC, abstractmethod
from time import monotonic

from towline._common.errors import Contended, SchemaError, StoreError
from towline._db import sockets
from towline._db.adapters.base import Adapter
from towline._db.address import Address
from towline._db.contract import DiskFull, Mode, Rows, Statement
from towline._db.watchdog import watchdog


def describe(address: Address, error: BaseException) -> str:
    """A driver's error on one line. Only the first: the rest quotes statements and rows."""
    text = str(error).strip().partition("\n")[0] or type(error).__name__
    secrets = [address.password, *(value for name, value in address.options if "password" in name)]
    for secret in secrets:
        # Masking a password that is also the user's or the database's name would give it away.
        if secret and secret not in str(address):
            text = text.replace(secret, "***")
    return text


def unreachable(address: Address, error: BaseException) -> StoreError:
    reason = "no answer in time" if isinstance(error, TimeoutError) else describe(address, error)
    return StoreError(f"cannot connect to {address}: {reason}")


def disk_full(address: Address, reason: str) -> DiskFull:
    return DiskFull(
        f"the disk is full at {address} ({reason}); free some space there or enlarge it, and work resumes by itself"
    )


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

    @abstractmethod
    def classify(self, error: Exception) -> type[StoreError] | None:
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
            raise StoreError(self._broken) from error

    def _interrupt(self) -> None:
        sockets.shut_down(self._fd)

    def _start_request(self) -> None:
        if self._broken:
            raise StoreError(self._broken)
        self.deadline = monotonic() + self.timeout

    def _translate(self, error: Exception) -> StoreError:
        if self._broken:
            return StoreError(self._broken)
        reason = describe(self.address, error)
        meaning = None if self.closed else self.classify(error)
        if meaning is None:
            self._broken = f"lost the connection to {self.address}: {reason}"
            return StoreError(self._broken)
        if issubclass(meaning, Contended):
            return meaning(f"another transaction was in the way at {self.address}: {reason}")
        if meaning is DiskFull:
            return disk_full(self.address, reason)
        if meaning is SchemaError:
            return SchemaError(f"{self.address} lacks Towline's schema ({reason}): run `towline migrate`")
        return StoreError(f"{self.address} refused a statement: {reason}")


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
