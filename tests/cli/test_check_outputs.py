"""A deploy that changes a task's output while other jobs wait to read old ones."""

import sys
from dataclasses import dataclass
from types import ModuleType

import pytest

import towline
from tests.cli.conftest import Cli
from towline.testing import Sandbox


@dataclass
class Before:
    rows: int


@dataclass
class Required(Before):
    skipped: int


@dataclass
class Defaulted(Before):
    skipped: int = 0


def release(kind):
    tasks = towline.Registry(retry=towline.Retry(max_attempts=1))

    def parse(pages):
        if pages < 0:
            raise ValueError(pages)
        return towline.call("parse", {"pages": pages - 1}) if pages else kind(1)

    parse.__annotations__["return"] = kind | towline.Call[kind]
    parse = tasks.task(name="parse")(parse)

    @tasks.task(name="give_up")
    def give_up() -> str:
        return "nothing"

    @tasks.task(name="total")
    def total(ctx: towline.Context) -> int:
        return sum(each.rows for each in ctx.outputs(parse))

    return tasks


@pytest.fixture
def check(monkeypatch):
    def check(client, kind, status):
        module = ModuleType("pipeline")
        module.tasks = release(kind)
        monkeypatch.setitem(sys.modules, "pipeline", module)
        return Cli(client).json("check", "pipeline", status=status)["problems"]

    return check


def parse(pages=0):
    return towline.call("parse", {"pages": pages})


def test_check_and_the_fan_in_both_name_the_blocker(client, check):
    blockers = client.enqueue_many([parse()] * 3)
    fan_ins = client.enqueue_many([towline.call("total").after(*blockers)] * 2)
    for job in blockers:
        client.complete(job, {"rows": 1})
    assert check(client, Before, 0) == check(client, Defaulted, 0) == []

    [problem] = check(client, Required, 1)
    assert (problem["kind"], problem["task"], problem["jobs"]) == ("bad_output", "total", 2)
    why = "has completed, but the output does not fit the return annotation of parse"
    assert f"job {blockers[0].id}, {why}" in problem["message"] and "skipped" in problem["message"]

    towline.Worker(client, release(Required)).run(burst=True)
    assert f"job {blockers[0].id} {why}" in client.get(fan_ins[0]).error.message


def test_a_chain_counts_on_any_page_and_a_fallback_does_not(check):
    with Sandbox(release(Before)) as box:
        fell_back = parse(-1).otherwise(towline.call("give_up"))
        box.client.enqueue(towline.call("total").after(fell_back), delay=60)
        job = box.client.enqueue(towline.call("total").after(*[towline.call("give_up")] * 205, parse(2)), delay=60)
        box.drain(raise_errors=False)
        assert check(box.client, Before, 0) == []
        assert [each["examples"] for each in check(box.client, Required, 1)] == [[job.id]]
