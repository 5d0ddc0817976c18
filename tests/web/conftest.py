import httpx
import pytest

import towline
from towline.web import create_app


@pytest.fixture
def local(tmp_path):
    """A client on SQLite, for what does not depend on the store."""
    with towline.Client(f"sqlite:///{tmp_path / 'local.db'}") as client:
        yield client


@pytest.fixture
def visit():
    """`visit(app)` is an HTTP client that reaches the application in this process."""
    return lambda app, **options: httpx.AsyncClient(
        transport=httpx.ASGITransport(app), **{"base_url": "http://localhost", **options}
    )


@pytest.fixture
def http(async_client, visit):
    return visit(create_app(async_client, unprotected=True))
