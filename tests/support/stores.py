"""Reaching a store with its plain driver, behind Towline's back."""

import secrets
import sqlite3
from contextlib import closing, contextmanager
from urllib.parse import unquote, urlsplit

from tests.support.needs import need_module
from tests.support.network import with_options

_MYSQL_UNLIMITED = f"sql_select_limit = {2**64 - 1}, sql_big_selects = 1, sql_safe_updates = 0, completion_type = 0"


def family(url):
    """Which protocol the URL speaks: sqlite, postgres, mysql, redis or nats."""
    scheme = urlsplit(url).scheme.partition("+")[0]
    return {"postgresql": "postgres", "mariadb": "mysql", "rediss": "redis"}.get(scheme, scheme)


def driver_url(url):
    """The URL without Towline's own option, which drivers refuse."""
    return with_options(url, namespace=None)


def connect(url, *, autocommit=True):
    """Open a sqlite3, psycopg, PyMySQL or redis-py connection to the store."""
    url = driver_url(url)
    parts = urlsplit(url)
    match family(url):
        case "sqlite":
            return sqlite3.connect(unquote(parts.path[1:]), timeout=30, isolation_level=None if autocommit else "")
        case "postgres":
            # Without prepared statements, it works behind a pooler too.
            psycopg = need_module("psycopg")
            return psycopg.connect(url, autocommit=autocommit, connect_timeout=10, prepare_threshold=None)
        case "mysql":
            return need_module("pymysql").connect(
                host=parts.hostname,
                port=parts.port or 3306,
                user=unquote(parts.username or "root"),
                password=unquote(parts.password or ""),
                database=unquote(parts.path[1:]) or None,
                autocommit=autocommit,
                # Where the default is off, MySQL reports autocommit as on until it has been switched once.
                # An application's connection keeps the server's other defaults; one that inspects must see everything.
                init_command="SET autocommit = 1" + (f", {_MYSQL_UNLIMITED}" if autocommit else ""),
                ssl_disabled=not parts.password,  # Loading the certificates takes longer than most tests' queries.
            )
        case "redis":
            return need_module("redis").Redis.from_url(url)
    raise ValueError(f"{parts.scheme} is not a store")


def query(url, sql, parameters=None):
    """Run one statement on a connection of its own, and return its rows."""
    with closing(connect(url)) as connection, closing(connection.cursor()) as cursor:
        cursor.execute(sql, *([parameters] if parameters else []))
        return list(cursor.fetchall()) if cursor.description else []


@contextmanager
def private_namespace(url):
    """Yield the server's URL with a new namespace, and drop all that is in it afterwards."""
    namespace = f"t_{secrets.token_hex(5)}"
    try:
        yield with_options(url, namespace=namespace)
    finally:
        drop = {"postgres": _drop_postgres, "mysql": _drop_mysql, "redis": _drop_redis}[family(url)]
        with closing(connect(url)) as connection:
            drop(connection, namespace)


def _drop_postgres(connection, namespace):
    # A transaction that the test left open becomes an error here, not a hang.
    connection.execute("SET lock_timeout = '20s'")
    listings = {
        "TABLE": "SELECT oid::regclass::text FROM pg_class WHERE relkind IN ('r', 'p') AND starts_with(relname, %s)",
        "SEQUENCE": "SELECT oid::regclass::text FROM pg_class WHERE relkind = 'S' AND starts_with(relname, %s)",
        "ROUTINE": "SELECT oid::regprocedure::text FROM pg_proc WHERE starts_with(proname, %s)",
    }
    for kind, listing in listings.items():
        if names := [name for (name,) in connection.execute(listing, [f"{namespace}_"])]:
            connection.execute(f"DROP {kind} {', '.join(names)} CASCADE")


def _drop_mysql(connection, namespace):
    with connection.cursor() as cursor:
        cursor.execute("SET lock_wait_timeout = 20, foreign_key_checks = 0")
        cursor.execute("SHOW TABLES")
        if names := [f"`{name}`" for (name,) in cursor.fetchall() if name.startswith(f"{namespace}_")]:
            cursor.execute(f"DROP TABLE {', '.join(names)}")


def _drop_redis(connection, namespace):
    if keys := list(connection.scan_iter(match=f"{{{namespace}}}*", count=1000)):
        connection.unlink(*keys)
