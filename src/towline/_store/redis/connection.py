"""One connection to one Redis server, blocking or awaiting. Replies are bytes, and an error reply is a value.

redis-py's own retries are off, since only the caller knows whether a command is safe to send twice.
"""

from __future__ import annotations

import asyncio
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, TypeAlias

from towline._db import passwords
from towline._db.address import Address
from towline._db.extras import require
from towline._store.redis.url import Node, Target

Command: TypeAlias = Sequence[Any]

NETWORK_ERRORS = ("RedisError", "OSError")


def is_a(value: object, *names: str) -> bool:
    """Whether it is one of these exceptions. Going by name means that redis-py is not imported until it is used."""
    return isinstance(value, Exception) and any(base.__name__ in names for base in type(value).__mro__)


class BlockingConnection:
    sleep = staticmethod(time.sleep)
    raw: Any = None  # redis-py's connection, while it is open

    def with_password(self, address: Address, timeout: float) -> Address:
        return passwords.current(address)

    def open(self, target: Target, node: Node, options: dict[str, Any], connect_timeout: float, timeout: float) -> None:
        raw = _unopened("redis", target, node, options | {"socket_timeout": connect_timeout}, connect_timeout)
        try:
            raw.connect()
        except BaseException:
            raw.disconnect()
            raise
        raw._sock.settimeout(timeout)
        self.raw = raw

    def send(self, commands: Sequence[Command]) -> list[Any]:
        self.raw.send_packed_command(self.raw.pack_commands(commands), check_health=False)
        return [self._read() for _ in commands]

    def close(self) -> None:
        raw, self.raw = self.raw, None
        if raw:
            raw.disconnect()

    def _read(self) -> Any:
        try:
            return self.raw.read_response()
        except Exception as error:
            if is_a(error, "ResponseError"):
                return error
            raise


class AsyncConnection:
    sleep = staticmethod(asyncio.sleep)
    raw: Any = None

    async def with_password(self, address: Address, timeout: float) -> Address:
        return await passwords.async_current(address, timeout)

    async def open(
        self, target: Target, node: Node, options: dict[str, Any], connect_timeout: float, timeout: float
    ) -> None:
        # One deadline of ours for a whole request costs less than redis-py's for each read and write.
        self.raw = _unopened("redis.asyncio", target, node, options | {"socket_timeout": None}, connect_timeout)
        self._timeout = timeout
        try:
            async with asyncio.timeout(connect_timeout):
                await self.raw.connect()
        except BaseException:
            await self.close()
            raise

    async def send(self, commands: Sequence[Command]) -> list[Any]:
        async with asyncio.timeout(self._timeout):
            await self.write(commands)
            return [await self.read() for _ in commands]

    async def write(self, commands: Sequence[Command]) -> None:
        await self.raw.send_packed_command(self.raw.pack_commands(commands), check_health=False)

    async def read(self) -> Any:
        try:
            return await self.raw.read_response()
        except Exception as error:
            if is_a(error, "ResponseError"):
                return error
            raise

    async def close(self) -> None:
        raw, self.raw = self.raw, None
        if raw:
            with suppress(Exception):
                await raw.disconnect(nowait=True)


Connection: TypeAlias = BlockingConnection | AsyncConnection


def _unopened(package: str, target: Target, node: Node, options: dict[str, Any], timeout: float) -> Any:
    library = require(package, "redis")
    never = require(f"{package}.retry", "redis").Retry(require("redis.backoff", "redis").NoBackoff(), 0)
    options = {"protocol": 2, "retry": never, "socket_connect_timeout": timeout, "socket_keepalive": True, **options}
    if target.topology == "unix":
        del options["socket_keepalive"]
        return library.UnixDomainSocketConnection(path=target.name, **options)
    return (library.SSLConnection if target.tls else library.Connection)(host=node[0], port=node[1], **options)
