"""Finding a job by what `towline jobs` printed of it, and what it says when nothing matches."""

import re

import pytest

import towline
from tests.cli.app import add, echo, fail


@pytest.mark.parametrize(
    "call",
    [
        echo.bind({"day": "2027-03-22", "files": [1, 2]}),
        echo.bind('Zoë said "no"\tto C:\\data'),
        echo.bind(["a long list"] * 20),
        fail.bind("row 7: no such column"),
    ],
)
def test_what_it_prints_can_be_searched_for(cli, box, call):
    job = box.client.enqueue(call)
    box.drain(raise_errors=False)
    box.client.enqueue(add.bind(1))
    details = re.search(r"ago +(.*)", cli("jobs", "--task", call.task).stdout)[1].strip()
    for text in (details, *details.split("; ")):
        assert [each["id"] for each in cli.json("jobs", "--search", text)] == [job.id], text


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("jobs --task ecoh", "No job or worker has the task 'ecoh'. Did you mean 'echo'?"),
        ("jobs --json --origin parse", "Did you mean 'nightly_pipeline.parse'?"),
        ("retry --task fial", "Did you mean 'fail'?"),
        ("jobs --queue defualt", "No job is in the queue 'defualt'. Did you mean 'default'?"),
        ("jobs --contains value=1", "use --search"),
    ],
)
def test_a_slip_gets_a_hint(cli, box, arguments, expected):
    box.client.enqueue_many([echo.bind(1), towline.call("nightly_pipeline.parse")])
    box.drain()
    assert expected in cli(*arguments.split()).stderr


def test_a_right_name_gets_none(cli, box):
    box.client.enqueue(echo.bind(1))
    box.drain()
    assert cli("jobs", "--task", "add").stderr == cli("jobs", "--queue", "default", "--state", "dead").stderr == ""
