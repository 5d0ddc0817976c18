"""Several rules at once, costs, `Throttled` and overrides."""

import asyncio
import warnings
from datetime import timedelta

import pytest

import towline
from tests.conformance import quota_jobs
from tests.conformance.gym import Gym
from tests.conformance.watching import operate
from tests.support.steps import on_sql_servers, transaction
from tests.support.waiting import until
from towline import ConfigError, Limit, Rate, Throttled
from towline._common import clock
from towline._ops import pointers, timers
from towline.testing import Sandbox

one_store = pytest.mark.stores("sqlite")
TOKENS = Rate(100, 60, group="tokens", cost="cost")


@pytest.fixture
def tasks():
    return towline.Registry()


def states(box, task=None):
    return [job.state for job in box.enqueued(task)]


def settle(box):
    """Drain until no timer is about to fire."""
    for _ in range(3):
        box.drain()
        box.advance(10)


def test_no_rate_is_spent_unless_all_allow(url, tasks):
    shared, own = Rate(3, 60, group="shared"), Rate(1, 60, per="tenant", group="own")
    work = tasks.task(name="work", rate=[shared, own])(lambda tenant: None)
    with Sandbox(tasks, url=url) as box:
        box.client.enqueue_many(work.bind(tenant) for tenant in "aaabcd")
        box.drain()
        assert states(box) == ["completed", "pending", "pending", "completed", "completed", "pending"]


async def test_a_group_is_one_limit_whether_it_comes_first_or_second(async_client, tasks):
    gym, gpus, each = Gym(async_client), Limit(2, group="gpus"), Limit(1, per="tenant", group="each")

    @tasks.task(limit=[each, gpus])
    async def train(tenant: str, name: str):
        await gym.hold(name)

    @tasks.task(limit=gpus)
    async def render(name: str):
        await gym.hold(name)

    await async_client.enqueue_many(
        [train.bind("a", "a1"), train.bind("a", "a2"), render.bind("r"), train.bind("b", "b")]
    )
    async with gym.workers(tasks, 2):
        await gym.expect("a1", "r")
        gym.release("r")
        await gym.expect("a1", "b")
        gym.release("a1")
        await gym.expect("a2", "b")


@pytest.mark.parametrize("rules", [{"rate": TOKENS, "fair_by": "tenant"}, {"rate": TOKENS}], ids=["fair", "by age"])
def test_a_stream_of_small_jobs_does_not_starve_a_large_one(url, tasks, rules):
    ran = []
    work = tasks.task(name="work", **rules)(lambda tenant, cost: ran.append(cost))
    other = tasks.task(name="other", rate=TOKENS, queue="other")(lambda cost: ran.append(cost))
    with Sandbox(tasks, url=url) as box:
        for second in range(0, 120, 10):
            box.client.enqueue_many([work.bind("small", 5), other.bind(5)])
            if second == 30:
                box.client.enqueue(work.bind("large", 95))
            box.drain()
            box.advance(10)
        assert ran.index(95) <= 8


@one_store
@pytest.mark.parametrize(
    ("cost", "reason"),
    [(101, "more than all of its rate"), (-1, "from 0 up"), ("9", "from 0 up, not '9'; pass an int")],
)
def test_a_job_that_could_never_fit_dies_and_spends_nothing(url, tasks, cost, reason):
    ran = []
    work = tasks.task(name="work", rate=[TOKENS, Rate(1, 60, group="requests")])(lambda cost: ran.append(cost))
    with Sandbox(tasks, url=url) as box:
        bad, _ = box.client.enqueue_many([work.bind(cost), work.bind(99.5)])
        box.drain(raise_errors=False)
        assert (states(box), ran) == (["dead", "completed"], [99.5])
        assert reason in box.client.get(bad).error.message


