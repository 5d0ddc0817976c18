"""Every sentence with which `show` explains a job. Workers here are real records, under the sandbox's clock."""

import math
import sqlite3
import threading
from contextlib import closing

import pytest

import towline
from tests.cli.app import add, flaky, kill
from tests.support.waiting import until
from towline._ops import fleet


@pytest.fixture
def why(cli):
    def why(job):
        number = getattr(job, "id", job)
        sentence = cli.json("show", number)["why"]
        assert sentence in cli("show", number).stdout
        return sentence

    return why


def announce(box, task, queues=None):
    """A live worker that has not looked for jobs yet."""
    terms = {task: fleet.Terms(10**7, None)}
    profile = fleet.Profile(id="w", host="h", pid=1, concurrency=1, tasks=terms, queues=queues, schedules={})
    box.client._do(box.client._core.read(None, fleet.join, 1, profile, fleet.Beat(10**7, "kind", 0), {}))


def test_finished(why, box):
    [dead], done, cancelled = kill(box), box.client.enqueue(add.bind(1)), box.client.enqueue(add.bind(2))
    box.client.cancel(cancelled)
    box.drain()
    box.advance(300)
    assert why(done) == "It completed 5 minutes ago."
    assert why(dead) == "It died 5 minutes ago (ValueError: no)."
    assert why(cancelled) == "It was cancelled 5 minutes ago."


def test_not_due(why, box):
    failed = box.client.enqueue(flaky.bind())
    box.drain(raise_errors=False)
    assert why(failed).endswith("UTC, in 10 minutes, after attempt 1 failed.")
    later = box.client.get(box.client.enqueue(add.bind(1), delay=7200))
    assert why(later) == f"It is not due until {later.run_at:%Y-%m-%d %H:%M:%S} UTC, in 2 hours."
    assert why(box.client.enqueue(add.bind(1), delay=math.inf)) == "It is waiting to be completed from outside."


def test_blocked(why, box):
    [dead] = kill(box)
    assert why(box.client.enqueue(add.bind(1).after(dead))) == f"It is blocked by job {dead} (fail, dead)."
    many = why(box.client.enqueue(add.bind(1).after(*[add.bind(2)] * 4, dead)))
    assert many.startswith(f"It is blocked by jobs {dead} (fail, dead), ") and many.endswith("pending) and 2 more.")


def test_blockers_done_but_not_counted_yet(why, box):
    blocker = box.client.enqueue(add.bind(1))
    job = box.client.enqueue(add.bind(2).after(blocker))
    with closing(sqlite3.connect(box.client._core.backend.address.database)) as db, db:
        box.client.complete(blocker, tx=db)
    assert why(job) == "Its blockers are done, and the next worker to look will unblock it."


def test_a_wide_fan_in_is_read_only_so_far(why, box, monkeypatch):
    monkeypatch.setattr("towline._ops.explain._EDGE_PAGE", 2)
    blockers = box.client.enqueue_many([add.bind(1)] * 5)
    job = box.client.enqueue(add.bind(2).after(*blockers))
    box.client.complete(blockers[0])
    assert why(job) == f"It is blocked by jobs {blockers[1].id} (add, pending) and 3 more."
    box.client.complete(blockers[1])
    assert why(job) == "It is blocked by 3 of its 5 blockers."


def test_blocker_deleted(why, box):
    blocker = box.client.enqueue(add.bind(1))
    job = box.client.enqueue(add.bind(2).after(blocker))
    box.client.cancel(job)
    box.client.delete(blocker)
    box.client.retry(job, states=["cancelled"])
    assert why(job).startswith("It is blocked by a job that was deleted")


def test_due(why, box):
    job = box.client.enqueue(add.bind(1))
    assert why(job) == "No worker is running."
    announce(box, "other")
    assert why(job) == "No live worker knows the task add."
    box.advance(60)
    announce(box, "add", ["mail"])
    assert why(job) == "No live worker that knows add serves the queue default."
    box.advance(60)
    announce(box, "add")
    assert why(job) == "It is due, and a worker with a free slot should take it at any moment."
    box.client.pause("default")
    assert why(job) == "Its queue, default, is paused."


@pytest.mark.parametrize(
    ("flow", "concurrency", "sentence"),
    [
        ({}, 1, "All slots are busy on the workers that can run it (1 on 1)."),
        ({"limit": towline.Limit(1)}, 2, "It is throttled by its limit of {limit}."),
        (
            {"limit": towline.Limit(1, per="tenant", ordered=True)},
            2,
            "It is throttled by its limit of {limit}: job 1 (running) is first in line.",
        ),
        (
            {"rate": towline.Rate(1, seconds=600)},
            2,
            "It is throttled by its rate of {rate}, which has room again in 10 minutes.",
        ),
    ],
)
def test_running_and_behind_it(why, box, flow, concurrency, sentence):
    tasks, release = towline.Registry(), threading.Event()

    @tasks.task(**flow)
    def hold(tenant):
        release.wait(60)

    first, second = box.client.enqueue_many([hold.bind(1)] * 2)
    with towline.Worker(box.client, tasks, id="w1", concurrency=concurrency, heartbeat_interval=60, lease=600):
        try:
            until(lambda: box.client.get(first).state == "running")
            assert why(first) == "It has been running on w1 for 0.0 s."
            assert why(second) == sentence.format(**flow)
            box.advance(500)
            assert why(first).endswith("but that worker has gone silent, and no other is running to recover it.")
        finally:
            release.set()
