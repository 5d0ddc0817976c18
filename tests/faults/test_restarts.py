"""Servers of the test's own: crashed, and reached in every way that a URL allows."""

import asyncio
import itertools
import socket
import threading
import time
from urllib.parse import quote

import pytest

import towline
from tests.conformance.watching import Events, reach
from tests.support import servers, workers
from tests.support.network import with_options
from tests.support.stores import query
from tests.support.waiting import until
from towline import Registry, Retry, Worker, call
from towline._notify import notifier

SERVERS = {"postgres": servers.Postgres, "mariadb": servers.MariaDB, "mysql": servers.MySQL, "redis": servers.Redis}
PASSWORD = "p@ss:/?#%&+ é"


@pytest.mark.stores(*SERVERS)
def test_workers_outlive_a_crash_and_another_in_the_middle_of_recovery(store, monkeypatch):
    # wake-ups must go through the server
    monkeypatch.setattr(notifier, "_listeners_on", lambda _: notifier._Listeners())
    registry, events, down, again = Registry(), Events(), threading.Event(), threading.Event()
    registry.task(lambda: down.wait(60), name="held")
    registry.task(lambda: "done", name="quick")
    tries, up = [], threading.Event()

    async def crash_once_rejoined(trying):
        tries.append(time.monotonic())
        await trying
        if not again.is_set():
            await asyncio.to_thread(up.wait, 60)  # or `start` would see it die
            await asyncio.to_thread(server.crash)
            again.set()

    workers.around_reconnecting(monkeypatch, crash_once_rejoined)
    recovery = Retry(max_attempts=None, delay=0.02, max_delay=0.4, jitter=0)
    # Redis keeps nothing otherwise; the databases lose no commit to a crash of their process.
    with SERVERS[store](durable=store == "redis") as server, towline.Client(server.url) as client:
        client.migrate()
        held = client.enqueue(call("held"))
        with Worker(
            client, registry, concurrency=1, poll_interval=3600, recovery=recovery, listeners=[events]
        ) as worker:
            reach(client, held, "running")
            with towline.Client(server.url, notify=False) as silent:
                unannounced = silent.enqueue(call("quick"))
            server.crash()
            down.set()
            until(lambda: len(tries) >= 5)
            gaps = [later - earlier for earlier, later in itertools.pairwise(tries[:5])]
            assert gaps[-1] >= 0.3 and not worker.healthy
            server.start()
            up.set()
            assert again.wait(60)
            server.start()
            assert [client.wait(job, timeout=60) for job in (held, unannounced)] == [True, "done"]
            assert client.report(held).attempts == 1
            until(lambda: worker.healthy)
            for _ in range(3 if store in ("postgres", "redis") else 0):  # only listening can find these
                assert client.wait(client.enqueue(call("quick")), timeout=30) == "done"
    assert len(events.named("worker.disconnected")) == len(events.named("worker.reconnected")) == 2


def round_trip(url):
    registry = Registry()
    with towline.Client(url) as client:
        client.migrate()
        job = client.enqueue(registry.task(lambda: "done", name="job").bind())
        Worker(client, registry).run(burst=True)
        assert client.wait(job, timeout=0) == "done"


def has_ipv6():
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        return False
    return True


@pytest.mark.stores("postgres")
def test_sockets_escaped_passwords_and_a_demand_for_tls(store):
    with servers.Postgres() as server:
        query(server.url, f"CREATE ROLE shop SUPERUSER LOGIN PASSWORD '{PASSWORD}'")
        rules = server.data / "pg_hba.conf"
        rules.write_text("host all shop all scram-sha-256\n" + rules.read_text())
        server.restart()
        tail = f"127.0.0.1:{server.port}/postgres"
        round_trip(f"postgresql+asyncpg://shop:{quote(PASSWORD, safe='')}@{tail}")
        round_trip(f"postgres://postgres@/postgres?host={server.directory}&port={server.port}")
        round_trip(f"postgresql://postgres@{quote(str(server.directory), safe='')}:{server.port}/postgres")
        for url in (f"postgresql://shop:hunter2@{tail}", f"{server.url}?sslmode=require"):
            with towline.Client(url) as client:
                for use in (client.stats, Worker(client, Registry()).run):
                    with pytest.raises(towline.StoreError, match=r"password|SSL") as caught:
                        use()
                    assert "hunter2" not in f"{caught.value} {client!r}"


@pytest.mark.stores("mariadb", "mysql")
def test_a_mysql_socket_and_an_escaped_password(store):
    with SERVERS[store]() as server:
        query(server.url, "CREATE USER shop@localhost IDENTIFIED BY %s", [PASSWORD])
        query(server.url, "GRANT ALL ON test.* TO shop@localhost")
        login = f"{store}://shop:{quote(PASSWORD, safe='')}"
        round_trip(f"{login}@/test?unix_socket={server.directory / 'socket'}")
        round_trip(f"{login}@127.0.0.1:{server.port}/test")


@pytest.mark.stores("redis")
def test_an_escaped_redis_password(store):
    with servers.Redis() as server:
        server.command("CONFIG", "SET", "requirepass", PASSWORD)
        round_trip(server.url.replace("//", f"//:{quote(PASSWORD, safe='')}@"))


@pytest.mark.stores(*SERVERS)
def test_an_ipv6_address(store):
    if not has_ipv6():
        pytest.skip("this machine has no IPv6 loopback")
    settings = {"postgres": {"listen_addresses": "127.0.0.1,::1"}, "redis": {"bind": "127.0.0.1 ::1"}}
    with SERVERS[store](settings=settings.get(store, {"bind_address": "127.0.0.1,::1"})) as server:
        if store == "mysql":
            query(server.url, "CREATE USER root@'::1'")
            query(server.url, "GRANT ALL ON test.* TO root@'::1'")
        round_trip(server.url.replace("127.0.0.1", "[::1]"))


def test_an_unknown_option_is_refused_by_name(url):
    with towline.Client(with_options(url, sslmdoe="require")) as client:
        for use in (client.stats, Worker(client, Registry()).run):
            with pytest.raises(towline.ConfigError, match="sslmdoe"):
                use()
