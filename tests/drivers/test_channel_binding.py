"""asyncpg has no channel binding, so a URL that requires it has the server's certificate verified instead."""

import os

import pytest

import towline
from tests.drivers.certificates import self_signed
from tests.support import servers
from tests.support.stores import query

REQUIRED = "sslmode=require&channel_binding=require"


@pytest.fixture(scope="module")
def server():
    """With TLS, and a user whose password is checked by SCRAM."""
    server = servers.Postgres()
    key, server.certificate = self_signed(server.directory)
    rules = server.directory / "hba.conf"
    rules.write_text("host all postgres all trust\nhost all app all scram-sha-256\n")
    owner = server.directory.stat()
    os.chown(key, owner.st_uid, owner.st_gid)
    server.settings.update(ssl="on", ssl_key_file=key, ssl_cert_file=server.certificate, hba_file=rules)
    with server:
        query(server.url, "CREATE ROLE app LOGIN SUPERUSER PASSWORD 'hunter2'")
        yield server


def url_of(server, options, host="127.0.0.1"):
    return f"postgresql://app:hunter2@{host}:{server.port}/postgres?{options}"


async def migrate(url):
    async with towline.AsyncClient(url, notify=False) as client:
        await client.migrate()


@pytest.mark.parametrize("options", [REQUIRED, "sslrootcert=system"])
async def test_a_certificate_that_the_system_trusts_will_do(server, monkeypatch, options):
    monkeypatch.setenv("SSL_CERT_FILE", str(server.certificate))
    await migrate(url_of(server, options))


async def test_one_url_serves_both_drivers(server):
    url = url_of(server, f"{REQUIRED}&sslrootcert={server.certificate}")
    await migrate(url)
    with towline.Client(url, notify=False) as client:
        assert client.workers() == []


async def test_a_server_that_cannot_prove_itself_is_refused(server):
    await migrate(url_of(server, "sslmode=require"))
    unknown_ca = url_of(server, REQUIRED)
    wrong_name = url_of(server, f"{REQUIRED}&sslrootcert={server.certificate}", "localhost")
    for url in (unknown_ca, wrong_name):
        with pytest.raises(towline.StoreError, match=r"certificate verify failed.*sslrootcert") as refusal:
            await migrate(url)
        assert "hunter2" not in str(refusal.value)


async def test_a_server_without_tls_is_refused():
    with servers.Postgres() as plain, pytest.raises(towline.StoreError, match="rejected SSL"):
        await migrate(f"{plain.url}?channel_binding=require")


async def test_what_the_environment_requires_is_not_dropped(server, monkeypatch):
    monkeypatch.setenv("PGCHANNELBINDING", "require")
    with pytest.raises(towline.StoreError, match="certificate verify failed"):
        await migrate(url_of(server, "sslmode=require"))
    await migrate(url_of(server, "channel_binding=disable"))
    monkeypatch.setenv("PGREQUIREAUTH", "scram-sha-256")
    with pytest.raises(towline.ConfigError, match="PGREQUIREAUTH"):
        await migrate(url_of(server, "channel_binding=disable"))
