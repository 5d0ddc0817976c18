import json
import os
import socket

import pytest
from click.testing import CliRunner

import towline
from tests.cli.app import add, tasks
from tests.support import servers
from tests.support.waiting import until
from towline._cli import main
from towline._store.mysql import health as mysql
from towline._store.postgres import health as postgres
from towline._store.sqlite import health as sqlite


def examine(*arguments, **options):
    """The findings that are not "ok", by check."""
    result = CliRunner().invoke(main, ["doctor", "--json", *arguments], catch_exceptions=False, **options)
    found = json.loads(result.stdout)["findings"]
    assert result.exit_code == any(each["level"] == "problem" for each in found)
    troubles = {}
    for each in found:
        if each["level"] != "ok":
            assert each["fix"]
            troubles[each["check"]] = troubles.get(each["check"], "") + "{level}: {message} {fix}\n".format(**each)
    return troubles


@pytest.fixture
def closed_port():
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        yield reserved.getsockname()[1]


def test_a_working_installation(client, store, url):
    with towline.Worker(client, tasks):
        found = examine("--url", url)
    # The test servers may trade durability for speed, and be shared.
    usual = {"durability", "transactions", {"sqlite": "server", "mariadb": "wake-ups", "mysql": "wake-ups"}.get(store)}
    if store == "postgres":
        import psycopg

        with psycopg.connect(client._core.backend.address.url) as server:
            assert bool(found.pop("vacuum", None)) == (server.execute("SHOW autovacuum").fetchone() == ("off",))
    assert found.keys() <= usual


def test_a_missing_file_is_not_created():
    assert "There is no file" in examine("--url", "sqlite:///typo.db")["connection"]
    assert not os.path.exists("typo.db")


def test_an_unreachable_store(closed_port):
    found = examine("--url", f"postgresql://me:hunter2@127.0.0.1:{closed_port}/shop")
    assert found["connection"].startswith("problem") and "hunter2" not in found["connection"]


@pytest.mark.stores("sqlite", "postgres", "mariadb", "mysql")
def test_a_missing_schema(url, tmp_path):
    (tmp_path / "jobs.db").touch()
    assert "Run `towline migrate`" in examine("--url", url)["schema"]


@pytest.mark.stores("sqlite")
def test_a_lost_notifier(client, url, closed_port):
    found = examine("--url", url, "--notify", f"redis://127.0.0.1:{closed_port}")
    assert found["wake-ups"].startswith("problem: A test wake-up did not arrive")


def test_the_fleet_and_the_clock(cli, box):
    assert "No worker is running" in examine(obj=box.client)["workers"]
    cli("doctor", "--strict", status=1)
    box.advance(3600)
    box.client.enqueue_many([towline.call("gone"), add.bind(1).using(queue="lost")])
    with towline.Worker(box.client, tasks, queues=["default"]):
        found = examine(obj=box.client)
    assert "problem: No live worker knows the task gone" in found["tasks"]
    assert "serves the queue lost" in found["tasks"]
    assert "60 minutes ahead" in found["clock"]


@pytest.mark.stores("postgres")
def test_a_long_transaction_is_named(client, url):
    import psycopg

    with psycopg.connect(client._core.backend.address.url, application_name="nightly-export") as other:
        other.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
        other.execute("SELECT 'hunter2'")
        assert "nightly-export" not in examine("--url", url).get("transactions", "")
        named = examine("--url", url, "--long-transaction", "0")["transactions"]
        assert "nightly-export" in named and f"pg_terminate_backend({other.info.backend_pid})" in named
        assert "hunter2" not in named


@pytest.mark.stores("mariadb", "mysql")
def test_a_long_innodb_transaction_is_named(client, url):
    import pymysql

    address = client._core.backend.address
    (host, port), login = address.hosts[0], {"user": address.user, "password": address.password or ""}
    with pymysql.connect(host=host, port=port or 3306, **login) as other:
        other.cursor().execute("START TRANSACTION WITH CONSISTENT SNAPSHOT")
        kill = f"KILL {other.thread_id()}."
        until(lambda: kill in examine("--url", url, "--long-transaction", "0").get("transactions", ""))


def test_a_pooler_without_notify(postgres_url):
    with servers.PgBouncer(postgres_url) as pooler:
        assert "through a pooler" in examine("--url", pooler.url)["wake-ups"]
        assert "wake-ups" not in examine("--url", pooler.url, env={"TOWLINE_NOTIFY": postgres_url})


def test_a_redis_that_is_a_cache():
    with servers.Redis(settings={"maxmemory-policy": "allkeys-lru", "appendonly": "no"}) as server:
        found = examine("--url", server.url)
    assert found["eviction"].startswith("problem") and "noeviction" in found["eviction"]
    assert "appendonly yes" in found["durability"]


def levels(findings):
    return [(each.level, each.check) for each in findings if each.level != "ok"]


def test_sqlite_settings():
    for version in ("3.44.6", "3.50.7", "3.51.3", "3.53.0"):
        assert levels(sqlite.judge(version, "wal", 2)) == []
    for version in ("3.40.1", "3.44.5", "3.45.0", "3.50.6", "3.51.2"):
        assert levels(sqlite.judge(version, "wal", 2)) == [("warning", "server")]
    assert levels(sqlite.judge("3.53.0", "wal", 0)) == [("problem", "durability")]


def test_postgres_settings():
    good = dict.fromkeys(postgres._WHEN_OFF, "on") | {"server_version": "15.4 (Debian)", "transaction_read_only": "off"}
    assert levels(postgres.judge(good)) == []
    assert levels(postgres.judge(good | {"fsync": "off"})) == [("problem", "durability")]
    assert levels(postgres.judge(good | {"server_version": "12.9"})) == [("problem", "server")]


def test_mysql_settings():
    good = {"version": "10.11.6-MariaDB", "read_only": "OFF", "log_bin": "OFF", "sync_binlog": "0"}
    good["innodb_flush_log_at_trx_commit"] = "1"
    assert levels(mysql.judge(good)) == []
    assert levels(mysql.judge(good | {"log_bin": "ON"})) == [("warning", "durability")]
    assert levels(mysql.judge(good | {"version": "10.5.2-MariaDB"})) == [("problem", "server")]
