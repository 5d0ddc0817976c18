"""On PostgreSQL a lone enqueue takes its wake-up along, and no enqueue ever waits in order to."""

import re
import threading

import psycopg
import pytest

import towline
from towline._db.address import parse
from towline._notify import notifier

pytestmark = pytest.mark.stores("postgres")


@pytest.fixture
def channel(url):
    return f"{parse(url).namespace}_wake"


@pytest.fixture
def connection(postgres_url):
    with psycopg.connect(postgres_url, autocommit=True) as connection:
        yield connection


@pytest.fixture
def sender(connection, channel):
    """The first word of the statement that sent the next wake-up."""
    connection.execute(f"LISTEN {channel}")

    def next_sender():
        [heard] = connection.notifies(timeout=30, stop_after=1)
        assert re.fullmatch(r"wake 1 \d{1,10} [0-9a-f]{16}", heard.payload)
        [(statement,)] = connection.execute("SELECT query FROM pg_stat_activity WHERE pid = %s", [heard.pid])
        return statement.split()[0]

    return next_sender


def test_a_lone_enqueue_needs_no_second_connection_or_thread(client, url, sender):
    before = set(threading.enumerate())
    with towline.Client(url) as producer:
        job = producer.enqueue(towline.call("work"))
        assert sender() == "INSERT"
        assert not [thread for thread in set(threading.enumerate()) - before if thread.name == "towline-notify"]
    assert client.get(job).state == "pending"


def test_one_that_follows_closely_is_sent_apart(client, sender, monkeypatch):
    monkeypatch.setattr(notifier, "_MERGE_WINDOW", 3600)
    client.enqueue(towline.call("work"))
    assert sender() == "INSERT"
    client.enqueue(towline.call("work"))
    assert sender() == "SELECT"


def test_it_does_not_wait_for_another_commit_that_notifies(client, connection, channel, sender):
    connection.execute("SELECT pg_advisory_lock(hashtext(%s))", [channel])
    client.enqueue(towline.call("work"))
    assert sender() == "SELECT"
