"""What a Redis URL means, and the redis-py objects that it leads to.

    redis://user:password@host:6379/0          rediss:// for TLS; valkey:// and valkeys:// are the same
    redis+unix:///run/redis.sock?db=0
    redis+sentinel://host:port,host:port/name  then /db if need be; the login is the primary's
    redis+cluster://host:port,host:port

Replies are bytes, in RESP2. No command is ever sent twice after a timeout or a lost connection: whether that is safe is
for the caller to say.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

from towline._common.errors import ConfigError
from towline._db.address import Address
from towline._db.extras import require


class Target(NamedTuple):
    topology: str  # "single", "unix", "sentinel" or "cluster"
    hosts: tuple[tuple[str, int], ...]
    name: str  # the socket's path, or the Sentinels' name for the service
    tls: bool
    options: dict[str, Any]  # in redis-py's terms


def async_connect(address: Address, *, size: int, timeout: float, node: tuple[str, int] | None = None) -> Any:
    """A `redis.asyncio` client, which connects on first use. On a cluster it talks to `node` alone.

    The URL's options overrule the arguments. Past `size` connections, a caller waits for one.
    """
    library, target = require("redis.asyncio", "redis"), target_of(address)
    options = connection_options("redis.asyncio", target, {"socket_timeout": timeout, **target.options}, timeout)
    limits = {"max_connections": target.options.get("max_connections", size), "timeout": timeout}
    if target.topology == "sentinel":
        login = {name: options.pop(f"sentinel_{name}", None) for name in ("username", "password")}
        # A Sentinel that is silent must leave time to ask the next.
        patience = dict.fromkeys(("socket_timeout", "socket_connect_timeout"), min(options["socket_timeout"], 1.0))
        theirs = options | login | patience | {"db": 0, "ssl": target.tls}
        sentinels = library.Sentinel(target.hosts, sentinel_kwargs=theirs)
        pool = _sentinel_pool()(target.name, sentinels, ssl=target.tls, **limits, **options)
    else:
        kind, place = connection_class("redis.asyncio", target, node or target.hosts[0])
        pool = library.BlockingConnectionPool(connection_class=kind, **place, **limits, **options)
    return library.Redis.from_pool(pool)


def spare_pipelines(package: str) -> Callable[[], Any]:
    """Makes pipelines that are only to gather commands, from a client that never connects."""
    library = require(package, "redis")
    make: Callable[[], Any] = library.Redis(connection_pool=library.ConnectionPool(protocol=2)).pipeline
    return make


def connection_class(package: str, target: Target, node: tuple[str, int]) -> tuple[Any, dict[str, Any]]:
    """The class that reaches this node, and the arguments that say where it is."""
    library = require(package, "redis")
    if target.topology == "unix":
        return library.UnixDomainSocketConnection, {"path": target.name}
    return library.SSLConnection if target.tls else library.Connection, {"host": node[0], "port": node[1]}


def connection_options(package: str, target: Target, given: dict[str, Any], timeout: float) -> dict[str, Any]:
    """The rest of that class's arguments: our defaults, under those `given`."""
    never = require(f"{package}.retry", "redis").Retry(require("redis.backoff", "redis").NoBackoff(), 0)
    options = {"protocol": 2, "retry": never, "socket_connect_timeout": timeout, "socket_keepalive": True, **given}
    options.pop("max_connections", None)
    if target.topology == "unix":
        del options["socket_keepalive"]
    return options


