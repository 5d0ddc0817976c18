"""`Worker(prefetch=True)`: what is claimed ahead, and what becomes of it."""

import threading
from collections import Counter
from functools import cached_property

import pytest

import towline
from tests.manager import jobs as child_jobs
from tests.manager.gates import Gates
from tests.support import workers
from tests.support.bare_store import Bench, new
from tests.support.steps import Gate, names, states
from tests.support.waiting import until
from towline import Limit, Worker
from towline._store.values import ClaimRequest

one_store = pytest.mark.stores("sqlite")
NEVER = 3600


class Jobs:
    """Tasks that note each run. The job numbered 0 stops at `gate`."""

    def __init__(self):
        self.tasks, self.gate, self.runs = towline.Registry(), Gate(), []

        def run(ctx: towline.Context, n: int):
            self.runs.append((n, ctx.attempt, ctx.worker))
            if n == 0:
                self.gate.stop_here()

        self.quick = self.tasks.task(name="quick")(run)
        self.unmeasured = self.tasks.task(name="unmeasured")(run)
        self.once = self.tasks.task(name="once", at_most_once=True)(run)
        self._run = run

    @cached_property
    def limited(self):
        """Made on demand, since a worker that has such a task claims nothing ahead while an admission is due."""
        return self.tasks.task(name="limited", limit=Limit(5))(self._run)

    def worker(self, client, wait=NEVER, short=NEVER, **options):
        """However busy the machine is, every attempt counts as short."""
        worker = Worker(client, self.tasks, **{"concurrency": 1, "prefetch": True, "id": "first", **options})
        return workers.with_timings(worker, short_attempt=short, prefetch_wait=wait)

    def behind_a_slow_one(self, client, *calls):
        """Three that show a task to be short, one that is not, and then these."""
        first = [self.quick.bind(n) for n in (-3, -2, -1)]
        return client.enqueue_many([*first, self.quick.bind(0), *calls])[4:]

    def after_the_slow_one(self):
        return [run for run in self.runs if run[0] > 0]


@pytest.fixture
def jobs():
    jobs = Jobs()
    yield jobs
    jobs.gate.open()


def settled(worker):
    """Wait until it has nothing on its way to the store, and nothing more to send."""

    async def quiet(engine):
        engine.dispatcher._dispatch()
        return not engine.dispatcher.pacing.changing_jobs

    until(lambda: workers.on_loop(worker, quiet))


@pytest.mark.parametrize("lanes", [None, [("t", "default"), ("long", "default")]], ids=["in order", "by lane"])
@pytest.mark.parametrize("stop", [{"task": "long"}, {"job_key": "k", "key_hash": "k" * 32}], ids=["task", "key"])
def test_a_claim_ahead_ends_before_the_first_job_that_may_not_wait(url, lanes, stop):
    with Bench(url) as bench:
        ids = [bench.insert([row])[0] for row in (new(), new(), new(**stop), new())]
        request = ClaimRequest(10, ["t", "long"], None, lanes, ahead=["t"])
        assert [claim.id for claim in bench.claim(request)] == ids[:2]
        assert bench.claim(request) == []
        assert [claim.id for claim in bench.claim(request._replace(ahead=None))] == ids[2:]


def test_one_job_waits_for_each_slot_and_runs_once(client, jobs):
    rest = jobs.behind_a_slow_one(client, *map(jobs.quick.bind, range(1, 31)))
    with jobs.worker(client) as worker:
        jobs.gate.reached()
        until(lambda: states(client, rest[0]) == ["running"])
        workers.on_loop(worker, lambda engine: engine._reconcile())  # which must not take it for a lost reply
        until(lambda: not workers.engine(worker).dispatcher.pacing.unsure_of_claims)
        settled(worker)
        assert (states(client, *rest[:2]), jobs.after_the_slow_one()) == (["running", "pending"], [])
        jobs.gate.open()
        client.wait(rest[-1], timeout=30)
    assert jobs.after_the_slow_one() == [(n, 1, "first") for n in range(1, 31)]
    assert "released" not in names(client, rest[0])


def test_one_behind_a_slow_job_goes_to_an_idle_worker_with_no_attempt_used(client, jobs):
    [job] = jobs.behind_a_slow_one(client, jobs.quick.bind(1))
    with jobs.worker(client) as worker:
        jobs.gate.reached()
        until(lambda: states(client, job) == ["running"])
        with Worker(client, jobs.tasks, id="second", poll_interval=0.05):

            async def time_is_up(engine):
                engine.dispatcher._prefetch._longest_wait = 0.05
                engine.dispatcher.dispatch_soon()

            workers.on_loop(worker, time_is_up)
            client.wait(job, timeout=30)
        jobs.gate.open()
    assert jobs.after_the_slow_one() == [(1, 1, "second")]
    assert "released" in names(client, job)


@one_store
def test_a_timer_hands_it_back_and_it_is_not_taken_again_meanwhile(client, jobs):
    [job] = jobs.behind_a_slow_one(client, jobs.quick.bind(1))
    with jobs.worker(client, wait=0.5, poll_interval=NEVER) as worker:
        jobs.gate.reached()
        until(lambda: "released" in names(client, job))
        settled(worker)
        assert states(client, job) == ["pending"]
        jobs.gate.open()
        client.wait(job, timeout=30)
    assert jobs.after_the_slow_one() == [(1, 1, "first")]


