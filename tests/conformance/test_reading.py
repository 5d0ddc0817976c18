"""Looking at jobs, the queue and the fleet."""

import threading
from dataclasses import dataclass
from datetime import timedelta

import pytest

import towline
from tests.conformance.watching import names, reach
from tests.support.waiting import until
from towline import Registry, Retry, Worker, call
from towline.testing import Sandbox

tasks = Registry()


@dataclass
class Receipt:
    total: int


@tasks.task
def bill(total: int) -> Receipt:
    return Receipt(total)


@tasks.task(retry=Retry(max_attempts=2, delay=10))
def fail() -> None:
    raise KeyError("gone")


@pytest.fixture
def box(url):
    with Sandbox(tasks, url=url) as box:
        yield box


def test_every_filter_narrows_the_list(box):
    client = box.client
    paid, failed = client.enqueue_many([bill.bind(1), fail.bind()])
    box.drain(raise_errors=False)
    box.advance(5)
    noted = client.enqueue(call("note", {"text": 'say "100%_é"'}), queue="slow", key="k")
    late = client.enqueue(bill.bind(2), delay=60, meta={"request": "r-17"})

    def found(**filters):
        return [towline.JobRef(job.id) for job in client.jobs(**filters)]

    assert found() == [late, noted, failed, paid]
    assert found(state="retrying") == found(error_type="KeyError") == found(error_type=KeyError) == [failed]
    assert found(state=["completed", towline.State.SCHEDULED]) == found(task=bill) == found(task="bill") == [late, paid]
    assert found(queue="slow") == found(key="k") == found(contains='"100%_é"') == [noted]
    assert found(since=box.now) == found(limit=2) == [late, noted]
    assert found(until=box.now) == found()[2:] != []
    assert found(until=box.now, contains="r-17") == found(since=box.now, until=box.now) == []
    assert found(contains="r-17") == found(task=bill, since=box.now) == [late]
    assert found(task=bill, queue="slow") == found(state=[]) == found(limit=0) == found(contains="1%7") == []
    with pytest.raises(towline.InvalidJob, match="the states are"):
        client.jobs(state="done")


def test_a_list_is_paged_and_finds_a_rare_job_far_back(client):
    rare = client.enqueue(call("rare", {"needle": 1}), queue="rare")
    refs = client.enqueue_many(call("common") for _ in range(2500))
    assert [job.id for job in client.jobs()] == [ref.id for ref in reversed([rare, *refs])]
    assert len(list(client.jobs(limit=1234))) == 1234
    for filters in ({"task": "rare"}, {"queue": "rare"}, {"contains": "needle"}):
        assert [job.id for job in client.jobs(limit=1, **filters)] == [rare.id]


def test_a_missing_job_is_named(client):
    for method in (client.get, client.wait, client.history, client.report):
        for number in (404, 0, 2**70):
            with pytest.raises(towline.JobNotFound, match=f"no job {number}"):
                method(number)
        with pytest.raises(towline.InvalidJob, match="its id"):
            method("1")


def test_wait_gives_the_output_or_says_why_not(box):
    client = box.client
    paid, failed, dropped = client.enqueue_many([bill.bind(3), fail.bind(), bill.bind(4)])
    with pytest.raises(TimeoutError, match="still pending") as caught:
        client.wait(paid, timeout=timedelta(milliseconds=10))
    assert isinstance(caught.value, towline.WaitTimeout)
    client.cancel(dropped)
    for _ in range(2):
        box.drain(raise_errors=False)
        box.advance(10)
    assert client.wait(paid, timeout=0) == Receipt(3)
    assert client.wait(paid.id) == {"total": 3}
    with pytest.raises(towline.JobFailed, match="dead: KeyError") as caught:
        client.wait(failed)
    assert caught.value.job == client.get(failed)
    with pytest.raises(towline.JobFailed, match="cancelled"):
        client.wait(dropped)


def test_history_and_report_tell_a_jobs_story(url):
    registry = Registry()

    @registry.task(retry=Retry(delay=10))
    def slow(ctx: towline.Context) -> None:
        box.advance(2)
        assert ctx.attempt > 1

    with Sandbox(registry, url=url) as box:
        start, job = box.now, box.client.enqueue(slow.bind())
        box.advance(1)
        box.drain(raise_errors=False)
        box.advance(10)
        box.drain()
        history, report = box.client.history(job), box.client.report(job)
    assert names(history) == ["job.enqueued", "job.started", "job.failed", "job.started", "job.completed"]
    assert [(event.at - start).seconds for event in history] == [0, 1, 3, 13, 15]
    assert [(event.attempt, event.worker) for event in history[1:]] == [(n, "sandbox") for n in (1, 1, 2, 2)]
    assert (history[2].error.type, history[2].duration) == ("AssertionError", 2)
    assert (report.outcome, report.attempts, report.waiting, report.running) == ("completed", 2, 11, 4)


def test_stats_count_by_state_queue_and_task(box):
    client = box.client
    assert (sum(client.stats().states.values()), client.stats().oldest_pending) == (0, None)
    client.enqueue_many([bill.bind(1), fail.bind(), call("other", queue="far"), bill.bind(2).using(delay=99)])
    box.drain(raise_errors=False)
    box.advance(7)
    stats = client.stats()
    counts = {state: count for state, count in stats.states.items() if count}
    assert counts == {"completed": 1, "retrying": 1, "pending": 1, "scheduled": 1}
    assert (stats.oldest_pending, stats.queues["far"].oldest_pending) == (7, 7)
    assert (stats.queues["default"]["pending"], stats.queues["default"].oldest_pending) == (0, None)
    assert (stats.tasks["bill"]["completed"], stats.tasks["bill"]["scheduled"]) == (1, 1)


def test_a_worker_and_its_jobs_progress_are_seen_while_it_runs(client):
    registry, release = Registry(), threading.Event()

    @registry.task
    def copy(ctx: towline.Context) -> None:
        for done in range(1001):
            ctx.progress(done, 2000, "copying")
        release.wait(30)

    with Worker(client, registry, id="w1", concurrency=3, queues=["default"]):
        job = client.enqueue(copy.bind())
        assert reach(client, job, "running").worker == "w1"
        until(lambda: client.get(job).progress == towline.Progress(1000, 2000, "copying"))
        [seen] = client.workers()
        assert (seen.id, seen.concurrency, seen.running) == ("w1", 3, 1)
        assert (seen.tasks, seen.queues) == (("copy",), ("default",))
        assert names(client.history(job)) == ["job.enqueued", "job.started"]
        release.set()
    assert client.workers() == []
