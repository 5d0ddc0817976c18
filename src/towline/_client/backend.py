"""One store as a process holds it: its connections, its notifier and whether its schema has been checked."""

from __future__ import annotations

import os
import weakref
from contextlib import closing
from typing import Any, Final
from urllib.parse import quote

from towline._common.errors import ConfigError
from towline._db.address import Address, parse
from towline._db.contract import AsyncPool, Pool, Work
from towline._store import open_store
from towline._store.contract import Clock, Schema, Store
from towline._store.notifiers import notifier_for

_POOL_SIZE: Final = 10
_TIMEOUT: Final = 30.0
_LOCK_WAIT: Final = 25.0


class Backend:
    """Making one does no I/O."""

    def __init__(self, address: Address, notify: str | bool | None, clock: Clock | None = None) -> None:
        self.address = address
        self.notify = notify
        self.store = open_store(address)
        self.store.clock = clock
        self.notifier = notifier_for(address, notify)
        self.schema: Schema | None = None
        self._pool: Pool | None = None
        self._async_pool: AsyncPool | None = None

    def twin(self) -> Backend:
        """The same store, with connections of its own."""
        return Backend(self.address, self.notify, self.store.clock)

    @property
    def pool(self) -> Pool:
        if self._pool is None:
            pool = self.store.driver.pool(self.store.settings(_POOL_SIZE, _TIMEOUT, _LOCK_WAIT))
            self._pool = self._pool or pool
        return self._pool

    @property
    def async_pool(self) -> AsyncPool:
        if self._async_pool is None:
            pool = self.store.driver.async_pool(self.store.settings(_POOL_SIZE, _TIMEOUT, _LOCK_WAIT))
            self._async_pool = self._async_pool or pool
        return self._async_pool

    def dedicated(self, size: int, timeout: float, lock_wait: float) -> tuple[Store, AsyncPool]:
        """A pool with settings of its own, and the store that goes with them."""
        store = open_store(self.address)
        store.clock = self.store.clock
        return store, store.driver.async_pool(store.settings(size, timeout, lock_wait))

    def glance(self, is_async: bool) -> Glance:
        return Glance(self, is_async)

    def close(self) -> None:
        self.notifier.close()
        if self._pool:
            self._pool.close()

    async def aclose(self) -> None:
        import asyncio

        if self._async_pool:
            await self._async_pool.close()
        await asyncio.to_thread(self.close)  # the last wake-up may take a moment to leave


class Glance:
    """Runs one piece of work on a connection that is opened for it, and that hardly waits for a lock."""

    def __init__(self, backend: Backend, is_async: bool) -> None:
        self._store, self._is_async = backend.store, is_async

    def run(self, work: Work[Any]) -> Any:
        if not self._is_async:
            return self._run(work)
        import asyncio

        return asyncio.to_thread(self._run, work)

    def _run(self, work: Work[Any]) -> Any:
        with closing(self._store.driver.pool(self._store.settings(1, _TIMEOUT, 0.05))) as pool:
            return pool.run(work)


def backend_for(url: str | None, notify: str | bool | None) -> Backend:
    url = url or os.environ.get("TOWLINE_URL")
    if not url:
        raise ConfigError("no store was named; pass a URL or set TOWLINE_URL, for example to sqlite:///jobs.db")
    address = parse(url)
    if address.kind != "sqlite" or address.database != ":memory:":
        return Backend(address, notify)
    # Workers and child processes need to share it, which true memory cannot do.
    import shutil
    import tempfile

    folder, owner = tempfile.mkdtemp(prefix="towline-"), os.getpid()
    _, separator, options = url.strip().partition("?")

    def remove() -> None:
        if os.getpid() == owner:  # not a forked child on its way out
            shutil.rmtree(folder, ignore_errors=True)

    try:
        backend = Backend(parse(f"sqlite:///{quote(folder, safe='/:')}/jobs.db{separator}{options}"), notify)
    except ConfigError:
        remove()
        raise
    weakref.finalize(backend, remove)
    return backend
