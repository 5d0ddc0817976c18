"""A PostgreSQL URL's options, in libpq's terms for psycopg and translated for asyncpg."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping
from typing import Any
from urllib.parse import urlencode

from towline._common.errors import ConfigError
from towline._db import sockets
from towline._db.address import Address, split_host

_SSL_MODES = ("disable", "allow", "prefer", "require", "verify-ca", "verify-full")
# asyncpg reads these from a URL just as libpq does.
_SHARED = {
    *("user", "password", "dbname", "passfile", "service", "target_session_attrs", "krbsrvname", "gsslib"),
    *("sslmode", "sslcert", "sslkey", "sslrootcert", "sslcrl", "sslpassword", "sslnegotiation"),
    *("ssl_min_protocol_version", "ssl_max_protocol_version"),
}
_TRANSLATED = {"host", "port", "connect_timeout", "application_name", "options", *sockets.TCP_OPTIONS}
# asyncpg has none of these, so it can honour only the values that ask for nothing that it does not do.
_LIBPQ_ONLY = {
    "channel_binding": ("disable", "require", "prefer"),  # `_tls` stands in for "require"
    "gssencmode": ("disable", "prefer"),
    "load_balance_hosts": ("disable",),
    "sslcompression": ("0",),
    "sslsni": ("1",),
    "sslcertmode": ("allow",),
    **dict.fromkeys(("hostaddr", "require_auth", "requirepeer", "sslcrldir"), ()),
}
_SAFEGUARDS = {
    name: f"PG{name.replace('_', '').upper()}"
    for name in ("channel_binding", "gssencmode", "sslcertmode", "require_auth", "requirepeer", "sslcrldir")
}
_WITH_SYSTEM_CAS = {"sslmode", "sslrootcert", "sslnegotiation"}
_ALIASES = {"ssl": "sslmode", "database": "dbname"}  # as SQLAlchemy's asyncpg URLs have them


def for_libpq(address: Address) -> dict[str, str]:
    address.check_options({*_SHARED, *_TRANSLATED, *_LIBPQ_ONLY, *_ALIASES, "client_encoding"})
    given = {_ALIASES.get(name, name): value for name, value in address.options}
    named = {"user": address.user, "password": address.password, "dbname": address.database}
    options = {"application_name": "towline", **sockets.KEEPALIVE, **{k: v for k, v in named.items() if v}}

    hosts = list(address.hosts)
    listed = [value for name, value in address.options if name == "host"]
    if len(listed) > 1 or (listed and listed[0].count(":") == 1 and not listed[0].startswith("/")):
        hosts = [(host, None) if host.startswith("/") else split_host(host) for host in listed]  # SQLAlchemy's way
        del given["host"]
    if any(host for host, _ in hosts):
        options["host"] = ",".join(host for host, _ in hosts)
    if any(port for _, port in hosts):
        options["port"] = ",".join(str(port or 5432) for _, port in hosts)
    options |= given

    if len({value for name, value in address.options if name in ("ssl", "sslmode")}) > 1:
        raise ConfigError("the URL gives 'sslmode' more than once, with different values: keep one")
    if options.get("sslmode", "prefer") not in _SSL_MODES:
        raise ConfigError(f"the URL's option 'sslmode' must be one of {', '.join(_SSL_MODES)}")
    if options.get("client_encoding", "utf8").lower().replace("-", "") != "utf8":
        raise ConfigError("the URL's option 'client_encoding' must be UTF8, or be left out")
    for name in ("connect_timeout", "port", *sockets.TCP_OPTIONS):
        if not re.fullmatch("[0-9]+(,[0-9]+)*" if name == "port" else "[0-9]+", options.get(name, "0")):
            raise ConfigError(f"the URL's option {name!r} must be a whole number")
    if options.get("port", "").count(",") not in (0, options.get("host", "").count(",")):
        raise ConfigError("the URL must give one port, or one for each host")
    return options | {"client_encoding": "UTF8"}


def for_asyncpg(options: Mapping[str, str]) -> Iterator[dict[str, Any]]:
    """Arguments for each host in turn. Left to itself, asyncpg would spend its whole timeout on a silent first host."""
    # What libpq would take from the environment must not be dropped in silence either.
    options = {name: os.environ[key] for name, key in _SAFEGUARDS.items() if os.environ.get(key)} | dict(options)
    for name, harmless in _LIBPQ_ONLY.items():
        if name in options and options[name] not in harmless:
            instead = f", or set it to {harmless[-1]}" if harmless else ""
            variable = f" or the variable {_SAFEGUARDS[name]}" if name in _SAFEGUARDS else ""
            raise ConfigError(
                f"asyncpg, which workers and AsyncClient use, cannot honour the URL's option {name!r}{variable}: "
                f"remove it{instead}"
            )
    shared = {name: value for name, value in options.items() if name in _SHARED}
    shared, tls = _tls(shared, binding=options.get("channel_binding") == "require")
    settings = {name: options[name] for name in ("application_name", "options") if name in options}
    hosts, ports = options.get("host", "").split(","), options.get("port", "").split(",")
    for host, port in zip(hosts, ports if len(ports) > 1 else ports * len(hosts), strict=True):
        yield {
            "dsn": f"postgresql://?{urlencode(shared)}",
            "host": host or None,
            "port": int(port) if port else None,
            "server_settings": settings,
            **tls,
        }


def _tls(shared: dict[str, str], *, binding: bool) -> tuple[dict[str, str], dict[str, bool]]:
    """The options, and any further argument, with which asyncpg makes sure of the server's identity.

    Channel binding keeps a man in the middle out, and asyncpg has none. So where it is required, the server must
    prove itself the other way: by a certificate for its name, from `sslrootcert` or else one of the system's CAs.
    """
    # The variable stays out of the options, where it would outrank a service file.
    roots = shared.get("sslrootcert") or os.environ.get("PGSSLROOTCERT")
    if not (binding or roots == "system"):
        return shared, {}
    if shared.get("sslmode") == "disable":
        raise ConfigError("channel_binding=require and sslrootcert=system need TLS: remove sslmode=disable")
    shared = shared | {"sslmode": "verify-full"}
    if roots and roots != "system":
        return shared, {}
    if others := sorted({name for name in shared if name.startswith("ssl")} - _WITH_SYSTEM_CAS):
        raise ConfigError(
            f"asyncpg, which workers and AsyncClient use, cannot combine {others[0]!r} with the system's CAs: "
            "name the CA's file in 'sslrootcert'"
        )
    return shared, {"ssl": True}
