"""One connection to one Redis server, blocking or awaiting. Replies are bytes, and an error reply is a value."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, Protocol, TypeAlias

from towline._store.redis.connect import Target, connection_class, connection_options

Command: TypeAlias = Sequence[Any]


class Wire(Protocol):
    @property
    def is_open(self) -> bool: ...
    def open(self, target: Target, node: tuple[str, int], options: dict[str, Any], timeout: float) -> Any: ...
    def send(self, commands: Sequence[Command], timeout: float) -> Any: ...
    def sleep(self, seconds: float) -> Any: ...
    def close(self) -> Any: ...


def is_a(value: object, *names: str) -> bool:
    """Whether it is one of these exceptions, told by name so that redis-py need not be imported."""
    return isinstance(value, Exception) and any(base.__name__ in names for base in type(value).__mro__)


class BlockingWire:
    sleep = staticmethod(time.sleep)

    def __init__(self) -> None:
        self._connection: Any = None
        self._timeout = 0.0

    @property
    def is_open(self) -> bool:
        return self._connection is not None

    def open(self, target: Target, node: tuple[str, int], options: dict[str, Any], timeout: float) -> None:
        self.close()
        connection = _connection("redis", target, node, options | {"socket_timeout": timeout}, timeout)
        try:
            connection.connect()
        except BaseException:
            connection.disconnect()
            raise
        self._connection, self._timeout = connection, timeout

    def send(self, commands: Sequence[Command], timeout: float) -> list[Any]:
        connection, replies = self._connection, []
        if timeout != self._timeout:
            self._timeout = timeout
            connection._sock.settimeout(timeout)
        connection.send_packed_command([_pack(connection, commands)], check_health=False)
        for _ in commands:
            try:
                replies.append(connection.read_response())
            except Exception as error:
                if not is_a(error, "ResponseError"):
                    raise
                replies.append(error)
        return replies

    def close(self) -> None:
        connection, self._connection = self._connection, None
        if connection:
            connection.disconnect()


class AsyncWire:
    sleep = staticmethod(asyncio.sleep)

    def __init__(self) -> None:
        self._connection: Any = None

    @property
    def is_open(self) -> bool:
        return self._connection is not None

    async def open(self, target: Target, node: tuple[str, int], options: dict[str, Any], timeout: float) -> None:
        await self.close()
        # One deadline of ours for a whole request costs less than redis-py's for each read and write.
        self._connection = _connection("redis.asyncio", target, node, options | {"socket_timeout": None}, timeout)
        try:
            async with asyncio.timeout(timeout):
                await self._connection.connect()
        except BaseException:
            await self.close()
            raise

    async def send(self, commands: Sequence[Command], timeout: float) -> list[Any]:
        connection, replies = self._connection, []
        async with asyncio.timeout(timeout):
            await connection.send_packed_command(_pack(connection, commands), check_health=False)
            for _ in commands:
                try:
                    replies.append(await connection.read_response())
                except Exception as error:
                    if not is_a(error, "ResponseError"):
                        raise
                    replies.append(error)
        return replies

    async def close(self) -> None:
        connection, self._connection = self._connection, None
        if connection:
            with suppress(Exception):
                await connection.disconnect(nowait=True)


def _connection(package: str, target: Target, node: tuple[str, int], options: dict[str, Any], timeout: float) -> Any:
    kind, place = connection_class(package, target, node)
    return kind(**place, **connection_options(package, target, options, timeout))


def _pack(connection: Any, commands: Sequence[Command]) -> bytes:
    encode, parts = connection.encoder.encode, []
    for command in commands:
        parts.append(b"*%d\r\n" % len(command))
        parts += [b"$%d\r\n%b\r\n" % (len(word), word) for word in map(encode, command)]
    return b"".join(parts)
