"""Jobs that a rate holds back cost the others nothing, however many they are. The store itself counts the work."""

import sqlite3
from contextlib import ExitStack

import pytest

from tests.support import servers
from tests.support.stores import query
from tests.support.waiting import until
from towline import Rate, Registry
from towline.testing import Sandbox

MANY, OTHERS = 6000, 10

tasks = Registry()


@tasks.task(rate=Rate(1, seconds=3600))
async def throttled() -> None:
    pass


@tasks.task
async def other() -> None:
    pass


@pytest.fixture
def metered(store, request, monkeypatch):
    """A store's URL, and a function that gives its count of the work done so far: rows, steps or commands."""
    with ExitStack() as stack:
        if store == "sqlite":
            steps, real = [], sqlite3.connect

            def counting(*args, **kwargs):
                connection = real(*args, **kwargs)
                connection.set_progress_handler(lambda: steps.append(1), 1)
                return connection

            monkeypatch.setattr(sqlite3, "connect", counting)
            yield None, lambda namespace, drained: len(steps)
        elif store == "postgres":
            url = request.getfixturevalue("postgres_url")

            def rows(namespace, drained):
                # A connection publishes its counts a moment after it closes.
                counters = f"""SELECT seq_tup_read + (SELECT sum(idx_tup_read) FROM pg_stat_user_indexes i
                                                      WHERE i.relid = t.relid) FROM pg_stat_user_tables t
                               WHERE relname = '{namespace}_jobs' AND n_tup_upd >= {2 * OTHERS * drained}"""
                return until(lambda: query(url, counters))[0][0]

            yield url, rows
        elif store == "redis":
            server = stack.enter_context(servers.Redis())
            yield server.url, lambda namespace, drained: server.command("INFO", "stats")["total_commands_processed"]
        else:
            url = stack.enter_context({"mariadb": servers.MariaDB, "mysql": servers.MySQL}[store]()).url
            reads = "SHOW GLOBAL STATUS LIKE 'Handler_read%'"
            yield url, lambda namespace, drained: sum(int(count) for _, count in query(url, reads))


def test_a_throttled_backlog_is_never_read_through(metered):
    url, work = metered

    def cost(backlog):
        with Sandbox(tasks, url=url) as box:
            namespace = box.client._core.backend.address.namespace
            *_, last = box.client.enqueue_many([throttled.bind().using(priority=1)] * backlog)
            others = box.client.enqueue_many([other.bind()] * OTHERS)
            before = work(namespace, False)
            box.drain()
            spent = work(namespace, True) - before
            assert {box.client.get(job).state for job in others} == {"completed"}
            assert (box.client.get(last).state, box.client.get(last).attempt) == ("pending", 0)
            return spent

    few, many = cost(2), cost(MANY)
    assert few > 0 and many - few < MANY / 10
