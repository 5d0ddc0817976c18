"""Redis pub/sub. A cluster passes each message to all of its nodes, so there any one of them will do."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any

from towline._db.address import Address
from towline._notify import transport
from towline._notify.transport import Link
from towline._store.redis import connect as redis_connect

if TYPE_CHECKING:
    import asyncio


class RedisTransport:
    library, extra = "redis.asyncio", "redis"

    def __init__(self, address: Address) -> None:
        self.address = address
        target = redis_connect.target_of(address)
        self._nodes = target.hosts if target.topology == "cluster" else [None]

    async def connect(self) -> Link:
        return await transport.first_to_answer([partial(self._connect, node) for node in self._nodes])

    async def _connect(self, node: tuple[str, int] | None) -> Link:
        client = redis_connect.async_connect(self.address, size=1, timeout=transport.TIMEOUT, node=node)
        link = _Link(client, transport.topic(self.address))
        try:
            await client.ping()
        except BaseException:
            await transport.hang_up(link)
            raise
        return link


class _Link:
    def __init__(self, client: Any, channel: str) -> None:
        import asyncio

        self._client = client
        self._channel = channel
        self._pubsub = client.pubsub()
        self._reader: asyncio.Task[None] | None = None
        self._answered = asyncio.Event()
        self._closed = False

    async def publish(self, text: str) -> None:
        await self._client.publish(self._channel, text)

    async def subscribe(self, deliver: Callable[[str], None], lost: Callable[[], None]) -> None:
        import asyncio

        await self._pubsub.subscribe(self._channel)
        while await self._pubsub.get_message(timeout=transport.TIMEOUT) is None:  # until it is confirmed
            pass
        self._reader = asyncio.create_task(self._read(deliver))
        self._reader.add_done_callback(lambda _: lost())

    async def ping(self) -> None:
        self._answered.clear()
        await self._pubsub.ping()
        await self._answered.wait()

    async def close(self) -> None:
        import asyncio

        self._closed = True
        try:
            if self._reader is not None:
                self._reader.cancel()
                await asyncio.wait([self._reader])
            await self._pubsub.aclose()
        finally:
            await self._client.aclose()

    async def _read(self, deliver: Callable[[str], None]) -> None:
        with suppress(Exception):  # Whatever it was, the connection is lost.
            while not self._closed:
                # With no timeout of its own, some versions apply the socket's.
                message = await self._pubsub.get_message(timeout=3600)
                if message and message["type"] == "message":
                    deliver(message["data"].decode("latin-1"))
                elif message and message["type"] == "pong":
                    self._answered.set()
                elif message:  # redis-py has reconnected by itself, and what came meanwhile is gone.
                    return
