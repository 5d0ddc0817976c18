"""One of the worker's own connections."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Concatenate, Final, ParamSpec, TypeVar

from towline._client.backend import Backend
from towline._db.contract import Op
from towline._ops import schema
from towline._ops.transactions import LockedJobs, change_jobs, transact
from towline._store.contract import Schema, StoreTransaction

P = ParamSpec("P")
T = TypeVar("T")

TIMEOUT: Final = 10.0
#: A worker does not wait for others' locks; it does something else and comes back.
LOCK_WAIT: Final = 0.1


class Connection:
    def __init__(
        self, backend: Backend, timeout: float = TIMEOUT, lock_wait: float = LOCK_WAIT, *, size: int = 1
    ) -> None:
        self.store, self._pool = backend.dedicated(size, timeout, lock_wait)

    async def check_schema(self) -> Schema:
        found = await self.read(schema.check, self.store)
        if found != self.store.schema:
            self.store = replace(self.store, schema=found)
        return found

    async def read(self, op: Callable[Concatenate[StoreTransaction, P], Op[T]], *args: P.args, **kwargs: P.kwargs) -> T:
        return await self._pool.run(transact(self.store, op, *args, **kwargs))

    async def write(
        self, op: Callable[Concatenate[LockedJobs, P], Op[T]], *args: P.args, **kwargs: P.kwargs
    ) -> tuple[T, LockedJobs]:
        return await self._pool.run(change_jobs(self.store, op, *args, **kwargs))

    async def close(self) -> None:
        await self._pool.close()
