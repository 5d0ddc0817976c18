"""MySQL and MariaDB, through PyMySQL for blocking code and asyncmy for asyncio."""

from __future__ import annotations

import asyncio
import math
import ssl
from collections.abc import Mapping
from functools import partial
from typing import Any

from towline._common.errors import ConfigError, Contended, SchemaError, StoreError
from towline._db import adapters, passwords, sockets
from towline._db.address import Address
from towline._db.contract import Deadlock, DiskFull, Op, PoolSettings, Statement
from towline._db.driver import FOREVER, HANDLER_SETTINGS, SqlDriver
from towline._db.errors import unreachable
from towline._db.extras import require
from towline._db.pool import AsyncConnection, BaseConnection, Connection

_OPTIONS = ("unix_socket", "connect_timeout", "charset", "ssl_mode", "ssl_ca", "ssl_cert", "ssl_key")
_ALIASES = {"sslmode": "ssl_mode", **{name.replace("_", "-"): name for name in _OPTIONS if name.startswith("ssl")}}
_SSL_MODES = ("DISABLED", "PREFERRED", "REQUIRED", "VERIFY_CA", "VERIFY_IDENTITY")
_CLIENT_SSL = 1 << 11  # the protocol's capability flag
_MEANINGS: dict[object, type[StoreError] | None] = {
    1020: Contended,  # MariaDB: the row is newer than the snapshot
    1205: Contended,  # lock wait timeout
    1213: Deadlock,
    1054: SchemaError,  # no such column
    1146: SchemaError,  # no such table
    1176: SchemaError,  # no such index
    1021: DiskFull,
    1114: DiskFull,  # InnoDB says that the table is full
    **dict.fromkeys((1290, 1792, 1836)),  # read-only: after a failover the primary is elsewhere
    **dict.fromkeys((1047, 1053, 1152, 1153, 1927, 4031)),  # the server is going down, or is hanging up
    **dict.fromkeys(range(2000, 3000)),  # the client's own errors
}


