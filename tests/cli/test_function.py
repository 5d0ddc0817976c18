"""`send`, and what `show` and `check` say of a durable function."""

import pytest

from tests.cli import function_app as app
from towline.testing import Sandbox


@pytest.fixture
def box():
    with Sandbox(app.tasks) as box:
        box.client.enqueue(app.checkout.bind(7))
        box.drain()
        yield box


def to_the_approval(box):
    box.advance(60)
    box.drain()


def test_show_follows_a_function_from_wait_to_wait(cli, box):
    shown = cli.json("show", 1)
    assert shown["why"] == "It is parked at ctx.gather, and waits for 1 child job: 3 (quote, scheduled)."
    assert ([job["id"] for job in shown["function"]["children"]], shown["blockers"]) == ([3, 2], [])
    to_the_approval(box)
    assert "so this one is kept until it asks for other" in cli("send", 1, "other", '"kept"').stderr
    cli("send", 1, "cli approval", '"perhaps"')
    box.drain()

    found = cli.json("show", 1)["function"]
    assert found["waiting_for"] == {
        "kind": "receive",
        "name": "cli approval",
        "topic": "cli approval",
        "until": None,
        "children": 0,
    }
    assert [(each["kind"], each["state"], each["value"], each["children"]) for each in found["checkpoints"]] == [
        ("once", "done", {"hold": 7}, []),
        ("gather", "done", None, [2, 3]),
        ("receive", "waiting", None, []),
    ]
    text = " ".join(cli("show", 1).stdout.split())
    assert "\x1b" not in text
    for part in ("waits for a message on cli approval.", "jobs 2, 3", 'other "kept"', "set aside", "Expected `bool`"):
        assert part in text


def test_jobs_says_what_a_function_waits_for(cli, box):
    assert "waits for 1 child job" in cli("jobs", "--task", "checkout").stdout
    to_the_approval(box)
    assert "waits for a message on cli approval" in cli("jobs", "--task", "checkout").stdout


def test_show_drops_a_failure_that_a_function_has_got_past(cli, box):
    box.crash(1)
    to_the_approval(box)
    assert "job.reaped" in [event["name"] for event in cli.json("show", 1)["history"]]
    assert "\nError " not in cli("show", 1).stdout and "WorkerLost" not in cli("jobs").stdout


def test_send(cli, box):
    to_the_approval(box)
    assert cli("send", 1, "cli approval", "true", "--key", "k").stdout == "Sent to job 1.\n"
    box.drain()
    assert box.client.wait(1) is True
    assert cli.json("send", 1, "cli approval", "true", "--key", "k") == {"stored": False}
    assert "already completed" in cli.error("send", 1, "cli approval", "true")
    assert "no job 99" in cli.error("send", 99, "cli approval", "true")
    assert "cannot be None" in cli.error("send", 1, "cli approval", "null")


def problems(cli):
    return [(each["kind"], each["message"]) for each in cli.json("check", app.__name__, status=1)["problems"]]


@pytest.mark.parametrize("read", [False, True], ids=["still in the child", "copied"])
def test_check_finds_a_childs_output_that_no_longer_fits(cli, box, monkeypatch, read):
    if read:
        to_the_approval(box)
    assert cli.json("check", app.__name__)["ok"]
    monkeypatch.setattr(app.quote, "_returns", str)
    monkeypatch.delitem(vars(app.quote), "_output_decoder")
    [(kind, message)] = problems(cli)
    assert kind == "bad_checkpoint" and message.startswith("in gather 'quote', job 2 has completed, but")


def test_check_examines_a_job_that_waits_for_a_message_for_ever(cli, box, monkeypatch):
    def reserve(order: int) -> list[str]: ...

    to_the_approval(box)
    monkeypatch.setattr(app, "reserve", reserve)
    [(kind, message)] = problems(cli)
    assert kind == "bad_checkpoint" and "does not fit its type, list[str]" in message
    monkeypatch.undo()
    monkeypatch.setattr(app.checkout, "_name", "renamed")
    assert problems(cli)[0][0] == "unknown_task"


def test_check_finds_an_unread_message_that_would_be_set_aside(cli, box):
    cli("send", 1, "cli approval", "7")
    cli("send", 1, "nobody's topic", "7")
    assert [kind for kind, _ in problems(cli)] == ["bad_message"]
