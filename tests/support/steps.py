"""What the tests of chains and transactions share."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from urllib.parse import parse_qs, urlsplit

import pytest

from tests.support.stores import connect, family, query
from tests.support.waiting import until
from towline.testing import Sandbox

SERVERS = ("postgres", "mariadb", "mysql")
on_sql = pytest.mark.stores("sqlite", *SERVERS)
on_sql_servers = pytest.mark.stores(*SERVERS)


def sandbox(url, *registries, **options):
    return Sandbox(*registries, url=url, **options)


def states(client, *jobs):
    return [client.get(job).state for job in jobs]


def names(client, job):
    return [event.name.removeprefix("job.") for event in client.history(job)]


def sql(connection, statement):
    """On a blocking driver's connection."""
    with closing(connection.cursor()) as cursor:
        cursor.execute(statement)


@contextmanager
def transaction(url):
    """An application's own transaction. It is rolled back unless the test commits it."""
    with closing(connect(url, autocommit=False)) as connection:
        yield connection
        with suppress(Exception):  # the test may have broken it
            connection.rollback()  # closing alone would free its locks only a moment later


class Ledger:
    """An application's table. It has no unique key, so a write that is repeated shows."""

    def __init__(self, url, *, create=True):
        self.url = url
        self.table = parse_qs(urlsplit(url).query).get("namespace", ["app"])[0] + "_ledger"
        if create:
            query(url, f"CREATE TABLE {self.table} (entry bigint)")

    def insert(self, entry):
        return f"INSERT INTO {self.table} VALUES ({entry})"

    def write(self, connection, entry):
        sql(connection, self.insert(entry))

    async def awrite(self, connection, entry):
        await (connection.query if family(self.url) == "mysql" else connection.execute)(self.insert(entry))

    def entries(self):
        """What has been committed."""
        return [entry for (entry,) in query(self.url, f"SELECT entry FROM {self.table} ORDER BY entry")]


class Gate:
    """Holds a `def` handler at a chosen line."""

    def __init__(self):
        self._reached, self._opened = threading.Event(), threading.Event()

    def stop_here(self):
        self._reached.set()
        assert self._opened.wait(60)

    def reached(self):
        assert self._reached.wait(60)

    def open(self):
        self._opened.set()


def wait_for_a_lock_on(url, tx):
    """Return once some other connection waits for a lock that `tx` holds."""
    if family(url) == "postgres":
        [(pid,)] = tx.execute("SELECT pg_backend_pid()")  # A pooler announces one that it made up.
        waiting = f"SELECT 1 FROM pg_stat_activity WHERE {pid} = ANY(pg_blocking_pids(pid))"
        until(lambda: query(url, waiting))
    elif family(url) == "mysql":
        waits = "sys.innodb_lock_waits"
        # InnoDB refreshes its lock tables only after 0.1 s without a reader.
        until(
            lambda: (
                threading.Event().wait(0.12)
                or query(url, f"SELECT 1 FROM {waits} WHERE blocking_pid = {tx.thread_id()}")
            )
        )
    # SQLite has one writer, so the order is forced whether or not the other has arrived.


@contextmanager
def behind(url, tx, function, *, then=None):
    """Run `function` in a thread until it waits for `tx`, which the block must end. Yields its future."""
    with ThreadPoolExecutor(1) as threads:
        future = threads.submit(function)
        try:
            wait_for_a_lock_on(url, tx)
            yield future
        finally:
            (then or tx.rollback)()  # or a failing test would wait for the thread for ever
