"""The fault tests mean nothing unless these servers really crash, keep their data and fail over."""

from contextlib import closing

import pytest
import redis

from tests.support import servers
from tests.support.needs import need_binary
from tests.support.network import HOST
from tests.support.stores import connect, query


@pytest.mark.parametrize("kind", [servers.Postgres, servers.MariaDB, servers.MySQL])
def test_a_database_keeps_its_commits_through_a_crash(kind):
    with kind(durable=True, settings={"max_connections": 23}) as server:
        query(server.url, "CREATE TABLE kept (n integer)")
        query(server.url, "INSERT INTO kept VALUES (1)")
        server.crash()
        with pytest.raises(Exception, match="refused"):
            server.ping(server.url)
        server.start()
        assert query(server.url, "SELECT n FROM kept") == [(1,)]
        setting = "current_setting('max_connections')::int" if kind is servers.Postgres else "@@max_connections"
        assert query(server.url, f"SELECT {setting}") == [(23,)]
    assert not server.running
    assert not server.directory.exists()


@pytest.mark.parametrize("kind", [servers.Redis, servers.Valkey])
@pytest.mark.parametrize("durable", [True, False])
def test_redis_keeps_its_data_only_when_durable(kind, durable):
    with kind(durable=durable) as server:
        server.command("SET", "kept", "1")
        server.crash()
        assert server.start().command("EXISTS", "kept") == durable


def test_nats_comes_back_on_its_port():
    with servers.Nats() as server:
        server.stop()
        with pytest.raises(ConnectionRefusedError):
            server.ping(server.url)
        server.start().ping(server.url)


def test_a_promoted_standby_has_every_commit():
    with servers.Postgres() as primary, primary.standby() as standby:
        query(standby.failover_url, "CREATE TABLE kept AS SELECT 1 AS n")
        primary.crash()
        standby.promote()
        assert query(standby.failover_url, "UPDATE kept SET n = n + 1 RETURNING n") == [(2,)]


def test_pgbouncer_shares_a_connection_between_clients(postgres_url):
    with (
        servers.PgBouncer(postgres_url, settings={"default_pool_size": 1}) as pooler,
        closing(connect(pooler.url)) as first,
        closing(connect(pooler.url)) as second,
    ):
        assert len({client.execute("SELECT pg_backend_pid()").fetchone() for client in (first, second)}) == 1


def test_sentinels_promote_the_replica():
    with servers.RedisSentinel() as group:
        with connect(group.primary.url) as connection:
            connection.set("kept", "1")
            assert connection.wait(1, 4000) == 1
        assert group.fail_over().command("INCR", "kept") == 2


def test_a_cluster_spreads_its_keys():
    with servers.RedisCluster() as cluster, redis.RedisCluster(HOST, cluster.nodes[0].port) as connection:
        for key in "abc":
            connection.set(key, key)
            assert cluster.node_for(key).command("KEYS", "*") == [key.encode()]


@pytest.mark.parametrize(("ci", "outcome"), [("", pytest.skip.Exception), ("true", pytest.fail.Exception)])
def test_a_missing_program_skips_locally_and_fails_in_ci(monkeypatch, ci, outcome):
    monkeypatch.setenv("CI", ci)
    with pytest.raises(BaseException, match="no-such-server is not installed") as caught:
        need_binary("no-such-server")
    assert caught.type is outcome


def test_a_server_that_cannot_start_shows_its_log():
    with pytest.raises(AssertionError, match="no-such-setting"), servers.Redis(settings={"no-such-setting": 1}):
        pass
