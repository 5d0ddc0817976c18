"""LISTEN and NOTIFY. Only plain queries are sent to publish, so that a pooler in transaction mode passes them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from towline._db.address import Address
from towline._notify import transport
from towline._notify.transport import CannotListen, Link
from towline._store.postgres.connect import PostgresDriver


class PostgresTransport:
    library, extra = "asyncpg", "postgres"

    def __init__(self, address: Address) -> None:
        self.address = address
        self._driver = PostgresDriver(address)

    async def connect(self) -> Link:
        return _Link(await self._driver.connect_asyncpg(transport.TIMEOUT), f"{self.address.namespace}_wake")


class _Link:
    def __init__(self, connection: Any, channel: str) -> None:
        self._connection = connection
        self._channel = channel

    async def publish(self, text: str) -> None:
        # A transaction that only notifies waits for neither the disk nor a standby, whatever synchronous_commit says.
        await self._connection.execute(f"NOTIFY {self._channel}, '{text}'")

    async def subscribe(self, deliver: Callable[[str], None], lost: Callable[[], None]) -> None:
        announced = int(self._connection.get_server_pid())  # A pooler makes one up.
        if await self._connection.execute(f"SELECT WHERE pg_backend_pid() = {announced}") != "SELECT 1":
            raise CannotListen(
                "LISTEN does not work behind a connection pooler; "
                "set `notify=` to a direct PostgreSQL URL, or to a Redis or NATS one"
            )
        self._connection.add_termination_listener(lambda _: lost())
        await self._connection.add_listener(self._channel, lambda _, pid, channel, text: deliver(text))

    async def ping(self) -> None:
        await self._connection.execute("SELECT 1")

    async def close(self) -> None:
        self._connection.terminate()
