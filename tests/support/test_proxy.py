import asyncio

import asyncpg
import pytest
import redis

from tests.support.proxy import Proxy
from tests.support.servers import Redis
from tests.support.stores import connect, driver_url, private_namespace, query


@pytest.fixture
def redis_proxy():
    with Redis() as server, Proxy(server.url) as proxy:
        yield proxy


def test_cut_and_refuse(redis_proxy):
    connection = redis.Connection(host="127.0.0.1", port=redis_proxy.port)
    connection.connect()
    redis_proxy.cut()
    with pytest.raises(redis.ConnectionError):
        connection.read_response()
    Redis.ping(redis_proxy.url)
    redis_proxy.refuse()
    with pytest.raises(redis.ConnectionError, match="refused"):
        Redis.ping(redis_proxy.url)
    redis_proxy.resume()
    Redis.ping(redis_proxy.url)


def test_a_stall_holds_requests_back_until_it_ends(redis_proxy):
    connection = redis.Connection(host="127.0.0.1", port=redis_proxy.port)
    connection.connect()
    before = redis_proxy.requests
    redis_proxy.stall()
    connection.send_command("PING")
    assert not connection.can_read(timeout=0.2)
    redis_proxy.resume()
    assert connection.read_response() == b"PONG"
    assert redis_proxy.requests == before + 1
    connection.disconnect()


def test_a_dropped_reply_follows_a_command_that_took_effect(redis_proxy):
    with connect(redis_proxy.url) as connection:
        dropped = redis_proxy.drop_reply(matching=b"INCR")
        with pytest.raises(redis.ConnectionError):
            connection.incr("n")
        assert dropped.is_set()
        assert connection.incr("n") == 2


@pytest.mark.parametrize("prepared", [True, False])
async def test_a_dropped_reply_follows_a_statement_that_committed(postgres_url, prepared):
    with private_namespace(postgres_url) as url, Proxy(url) as proxy:
        table = url.rpartition("namespace=")[2] + "_rows"
        query(url, f"CREATE TABLE {table} (n integer)")
        # The reply is long enough to begin arriving before the commit.
        insert = f"INSERT INTO {table} SELECT generate_series(1, $1::int) RETURNING n"
        connection = await asyncpg.connect(driver_url(proxy.url))
        if prepared:
            await connection.fetch(insert, 0)
        dropped = proxy.drop_reply(matching=b"INSERT")
        with pytest.raises(asyncpg.ConnectionDoesNotExistError):
            await asyncio.wait_for(connection.fetch(insert, 5000), 30)
        assert dropped.is_set()
        assert query(url, f"SELECT count(*) FROM {table}") == [(5000,)]
    assert query(url, "SELECT to_regclass(%s)", [table]) == [(None,)]
