from datetime import UTC, datetime

import pytest

import towline
from towline.testing import Sandbox

NOON = datetime(2031, 1, 1, 12, tzinfo=UTC)


@pytest.fixture
def tasks():
    return towline.Registry()


@pytest.fixture
def sandbox(url, store, tasks):
    """Makes a sandbox on each store. Call it once the tasks have been defined."""
    return lambda **options: Sandbox(tasks, url=None if store == "sqlite" else url, now=NOON, **options)


@pytest.fixture
def local(tasks):
    """The same on SQLite alone, for what does not depend on the store."""
    return lambda **options: Sandbox(tasks, now=NOON, **options)
