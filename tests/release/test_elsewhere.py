"""The fallbacks for systems other than Linux, tried by hiding what only Linux, or only Unix, has.

This is no substitute for running there. scripts/test also type-checks the source as if for Windows and macOS.
"""

import pytest

from tests.release.elsewhere_jobs import linger, whereabouts, whereabouts_of_a_child
from tests.support.processes import is_alive
from tests.support.waiting import until

ELSEWHERE = """
import asyncio, os, pathlib, select, signal, socket, subprocess, sys, sysconfig

sysconfig.get_config_vars()  # while it can still find them
sys.platform = "freebsd14"
for module, names in {
    os: "fork register_at_fork sched_getaffinity",
    select: "poll",
    signal: "SIGHUP",
    socket: "TCP_KEEPIDLE TCP_KEEPINTVL TCP_KEEPCNT TCP_USER_TIMEOUT",
}.items():
    for name in names.split():
        vars(module).pop(name, None)
sys.modules.update(fcntl=None, uvloop=None)
asyncio.SelectorEventLoop.add_signal_handler = None


def without_proc(function):
    return lambda path, *rest, **more: function(pathlib.Path(str(path).replace("/proc/", "/absent/")), *rest, **more)


pathlib.Path.exists, pathlib.Path.open = without_proc(pathlib.Path.exists), without_proc(pathlib.Path.open)
"""


@pytest.fixture
def start(start_worker, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(ELSEWHERE)
    variables = {"PYTHONPATH": tmp_path}  # the working directory makes the tasks importable
    return lambda *arguments: start_worker("tests.release.elsewhere_jobs", *arguments, env=variables)


@pytest.mark.stores("sqlite", "postgres", "mariadb", "redis")
def test_a_worker_runs_jobs_and_stops_when_asked(client, start):
    worker = start()
    for task in (whereabouts, whereabouts_of_a_child, whereabouts):
        can_fork, _ = client.wait(client.enqueue(task.bind()), timeout=90)
        assert not can_fork
    worker.terminate()
    assert worker.wait(60) == 0


@pytest.mark.stores("sqlite")
def test_memory_is_measured_without_proc(client, start):
    manager = start("--processes", "1", "--max-memory", "2MiB")
    _, first = client.wait(client.enqueue(whereabouts.bind()), timeout=90)
    manager.wait_for_log("MiB of memory", 60)
    until(lambda: client.wait(client.enqueue(whereabouts.bind()), timeout=90)[1] != first, 90)


@pytest.mark.stores("sqlite")
def test_no_process_outlives_its_parent_without_the_kernels_help(client, start):
    manager, job = start("--processes", "1"), client.enqueue(linger.bind())
    until(lambda: client.get(job).progress, 90)
    descendants = manager.children()
    assert len(descendants) >= 2
    manager.kill()
    until(lambda: not any(map(is_alive, descendants)), 60)