def test_a_stop_hands_it_back_without_waiting_for_the_running_job(client, jobs):
    [job] = jobs.behind_a_slow_one(client, jobs.quick.bind(1))
    with jobs.worker(client) as worker:
        jobs.gate.reached()
        until(lambda: states(client, job) == ["running"])
        worker.stop()
        until(lambda: states(client, job) == ["pending"])
        jobs.gate.open()
    Worker(client, jobs.tasks, id="second").run(burst=True)
    assert jobs.after_the_slow_one() == [(1, 1, "second")]


@one_store
@pytest.mark.parametrize("how", ["cancelled", "expired"])
def test_one_that_is_cancelled_or_expires_as_it_waits_never_starts(client, jobs, how):
    job, last = jobs.behind_a_slow_one(client, jobs.quick.bind(1).using(expires=600), jobs.quick.bind(2))
    with jobs.worker(client) as worker:
        jobs.gate.reached()
        until(lambda: states(client, job) == ["running"])
        settled(worker)
        waiting = workers.engine(worker).dispatcher._prefetch._waiting
        if how == "cancelled":
            client.cancel(job)
            until(lambda: states(client, last) == ["running"])
        else:
            waiting[0] = waiting[0][0], waiting[0][1] - 601
        jobs.gate.open()
        client.wait(last, timeout=30)
    assert (states(client, job), jobs.after_the_slow_one()) == (["cancelled"], [(2, 1, "first")])


@one_store
@pytest.mark.parametrize("why", ["key", "once", "limited", "unmeasured", "long", "off"])
def test_what_is_never_claimed_ahead(client, jobs, why):
    task = getattr(jobs, why, jobs.quick)
    warm_up = [task.bind(n) for n in (-6, -5, -4)] if why in ("once", "limited") else []
    with jobs.worker(client, short=0 if why == "long" else NEVER, prefetch=why != "off") as worker:
        for job in client.enqueue_many(warm_up):
            client.wait(job, timeout=30)
        jobs.behind_a_slow_one(client)
        jobs.gate.reached()
        job = client.enqueue(task.bind(1), key="k" if why == "key" else None)

        async def look(engine):
            engine.dispatcher.wake(thoroughly=True)
            engine.dispatcher.pacing._backlog = True
            if prefetch := engine.dispatcher._prefetch:
                prefetch._paused_until = 0

        workers.on_loop(worker, look)
        settled(worker)
        assert states(client, job) == ["pending"]
        jobs.gate.open()
        client.wait(job, timeout=30)


@one_store
def test_an_endless_backlog_does_not_keep_slots_from_a_limited_task(client, jobs):
    stop, limited = threading.Event(), jobs.limited

    @jobs.tasks.task
    async def endless():
        return None if stop.is_set() else endless.bind()

    client.enqueue_many(endless.bind() for _ in range(20))
    with jobs.worker(client, concurrency=2) as worker:
        until(lambda: workers.engine(worker).dispatcher._prefetch.short)
        try:
            client.wait(client.enqueue(limited.bind(1)), timeout=30)
        finally:
            stop.set()


@one_store
def test_a_child_process_has_its_next_job_waiting(client, tmp_path, monkeypatch):
    gates = Gates(tmp_path)
    monkeypatch.setenv("GATES", str(tmp_path))
    gates.open("open")
    *_, last = client.enqueue_many(map(child_jobs.held_apart.bind, ["open"] * 3 + ["shut", "open"]))
    worker = Worker(client, child_jobs.tasks, concurrency=1, prefetch=True)
    with workers.with_timings(worker, short_attempt=NEVER, prefetch_wait=NEVER):
        [child] = gates.pids("shut.started")
        until(lambda: states(client, last) == ["running"])
        assert len(gates.notes("open.started")) == 3
        gates.open("shut")
        assert client.wait(last, timeout=30) == child


def test_two_busy_workers_run_each_job_once_and_no_more_at_a_time_than_their_slots(client):
    tasks, runs, running, most, lock = towline.Registry(), Counter(), Counter(), Counter(), threading.Lock()

    @tasks.task
    def count(ctx: towline.Context, n: int):
        with lock:
            runs[n] += 1
            running[ctx.worker] += 1
            most[ctx.worker] = max(most[ctx.worker], running[ctx.worker])
        threading.Event().wait(0.001)
        with lock:
            running[ctx.worker] -= 1

    client.enqueue_many(count.bind(n).using(key=str(n) if n % 50 == 0 else None) for n in range(400))
    first, second = (Worker(client, tasks, concurrency=8, prefetch=True) for _ in range(2))
    with workers.with_timings(first, short_attempt=NEVER, prefetch_wait=0.002):
        workers.with_timings(second, short_attempt=NEVER).run(burst=True)
    assert (len(runs), set(runs.values())) == (400, {1})
    assert max(most.values()) <= 8
    assert {(job.state, job.attempt) for job in client.jobs()} == {("completed", 1)}
