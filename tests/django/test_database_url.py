from types import SimpleNamespace

import pytest

from towline import ConfigError
from towline._db.address import parse
from towline._store import open_store
from towline.django._database_url import url_for


def address(vendor, options, driver="MySQLdb", **parts):
    settings = dict.fromkeys(("USER", "PASSWORD", "HOST", "PORT"), "") | {"NAME": "shop"} | parts
    entry = SimpleNamespace(vendor=vendor, display_name=vendor, alias="default", settings_dict=settings)
    entry.Database = SimpleNamespace(__name__=driver)
    entry.is_in_memory_db = lambda: False
    open_store(found := parse(url_for(entry, options)))
    return found


@pytest.mark.parametrize("vendor", ["postgresql", "mysql"])
def test_any_character_survives(vendor):
    odd = "a@b:/?#%+ é"
    found = address(vendor, {}, USER=odd, PASSWORD=odd, NAME=odd, HOST="::1", PORT=99)
    assert (found.user, found.password, found.database, found.hosts) == (odd, odd, odd, (("::1", 99),))


def test_postgres_options():
    options = {"sslmode": "require", "pool": True, "assume_role": "a b", "options": "-c search_path=x+y"}
    found = address("postgresql", options, HOST="/run/postgresql")
    assert found.hosts == (("/run/postgresql", None),)
    assert dict(found.options) == {"sslmode": "require", "options": r"-c search_path=x+y -c role=a\ b"}
    assert dict(address("postgresql", {}, HOST="a,b", PORT="1,2").options) == {"host": "a,b", "port": "1,2"}


def test_mysql_options():
    found = address("mysql", {"ssl": {"ca": "/ca.pem"}, "passwd": "x", "sql_mode": "ANSI"}, HOST="/run/my.sock")
    assert found.password == "x"
    assert dict(found.options) == {"unix_socket": "/run/my.sock", "ssl_ca": "/ca.pem", "ssl_mode": "VERIFY_CA"}


@pytest.mark.parametrize(
    ("driver", "options", "mode"),
    [
        ("MySQLdb", {"ssl": {"ca": "/ca.pem"}, "ssl_mode": "VERIFY_IDENTITY"}, "VERIFY_IDENTITY"),
        ("MySQLdb", {"ssl": {"cert": "/me.pem"}}, "REQUIRED"),
        ("MySQLdb", {"ssl": True}, "REQUIRED"),
        ("MySQLdb", {"ssl": False}, "DISABLED"),
        ("MySQLdb", {"ssl": {}}, None),
        ("pymysql", {"ssl": {"ca": "/ca.pem"}}, "VERIFY_IDENTITY"),
        ("pymysql", {"ssl": {"ca": "/ca.pem", "check_hostname": False}}, "VERIFY_CA"),
    ],
)
def test_mysql_tls_is_as_strict_as_djangos_driver(driver, options, mode):
    assert dict(address("mysql", options, driver).options).get("ssl_mode") == mode


@pytest.mark.parametrize(
    ("vendor", "options", "name", "named"),
    [
        ("mysql", {"read_default_file": "/my.cnf"}, "shop", "read_default_file"),
        ("mysql", {"ssl": {"cipher": "x"}}, "shop", "ssl_cipher"),
        ("mysql", {"ssl": object()}, "shop", "'ssl' as a dict"),
        ("sqlite", {}, "file:shop.db?mode=ro", "mode=ro"),
        ("oracle", {}, "shop", "is oracle"),
    ],
)
def test_what_cannot_be_carried_over_is_named(vendor, options, name, named):
    with pytest.raises(ConfigError, match=named):
        address(vendor, options, NAME=name)
