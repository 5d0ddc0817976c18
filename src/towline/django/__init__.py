"""Towline in a Django project: add "towline.django" to INSTALLED_APPS, and run `manage.py migrate`."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING

from towline._db.extras import require

if TYPE_CHECKING:
    from towline.django._client import async_client, client
    from towline.django._connections import atomic
    from towline.django._tasks import Backend
    from towline.django._testing import TestCase

__all__ = ["Backend", "TestCase", "async_client", "atomic", "client"]

# Imported on demand: production must not load django.test, and django.tasks needs Django 6 or its backport.
_HOMES = {
    "Backend": "_tasks",
    "TestCase": "_testing",
    "async_client": "_client",
    "atomic": "_connections",
    "client": "_client",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        require("django", "django")
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
