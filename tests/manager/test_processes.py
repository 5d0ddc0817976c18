"""Tasks with process=True."""

import logging
import os
import sys
import textwrap

import pytest

import towline
from tests.manager import jobs
from tests.manager.gates import JOBS, alive
from tests.support import workers
from tests.support.processes import Process
from tests.support.waiting import until
from towline.testing import Sandbox

one_store = pytest.mark.stores("sqlite")


@one_store
def test_one_child_serves_many_jobs_with_the_whole_context(client, gates, caplog):
    caplog.set_level(logging.INFO)
    events = []
    with towline.Worker(client, jobs.tasks, concurrency=1, listeners=[events.append]):
        refs = client.enqueue_many([jobs.facts.bind(), jobs.async_facts.bind(), jobs.facts.bind()])
        outputs = [client.wait(ref, timeout=30) for ref in refs]
    child = outputs[0][0]
    assert child != os.getpid()
    assert outputs == [[child, child, child, ref.id] for ref in refs]
    assert gates.pids("opened") == [os.getpid(), child]
    assert gates.pids("closed") == [child, os.getpid()]
    assert not alive(child)
    assert [each.name for each in events if each.job_id == refs[0].id] == ["job.started", "job.completed"]
    record = next(each for each in caplog.records if each.name == "shop")
    assert (record.getMessage(), record.order, record.process) == ("hello from a child", 7, child)
    assert (record.job_id, record.task) == (refs[0].id, "facts")


def test_a_childs_transaction_commits_with_its_step_or_not_at_all(client, gates, store):
    if store == "redis":
        pytest.skip("its transactions are for plain enqueues only")
    events = []
    with towline.Worker(client, jobs.tasks, concurrency=1, listeners=[events.append]):
        bad, good = client.enqueue_many([jobs.transact.bind(True), jobs.transact.bind(False)])
        assert client.wait(good, timeout=30) == os.getpid()
    assert [job.args for job in client.jobs(task="receipt")] == [{"fail": False}]
    error = client.get(bad).error
    assert (error.type, error.message) == ("Unpicklable", "code 7")
    assert "in transact" in error.traceback
    names = [each.name for each in events if each.job_id == good.id]
    assert "job.continued" in names and "job.aborted" not in names


@one_store
def test_a_childs_client_has_the_workers_meta_and_listeners(url, gates):
    events = []
    with towline.Client(url, meta=jobs.request_id, listeners=[events.append]) as client, towline.Client(url) as plain:
        with towline.Worker(client, jobs.tasks, concurrency=1):
            later = plain.enqueue(jobs.postpone.bind())
            made = plain.wait(plain.enqueue(jobs.fan_out.bind(), meta={"trace": "1"}), timeout=30)
        assert plain.get(made).meta == {"trace": "1", "from": "the client"}
        assert plain.get(later).state == "scheduled"
    assert [(each.name, each.job_id) for each in events] == [("job.enqueued", made)]


@one_store
def test_a_child_reports_progress_and_sees_the_drain(client, gates):
    with towline.Worker(client, jobs.tasks):
        job = client.enqueue(jobs.until_draining.bind())
        assert until(lambda: client.get(job).progress) == towline.Progress(1, 2, "half way")
    assert client.get(job).output == "saved"


@one_store
def test_a_timeout_or_a_cancel_kills_just_that_child(client, gates, start_worker):
    start_worker(JOBS)
    calls = [jobs.held_apart.bind("a"), jobs.overrun.bind(), jobs.until_aborted.bind()]
    neighbour, overrun, cancelled = client.enqueue_many(calls)
    (spared,), (told,), killed = gates.pids("a.started"), gates.pids("waiting"), gates.pids("overrun", 2)
    client.cancel(cancelled)
    until(lambda: not any(map(alive, [told, *killed])))
    with pytest.raises(towline.JobFailed, match="TimeoutError"):
        client.wait(overrun, timeout=30)
    gates.open("a")
    assert client.wait(neighbour, timeout=30) == spared


