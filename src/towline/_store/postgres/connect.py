"""PostgreSQL, through psycopg where we block and asyncpg where we await."""

from __future__ import annotations

import asyncio
import math
import socket
import ssl
from abc import ABC, abstractmethod
from typing import Any

from towline._common.errors import Contended, SchemaError, StoreError
from towline._db import adapters, passwords, sockets
from towline._db.address import Address
from towline._db.contract import Deadlock, DiskFull, Mode, Op, PoolSettings, Statement
from towline._db.driver import HANDLER_SETTINGS, SqlDriver
from towline._db.errors import Classify, unreachable
from towline._db.extras import require
from towline._db.pool import AsyncConnection, BaseConnection, Connection
from towline._store.postgres import options as postgres_options

_STATEMENTS = 256
_MEANINGS: dict[str, type[StoreError] | None] = {
    "40001": Contended,  # serialization failure
    "40P01": Deadlock,
    "55P03": Contended,  # lock timeout
    "42P01": SchemaError,  # no such table
    "42703": SchemaError,  # no such column
    "42883": SchemaError,  # no such function
    "42P10": SchemaError,  # no unique index for ON CONFLICT
    "53100": DiskFull,
    "25006": None,  # read-only: after a failover the primary is elsewhere
    "25P03": None,  # idle in a transaction for too long
}


class PostgresDriver(SqlDriver):
    def __init__(self, address: Address) -> None:
        super().__init__(address)
        self._options = postgres_options.for_libpq(address)

    def connect(self, settings: PoolSettings) -> Connection:
        psycopg = require("psycopg", "postgres")
        address = passwords.current(self.address)
        options = self._options_for(address) | {"connect_timeout": str(math.ceil(self._connect_timeout(settings)))}
        try:
            raw = psycopg.connect(autocommit=True, **options)
        except psycopg.Error as error:
            raise unreachable(address, error) from None  # Its traceback's frames hold the password.
        return _Psycopg(self.address, raw, self.classify, settings.timeout)

    async def async_connect(self, settings: PoolSettings) -> AsyncConnection:
        raw = await self.connect_asyncpg(self._connect_timeout(settings))
        return _Asyncpg(self.address, adapters.native(raw), self.classify, settings.timeout, _fileno(raw))

    async def connect_asyncpg(self, timeout: float) -> Any:
        """A bare asyncpg connection, to the first host that will do."""
        asyncpg = require("asyncpg", "postgres")
        failure: Exception = StoreError("the URL names no host")
        address = await passwords.async_current(self.address, timeout)
        options = postgres_options.with_defaults(self._options_for(address))
        for arguments in postgres_options.for_asyncpg(options):
            try:
                loops = await asyncio.wait_for(_one_loop_per_address(arguments["host"]), timeout)
            except OSError as error:
                loops, failure = [], error
            for loop in loops:
                try:
                    raw = await asyncpg.connect(
                        **arguments, loop=loop, timeout=timeout, statement_cache_size=_STATEMENTS
                    )
                except Exception as error:
                    failure = error
                else:
                    sockets.tune(_fileno(raw), options)
                    return raw
        refusal = unreachable(address, failure)
        if isinstance(failure, ssl.SSLCertVerificationError) and options.get("channel_binding") == "require":
            raise StoreError(
                f"{refusal}; asyncpg has no channel binding, so channel_binding=require has it verify the server's "
                "certificate instead: use the host name that is on it, and name its CA's file in sslrootcert"
            )
        raise refusal

    def classify(self, error: Exception) -> type[StoreError] | None:
        state = getattr(error, "sqlstate", None) or getattr(error, "pgcode", None)  # The latter is psycopg2's.
        if not state:  # The driver's own: it could not send a value, or the connection is in disorder.
            return StoreError if isinstance(error, ValueError) or type(error).__name__ == "DataError" else None
        if state.startswith(("08", "57P")):  # The connection failed, or the server is going down.
            return None
        return _MEANINGS.get(state, StoreError)

    def prepare(self, connection: BaseConnection, settings: PoolSettings) -> Op[None]:
        assert isinstance(connection, _Postgres)
        connection.name_statements(False)
        [(pid,)] = yield Statement("SELECT pg_backend_pid()")
        if pid == connection.announced_pid():
            connection.name_statements(True)
            yield from super().prepare(connection, settings)
        else:  # A pooler announces a process id of its own making.
            connection.mode = Mode.BEHIND_POOLER
            if settings is not HANDLER_SETTINGS:
                connection.leave_jit_alone()

    def _options_for(self, address: Address) -> dict[str, str]:
        return self._options | {"password": address.password or ""} if address.password_function else self._options

    def _connect_timeout(self, settings: PoolSettings) -> float:
        return int(self._options.get("connect_timeout", 0)) or min(settings.timeout, 3600)


