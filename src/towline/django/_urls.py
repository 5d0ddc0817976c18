"""An entry of DATABASES as a store's URL. An option that is not dealt with here is the driver's to take or refuse."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from typing import Any, Final
from urllib.parse import quote, unquote, urlencode, urlsplit

from towline._common.errors import ConfigError

#: These shape Django's own sessions, and have no bearing on where Towline connects, as whom, or how safely.
_DJANGOS_OWN: Final = {
    "sqlite": {"timeout", "transaction_mode", "init_command", "check_same_thread", "cached_statements", "factory"}
    | {"isolation_level", "detect_types", "uri"},
    "postgresql": {"pool", "isolation_level", "server_side_binding", "cursor_factory", "context", "prepare_threshold"}
    | {"client_encoding"},
    "mysql": {"isolation_level", "init_command", "sql_mode", "charset", "collation", "use_unicode", "autocommit"}
    | {"conv", "local_infile", "read_timeout", "write_timeout", "compress", "multi_statements"},
}
_MYSQL_PARTS: Final = {
    "user": "USER",
    "password": "PASSWORD",
    "passwd": "PASSWORD",
    "database": "NAME",
    "db": "NAME",
    "host": "HOST",
    "port": "PORT",
}


def url_for(connection: Any, options: Mapping[str, Any]) -> str:
    vendor = connection.vendor
    if vendor not in _DJANGOS_OWN:
        raise ConfigError(
            f"DATABASES[{connection.alias!r}] is {connection.display_name}, and Towline needs PostgreSQL, MySQL, "
            "MariaDB or SQLite: name such a database in TOWLINE['DATABASE']"
        )
    query = {name: value for name, value in options.items() if name not in _DJANGOS_OWN[vendor] and value is not None}
    parts = {name: str(connection.settings_dict[name] or "") for name in ("NAME", "USER", "PASSWORD", "HOST", "PORT")}
    if vendor == "sqlite":
        base = "sqlite:///" + quote(_file(connection, parts["NAME"]), safe="/:")
    else:
        (_postgres if vendor == "postgresql" else _mysql)(parts, query)
        user, password, name = (quote(parts[each], safe="") for each in ("USER", "PASSWORD", "NAME"))
        login = f"{user}:{password}@" if password else user and f"{user}@"
        host = f"[{parts['HOST']}]" if ":" in parts["HOST"] else quote(parts["HOST"], safe="")
        base = f"{vendor}://{login}{host}{parts['PORT'] and ':'}{parts['PORT']}/{name}"
    return f"{base}?{urlencode(query, quote_via=quote)}" if query else base


def _file(connection: Any, name: str) -> str:
    if connection.is_in_memory_db():
        return ":memory:"
    if name.startswith("file:"):
        if (uri := urlsplit(name)).query:
            raise ConfigError(f"Towline cannot open SQLite with {uri.query!r}: give NAME as a plain path")
        name = unquote(uri.path)
    return os.path.abspath(name)


def _postgres(parts: dict[str, str], query: dict[str, Any]) -> None:
    if role := query.pop("assume_role", None):
        escaped = re.sub(r"([\\\s])", r"\\\1", role)
        query["options"] = f"{query.get('options', '')} -c role={escaped}".strip()
    if "," in parts["HOST"]:
        query["host"], parts["HOST"] = parts["HOST"], ""
        if parts["PORT"]:
            query["port"], parts["PORT"] = parts["PORT"], ""
    for option, part in (("user", "USER"), ("password", "PASSWORD"), ("host", "HOST"), ("port", "PORT")):
        if parts[part]:  # as in Django, it overrides the option
            query.pop(option, None)


def _mysql(parts: dict[str, str], query: dict[str, Any]) -> None:
    if parts["HOST"].startswith("/"):
        query.setdefault("unix_socket", parts["HOST"])
        parts["HOST"] = ""
    for option in _MYSQL_PARTS.keys() & query.keys():
        parts[_MYSQL_PARTS[option]] = str(query.pop(option))
    if isinstance(query.get("ssl"), Mapping):
        query |= {f"ssl_{name}": value for name, value in query.pop("ssl").items()}
