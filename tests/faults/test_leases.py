"""Workers that are slow, frozen, killed or wrong about the time."""

import threading
import time
from contextlib import ExitStack

import pytest

from tests.conformance.watching import Events, names, reach
from tests.faults import lease_jobs
from tests.faults.lease_jobs import freeze, hold, skew_clock, start
from tests.support import workers
from tests.support.bare_store import set_clock
from tests.support.waiting import until
from towline import Limit, Rate, Registry, Retry, Worker, call
from towline._common import clock
from towline._ops import reaping
from towline._tasks.settings import Settings

pytestmark = pytest.mark.long

LEASE = 0.6


def reap(client):
    """Reap as a worker would that has no reason to spare anyone, and count the jobs."""
    tasks = dict.fromkeys(["hold", "limited", "slow"], Settings(lease=1))
    return client._do(client._core.write(None, reaping.reap, 0, clock.DAY, tasks))


class StoreClock:
    """Stands in for the store's clock, for this client and the workers made from it."""

    def __init__(self, client):
        self.client, self.now = client, time.time_ns() // 1000
        set_clock(client, lambda: self.now)

    def advance(self, seconds):
        self.now += clock.micros(seconds)

    def await_beat(self):
        until(lambda: any(each.last_seen == clock.to_datetime(self.now) for each in self.client.workers()))


@pytest.fixture
def release():
    yield (event := threading.Event())
    event.set()


def slow_tasks(release, **options):
    registry = Registry()
    return registry, registry.task(lambda: release.wait(60), name="slow", **options).bind()


def test_a_job_delayed_and_then_running_for_many_leases_runs_once(client, release):
    store, (registry, slow) = StoreClock(client), slow_tasks(release, lease=30)
    with Worker(client, registry, heartbeat_interval=0.02, poll_interval=0.02):
        job = client.enqueue(slow, delay=3000)
        store.advance(3000)
        reach(client, job, "running")
        for _ in range(11):
            store.advance(29)
            assert reap(client) == 0
            store.await_beat()
        release.set()
    assert names(client.history(job)) == ["job.enqueued", "job.started", "job.completed"]


def test_a_handler_that_blocks_the_loop_keeps_its_job_and_is_named_in_the_log(client, release, caplog):
    store, registry, events = StoreClock(client), Registry(), Events()

    @registry.task(lease=30)
    async def slow():
        release.wait(60)  # the blocking line

    with Worker(client, registry, heartbeat_interval=0.05, listeners=[events]) as worker:
        job = client.enqueue(slow.bind())
        until(lambda: "release.wait(60)  # the blocking line" in caplog.text)
        for _ in range(3):
            store.advance(25)
            assert reap(client) == 0
            store.await_beat()
        until(lambda: not worker.healthy)
        release.set()
        until(lambda: worker.healthy)
    assert events.named("worker.stalled")
    assert names(client.history(job)) == ["job.enqueued", "job.started", "job.completed"]


def test_a_late_heartbeat_keeps_a_job_that_nobody_reaped(client, release):
    store, (registry, slow) = StoreClock(client), slow_tasks(release, lease=30)
    with Worker(client, registry, heartbeat_interval=0.02):
        job = reach(client, client.enqueue(slow), "running")
        store.advance(300)
        store.await_beat()
        assert reap(client) == 0
        release.set()
    assert client.wait(job, timeout=0) is True


def test_a_worker_never_reaps_what_it_still_runs(client, release):
    store, (registry, slow) = StoreClock(client), slow_tasks(release, lease=3000)
    with Worker(client, registry, heartbeat_interval=1000, poll_interval=1000, shutdown_timeout=0) as worker:
        reach(client, client.enqueue(slow), "running")
        store.advance(3001)
        assert workers.on_loop(worker, lambda engine: engine.chores.reap(engine.holder, 1e6)) == 0
        assert reap(client) == 1
        release.set()


