"""A store's URL, taken apart. What its options mean is for each database's driver to say."""

from __future__ import annotations

import os
import re
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Literal, TypeAlias
from urllib.parse import unquote, unquote_plus

from towline._common.errors import ConfigError

Kind: TypeAlias = Literal["sqlite", "postgres", "mysql", "redis"]

MEMORY = ":memory:"

_KINDS: dict[str, Kind] = {
    "sqlite": "sqlite",
    "postgres": "postgres",
    "postgresql": "postgres",
    "mysql": "mysql",
    "mariadb": "mysql",
    "redis": "redis",
    "rediss": "redis",
    "valkey": "redis",
    "valkeys": "redis",
}
# Not urlsplit, which takes neither several hosts nor a `#` in a file's name.
_URL = re.compile(
    r"(?P<scheme>[A-Za-z][\w+]*)://(?:(?P<login>[^/?]*)@)?(?P<hosts>[^/?]*)(?P<path>[^?]*)(?:\?(?P<query>.*))?", re.S
)
_HOST = re.compile(r"(?:\[(?P<ipv6>[^\]]+)\]|(?P<name>[^:\[\]]*))(?::(?P<port>[0-9]{1,5})?)?")
_NAMESPACE = re.compile(r"[a-z][a-z0-9_]{0,31}")
_SECRET_OPTION = re.compile(r"(?<=[?&])([^=&]*(?:pass|secret|token)[^=&]*)=[^&]*", re.I)
_ESCAPE = "a password's special characters must be percent-encoded, as by urllib.parse.quote(password, safe='')"


@dataclass(frozen=True)
class Address:
    """Where a store is. `str()` and `repr()` are safe to log."""

    kind: Kind
    namespace: str
    url: str = field(repr=False)  # without the namespace
    database: str  # on SQLite, an absolute path or ":memory:"
    hosts: tuple[tuple[str, int | None], ...] = ()
    user: str | None = None
    password: str | None = field(default=None, repr=False)
    options: tuple[tuple[str, str], ...] = field(default=(), repr=False)
    password_function: str | None = None  # see `passwords.py`

    @property
    def has_password(self) -> bool:
        return bool(self.password or dict(self.options).get("password"))

    def __str__(self) -> str:
        return hide_secrets(self.url)

    def check_options(self, known: Collection[str]) -> None:
        """Refuse what would otherwise be dropped in silence."""
        for name, _ in self.options:
            if name not in known:
                choices = ", ".join(sorted({*known, "namespace"}))
                raise ConfigError(f"the URL's option {name!r} is not supported: remove it, or use one of {choices}")


def parse(url: str) -> Address:
    """Errors never quote the URL: in a malformed one there is no telling where the password is."""
    parts = _URL.fullmatch(url.strip()) if isinstance(url, str) else None
    if parts is None or "\0" in unquote(url):
        raise ConfigError("the store's URL must look like postgresql://user@host/database or sqlite:///jobs.db")
    kind = _KINDS.get(parts["scheme"].lower().partition("+")[0])
    if kind is None:
        raise ConfigError(f"{parts['scheme']}:// is not a store: use sqlite://, postgresql://, mysql:// or redis://")

    options = [_option(pair) for pair in (parts["query"] or "").split("&") if pair]
    if kind != "sqlite" and ("@" in parts["path"] or any("@" in name for name, _ in options)):
        raise ConfigError(f"the URL has an `@` after its host: {_ESCAPE}")
    namespace = _checked(dict(options).get("namespace", "towline"))
    options = [option for option in options if option[0] != "namespace"]
    url, database = _without_namespace(parts[0]), unquote(parts["path"][1:])

    if kind == "sqlite":
        if parts["hosts"] or parts["login"] or not database:
            raise ConfigError("a SQLite URL is sqlite:///relative.db, sqlite:////absolute.db or sqlite:///:memory:")
        path = database if database == MEMORY else os.path.abspath(database)
        return Address(kind, namespace, url, path, options=tuple(options))

    if kind == "mysql" and not database:
        raise ConfigError("a MySQL URL must name a database, as in mysql://user@host/shop")
    user, _, password = (parts["login"] or "").partition(":")
    hosts = tuple(split_host(host) for host in parts["hosts"].split(",")) if parts["hosts"] else ()
    return Address(
        kind, namespace, url, database, hosts, unquote(user) or None, unquote(password) or None, tuple(options)
    )


def hide_secrets(url: str) -> str:
    """A well-formed URL, fit to be shown."""
    url = re.sub(r"^([^/]*//[^:/?]*):[^/?]*@", r"\1:***@", url)
    url = re.sub(r"(?i)^((?:nats|tls)[^/]*//)[^:/?]*@", r"\1***@", url)  # to NATS, a user with no password is a token
    return _SECRET_OPTION.sub(r"\1=***", url)


def with_namespace(url: str, namespace: str) -> str:
    """The same store's URL, for another namespace."""
    url = _without_namespace(url)
    return f"{url}{'&' if '?' in url else '?'}namespace={_checked(namespace)}"


def split_host(text: str) -> tuple[str, int | None]:
    parts = _HOST.fullmatch(text)
    if parts is None or not 0 < int(parts["port"] or 1) < 65536:
        raise ConfigError(f"the URL's host must be `name`, `name:port` or `[IPv6]:port`, and {_ESCAPE}")
    return unquote(parts["ipv6"] or parts["name"]), int(parts["port"]) if parts["port"] else None


def _option(pair: str) -> tuple[str, str]:
    name, _, value = pair.partition("=")
    # To libpq `+` is itself, but SQLAlchemy writes it for the spaces in `options`.
    return unquote(name), unquote_plus(value) if name == "options" else unquote(value)


def _without_namespace(url: str) -> str:
    base, _, query = url.partition("?")
    kept = "&".join(pair for pair in query.split("&") if pair and _option(pair)[0] != "namespace")
    return f"{base}?{kept}" if kept else base


def _checked(namespace: str) -> str:
    if not _NAMESPACE.fullmatch(namespace):
        raise ConfigError(
            f"the namespace {namespace!r} must be at most 32 lower-case letters, digits and underscores, "
            "starting with a letter"
        )
    return namespace
