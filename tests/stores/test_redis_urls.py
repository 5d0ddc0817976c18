"""Blocking clients, async ones (which workers use) and wake-ups read a Redis URL alike."""

import subprocess
from contextlib import closing
from urllib.parse import quote

import pytest

import towline
from tests.drivers.certificates import self_signed
from tests.notify.listening import apart, new_namespace
from tests.support import servers
from tests.support.needs import need_binary
from tests.support.network import Port
from towline._store.notifiers import probe


async def use(url):
    with towline.Client(url, notify=False) as client:
        job = client.enqueue(towline.call("task"))
    async with towline.AsyncClient(url, notify=False) as client:
        assert (await client.get(job)).task == "task"
    with closing(apart(url, new_namespace())) as notifier:
        assert await probe(notifier, 30) is not None


async def refused(url, says):
    with towline.Client(url, notify=False) as client, pytest.raises(towline.StoreError, match=says):
        client.stats()
    async with towline.AsyncClient(url, notify=False) as client:
        with pytest.raises(towline.StoreError, match=says):
            await client.stats()
    with closing(apart(url, new_namespace())) as notifier:
        assert await probe(notifier, 30) is None


@pytest.mark.parametrize(
    ("url", "says"),
    [
        ("redis://localhost/jobs", "database number"),
        ("redis://localhost?colour=red", "'colour' is not supported"),
        ("redis://localhost?ssl_cert_reqs=none", "'ssl_cert_reqs' is not supported"),
        ("redis://localhost?socket_timeout=nan", "'socket_timeout' must be"),
        ("rediss://localhost?ssl_cert_reqs=maybe", "'ssl_cert_reqs' must be"),
        ("rediss://localhost?ssl_min_version=1.0", "1.2 or 1.3"),
        ("rediss://localhost?ssl_keyfile=key.pem", "'ssl_certfile' too"),
        ("redis://localhost:1,localhost:2", r"redis\+sentinel"),
        ("redis+ring://localhost", "not supported"),
        ("redis+sentinel://localhost", "names the service"),
        ("redis+cluster://localhost/1", "database number"),
        ("redis+unix://localhost/redis.sock", "Unix socket"),
    ],
)
async def test_a_bad_url_is_refused(url, says):
    for make in (towline.Client, towline.AsyncClient, lambda url: towline.Client("sqlite:///:memory:", notify=url)):
        with pytest.raises(towline.ConfigError, match=says):
            await make(url).stats()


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
            await refused(f"rediss://{untrusted}", "certificate verify failed")
        await refused(f"redis://127.0.0.1:{port.number}", "start the URL with rediss://")
        await refused(f"redis://127.0.0.1:{server.port}/16", "DB index is out of range")
    port.release()


async def test_a_server_that_wants_a_client_certificate(tmp_path):
    key, certificate = self_signed(tmp_path)
    locked, authorities = tmp_path / "locked.pem", tmp_path / "authorities"
    authorities.mkdir()
    (authorities / "ours.pem").write_text(certificate.read_text())
    openssl = need_binary("openssl")
    subprocess.run([openssl, "rehash", authorities], check=True)
    subprocess.run([openssl, "pkey", "-in", key, "-out", locked, "-aes256", "-passout", "pass:hunter2"], check=True)
    port = Port()
    files = {"tls-cert-file": certificate, "tls-key-file": key, "tls-ca-cert-file": certificate}
    with servers.Redis(settings={"tls-port": port.number, "tls-protocols": "TLSv1.2", **files}):
        server = f"rediss://127.0.0.1:{port.number}"
        url = f"{server}?ssl_certfile={certificate}&ssl_keyfile={locked}&ssl_password=hunter2"
        await use(f"{url}&ssl_ca_path={authorities}&ssl_min_version=1.2")
        await use(f"{url}&ssl_ca_data={quote(certificate.read_text())}")
        await refused(f"{url}&ssl_ca_certs={certificate}&ssl_min_version=1.3", r"^cannot connect(?!.*hunter2)")
        await refused(f"{server}?ssl_ca_certs={certificate}", "cannot connect")
    port.release()


async def test_logins():
    with servers.Redis(settings={"user app": "on >p/w allkeys allchannels allcommands"}) as server:
        await use(server.url.replace("//", "//app:p%2Fw@"))
        await use(f"{server.url}?username=app&password=p%2Fw&client_name=shop&health_check_interval=1")
        await refused(server.url.replace("//", "//app:wrong@"), "invalid username-password")


async def test_sentinel():
    with servers.RedisSentinel() as group:
        group.sentinels[0].crash()
        await use(f"{group.url}/1")
        assert list(group.primary.command("INFO", "keyspace")) == ["db1"]


async def test_cluster():
    with servers.RedisCluster() as cluster:
        await use(cluster.url)
        assert cluster.node_for("{towline}:last_id").command("GET", "{towline}:last_id") == b"1"
