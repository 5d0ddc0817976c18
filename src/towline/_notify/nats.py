"""Core NATS. The library's own reconnecting is off: it would hide the gaps in which wake-ups are lost."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from towline._common.errors import ConfigError
from towline._db.address import Address
from towline._db.extras import require
from towline._notify import transport
from towline._notify.transport import Link


class NatsTransport:
    library, extra = "nats", "nats"

    def __init__(self, address: Address) -> None:
        scheme = address.url.partition("://")[0]
        if scheme not in ("nats", "tls") or address.database or address.options:
            raise ConfigError("a NATS URL is nats://user:password@host:port,host:port or tls://..., and no more")
        self._tls = scheme == "tls"
        hosts = [
            f"[{host}]:{port or 4222}" if ":" in host else f"{host or 'localhost'}:{port or 4222}"
            for host, port in address.hosts or [("", None)]
        ]
        self._servers = [f"{scheme}://{host}" for host in hosts]
        self._login = (
            {"user": address.user, "password": address.password} if address.password else {"token": address.user}
        )
        # A token stands where a user's name would, so no part of the login is fit for a log.
        self.address = replace(address, url=f"{scheme}://{','.join(hosts)}", password=address.password or address.user)

    async def connect(self) -> Link:
        return await transport.first_to_answer([partial(self._connect, server) for server in self._servers])

    async def _connect(self, server: str) -> Link:
        import ssl

        link = _Link(require(self.library, self.extra).NATS(), transport.topic(self.address))
        try:
            await link.open(server, tls=ssl.create_default_context() if self._tls else None, **self._login)
        except BaseException:
            await transport.hang_up(link)
            raise
        return link


class _Link:
    def __init__(self, client: Any, subject: str) -> None:
        self._client = client
        self._subject = subject
        self._error: Exception | None = None
        self._lost: Callable[[], None] = lambda: None

    async def open(self, server: str, **options: Any) -> None:
        try:
            await self._client.connect(
                [server],
                name="towline",
                connect_timeout=transport.TIMEOUT,
                allow_reconnect=False,
                max_reconnect_attempts=1,  # It bounds the first connection too, and 0 would mean no bound.
                reconnect_time_wait=0,
                error_cb=self._on_error,
                closed_cb=self._on_closed,
                **options,
            )
        except Exception as error:
            raise self._error or error from None  # Its own says only that no server is left.

    async def publish(self, text: str) -> None:
        await self._client.publish(self._subject, text.encode())
        await self.ping()

    async def subscribe(self, deliver: Callable[[str], None], lost: Callable[[], None]) -> None:
        async def on_message(message: Any) -> None:
            deliver(message.data.decode("latin-1"))

        self._lost = lost
        await self._client.subscribe(self._subject, cb=on_message)
        await self.ping()
        await self.ping()  # The first can overtake what the library has buffered.

    async def ping(self) -> None:
        await self._client.flush()
        if self._error is not None:  # A refusal, for want of permission, leaves the connection open.
            raise self._error

    async def close(self) -> None:
        await self._client.close()

    async def _on_error(self, error: Exception) -> None:
        self._error = error

    async def _on_closed(self) -> None:
        self._lost()
