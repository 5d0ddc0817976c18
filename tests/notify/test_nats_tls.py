"""A tls:// URL is encrypted, for sending and for listening, or it is not used."""

import asyncio
import ssl
from contextlib import closing
from importlib import metadata

import pytest

from tests.drivers.certificates import self_signed
from tests.notify.listening import apart, listening, new_namespace
from tests.support import servers
from tests.support.proxy import Proxy
from tests.support.waiting import async_until
from towline._notify.contract import Wake
from towline._store.notifiers import probe

LOGIN = {"authorization": {"user": "app", "password": "hunter2"}}


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    key, certificate = self_signed(tmp_path_factory.mktemp("tls"))
    return {"key_file": str(key), "cert_file": str(certificate), "ca_file": str(certificate)}


def notifier_at(port, options=""):
    return closing(apart(f"tls://app:hunter2@127.0.0.1:{port}?{options}", new_namespace()))


async def complaints(notifier, caplog):
    """What the sender and the listener each log when they cannot connect."""
    async with listening(notifier, connected=False) as heard:
        notifier.send(Wake.WORK)
        await async_until(lambda: len(caplog.messages) >= 2)
    assert heard.states == []
    assert "hunter2" not in caplog.text
    return sorted(caplog.messages)


async def test_a_server_without_tls_is_not_sent_the_password(caplog):
    with servers.Nats(settings=LOGIN) as server, Proxy(server.url) as proxy, notifier_at(proxy.port) as notifier:
        receiving, sending = await complaints(notifier, caplog)
        assert proxy.connections and not proxy.bytes_sent
    assert "secure connection" in receiving and "offers no TLS" in sending


@pytest.mark.parametrize("optional", [False, True])
async def test_a_private_authority_and_a_server_where_tls_is_optional(files, optional):
    with (
        servers.Nats(settings={**LOGIN, "tls": files, "allow_non_tls": optional}) as server,
        Proxy(server.url) as proxy,
    ):
        in_the_clear = proxy.drop_reply(b"hunter2")
        with notifier_at(proxy.port, f"ssl_ca_certs={files['ca_file']}") as notifier:
            assert await probe(notifier, 30) is not None
    assert not in_the_clear.is_set()


async def test_an_unknown_authority_is_refused(files, caplog):
    with servers.Nats(settings={**LOGIN, "tls": files}) as server, notifier_at(server.port) as notifier:
        assert all("certificate verify failed" in line for line in await complaints(notifier, caplog))


async def test_a_client_certificate(files):
    trust = f"ssl_ca_certs={files['ca_file']}"
    with servers.Nats(settings={**LOGIN, "tls": {**files, "verify": True}}) as server:
        with notifier_at(server.port, trust) as notifier:
            assert await probe(notifier, 30) is None
        with notifier_at(
            server.port, f"{trust}&ssl_certfile={files['cert_file']}&ssl_keyfile={files['key_file']}"
        ) as it:
            assert await probe(it, 30) is not None


async def test_a_handshake_before_the_greeting_as_behind_a_tls_proxy(files):
    async def copy(reader, writer):
        with closing(writer):
            while data := await reader.read(65536):
                writer.write(data)

    async def forward(reader, writer):
        server_reader, server_writer = await asyncio.open_connection("127.0.0.1", server.port)
        await asyncio.gather(copy(reader, server_writer), copy(server_reader, writer), return_exceptions=True)
        ended.append(writer)

    context, ended = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), []
    context.load_cert_chain(files["cert_file"], files["key_file"])
    with servers.Nats(settings=LOGIN) as server:
        async with await asyncio.start_server(forward, "127.0.0.1", 0, ssl=context) as proxy:
            port = proxy.sockets[0].getsockname()[1]
            with notifier_at(port, f"ssl_ca_certs={files['ca_file']}&tls_handshake_first=true") as notifier:
                assert await probe(notifier, 30) is not None
            await async_until(lambda: len(ended) == 2)


async def test_a_library_that_would_fall_back_to_plain_text_is_not_used(nats_url, monkeypatch, caplog):
    monkeypatch.setattr(metadata, "version", lambda name: "2.16.0")
    with Proxy(nats_url) as proxy, notifier_at(proxy.port) as notifier:
        async with listening(notifier, connected=False):
            await async_until(lambda: "before 2.17" in caplog.text)
    assert proxy.connections == 0
