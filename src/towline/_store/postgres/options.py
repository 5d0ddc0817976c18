"""A PostgreSQL URL's options, in libpq's terms for psycopg and translated for asyncpg.

libpq fills in what the URL leaves out from a service file, and then from the environment. asyncpg does so only in
part, so it is done for it here, and both drivers reach the same server with the same settings.
"""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from itertools import takewhile
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

from towline._common.errors import ConfigError
from towline._db import sockets
from towline._db.address import Address, split_host

_ASYNCPG = "asyncpg, which workers and AsyncClient use,"
_SSL_MODES = ("disable", "allow", "prefer", "require", "verify-ca", "verify-full")
# asyncpg reads these from a URL just as libpq does.
_SHARED = {
    *("user", "password", "dbname", "passfile", "target_session_attrs", "krbsrvname", "gsslib"),
    *("sslmode", "sslcert", "sslkey", "sslrootcert", "sslcrl", "sslpassword", "sslnegotiation"),
    *("ssl_min_protocol_version", "ssl_max_protocol_version"),
}
_TRANSLATED = {"host", "port", "service", "options", "application_name", "connect_timeout", "client_encoding"}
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
_KNOWN = {*_SHARED, *_TRANSLATED, *_LIBPQ_ONLY, *sockets.TCP_OPTIONS}
_VARIABLES = {
    name: f"PG{name.replace('_', '').upper()}"
    for name in (*_SHARED - {"dbname", "sslpassword"}, *_LIBPQ_ONLY, "host", "port", "service", "options")
}
_SETTING_VARIABLES = {"timezone": "PGTZ", "datestyle": "PGDATESTYLE"}
_WITH_SYSTEM_CAS = {"sslmode", "sslrootcert", "sslnegotiation"}
_ALIASES = {"ssl": "sslmode", "database": "dbname"}  # as SQLAlchemy's asyncpg URLs have them


def for_libpq(address: Address) -> dict[str, str]:
    address.check_options({*_KNOWN, *_ALIASES})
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
    _check_numbers(options)
    return options | {"client_encoding": "UTF8"}


def _check_numbers(options: Mapping[str, str]) -> None:
    for name in ("connect_timeout", "port", *sockets.TCP_OPTIONS):
        if not re.fullmatch("[0-9]+(,[0-9]+)*" if name == "port" else "[0-9]+", options.get(name, "0")):
            raise ConfigError(f"the URL's option {name!r} must be a whole number")
    if options.get("port", "").count(",") not in (0, options.get("host", "").count(",")):
        raise ConfigError("the URL must give one port, or one for each host")


def with_defaults(options: Mapping[str, str]) -> dict[str, str]:
    """What libpq would connect with. It raises `ConfigError` for an option that asyncpg cannot honour."""
    environment = _from_environment(_VARIABLES)
    if os.environ.get("PGREQUIRESSL", "").startswith("1"):
        environment.setdefault("sslmode", "require")
    service = options.get("service") or environment.get("service")
    defaults = _read_service(service) if service else {}
    merged = {**environment, **defaults, **options}
    for name, value in merged.items():
        harmless = _LIBPQ_ONLY.get(name, ())
        if value not in harmless and (name in _LIBPQ_ONLY or name not in {*_KNOWN, "fallback_application_name"}):
            source = (
                "the URL" if name in options else f"the service {service}" if name in defaults else _VARIABLES[name]
            )
            instead = f", or set it to {harmless[-1]}" if harmless else ""
            raise ConfigError(f"{_ASYNCPG} cannot honour the option {name!r} from {source}: remove it{instead}")
    _check_numbers(merged)
    return merged


def _from_environment(variables: Mapping[str, str]) -> dict[str, str]:
    return {name: os.environ[variable] for name, variable in variables.items() if os.environ.get(variable)}


def _read_service(service: str) -> dict[str, str]:
    """From the user's service file, or else the system's. As in libpq, and unlike an INI file, the first value wins."""
    home = os.path.expandvars("%APPDATA%/postgresql") if os.name == "nt" else os.path.expanduser("~")
    files = [Path(os.environ.get("PGSERVICEFILE") or f"{home}/.pg_service.conf")]
    if system := os.environ.get("PGSYSCONFDIR"):
        files.append(Path(system, "pg_service.conf"))
    for file in filter(Path.is_file, files):
        lines = [line.strip() for line in file.read_text("utf-8").splitlines()]
        if f"[{service}]" in lines:
            section = takewhile(lambda line: not line.startswith("["), lines[lines.index(f"[{service}]") + 1 :])
            pairs = [line.partition("=") for line in section if line and not line.startswith("#")]
            if not all(equals for _, equals, _ in pairs):
                raise ConfigError(f"each line of the service {service} in {file} must be name=value")
            return {name: value for name, _, value in reversed(pairs)}
    raise ConfigError(
        f"{_ASYNCPG} finds no service {service!r} in {' or '.join(map(str, files))}: set PGSERVICEFILE to the file "
        "that defines it, or PGSYSCONFDIR to the directory of the system's pg_service.conf"
    )


def for_asyncpg(options: Mapping[str, str]) -> list[dict[str, Any]]:
    """From the result of `with_defaults`, arguments for each host in turn.

    Given all the hosts at once, asyncpg would spend its whole timeout on a silent first one.
    """
    shared = {name: value for name, value in options.items() if name in _SHARED}
    shared, tls = _tls(shared, binding=options.get("channel_binding") == "require")
    settings = {name: options[name] for name in ("application_name", "options") if name in options}
    common = {"dsn": f"postgresql://?{urlencode(shared)}", **tls}
    common["server_settings"] = settings | _from_environment(_SETTING_VARIABLES)
    hosts, ports = options.get("host", "").split(","), options.get("port", "").split(",")
    attempts = [
        {**common, "host": host or None, "port": int(port) if port else None}
        for host, port in zip(hosts, ports if len(ports) > 1 else ports * len(hosts), strict=True)
    ]
    if options.get("target_session_attrs") == "prefer-standby":  # of a single host, asyncpg would prefer anything
        return [each | {"target_session_attrs": "standby"} for each in attempts] + attempts
    return attempts


def _tls(shared: dict[str, str], *, binding: bool) -> tuple[dict[str, str], dict[str, Any]]:
    """The options, and any further argument, with which asyncpg makes sure of the server's identity.

    Channel binding keeps a man in the middle out, and asyncpg has none. So where it is required, the server must
    prove itself the other way: by a certificate for its name, from `sslrootcert` or else one of the system's CAs.
    """
    roots = shared.get("sslrootcert")
    if not (binding or roots == "system"):
        return shared, {}
    if shared.get("sslmode") == "disable":
        raise ConfigError("channel_binding=require and sslrootcert=system need TLS: remove sslmode=disable")
    shared = shared | {"sslmode": "verify-full"}
    if roots and roots != "system":
        return shared, {}
    if others := sorted({name for name in shared if name.startswith("ssl")} - _WITH_SYSTEM_CAS):
        raise ConfigError(
            f"{_ASYNCPG} cannot combine {others[0]!r} with the system's CAs: name the CA's file in 'sslrootcert'"
        )
    return shared, {"ssl": True}
