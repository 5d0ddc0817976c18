"""Whatever will not run says so, with its cause and its count."""

import math
import threading

import pytest

import towline
from tests.support.steps import sandbox
from tests.support.waiting import until
from towline._ops import activity, explain, fleet, roster, stranded

tasks = towline.Registry(retry=towline.Retry(max_attempts=1))


@tasks.task
def mail():
    pass


@tasks.task
def fail():
    raise ValueError("no")


@tasks.task
def dead_end():
    return mail.bind().after(2**40)


def causes(client):
    return {str(each): each.diagnosis.cause for each in client._read(stranded.now)}


def announce(client, holder, names, queues=None, **beat):
    """A worker that beats once, and takes no job."""
    terms = dict.fromkeys(names, fleet.Terms(10**7, None))
    profile = fleet.Profile(id=f"w{holder}", host="h", pid=1, concurrency=2, tasks=terms, queues=queues, schedules={})
    client._read(fleet.join, holder, profile, fleet.Beat(3600 * 10**6, "kind", 0, **beat), {})


def test_pending_jobs_that_no_worker_takes(client):
    assert causes(client) == {}
    job, _ = client.enqueue_many([mail.bind().using(queue="slow")] * 2)
    stages = [
        ("no_worker", "No worker is running", None),
        ("unknown_task", "No live worker knows the task mail", {"names": ["other"], "queues": ["slow"]}),
        ("unserved_queue", "No live worker that knows mail serves the queue slow", {"queues": ["fast"]}),
        ("draining", "Every worker that can run mail is draining", {"draining": True}),
        ("stalled", "The event loop is blocked in every worker that can run mail (w4)", {"stalled": True}),
        ("abandoned", "Handlers that were told to stop", {"abandoned": 2}),
    ]
    for holder, (cause, text, worker) in enumerate(stages):
        if worker:
            announce(client, holder, **{"names": ["mail"], **worker})
        [(message, found)] = causes(client).items()
        assert found == cause and message.startswith(text) and message.endswith(", with 2 jobs pending.")
        assert client._read(explain.why, job.id).startswith(text)
    announce(client, 9, ["mail"], abandoned=1)
    assert causes(client) == {} and "at any moment" in client._read(explain.why, job.id)
    client.pause("slow")
    assert causes(client) == {"The queue slow is paused, with 2 jobs pending.": "paused"}


def test_jobs_that_an_override_pauses(client):
    limited = towline.Registry()
    sync = limited.task(name="sync", limit=towline.Limit(2, group="crm"))(lambda: None)
    with towline.Worker(client, limited):
        client.override("crm", 0)
        client.enqueue(sync.bind())
        assert causes(client) == {"An override has set crm to 0, with 1 job pending.": "paused"}


def test_jobs_that_fall_overdue(url, monkeypatch):
    with sandbox(url, tasks) as box:
        client = box.client
        job, *_ = client.enqueue_many([mail.bind().using(delay=delay) for delay in (10, 20, 30, 500, math.inf)])
        assert causes(client) == {}
        box.advance(30)
        assert causes(client) == {"No worker is running, with 3 jobs overdue.": "no_worker"}
        announce(client, 1, ["mail"])
        assert causes(client) == {}
        box.advance(55)
        assert causes(client) == {"Workers are not making due jobs pending, with 2 jobs overdue.": "overdue"}
        assert "no worker has made it pending" in client._read(explain.why, job.id)
        monkeypatch.setattr(stranded, "MOST_COUNTED", 1)
        assert "with at least 1 job overdue" in next(iter(causes(client)))


