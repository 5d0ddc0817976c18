"""One SQLite file, or one client, shared between processes."""

import threading
import time
from contextlib import ExitStack, closing

import pytest

import towline
from tests.conformance.watching import Events, names, reach
from tests.faults.lease_jobs import echo, hold, start, tasks
from tests.support import workers
from tests.support.processes import Process
from tests.support.stores import connect
from tests.support.waiting import until
from towline import Worker

FORKER = """
import os, sys, towline

client = towline.Client()
client.enqueue(towline.call("before"))
children = []
for ending in (client.close, lambda: None):
    if (pid := os.fork()) == 0:
        for _ in range(10):
            assert client.get(client.enqueue(towline.call("child"))).task == "child"
        ending()
        sys.exit()
    children.append(pid)
for _ in range(10):
    assert client.get(client.enqueue(towline.call("parent"))).task == "parent"
assert [os.waitpid(pid, 0)[1] for pid in children] == [0, 0]
client.enqueue(towline.call("after"))
"""


def test_a_client_that_is_open_across_a_fork_serves_both_sides(client, url):
    with Process("-W", "ignore::DeprecationWarning", "-c", FORKER, url=url) as process:
        assert (process.wait(60), process.output) == (0, "")
    counts = {task: counts["pending"] for task, counts in client.stats().tasks.items()}
    assert counts == {"before": 1, "child": 20, "parent": 10, "after": 1}


@pytest.mark.stores("sqlite")
def test_processes_share_the_file_and_wait_out_the_applications_lock(client, url):
    lease = 0.9
    held = client.enqueue(hold.bind())
    with ExitStack() as stack:
        workers = [stack.enter_context(start(url, lease=lease, reap_interval=0.05)) for _ in range(3)]
        for worker in workers:
            worker.wait_for_log("started")
        reach(client, held, "running")
        refs = client.enqueue_many(map(echo.bind, range(400)))
        with closing(connect(url, autocommit=False)) as tx:
            refs += client.enqueue_many(map(echo.bind, range(400, 500)), tx=tx)
            time.sleep(2 * lease)
            tx.commit()
        assert [client.wait(ref, timeout=60) for ref in refs] == list(range(500))
        assert {job.attempt for job in client.jobs()} == {1}
        assert names(client.history(held)) == ["job.enqueued", "job.started"]
        for worker in workers:
            assert not any(word in worker.output for word in ("locked", "disconnected", "Traceback"))


@pytest.mark.stores("sqlite")
def test_idle_polls_only_read(client, url, monkeypatch):
    client.enqueue_many([towline.call("unknown"), echo.bind(1).using(delay=3600)])
    statements, configure = [], towline._store.sqlite.connect._Raw.configure

    def traced(self, *args):
        configure(self, *args)
        self.set_trace_callback(statements.append)

    monkeypatch.setattr("towline._store.sqlite.connect._Raw.configure", traced)
    with Worker(client, tasks, poll_interval=0.01, heartbeat_interval=3600, lease=20_000):
        statements.clear()
        counts = workers.count_store_calls(monkeypatch, url)
        until(lambda: counts.total() > 200)
        harmless = ("PRAGMA schema_version", "PRAGMA temp_store = MEMORY")  # the second is a connection opening
        kinds = {statement.split()[0] for statement in statements if statement not in harmless}
        assert kinds - {"--"} == {"SELECT"}


@pytest.mark.stores("sqlite")
def test_a_worker_starts_and_leaves_around_the_applications_lock(client, url):
    events = Events()

    def lock_briefly():
        locked = threading.Event()

        def hold_lock():
            with closing(connect(url)) as tx:
                tx.execute("BEGIN IMMEDIATE")
                locked.set()
                time.sleep(0.3)

        threading.Thread(target=hold_lock).start()
        assert locked.wait(30)

    lock_briefly()
    with Worker(client, tasks, listeners=[events]):
        events.wait("worker.started")
        lock_briefly()
    assert (names(events), client.workers()) == (["worker.started", "worker.stopping", "worker.stopped"], [])
