"""Flow control with many tenants, tasks and queues, with jobs that were enqueued by name, and during deploys."""

import asyncio
from collections import Counter
from contextlib import ExitStack

import pytest

import towline
from tests.conformance.gym import Gym
from tests.support.steps import on_sql_servers, transaction
from tests.support.waiting import async_until, until
from tests.support.workers import around_store_call, with_timings
from towline import Limit, Rate, Worker, call
from towline._ops.flow import admission, survey
from towline._ops.flow.plan import remember
from towline._ops.flow.survey import Memory, Request
from towline._store.values import Claimant, ClaimRequest
from towline.testing import Sandbox

pytestmark = pytest.mark.long


@pytest.fixture
def tasks():
    return towline.Registry()


def test_a_newcomer_is_started_without_reading_the_throttled_tenants(client, url, tasks, monkeypatch):
    digest = tasks.task(name="digest", rate=Rate(1, 3600, per="user"))(lambda user: None)
    client.enqueue_many([digest.bind(2 * user) for user in range(400)] * 2)
    with Worker(client, tasks, concurrency=100):
        until(lambda: client.stats()["completed"] == 400)
        client.wait(client.enqueue(digest.bind(1)), timeout=30)
        read = []

        def note(op, kind, names=()):
            read.extend(names if kind == "rate" else ())
            return op

        around_store_call(monkeypatch, url, "records", note)
        client.wait(client.enqueue(digest.bind(401)), timeout=30)
        assert len(set(read)) in (1, 2)  # its own gate, and perhaps the last newcomer's
        assert client.stats()["pending"] == 400


@pytest.mark.stores("postgres", "mariadb", "mysql", "redis")
def test_an_admission_makes_as_many_requests_for_many_tasks_queues_and_tenants_as_for_one(client, store):
    def admit(jobs, flows, requests):
        request, claimant = Request(flows, ClaimRequest(40, [], None)), Claimant(len(requests) + 1, 1, "w")

        def op():
            plan = yield from admission.prepare(jobs.db, request, Memory(), claimant.token)
            return (yield from admission.carry_out(jobs, plan, claimant))

        steps, reply = op(), None
        try:
            while True:
                requests.append(steps.send(reply))
                reply = yield requests[-1]
        except StopIteration as end:
            return end.value

    def requests_for(task_count, queues, tenants):
        tasks, rules = towline.Registry(), {"limit": Limit(99, per="tenant"), "rate": Rate(99, per="tenant")}
        made = [tasks.task(name=f"{task_count}.{n}", **rules)(lambda tenant: None) for n in range(task_count)]
        for _ in range(2):  # the first makes the rules' locks
            client.enqueue_many(made[n % task_count].bind(n % tenants).using(queue=f"q{n % queues}") for n in range(40))
            requests = []
            claims = client._do(client._core.write(None, admit, {each.name: each._flow({}) for each in made}, requests))
            assert len(claims) == 40
        return len(requests)

    counts = {requests_for(*sizes) for sizes in [(1, 1, 1), (40, 1, 1), (2, 40, 1), (4, 1, 40)]}
    assert len(counts) == 1 and counts.pop() <= {"postgres": 3, "redis": 5}.get(store, 20)


@pytest.mark.stores("postgres")
def test_an_admission_that_starts_nothing_keeps_the_prepared_statements(client, tasks):
    flow = tasks.task(name="work", limit=Limit(1))(lambda: None)._flow({})
    request = Request({"work": flow}, ClaimRequest(1, [], None))
    for _ in range(4):
        op = client._core.write(None, admission.under_locks, flow.locks, request, Memory(), Claimant(1, 1, "w"))
        assert client._do(op)[1] == []
    assert client._read(lambda db: db.query("SELECT name FROM pg_prepared_statements"))


def test_a_partition_that_is_served_and_then_waits_is_read_once(client, tasks):
    """Each is a reason to read it ahead. Read twice, its next job would start twice."""
    work = tasks.task(name="work", rate=Rate(2, 1, per="tenant"))(lambda tenant: None)
    jobs, memory = client.enqueue_many([work.bind("a")] * 4), Memory()
    request = Request({"work": work._flow({})}, ClaimRequest(10, [], None))

    def prepare():
        return client._do(client._core.write(None, lambda jobs: admission.prepare(jobs.db, request, memory, 1)))

    plan = prepare()
    client._do(client._core.write(None, admission.carry_out, plan, Claimant(1, 1, "w")))
    remember(plan, memory, 10)
    [partition] = prepare().survey.partitions
    assert [head.id for head in partition.jobs] == [job.id for job in jobs[2:]]


@pytest.mark.parametrize("fair", [{}, {"fair_by": "tenant"}], ids=["by age", "in turns"])
def test_full_partitions_that_have_gone_to_the_back_do_not_widen_the_next_read(client, tasks, fair):
    work = tasks.task(name="work", limit=Limit(1, per="tenant"), **fair)(lambda tenant: None)
    client.enqueue_many([work.bind(tenant) for tenant in range(100)] * 2)
    request, memory = Request({"work": work._flow({})}, ClaimRequest(10, [], None)), Memory()
    for token in (1, 2, 3):
        plan = client._do(client._core.write(None, lambda jobs: admission.prepare(jobs.db, request, memory, 1)))
        assert (len(plan.survey.partitions), len(plan.starts)) == (10, 10)
        client._do(client._core.write(None, admission.carry_out, plan, Claimant(token, 1, "w")))
        remember(plan, memory, 10)