@pytest.mark.parametrize("per", [None, "tenant"])
def test_the_real_cost_replaces_the_estimate(url, tasks, per):
    tokens = Rate(100, 60, group="tokens", cost="estimate", per=per)

    @tasks.task(rate=tokens)
    async def work(ctx: towline.AsyncContext, tenant: str, estimate: int, real: int):
        ctx.spent(tokens, 1000)
        ctx.spent("tokens", real)

    with Sandbox(tasks, url=url) as box:
        box.client.enqueue_many(work.bind("a", *costs) for costs in [(90, 10), (90, 10), (10, 75), (10, 0)])
        box.drain()
        assert states(box) == ["completed", "completed", "completed", "pending"]
        box.advance(60)
        box.drain()
        assert states(box)[-1] == "completed"


@pytest.mark.stores("sqlite", "postgres")
def test_a_child_process_corrects_a_cost_and_is_throttled_under_the_workers_default_rate(client):
    spends, waits, throttled, held = (quota_jobs.in_child.bind(*each) for each in [(90,), (90,), (1, 3600), (1,)])
    with towline.Worker(client, quota_jobs.tasks, rate=quota_jobs.TOKENS, concurrency=1):
        jobs = client.enqueue_many([spends, waits, throttled, held])
        until(lambda: client.get(jobs[2]).state == "scheduled", 90)
        client.wait(client.enqueue(quota_jobs.probe.bind()), timeout=30)
        assert [client.get(job).state for job in jobs] == ["completed", "completed", "scheduled", "pending"]


@pytest.mark.parametrize("rules", [{}, {"limit": Limit(5)}, {"rate": Rate(9)}], ids=["plain", "limit", "rate"])
def test_throttled_holds_the_task_or_its_rate_and_uses_no_attempt(url, tasks, rules):
    attempts = []

    @tasks.task(**rules)
    def call(ctx: towline.Context, n: int):
        attempts.append((n, ctx.attempt))
        if len(attempts) == 1:
            raise ExceptionGroup("as from a TaskGroup", [Throttled(timedelta(seconds=30))])

    other = tasks.task(name="other")(lambda: None)
    with Sandbox(tasks, url=url) as box:
        box.client.enqueue_many([call.bind(0), call.bind(1), other.bind()])
        for seconds in (0, 29.9):
            box.advance(seconds)
            box.drain()
            assert states(box) == ["scheduled", "pending", "completed"]
        box.advance(0.1)
        box.drain()
        assert sorted(attempts) == [(0, 1), (0, 1), (1, 1)]


def test_throttled_names_a_rate_and_holds_only_that_value(url, tasks):
    first, hosts, answers = Rate(50, group="first"), Rate(50, per="host", group="hosts"), [60]

    @tasks.task(rate=[first, hosts])
    def fetch(host: str):
        if answers:
            raise Throttled(answers.pop(), rate=hosts)

    ping = tasks.task(name="ping", rate=hosts)(lambda host: None)
    with Sandbox(tasks, url=url) as box:
        box.client.enqueue_many([fetch.bind("a"), ping.bind("a"), fetch.bind("b")])
        box.drain()
        assert states(box) == ["scheduled", "pending", "completed"]
        box.advance(60)
        box.drain()
        assert states(box) == ["completed"] * 3


@one_store
@pytest.mark.parametrize(
    ("act", "message"),
    [
        (lambda ctx: ctx.spent(Rate(7), 1), "is not a rate of the task work"),
        (lambda ctx: ctx.spent(TOKENS, float("nan")), "from 0 up"),
        (Throttled(1, rate="other"), "is not a rate of the task work"),
        (Throttled(float("inf")), "finite delay"),
        (Throttled(None), "needs a delay"),
    ],
)
def test_a_handlers_mistake_is_named(url, tasks, act, message):
    @tasks.task(rate=TOKENS)
    def work(ctx: towline.Context, cost: int):
        if isinstance(act, Exception):
            raise act
        act(ctx)

    with Sandbox(tasks, url=url) as box, pytest.raises(ValueError, match=message):
        box.client.enqueue(work.bind(1))
        box.drain()


