"""An exception steers its job in the same way from inside an `ExceptionGroup`."""

import asyncio

import pytest

from towline import Aborted, Cancel, Fatal, Registry, Reschedule, Retry
from towline.testing import Sandbox


def run(handler):
    tasks = Registry(retry=Retry(give_up_on=(LookupError,)))
    task = tasks.task(handler, name="job")
    with Sandbox(tasks) as box:
        job = box.client.enqueue(task.bind())
        box.drain(raise_errors=False)
        return box.client.get(job)


@pytest.mark.parametrize(
    ("members", "state"),
    [
        ([OSError()], "retrying"),
        ([OSError(), Fatal("no")], "dead"),
        ([OSError(), ExceptionGroup("inner", [KeyError()])], "dead"),
        ([Fatal("no"), Cancel("sold out")], "cancelled"),
        ([Reschedule(60), ExceptionGroup("inner", [Reschedule(90)])], "scheduled"),
        ([Reschedule(60), OSError()], "retrying"),
        ([Reschedule(60), Fatal("no")], "dead"),
    ],
    ids=repr,
)
def test_cancel_wins_and_any_error_outranks_reschedule(members, state):
    def handler():
        raise ExceptionGroup("several", members)

    assert run(handler).state == state


@pytest.mark.parametrize(
    "error", [Fatal("no"), Cancel("no"), Reschedule(60), KeyError(), Aborted("cancelled")], ids=repr
)
def test_a_task_group_changes_nothing(error):
    async def alone():
        raise error

    async def grouped():
        async with asyncio.TaskGroup() as group:
            group.create_task(asyncio.Event().wait())
            group.create_task(alone())

    expected, found = run(alone), run(grouped)
    assert (found.state, found.attempt) == (expected.state, expected.attempt)
    if isinstance(error, Cancel | Aborted):
        assert str(found.error) == str(expected.error)
