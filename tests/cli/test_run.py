"""`towline run`."""

import re
import subprocess
import sys
from datetime import UTC, datetime

import pytest

import towline
from tests.cli import debugged
from tests.release.stored import dumps
from tests.support.processes import ROOT
from tests.support.steps import Gate, Ledger, on_sql
from tests.support.stores import family, query
from tests.worker import test_breakpoints as stopping

APP = "tests.cli.debugged"
one_store = pytest.mark.stores("sqlite")


@pytest.fixture
def run(bare, client, url, monkeypatch):
    monkeypatch.setenv("TOWLINE_URL", url)
    monkeypatch.delenv("PYTHONBREAKPOINT", raising=False)
    monkeypatch.setattr(debugged, "seen", [])
    return lambda job, *flags, **options: bare("run", APP, job.id, *flags, **options)


def work(client):
    towline.Worker(client, debugged.tasks).run(burst=True)


def everything(url):
    """All that the store holds."""
    if family(url) == "redis":
        return dumps.redis_dump(url)
    return {table: sorted(map(repr, query(url, f"SELECT * FROM {table}"))) for table in dumps.tables(url)}


@pytest.mark.parametrize("task", [debugged.busy, debugged.busy_async], ids=["def", "async"])
def test_a_step_that_writes_continues_and_enqueues_leaves_nothing(run, client, url, task):
    ledger = Ledger(url) if (sql := family(url) != "redis") else None
    job = client.enqueue(task.bind(client.enqueue(debugged.double.bind(0), delay=3600).id, sql))
    before = everything(url)
    said = run(job).stderr
    assert everything(url) == before
    assert not ledger or ledger.entries() == []
    assert "Other effects, such as files and requests, are real" in said
    assert "It would continue with <Call double(n=5) blockers=2>, after enqueueing 1 job (1 double)" in said
    assert f"It would have enqueued {3 if task is debugged.busy else 2} jobs" in said
    assert f"It would have made {3 if task is debugged.busy else 2} other changes" in said


def test_a_worker_that_runs_the_same_job_is_not_disturbed(run, client, url, monkeypatch):
    ledger, gate = Ledger(url) if (sql := family(url) != "redis") else None, Gate()
    monkeypatch.setattr(debugged, "in_worker", [gate.stop_here])
    job = client.enqueue(debugged.busy.bind(client.enqueue(debugged.double.bind(0), delay=3600).id, sql))
    with towline.Worker(client, debugged.tasks, id="real"):
        try:
            gate.reached()
            before = client.get(job)
            assert "The worker real is running it too" in run(job).stderr
            assert client.get(job) == before
        finally:
            gate.open()
        assert client.wait(job.id, timeout=30) == 10
    assert [event.name.removeprefix("job.") for event in client.history(job)] == [
        *("enqueued", "started", "continued", "unblocked", "started", "completed")
    ]
    assert sorted(each.args["n"] for each in client.jobs()) == [0, 1, 2, 4, 5, 6]
    assert not ledger or ledger.entries() == [1, 2]


@one_store
def test_it_has_the_real_tick_blockers_and_resources(run, client):
    client.schedule("daily", debugged.look.bind("a").after(debugged.double.bind(4)), cron="@yearly")
    job = client.run_schedule("daily", tick=datetime(2020, 1, 17, tzinfo=UTC))
    early = run(job)
    assert early.stdout == '["a", 17, [], "hello", 1]\n'
    assert "It still waits for 1 job" in early.stderr and "Progress: 1 of 2 done: half" in early.stderr
    assert debugged.seen == ["closed"]
    work(client)
    assert run(job, "--new-args", '{"label": "b"}').stdout == '["b", 17, [8], "hello", 1]\n'
    assert client.get(job).args == {"label": "a"}


@on_sql
def test_it_has_the_real_checkpoints_and_saves_none(run, client, url):
    ledger = Ledger(url)
    job, longer = client.enqueue_many([debugged.durable.bind("?"), debugged.durable.bind("more")])
    assert "It would park at run 'double'" in run(job).stderr
    assert ledger.entries() == []
    work(client)
    assert "It would park at receive 'answer'" in run(job).stderr
    for each in job, longer:
        client.send(each, debugged.answer, "yes")
    before = everything(url)
    debugged.seen.clear()
    assert run(job).stdout == '[1, 20, "yes", 2]\n'
    assert debugged.seen == [2, "closed"]
    assert "It would park at run 'double' #2" in run(longer).stderr
    assert (everything(url), ledger.entries()) == (before, [1, 1])


@one_store
def test_it_says_how_the_step_ended(run, bare, client):
    error, cancel, later = client.enqueue_many(map(debugged.ends.bind, ["error", "cancel", "later"]))
    failed = run(error, status=1).stderr
    assert "Traceback" in failed and "It failed (ValueError: " in failed and "\x1b" not in failed
    assert "It would be cancelled (Cancel: no)" in run(cancel).stderr
    assert "It would run again in 60 s" in run(later, "--pdb").stderr
    assert "how" in run(error, "--new-args", "{}", status=1).stderr
    assert "Did you mean 'double'?" in bare.error("run", APP, client.enqueue(towline.call("duble")).id)
    assert "no job 99" in bare.error("run", APP, 99)


@one_store
def test_breakpoint_and_pdb(run, client):
    def debug(module, call, typed, *flags):
        """In a process of its own, since both pytest and click's runner redirect the debugger."""
        command = sys.executable, "-m", "towline", "run", module, str(client.enqueue(call).id), *flags
        ended = subprocess.run(command, input=typed, capture_output=True, text=True, cwd=ROOT, timeout=60)
        assert "The job is as it was" in ended.stderr
        return ended.returncode, re.findall(r"\(Pdb\) (.+)", ended.stdout)

    child, coroutine = stopping.stops_in_a_child.bind("abc"), stopping.stops_async.bind("abc")
    assert debug(stopping.__name__, child, "word.upper()\ncontinue\n") == (0, ["'ABC'", '"abc"'])
    assert debug(stopping.__name__, coroutine, "word.upper()\ncontinue\n") == (0, ["'ABC'", '"abc"'])
    assert debug(APP, debugged.ends.bind("error"), "p secret\ncontinue\n", "--pdb") == (1, ["42"])


@one_store
def test_a_member_of_a_batch_runs_alone(run, client, url):
    ledger = Ledger(url)
    good, bad = client.enqueue_many([debugged.record.bind(3), debugged.record.bind(0)])
    before = everything(url)
    assert run(good).stdout == "-3\n"
    assert "It failed (ValueError: zero)" in run(bad, status=1).stderr
    assert (everything(url), ledger.entries()) == (before, [])
