"""Code that changes on disk under a running worker or manager. No job may die of the difference."""

import importlib
import os
import shutil
import signal
import sys
import threading

import pytest

import towline
from tests.manager.gates import JOBS, alive
from tests.manager.jobs import held, held_apart
from tests.support import workers
from tests.support.processes import Process
from tests.support.waiting import until
from towline._worker.processes.location import Location

pytestmark = pytest.mark.stores("sqlite")

PIPELINE = """
import os, towline

tasks = towline.Registry(retry=towline.Retry(max_attempts=1, max_crashes=1))

@tasks.task(process=True)
def parse({argument}: int) -> str:
    import formats
    return formats.describe({argument})

@tasks.task
def count({argument}: int) -> str:
    import formats
    return formats.describe({argument})
"""
#: Stands for a dependency, whose source a worker does not keep.
LIBRARY = "import dataclasses\n@dataclasses.dataclass\nclass Page:\n    {field}: int\n"
USES_LIBRARY = """
import towline, models
tasks = towline.Registry(retry=towline.Retry(max_attempts=1))

@tasks.task(process=True)
def parse(pages: list[models.Page]) -> int:
    return len(pages)

@tasks.task
def count() -> None: ...
"""


@pytest.fixture(autouse=True)
def no_bytecode(monkeypatch):
    """Python takes a file for unchanged if it has its old size and was written within the same second."""
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    monkeypatch.setattr(sys, "dont_write_bytecode", True)


@pytest.fixture
def load(monkeypatch):
    def load(*folders):
        for folder in folders:
            monkeypatch.syspath_prepend(folder)
        return importlib.import_module("pipeline").tasks

    yield load
    for name in ("pipeline", "models", "formats"):
        sys.modules.pop(name, None)


def release(folder, argument):
    folder.mkdir(exist_ok=True)
    (folder / "pipeline.py").write_text(PIPELINE.format(argument=argument))
    (folder / "formats.py").write_text(f"def describe(number): return f'{argument} {{number}}'")
    return folder


def with_library(tmp_path):
    (library := tmp_path / "site-packages").mkdir()
    (library / "models.py").write_text(LIBRARY.format(field="number"))
    (tmp_path / "pipeline.py").write_text(USES_LIBRARY)
    return library


def point(link, target):
    (new := link.with_name("new")).symlink_to(target)
    new.replace(link)


def outputs(client, argument, count=1):
    refs = client.enqueue_many(towline.call(task, {argument: 7}) for task in ("parse", "count") for _ in range(count))
    return {client.wait(ref, timeout=60) for ref in refs}


def pids(client):
    return {worker.pid for worker in client.workers()}


@pytest.mark.parametrize("change", ["edited", "broken", "deleted"])
def test_a_new_child_runs_its_workers_code(client, tmp_path, load, change):
    folder = release(tmp_path / "app", "path")
    client.pause("default")
    refs = client.enqueue_many([towline.call("parse", {"path": 7})] * 126)
    with towline.Worker(client, load(folder), concurrency=1):
        release(folder, "file")
        if change == "broken":
            (folder / "pipeline.py").write_text("def (")
        elif change == "deleted":
            shutil.rmtree(folder)
        client.resume("default")
        assert {client.wait(ref, timeout=60) for ref in refs} == {"path 7"}


@pytest.mark.parametrize("change", ["field", "broken"])
def test_a_child_with_other_libraries_takes_no_job(client, tmp_path, load, caplog, change):
    library = with_library(tmp_path)
    with towline.Worker(client, load(tmp_path, library), concurrency=2) as worker:
        (library / "models.py").write_text(LIBRARY.format(field="index") if change == "field" else "import absent")
        refs = client.enqueue_many([towline.call("parse", {"pages": [{"number": 1}]})] * 3)
        why = until(lambda: workers.why_unhealthy(worker))
        assert ("the task parse has other parameters" if change == "field" else "No module named 'absent'") in why
        client.wait(client.enqueue(towline.call("count", {})), timeout=30)
        assert caplog.text.count("cannot run this worker's tasks") == 1

        (library / "models.py").write_text(LIBRARY.format(field="number"))
        assert [client.wait(ref, timeout=60) for ref in refs] == [1, 1, 1]
        assert worker.healthy
    assert {client.get(ref).attempt for ref in refs} == {1}


