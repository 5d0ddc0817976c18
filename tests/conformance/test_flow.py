"""Limits, rates, turn-taking and pauses."""

from collections import Counter

import pytest

import towline
from tests.conformance.gym import Gym
from tests.conformance.watching import operate
from tests.support.waiting import async_until
from towline import Limit, Rate, Retry
from towline.testing import Sandbox


@pytest.fixture
def gym(async_client):
    return Gym(async_client)


@pytest.fixture
def tasks():
    return towline.Registry()


async def test_a_limit_holds_across_workers_for_each_value(gym, tasks):
    @tasks.task(limit=Limit(2, per="tenant"))
    async def work(tenant: str, n: int):
        await gym.hold(f"{tenant}{n}")

    await gym.client.enqueue_many([work.bind("a", n) for n in range(4)] + [work.bind("b", 0)])
    async with gym.workers(tasks, 2):
        await gym.expect("a0", "a1", "b0")
        gym.release("a1")
        await gym.expect("a0", "a2", "b0")


async def test_a_group_shares_one_limit_with_calls_by_name_and_continuations(gym, tasks):
    vendor = Limit(1, group="vendor")

    @tasks.task(limit=vendor)
    async def first():
        await gym.hold("first")

    @tasks.task(limit=vendor, aliases=["old"])
    async def second(name: str):
        await gym.hold(name)

    @tasks.task
    async def lead_in():
        return second.bind("continued")

    async with gym.workers(tasks):
        await gym.client.enqueue(first.bind())
        await gym.expect("first")
        named = await gym.client.enqueue(towline.call("old", {"name": "named"}))

        async def in_line():  # until a worker has labelled it, a later job may go first
            return (await operate(gym.client, lambda db: db.read([named.id])))[0].part

        await async_until(in_line)
        await gym.client.enqueue(lead_in.bind())
        await gym.expect("first")
        gym.release("first")
        await gym.expect("named")
        gym.release("named")
        await gym.expect("continued")


@pytest.mark.parametrize(
    "ending",
    [
        *("returns", "continues", "raises", "fatal", "reschedules", "cancels"),
        *("cancelled", "deleted", "completed", "times out"),
    ],
)
async def test_every_way_that_an_attempt_ends_frees_its_slot(gym, tasks, ending):
    shared = Limit(1, group="one")

    @tasks.task(limit=shared, timeout=0.2 if ending == "times out" else None)
    async def first():
        await gym.hold("first")
        return towline.call("next") if ending == "continues" else None

    @tasks.task(limit=shared)
    async def second():
        await gym.hold("second")

    job, waiting = await gym.client.enqueue_many([first.bind(), second.bind()])
    errors = {
        "returns": None,
        "continues": None,
        "raises": ValueError(),
        "fatal": towline.Fatal(),
        "reschedules": towline.Reschedule(60),
        "cancels": towline.Cancel(),
    }
    acts = {"cancelled": gym.client.cancel, "deleted": gym.client.delete, "completed": gym.client.complete}
    async with gym.workers(tasks):
        await async_until(lambda: gym.started)
        if ending in errors:
            gym.release("first", errors[ending])
        elif ending in acts:
            await acts[ending](job)
        await gym.expect("second")
        assert (await gym.client.get(waiting)).attempt == 1


async def test_throttled_jobs_hold_no_slot_of_the_worker(gym, tasks):
    @tasks.task(limit=Limit(1))
    async def narrow(n: int):
        await gym.hold(n)

    jobs = await gym.client.enqueue_many(narrow.bind(n) for n in range(50))
    async with gym.workers(tasks, concurrency=2):
        await gym.expect(0)  # its probes ran in the one slot that is left
        assert {(job.state, job.attempt) for job in [await gym.client.get(each) for each in jobs[1:4]]} == {
            ("pending", 0)
        }


async def test_a_shutdown_frees_the_slot_and_a_changed_limit_holds_from_the_next_deploy(gym):
    def deploy(limit):
        tasks = towline.Registry()

        @tasks.task(limit=limit)
        async def work(tenant: str, n: int):
            await gym.hold(f"{tenant}{n}")

        return tasks, work

    tasks, work = deploy(Limit(1))
    await gym.client.enqueue_many(work.bind(tenant, n) for tenant in "ab" for n in range(3))
    for limit, expected in [
        (Limit(1), "a0"),
        (Limit(2), "a0 a1"),
        (Limit(1, per="tenant"), "a0 b0"),
        (None, "a0 a1 a2 b0 b1 b2"),
        (Limit(1, per="n", ordered=True), "a0 a1 a2"),
    ]:
        tasks, _ = deploy(limit)
        async with gym.workers(tasks):
            await gym.expect(*expected.split())


