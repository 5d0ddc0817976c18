"""A worker process stops on time, whatever its handlers and its store do."""

import signal
from contextlib import closing

import pytest

from tests.faults.lease_jobs import hold, linger, start, stuck
from tests.support.stores import connect

pytestmark = pytest.mark.long


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_starts_the_drain_and_a_second_ends_it(client, url, number):
    finishing, held = client.enqueue_many([linger.bind(), hold.bind()])
    with start(url, shutdown_timeout=3600) as worker:
        worker.wait_for_log("lingering")
        worker.wait_for_log("holding")
        worker.send_signal(number)
        assert client.wait(finishing, timeout=30) == "finished"
        assert worker.running and client.get(held).state == "running"
        worker.send_signal(number)
        assert worker.wait() == 0
        assert "told shutdown" in worker.output and "Traceback" not in worker.output
    assert (client.get(held).state, client.workers()) == ("pending", [])


def test_a_stuck_thread_does_not_hold_up_the_exit(client, url):
    job = client.enqueue(stuck.bind())
    with start(url, shutdown_timeout=0.1) as worker:
        worker.wait_for_log("stuck")
        worker.terminate()
        assert worker.wait(15) == 0
    assert (client.get(job).state, client.get(job).error) == ("pending", None)


@pytest.mark.parametrize("trouble", ["refuse", "stall"])
def test_an_unreachable_store_does_not_hold_up_the_exit(client, proxy, trouble):
    job = client.enqueue(linger.bind())
    with start(proxy.url, shutdown_timeout=0.1) as worker:
        worker.wait_for_log("lingering")
        getattr(proxy, trouble)()
        worker.terminate()
        assert worker.wait(15) == 0
        assert "Traceback" not in worker.output
        assert client.get(job).state == "running"  # for a reaper to find


@pytest.mark.stores("sqlite")
def test_nor_does_a_file_that_stays_locked(client, url):
    job = client.enqueue(linger.bind())
    with start(url, shutdown_timeout=0.1) as worker, closing(connect(url)) as application:
        worker.wait_for_log("lingering")
        application.execute("BEGIN IMMEDIATE")
        worker.terminate()
        assert worker.wait(15) == 0
        assert "Traceback" not in worker.output
    assert client.get(job).state == "running"


def test_a_worker_that_holds_nothing_does_not_wait_for_the_store(client, proxy):
    with start(proxy.url, shutdown_timeout=3600, poll_interval=0.05) as worker:
        worker.wait_for_log("started")
        proxy.refuse()
        worker.wait_for_log("disconnected")
        worker.terminate()
        assert worker.wait() == 0
