"""The store's disk really fills, under a server of the test's own."""

import os
import random
import re
import threading
from contextlib import ExitStack, closing

import pytest

import towline
from tests.conformance.watching import Events, reach
from tests.faults.books import ledger_on
from tests.faults.disk import small_disk
from tests.support import servers, workers
from tests.support.stores import query
from tests.support.waiting import until
from towline import Registry, Retry, StoreError, Worker, call

EAGER = Retry(max_attempts=None, delay=0.01, max_delay=0.1)
#: It names the cause, and then the fix.
CLEAR = r"disk is full.*free some space"
GOES_ON, STOPS = ["sqlite", "postgres", "redis"], ["postgres", "mariadb", "redis"]
(STOPS if os.environ.get("TOWLINE_TEST_VERSIONS") == "oldest" else GOES_ON).append("mysql")


@pytest.fixture
def disk():
    with small_disk() as disk:
        yield disk


def start(store, disk, stack, **settings):
    """The server, if the store has one, and its URL."""
    if store == "sqlite":
        return None, f"sqlite:///{disk.path}/jobs.db"
    kind = {"postgres": servers.Postgres, "mariadb": servers.MariaDB, "mysql": servers.MySQL, "redis": servers.Redis}
    server = stack.enter_context(kind[store](durable=True, parent=disk.path, settings=settings))
    stack.callback(disk.make_room)
    return server, server.url


def noise(size):
    """It does not compress."""
    return random.Random(size).randbytes(size // 2).hex()


def enqueue_until_refused(client, acknowledged):
    for n in range(len(acknowledged), 5000):
        try:
            acknowledged.append(client.enqueue(call("post", {"n": n, "padding": noise(20_000)})))
        except StoreError as error:
            return error
    raise AssertionError("the store never ran out of room")


def application(url, stack):
    client = stack.enter_context(towline.Client(url))
    client.migrate()
    ledger, tasks = stack.enter_context(closing(ledger_on(url))), Registry()

    @tasks.task(name="post", retry=EAGER)
    def post(ctx: towline.Context, n: int, padding: str = ""):
        ledger.write(ctx.begin(), n)
        return n

    return client, ledger, tasks


def check_that_work_resumes(client, ledger, acknowledged):
    assert [client.wait(job, timeout=90) for job in acknowledged] == list(range(len(acknowledged)))
    assert client.wait(client.enqueue(call("post", {"n": -1})), timeout=60) == -1
    until(lambda: client.stats()["completed"] == len(list(client.jobs())))
    # The enqueue that was refused may have been stored all the same.
    assert ledger.entries() == sorted(job.args["n"] for job in client.jobs(task="post"))


@pytest.mark.stores(*GOES_ON)
def test_a_full_disk_is_named_and_costs_no_job(store, disk, monkeypatch):
    tries = []
    workers.around_reconnecting(monkeypatch, lambda trying: tries.append(1) or trying)
    settings = {
        "postgres": {"autovacuum": "off"},  # it would find room
        "redis": {"appendfsync": "everysec"},  # under `always` it stops, as in the next test
    }
    with ExitStack() as stack:
        _, url = start(store, disk, stack, **settings.get(store, {}))
        client, ledger, tasks = application(url, stack)
        if store == "postgres":  # as on a server that has run for a while, there are log files to use again
            client.delete(client.enqueue_many([call("old", {"padding": noise(900_000)})] * 12))
            query(url, "CHECKPOINT")
        full, events, output = threading.Event(), Events(), noise(1_000_000)
        tasks.task(lambda: full.wait(90) and output, name="held", retry=Retry(max_attempts=1))
        worker = stack.enter_context(Worker(client, tasks, concurrency=1, recovery=EAGER, listeners=[events]))
        stack.callback(disk.make_room)
        stack.callback(full.set)
        held = reach(client, client.enqueue(call("held")), "running")
        acknowledged = client.enqueue_many(call("post", {"n": n}) for n in range(5))

        disk.fill()
        assert re.search(CLEAR, str(enqueue_until_refused(client, acknowledged)))
        full.set()
        assert re.search(CLEAR, events.wait("worker.disconnected").error.message)
        until(lambda: len(tries) > 15, 90)  # more than an outcome gets when it is itself at fault
        assert client.get(held).state == "running"

        disk.make_room()
        assert client.wait(held, timeout=90) == output
        check_that_work_resumes(client, ledger, acknowledged)
        until(lambda: worker.healthy)


@pytest.mark.stores(*STOPS)
def test_a_server_that_stops_for_want_of_room_loses_no_job(store, disk):
    """PostgreSQL and Redis do when their log cannot grow, MariaDB when it has no room to roll back, and early MySQL."""
    with ExitStack() as stack:
        server, url = start(store, disk, stack)
        client, ledger, tasks = application(url, stack)
        events = Events()
        worker = stack.enter_context(Worker(client, tasks, recovery=EAGER, poll_interval=0.1, listeners=[events]))
        stack.callback(disk.make_room)
        acknowledged = client.enqueue_many(call("post", {"n": n}) for n in range(20))

        disk.fill()
        refusal = enqueue_until_refused(client, acknowledged)
        if store == "postgres":  # a table may have been the first to want room
            with pytest.raises(Exception, match=r"No space left|closed|terminat|recovery|connection"):
                query(url, "SELECT pg_logical_emit_message(true, 'filler', repeat('x', 50000000))")
        elif not re.search(CLEAR, str(refusal)):
            until(lambda: not server.running, 90)

        disk.make_room()
        server.crash()  # it may be trying to recover, or may have given up
        events.wait("worker.disconnected")
        server.start()
        check_that_work_resumes(client, ledger, acknowledged)
        until(lambda: worker.healthy)
