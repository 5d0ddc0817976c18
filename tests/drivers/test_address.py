import subprocess
import sys

import pytest

from towline._common.errors import ConfigError
from towline._db.address import parse, with_namespace
from towline._db.extras import require
from towline._store import open_store
from towline._store.postgres.options import for_asyncpg, for_libpq, with_defaults


@pytest.mark.parametrize(
    ("url", "kind", "database"),
    [
        ("postgres://host/shop", "postgres", "shop"),
        ("postgresql+asyncpg://host/shop", "postgres", "shop"),
        ("mariadb+pymysql://host/my%20shop", "mysql", "my shop"),
        ("sqlite+aiosqlite:////data/a@b#1.db", "sqlite", "/data/a@b#1.db"),
        ("sqlite:///:memory:", "sqlite", ":memory:"),
        ("redis+sentinel://a:26379,b:26379/main/0", "redis", "main/0"),
        ("valkey://host", "redis", ""),
    ],
)
def test_kinds(url, kind, database):
    address = parse(url)
    assert (address.kind, address.database, address.namespace, address.url) == (kind, database, "towline", url)


def test_a_relative_path_is_fixed_when_parsed(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert parse("sqlite:///jobs.db").database == str(tmp_path / "jobs.db")


def test_namespace():
    address = parse(with_namespace("postgres://host/shop?namespace=a&sslmode=require", "b_2"))
    assert (address.namespace, address.url) == ("b_2", "postgres://host/shop?sslmode=require")


@pytest.mark.parametrize("namespace", ["", "Shop", "1a", "a-b", "a" * 33, "a%0A"])
def test_bad_namespace(namespace):
    with pytest.raises(ConfigError, match="namespace"):
        parse(f"sqlite:///jobs.db?namespace={namespace}")


@pytest.mark.parametrize(
    "url",
    [
        "postgres://me:hunter2@host/shop",
        "postgres://me:hun@hunter2@host/shop",
        "redis://:hunter2@host?sentinel_password=hunter2",
        "postgres://host/shop?password=hunter2&sslpassword=hunter2",
    ],
)
def test_passwords_are_masked(url):
    address = parse(url)
    assert "***" in str(address)
    assert "hunter2" not in f"{address} {address!r}"


@pytest.mark.parametrize(
    ("url", "complaint"),
    [
        ("host=db password=hunter2", "must look like"),
        ("amqp://me:hunter2@host", "not a store"),
        ("postgres://me:hunter2/x@host/shop", "percent-encoded"),
        ("postgres://me:12?hunter2@host/shop", "percent-encoded"),
        ("postgres://me:hunter2@host:99999/shop", "port"),
        ("sqlite://jobs.db", "sqlite:///relative"),
        ("mysql://me:hunter2@host", "name a database"),
        ("mysql://a,b/shop", "one host"),
        ("mysql://host/shop?ssl-mode=maybe", "ssl_mode"),
        ("mysql://host/shop?local_infile=1", "'local_infile'"),
        ("postgres://host/shop?pool_size=3", "'pool_size'"),
        ("postgres://host/shop?sslmode=required", "sslmode"),
        ("postgres://host/shop?sslmode=require&ssl=disable", "more than once"),
        ("postgres://host/shop?connect_timeout=", "connect_timeout"),
        ("sqlite:///jobs.db?mode=ro", "'mode'"),
        ("sqlite:///jobs.db?synchronous=1;", "synchronous"),
    ],
)
def test_refusals_name_the_cause_and_no_password(url, complaint):
    with pytest.raises(ConfigError, match=complaint) as refusal:
        open_store(parse(url))
    assert "hunter2" not in str(refusal.value)


@pytest.mark.parametrize(
    ("url", "hosts"),
    [
        ("postgres://[::1]:5433,db2/shop", [("::1", 5433), ("db2", 5432)]),
        ("postgres://%2Frun%2Fpg/shop", [("/run/pg", None)]),
        ("postgres:///shop?host=/run/pg&port=5433", [("/run/pg", 5433)]),
        ("postgres:///shop?host=a:1&host=b:2", [("a", 1), ("b", 2)]),
        ("postgres:///shop?host=a,b&port=7", [("a", 7), ("b", 7)]),
        ("postgres:///shop", [(None, None)]),
    ],
)
def test_postgres_hosts(url, hosts):
    assert [(each["host"], each["port"]) for each in for_asyncpg(for_libpq(parse(url)))] == hosts


def test_postgres_options_reach_both_drivers():
    options = for_libpq(parse("postgres://me:p%40ss%2F+@host/shop?ssl=require&options=-c+a%3Db"))
    assert (options["password"], options["sslmode"], options["options"]) == ("p@ss/+", "require", "-c a=b")
    [arguments] = for_asyncpg(options)
    assert "sslmode=require" in arguments["dsn"]
    assert arguments["server_settings"] == {"application_name": "towline", "options": "-c a=b"}


def test_the_variable_for_root_certificates_does_not_outrank_a_service_file(monkeypatch, tmp_path):
    (tmp_path / "services").write_text("[shop]\nsslrootcert=shop.crt\n")
    monkeypatch.setenv("PGSERVICEFILE", str(tmp_path / "services"))
    monkeypatch.setenv("PGSSLROOTCERT", "ca.crt")
    [arguments] = for_asyncpg(with_defaults(for_libpq(parse("postgres:///?service=shop&channel_binding=require"))))
    assert arguments["dsn"] == "postgresql://?sslrootcert=shop.crt&sslmode=verify-full"
    assert "ssl" not in arguments  # which would mean the system's CAs


@pytest.mark.parametrize(
    ("query", "says"),
    [
        ("gssencmode=require", "'gssencmode'"),
        ("channel_binding=require&sslmode=disable", "need TLS"),
        ("channel_binding=require&sslcert=me.pem", "'sslcert' with the system's CAs"),
    ],
)
def test_an_option_that_asyncpg_cannot_honour_is_refused(query, says):
    with pytest.raises(ConfigError, match=says):
        for_asyncpg(with_defaults(for_libpq(parse(f"postgres://host/shop?{query}"))))


def test_a_missing_library_names_its_extra():
    with pytest.raises(ConfigError, match=r"towline\[postgres\], run `pip install .*psycopg"):
        require("towline_lacks_this", "postgres")


def test_no_library_is_imported_before_it_is_needed():
    program = """
import sqlite3, sys
from towline._store import open_store
from towline._db.address import parse
for url in ("postgres://host/shop", "mysql://host/shop", "sqlite:///:memory:"):
    driver = open_store(parse(url)).driver
driver.caller_tx(sqlite3.connect(":memory:"))
print(sorted({"psycopg", "asyncpg", "pymysql", "asyncmy", "aiosqlite", "sqlalchemy", "django"} & set(sys.modules)))
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "[]\n"