async def _one_loop_per_address(host: str | None) -> list[Any]:
    """libpq tries each of a name's addresses, but asyncpg stops at the first that answers, primary or not."""
    loop = asyncio.get_running_loop()
    if not host or host.startswith("/"):
        return [loop]
    addresses = dict.fromkeys(str(each[4][0]) for each in await loop.getaddrinfo(host, None, type=socket.SOCK_STREAM))
    return [_PinnedLoop(loop, address) for address in addresses] if len(addresses) > 1 else [loop]


class _PinnedLoop:
    """An event loop that connects to one address. asyncpg still has the host's name, for TLS and the password file."""

    def __init__(self, loop: Any, address: str) -> None:
        self._loop, self._address = loop, address

    def __getattr__(self, name: str) -> Any:
        setattr(self, name, getattr(self._loop, name))
        return getattr(self, name)

    def create_connection(self, factory: Any, host: str | None = None, port: int | None = None, **options: Any) -> Any:
        if options.get("ssl"):
            options.setdefault("server_hostname", host)
        return self._loop.create_connection(factory, host and self._address, port, **options)


def _fileno(asyncpg_connection: Any) -> int:
    return int(asyncpg_connection._transport.get_extra_info("socket").fileno())


class _Postgres(BaseConnection, ABC):
    @abstractmethod
    def announced_pid(self) -> int: ...

    @abstractmethod
    def name_statements(self, allowed: bool) -> None:
        """Behind a pooler, the next transaction may be on a server connection that never heard the name."""

    def leave_jit_alone(self) -> None:
        """Behind a pooler, each of our own transactions turns it off for itself."""

    def _translate(self, error: Exception) -> StoreError:
        translated = super()._translate(error)
        if getattr(error, "sqlstate", None) == "25006":
            return StoreError(f"{translated}; point the URL at the primary, with default_transaction_read_only off")
        return translated


class _Psycopg(_Postgres, Connection):
    def __init__(self, address: Address, raw: Any, classify: Classify, timeout: float) -> None:
        super().__init__(address, adapters.native(raw), classify, timeout, raw.fileno())
        self._factories = raw.row_factory, raw.cursor_factory  # A tracing library may have set its own.

    def announced_pid(self) -> int:
        return int(self.adapter.connection.info.backend_pid)

    def name_statements(self, allowed: bool) -> None:
        self.adapter.connection.prepare_threshold = 2 if allowed else None

    def restore(self) -> None:
        self.adapter.connection.row_factory, self.adapter.connection.cursor_factory = self._factories


class _Asyncpg(_Postgres, AsyncConnection):
    def announced_pid(self) -> int:
        return int(self.adapter.connection.get_server_pid())

    def name_statements(self, allowed: bool) -> None:
        # asyncpg takes `statement_cache_size` only as it connects, before we know whether there is a pooler.
        self.adapter.connection._stmt_cache.set_max_size(_STATEMENTS if allowed else 0)
        self.adapter.connection._stmt_cache_enabled = allowed

    def leave_jit_alone(self) -> None:
        # asyncpg sets `jit` around its look-ups of types, which would leak into the pooler's shared session.
        self.adapter.connection._server_caps = self.adapter.connection._server_caps._replace(jit=False)

    async def _close(self) -> None:
        self.adapter.connection.terminate()
