"""Wake-ups by Redis pub/sub. A cluster passes each message to all of its nodes, so any one of them will do."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress

from towline._db.address import Address
from towline._db.extras import require
from towline._db.runner import Steps, adrive, drive
from towline._notify.transport import TIMEOUT, Deliver, Ping, topic
from towline._store.redis.connection import AsyncConnection, BlockingConnection, Connection
from towline._store.redis.discovery import Discovery
from towline._store.redis.url import target_of


class RedisTransport:
    library, extra = "redis", "redis"

    def __init__(self, address: Address) -> None:
        self.address, self._discovery = address, Discovery(target_of(address), TIMEOUT)

    def publisher(self) -> _Publisher:
        require(self.library, self.extra)
        return _Publisher(self)

    @asynccontextmanager
    async def subscribe(self, deliver: Deliver, lost: Callable[[], None]) -> AsyncIterator[Ping]:
        connection, answered = AsyncConnection(), asyncio.Event()

        async def read() -> None:
            with suppress(Exception):  # Whatever it was, the connection is lost.
                while True:
                    kind, *_, payload = await connection.read()
                    if kind == b"message":
                        deliver(payload.decode("latin-1"))
                    answered.set()
            lost()

        async def ping() -> None:
            answered.clear()
            await connection.write([("PING",)])
            await answered.wait()

        await adrive(self.on_channel(connection, "SUBSCRIBE"))
        reader = asyncio.create_task(read())
        try:
            yield ping
        finally:
            reader.cancel()
            await connection.close()

    def on_channel(self, connection: Connection, command: str, *arguments: str) -> Steps[None]:
        """Send a command about the namespace's channel, connecting if need be. A failure closes the connection."""
        try:
            if connection.raw is None:
                yield from self._discovery.connect(connection)
            [reply] = yield connection.send([(command, topic(self.address), *arguments)])
            if isinstance(reply, Exception):
                raise reply
        except Exception:
            yield connection.close()
            raise


class _Publisher:
    def __init__(self, transport: RedisTransport) -> None:
        self._transport, self._connection = transport, BlockingConnection()

    def publish(self, text: str) -> None:
        drive(self._transport.on_channel(self._connection, "PUBLISH", text))

    def close(self) -> None:
        self._connection.close()
