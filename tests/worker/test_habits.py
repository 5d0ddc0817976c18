"""What people bring from other queues is met with Towline's way."""

import logging

import pytest

import towline

tasks = towline.Registry()


@tasks.task
def greet() -> None:
    pass


@pytest.mark.parametrize(
    ("owner", "name", "ending"),
    [
        (greet, "delay", "'delay'; use client.enqueue(task.bind(...))"),
        (greet, "s", "'s'; use task.bind(...)"),
        (greet, "other", "'Task' object has no attribute 'other'"),
        (towline.JobRef(1), "get", "'get'; use client.wait(job)"),
    ],
)
def test_another_queues_method_names_ours(owner, name, ending):
    with pytest.raises(AttributeError) as caught:
        getattr(owner, name)
    assert str(caught.value).endswith(ending)


def test_a_burst_names_the_tasks_that_it_did_not_know(client, caplog):
    client.enqueue_many([towline.call("jobs.greet"), towline.call("far", queue="other"), greet.bind()])
    with caplog.at_level(logging.INFO, "towline"):
        towline.Worker(client, tasks, queues=["default"]).run(burst=True)
    assert [message for message in caplog.messages if "pending" in message] == [
        "jobs of the task 'jobs.greet' are pending, but this worker does not know it. Did you mean 'greet'?"
    ]