@pytest.mark.parametrize(
    ("rules", "message"),
    [
        ({"rate": [Rate(1), Rate(2, group="a")]}, "needs a group"),
        ({"limit": [Limit(1, group="a"), Limit(2, group="a")]}, "needs a group"),
        ({"limit": [Limit(1, group=name, ordered=True) for name in "ab"]}, "two ordered limits"),
        ({"limit": [Rate(1, group="a")]}, "must be a Limit"),
        ({"rate": [Rate(1, group=name) for name in "abcdefg"]}, "at most 6"),
        ({"rate": Rate(1, cost="token")}, "names the argument 'token'.*tokens"),
    ],
)
def test_a_mistake_in_the_rules_is_named(tasks, rules, message):
    with pytest.raises(ConfigError, match=message):
        tasks.task(name="work", **rules)(lambda tokens: None)


def test_an_override_is_for_all_or_for_one_value_and_lasts_until_its_end(url, tasks):
    work = tasks.task(name="work", rate=Rate(1, 3600, per="tenant"))(lambda tenant: None)
    with Sandbox(tasks, url=url) as box:

        def done():
            box.drain()
            ran = [job.args["tenant"] for job in box.enqueued() if job.state == "completed"]
            return [ran.count(tenant) for tenant in (1, "1", 2)]

        box.client.enqueue_many(work.bind(tenant) for tenant in (1, "1", 2) for _ in range(5))
        assert done() == [1, 1, 1]
        box.client.override(work, 4, value=1)
        assert done() == [4, 1, 1]
        box.client.override("work", 0, value=2, until=(end := box.now + timedelta(seconds=90)))
        box.client.override("work", 2)
        assert done() == [4, 2, 1]
        listed = [(each.name, each.count, each.value, each.until) for each in box.client.overrides()]
        assert listed == [("work", 2, None, None), ("work", 4, 1, None), ("work", 0, 2, end)]
        box.advance(90)
        assert (done(), len(box.client.overrides())) == ([4, 2, 2], 2)
        box.client.override("work", None)
        box.client.override("work", None, value=1)
        box.advance(3600)
        assert (done(), box.client.overrides()) == ([5, 3, 3], [])


def test_a_job_larger_than_an_override_waits_and_lets_smaller_ones_by(url, tasks):
    work = tasks.task(name="work", rate=TOKENS)(lambda cost: None)
    with Sandbox(tasks, url=url) as box:
        box.client.override("tokens", 10)
        box.client.enqueue_many([*[work.bind(11)] * 5, work.bind(10)])
        box.drain()
        assert states(box) == [*["pending"] * 5, "completed"]
        box.client.override("tokens", None)
        box.drain()
        assert states(box) == ["completed"] * 6


def test_jobs_that_are_larger_than_different_overrides_each_start_when_their_own_ends(url, tasks):
    rates = [Rate(100, 60, group=name, cost=name) for name in ("read", "written")]
    work = tasks.task(name="work", rate=rates)(lambda read, written: None)
    with Sandbox(tasks, url=url) as box:
        box.client.override("read", 10)
        box.client.override("written", 10)
        box.client.enqueue_many([work.bind(50, 1), work.bind(1, 50)])
        settle(box)
        box.client.override("written", None)
        settle(box)
        assert states(box) == ["pending", "completed"]


@one_store
def test_removing_an_override_that_has_come_to_fit_several_rules_frees_its_jobs(client, tasks):
    rules = {"limit": Limit(1, per="tenant", group="vendor"), "rate": Rate(1, per="tenant", group="vendor")}
    work = tasks.task(name="work", **rules)(lambda tenant: None)
    client.override("vendor", 0)
    job = client.enqueue(work.bind(1))
    towline.Worker(client, tasks).run(burst=True)
    assert client.get(job).state == "pending"
    client.override("vendor", None)
    towline.Worker(client, tasks).run(burst=True)
    assert client.get(job).state == "completed"


