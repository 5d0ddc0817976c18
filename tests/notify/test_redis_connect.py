import asyncio

import pytest
import redis

import towline
from tests.drivers.certificates import self_signed
from tests.support import servers
from tests.support.network import Port
from tests.support.proxy import Proxy
from tests.support.stores import private_namespace
from towline._common.errors import ConfigError
from towline._db.address import parse
from towline._store.redis.connect import async_connect, target_of


async def use(url):
    """By both of the store's clients, and by the one for wake-ups, with more callers than connections."""
    with towline.Client(url, notify=False) as client:
        job = client.enqueue(towline.call("task"))
    async with towline.AsyncClient(url, notify=False) as client:
        assert (await client.get(job)).task == "task"
    async with async_connect(parse(url), size=2, timeout=30) as client:
        assert await asyncio.gather(*(client.echo(n) for n in range(20))) == [b"%d" % n for n in range(20)]


@pytest.mark.parametrize(
    ("url", "says"),
    [
        ("redis://localhost/jobs", "database number"),
        ("redis://localhost?colour=red", "'colour' is not supported"),
        ("redis://localhost?ssl_cert_reqs=none", "'ssl_cert_reqs' is not supported"),
        ("redis://localhost?socket_timeout=nan", "'socket_timeout' must be"),
        ("rediss://localhost?ssl_cert_reqs=maybe", "'ssl_cert_reqs' must be"),
        ("redis://localhost:1,localhost:2", r"redis\+sentinel"),
        ("redis+ring://localhost", "not supported"),
        ("redis+sentinel://localhost", "names the service"),
        ("redis+cluster://localhost/1", "database number"),
        ("redis+unix://localhost/redis.sock", "Unix socket"),
    ],
)
def test_a_bad_url_is_refused(url, says):
    with pytest.raises(ConfigError, match=says):
        target_of(parse(url))


async def test_tcp_unix_socket_and_tls(tmp_path):
    key, certificate = self_signed(tmp_path)
    port = Port()
    server = servers.Redis(
        settings={"tls-port": port.number, "tls-cert-file": certificate, "tls-key-file": key, "tls-auth-clients": "no"}
    )
    server.settings["unixsocket"] = socket = server.directory / "s"
    with server:
        await use(f"valkey://127.0.0.1:{server.port}/1")
        await use(f"redis+unix://{socket}?db=2")
        await use(f"rediss://127.0.0.1:{port.number}/3?ssl_ca_certs={certificate}")
        await use(f"rediss://127.0.0.1:{port.number}/4?ssl_cert_reqs=CERT_NONE")
        assert list(server.command("INFO", "keyspace")) == ["db1", "db2", "db3", "db4"]
        for untrusted in (f"127.0.0.1:{port.number}", f"localhost:{port.number}?ssl_ca_certs={certificate}"):
            with pytest.raises(towline.StoreError, match="certificate verify failed"):
                await use(f"rediss://{untrusted}")
            async with async_connect(parse(f"rediss://{untrusted}"), size=1, timeout=30) as client:
                with pytest.raises(redis.ConnectionError, match="certificate verify failed"):
                    await client.ping()
    port.release()


async def test_sentinel():
    with servers.RedisSentinel() as group:
        group.sentinels[0].crash()
        await use(f"{group.url}/1")
        assert list(group.primary.command("INFO", "keyspace")) == ["db1"]


async def test_cluster():
    with servers.RedisCluster() as cluster:
        await use(cluster.url)
        assert cluster.node_for("{towline}:last_id").command("GET", "{towline}:last_id") == b"1"


async def test_a_command_whose_reply_is_lost_is_not_sent_again(redis_url):
    with private_namespace(redis_url) as url, Proxy(url) as proxy:
        address = parse(proxy.url)
        key = f"{{{address.namespace}}}n"
        async with async_connect(address, size=1, timeout=30) as client:
            proxy.drop_reply(b"INCR")
            with pytest.raises(redis.ConnectionError):
                await client.incr(key)
            assert await client.get(key) == b"1"