@one_store
def test_an_aborted_child_is_told_why_before_it_is_killed(client, gates):
    with workers.with_timings(towline.Worker(client, jobs.tasks), child_abort_grace=60):  # however slow the machine
        job = client.enqueue(jobs.until_aborted.bind())
        (child,) = gates.pids("waiting")
        client.cancel(job)
        until(lambda: not alive(child))
    assert gates.notes("reason") == ["cancelled"]


@one_store
def test_children_are_bounded_whatever_the_concurrency(client, gates):
    refs = client.enqueue_many([jobs.facts.bind() for _ in range(12)])
    workers.with_children(towline.Worker(client, jobs.tasks, concurrency=8), 2).run(burst=True)
    done = [client.get(ref) for ref in refs]
    assert len({job.output[0] for job in done}) == 2
    assert {job.attempt for job in done} == {1}


@one_store
def test_a_factorys_tasks_take_the_workers_own_defaults(client):
    retry = towline.Retry(give_up_on=(jobs.Unpicklable,))
    whose, refused = client.enqueue_many([towline.call("made.whose", {}), towline.call("made.refuse", {})])
    towline.Worker(client, jobs.made, concurrency=1, process=True, retry=retry).run(burst=True)
    assert client.get(whose).output not in (None, os.getpid())
    assert (client.get(refused).state, client.get(refused).attempt) == ("dead", 1)


@one_store
def test_a_task_that_no_child_could_find_is_a_start_up_error(client, monkeypatch):
    class Impostor:  # as cffi leaves among the modules
        __slots__ = ()
        __class__ = type(os)

    monkeypatch.setitem(sys.modules, "impostor", Impostor())
    with pytest.raises(towline.ConfigError, match=r"made\.whose has process=True, but a child process cannot find it"):
        towline.Worker(client, jobs.make_registry(), process=True).run(burst=True)


@one_store
def test_whatever_keeps_a_child_from_starting_fails_that_job_alone(client, gates, monkeypatch):
    doomed, neighbour = client.enqueue_many([jobs.facts.bind(), jobs.pid.bind()])
    monkeypatch.setattr(sys, "executable", "\0")  # no command line can hold this
    towline.Worker(client, jobs.tasks).run(burst=True)
    assert (client.get(doomed).error.type, client.get(neighbour).state) == ("ValueError", "completed")


SCRIPT = """
import os, towline
tasks, client = towline.Registry(), towline.Client()

def work():
    return os.getpid()

def main():
    job = client.enqueue(towline.call("work", {{}}))
    towline.Worker(client, tasks).run(burst=True)
    print("apart:", client.get(job).output not in (None, os.getpid()))

{ending}
"""
DEFINE = "tasks.task(process=True)(work)"


@one_store
@pytest.mark.parametrize(
    ("ending", "expected"),
    [
        (f'{DEFINE}\nif __name__ == "__main__":\n    main()', "apart: True"),
        (f"{DEFINE}\nmain()", "a child process cannot find it"),
        (f'if __name__ == "__main__":\n    {DEFINE}\n    main()', "a child process cannot find it"),
    ],
    ids=["guarded", "unguarded", "defined under the guard"],
)
def test_tasks_in_the_main_script(client, url, tmp_path, ending, expected):
    (tmp_path / "app.py").write_text(textwrap.dedent(SCRIPT.format(ending=ending)))
    with Process("app.py", url=url, cwd=tmp_path) as script:
        script.wait()
        assert expected in script.output
    assert len(list(client.jobs())) == 1  # no child did the script's work again


def test_a_sandbox_runs_them_in_place(gates):
    with Sandbox(jobs.tasks) as box:
        job = box.client.enqueue(jobs.facts.bind())
        box.drain()
        assert box.client.get(job).output[0] == os.getpid()
