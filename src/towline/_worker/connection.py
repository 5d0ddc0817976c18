"""The worker's own connections to the store."""

from __future__ import annotations

import asyncio
import copy
import time
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, nullcontext
from dataclasses import replace
from typing import Concatenate, Final, ParamSpec, TypeVar

from towline._client.backend import Backend
from towline._common.errors import StoreError
from towline._db.contract import Mode, Op, Work
from towline._ops import schema
from towline._ops.transactions import LockedJobs, change_jobs, transact
from towline._store.contract import Store, StoreTransaction

P = ParamSpec("P")
T = TypeVar("T")

#: After a refusal, how long to share another connection before asking for one of our own again.
_SHARE_FOR: Final = 5.0


class Connection:
    """Up to `size` connections, opened as they are needed.

    With a `fallback` they are optional: while the server refuses to open one, work runs on the fallback's instead.
    """

    def __init__(
        self, backend: Backend, timeout: float, lock_wait: float, *, size: int = 1, fallback: Connection | None = None
    ) -> None:
        self._store, self._pool = backend.dedicated(size, timeout, lock_wait)
        self._backend, self._timeout, self._fallback = backend, timeout, fallback
        self._turn: AbstractAsyncContextManager[object] = nullcontext()
        self._share_until = 0.0
        self._loop = asyncio.get_running_loop()

    @property
    def store(self) -> Store:
        if self._store.schema is not (checked := self._backend.store.schema):
            self._store = replace(self._store, schema=checked)
        return self._store

    def one_at_a_time(self) -> Connection:
        """The same connections, for callers that are to use only one of them between them."""
        shared = copy.copy(self)
        shared._turn = asyncio.Lock()
        return shared

    async def check_schema(self) -> None:
        self._backend.schema = await self.transact(schema.check, self.store, command=self._backend.migrate_command)

    async def transact(self, op: Callable[Concatenate[StoreTransaction, P], Op[T]], *args: P.args, **kw: P.kwargs) -> T:
        return await self.run(transact(self.store, op, *args, **kw))

    async def change_jobs(
        self, op: Callable[Concatenate[LockedJobs, P], Op[T]], *args: P.args, **kw: P.kwargs
    ) -> tuple[T, LockedJobs]:
        return await self.run(change_jobs(self.store, op, *args, **kw))

    async def run(self, work: Work[T]) -> T:
        if time.monotonic() >= self._share_until:
            connected, began = False, time.monotonic()

            def noting(mode: Mode) -> Op[T]:
                nonlocal connected
                connected = True
                return work(mode)

            try:
                async with self._turn:
                    began = time.monotonic()
                    return await self._pool.run(noting)
            except StoreError:
                # A server that is full says so at once. One that is silent would be so to the fallback too.
                if connected or not self._fallback or time.monotonic() - began > self._timeout / 2:
                    raise
                self._share_until = time.monotonic() + _SHARE_FOR
        assert self._fallback
        try:
            return await self._fallback._run_from_any_loop(work, self._timeout)
        except StoreError:
            self._share_until = 0
            raise

    async def close(self) -> None:
        await self._pool.close()

    async def _run_from_any_loop(self, work: Work[T], timeout: float) -> T:
        if asyncio.get_running_loop() is self._loop:
            return await self.run(work)
        running = asyncio.wrap_future(asyncio.run_coroutine_threadsafe(self.run(work), self._loop))
        try:
            return await asyncio.wait_for(running, timeout)
        except TimeoutError:
            raise StoreError("the server refused a connection, and the worker's other one did not come free") from None
