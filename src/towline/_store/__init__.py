"""The stores, behind one contract."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from towline._db.address import Address
    from towline._store.contract import Store


def open_store(address: Address) -> Store:
    """Does no I/O."""
    store: Store = import_module(f"towline._store.{address.kind}").Store(address)
    return store