@pytest.mark.parametrize(
    ("settings", "start_up", "state"),
    [({}, 0, "retrying"), ({"retry": Retry(give_up_on=(OSError,))}, 0, "dead"), ({"process": True}, 120, "retrying")],
    ids=["plain", "give_up_on", "a child's start-up"],
)
def test_a_job_a_lease_past_its_timeout_is_failed_under_a_live_heartbeat(client, release, settings, start_up, state):
    store, (registry, slow) = StoreClock(client), slow_tasks(release)
    if start_up:  # a child has to import its task
        registry, slow = lease_jobs.tasks, lease_jobs.stuck.bind()
    with Worker(client, registry, heartbeat_interval=0.02, lease=30, timeout=100, shutdown_timeout=0, **settings):
        job = reach(client, client.enqueue(slow), "running")
        for seconds, reaped in ((129 + start_up, 0), (2, 1)):
            store.advance(seconds)
            store.await_beat()
            assert reap(client) == reaped
        release.set()
    assert (client.get(job).state, client.get(job).error.type) == (state, "TimeoutError")


def test_a_frozen_worker_wakes_to_be_told_and_changes_nothing(client, url, release):
    rescuers = Registry()
    rescuers.task(lambda: release.wait(60) and "rescued", name="limited", limit=Limit(1))
    job, behind = client.enqueue_many([call("limited")] * 2)
    with start(url, lease=LEASE, id="victim") as victim:
        victim.wait_for_log(f"holding {job.id}")
        freeze(victim, url)
        with Worker(client, rescuers, id="rescuer"):
            until(lambda: reap(client))
            until(lambda: client.get(job).worker == "rescuer")
            before = client.get(job), client.history(job)
            victim.thaw()
            victim.wait_for_log("told taken_by_another_worker")
            assert client.wait(client.enqueue(call("echo", {"value": 1})), timeout=30) == 1  # it is at work again
            victim.terminate()
            assert victim.wait() == 0
            assert (client.get(job), client.history(job)) == before
            assert client.get(behind).attempt == 0  # the limit's one slot never came free
            release.set()
            assert [client.wait(each, timeout=30) for each in (job, behind)] == ["rescued"] * 2


def test_a_frozen_worker_that_claims_its_job_again_drops_the_first_attempt(client, url):
    job = client.enqueue(hold.bind())
    with start(url, lease=LEASE) as victim:
        victim.wait_for_log("holding")
        freeze(victim, url)
        until(lambda: reap(client))
        victim.thaw()
        victim.wait_for_log("told taken_by_another_worker")
        assert client.wait(job, timeout=30) == "again"
    assert names(client.history(job))[1:] == ["job.started", "job.reaped", "job.started", "job.completed"]


def test_a_killed_workers_jobs_are_recovered_by_others_with_the_same_id(client, url):
    refs = client.enqueue_many([hold.bind()] * 2)
    settings = {"id": "shared", "heartbeat_interval": 0.5, "reap_interval": 0.1, "retry": Retry(max_attempts=1)}
    with start(url, id="shared", lease=LEASE) as victim, ExitStack() as others:
        victim.wait_for_log("holding", count=2)
        others.enter_context(Worker(client, lease_jobs.tasks, reap=False, **settings))  # a twin, alive throughout
        assert len(client.workers()) == 2
        victim.kill()
        others.enter_context(Worker(client, lease_jobs.tasks, **settings))  # and a restart
        assert [client.wait(job, timeout=90) for job in refs] == ["again"] * 2
    [crash] = [event for event in client.history(refs[0]) if event.error]
    assert (crash.name, crash.error.type) == ("job.reaped", "WorkerLost")


@pytest.mark.stores("postgres", "mariadb", "mysql", "redis")
def test_the_stores_clock_decides_due_times_leases_and_rates(client, url, monkeypatch):
    held, first = client.enqueue_many([hold.bind(), call("rated")])
    registry = Registry()
    registry.task(lambda: None, name="rated", rate=Rate(1, seconds=600))
    registry.task(lambda: None, name="later")
    with start(url, skew=-3600) as slow:
        slow.wait_for_log("holding")
        client.wait(first, timeout=30)  # due, though not by that worker's clock
        skew_clock(3600, monkeypatch.setattr)
        with Worker(client, registry, poll_interval=0.02):
            waiting = client.enqueue_many([call("rated"), call("later", delay=1800)])
            soon = client.enqueue(call("later", delay=0.2))
            client.wait(soon, timeout=30)
            assert (reap(client), len(client.workers())) == (0, 2)
        assert [client.get(job).state for job in (held, *waiting)] == ["running", "pending", "scheduled"]
        assert (client.get(soon).finished_at - client.get(held).started_at).total_seconds() < 600
