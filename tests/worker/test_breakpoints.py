"""A worker has no terminal for `breakpoint()`. `tests/cli/test_run.py` has the place where it works."""

import sys

import pytest

import towline
from towline.testing import Sandbox

pytestmark = pytest.mark.stores("sqlite")

tasks = towline.Registry(retry=towline.Retry(max_attempts=1))


@tasks.task
def stops(word: str):
    breakpoint()
    return word


@tasks.task
async def stops_async(word: str):
    breakpoint()
    return word


@tasks.task(process=True)
def stops_in_a_child(word: str):
    breakpoint()
    return word


@pytest.fixture(autouse=True)
def stopped_in(monkeypatch):
    """The functions in which the debugger would have stopped."""
    names = []
    monkeypatch.delenv("PYTHONBREAKPOINT", raising=False)
    monkeypatch.setattr(sys, "breakpointhook", sys.__breakpointhook__)
    monkeypatch.setattr("pdb.set_trace", lambda: names.append(sys._getframe(1).f_code.co_name))
    return names


def test_a_worker_points_to_towline_run(client, stopped_in):
    jobs = client.enqueue_many(task.bind("a") for task in (stops, stops_async, stops_in_a_child))
    towline.Worker(client, tasks).run(burst=True)
    for job in jobs:
        assert f"use `towline run MODULE {job.id}`" in client.get(job).error.message
    assert not stopped_in


def test_it_works_as_usual_beside_a_worker_in_a_sandbox_and_with_another_debugger(client, stopped_in, monkeypatch):
    def view():
        breakpoint()

    with towline.Worker(client, towline.Registry()), Sandbox(tasks) as box:
        view()
        box.client.enqueue(stops.bind("a"))
        box.drain()
    monkeypatch.setenv("PYTHONBREAKPOINT", "pdb.set_trace")
    job = client.enqueue(stops_async.bind("a"))
    with towline.Worker(client, tasks):
        client.wait(job, timeout=30)
    assert stopped_in == ["view", "stops", "stops_async"]
