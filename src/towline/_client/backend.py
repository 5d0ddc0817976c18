"""One store as a process holds it: its connections, its notifier and whether its schema has been checked."""

from __future__ import annotations

import os
import weakref
from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from functools import cached_property
from typing import Any, Final
from urllib.parse import quote

from towline._common.errors import ConfigError
from towline._db import passwords
from towline._db.address import Address, parse
from towline._db.contract import AsyncPool, Op, Pool, Work
from towline._store import open_store
from towline._store.contract import Clock, Store
from towline._store.notifiers import notifier_for
from towline._store.values import Schema

_POOL_SIZE: Final = 10


class Backend:
    """Making one does no I/O, and its pools are made on first use."""

    #: What an error tells people to run when the schema is missing or old.
    migrate_command = "towline migrate"

    def __init__(self, address: Address, notify: str | bool | None, clock: Clock | None = None) -> None:
        self.address = address
        self.notify = notify
        self.store = open_store(address, clock)
        self.notifier = notifier_for(address, notify)
        self.schema_checked = False
        #: In eager mode, what runs the due jobs after a write. It takes the caller's `tx` and whether it may await.
        self.eager: Callable[[Any, bool], Op[None]] | None = None

    @property
    def schema(self) -> Schema | None:
        """None until it has been checked, and again after a `SchemaError`, so that it is checked afresh."""
        return self.store.schema if self.schema_checked else None

    @schema.setter
    def schema(self, schema: Schema | None) -> None:
        if schema and schema != self.store.schema:
            self.store = replace(self.store, schema=schema)
        self.schema_checked = schema is not None

    def twin(self) -> Backend:
        """A backend on the same store with connections of its own, for a worker."""
        return Backend(self.address, self.notify, self.store.clock)

    @cached_property
    def pool(self) -> Pool:
        return self.store.driver.pool(self.store.pool_settings(_POOL_SIZE))

    @cached_property
    def async_pool(self) -> AsyncPool:
        return self.store.driver.async_pool(self.store.pool_settings(_POOL_SIZE))

    def dedicated(self, size: int, timeout: float, lock_wait: float) -> tuple[Store, AsyncPool]:
        """A pool with settings of its own, and the store that goes with them."""
        store = replace(self.store, timeout=timeout, lock_wait=lock_wait)
        return store, store.driver.async_pool(store.pool_settings(size))

    def run_without_waiting(self, work: Work[Any]) -> Any:
        """Run work on a connection of its own, which raises `Contended` rather than wait for a lock."""
        with closing(self.store.driver.pool(replace(self.store, lock_wait=0.05).pool_settings(1))) as pool:
            return pool.run(work)

    def close(self) -> None:
        self.notifier.close()
        if "pool" in vars(self):
            self.pool.close()

    async def aclose(self) -> None:
        import asyncio

        if "async_pool" in vars(self):
            await self.async_pool.close()
        await asyncio.to_thread(self.close)  # the notifier may block while it sends its last wake-up


def backend_for(
    url: str | None, notify: str | bool | None, clock: Clock | None = None, *, password: str | None = None
) -> Backend:
    url = url or os.environ.get("TOWLINE_URL")
    if not url:
        raise ConfigError("no store was named; pass a URL or set TOWLINE_URL, for example to sqlite:///jobs.db")
    address = passwords.attach(parse(url), password)
    if address.kind != "sqlite" or address.database != ":memory:":
        return Backend(address, notify, clock)
    # Workers and child processes must share the database, so ":memory:" is a temporary file.
    import shutil
    import tempfile

    folder, owner = tempfile.mkdtemp(prefix="towline-"), os.getpid()
    _, separator, options = url.strip().partition("?")

    def remove() -> None:
        if os.getpid() == owner:  # not a forked child on its way out
            shutil.rmtree(folder, ignore_errors=True)

    try:
        backend = Backend(parse(f"sqlite:///{quote(folder, safe='/:')}/jobs.db{separator}{options}"), notify, clock)
    except ConfigError:
        remove()
        raise
    weakref.finalize(backend, remove)
    return backend
