import math
import sys

import pytest

import towline
from tests.cli.app import add, echo, fail, kill, tasks
from tests.cli.conftest import Cli
from towline._ops import validation
from towline.testing import Sandbox


@pytest.fixture(autouse=True)
def small_batches(monkeypatch):
    monkeypatch.setattr("towline._ops.control.PIECE", 3)


@pytest.mark.parametrize("verb", ["retry", "cancel", "delete"])
@pytest.mark.parametrize("flags", [[], ["--limit", 5], ["--contains", ""], ["--task", ""], [1, "--task", "add"]])
def test_never_everything_by_accident(cli, verb, flags):
    cli(verb, *flags, status=2)


def test_a_step_can_be_named(cli, box):
    moved, still = box.client.enqueue_many([add.bind(1).using(delay=math.inf)] * 2)
    box.client.complete(moved, add.bind(2).using(delay=math.inf), expect=add)
    assert "not at step 1" in cli.error("complete", moved.id, 3, "--step", 1)
    assert "at step 2 (add)" in cli("cancel", moved.id, still.id, "--step", 1).stderr
    assert cli.json("delete", "--state", "scheduled,cancelled", "--step", 1)["ids"] == [still.id]


def test_an_output_of_the_wrong_type(cli, box):
    job = box.client.enqueue(add.bind(1), delay=math.inf)
    box.drain()
    assert 'the output must be int, not "3"' in cli.error("complete", job.id, '"3"', "--check")
    assert "Warning: the output must be int" in cli("complete", job.id, '"3"').stderr
    assert box.client.get(job).output == "3"


def test_only_an_explicit_check_needs_jsonschema(cli, box, monkeypatch):
    job = box.client.enqueue(add.bind(1), delay=math.inf)
    box.drain()
    monkeypatch.setitem(sys.modules, "jsonschema", None)
    validation._validator.cache_clear()
    assert "jsonschema is needed" in cli.error("complete", job.id, 3, "--check")
    assert cli("complete", job.id, 3).stderr == ""
    assert box.client.get(job).output == 3


@pytest.mark.parametrize("verb", ["retry", "cancel", "delete"])
def test_a_dry_run_changes_nothing(cli, box, verb):
    kill(box)
    box.client.enqueue(add.bind(1))
    before = box.enqueued()
    assert f"Would {verb} 1 job." in cli(verb, "--all", "--dry-run").stdout
    assert box.enqueued() == before


def test_a_spread_is_even_across_batches(store, url):
    with Sandbox(tasks, url=None if store == "sqlite" else url) as box:
        cli, ids = Cli(box.client), kill(box, 8)
        assert cli.json("retry", "--error-type", "KeyError")["changed"] == 0
        assert cli.json("retry", "--error-type", "ValueError", "--spread", 80)["changed"] == 8
        assert [(box.client.get(job).run_at - box.now).total_seconds() for job in ids] == [*range(0, 80, 10)]
        assert cli.json("cancel", "--task", "fail")["changed"] == 8
        assert cli.json("delete", "--state", "cancelled")["changed"] == 8


def test_ids(cli, box):
    [dead], done = kill(box), box.client.enqueue(add.bind(1)).id
    box.drain()
    assert "there is no job 99" in cli.error("retry", dead, 99)
    assert box.client.get(dead).state == "dead"
    assert "--state completed" in cli("retry", done, status=1).stderr
    assert cli("retry", dead, done).stdout == "Retried 1 job.\n"
    assert cli("retry", done, "--state", "completed").stdout == "Retried 1 job.\n"
    cli("retry", "--state", "running", status=2)


def test_filters_delete_only_finished_jobs_unless_told(cli, box):
    kill(box)
    waiting = box.client.enqueue(fail.bind())
    cli("delete", "--task", "fail")
    assert [job.id for job in box.enqueued()] == [waiting.id]
    cli("delete", "--task", "fail", "--state", "pending")
    assert box.enqueued() == []


def test_a_job_that_moves_on_meanwhile_is_left_alone(cli, box):
    ids, jobs = kill(box, 2), box.client.jobs

    def find_and_then_retry_one(**filters):
        yield from jobs(**filters)
        box.client.retry(ids[0])

    box.client.jobs = find_and_then_retry_one
    assert cli("delete", "--state", "dead").stdout == "Deleted 1 job. 1 had moved on meanwhile.\n"
    assert [job.id for job in jobs()] == ids[:1]


@pytest.mark.parametrize("verb", ["cancel", "delete"])
def test_cascade(cli, box, verb):
    job = box.client.enqueue(echo.bind(0).after(add.bind(1), add.bind(2).after(add.bind(3))))
    assert cli.json(verb, job.id, "--cascade", "--dry-run")["matched"] == 4
    assert cli.json(verb, job.id, "--cascade")["changed"] == 4


def test_blockers_are_deleted_with_their_dependant_or_not_at_all(cli, box):
    box.client.enqueue_many([add.bind(0)] * 4)
    box.client.enqueue(echo.bind(0).after(*[add.bind(1)] * 4))
    assert "waits on job" in cli.error("delete", "--state", "pending")
    assert cli.json("delete", "--state", "pending,blocked")["changed"] == 9


def test_complete(cli, box):
    job = box.client.enqueue(echo.bind(0), delay=math.inf)
    cli("complete", job.id, "--then", "add", status=2)
    assert "not at fail" in cli.error("complete", job.id, "--expect", "fail")
    assert cli.json("complete", job.id, '{"a": 5}', "--then", "add", "--expect", "echo")["args"] == {"a": 5}
    cli("complete", job.id, "7")
    assert box.client.wait(job.id) == 7
    assert "already completed" in cli.error("complete", job.id)


def test_pause_and_resume(cli, box):
    box.client.enqueue(towline.call("add", queue="mail"))
    cli("pause", "mail")
    assert "mail (paused)" in cli("stats").stdout
    assert "Did you mean 'mail'?" in cli("resume", "mial").stdout
    cli("resume", "mail")
    assert box.client.stats().paused == ()
