"""Who gets which job, in what order, and what looking for one costs."""

import asyncio
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

import towline
from tests.conformance.watching import operate, reach
from tests.support import workers
from tests.support.waiting import until
from towline import Registry, Worker, call
from towline._ops import explain
from towline._store.values import Claimant, ClaimRequest
from towline.testing import Sandbox


@pytest.fixture
def ran():
    return []


@pytest.fixture
def tasks(ran):
    registry = Registry()

    @registry.task
    async def note(label):
        ran.append(label)

    return registry


def note(label, **options):
    return call("note", {"label": label}, **options)


def test_simultaneous_claims_never_share_a_job(client):
    refs = client.enqueue_many(note(n) for n in range(120))
    together = threading.Barrier(4)

    def claim(holder):
        want, claimant, taken = ClaimRequest(5, ["note"], None), Claimant(holder, holder, "w"), []
        together.wait(30)
        while claims := operate(client, lambda db: db.complete_and_claim([], want, claimant))[1]:
            taken += (each.id for each in claims)
        return taken

    with ThreadPoolExecutor(4) as pool:
        assert sorted(job for taken in pool.map(claim, range(1, 5)) for job in taken) == [ref.id for ref in refs]


def test_workers_together_run_each_job_once(client, tasks, ran):
    with ExitStack() as fleet:
        for _ in range(3):
            fleet.enter_context(Worker(client, tasks, concurrency=7))
        client.enqueue_many(note(n) for n in range(300))
        until(lambda: client.stats()["completed"] == 300)
    assert Counter(ran) == Counter(range(300))


def test_the_longest_due_job_of_the_highest_priority_goes_first(url, tasks, ran):
    with Sandbox(tasks, url=url) as box:
        box.client.enqueue_many([note(7, priority=-100), note(6, delay=9), note(5, delay=5, queue="other"), note(3)])
        box.advance(1)
        box.client.enqueue_many([note(4), note(2, priority=1), note(1, priority=100, delay=8)])
        box.advance(10)
        box.drain()
    assert ran == [1, 2, 3, 4, 5, 6, 7]


def test_a_cursor_hides_neither_a_higher_priority_nor_an_earlier_time(client, tasks, ran):
    @tasks.task
    def interrupt(ctx: towline.Context):
        ran.append("interrupt")
        early = client.get(ctx.job_id).created_at.replace(year=2001)
        ctx.client.enqueue_many([note("urgent", priority=5), note("backdated", run_at=early)])

    client.enqueue_many([note("first", priority=9), note(1), interrupt.bind(), note(2), note(3)])
    workers.with_timings(Worker(client, tasks, concurrency=1), rewind_every=3600).run(burst=True)
    assert ran[:4] == ["first", 1, "interrupt", "urgent"]
    assert sorted(ran[4:], key=str) == [2, 3, "backdated"]


def test_a_worker_serves_only_its_queues(client, tasks, ran):
    client.enqueue_many(note(queue, queue=queue) for queue in ("a", "b", "c", "default"))
    Worker(client, tasks, queues=["a", "c"]).run(burst=True)
    assert sorted(ran) == ["a", "c"]


def test_a_job_that_no_worker_knows_waits_unharmed_and_says_why(client, tasks, ran):
    unknown = client.enqueue(call("new"), priority=100)
    with Worker(client, tasks):
        client.wait(client.enqueue(note(1)), timeout=30)
        assert operate(client, explain.why, unknown.id) == "No live worker knows the task new."
    assert (client.get(unknown).state, client.get(unknown).attempt) == ("pending", 0)
    tasks.task(lambda: "deployed", name="new")
    Worker(client, tasks).run(burst=True)
    assert (client.wait(unknown), client.get(unknown).attempt) == ("deployed", 1)


@pytest.mark.parametrize("foreign", ["task", "queue", "paused"])
def test_behind_a_foreign_backlog_a_worker_claims_by_lane(client, url, tasks, ran, monkeypatch, foreign):
    queues = ["default", "second", "paused"]
    client.pause("paused")
    client.enqueue_many([call("new") if foreign == "task" else note(0, queue=foreign)] * 1200)
    client.enqueue_many(note(n, queue=queues[n % 2], priority=-(n // 4)) for n in range(1, 13))
    requests = []
    workers.around_store_call(
        monkeypatch, url, "complete_and_claim", lambda op, done, request, *_: requests.append(request) or op
    )
    with workers.with_timings(Worker(client, tasks, concurrency=1, queues=queues), head_start=30):
        until(lambda: len(ran) == 12)
        client.wait(client.enqueue(note(13)), timeout=30)  # in a lane that had run dry
    assert ran == list(range(1, 14))
    assert any(requests) and all(each.lanes is not None for each in requests if each)


def test_a_worker_never_claims_more_than_it_can_start(client):
    registry, release = Registry(), threading.Event()
    hold = registry.task(lambda: release.wait(30), name="hold")
    client.enqueue_many([hold.bind()] * 8)
    with Worker(client, registry, concurrency=3, poll_interval=0.01):
        until(lambda: client.stats()["running"])
        time.sleep(0.1)
        assert client.stats()["running"] == 3
        release.set()


def test_a_slot_rests_between_jobs(client):
    registry = Registry()
    stamp = registry.task(lambda: time.monotonic(), name="stamp")
    refs = client.enqueue_many([stamp.bind()] * 2)
    Worker(client, registry, concurrency=1, next_job_delay=0.2).run(burst=True)
    assert client.wait(refs[1], timeout=0) - client.wait(refs[0]) >= 0.19


def test_an_idle_worker_wakes_for_a_job_and_for_its_due_time(client, tasks):
    with Worker(client, tasks, poll_interval=3600):
        client.wait(client.enqueue(note(1)), timeout=30)
        late = client.enqueue(note(2), delay=0.2)
        job = reach(client, late, "completed")
    assert job.started_at >= job.run_at


def test_full_and_idle_workers_leave_the_store_and_the_processor_alone(client, url, tasks, monkeypatch):
    busy = Registry()

    @busy.task
    async def hold():
        await asyncio.Future()

    held, *_ = client.enqueue_many([hold.bind(), hold.bind(), hold.bind().using(delay=0.1)])
    client.enqueue(note(1), delay=10 * 365 * 86_400)
    with Worker(client, tasks) as idle, Worker(client, busy, concurrency=1, shutdown_timeout=0) as full:
        reach(client, held, "running")
        counts, turns = workers.count_store_calls(monkeypatch, url), []
        for pacing in (workers.engine(each).dispatcher.pacing for each in (idle, full)):
            monkeypatch.setattr(pacing, "wake_at", lambda now, real=pacing.wake_at: turns.append(now) or real(now))
        time.sleep(1)
        # The loop also turns once for each reply. A spinning one would turn thousands of times.
        assert counts.total() < 50 and len(turns) - counts.total() < 40