def test_a_slot_that_is_freed_during_a_survey_is_not_given_to_a_later_job(client, tasks, monkeypatch):
    """The earlier job's task was known to be held up, so its partitions were left unread."""
    early, late = (tasks.task(name=name, limit=Limit(1, group="vendor"))(lambda: None) for name in ("early", "late"))
    running, waiting = client.enqueue_many([early.bind()] * 2)
    request, memory = (
        Request({each.name: each._flow({}) for each in (early, late)}, ClaimRequest(10, [], None)),
        Memory(),
    )

    def admit():
        plan = client._read(admission.prepare, request, memory, 1)
        client._do(client._core.write(None, admission.carry_out, plan, Claimant(1, 1, "w")))
        remember(plan, memory, 10)
        return [head.id for head, _ in plan.starts]

    assert admit() == [running.id]
    client.enqueue(late.bind())
    between_reads = survey._read_order
    with monkeypatch.context() as patch:
        patch.setattr(survey, "_read_order", lambda *args: client.delete(running) and between_reads(*args))
        assert admit() == []
    assert admit() == [waiting.id]


def test_a_start_is_dated_when_it_is_written_unless_a_rate_has_counted_it(client, tasks):
    """Or a job's history could show it starting before the job whose slot it took had ended."""
    limited = tasks.task(name="limited", limit=Limit(1))(lambda: None)
    rated = tasks.task(name="rated", rate=Rate(1))(lambda: None)
    client.enqueue_many([limited.bind(), rated.bind()])
    request = Request({each.name: each._flow({}) for each in (limited, rated)}, ClaimRequest(2, [], None))

    plan = client._do(client._core.write(None, lambda jobs: admission.prepare(jobs.db, request, Memory(), 1)))
    between = client._do(client._core.write(None, lambda jobs: jobs.db.now()))
    claims = client._do(client._core.write(None, admission.carry_out, plan, Claimant(1, 1, "w")))
    started = {claim.task: claim.started_at for claim in claims}
    assert started["rated"] == plan.survey.reading.now < between < started["limited"]


def test_tenants_behind_a_shared_rate_all_get_their_turns(url, tasks):
    ran = []
    work = tasks.task(name="work", rate=Rate(10, 60, per="region"), fair_by="tenant")(
        lambda region, tenant: ran.append(tenant)
    )
    with Sandbox(tasks, url=url) as box:
        box.client.enqueue_many(work.bind("north", tenant) for tenant in range(30) for _ in range(3))
        for _ in range(3):
            box.drain()
            box.advance(60)
    assert sorted(ran) == list(range(30))


def test_a_task_that_is_held_up_as_a_whole_hides_no_other(url, tasks):
    costly = tasks.task(name="costly", rate=Rate(10, 60, cost="cost"), limit=Limit(1, per="n"))(lambda n, cost: None)
    other = tasks.task(name="other", limit=Limit(1))(lambda: None)
    with Sandbox(tasks, url=url) as box:
        box.client.enqueue_many(costly.bind(n, 7).using(priority=5) for n in range(1200))
        job = box.client.enqueue(other.bind())
        box.drain()
        assert (box.client.get(job).state, box.client.stats()["completed"]) == ("completed", 2)


async def test_a_freed_slot_goes_to_its_tenants_next_job_among_many_that_are_full(async_client, tasks):
    gym = Gym(async_client)

    @tasks.task(limit=Limit(1, per="tenant"))
    async def work(tenant: int, n: int):
        await gym.hold((tenant, n))

    await async_client.enqueue_many(work.bind(tenant, n) for n in range(2) for tenant in range(40))
    async with gym.workers(tasks, concurrency=50, poll_interval=3600):
        await gym.expect(*((tenant, 0) for tenant in range(40)))
        gym.release((33, 0))
        await gym.expect(*((tenant, int(tenant == 33)) for tenant in range(40)))


def test_priority_holds_among_tenants_whose_rates_open_together(url, tasks):
    ran = []
    work = tasks.task(name="work", rate=Rate(1, 60, per="tenant"))(lambda tenant: ran.append(tenant))
    with Sandbox(tasks, url=url) as box:
        box.client.enqueue_many(work.bind(tenant) for tenant in range(30))
        box.drain()
        box.client.enqueue_many(work.bind(tenant).using(priority=int(tenant == 29)) for tenant in range(30))
        box.drain()
        box.advance(60)
        box.drain()
    assert (ran[30], len(ran)) == (29, 60)


def test_a_paused_queue_with_many_tenants_hides_no_other_and_resumes_whole(url, tasks):
    work = tasks.task(name="work", limit=Limit(1, per="tenant"))(lambda tenant: None)
    with Sandbox(tasks, url=url) as box:
        box.client.pause("bulk")
        box.client.enqueue_many(work.bind(tenant).using(queue="bulk", priority=5) for tenant in range(40))
        box.client.enqueue(work.bind(0))
        box.drain()
        assert box.client.stats()["completed"] == 1
        box.client.resume("bulk")
        box.drain()
        assert box.client.stats()["completed"] == 41


