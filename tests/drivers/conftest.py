import pytest

from tests.drivers.libraries import drop_mismatches
from tests.drivers.notes import Notes
from towline._drivers import driver_for
from towline._drivers.address import parse


def pytest_collection_modifyitems(items):
    drop_mismatches(items)


@pytest.fixture
def driver(url):
    return driver_for(parse(url))


@pytest.fixture
def notes(url):
    return Notes(url)
