"""Starting, embedding and stopping a worker."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest

import towline
from tests.conformance.watching import Events, names, reach
from tests.support import workers
from tests.support.waiting import async_until, until
from towline import Registry, Worker

pytestmark = pytest.mark.long

tasks = Registry()


@tasks.task
def where() -> str:
    return threading.current_thread().name


@tasks.task
async def which_loop() -> int:
    return id(asyncio.get_running_loop())


@tasks.task
async def forever() -> None:
    await asyncio.Future()


@tasks.task
def breed(ctx: towline.Context, left: int) -> None:
    if left:
        ctx.client.enqueue(breed.bind(left - 1))


def test_a_burst_runs_what_its_jobs_enqueue_and_leaves_what_is_not_due(client):
    client.enqueue_many([breed.bind(5), where.bind().using(delay=3600), towline.call("unknown")])
    worker = Worker(client, tasks)
    worker.run(burst=True)
    stats = client.stats()
    assert (stats["completed"], stats["scheduled"], stats["pending"], worker.healthy) == (6, 1, 1, False)


def test_a_burst_waits_for_a_job_that_another_worker_may_hand_back(client):
    quick = Registry()
    quick.task(lambda: "rescued", name="forever")
    job, events = client.enqueue(forever.bind()), Events()
    with ThreadPoolExecutor(1) as pool:
        with Worker(client, tasks, shutdown_timeout=0):
            reach(client, job, "running")
            burst = pool.submit(Worker(client, quick, listeners=[events]).run, burst=True)
            events.wait("worker.started")
            with pytest.raises(TimeoutError):
                burst.result(0.3)
        burst.result(30)
    assert client.wait(job, timeout=0) == "rescued"


async def test_async_with_runs_on_the_callers_loop(async_client):
    async with Worker(async_client, tasks) as worker:
        on_loop, in_thread = await async_client.enqueue_many([which_loop.bind(), where.bind()])
        assert await async_client.wait(on_loop, timeout=30) == id(asyncio.get_running_loop())
        assert (await async_client.wait(in_thread, timeout=30)).startswith("towline-handler")
        await async_until(lambda: worker.healthy)
        with pytest.raises(towline.ConfigError, match="already running"):
            await worker.serve()
        with pytest.raises(towline.ConfigError, match=r"worker\.serve"):
            worker.run()
    assert not worker.healthy


async def test_cancelling_serve_hands_jobs_back_at_once(async_client):
    job = await async_client.enqueue(forever.bind())
    serving = asyncio.create_task(Worker(async_client, tasks, shutdown_timeout=3600).serve())

    async def running():
        return (await async_client.get(job)).state == "running"

    await async_until(running)
    serving.cancel()
    with pytest.raises(asyncio.CancelledError):
        await serving
    assert ((await async_client.get(job)).state, await async_client.workers()) == ("pending", [])


def test_a_drain_finishes_running_jobs_starts_no_more_and_then_closes_resources(client):
    registry, steps = Registry(), []

    @registry.resource
    def plain():
        steps.append("open plain")
        yield "a"
        steps.append("close plain")

    @registry.resource
    async def awaited():
        steps.append("open awaited")
        yield "b"
        steps.append("close awaited")

    @registry.task
    def linger(ctx: towline.Context):
        steps.append("start")
        until(lambda: ctx.signal.draining)
        steps.append("end")
        return ctx.get(plain) + ctx.get(awaited)

    refs = client.enqueue_many([linger.bind()] * 3)
    with Worker(client, registry, concurrency=2):
        until(lambda: steps.count("start") == 2)
    assert steps == ["open plain", "open awaited", "start", "start", "end", "end", "close awaited", "close plain"]
    assert [(job.state, job.output) for job in map(client.get, refs)] == [*[("completed", "ab")] * 2, ("pending", None)]


def test_a_stop_before_the_first_run_counts_and_one_after_a_run_does_not(client):
    events = Events()
    job, worker = client.enqueue(where.bind()), Worker(client, tasks, listeners=[events])
    worker.stop()
    worker.run()
    assert (client.get(job).state, names(events)) == ("pending", [])
    worker.stop()
    worker.run(burst=True)
    assert client.get(job).state == "completed"
    with worker:
        client.wait(client.enqueue(where.bind()), timeout=30)
        worker.stop()
        events.wait("worker.stopped", 2)


def test_a_stop_ends_a_start_that_hangs(client):
    registry, opening = Registry(), threading.Event()

    @registry.resource
    async def unreachable():
        opening.set()
        yield await asyncio.Future()

    worker = Worker(client, registry)
    running = threading.Thread(target=worker.run, daemon=True)
    running.start()
    assert opening.wait(30)
    worker.stop()
    running.join(30)
    assert not running.is_alive()


@pytest.mark.parametrize("kind", [OSError, TimeoutError, SystemExit])
async def test_a_failed_start_raises_on_entry_and_closes_what_it_opened(async_client, kind):
    registry, closed, events = Registry(), [], Events()

    @registry.resource
    def good():
        try:
            yield
        finally:
            closed.append(True)

    @registry.resource
    def bad():
        raise kind("no gateway")
        yield

    worker = Worker(async_client, registry, listeners=[events])
    with pytest.raises(kind, match="no gateway"), worker:
        pytest.fail("it was entered")
    assert (closed, names(events), await async_client.workers()) == ([True], [], [])
    if kind is not SystemExit:  # which asyncio would throw out of this test's own loop
        with pytest.raises(kind, match="no gateway"):
            async with worker:
                pytest.fail("it was entered")


def test_two_tasks_with_one_name_are_a_start_up_error(client):
    other = Registry()
    other.task(lambda: None, name="new", aliases=["where"])
    with pytest.raises(towline.ConfigError, match="two tasks are named where"), Worker(client, tasks, other):
        pass


@pytest.mark.parametrize("reply", ["late", "never"])
def test_a_claim_that_is_on_its_way_as_the_worker_stops_is_handed_back(client, monkeypatch, reply):
    registry, claimed, ran, events = Registry(), threading.Event(), [], Events()
    job = client.enqueue(registry.task(lambda: ran.append(1), name="job").bind().using(queue="later"))
    client.pause("later")

    async def slowly(run, work):
        result = await run(work)
        if isinstance(result, tuple) and isinstance(result[1], list) and result[1]:
            claimed.set()
            await async_until(lambda: events.named("worker.stopping") and reply == "late")
        return result

    worker = Worker(client, registry, shutdown_timeout=0, listeners=[events])
    with workers.with_timings(worker, abort_grace=0.01):
        claims = workers.engine(worker).dispatcher.claims
        monkeypatch.setattr(claims, "run", partial(slowly, claims.run))
        client.resume("later")
        assert claimed.wait(30)
    assert (client.get(job).state, ran) == ("pending", [])


@pytest.mark.parametrize(
    ("settings", "complaint"),
    [
        ({"concurrency": 0}, "from 1 up"),
        ({"queues": []}, "queues is empty"),
        ({"concurency": 5}, "Did you mean 'concurrency'"),
        ({"priority": 1}, "fixed as it is enqueued"),
        ({"poll_interval": 0}, "more than zero"),
        ({"listeners": print}, "list of functions"),
    ],
)
def test_a_bad_setting_is_refused_at_once(settings, complaint):
    with pytest.raises(towline.ConfigError, match=complaint):
        Worker(towline.Client(), tasks, **settings)
