"""Which jobs make up a batch and when it starts: `size`, `wait`, `per`, limits, rates and `fair_by`."""

import asyncio
from dataclasses import dataclass

import pytest

import towline
from tests.conformance.gym import Gym
from tests.conformance.watching import operate
from tests.support.steps import on_sql_servers, states, transaction
from tests.support.waiting import async_until
from tests.support.workers import around_store_call
from towline import BatchContext, Limit, Rate
from towline._ops import explain
from towline._ops.flow import batches
from towline.testing import Sandbox

one_store = pytest.mark.stores("sqlite")


@dataclass
class Doc:
    name: str
    tenant: str = "t"
    tokens: int = 1


@pytest.fixture
def tasks():
    return towline.Registry(strict=True)


def recording(tasks, **options):
    """A batch task, and the names in each of its calls."""
    calls = []

    @tasks.batch(**options)
    async def work(docs: list[Doc]) -> None:
        calls.append("".join(doc.name for doc in docs))

    return work, calls


def test_jobs_wait_until_there_are_enough_or_the_oldest_has_waited(url, tasks):
    work, calls = recording(tasks, size=3, wait=60)
    with Sandbox(tasks, url=url) as box:

        def later(seconds, names=""):
            box.advance(seconds)
            box.client.enqueue_many(work.bind(Doc(name)) for name in names)
            box.drain()
            return calls

        assert later(0, "ab") == []
        assert later(1, "cd") == ["abc"]
        assert later(59, "e") == ["abc"]
        assert later(1) == ["abc", "de"]


async def test_a_real_worker_starts_a_short_batch_by_itself(async_client, tasks):
    work, calls = recording(tasks, size=100, wait=0.1)
    async with towline.Worker(async_client, tasks, poll_interval=600):
        jobs = await async_client.enqueue_many(work.bind(Doc(name)) for name in "ab")
        await async_client.wait(jobs[1], timeout=30)
    job = await async_client.get(jobs[0])
    assert calls == ["ab"]
    assert (job.started_at - job.created_at).total_seconds() >= 0.1


@one_store
def test_a_shorter_wait_in_a_deploy_applies_to_the_jobs_that_are_waiting(client):
    old, new = towline.Registry(), towline.Registry()
    (work, _), (_, calls) = recording(old, wait=3600), recording(new, wait=0)
    probe = old.task(name="probe", fair_by="n")(lambda n: None)
    job = client.enqueue(work.bind(Doc("a")))
    with towline.Worker(client, old):
        client.wait(client.enqueue(probe.bind(1)), timeout=30)
    with towline.Worker(client, new):
        client.wait(job, timeout=30)
    assert calls == ["a"]


@one_store
def test_an_eager_sandbox_does_not_wait(url, tasks):
    work, calls = recording(tasks, wait=60)
    with Sandbox(tasks, url=url, eager=True) as box:
        box.client.enqueue_many(work.bind(Doc(name)) for name in "ab")
        assert calls == ["ab"]


def test_members_share_their_per_value_and_queue_however_they_were_enqueued(url, tasks):
    work, calls = recording(tasks, size=3, wait=0, per="tenant", rate=Rate(100, per="tenant"))
    with Sandbox(tasks, url=url) as box:
        box.client.enqueue_many([work.bind(Doc("a")), work.bind(Doc("b", "u")), work.bind(Doc("c")).using(queue="q")])
        box.client.enqueue_many(towline.call("work", {"item": {"name": name}}) for name in "de")
        box.client.enqueue(work.bind(Doc("f", "u")), priority=1)
        box.drain()
    assert sorted(calls) == ["ade", "c", "fb"]


def test_tenants_take_turns_by_the_batch(url, tasks):
    work, calls = recording(tasks, size=2, wait=0, fair_by="tenant")
    with Sandbox(tasks, url=url) as box:
        box.client.enqueue_many(work.bind(Doc(name, name)) for name in "aaaaaabbb")
        box.drain()
    assert calls in (["aa", "bb", "aa", "b", "aa"], ["bb", "aa", "b", "aa", "aa"])


def test_a_batch_is_one_start_of_a_rate(url, tasks):
    work, calls = recording(tasks, size=3, rate=Rate(2, 60))
    with Sandbox(tasks, url=url) as box:
        box.client.enqueue_many(work.bind(Doc(name)) for name in "abcdefghi")
        box.drain()
        assert calls == ["abc", "def"]
        box.advance(60)
        box.drain()
        assert calls[2:] == ["ghi"]