def test_an_ordered_step_keeps_its_place_through_retries(url, tasks):
    ran = []

    @tasks.task(limit=Limit(1, per="account", ordered=True), retry=Retry(delay=10))
    def post(ctx: towline.Context, account: str, n: int):
        ran.append(f"{account}{n}")
        if (account, n, ctx.attempt) == ("a", 0, 1):
            raise ValueError

    with Sandbox(tasks, url=url) as box:
        box.client.enqueue(post.bind("a", 0))
        box.client.enqueue(towline.call("post", {"account": "a", "n": 1}))
        box.client.enqueue(post.bind("a", 2), priority=50)
        box.client.enqueue(post.bind("b", 0))
        box.drain(raise_errors=False)
        assert ran == ["a0", "b0"]
        box.advance(10)
        box.drain()
        assert ran == ["a0", "b0", "a0", "a1", "a2"]


def test_a_step_joins_an_ordered_line_when_it_can_first_run_and_leaves_when_it_moves_on(url, tasks):
    ran = []

    @tasks.task(limit=Limit(1, ordered=True), retry=Retry(max_attempts=1))
    def post(name: str):
        ran.append(name)
        if name == "dies":
            raise ValueError
        return post.bind("continued") if name == "continues" else None

    with Sandbox(tasks, url=url) as box:
        gate = box.client.enqueue(towline.call("outside"), delay=float("inf"))
        box.client.enqueue(post.bind("blocked").after(gate))
        box.client.enqueue(post.bind("delayed"), delay=5)
        box.client.enqueue_many(post.bind(name) for name in ["continues", "dies", "plain"])
        box.advance(1)
        box.drain(raise_errors=False)
        assert ran == ["continues", "dies", "plain", "continued"]
        box.advance(10)
        box.client.complete(gate)
        box.drain()
        assert ran[4:] == ["delayed", "blocked"]


def test_a_rate_is_a_sliding_window_that_counts_retries(url, tasks):
    starts = []

    @tasks.task(rate=Rate(3, seconds=10), retry=Retry(delay=0))
    def call(ctx: towline.Context, n: int):
        starts.append(box.now)
        if n == 0 and ctx.attempt == 1:
            raise ValueError

    with Sandbox(tasks, url=url) as box:
        zero = box.now
        box.client.enqueue(call.bind(0))
        box.drain(raise_errors=False)
        box.advance(6)
        box.client.enqueue_many(call.bind(n) for n in range(1, 6))
        for seconds in (0, 3.999, 0.001, 5.999, 0.001, 4):
            box.advance(seconds)
            box.drain()
        assert [(at - zero).total_seconds() for at in starts] == [0, 0, 6, 10, 10, 16, 20]


def test_a_rate_for_each_value_shared_by_a_group(url, tasks):
    rate, ran = Rate(2, seconds=60, per="host", group="crawl"), Counter()

    @tasks.task(rate=rate)
    def page(host: str):
        ran[host] += 1

    @tasks.task(rate=rate, limit=Limit(1))
    def image(size: int, host: str = "a"):
        ran[host] += 1

    with Sandbox(tasks, url=url) as box:
        box.client.enqueue_many([page.bind("a"), image.bind(1), image.bind(2, "a"), page.bind("b")])
        box.drain()
        assert ran == {"a": 2, "b": 1}
        box.advance(60)
        box.drain()
        assert ran == {"a": 3, "b": 1}


@pytest.mark.stores("sqlite")
def test_values_are_told_apart_by_their_json_as_in_version_1(tasks):
    @tasks.task(rate=Rate(1, 60, per="value"))
    def work(value: object):
        pass

    with Sandbox(tasks) as box:
        box.client.enqueue_many(work.bind(value) for value in [1, 1.0, "1", True] * 2)
        box.drain()
        assert Counter(job.state for job in box.enqueued()) == {"completed": 4, "pending": 4}


async def test_a_worker_wakes_when_a_rate_has_room_again(async_client, tasks):
    @tasks.task(rate=Rate(2, seconds=0.1))
    async def call():
        pass

    jobs = await async_client.enqueue_many([call.bind()] * 6)
    await towline.Worker(async_client, tasks, poll_interval=3600).serve(burst=True)
    starts = sorted([(await async_client.get(job)).started_at for job in jobs])
    assert min((late - early).total_seconds() for early, late in zip(starts, starts[2:], strict=False)) >= 0.1


@pytest.mark.parametrize("rules", [{}, {"limit": Limit(1)}, {"rate": Rate(100)}, {"limit": Limit(1, per="n")}], ids=str)
def test_values_take_turns(url, tasks, rules):
    ran = []

    @tasks.task(fair_by="tenant", **rules)
    def work(tenant: str, n: int):
        ran.append(tenant)

    with Sandbox(tasks, url=url) as box:
        box.client.enqueue_many(
            work.bind(tenant, n) for tenant, count in (("a", 6), ("b", 2), ("c", 2)) for n in range(count)
        )
        box.drain()
    assert [sorted(ran[:3]), sorted(ran[3:6]), ran[6:]] == [list("abc"), list("abc"), list("aaaa")]