def test_an_earlier_child_goes_on_serving(client, tmp_path, load, caplog):
    library, call = with_library(tmp_path), towline.call("parse", {"pages": [{"number": 1}]})
    with towline.Worker(client, load(tmp_path, library), concurrency=2) as worker:
        client.wait(client.enqueue(call), timeout=60)
        (library / "models.py").write_text(LIBRARY.format(field="index"))
        assert {client.wait(ref, timeout=60) for ref in client.enqueue_many([call] * 20)} == {1}
        assert "cannot run this worker's tasks" in caplog.text and worker.healthy


@pytest.mark.parametrize("flags", [[], ["--processes", "1"]])
def test_a_burst_fails_if_no_child_can_run_its_jobs(client, start_worker, tmp_path, flags):
    with (release(tmp_path, "path") / "pipeline.py").open("a") as file:
        file.write("os.mkdir('only one process can have this')")
    apart, plain = client.enqueue_many(towline.call(task, {"path": 7}) for task in ("parse", "count"))
    worker = start_worker("pipeline", "--burst", *flags, cwd=tmp_path)
    assert worker.wait(60) == 1
    assert "the burst left jobs pending, because no child process can run" in worker.output
    assert [client.get(job).state for job in (apart, plain)] == ["pending", "completed"]


@pytest.mark.parametrize("deploy", ["in place", "link as directory", "link in path"])
def test_a_manager_runs_the_old_code_until_it_is_told(client, start_worker, tmp_path, deploy):
    old, current = release(tmp_path / "1", "path"), tmp_path / "current"
    point(current, old)
    where = {"cwd": current, "env": {"PWD": current}}
    if deploy == "link in path":
        where = {"cwd": tmp_path, "env": {"PYTHONPATH": os.pathsep.join([str(current), *sys.path])}}
    manager = start_worker("pipeline", "--processes", "1", "--concurrency", "1", **where)
    (first,) = until(lambda: pids(client), 60)

    point(current, release(old if deploy == "in place" else tmp_path / "2", "file"))
    os.kill(first, signal.SIGTERM)
    until(lambda: not alive(first))
    assert outputs(client, "path") == {"path 7"}
    manager.wait_for_log("workers keep the old code until the manager gets SIGHUP")

    (second,) = pids(client) - {first}
    manager.send_signal(signal.SIGHUP)
    until(lambda: not alive(second), 60)
    assert outputs(client, "file") == {"file 7"}
    assert manager.output.count("the code on disk has changed") == 1


SLOW_TO_START = """
from tests.manager import jobs
from tests.support.waiting import until

@tasks.resource
def slow_the_first_time():
    if not jobs.gate("opening").exists():
        jobs.note("opening", os.getpid())
        until(jobs.gate("opened").exists, 60)
    yield {}
"""


@pytest.mark.parametrize(("resource", "runs"), [("1", "path"), ("1 / 0", "file")], ids=["sound", "broken"])
def test_the_code_of_a_worker_that_left_while_starting_is_kept_if_it_works(
    client, gates, start_worker, tmp_path, resource, runs
):
    with ((folder := release(tmp_path / "app", "path")) / "pipeline.py").open("a") as file:
        file.write(SLOW_TO_START.format(resource))
    manager = start_worker("pipeline", "--processes", "1", cwd=folder)
    (first,) = gates.pids("opening")
    release(folder, "file")
    os.kill(first, signal.SIGTERM)
    manager.wait_for_log("was sent SIGTERM")
    gates.open("opened")
    assert outputs(client, runs) == {f"{runs} 7"}


def test_a_lone_worker_keeps_its_code_when_its_release_is_deleted(client, start_worker, tmp_path):
    point(current := tmp_path / "current", old := release(tmp_path / "1", "path"))
    start_worker("pipeline", "--concurrency", "1", cwd=current, env={"PWD": current})
    until(lambda: pids(client), 60)
    point(current, release(tmp_path / "2", "file"))
    shutil.rmtree(old)
    assert outputs(client, "path") == {"path 7"}


