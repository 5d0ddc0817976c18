"""Wake-ups by LISTEN and NOTIFY. Sending works through a pooler in transaction mode, and listening does not."""

from __future__ import annotations

import asyncio
import socket
import sys
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import Any

from towline._common.errors import ConfigError
from towline._db.address import Address
from towline._db.contract import Op, PoolSettings, Statement
from towline._db.extras import require
from towline._db.green import patched_by
from towline._notify.transport import TIMEOUT, Deliver, Ping, Publisher
from towline._store.postgres.connect import PostgresDriver

_ONE_CONNECTION = PoolSettings(size=1, timeout=TIMEOUT, lock_wait=TIMEOUT)


class PostgresTransport:
    library, extra = "asyncpg", "postgres"

    def __init__(self, address: Address) -> None:
        self.address = address
        self._driver, self._channel = PostgresDriver(address), f"{address.namespace}_wake"

    def publisher(self) -> Publisher:
        """An asyncio application need not load psycopg just for this."""
        blocking = "psycopg" in sys.modules or patched_by()
        require("psycopg" if blocking else "asyncpg", self.extra)
        return (_PsycopgPublisher if blocking else _AsyncpgPublisher)(self._driver, self._channel)

    @asynccontextmanager
    async def subscribe(self, deliver: Deliver, lost: Callable[[], None]) -> AsyncIterator[Ping]:
        connection = await self._driver.connect_asyncpg(TIMEOUT)
        try:
            announced = int(connection.get_server_pid())  # A pooler makes one up.
            if await connection.execute(f"SELECT WHERE pg_backend_pid() = {announced}") != "SELECT 1":
                raise ConfigError(
                    "LISTEN does not work behind a connection pooler; "
                    "set `notify=` to a direct PostgreSQL URL, or to a Redis or NATS one"
                )
            connection.add_termination_listener(lambda _: lost())
            await connection.add_listener(self._channel, lambda _, pid, channel, text: deliver(text))
            yield lambda: connection.execute("SELECT 1")
        finally:
            connection.terminate()


def _notify(channel: str, text: str) -> Op[None]:
    # A transaction that only notifies waits for neither the disk nor a standby, whatever synchronous_commit says.
    yield Statement("SELECT pg_notify(?, ?)", (channel, text))


class _PsycopgPublisher:
    def __init__(self, driver: PostgresDriver, channel: str) -> None:
        self._pool, self._channel = driver.pool(_ONE_CONNECTION), channel

    def publish(self, text: str) -> None:
        self._pool.run(lambda _: _notify(self._channel, text))

    def close(self) -> None:
        self._pool.close()


class _AsyncpgPublisher:
    def __init__(self, driver: PostgresDriver, channel: str) -> None:
        self._pool, self._channel = driver.async_pool(_ONE_CONNECTION), channel
        self._runner = asyncio.Runner(loop_factory=_Loop)

    def publish(self, text: str) -> None:
        self._runner.run(self._pool.run(lambda _: _notify(self._channel, text)))

    def close(self) -> None:
        with self._runner:
            self._runner.run(self._pool.close())


class _Loop(asyncio.SelectorEventLoop):
    async def getaddrinfo(self, host: Any, port: Any, **options: Any) -> Any:
        # Not in an executor, which takes no work once the interpreter is exiting. That is when a script's wake-up goes.
        return socket.getaddrinfo(host, port, **options)
