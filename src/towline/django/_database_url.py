"""An entry of DATABASES as a store's URL. Options that are not translated here go into it as they are."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, Final
from urllib.parse import quote, unquote, urlencode, urlsplit

from towline._common.errors import ConfigError

#: Left out of the URL: they affect Django's own sessions, not where Towline connects, as whom, or how safely.
_SESSION_OPTIONS: Final = {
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


def url_for(connection: Any, options: Mapping[str, Any], *, find_socket: bool = False) -> str:
    """Only `find_socket` does any I/O."""
    vendor = connection.vendor
    if vendor not in _SESSION_OPTIONS:
        raise ConfigError(
            f"DATABASES[{connection.alias!r}] is {connection.display_name}, and Towline needs PostgreSQL, MySQL, "
            "MariaDB or SQLite: name such a database in TOWLINE['DATABASE']"
        )
    left_out = _SESSION_OPTIONS[vendor]
    query = {name: value for name, value in options.items() if name not in left_out and value is not None}
    parts = {name: str(connection.settings_dict[name] or "") for name in ("NAME", "USER", "PASSWORD", "HOST", "PORT")}
    if vendor == "sqlite":
        base = "sqlite:///" + quote(_file(connection, parts["NAME"]), safe="/:")
    else:
        if vendor == "postgresql":
            _postgres(parts, query)
        else:
            _mysql(connection, parts, query, find_socket)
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


def _mysql(connection: Any, parts: dict[str, str], query: dict[str, Any], find_socket: bool) -> None:
    if parts["HOST"].startswith("/"):
        query.setdefault("unix_socket", parts["HOST"])
        parts["HOST"] = ""
    elif find_socket and parts["HOST"] in ("", "localhost") and not query.keys() & {"host", "unix_socket"}:
        query |= _default_socket(connection)
    for option in _MYSQL_PARTS.keys() & query.keys():
        parts[_MYSQL_PARTS[option]] = str(query.pop(option))
    if (ssl := query.pop("ssl", {})) and isinstance(ssl, Mapping):
        query |= {f"ssl_{name}": value for name, value in ssl.items()}
        # Unless told to, mysqlclient checks no host name. PyMySQL, which can stand in for it, does.
        checks_name = query.pop("ssl_check_hostname", connection.Database.__name__ == "pymysql")
        verify = "VERIFY_IDENTITY" if checks_name else "VERIFY_CA"
        query.setdefault("ssl_mode", verify if "ca" in ssl else "REQUIRED")
    elif isinstance(ssl, bool):
        query.setdefault("ssl_mode", "REQUIRED" if ssl else "DISABLED")
    elif ssl:  # such as an SSLContext, which must not be dropped in silence
        raise ConfigError("Towline needs 'ssl' as a dict of ca, cert and key: give one in TOWLINE['OPTIONS']")


def _default_socket(connection: Any) -> dict[str, str]:
    """mysqlclient reaches "localhost" through a Unix socket, and does not tell its path. The server does."""
    driver = connection.Database
    with suppress(driver.Error), driver.connect(**connection.get_connection_params()) as raw, raw.cursor() as cursor:
        cursor.execute("SELECT @@socket")
        (path,) = cursor.fetchone()
        if "UNIX socket" in raw.get_host_info() and os.path.exists(path):
            return {"unix_socket": path}
    return {}