def test_an_added_worker_with_other_libraries_takes_no_job(client, start_worker, tmp_path):
    library = with_library(tmp_path)
    path = os.pathsep.join([str(library), *sys.path])
    manager = start_worker("pipeline", "--processes", "1", cwd=tmp_path, env={"PYTHONPATH": path})
    client.wait(client.enqueue(towline.call("count", {})), timeout=60)  # a worker is listed before it has started
    (first,) = pids(client)
    (library / "models.py").write_text(LIBRARY.format(field="index"))
    os.kill(first, signal.SIGTERM)
    until(lambda: not alive(first))
    job = client.enqueue(towline.call("parse", {"pages": [{"number": 1}]}))
    manager.wait_for_log("(the task parse has other parameters or another output), so it takes no job")
    assert [event.name for event in client.history(job)] == ["job.enqueued"]

    client.cancel(job)
    manager.send_signal(signal.SIGHUP)
    assert client.wait(client.enqueue(towline.call("parse", {"pages": [{"index": 1}]})), timeout=60) == 1


@pytest.mark.parametrize("flags", [[], ["--processes", "1"]], ids=["alone", "managed"])
def test_hang_ups_to_every_process_cut_no_job_short(client, gates, start_worker, flags):
    worker = start_worker(JOBS, *flags)
    refs = client.enqueue_many([held.bind("a"), held_apart.bind("a")])
    running = gates.pids("a.started", 2)
    for count in (1, 2):
        for pid in {worker.pid, *running}:
            os.kill(pid, signal.SIGHUP)
        worker.wait_for_log("replacing the workers", count=count) if flags else worker.wait_for_log("stopping")
    worker.wait_for_log("stopping")
    gates.open("a")
    assert {client.wait(ref, timeout=30) for ref in refs} == set(running)


def test_a_hang_up_during_the_import_ends_a_lone_worker_cleanly(client, start_worker, tmp_path):
    source = "import os, signal, towline\nos.kill(os.getpid(), signal.SIGHUP)\ntasks = towline.Registry()"
    (tmp_path / "pipeline.py").write_text(source)
    assert start_worker("pipeline", cwd=tmp_path).wait() == 0


def test_a_hang_up_cannot_kill_a_child_that_is_starting(client, gates):
    signalled, done = set(), threading.Event()
    with towline.Worker(client, importlib.import_module("tests.manager.jobs").tasks) as worker:

        def hang_up():
            while not done.wait(0.002):
                for child in list(workers.engine(worker).slots.processes.children):
                    os.kill(child.process.pid, signal.SIGHUP)
                    signalled.add(child.process.pid)

        gates.open("a")
        (sender := threading.Thread(target=hang_up)).start()
        try:
            output = client.wait(client.enqueue(held_apart.bind("a")), timeout=30)
        finally:
            done.set()
            sender.join()
    assert signalled == {output}


SCRIPT = """
import pathlib, towline
tasks, client = towline.Registry(retry=towline.Retry(max_attempts=1)), towline.Client()

@tasks.task(process=True)
def parse(path: int) -> int:
    return path

if __name__ == "__main__":
    with towline.Worker(client, tasks):
        pathlib.Path(__file__).write_text("raise SystemExit('this is the new script')")
        print("output:", client.wait(client.enqueue(parse.bind(7)), timeout=60))
"""


def test_a_main_script_is_kept_too(client, url, tmp_path):
    (tmp_path / "app.py").write_text(SCRIPT)
    with Process("app.py", url=url, cwd=tmp_path) as script:
        assert script.wait(90) == 0 and "output: 7" in script.output


def test_a_reload_follows_the_link_to_another_virtual_environment(tmp_path, monkeypatch):
    for name in "12":
        for folder in ("app", "venv/bin", "venv/lib"):
            (tmp_path / name / folder).mkdir(parents=True)
        (tmp_path / name / "venv/bin/python").symlink_to(sys.executable)

    def inside(name):
        return Location(
            f"{tmp_path / name}/venv/bin/python", [f"{tmp_path / name}/venv/lib", "hook"], f"{tmp_path / name}/app"
        )

    point(current := tmp_path / "current", tmp_path / "1")
    with monkeypatch.context() as patch:
        patch.chdir(current / "app")
        patch.setenv("PWD", str(current / "app"))
        patch.setattr(sys, "executable", inside("1").executable)
        patch.setattr(sys, "path", inside("1").path)
        named = Location.as_named()
    assert named.resolved() == inside("1")
    point(current, tmp_path / "2")
    assert named.resolved() == inside("2")