def test_a_batch_costs_the_sum_and_is_cut_to_fit_its_rate(url, tasks):
    work, calls = recording(tasks, size=4, wait=0, rate=Rate(100, 60, cost="tokens"))
    with Sandbox(tasks, url=url) as box:
        costs = {"a": 40, "b": 101, "c": 50, "d": 30, "e": 30}
        jobs = box.client.enqueue_many(work.bind(Doc(name, tokens=cost)) for name, cost in costs.items())
        box.drain(raise_errors=False)
        assert calls == ["ac"]
        assert "more than all of its rate" in box.client.get(jobs[1]).error.message
        box.advance(60)
        box.drain()
        assert calls == ["ac", "de"]


@one_store
def test_a_task_that_waits_for_its_rate_is_read_one_batch_deep(client, url, tasks, monkeypatch):
    depths = []
    work, calls = recording(tasks, size=10, rate=Rate(15, 3600, cost="tokens"))
    limited = tasks.task(name="limited", limit=Limit(1))(lambda: None)
    client.enqueue_many(work.bind(Doc("a")) for _ in range(200))
    with towline.Worker(client, tasks):
        client.wait(client.enqueue(limited.bind(), priority=-1), timeout=30)
        client.wait(client.enqueue(limited.bind(), priority=-1), timeout=30)
        around_store_call(monkeypatch, url, "candidates", lambda op, asked: depths.append(asked[0][3]) or op)
        client.wait(client.enqueue(limited.bind(), priority=-1), timeout=30)
    assert (calls, set(depths)) == (["a" * 10], {11})


@one_store
@pytest.mark.parametrize(("halved", "started"), [(False, 2), (True, 1)])
def test_spent_replaces_the_sum_and_a_half_adds_to_it(url, tasks, halved, started):
    @tasks.batch(size=2, wait=0, rate=Rate(100, 60, cost="tokens", group="tokens"))
    def work(ctx: BatchContext, docs: list[Doc]) -> None:
        ctx.spent("tokens", 10)
        if halved and len(docs) == 2:
            raise ValueError

    with Sandbox(tasks, url=url) as box:
        box.client.enqueue_many(work.bind(Doc("a", tokens=40)) for _ in range(4))
        box.drain()
        assert [job.state for job in box.enqueued()].count("completed") == 2 * started


@one_store
@pytest.mark.parametrize("raised", [True, False], ids=["raised", "returned"])
def test_after_throttled_no_member_is_called_again_until_the_pause_is_over(url, tasks, raised):
    calls = []

    @tasks.batch(size=2, wait=0)
    def work(ctx: BatchContext, numbers: list[int]) -> list[Exception | None]:
        calls.append(numbers)
        ctx.begin()
        if len(calls) == 1 and raised:
            raise towline.Throttled(60)
        return [towline.Throttled(60) if len(calls) == 1 else None, None]

    with Sandbox(tasks, url=url) as box:
        jobs = box.client.enqueue_many(map(work.bind, range(4)))
        box.drain()
        assert calls == [[0, 1]]
        box.advance(60)
        box.drain()
        assert [(job.state, job.attempt) for job in map(box.client.get, jobs)] == [("completed", 1)] * 4


@pytest.mark.parametrize(
    "limit", [Limit(1), [Limit(9, group="first"), Limit(1, per="tenant", group="second")]], ids=["first", "second"]
)
async def test_a_batch_holds_one_slot_of_a_limit_until_its_last_call_ends(async_client, tasks, limit):
    gym = Gym(async_client)

    @tasks.batch(size=2, limit=limit)
    async def work(docs: list[Doc]) -> None:
        await gym.hold("".join(doc.name for doc in docs))

    jobs = await async_client.enqueue_many(work.bind(Doc(name)) for name in "abcdef")
    async with gym.workers(tasks, 2):
        await gym.expect("ab")
        gym.release("ab", ValueError())
        await gym.expect("a")
        gym.release("a")
        await gym.expect("b")
        gym.release("b")
        await gym.expect("cd")
        await async_client.cancel(jobs[3])  # its row held the slot, so the call must stop
        await async_until(lambda: gym.running.keys() in ({"ce"}, {"ef"}))
    assert "job.released" in [event.name for event in await async_client.history(jobs[2])]


