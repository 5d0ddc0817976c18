"""Jobs that kill their process, and processes that lose their parent."""

import os
import sys

import pytest

import towline
from tests.conformance.watching import Events, tamper
from tests.manager import jobs
from tests.manager.gates import JOBS, Gates, alive
from tests.support import workers
from tests.support.waiting import until
from towline._jobs.job_error import JobError
from towline._jobs.outcome import Ending, Outcome
from towline._jobs.policy import Policy
from towline._ops import reaping
from towline._store.values import Claimant, ClaimRequest

pytestmark = pytest.mark.long


@pytest.fixture
def gates(tmp_path, monkeypatch):
    monkeypatch.setenv("GATES", str(tmp_path))
    return Gates(tmp_path)


def test_a_job_that_kills_its_process_ends_dead_and_its_neighbours_complete(client, gates, start_worker):
    neighbours = client.enqueue_many([jobs.held.bind("a"), jobs.held.bind("a")])
    poison = client.enqueue(jobs.poison.bind())
    # Only the manager can release the jobs in time.
    manager = start_worker(JOBS, "--processes", "1", "--lease", "1h")
    gates.pids("a.started", 2)
    gates.open("poison")
    with pytest.raises(towline.JobFailed, match="ProcessDied"):
        client.wait(poison, timeout=60)
    gates.open("a")
    for job in neighbours:
        client.wait(job, timeout=30)
    assert len(gates.notes("poisoned")) == client.get(poison).attempt == 4
    errors = [event.error.type for event in client.history(poison) if event.error]
    assert errors == ["WorkerLost", "WorkerLost", "ProcessDied", "ProcessDied"]
    assert manager.output.count("starting another") == 2
    assert len(client.workers()) == 1


@pytest.mark.stores("sqlite")
def test_a_child_that_dies_takes_no_other_job_with_it(client, gates):
    with towline.Worker(client, jobs.tasks, lease=3600):
        neighbour, doomed = client.enqueue_many([jobs.held_apart.bind("a"), jobs.die.bind()])
        with pytest.raises(towline.JobFailed, match="killed by SIGKILL"):
            client.wait(doomed, timeout=60)
        gates.open("a")
        client.wait(neighbour, timeout=30)
    assert len(set(gates.notes("died"))) == 4
    assert client.get(neighbour).attempt == 1


def _crash(changes, task):
    yield from changes.db.promote_due(10)
    _, (claim,) = yield from changes.db.complete_and_claim([], ClaimRequest(1, [task], None), Claimant(1, 1, "lost"))
    lost = Outcome(claim.id, 1, Ending.CRASHED, error=JobError("WorkerLost", ""), policy=Policy(delay=0))
    yield from reaping.take_back(changes, [lost])


@pytest.mark.stores("sqlite")
@pytest.mark.parametrize("importable", [True, False])
def test_a_job_that_crashed_twice_runs_apart_if_a_child_can_find_it(client, importable):
    job = client.enqueue(towline.call("made.whose", {}))
    for _ in range(2):
        client._do(client._core.write(None, _crash, "made.whose"))
    towline.Worker(client, jobs.made if importable else jobs.make_registry()).run(burst=True)
    assert client.get(job).state == "completed"
    assert (client.get(job).output != os.getpid()) == importable


@pytest.mark.stores("sqlite")
def test_jobs_that_crashed_twice_wait_for_a_child_rather_than_be_claimed_over_and_over(client, gates):
    first, cancelled, last = client.enqueue_many([jobs.held.bind("a")] * 3)
    for job in (first, cancelled, last):
        tamper(client, job, crashes=2)
    events = Events()
    with workers.with_children(towline.Worker(client, jobs.tasks, listeners=[events]), 1):
        [child] = gates.pids("a.started")
        client.wait(client.enqueue(jobs.pid.bind()), timeout=30)
        client.cancel(cancelled)
        assert events.wait("job.aborted").job_id == cancelled.id
        gates.open("a")
        assert [client.wait(job, timeout=30) for job in (first, last)] == [child, child]
    assert not events.named("job.released") and len(gates.notes("a.started")) == 2


@pytest.mark.stores("sqlite")
@pytest.mark.skipif(sys.platform != "linux", reason="only Linux can end a child whose threads cannot run")
def test_a_busy_child_dies_with_its_worker(client, gates, start_worker):
    worker = start_worker(JOBS)
    client.enqueue(jobs.spin.bind())
    (child,) = gates.pids("spinning")
    worker.kill()
    until(lambda: not alive(child))
