"""Finding writes that wait in a transaction of the handler's own, which nothing commits together with its job."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from towline._db.adapters import Access, is_connection
from towline._db.contract import Statement
from towline._db.runner import Steps


def find(values: Iterable[object], *, is_async: bool) -> Steps[Any]:
    """The first of these that is a connection or session with such writes, as far as its library can tell."""
    for value in values:
        with suppress(Exception):  # It is closed, or is another thread's, or leads to a database that we do not know.
            if is_connection(value) and _may_be_open(value):
                access = Access(value, is_async=is_async)
                if (yield access.run(_has_writes(access))):
                    return value
    return None


def _may_be_open(connection: Any) -> bool:
    """To look any closer at one of SQLAlchemy's would open a transaction, and at Django's a connection."""
    if hasattr(connection, "session_factory"):
        return bool(connection.registry.has() and connection().in_transaction())
    if callable(ask := getattr(connection, "in_transaction", None)):
        return bool(ask())
    return bool(getattr(connection, "in_atomic_block", None) is None)


def _has_writes(access: Access) -> Steps[bool]:
    from towline._db.transaction import is_taken  # here, since it loads asyncio

    adapter, driver = access.adapter, access.adapter.driver
    if is_taken(driver):
        return False
    if adapter.known_to_have_written:
        return True
    if adapter.kind != "postgres" or not driver.in_transaction:
        return False
    # Redshift and CockroachDB use the same drivers. There the question would fail, and break the transaction.
    if (driver.reported("server_version") or "").startswith(("8.", "9.")) or driver.reported("crdb_version"):
        return False
    [(written,)] = yield adapter.execute(Statement("SELECT txid_current_if_assigned() IS NOT NULL"))
    return bool(written)
