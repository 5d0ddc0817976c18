"""A worker that has a process to itself: its signals, its output, its directory and its exit."""

import signal

import pytest

from tests.support.processes import ROOT, Process
from towline import call

pytestmark = pytest.mark.stores("sqlite")


def start(url, *arguments):
    return Process("-m", "tests.worker.shared_jobs", *arguments, url=url, env={"PYTHONUNBUFFERED": ""})


def test_a_process_that_a_handler_forks_has_none_of_the_workers_signal_handlers(client, url):
    with start(url):
        for job in client.enqueue_many([call("fork"), call("fork_in_child")]):
            assert client.wait(job, timeout=60) == [[True] * 3, -signal.SIGTERM]


def test_what_a_job_prints_shows_at_once_and_a_hang_up_drains_the_worker(client, url):
    running, waiting = client.enqueue_many([call("linger"), call("say", {"text": "too late"})])
    with start(url) as worker:
        worker.wait_for_log("lingering")
        worker.send_signal(signal.SIGHUP)
        assert worker.wait() == 0
    assert (client.get(running).output, client.get(waiting).state, client.workers()) == ("finished", "pending", [])


def test_under_nohup_a_hang_up_is_still_ignored(client, url):
    with start(url, "nohup") as worker:
        worker.wait_for_log("started")
        worker.send_signal(signal.SIGHUP)
        for _ in range(2):
            client.wait(client.enqueue(call("say", {"text": "hello"})), timeout=30)
        assert "stopping" not in worker.output


def test_the_next_job_starts_in_the_workers_own_directory(client, url, tmp_path):
    names = ["move", "move", "move_in_child", "move_in_child"]
    jobs = client.enqueue_many(call(name, {"to": str(tmp_path)}) for name in names)
    with start(url) as worker:
        assert [client.wait(job, timeout=60) for job in jobs] == [[str(ROOT.resolve()), str(tmp_path)]] * 4
        worker.wait_for_log("a job changed the working directory")


def test_resources_that_hang_as_they_close_are_interrupted_and_the_rest_still_close(client, url):
    with start(url, "hanging") as worker:
        assert worker.wait() == 0
    assert "did not close within 0.05 s" in worker.output and "closed the first" in worker.output
    assert "Traceback" not in worker.output and client.workers() == []