def test_a_reset_that_is_seen_late_still_wakes_what_an_admission_under_way_defers(url, tasks):
    with Sandbox(tasks, url=url) as box:

        def run(op):
            return asyncio.run(operate(box.async_client, op))

        def fire():
            return run(lambda db: timers.fire(db, (), 8))

        run(lambda db: timers.reset(db, ["gate."]))
        box.advance(5)
        assert fire() == 0
        pointer = pointers.Pointer(pointers.PartitionKey("work", "default", "rules..1."), "500")
        late = [pointers.deferred(pointer, "gate.1", first=False), timers.timer("gate.1", clock.FOREVER)]
        run(lambda db: db.put_items(late))
        box.advance(1)
        assert fire() == 1


def test_an_override_that_is_set_before_any_worker_outlasts_deploys_and_a_burst_does_not_wait_for_a_pause(client):
    client.override("exports", 0)
    job = client.enqueue(towline.call("export"))
    for count in (1, 2):
        tasks = towline.Registry()
        tasks.task(name="export", limit=Limit(count, group="exports"))(lambda: None)
        towline.Worker(client, tasks).run(burst=True)
        assert client.get(job).state == "pending"
    with towline.Worker(client, tasks, poll_interval=3600):
        client.override("export", None)
        client.wait(job, timeout=30)


@pytest.mark.stores("sqlite", "postgres", "mariadb", "mysql")
@pytest.mark.parametrize("commits", [True, False])
def test_an_override_commits_with_the_callers_transaction(client, url, commits):
    with transaction(url) as tx:
        client.override("exports", 3, value="a", tx=tx)
        tx.commit() if commits else tx.rollback()
    assert len(client.overrides()) == commits


@on_sql_servers
def test_an_override_in_an_open_transaction_holds_up_no_job(client, url, tasks):
    work = tasks.task(name="work", limit=Limit(1, per="tenant"))(lambda tenant: None)
    with towline.Worker(client, tasks), transaction(url) as tx:
        client.override("work", 3, value="a", tx=tx)
        client.override("work", 3, value="b")
        client.wait(client.enqueue(work.bind("a")), timeout=30)


@pytest.mark.stores("redis")
def test_redis_refuses_an_override_in_a_transaction(client, url):
    with pytest.raises(towline.TransactionError, match="without tx="), transaction(url) as connection:
        client.override("exports", 3, tx=connection.pipeline())


@one_store
async def test_an_override_that_cannot_mean_what_it_says(url, tasks):
    tasks.task(name="both", limit=Limit(1, group="vendor"), rate=Rate(1, group="vendor"))(lambda: None)
    tasks.task(name="pair", limit=Limit(1, group="a"), rate=Rate(1, group="b"))(lambda: None)
    tasks.task(name="post", limit=Limit(1, ordered=True))(lambda: None)
    with Sandbox(tasks, url=url) as box:
        for arguments, options, message in [
            (("both", 2), {}, "fits several rules"),
            (("vendor", 2), {}, "fits several rules"),
            (("pair", 2), {}, "name one of those groups"),
            (("post", 2), {}, "is ordered"),
            (("post", 1), {"value": 5}, "has no `per`"),
            (("post", -1), {}, "from 0 up"),
            (("", 1), {}, "needs a rule's group"),
        ]:
            with pytest.raises(ConfigError, match=message):
                await box.async_client.override(*arguments, **options)
        with warnings.catch_warnings(action="error"), pytest.raises(UserWarning, match=r"'psot'.*post"):
            await box.async_client.override("psot", 0)
        assert await box.async_client.overrides() == []


def test_a_deploy_that_raises_a_rate_frees_the_tenants_that_it_was_holding(client):
    def deploy(count):
        tasks = towline.Registry()
        tasks.task(name="work", rate=Rate(count, 3600, per="tenant"))(lambda tenant: None)
        return towline.Worker(client, tasks)

    first, second = client.enqueue_many([towline.call("work", {"tenant": 1})] * 2)
    with deploy(1):
        client.wait(first, timeout=30)
    with deploy(2):
        client.wait(second, timeout=30)
