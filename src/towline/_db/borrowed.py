"""Running an operation inside the caller's transaction, which stays the caller's to end."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import TypeVar

from towline._common.errors import TransactionError
from towline._db.adapters.base import Adapter, Bridge
from towline._db.address import MEMORY, Address
from towline._db.contract import Mode, Work
from towline._db.runner import adrive, drive

T = TypeVar("T")


def check_database(handle: Adapter, address: Address) -> None:
    if handle.kind != address.kind:
        raise TransactionError(
            f"this is a {handle.kind} connection, so it cannot commit together with jobs in {address}: "
            "use a connection to the store's own database"
        )
    file = handle.file()
    if file is not None and not _same_file(file or MEMORY, address.database):
        raise TransactionError(
            f"this connection is to {file or 'a database in memory'}, so it cannot commit together with jobs in "
            f"{address.database}: keep the jobs and your tables in one file"
        )


def _same_file(one: str, other: str) -> bool:
    try:
        return one == other or os.path.samefile(one, other)
    except OSError:
        return False


class _Borrowed:
    """Refuses, as it is made, a connection whose writes would not commit together with the store's."""

    def __init__(self, handle: Adapter, address: Address) -> None:
        check_database(handle, address)
        handle.join()
        if handle.autocommits and not handle.in_transaction:
            raise TransactionError(
                "`tx` is in autocommit mode and no transaction is open, so the job would not commit together with "
                f"your writes: {handle.how_to_begin}, or leave `tx` out"
            )
        self._handle = handle

    def after_commit(self, callback: Callable[[], None]) -> bool:
        return self._handle.after_commit(callback)


class BlockingBorrowed(_Borrowed):
    def run(self, work: Work[T]) -> T:
        return drive(work(Mode.CALLER_TX), self._handle.execute)


class AwaitingBorrowed(_Borrowed):
    async def run(self, work: Work[T]) -> T:
        return await adrive(work(Mode.CALLER_TX), self._handle.execute)


class HoppingBorrowed:
    """The connection can be looked at only on the far side of the hop, so a refusal comes from `run`."""

    def __init__(self, hop: Bridge, address: Address) -> None:
        self._hop = hop
        self._address = address
        self._borrowed: BlockingBorrowed | None = None

    async def run(self, work: Work[T]) -> T:
        def there() -> T:
            self._borrowed = self._borrowed or BlockingBorrowed(self._hop.handle(), self._address)
            return self._borrowed.run(work)

        result: T = await self._hop.call(there)
        return result

    def after_commit(self, callback: Callable[[], None]) -> bool:
        """Ask after `run`: until then there may be no transaction to hook."""
        return self._borrowed is not None and self._borrowed.after_commit(callback)
