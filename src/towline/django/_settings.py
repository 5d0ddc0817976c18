"""The TOWLINE setting, and the store that it and DATABASES describe."""

from __future__ import annotations

import sys
from collections.abc import Mapping
from typing import Any, Final

from django.conf import settings
from django.db import connections

from towline._common.defaults import MAX_PAYLOAD
from towline._common.errors import ConfigError
from towline._db import passwords
from towline._db.address import Address, parse, with_namespace
from towline._store import open_store
from towline.django._database_url import url_for

_DEFAULTS: Final[Mapping[str, Any]] = {
    "DATABASE": "default",
    "NAMESPACE": "towline",
    "OPTIONS": None,
    "NOTIFY": None,
    "LISTENERS": (),
    "META": None,
    "MAX_PAYLOAD": MAX_PAYLOAD,
    "MODULES": (),
    "MIDDLEWARE": (),
    "EAGER": False,
}


def read() -> dict[str, Any]:
    given = getattr(settings, "TOWLINE", {})
    if not isinstance(given, Mapping):
        raise ConfigError('the TOWLINE setting must be a dict, such as {"DATABASE": "default"}')
    for name, value in given.items():
        if name not in _DEFAULTS:
            raise ConfigError(f"TOWLINE has no key {name!r}; its keys are {', '.join(_DEFAULTS)}")
        if _DEFAULTS[name] == () and not isinstance(value, list | tuple):
            raise ConfigError(f"TOWLINE[{name!r}] must be a list")
        if _DEFAULTS[name] is False and not isinstance(value, bool):
            raise ConfigError(f"TOWLINE[{name!r}] must be True or False")
    return {**_DEFAULTS, **given}


def alias() -> str:
    name: str = getattr(settings, "TOWLINE", {}).get("DATABASE", "default")
    if name not in connections:
        raise ConfigError(f"TOWLINE['DATABASE'] is {name!r}, which is not in DATABASES")
    return name


def address(options: Mapping[str, Any] | None = None, *, find_socket: bool = False) -> Address:
    """Read from the connection, whose settings the test runner points at the test database."""
    given, connection = read(), connections[alias()]
    if options is None:
        options = connection.settings_dict["OPTIONS"] if given["OPTIONS"] is None else given["OPTIONS"]
    url = with_namespace(url_for(connection, options, find_socket=find_socket), given["NAMESPACE"])
    try:
        open_store(found := parse(url))
    except ConfigError as error:
        raise ConfigError(
            f"Towline cannot connect as DATABASES[{connection.alias!r}] does: {error}. "
            "To give its own connections other options than Django's, set TOWLINE['OPTIONS']"
        ) from None
    return passwords.attach(found)


def under_test() -> bool:
    """Django has no flag for this, but only its test environment creates `mail.outbox`."""
    return hasattr(sys.modules.get("django.core.mail"), "outbox")