def test_a_tenants_backlog_by_name_does_not_go_ahead_of_anothers_first_job(client, tasks):
    ran = []

    @tasks.task(fair_by="tenant")
    async def export(tenant: int):
        ran.append(tenant)

    client.enqueue_many([*[call("export", {"tenant": 1})] * 2500, call("export", {"tenant": 2})])
    with Worker(client, tasks):
        until(lambda: 2 in ran, 90)
    assert ran.index(2) <= 20


@pytest.mark.parametrize("others", [1, 1100])
def test_an_ordered_line_keeps_its_order_however_its_jobs_were_enqueued(client, tasks, others):
    ran = []

    @tasks.task(limit=Limit(1, per="account", ordered=True))
    async def post(account: int, n: int):
        if account == 1:
            ran.append(n)

    client.enqueue(call("post", {"account": 1, "n": 1}))
    client.enqueue(call("post", {"account": 1, "n": 2}, priority=5))
    last = client.enqueue(post.bind(1, 3), priority=9)
    client.enqueue_many(call("post", {"account": 2 + n, "n": 0}, priority=5) for n in range(others))
    with Worker(client, tasks, concurrency=50):
        client.wait(last, timeout=90)
    assert ran == [1, 2, 3]


def test_cancelling_the_job_that_an_ordered_line_waits_for_lets_the_next_one_go(url, tasks):
    @tasks.task(limit=Limit(1, ordered=True), retry=towline.Retry(delay=300))
    def post(n: int):
        assert n

    with Sandbox(tasks, url=url) as box:
        failing, behind = box.client.enqueue_many([post.bind(0), post.bind(1)])
        box.drain(raise_errors=False)
        box.client.cancel(failing)
        box.drain()
        assert box.client.get(behind).state == "completed"


@on_sql_servers
@pytest.mark.parametrize("by_name", [False, True])
def test_a_locked_job_holds_up_only_an_ordered_line_of_its_own(client, url, tasks, by_name):
    count = tasks.task(name="count", limit=Limit(1))(lambda account: None)
    post = tasks.task(name="post", limit=Limit(1, per="account", ordered=True))(lambda account: None)

    def enqueue(task, *accounts):
        return client.enqueue_many(call(task.name, {"account": n}) if by_name else task.bind(n) for n in accounts)

    limited, (first, second, other) = enqueue(count, *range(25)), enqueue(post, 1, 1, 2)
    with ExitStack() as stack:
        with transaction(url) as tx:
            for job in (*limited[:20], first):
                client.get(job, tx=tx, lock=True)
            stack.enter_context(Worker(client, tasks, concurrency=2))
            for job in (*limited[20:], other):
                client.wait(job, timeout=30)
            assert client.get(second).state == "pending"
        until(lambda: client.stats()["completed"] == 28)


@pytest.mark.parametrize("rules", [{"limit": Limit(1), "fair_by": "tenant"}, {}], ids=["other rules", "no rules"])
async def test_workers_with_different_rules_relabel_each_job_once(async_client, url, monkeypatch, rules):
    def deploy(name, concurrency, **rules):
        tasks = towline.Registry()

        @tasks.task(**rules)
        async def export(tenant: int):
            await asyncio.Event().wait()

        tasks.task(name=name, limit=Limit(1), queue="probes")(lambda: None)
        worker = Worker(async_client, tasks, concurrency=concurrency, shutdown_timeout=0)
        return export, with_timings(worker, longest_throttle=0)

    def note(op, columns, rows):
        relabelled.update(row.id for row in rows if "part" in columns and row.task == "export")
        return op

    (export, old), (_, new), relabelled = deploy("probe", 2, limit=Limit(1)), deploy("new", 1, **rules), Counter()
    await async_client.enqueue_many(export.bind(n) for n in range(20))
    around_store_call(monkeypatch, url, "update", note)
    async with old, new:
        await async_until(lambda: len(relabelled) >= 19)
        for _ in range(5):  # each has the old worker look for jobs to label
            await async_client.wait(await async_client.enqueue(call("probe", queue="probes")), timeout=30)
    assert set(relabelled.values()) == {1}


async def test_a_partition_that_has_lost_its_pointer_is_found_by_a_running_worker(
    async_client, url, tasks, monkeypatch
):
    """As are those of version 1's clients, which write none."""
    work = tasks.task(name="work", limit=Limit(1, per="tenant"))(lambda tenant: None)
    async with Worker(async_client, tasks):
        await async_client.wait(await async_client.enqueue(work.bind(0)), timeout=30)
        with monkeypatch.context() as patch:
            patch.setattr("towline._ops.enqueue._pointers", lambda *args: [])
            await async_client.enqueue_many(work.bind(tenant) for tenant in range(300))

        async def all_done():
            return (await async_client.stats())["completed"] == 301

        await async_until(all_done, 60)
