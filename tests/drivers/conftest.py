import pytest

from tests.drivers.libraries import drop_mismatches
from tests.drivers.notes import Notes
from towline._db.address import parse
from towline._store import open_store


def pytest_collection_modifyitems(items):
    drop_mismatches(items)


@pytest.fixture
def driver(url):
    return open_store(parse(url)).driver


@pytest.fixture
def notes(url):
    return Notes(url)