@one_store
async def test_the_member_that_holds_the_slot_fails_only_when_the_others_have_run_again(async_client, tasks):
    gym = Gym(async_client)

    @tasks.batch(size=2, limit=Limit(1))
    async def work(ctx: towline.AsyncBatchContext, names: list[str]) -> list[Exception | None]:
        await gym.hold("".join(names))
        await ctx.begin()
        return [towline.Fatal() if name == "b" else None for name in names]

    jobs = await async_client.enqueue_many(map(work.bind, "abcd"))
    async with gym.workers(tasks):
        await gym.expect("ab")
        gym.release("ab")
        await gym.expect("a")
        gym.release("a")
        await gym.expect("cd")
        assert [(await async_client.get(job)).state for job in jobs[:2]] == ["completed", "dead"]


@one_store
async def test_a_batch_takes_one_of_its_workers_slots(async_client, tasks):
    gym = Gym(async_client)

    @tasks.batch(size=3)
    async def work(names: list[str]) -> None:
        await gym.hold("".join(names))

    await async_client.enqueue_many(map(work.bind, "abcdefghi"))
    async with towline.Worker(async_client, tasks, concurrency=2, shutdown_timeout=0):
        await async_until(lambda: len(gym.running) == 2)
        assert (await async_client.stats()).states["running"] == 6
        assert [worker.running for worker in await async_client.workers()] == [2]


@one_store
def test_a_job_says_that_it_waits_for_its_batch_to_fill(client, tasks):
    work, _ = recording(tasks, size=3, wait=7200)
    with towline.Worker(client, tasks):
        job, _ = client.enqueue_many(work.bind(Doc(name)) for name in "ab")
        assert operate(client, explain.why, job.id).startswith("Its batch has 2 of 3 jobs, and waits up to ")


def test_a_batch_is_bounded_in_bytes_and_leaves_out_expired_jobs(url, tasks, monkeypatch):
    monkeypatch.setattr(batches, "MOST_BYTES", 1000)
    work, calls = recording(tasks, size=100, wait=0)
    with Sandbox(tasks, url=url) as box:
        late = box.client.enqueue(work.bind(Doc("z")), expires=1)
        box.client.enqueue_many(work.bind(Doc(name, "x" * 500)) for name in "abcde")
        box.advance(2)
        box.drain()
        assert (calls, states(box.client, late)) == (["ab", "cd", "e"], ["cancelled"])


@on_sql_servers
def test_a_locked_job_holds_up_none_of_the_others(client, url, tasks):
    work, calls = recording(tasks, size=3, wait=0)
    jobs = client.enqueue_many(work.bind(Doc(name)) for name in "abcd")
    with transaction(url) as tx:
        client.get(jobs[1], tx=tx, lock=True)
        with towline.Worker(client, tasks):
            client.wait(jobs[3], timeout=30)
            tx.rollback()
            client.wait(jobs[1], timeout=30)
    assert calls == ["acd", "b"]


async def test_several_workers_give_each_item_to_one_full_batch(async_client, tasks):
    calls = []

    @tasks.batch(size=10, wait=600)
    async def work(numbers: list[int]) -> None:
        calls.append(numbers)

    await async_client.enqueue_many(map(work.bind, range(300)))
    workers = [towline.Worker(async_client, tasks, concurrency=2) for _ in range(3)]
    await asyncio.gather(*(worker.serve(burst=True) for worker in workers))
    assert {len(numbers) for numbers in calls} == {10}
    assert sorted(n for numbers in calls for n in numbers) == list(range(300))


@pytest.mark.parametrize("transacts", [False, True], ids=["plain", "ctx.begin"])
def test_a_batch_makes_as_many_requests_whatever_its_size(url, monkeypatch, transacts):
    requests = []

    def counted(op, *_):
        reply = None
        while True:
            try:
                request = op.send(reply)
            except StopIteration as end:
                return end.value
            requests.append(request)
            reply = yield request

    for name in ("candidates", "lock", "update", "read", "complete_and_claim", "put", "append", "commit"):
        around_store_call(monkeypatch, url, name, counted)

    def requests_for(size):
        tasks = towline.Registry()

        @tasks.batch(size=size)
        def work(ctx: BatchContext, numbers: list[int]) -> list[int]:
            if transacts:
                ctx.begin()
            return numbers

        with Sandbox(tasks, url=url) as box:
            box.client.enqueue_many(map(work.bind, range(size)))
            requests.clear()
            box.drain()
            count = len(requests)
            assert box.client.stats().states["completed"] == size
        return count

    assert 0 < requests_for(200) < requests_for(2) + 10