def target_of(address: Address) -> Target:
    """Checks the URL, and imports nothing."""
    scheme, _, variant = address.url.partition("://")[0].lower().partition("+")
    topology = _TOPOLOGIES.get(variant)
    if topology is None:
        raise ConfigError(f"{scheme}+{variant}:// is not supported: use {scheme}://, or +sentinel, +cluster or +unix")
    tls = scheme in ("rediss", "valkeys")
    known = _OPTIONS | (_TLS_OPTIONS if tls else {}) | (_SENTINEL_OPTIONS if topology == "sentinel" else {})
    address.check_options(known)

    name, db = "", address.database
    if topology == "unix":
        name, db = f"/{address.database}", ""
        if address.hosts or not address.database or tls:
            raise ConfigError("a Unix socket's URL is redis+unix:///path/to/redis.sock")
    elif topology == "sentinel":
        name, _, db = address.database.partition("/")
        if not (name and address.hosts):
            raise ConfigError("a Sentinel URL names the service: redis+sentinel://host:port,host:port/name")
    elif topology == "single" and len(address.hosts) > 1:
        raise ConfigError(f"a URL with several hosts must start with {scheme}+sentinel:// or {scheme}+cluster://")

    options: dict[str, Any] = {"username": address.user, "password": address.password}
    for option, text in [("db", db.rstrip("/") or "0"), *address.options]:
        convert, expected = known[option]
        try:
            options[option] = convert(text)
        except (KeyError, ValueError):
            raise ConfigError(f"the URL's {option!r} must be {expected}") from None
    if topology == "cluster" and (options.pop("db") or "max_connections" in options):
        raise ConfigError("a Redis Cluster URL takes neither a database number nor 'max_connections'")
    if tls:
        options.setdefault("ssl_check_hostname", options.get("ssl_cert_reqs") != "none")
    port = 26379 if topology == "sentinel" else 6379
    hosts = tuple((host or "localhost", given or port) for host, given in address.hosts or [("", None)])
    return Target(topology, hosts, name, tls, options)


@cache
def _sentinel_pool() -> Any:
    """redis-py's own raises when it is full, and leaves its connections to the Sentinels open."""
    library = require("redis.asyncio", "redis")

    class Pool(library.SentinelConnectionPool, library.BlockingConnectionPool):  # type: ignore[misc, name-defined]
        async def disconnect(self, inuse_connections: bool = True) -> None:
            await super().disconnect(inuse_connections)
            if inuse_connections:
                for sentinel in self.sentinel_manager.sentinels:
                    await sentinel.aclose()

    return Pool


def _at_least(least: float, kind: Callable[[str], float]) -> Callable[[str], float]:
    def convert(text: str) -> float:
        if not least <= (number := kind(text)) < math.inf:
            raise ValueError(text)
        return number

    return convert


def _one_of(choices: dict[str, Any]) -> Callable[[str], Any]:
    return lambda text: choices[text.lower().removeprefix("cert_")]  # Celery's URLs say CERT_REQUIRED.


_Option = tuple[Callable[[str], Any], str]

_TEXT: _Option = (str, "text")
_SECONDS: _Option = (_at_least(0.001, float), "a positive number of seconds")
_SWITCH: _Option = (
    _one_of({"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}),
    "true or false",
)

_TOPOLOGIES = {"": "single", "unix": "unix", "socket": "unix", "sentinel": "sentinel", "cluster": "cluster"}
_OPTIONS: dict[str, _Option] = {
    **dict.fromkeys(("username", "password", "client_name"), _TEXT),
    **dict.fromkeys(("socket_timeout", "socket_connect_timeout"), _SECONDS),
    "db": (_at_least(0, int), "a database number, as in redis://host/0"),
    "health_check_interval": (_at_least(0, int), "a whole number of seconds"),
    "max_connections": (_at_least(1, int), "a positive whole number"),
    "socket_keepalive": _SWITCH,
}
_TLS_OPTIONS: dict[str, _Option] = {
    **dict.fromkeys(("ssl_ca_certs", "ssl_certfile", "ssl_keyfile", "ssl_ciphers"), _TEXT),
    "ssl_cert_reqs": (_one_of({name: name for name in ("none", "optional", "required")}), "none, optional or required"),
    "ssl_check_hostname": _SWITCH,
}
_SENTINEL_OPTIONS: dict[str, _Option] = dict.fromkeys(("sentinel_username", "sentinel_password"), _TEXT)
