import pytest

from tests.support import released


@pytest.fixture(scope="session")
def release():
    """The folder of the released commit. A shallow clone or a source archive has none, which is a skip even in CI."""
    try:
        return released.checkout()
    except released.NoHistory as error:
        pytest.skip(str(error))
