"""The store's schema as Django migrations: one for each of its versions."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from django.conf import settings
from django.db import migrations, router

from towline._db.contract import Op
from towline._ops.transactions import transact
from towline._store import open_store
from towline._store.sql.transaction import SqlTransaction
from towline.django import _settings
from towline.django._client import core
from towline.django._connections import DjangoPool


def to_version(version: int) -> Any:
    """A migration's operation. Reversing the first drops the tables; reversing a later one changes nothing."""
    undo = partial(_step, lambda db: db.uninstall()) if version == 1 else migrations.RunPython.noop
    return migrations.RunPython(partial(_step, lambda db: db.migrate(version)), undo, atomic=False)


def after_migrate(using: str, **details: Any) -> None:
    """Create the tables if migrations are switched off, and empty them when a test flushes the database."""
    if using != _settings.alias() or not router.allow_migrate(using, "towline"):
        return
    if "plan" in details:
        if settings.MIGRATION_MODULES.get("towline", "") is None:
            _run(lambda db: db.migrate())
    elif _settings.under_test():  # only a flush sends this signal without a plan
        _run(_empty)


def _step(op: Callable[[Any], Op[None]], _apps: object, editor: Any) -> None:
    if editor.connection.alias == _settings.alias():
        _run(op)


def _empty(db: SqlTransaction) -> Op[None]:
    if (yield from db.schema()):
        yield from db.clear()


def _run(op: Callable[[Any], Op[None]]) -> None:
    store = open_store(_settings.address(options={}))  # on Django's connection, options do not matter
    DjangoPool(store, atomic=True).run(transact(store, op))
    core.disconnect()
