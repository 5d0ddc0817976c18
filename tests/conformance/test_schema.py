"""Installing the schema, and meeting one that cannot be used."""

import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import pytest

import towline
from tests.conformance.watching import operate
from tests.support import workers
from tests.support.network import with_options
from tests.support.processes import Process
from tests.support.stores import connect
from towline import Registry, Worker, call

RACER = """
import os, sys, threading, time, towline
from concurrent.futures import ThreadPoolExecutor

def race(_):
    with towline.Client() as client:
        client.migrate()
        client.enqueue(towline.call("raced"))

print("ready")
while not os.path.exists(sys.argv[1]):
    time.sleep(0.001)
with ThreadPoolExecutor(3) as pool:
    list(pool.map(race, range(3)))
"""


def test_migrating_again_keeps_every_job(client):
    job = client.enqueue(call("kept"))
    client.migrate()
    assert client.get(job).task == "kept"


def test_processes_race_to_migrate(url, tmp_path):
    with ExitStack() as stack:
        racers = [stack.enter_context(Process("-c", RACER, tmp_path / "go", url=url)) for _ in range(2)]
        for racer in racers:
            racer.wait_for_log("ready")
        (tmp_path / "go").touch()
        assert [racer.wait(60) for racer in racers] == [0, 0]
    with towline.Client(url) as client:
        assert client.stats()["pending"] == 6


@pytest.mark.stores("sqlite", "redis")
def test_workers_race_to_install_it(url):
    together = threading.Barrier(4)

    def start(_):
        with towline.Client(url) as client:
            together.wait(30)
            with (worker := Worker(client, Registry())):
                return workers.engine(worker).host.installation

    with ThreadPoolExecutor(4) as pool:
        assert len(set(pool.map(start, range(4)))) == 1


def refused(url, complaint):
    with towline.Client(url) as client:
        with pytest.raises(towline.SchemaError, match=complaint):
            client.enqueue(call("job"))
        with pytest.raises(towline.SchemaError, match=complaint), Worker(client, Registry()):
            pass


@pytest.mark.stores("postgres", "mariadb", "mysql")
def test_a_missing_or_older_schema_names_the_command(url):
    refused(url, "no Towline tables.*`towline migrate`")
    with towline.Client(url) as client:
        client.migrate()
        operate(client, lambda db: db.put("schema", {"version": "0"}))
    refused(url, "version 0 .* needs [1-9].*`towline migrate`")


def test_a_newer_schema_is_used_for_as_long_as_it_allows(client, url):
    operate(client, lambda db: db.put("schema", {"version": "99"}))
    with towline.Client(url) as older:
        older.migrate()
        older.enqueue(call("job"))
    operate(client, lambda db: db.put("schema", {"oldest_reader": "99"}))
    refused(url, "version 99, too new.*upgrade Towline")


@pytest.mark.stores("sqlite", "redis")
def test_first_use_installs_it_and_namespaces_are_apart(url, store):
    with towline.Client(url) as client:
        client.enqueue(call("job"))
        if store == "sqlite":
            with towline.Client(with_options(url, namespace="other")) as other:
                assert list(other.jobs()) == []
        assert client.stats()["pending"] == 1


@pytest.mark.stores("sqlite")
@pytest.mark.parametrize("begin", [None, "BEGIN", "BEGIN IMMEDIATE", "BEGIN EXCLUSIVE"])
def test_first_use_may_be_inside_the_callers_transaction(url, begin):
    with towline.Client(url) as client, closing(connect(url, autocommit=False)) as tx:
        tx.execute("CREATE TABLE orders (id)")
        for end in (tx.rollback, tx.commit):
            if begin:
                tx.execute(begin)
                tx.execute("INSERT INTO orders VALUES (1)")
            refs = [client.enqueue(call(end.__name__), tx=tx) for _ in range(2)]
            assert tx.in_transaction
            end()
        assert [(job.id, job.task) for job in client.jobs()] == [(ref.id, "commit") for ref in reversed(refs)]


@pytest.mark.stores("sqlite")
async def test_first_use_may_be_inside_an_async_transaction(url):
    import aiosqlite

    async with towline.AsyncClient(url) as client, aiosqlite.connect(url.removeprefix("sqlite:///")) as tx:
        await tx.execute("BEGIN EXCLUSIVE")
        job = await client.enqueue(call("job"), tx=tx)
        await tx.commit()
        assert (await client.get(job)).state == "pending"


@pytest.mark.stores("sqlite")
def test_a_file_that_is_no_database_is_a_clear_error(url, tmp_path):
    (tmp_path / "jobs.db").write_text("a shopping list" * 100)
    with towline.Client(url) as client, pytest.raises(towline.StoreError, match="not a database") as caught:
        client.stats()
    assert isinstance(caught.value.__cause__, sqlite3.Error)
