"""A manager that never settles on a size, and one that is killed outright."""

import re

import pytest

from tests.manager import jobs
from tests.manager.gates import JOBS, Gates, alive
from tests.support.waiting import until

pytestmark = pytest.mark.stores("sqlite")

# What children do on a system that does not tell them of their parent's death.
PORTABLE = """
from towline._worker.processes.spawn import Parent
Parent.signal_on_death = lambda self, number: None
"""


def test_constant_scaling_interrupts_no_job(client, start_worker, tmp_path):
    gates = Gates(tmp_path)
    restless = ["--scale-interval", "50ms", "--scale-down-after", "0", "--shutdown-timeout", "0"]
    manager = start_worker(JOBS, "--processes", "1..3", "--concurrency", "2", *restless, env=gates.env)
    refs = []
    for wave in range(3):
        seen = len(manager.output)
        # Each process gets a short job and a long one, so the fleet must shrink while every process is busy.
        for process in range(1, 4):
            refs += client.enqueue_many([jobs.held.bind(f"short{wave}"), jobs.held.bind(f"long{wave}")])
            gates.pids(f"long{wave}.started", process)
        gates.open(f"short{wave}")
        until(lambda seen=seen: re.search("stopping: waiting for [12] running", manager.output[seen:]))
        gates.open(f"long{wave}")
        for ref in refs:
            client.wait(ref, timeout=30)
        until(lambda: len(manager.children()) == 1)
    for ref in refs:
        assert [event.name for event in client.history(ref)] == ["job.enqueued", "job.started", "job.completed"]


@pytest.mark.parametrize("portable", [False, True], ids=["natively", "portably"])
def test_a_manager_killed_outright_leaves_no_orphans(client, start_worker, tmp_path, monkeypatch, portable):
    gates = Gates(tmp_path)
    if portable:
        (tmp_path / "sitecustomize.py").write_text(PORTABLE)
        monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    manager = start_worker(JOBS, "--processes", "2", "--concurrency", "1", "--shutdown-timeout", "1h", env=gates.env)
    refs = client.enqueue_many([jobs.held.bind("a"), jobs.held_apart.bind("a")])
    gates.pids("a.started", 2)
    family = [each.pid for each in manager.children()]
    assert len(family) == 3
    manager.kill()
    until(lambda: not any(map(alive, family)))
    assert [client.get(ref).state for ref in refs] == ["pending", "pending"]
