"""An action that names a state and a step changes a job only while it is in that state at that step."""

import math

import pytest

import towline
from tests.support.steps import behind, on_sql, sandbox, states, transaction
from towline._ops import control

tasks = towline.Registry(retry=towline.Retry(max_attempts=1))


@tasks.task
def ask(ctx: towline.Context):
    if ctx.now().year < 2100:
        raise ConnectionError("not yet")
    return reject.bind().using(delay=3600)


@tasks.task
def reject():
    return "rejected"


def test_a_second_retry_does_not_run_the_next_step(url):
    with sandbox(url, tasks) as box:
        client, job = box.client, box.client.enqueue(ask.bind())
        box.drain(raise_errors=False)
        box.advance(100 * 366 * 86_400)
        retry = {"states": ["dead", "scheduled"], "step": 1}
        assert client.retry(job, **retry) == 1
        box.drain(raise_errors=False)
        assert client.retry(job, **retry) == 0
        assert (client.get(job).state, client.get(job).step) == ("scheduled", 2)


def test_jobs_that_have_moved_on_are_left_alone(client):
    approved, waiting = client.enqueue_many([reject.bind().using(delay=math.inf)] * 2)
    client.complete(approved, reject.bind().using(delay=math.inf), expect=reject)
    with pytest.raises(towline.WrongStep, match=r"is scheduled at step 2 \(reject\), not at step 1"):
        client.complete(approved, "again", expect=reject, step=1)
    with pytest.raises(towline.WrongStep, match="is scheduled, not pending or running"):
        client.complete(waiting, states=["pending", "running"])
    assert client.cancel([approved, waiting], states="scheduled", step=1) == 1
    assert client.delete([approved, waiting], states="dead") == 0
    assert states(client, approved, waiting) == ["scheduled", "cancelled"]
    assert client.delete([approved, waiting], states=["scheduled", "cancelled"], step=1) == 1
    client.complete(approved, "done", states="scheduled", step=2)
    for wrong in ({"step": 0}, {"step": "1"}, {"states": "ded"}):
        with pytest.raises(towline.InvalidJob):
            client.cancel(approved, **wrong)


async def test_a_large_change_checks_each_piece(async_client, monkeypatch):
    monkeypatch.setattr(control, "PIECE", 2)
    jobs = await async_client.enqueue_many([reject.bind()] * 5)
    await async_client.complete(jobs[2], reject.bind(), expect=reject)
    assert await async_client.cancel(jobs, step=1) == 4
    await async_client.cancel(jobs[2])
    assert await async_client.retry(jobs, states="cancelled", step=1) == 4
    assert await async_client.delete(jobs, states="pending") == 4
    assert [job.id async for job in async_client.jobs()] == [jobs[2].id]


@on_sql
def test_the_check_waits_for_the_lock_and_so_does_a_cascade(client, url):
    job = client.enqueue(reject.bind().after(ask.bind()))
    [blocker] = client.blockers(job)
    with transaction(url) as tx:
        client.complete(job, reject.bind(), expect=reject, tx=tx)
        with behind(url, tx, lambda: client.cancel(job, step=1, cascade=True)) as cancelled:
            tx.commit()
    assert cancelled.result() == 0 and states(client, job, blocker) == ["pending", "pending"]