class MysqlDriver(SqlDriver):
    def __init__(self, address: Address) -> None:
        super().__init__(address)
        address.check_options([*_OPTIONS, *_ALIASES])
        self._options = options = {_ALIASES.get(name, name): value for name, value in address.options}
        if len(address.hosts) > 1:
            raise ConfigError("a MySQL URL takes one host: for failover, name a proxy or a DNS name that follows it")
        if options.get("charset", "utf8mb4") not in ("utf8", "utf8mb4"):
            raise ConfigError("the URL's option 'charset' must be utf8mb4, or be left out")
        if not options.get("connect_timeout", "0").isdecimal():
            raise ConfigError("the URL's option 'connect_timeout' must be a whole number")
        self._ssl_mode = _ssl_mode(options)
        self._needs_tls = self._ssl_mode not in ("DISABLED", "PREFERRED")

    def connect(self, settings: PoolSettings) -> Connection:
        pymysql = require("pymysql", "mysql")
        negotiates = pymysql.VERSION >= (1, 2)
        if self._needs_tls and not negotiates:  # It would log in without TLS if the server had none.
            raise ConfigError(f"ssl_mode={self._ssl_mode} needs PyMySQL 1.2 or later: upgrade it")
        address = passwords.current(self.address)
        arguments = self._arguments(address, settings)
        context = self._ssl_context() if self._needs_tls else None
        try:
            raw = pymysql.connect(
                **arguments,
                ssl=context,
                read_timeout=arguments["connect_timeout"],
                ssl_disabled=not self._needs_tls,
                defer_connect=True,
                client_flag=0 if settings is HANDLER_SETTINGS else pymysql.constants.CLIENT.MULTI_STATEMENTS,
            )
            if self._ssl_mode == "PREFERRED" and negotiates:
                # Left to prefer TLS by itself, it loads the system's certificates each time, and never uses them.
                raw.ssl, raw.ctx = True, self._ssl_context()
            raw.connect()
        except Exception as error:
            raise unreachable(address, error) from None  # Its traceback's frames hold the password.
        raw._read_timeout = None  # Only the server's greeting needed it: `connect_timeout` does not cover that.
        sockets.tune(raw._sock.fileno(), sockets.KEEPALIVE)
        return Connection(self.address, adapters.native(raw), self.classify, settings.timeout, raw._sock.fileno())

    async def async_connect(self, settings: PoolSettings) -> AsyncConnection:
        asyncmy = require("asyncmy", "mysql")
        address = await passwords.async_current(self.address, settings.timeout)
        arguments = self._arguments(address, settings)
        raw = asyncmy.Connection(**arguments, ssl=None if self._ssl_mode == "DISABLED" else self._ssl_context())
        raw._request_authentication = partial(self._log_in, raw)
        try:
            async with asyncio.timeout(arguments["connect_timeout"]):
                await raw.connect()
        except BaseException as error:
            raw.close()
            if not isinstance(error, Exception):
                raise
            raise unreachable(address, error) from None
        finally:
            del raw._request_authentication
        fd = raw._transport.get_extra_info("socket").fileno()
        sockets.tune(fd, sockets.KEEPALIVE)
        return AsyncConnection(self.address, adapters.native(raw), self.classify, settings.timeout, fd)

    def classify(self, error: Exception) -> type[StoreError] | None:
        code = error.args[0] if error.args else None
        return _MEANINGS.get(code, StoreError) if isinstance(code, int) and not isinstance(error, OSError) else None

    async def _log_in(self, raw: Any) -> None:
        """Have asyncmy answer the server's greeting as PyMySQL does. By itself it uses TLS always or never."""
        if not raw.server_capabilities & _CLIENT_SSL:
            if self._needs_tls:
                raise ConnectionError("SSL is required but the server doesn't support it")
            raw._ssl_context, raw._client_flag = None, raw._client_flag & ~_CLIENT_SSL
        # Without TLS, the first login since the server started must encrypt the password with the server's key.
        raw._allow_public_key_retrieval = True
        await type(raw)._request_authentication(raw)

    def prepare(self, connection: BaseConnection, settings: PoolSettings) -> Op[None]:
        # The libraries set the first two only if the login shows a need, which is before `init_connect` runs.
        yield Statement("SET NAMES utf8mb4, autocommit = 1, completion_type = 'NO_CHAIN'")
        yield Statement("SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED")
        if settings.lock_wait != FOREVER:
            yield Statement(f"SET SESSION innodb_lock_wait_timeout = {max(1, math.ceil(settings.lock_wait))}")
        yield from super().prepare(connection, settings)

    def _arguments(self, address: Address, settings: PoolSettings) -> dict[str, Any]:
        host, port = address.hosts[0] if address.hosts else ("", None)
        return {
            "host": host or "localhost",
            "port": port or 3306,
            "unix_socket": self._options.get("unix_socket"),
            "user": address.user,
            "password": (address.password or "").encode(),  # The libraries would encode it as Latin-1.
            "database": address.database,
            "charset": "utf8mb4",
            "autocommit": True,
            "connect_timeout": int(self._options.get("connect_timeout", 0)) or min(settings.timeout, 3600),
        }

    def _ssl_context(self) -> ssl.SSLContext:
        cafile = self._options.get("ssl_ca")
        verifies = self._ssl_mode.startswith("VERIFY") or cafile is not None
        try:
            # Loading the system's certificates is slow, and only verifying needs them.
            context = ssl.create_default_context(cafile=cafile) if verifies else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
            if "ssl_cert" in self._options:
                context.load_cert_chain(self._options["ssl_cert"], self._options.get("ssl_key"))
        except OSError as error:
            raise ConfigError(f"cannot load the files in the URL's ssl_ca, ssl_cert or ssl_key: {error}") from error
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT  # The certificates that MySQL generates would fail it.
        context.check_hostname = self._ssl_mode == "VERIFY_IDENTITY"
        context.verify_mode = ssl.CERT_REQUIRED if verifies else ssl.CERT_NONE
        return context


def _ssl_mode(options: Mapping[str, str]) -> str:
    files = {"ssl_ca", "ssl_cert", "ssl_key"} & options.keys()
    default = "VERIFY_IDENTITY" if files else "DISABLED" if "unix_socket" in options else "PREFERRED"
    mode = options.get("ssl_mode", default).upper()
    if mode not in _SSL_MODES:
        raise ConfigError(f"the URL's option 'ssl_mode' must be one of {', '.join(_SSL_MODES)}")
    if mode == "PREFERRED" and files:
        raise ConfigError(f"the URL's option {min(files)!r} needs an 'ssl_mode' of REQUIRED or stricter")
    if "ssl_key" in files and "ssl_cert" not in files:
        raise ConfigError("the URL's option 'ssl_key' needs 'ssl_cert' as well")
    return mode
