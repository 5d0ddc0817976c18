"""The stores, behind one contract."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from towline._db.address import Address
    from towline._store.contract import Clock, Store


def open_store(address: Address, clock: Clock | None = None) -> Store:
    """Does no I/O."""
    store_class: type[Store] = import_module(f"towline._store.{address.kind}").Store
    return store_class(address, store_class.driver_class(address), clock)
