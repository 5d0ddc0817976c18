from tests.drivers.libraries import drop_mismatches


def pytest_collection_modifyitems(items):
    drop_mismatches(items)
