"""Every way of reaching a store: on our own connections, on the caller's, or on one lent to a handler."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from towline._drivers.address import Address
    from towline._drivers.contract import Driver

_DRIVERS = {
    "sqlite": ("databases.sqlite", "SqliteDriver"),
    "postgres": ("databases.postgres", "PostgresDriver"),
    "mysql": ("databases.mysql", "MysqlDriver"),
    "redis": ("redis.driver", "RedisDriver"),
}


def driver_for(address: Address) -> Driver:
    """The driver for this kind of store. Its libraries are imported when it first connects."""
    module, name = _DRIVERS[address.kind]
    driver: Driver = getattr(importlib.import_module(f"{__name__}.{module}"), name)(address)
    return driver
