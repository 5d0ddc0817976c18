"""Wake-ups through core NATS. Listening uses nats-py. That library cannot block, so publishing uses a plain socket."""

from __future__ import annotations

import asyncio
import json
import socket
import ssl
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from importlib import metadata
from typing import Any

from towline._common.errors import ConfigError
from towline._db.address import Address
from towline._db.extras import how_to_install, require
from towline._notify.transport import TIMEOUT, Deliver, Ping, topic

_TLS_OPTIONS = ("ssl_ca_certs", "ssl_certfile", "ssl_keyfile", "ssl_password", "tls_handshake_first")


class NatsTransport:
    library, extra = "nats", "nats"

    def __init__(self, address: Address) -> None:
        self._scheme, self._options = address.url.partition("://")[0], dict(address.options)
        self.tls = self._scheme == "tls"
        if self._scheme not in ("nats", "tls") or address.database or (self._options and not self.tls):
            raise ConfigError("a NATS URL is nats://user:password@host:port,host:port, or tls://... with TLS options")
        address.check_options(_TLS_OPTIONS)
        if self._options.get("tls_handshake_first", "true") not in ("true", "false"):
            raise ConfigError("the URL's 'tls_handshake_first' must be true or false")
        if "ssl_keyfile" in self._options and "ssl_certfile" not in self._options:
            raise ConfigError("the URL's 'ssl_keyfile' needs an 'ssl_certfile' too")
        self.handshake_first = self._options.get("tls_handshake_first") == "true"
        self.hosts = [(host or "localhost", port or 4222) for host, port in address.hosts or [("", None)]]
        self._servers = [f"[{host}]:{port}" if ":" in host else f"{host}:{port}" for host, port in self.hosts]
        self.password = address.password
        self.user = address.user if address.password else None
        self.token = None if address.password else address.user
        # A token stands where a user's name would, so no part of the login is fit for a log.
        url = f"{self._scheme}://{','.join(self._servers)}"
        self.address = replace(address, url=url, password=self.password or self.token)

    def tls_context(self) -> ssl.SSLContext:
        options = self._options
        context = ssl.create_default_context(cafile=options.get("ssl_ca_certs"))
        if "ssl_certfile" in options:  # Given no password at all, OpenSSL would ask for one on the terminal.
            context.load_cert_chain(
                options["ssl_certfile"], options.get("ssl_keyfile"), options.get("ssl_password", "")
            )
        return context

    def publisher(self) -> _Publisher:
        return _Publisher(self)

    @asynccontextmanager
    async def subscribe(self, deliver: Deliver, lost: Callable[[], None]) -> AsyncIterator[Ping]:
        client = require(self.library, self.extra).NATS()
        if self.tls and [int(number) for number in metadata.version("nats-py").split(".")[:2]] < [2, 17]:
            raise ConfigError(f"before 2.17, nats-py may connect to tls:// unencrypted; {how_to_install(self.extra)}")
        errors: list[Exception] = []

        async def on_error(error: Exception) -> None:
            errors.append(error)

        async def on_closed() -> None:
            lost()

        async def on_message(message: Any) -> None:
            deliver(message.data.decode("latin-1"))

        async def ping() -> None:
            await client.flush()
            if errors:  # A refusal for want of permission leaves the connection open.
                raise errors[-1]

        try:
            await client.connect(
                [f"{self._scheme}://{server}" for server in self._servers],
                name="towline",
                user=self.user,
                password=self.password,
                token=self.token,
                tls=self.tls_context() if self.tls else None,
                tls_handshake_first=self.handshake_first,
                connect_timeout=TIMEOUT,
                allow_reconnect=False,  # It would hide the gaps in which wake-ups are lost.
                max_reconnect_attempts=1,  # It bounds the first connection too, and 0 would mean no bound.
                reconnect_time_wait=0,
                error_cb=on_error,
                closed_cb=on_closed,
            )
            errors.clear()  # from hosts that were tried first
            await client.subscribe(topic(self.address), cb=on_message)
            await ping()
            await ping()  # The first can overtake the subscription, which the library buffers.
            yield ping
        except Exception as error:
            raise errors[-1] if errors else error from None  # The library's own says only that no server is left.
        finally:
            with suppress(Exception):
                async with asyncio.timeout(0.5):
                    await client.close()


class _Publisher:
    def __init__(self, transport: NatsTransport) -> None:
        self._transport = transport
        self._socket: socket.socket | None = None

    def publish(self, text: str) -> None:
        try:
            _send(
                self._socket or self._connect(), f"PUB {topic(self._transport.address)} {len(text.encode())}\r\n{text}"
            )
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        if self._socket:
            self._socket.close()
        self._socket = None

    def _connect(self) -> socket.socket:
        *others, last = self._transport.hosts
        for host, port in others:
            with suppress(OSError):
                return self._log_in(host, port)
            self.close()
        return self._log_in(*last)

    def _log_in(self, host: str, port: int) -> socket.socket:
        nats = self._transport
        self._socket = socket.create_connection((host, port), TIMEOUT)
        if nats.handshake_first:
            self._socket = nats.tls_context().wrap_socket(self._socket, server_hostname=host)
        server = json.loads(_read_line(self._socket).removeprefix("INFO"))
        if not nats.handshake_first and (nats.tls or server.get("tls_required")):
            if not (server.get("tls_required") or server.get("tls_available")):
                raise ConnectionError("the server offers no TLS; turn it on there, or use nats://")
            self._socket = nats.tls_context().wrap_socket(self._socket, server_hostname=host)
        login = {
            "name": "towline",
            "verbose": False,
            "user": nats.user,
            "pass": nats.password,
            "auth_token": nats.token,
        }
        _send(self._socket, f"CONNECT {json.dumps(login)}")
        return self._socket


def _send(connection: socket.socket, command: str) -> None:
    """NATS acknowledges nothing, but answers a PING only after it has taken what came before."""
    connection.sendall(f"{command}\r\nPING\r\n".encode())
    while (line := _read_line(connection)) != "PONG":
        if line.startswith("-ERR"):
            raise ConnectionError(f"NATS says {line.removeprefix('-ERR ')}")
        if line == "PING":
            connection.sendall(b"PONG\r\n")


def _read_line(connection: socket.socket) -> str:
    with connection.makefile("rb", buffering=0) as stream:  # A buffer could take the bytes after the line, too.
        line = stream.readline()
    if not line:
        raise ConnectionError("the connection was closed")
    return line.decode().strip()
