"""Storing calls, and which code then runs them with which settings."""

import math
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import pytest

import towline
from towline import Registry, Retry, Worker, call
from towline.testing import Sandbox

tasks = Registry()


@tasks.task
def add(a: int, b: int = 1) -> int:
    return a + b


def test_a_new_job_shows_what_it_was_given(url):
    with Sandbox(tasks, url=url) as box:
        ref = box.client.enqueue(add.bind(2, b=3), queue="sums", priority=7, meta={"request": "r1"})
        job = box.client.get(ref)
        assert ref.created and job == box.client.get(ref.id) == box.client.get(job)
        assert (job.state, job.origin, job.task, job.args) == ("pending", "add", "add", {"a": 2, "b": 3})
        assert (job.step, job.attempt, job.queue, job.priority, job.meta) == (1, 0, "sums", 7, {"request": "r1"})
        assert job.created_at == job.run_at == box.now
        assert {job.output, job.error, job.progress, job.key, job.worker, job.started_at, job.finished_at} == {None}
        box.drain()
        job = box.client.get(ref)
        assert (job.state, job.output, job.attempt, job.worker) == ("completed", 5, 1, "sandbox")
        assert job.started_at == job.finished_at == box.now


def test_a_job_does_not_run_before_its_time(url):
    with Sandbox(tasks, url=url) as box:
        options = [
            {"run_at": box.now - timedelta(days=1)},
            {"delay": 10},
            {"delay": timedelta(seconds=20)},
            {"run_at": box.now + timedelta(seconds=30)},
            {"delay": math.inf},
        ]
        jobs = [box.client.enqueue(add.bind(1), **each) for each in options]
        for done in range(1, 5):
            box.advance(9.999 if done > 1 else 0)
            if done > 1:
                box.drain()
                assert box.client.get(jobs[done - 1]).state == "scheduled"
                box.advance(0.001)
            box.drain()
            assert [box.client.get(job).state for job in jobs] == ["completed"] * done + ["scheduled"] * (5 - done)
        assert box.client.get(jobs[-1]).run_at is None


def test_a_batch_keeps_its_order_and_each_calls_options(client):
    calls = [add.bind(n).using(priority=n % 3, delay=60 * (n % 2), queue=f"q{n % 5}") for n in range(40)]
    refs = client.enqueue_many(iter(calls))
    assert [ref.id for ref in refs] == sorted({ref.id for ref in refs})
    jobs = list(client.jobs())[::-1]
    assert [(job.id, job.args["a"], job.priority, job.state, job.queue) for job in jobs] == [
        (ref.id, n, n % 3, ["pending", "scheduled"][n % 2], f"q{n % 5}") for n, ref in enumerate(refs)
    ]
    assert client.enqueue_many([]) == []


def test_a_batch_is_all_or_nothing(client):
    for bad in (add, call("add", {"a": "x" * 2**20}), add.bind(1).after(987_654)):
        with pytest.raises(towline.TowlineError):
            client.enqueue_many([*(add.bind(n) for n in range(3)), bad])
    assert list(client.jobs()) == []


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"priority": 101}, "-100 to 100"),
        ({"delay": -1}, "zero or more"),
        ({"run_at": datetime(2030, 1, 1)}, "time zone"),
        ({"delay": 1, "run_at": datetime(2030, 1, 1, tzinfo=UTC)}, "not both"),
        ({"qeue": "a"}, "Did you mean 'queue'"),
    ],
)
def test_a_bad_option_is_refused_before_connecting(options, complaint):
    with pytest.raises(towline.InvalidJob, match=complaint):
        towline.Client().enqueue(add.bind(1), **options)


def test_where_a_job_waits_resolves_call_then_task_then_registry(client):
    registry = Registry("shop", queue="registry", priority=1)
    plain, own = registry.task(lambda: None, name="plain"), registry.task(lambda: None, name="own", queue="task")
    calls = [plain.bind(), own.bind(), own.bind().using(queue="call", priority=0), call("own")]
    jobs = [client.get(ref) for ref in client.enqueue_many(calls)]
    assert [(job.queue, job.priority) for job in jobs] == [("registry", 1), ("task", 1), ("call", 0), ("default", 0)]


