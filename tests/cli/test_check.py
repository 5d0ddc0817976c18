import math

import towline
from tests.cli.app import add, tasks

APP = "tests.cli.app"


def test_jobs_that_can_run(cli, box):
    box.client.enqueue(towline.call("plus", {"a": 1}))
    box.client.enqueue(towline.call("approval"), delay=math.inf)
    box.client.cancel(box.client.enqueue(towline.call("gone")))
    assert cli.json("check", APP) == {"ok": True, "checked": 2, "problems": []}


def test_each_kind_of_problem_across_pages(cli, box):
    box.client.enqueue_many([towline.call("ad")] * 207)
    box.client.enqueue(towline.call("add", {"a": "one"}), delay=60)
    box.client.enqueue(add.bind(1).otherwise(add.bind(2)).otherwise(towline.call("refund")))
    box.client.enqueue(add.bind(1), queue="lost")
    found = cli.json("check", APP, "--queue", "default", status=1)
    assert found["checked"] == 210
    assert [(each["kind"], each["task"], each["fallback"], each["jobs"]) for each in found["problems"]] == [
        ("unknown_task", "ad", False, 207),
        ("bad_arguments", "add", False, 1),
        ("unserved_queue", "add", False, 1),
        ("unknown_task", "refund", True, 1),
    ]
    assert "Did you mean 'add'?" in cli("check", APP, status=1).stdout


def test_the_live_workers_say_which_queues_are_served(cli, box):
    box.client.enqueue(add.bind(1), queue="lost")
    with towline.Worker(box.client, tasks, queues=["default"]):
        assert "nobody serves the queue lost" in cli("check", APP, status=1).stdout
    assert "there is no module nowhere" in cli.error("check", "nowhere")
