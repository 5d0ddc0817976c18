"""An outage, which is worth waiting out, is told from a mistake, which is not."""

from urllib.parse import urlsplit

import pytest

import towline
from tests.drivers.libraries import MYSQL, POSTGRES, done, entered
from tests.support.network import with_options
from towline._db.contract import Unavailable

pytestmark = [
    pytest.mark.stores(*POSTGRES, *MYSQL, "redis"),
    pytest.mark.parametrize("client_class", [towline.Client, towline.AsyncClient]),
]


async def failure(client_class, url):
    async with entered(client_class(url, notify=False)) as client:
        with pytest.raises(towline.StoreError) as raised:
            await done(client.stats())
    return raised.value


async def test_a_server_that_refuses_connections_is_unavailable(client_class, proxy):
    proxy.refuse()
    assert isinstance(await failure(client_class, proxy.url), Unavailable)


async def test_a_connection_that_is_lost_is_unavailable(client_class, client, proxy, store):
    async with entered(client_class(proxy.url, notify=False)) as through:
        await done(through.stats())
        if store == "redis":  # It would connect and send again.
            proxy.refuse()
            proxy.cut()
        else:
            proxy.drop_reply(b"INSERT")
        with pytest.raises(Unavailable):
            await done(through.enqueue(towline.call("send")))


async def test_an_unknown_user_is_a_mistake(client_class, url):
    parts = urlsplit(url)
    error = await failure(client_class, parts._replace(netloc=f"nobody:wrong@{parts.hostname}:{parts.port}").geturl())
    assert "cannot connect" in str(error)
    assert not isinstance(error, Unavailable)


async def test_an_unknown_database_is_a_mistake(client_class, url):
    error = await failure(client_class, urlsplit(url)._replace(path="/9999").geturl())
    assert "cannot connect" in str(error)
    assert not isinstance(error, Unavailable)


@pytest.mark.stores(*POSTGRES, *MYSQL)
async def test_a_server_without_the_tls_that_was_asked_for_is_a_mistake(client_class, url, store):
    option = {"sslmode": "require"} if store == "postgres" else {"ssl_mode": "VERIFY_IDENTITY"}
    error = await failure(client_class, with_options(url, **option))
    assert "cannot connect" in str(error)
    assert not isinstance(error, Unavailable)