def test_how_a_job_runs_resolves_task_then_registry_then_worker(client):
    def tries(count):
        return Retry(max_attempts=count, delay=0)

    first, second = Registry(retry=tries(2)), Registry()
    first.task(lambda: 1 / 0, name="task", retry=tries(1))
    first.task(lambda: 1 / 0, name="registry")
    second.task(lambda: 1 / 0, name="worker")
    refs = client.enqueue_many(call(name) for name in ("task", "registry", "worker"))
    Worker(client, first, second, retry=tries(3)).run(burst=True)
    assert [(job.state, job.attempt) for job in map(client.get, refs)] == [("dead", 1), ("dead", 2), ("dead", 3)]


def test_an_alias_keeps_old_jobs_running(url):
    registry = Registry("shop")

    @registry.task(aliases=["post"])
    def ship(ctx: towline.Context, order: int) -> str:
        return f"{ctx.task} {order}"

    with Sandbox(registry, url=url) as box:
        refs = box.client.enqueue_many([call("post", {"order": 1}), call("shop.ship", {"order": 2}), ship.bind(3)])
        box.drain()
        assert [box.client.wait(ref) for ref in refs] == ["shop.ship 1", "shop.ship 2", "shop.ship 3"]
        assert len(list(box.client.jobs(task=ship))) == 3


def test_a_clients_meta_is_added_to_each_job(client, url):
    with towline.Client(url, meta=lambda: {"trace": "t", "user": "nobody"}) as traced:
        assert client.get(traced.enqueue(add.bind(1), meta={"user": "ada"})).meta == {"trace": "t", "user": "ada"}


def test_the_url_comes_from_the_environment_at_first_use(client, url, monkeypatch):
    with towline.Client() as lazy:
        with pytest.raises(towline.ConfigError, match=r"TOWLINE_URL.*sqlite:///jobs\.db"):
            lazy.stats()
        monkeypatch.setenv("TOWLINE_URL", url)
        assert client.get(lazy.enqueue(add.bind(1))).task == "add"


def test_a_store_in_memory_is_private_and_serves_a_worker():
    with towline.Client("sqlite:///:memory:") as one, towline.Client("sqlite:///:memory:") as other:
        with Worker(one, tasks):
            assert one.wait(one.enqueue(add.bind(1)), timeout=30) == 2
        assert list(other.jobs()) == []


def test_threads_share_a_client_while_another_closes_it(client):
    done = threading.Event()

    def close_often():
        while not done.wait(0.005):
            client.close()

    with ThreadPoolExecutor(5) as pool:
        closing = pool.submit(close_often)
        try:
            refs = list(pool.map(lambda n: client.enqueue(add.bind(n)), range(40)))
        finally:
            done.set()
        closing.result()
    assert [client.get(ref).args["a"] for ref in refs] == list(range(40))


async def test_the_async_client_does_all_that_the_blocking_one_does(async_client):
    def public(kind):
        return {name for name in vars(kind) if not name.startswith("_")}

    assert public(towline.AsyncClient) == public(towline.Client)
    client = async_client
    first = await client.enqueue(add.bind(1), delay=60)
    second, third = await client.enqueue_many([add.bind(2), add.bind(3)])
    assert [job.id async for job in client.jobs(state="pending")] == [third.id, second.id]
    assert await client.cancel(first) == await client.delete([third]) == 1
    with pytest.raises(towline.JobFailed):
        await client.wait(first)
    with pytest.raises(towline.JobNotFound):
        await client.get(third)
    with pytest.raises(towline.WaitTimeout):
        await client.wait(second, timeout=0.01)
    await client.pause("default")
    assert (await client.stats()).paused == ("default",)
    assert await client.retry(first, states=["cancelled"]) == 1
    async with Worker(client, tasks, id="one"):
        assert [worker.id for worker in await client.workers()] == ["one"]
        await client.resume("default")
        assert [await client.wait(job, timeout=30) for job in (first, second)] == [2, 3]
    assert [event.name for event in await client.history(second)] == ["job.enqueued", "job.started", "job.completed"]
    assert (await client.report(second)).attempts == 1
    assert (await client.stats())["completed"] == 2