def test_jobs_behind_a_blocker_that_will_not_complete(url, monkeypatch):
    with sandbox(url, tasks) as box:
        client = box.client
        dead, cancelled, waiting = client.enqueue_many([fail.bind(), *[mail.bind().using(delay=math.inf)] * 2])
        behind = [(dead,), (cancelled, waiting), (cancelled,), (cancelled,), (cancelled,), (waiting,)]
        _, first, _, given_up, moved_on, _ = client.enqueue_many([mail.bind().after(*each) for each in behind])
        client.enqueue(mail.bind().after(cancelled, on_failure="run").after(waiting))
        client.cancel([cancelled, given_up])
        client.complete(moved_on, mail.bind().after(waiting), expect=mail)
        box.drain(raise_errors=False)
        assert causes(client) == {
            "A blocker is cancelled, with 2 jobs blocked.": "failed_blocker",
            "A blocker is dead, with 1 job blocked.": "failed_blocker",
        }
        assert client._read(stranded.now)[0].example == first.id
        client.skip(dead)
        box.drain()
        monkeypatch.setattr(stranded, "MOST_COUNTED", 1)
        assert list(causes(client)) == ["A blocker is cancelled, with at least 1 job blocked."]


@pytest.mark.long
def test_a_killed_workers_jobs_are_stranded_and_then_count_as_failed(client, start_worker):
    jobs = client.enqueue_many([towline.call("hang")] * 2)
    worker = start_worker("tests.web.hanging", "--id", "w1")
    until(lambda: client.stats()["running"] == 2)
    assert causes(client) == {}
    worker.kill()
    assert until(lambda: causes(client)) == {"1 worker went silent (w1), with 2 jobs running.": "worker_lost"}
    assert "no other is running to recover it" in client._read(explain.why, jobs[0].id)
    [member], _ = client._read(roster.page, 0, 10)
    assert member.lost and [job.id for job in member.jobs] == [job.id for job in jobs]
    with towline.Worker(client, tasks, heartbeat_interval=0.1, reap_interval=0.1):
        until(lambda: client.stats()["dead"] == 2)
    assert totals(client) == (0, 2) and causes(client) == {}


def totals(client):
    total = sum(client._read(activity.minutes).values(), activity.Activity())
    return total.succeeded, total.failed


def test_a_step_whose_next_is_refused_counts_as_failed(client):
    chained = towline.Registry()
    first = chained.task(name="first")(lambda: mail.bind())
    client.enqueue_many([dead_end.bind()] * 3 + [first.bind()])
    towline.Worker(client, tasks, chained).run(burst=True)
    assert client.stats()["dead"] == 3 and totals(client) == (2, 3)


def test_a_worker_says_when_it_is_full_of_cancelled_threads_and_when_it_drains(client):
    stubborn, release, started = towline.Registry(), threading.Event(), []

    @stubborn.task
    def hold(ctx: towline.Context):
        started.append(ctx.job_id)  # the row says that it is running a moment sooner
        release.wait(60)

    first, second = client.enqueue_many([hold.bind()] * 2)
    # Its beats are far apart, so only the changes themselves can be what is published.
    with towline.Worker(client, stubborn, concurrency=1, heartbeat_interval=100, lease=600) as worker:
        try:
            until(lambda: first.id in started)
            client.cancel(first)
            until(lambda: "abandoned" in causes(client).values())
            release.set()
            client.wait(second, timeout=30)
            until(lambda: not client.workers()[0].abandoned)
            release.clear()
            third, _ = client.enqueue_many([hold.bind()] * 2)
            until(lambda: third.id in started)
            worker.stop()
            until(lambda: "Every worker is draining, with 1 job pending." in causes(client))
        finally:
            release.set()
    assert totals(client)[1] == 0, "a cancelled attempt has not failed"


@pytest.mark.stores("sqlite")
def test_a_worker_says_when_its_loop_is_blocked(client, monkeypatch):
    monkeypatch.setattr("towline._worker.heartbeat._STALLED_AFTER", 0.1)
    blocking, release = towline.Registry(), threading.Event()

    @blocking.task
    async def block():
        release.wait(60)

    client.enqueue_many([block.bind()] * 2)
    with towline.Worker(client, blocking, concurrency=1, heartbeat_interval=0.2):
        try:
            until(lambda: "stalled" in causes(client).values())
        finally:
            release.set()