def test_a_shared_rate_is_spent_in_turns_across_tasks(url, tasks):
    rate, ran = Rate(4, group="api"), []

    @tasks.task(rate=rate, fair_by="tenant")
    def read(tenant: str):
        ran.append(tenant)

    @tasks.task(rate=rate, fair_by="tenant")
    def write(tenant: str):
        ran.append(tenant)

    with Sandbox(tasks, url=url) as box:
        box.client.enqueue_many([read.bind("a"), write.bind("a")] * 5 + [write.bind("b")] * 5)
        box.drain()
    assert Counter(ran) == {"a": 2, "b": 2}


def test_priority_and_age_hold_between_limited_and_plain_jobs(url, tasks):
    ran = []

    @tasks.task(limit=Limit(5, per="n"))
    def limited(n: int):
        ran.append(n)

    @tasks.task
    def plain(n: int):
        ran.append(n)

    with Sandbox(tasks, url=url) as box:
        for task, n, priority in [(plain, 3, 0), (limited, 4, 0), (plain, 5, 0), (limited, 2, 5), (plain, 1, 9)]:
            box.client.enqueue(task.bind(n), priority=priority)
        box.drain()
    assert ran == [1, 2, 3, 4, 5]


async def test_more_lines_than_one_page_are_all_reached(async_client, tasks):
    @tasks.task(rate=Rate(1, seconds=3600, per="n"))
    async def once(n: int):
        pass

    await async_client.enqueue_many([once.bind(n) for n in range(250)] * 2)
    async with towline.Worker(async_client, tasks, concurrency=50):

        async def counts():
            stats = await async_client.stats()
            return stats["completed"], stats["pending"]

        async def first_of_each():
            return await counts() == (250, 250)

        await async_until(first_of_each)
        await async_client.wait(await async_client.enqueue(once.bind(999)), timeout=30)
        assert await counts() == (251, 250)


def test_a_paused_queue_starts_nothing_until_it_is_resumed(url, tasks):
    ran = []

    @tasks.task
    def plain(name: str):
        ran.append(name)

    @tasks.task(limit=Limit(1))
    def limited(name: str):
        ran.append(name)

    with Sandbox(tasks, url=url) as box:
        box.client.pause("mail")
        box.client.pause("mail")
        box.client.enqueue_many(
            task.bind(queue).using(queue=queue) for task in (plain, limited) for queue in ("mail", "Mail")
        )
        box.drain()
        assert (ran, box.client.stats().paused) == (["Mail", "Mail"], ("mail",))
        box.client.resume("mail")
        box.drain()
        assert (ran[2:], box.client.stats().paused) == (["mail", "mail"], ())


def test_arguments_that_no_longer_fit_do_not_jam_a_line(url, tasks):
    @tasks.task(limit=Limit(1, per="tenant"))
    def work(tenant: str):
        pass

    with Sandbox(tasks, url=url) as box:
        bad, good = box.client.enqueue_many([towline.call("work", {"other": 1}), work.bind("a")])
        box.drain(raise_errors=False)
        assert [box.client.get(job).state for job in (bad, good)] == ["dead", "completed"]


@pytest.mark.stores("sqlite")
def test_two_definitions_of_a_group_stop_the_worker_from_starting(client, tasks):
    @tasks.task(limit=Limit(1, group="vendor"))
    def one():
        pass

    @tasks.task(limit=Limit(2, group="vendor"))
    def two():
        pass

    with pytest.raises(towline.ConfigError, match="group vendor has two definitions"):
        towline.Worker(client, tasks).run(burst=True)


def test_a_call_that_leaves_an_argument_out_shares_the_line_of_its_default(url, tasks):
    @tasks.task(rate=Rate(1, seconds=60, per="tenant"))
    def work(tenant: str = "main"):
        pass

    with Sandbox(tasks, url=url) as box:
        box.client.enqueue_many([work.bind("main"), towline.call("work"), towline.call("work", {"tenant": "other"})])
        box.drain()
        assert [job.state for job in box.enqueued(work)] == ["completed", "pending", "completed"]


def test_a_call_by_name_gets_its_turn_behind_a_backlog(url, tasks):
    started = []

    @tasks.task(fair_by="tenant")
    async def work(tenant: str):
        started.append(tenant)

    with Sandbox(tasks, url=url) as box:
        box.client.enqueue_many([*[work.bind("busy")] * 10, towline.call("work", {"tenant": "quiet"})])
        box.drain()
    assert started.index("quiet") <= 2
