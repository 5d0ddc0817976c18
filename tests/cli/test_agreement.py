"""Two ways to one rule give one answer: the commands, the web application, the client and the worker."""

import asyncio
import inspect
import math
from pathlib import Path

import httpx
import pytest

import towline
from tests.cli.app import add, echo, kill, tasks
from tests.cli.conftest import Cli
from towline.web import create_app

APP = "tests.cli.app"
others = towline.Registry()


@others.task
def other(): ...


def visit(client):
    return httpx.AsyncClient(
        transport=httpx.ASGITransport(create_app(client, unprotected=True)), base_url="http://localhost"
    )


async def test_a_task_and_its_queue_must_meet_in_one_worker(client):
    cli, job = Cli(client), client.enqueue(add.bind(1), queue="mail")
    async with towline.Worker(client, tasks, queues=["default"]), towline.Worker(client, others, queues=["mail"]):
        why = "No live worker that knows add serves the queue mail"
        assert cli.json("show", job.id)["why"] == f"{why}."
        assert "nobody serves the queue mail" in cli("check", APP, status=1).stdout
        assert "serves the queue mail, with 1 job pending." in (await visit(client).get("/")).text
        assert "no worker" in (await visit(client).get("/queues")).text.partition("By task")[2]


@pytest.mark.parametrize(
    ("call", "status"),
    [
        (add.bind(1).after(towline.call("removed")), 1),
        (add.bind(1).after(add.bind(2).otherwise(towline.call("removed"))), 1),
        (towline.call("review", delay=math.inf), 0),
        (towline.call("review", delay=math.inf).after(towline.call("removed")), 1),
    ],
)
def test_check_judges_a_fallback_as_it_would_a_current_step(cli, box, call, status):
    box.client.enqueue(call)
    cli("check", APP, status=status)
    cli("cancel", "--all")
    box.client.enqueue(add.bind(0).otherwise(call))
    cli("check", APP, status=status)


@pytest.mark.parametrize("kind", ["Client", "AsyncClient"])
def test_check_reads_the_store_of_the_worker_that_is_named(cli, bare, kind):
    Path(f"own_{kind}.py").write_text(
        f"import towline\nfrom {APP} import tasks\nworker = towline.Worker(towline.{kind}('sqlite:///own.db'), tasks)"
    )
    bare("enqueue", "only_in_own", "--url", "sqlite:///own.db")
    bare("migrate", "--url", "sqlite:///other.db")
    env = {"TOWLINE_URL": "sqlite:///other.db"}
    for run in (cli, bare):
        assert "only_in_own" in run("check", f"own_{kind}:worker", env=env, status=1).stdout
    bare("check", f"own_{kind}:worker", "--url", "sqlite:///other.db")


async def test_a_cascade_passes_through_a_job_that_has_finished(cli, box):
    def abandoned():
        job = box.client.enqueue(echo.bind(0).after(add.bind(1), add.bind(2)))
        box.client.cancel(job)
        return job.id

    assert box.client.cancel(abandoned(), cascade=True) == 2
    found = cli.json("cancel", abandoned(), "--cascade")
    assert (found["matched"], found["changed"]) == (2, 2)
    assert (await visit(box.client).post(f"/api/jobs/{abandoned()}/cancel?cascade=true")).status_code == 200
    assert box.client.stats()["cancelled"] == 9


def test_a_dry_run_is_refused_when_the_deletion_would_be(cli, box):
    box.client.enqueue(echo.bind(0).after(add.bind(1)))
    assert cli.error("delete", "--task", "add", "--state", "pending", "--dry-run") == cli.error(
        "delete", "--task", "add", "--state", "pending"
    )


async def test_a_spread_is_even_and_oldest_first_from_the_dashboard_too(box, monkeypatch):
    monkeypatch.setattr("towline._ops.control.PIECE", 3)
    ids = await asyncio.to_thread(kill, box, 8)
    form = {"state": "dead", "task": "fail", "error_type": "ValueError", "newest": ids[-1], "spread": 80}
    await visit(box.client).post("/failures/retry", data=form)
    assert [(box.client.get(job).run_at - box.now).total_seconds() for job in ids] == [*range(0, 80, 10)]


async def test_the_commands_and_the_api_give_the_same_json(cli, box):
    job = box.client.enqueue(add.bind(1), key="k", meta={"a": "é"}).id
    box.client.complete(job, {"sum": 2})
    shown, http = cli.json("show", job), visit(box.client)
    assert shown.pop("history") == (await http.get(f"/api/jobs/{job}/history")).json()["events"]
    assert shown.pop("report") == (await http.get(f"/api/jobs/{job}/report")).json()
    assert shown.pop("logs") == (await http.get(f"/api/jobs/{job}/logs")).json()["logs"]
    assert shown.pop("function") == (await http.get(f"/api/jobs/{job}/function")).json()
    assert shown == (await http.get(f"/api/jobs/{job}")).json() | {"why": shown["why"], "blockers": []}
    assert shown["created_at"] == f"{box.now:%Y-%m-%dT%H:%M:%S.%f}Z"


async def test_a_file_and_the_api_take_the_same_record(cli, box):
    record = '{"task": "review", "delay": "forever"}'
    cli("enqueue", "--file", "-", input=record)
    await visit(box.client).post("/api/jobs", content=record)
    assert [job.run_at for job in box.client.jobs()] == [None, None]


def test_the_defaults_shown_are_the_library_s(bare):
    found = bare.json("config")
    for section, kind in (("store", towline.Client), ("worker", towline.Worker)):
        parameters = inspect.signature(kind).parameters
        shown = {key: each["value"] for key, each in found[section].items() if key in parameters}
        assert len(shown) >= 3 and shown == {key: parameters[key].default for key in shown}


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        ("postgresql://db:5432/shop?application_name=a@b", "postgresql://db:5432/shop?application_name=a@b"),
        ("postgresql://me:a@b@db/shop?sslpassword=c", "postgresql://me:***@db/shop?sslpassword=***"),
        ("mysql://db/shop?pass=c", "mysql://db/shop?pass=***"),
    ],
)
def test_config_and_errors_hide_the_same_parts_of_a_url(bare, url, shown):
    from towline._db.address import parse

    assert bare.json("config", "--url", url)["store"]["url"]["value"] == str(parse(url)) == shown
