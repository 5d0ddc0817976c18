"""What a Redis URL means. Clients, workers and wake-ups all read it here.

redis://user:password@host:6379/0          rediss:// for TLS; valkey:// and valkeys:// are the same
redis+unix:///run/redis.sock?db=0
redis+sentinel://host:port,host:port/name  then /db if need be; the login is the primary's
redis+cluster://host:port,host:port
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

from towline._common.errors import ConfigError
from towline._db.address import Address

Node: TypeAlias = tuple[str, int]


class Target(NamedTuple):
    address: Address
    topology: str  # "single", "unix", "sentinel" or "cluster"
    hosts: tuple[Node, ...]
    name: str  # the socket's path, or the Sentinels' name for the service
    tls: bool
    max_connections: float
    options: dict[str, Any]  # for a redis-py connection to a server,
    sentinel_options: dict[str, Any]  # and to a Sentinel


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
    if "ssl_keyfile" in options and "ssl_certfile" not in options:
        raise ConfigError("the URL's 'ssl_keyfile' needs an 'ssl_certfile' too")
    if tls:
        options.setdefault("ssl_check_hostname", options.get("ssl_cert_reqs") != "none")
    port = 26379 if topology == "sentinel" else 6379
    hosts = tuple((host or "localhost", given or port) for host, given in address.hosts or [("", None)])
    sentinel_login = {name: options.pop(f"sentinel_{name}", None) for name in ("username", "password")}
    max_connections = options.pop("max_connections", math.inf)
    return Target(address, topology, hosts, name, tls, max_connections, options, options | sentinel_login | {"db": 0})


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
    **dict.fromkeys(("ssl_ca_certs", "ssl_ca_path", "ssl_ca_data", "ssl_ciphers"), _TEXT),
    **dict.fromkeys(("ssl_certfile", "ssl_keyfile", "ssl_password"), _TEXT),
    # The numbers are `ssl.TLSVersion`'s, which is how redis-py's own URLs say it.
    "ssl_min_version": (_one_of({"1.2": 771, "1.3": 772, "771": 771, "772": 772}), "1.2 or 1.3"),
    "ssl_cert_reqs": (_one_of({name: name for name in ("none", "optional", "required")}), "none, optional or required"),
    "ssl_check_hostname": _SWITCH,
}
_SENTINEL_OPTIONS: dict[str, _Option] = dict.fromkeys(("sentinel_username", "sentinel_password"), _TEXT)
