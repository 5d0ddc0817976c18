"""Cancelling, deleting, retrying and pausing."""

import pytest

import towline
from tests.conformance.watching import names
from towline import Registry, Retry
from towline.testing import Sandbox

tasks = Registry()


@tasks.task(retry=Retry(max_attempts=2, delay=10))
def work(how: str = "well") -> str:
    if how == "fatally":
        raise towline.Fatal("no")
    assert how == "well"
    return how


@pytest.fixture
def box(url):
    with Sandbox(tasks, url=url) as box:
        yield box


@pytest.fixture
def jobs(box):
    """One in each state, by its name."""
    hows = {"completed": "well", "dead": "fatally", "retrying": "badly"}
    jobs = {state: box.client.enqueue(work.bind(how)) for state, how in hows.items()}
    box.drain(raise_errors=False)
    jobs |= {state: box.client.enqueue(work.bind()) for state in ("pending", "cancelled")}
    jobs["scheduled"] = box.client.enqueue(work.bind(), delay=5)
    box.client.cancel(jobs["cancelled"])
    assert states(box, jobs) == {state: state for state in jobs}
    return jobs


def states(box, jobs):
    return {name: box.client.get(job).state for name, job in jobs.items()}


def test_cancel_counts_only_the_unfinished(box, jobs):
    assert box.client.cancel(iter([*jobs.values(), jobs["pending"].id, 987_654, -1])) == 3
    box.advance(60)
    box.drain()
    assert states(box, jobs) == dict.fromkeys(jobs, "cancelled") | {"completed": "completed", "dead": "dead"}
    assert box.client.cancel(jobs.values()) == box.client.cancel([]) == 0


def test_delete_takes_any_state_and_ids_are_not_reused(box, jobs):
    assert box.client.delete(box.client.jobs()) == 6
    assert box.client.delete(jobs.values()) == sum(box.client.stats().states.values()) == 0
    assert box.client.enqueue(work.bind()).id > max(job.id for job in jobs.values())


def test_retry_takes_the_dead_and_retrying_and_gives_fresh_attempts(box, jobs):
    assert box.client.retry(jobs.values()) == 2
    assert states(box, jobs) == {state: state for state in jobs} | {"dead": "pending", "retrying": "pending"}
    box.drain(raise_errors=False)
    job = box.client.get(jobs["retrying"])
    assert (job.state, job.attempt) == ("retrying", 1)
    assert names(box.client.history(job))[2:] == ["job.failed", "job.retried", "job.started", "job.failed"]


def test_retry_takes_other_states_when_told(box, jobs):
    chosen = ["completed", "cancelled", "scheduled"]
    assert box.client.retry(jobs.values(), states=chosen) == 3
    again = box.client.get(jobs["completed"])
    assert (again.state, again.output, again.finished_at) == ("pending", None, None)
    box.drain()
    assert [box.client.wait(jobs[state], timeout=0) for state in chosen] == ["well"] * 3
    assert box.client.report(again).attempts == 2
    with pytest.raises(towline.InvalidJob, match="cancel it first"):
        box.client.retry(again, states="running")


def test_retry_staggers_jobs_over_its_spread(box):
    refs = box.client.enqueue_many([work.bind("fatally")] * 4)
    box.drain(raise_errors=False)
    assert box.client.retry(refs, spread=60) == 4
    assert [(box.client.get(ref).run_at - box.now).seconds for ref in refs] == [0, 15, 30, 45]


def test_a_pause_is_stored_and_holds_one_queue(box):
    box.client.pause("slow")
    box.client.pause("slow")
    jobs = {queue: box.client.enqueue(work.bind(), queue=queue) for queue in ("slow", "Slow", "slow ")}
    box.drain()
    assert states(box, jobs) == {"slow": "pending", "Slow": "completed", "slow ": "completed"}
    box.client.resume("slow")
    box.drain()
    assert (box.client.get(jobs["slow"]).state, box.client.stats().paused) == ("completed", ())
