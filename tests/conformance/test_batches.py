"""`@tasks.batch`: what becomes of each member, whatever happens to the others."""

import asyncio
import logging
import signal

import pytest
import sqlalchemy
from sqlalchemy import orm

import towline
from tests.conformance import batch_jobs
from tests.conformance.batch_jobs import Item
from tests.conformance.gym import Gym
from tests.conformance.watching import operate, tamper
from tests.drivers.libraries import engine_url
from tests.support.steps import Gate, Ledger, names, on_sql, states
from tests.support.stores import connect, driver_url
from tests.support.waiting import async_until, until
from tests.support.workers import engine, with_timings
from towline import AsyncBatchContext, BatchContext, Retry
from towline._ops import views
from towline._ops.flow import batches
from towline.testing import Sandbox

one_store = pytest.mark.stores("sqlite")


@pytest.fixture
def tasks():
    return towline.Registry(strict=True)


class Writes:
    """Entries that a handler writes in its transaction, on any store."""

    def __init__(self, url):
        self.url, self.on_redis = url, url.startswith("redis")
        self.ledger = None if self.on_redis else Ledger(url)
        self.key = url.partition("namespace=")[2] + ":ledger"

    def add(self, db, entries):
        for entry in entries:
            db.rpush(self.key, entry) if self.on_redis else self.ledger.write(db, entry)

    async def aadd(self, db, entries):
        for entry in entries:
            db.rpush(self.key, entry) if self.on_redis else await self.ledger.awrite(db, entry)

    def committed(self):
        if not self.on_redis:
            return self.ledger.entries()
        with connect(self.url) as redis:
            return sorted(map(int, redis.lrange(self.key, 0, -1)))


@pytest.fixture
def writes(url):
    return Writes(url)


def enqueue(client, task, items):
    return client.enqueue_many(task.bind(item) for item in items)


def failures(client, jobs):
    """How many attempts each job has used up."""
    return [sum(name in ("failed", "dead", "reaped") for name in names(client, job)) for job in jobs]


def test_each_item_is_a_job_with_its_own_result(url, tasks):
    seen = []

    @tasks.task
    def negate(number: int) -> int:
        return -number

    @tasks.task
    def total(ctx: towline.Context) -> int:
        return sum(ctx.outputs(double))

    @tasks.batch(size=3)
    def double(ctx: BatchContext, numbers: list[int]) -> list[int | towline.Call[int] | Exception]:
        seen.append((ctx.items, ctx.meta))
        return [2 * numbers[0], negate.bind(numbers[1]), ValueError("not this one")]

    with Sandbox(tasks, url=url) as box:
        client = box.client
        jobs = [client.enqueue(double.bind(n), key=f"k{n}", meta={"n": str(n), "app": "a"}) for n in (5, 6, 7)]
        assert client.enqueue(double.bind(9), key="k5").id == jobs[0].id
        dependant = client.enqueue(total.bind().after(*jobs[:2]))
        box.drain(raise_errors=False)
        assert [client.wait(job, timeout=0) for job in (*jobs[:2], dependant)] == [10, -6, 4]
        failed = client.get(jobs[2])
        assert (failed.state, failed.args, failed.error.message) == ("retrying", {"item": 7}, "not this one")
        assert names(client, jobs[0]) == ["enqueued", "started", "completed"]
    [(items, shared)] = seen
    assert [(each.job_id, each.attempt, each.meta["n"]) for each in items] == [
        (job.id, 1, n) for job, n in zip(jobs, "567", strict=True)
    ]
    assert len({each.idempotency_key for each in items}) == 3
    assert shared == {"app": "a"}


@pytest.mark.parametrize("is_async", [False, True], ids=["def", "async def"])
def test_a_result_that_is_an_exception_rolls_back_and_the_others_run_again(url, tasks, writes, is_async):
    calls, heard = [], []

    @tasks.task
    def then() -> str:
        return "continued"

    def results(numbers):
        calls.append(numbers)
        return [KeyError(n) if n == 1 else then.bind() if n == 3 else n for n in numbers]

    def blocking(ctx: BatchContext, numbers: list[int]):
        writes.add(ctx.begin(), numbers)
        return results(numbers)

    async def awaiting(ctx: AsyncBatchContext, numbers: list[int]):
        await writes.aadd(await ctx.begin(), numbers)
        return results(numbers)

    task = tasks.batch(awaiting if is_async else blocking, size=4)
    with towline.Client(url) as client:
        client.migrate()
        jobs = enqueue(client, task, range(4))
        dependant = client.enqueue(then.bind().after(jobs[2]))
        towline.Worker(client, tasks, listeners=[heard.append]).run(burst=True)
        assert calls == [[0, 1, 2, 3], [0, 2, 3]]
        assert writes.committed() == [0, 2, 3]
        assert [client.get(job).output for job in (*jobs, dependant)] == [0, None, 2, "continued", "continued"]
        assert failures(client, jobs) == [0, 1, 0, 0]
    events = [[event.name[4:] for event in heard if event.job_id == job.id] for job in jobs]
    completed = ["started", "completed"]
    assert events == [completed, ["started", "failed"], completed, ["started", "continued", *completed]]


@pytest.mark.parametrize(("size", "bad"), [(8, 0), (8, 5), (2, 0)])
def test_halving_finds_the_one_bad_item(url, tasks, writes, size, bad, caplog):
    calls = []

    @tasks.batch(size=size)
    def save(ctx: BatchContext, numbers: list[int]) -> None:
        calls.append(numbers)
        writes.add(ctx.begin(), numbers)
        if bad in numbers:
            raise ValueError("a bad item")

    with Sandbox(tasks, url=url) as box:
        jobs = enqueue(box.client, save, range(size))
        with pytest.raises(ValueError, match="a bad item"):
            box.drain()
        assert states(box.client, *jobs) == ["retrying" if n == bad else "completed" for n in range(size)]
        assert failures(box.client, jobs) == [n == bad for n in range(size)]
        assert writes.committed() == [n for n in range(size) if n != bad]
    assert len(calls) == 2 * size.bit_length() - 1
    assert caplog.text.count("runs again in halves: ValueError: a bad item") == 1


@pytest.mark.parametrize("error", [ConnectionError, towline.Fatal])
def test_in_an_outage_halving_stops_and_each_item_backs_off(url, tasks, error):
    calls, down = [], [True]

    @tasks.batch(size=32, retry=Retry(delay=60))
    async def send(numbers: list[int]) -> None:
        calls.append(numbers)
        if down:
            raise error("the vendor is down")

    with Sandbox(tasks, url=url) as box:
        jobs = enqueue(box.client, send, range(32))
        box.drain(raise_errors=False)
        assert len(calls) == 2 * 5
        assert failures(box.client, jobs) == [1] * 32
        died = [numbers[0] for numbers in calls if len(numbers) == 1 and error is towline.Fatal]
        assert states(box.client, *jobs) == ["dead" if n in died else "retrying" for n in range(32)]
        down.clear()
        box.advance(61)
        box.drain()
        assert calls[10:] == [[n for n in range(32) if n not in died]]


@pytest.mark.parametrize("how", ["cancel", "delete", "complete", "another worker"])
@pytest.mark.not_serializable("postgres")
def test_a_member_that_is_taken_rolls_the_transaction_back(client, store, tasks, writes, how):
    calls = []

    def take():
        if len(calls) == 1 and how == "another worker":
            tamper(client, jobs[1], token=1, holder=1)
        elif len(calls) == 1:
            getattr(client, how)(jobs[1])

    @tasks.batch(size=3)
    def save(ctx: BatchContext, numbers: list[int]) -> None:
        calls.append(numbers)
        if store == "sqlite":  # its one writer cannot be interrupted
            take()
        writes.add(ctx.begin(), numbers)
        if store != "sqlite":
            take()

    jobs = enqueue(client, save, range(3))
    towline.Worker(client, tasks, reap=False).run(burst=True)
    assert calls == [[0, 1, 2], [0, 2]]
    assert writes.committed() == [0, 2]
    assert [names(client, jobs[n]) for n in (0, 2)] == [["enqueued", "started", "completed"]] * 2


def test_a_cancelled_member_rolls_back_prepare_even_if_the_handler_swallows_that(client, tasks, writes):
    calls = []

    @tasks.batch(size=2)
    def save(ctx: BatchContext, numbers: list[int]) -> None:
        calls.append(numbers)
        client.cancel(jobs[0])
        try:
            with ctx.prepare() as db:
                writes.add(db, numbers)
        except towline.Aborted:
            calls.append("aborted")

    jobs = enqueue(client, save, range(2))
    towline.Worker(client, tasks).run(burst=True)
    assert (calls, writes.committed()) == ([[0, 1], "aborted", [1]], [1])
    assert states(client, *jobs) == ["cancelled", "completed"]


@on_sql
def test_a_handler_that_cancels_a_member_in_its_own_transaction_fails_that_one(url, tasks):
    @tasks.batch(size=2)
    def save(ctx: BatchContext, numbers: list[int]) -> None:
        if 0 in numbers:
            ctx.client.cancel(ctx.items[0].job_id, tx=ctx.begin())

    with Sandbox(tasks, url=url) as box:
        jobs = enqueue(box.client, save, range(2))
        with pytest.raises(towline.TransactionError, match="a job of its own batch"):
            box.drain()
        assert states(box.client, *jobs) == ["retrying", "completed"]


async def test_a_call_goes_on_until_all_its_members_are_cancelled(async_client, tasks):
    gym = Gym(async_client)

    @tasks.batch(size=2)
    async def work(names: list[str]) -> None:
        await gym.hold("".join(names))

    a, b, c, d = await async_client.enqueue_many(map(work.bind, "abcd"))
    async with gym.workers(tasks):
        await gym.expect("ab", "cd")
        await async_client.cancel([a, c, d])
        await gym.expect("ab")
        gym.release("ab")
        await async_client.wait(b, timeout=30)
    assert gym.started == ["ab", "cd"]
    assert (await async_client.get(a)).state == "cancelled"


@one_store
async def test_members_that_wait_for_their_half_stay_ours_unless_they_are_cancelled(async_client, tasks):
    gym = Gym(async_client)

    @tasks.batch(size=4)
    async def work(names: list[str]) -> None:
        await gym.hold("".join(names))

    jobs = await async_client.enqueue_many(map(work.bind, "abcd"))
    async with towline.Worker(async_client, tasks, shutdown_timeout=0) as worker:
        await async_until(lambda: gym.running)
        gym.release("abcd", ValueError())
        await async_until(lambda: "ab" in gym.running)
        await async_client.cancel(jobs[2])
        dispatcher = engine(worker).dispatcher
        dispatcher.pacing.schedule("reconcile", 0)
        dispatcher.dispatch_soon()
        await async_until(lambda: not dispatcher.pacing.unsure_of_claims)
        gym.release("ab")
        await async_until(lambda: "d" in gym.running)
    assert gym.started == ["abcd", "ab", "d"]
    assert [event.name for event in await async_client.history(jobs[3])][1:] == ["job.started", "job.released"]


@one_store
def test_a_shutdown_hands_back_every_member_with_no_attempt_used(client, tasks):
    gate = Gate()

    @tasks.batch(size=4)
    def work(ctx: BatchContext, numbers: list[int]) -> None:
        if len(numbers) == 4:
            raise ValueError
        gate.open()
        ctx.signal.wait()

    jobs = enqueue(client, work, range(4))
    with towline.Worker(client, tasks, shutdown_timeout=0):
        gate.stop_here()
    assert states(client, *jobs) == ["pending"] * 4
    assert failures(client, jobs) == [0] * 4


@pytest.mark.long
@pytest.mark.not_serializable("postgres")
def test_after_a_worker_is_killed_each_member_runs_alone_and_commits_once(client, url, store, start_worker, tmp_path):
    calls, ledger = tmp_path / "calls", None if store == "redis" else Ledger(url)
    items = [Item(n, str(calls), "kill once" * (n == 1), ledger and ledger.table) for n in range(4)]
    jobs = enqueue(client, batch_jobs.in_thread, items)
    assert start_worker("tests.conformance.batch_jobs").wait(60) == -signal.SIGKILL
    with towline.Worker(client, batch_jobs.tasks, heartbeat_interval=0.1, reap_interval=0.1):
        assert [client.wait(job, timeout=60) for job in jobs] == [0, 2, 4, 6]
    assert sorted(calls.read_text().splitlines()) == ["0", "0 1 2 3", "1", "2", "3"]
    assert ledger is None or ledger.entries() == [0, 1, 2, 3]


@one_store
def test_a_sandbox_crashes_a_whole_batch_and_serves_a_durable_function(url, tasks, writes):
    calls = []

    @tasks.batch(size=3)
    def double(ctx: BatchContext, numbers: list[int]) -> list[int]:
        calls.append(numbers)
        writes.add(ctx.begin(), numbers)
        return [2 * n for n in numbers]

    @tasks.task
    def parent(ctx: towline.Context) -> list[int]:
        return ctx.gather(map(double.bind, (4, 5, 6)))

    with Sandbox(tasks, url=url) as box:
        jobs = enqueue(box.client, double, (1, 2, 3))
        box.crash(jobs[1])
        gathered = box.client.enqueue(parent.bind())
        box.drain()
        assert sorted(calls) == [[1], [1, 2, 3], [2], [3], [4, 5, 6]]
        assert failures(box.client, jobs) == [1, 1, 1]
        assert (box.client.wait(gathered, timeout=0), writes.committed()) == ([8, 10, 12], [1, 2, 3, 4, 5, 6])


@pytest.mark.stores("postgres")
def test_a_sqlalchemy_session_commits_with_the_batch(url, tasks):
    ledger, database = Ledger(url), sqlalchemy.create_engine(engine_url(driver_url(url), "postgresql+psycopg"))

    @tasks.batch(size=3, wait=0)
    def save(ctx: BatchContext, numbers: list[int]) -> list[Exception | None]:
        db = ctx.begin(orm.sessionmaker(database))
        for number in numbers:
            db.execute(sqlalchemy.text(ledger.insert(number)))
        return [towline.Fatal() if number == 1 else None for number in numbers]

    with towline.Client(url) as client:
        client.migrate()
        jobs = enqueue(client, save, range(3))
        towline.Worker(client, tasks).run(burst=True)
        database.dispose()
        assert (states(client, *jobs), ledger.entries()) == (["completed", "dead", "completed"], [0, 2])


@pytest.mark.long
def test_in_a_child_process(client, url, store, tmp_path):
    calls, ledger = tmp_path / "calls", None if store == "redis" else Ledger(url)
    does = ["", "raise", "refuse", "", "", "kill", "", ""]
    jobs = enqueue(
        client, batch_jobs.in_child, [Item(n, str(calls), does[n], ledger and ledger.table) for n in range(8)]
    )
    towline.Worker(client, batch_jobs.tasks, concurrency=1).run(burst=True)
    assert [client.get(job).output for job in jobs] == [0, None, None, 6, 8, None, 12, 14]
    assert [client.get(jobs[n]).error.type for n in (1, 2, 5)] == ["Fatal", "Fatal", "ProcessDied"]
    assert calls.read_text().splitlines()[-5:] == ["4 5 6 7", "4", "5", "6", "7"]
    assert ledger is None or ledger.entries() == [0, 3, 4, 6, 7]


@one_store
def test_a_call_that_times_out_is_halved(client, tasks):
    @tasks.batch(size=4, timeout=0.2, retry=Retry(max_attempts=1))
    async def work(numbers: list[int]) -> None:
        if 2 in numbers:
            await asyncio.Event().wait()

    jobs = enqueue(client, work, range(4))
    towline.Worker(client, tasks).run(burst=True)
    assert states(client, *jobs) == ["completed", "completed", "dead", "completed"]
    assert client.get(jobs[2]).error.type == "TimeoutError"


@one_store
def test_halving_leaves_no_more_threads_stuck_than_the_worker_has_slots(client, tasks):
    gate, calls = Gate(), []

    @tasks.batch(size=8, timeout=0.05, retry=Retry(delay=60))
    def work(numbers: list[int]) -> None:
        calls.append(numbers)
        gate.stop_here()

    jobs = enqueue(client, work, range(8))
    with with_timings(towline.Worker(client, tasks, concurrency=2), abort_grace=0.01):
        until(lambda: states(client, *jobs) == ["retrying"] * 8)
        gate.open()
    assert [len(numbers) for numbers in calls] == [8, 4]


@pytest.mark.stores("postgres", "mariadb", "mysql", "redis")
def test_a_commit_that_an_outage_of_the_store_cuts_off_is_not_lost_or_doubled(client, proxy, tasks, writes):
    gate, calls = Gate(), []

    @tasks.batch(size=4, retry=Retry(delay=0))
    def save(ctx: BatchContext, numbers: list[int]) -> None:
        calls.append(numbers)
        writes.add(ctx.begin(), numbers)
        if len(calls) == 1:
            gate.stop_here()

    jobs = enqueue(client, save, range(4))
    with towline.Client(proxy.url) as through, towline.Worker(through, tasks, recovery=Retry(delay=0.05)):
        gate.reached()
        proxy.refuse()
        gate.open()
        until(lambda: len(calls) >= 4)
        proxy.resume()
        for job in jobs:
            client.wait(job, timeout=60)
    assert writes.committed() == [0, 1, 2, 3]


def test_an_item_that_does_not_fit_or_an_output_that_cannot_be_stored_dies_alone(url, tasks):
    calls = []

    @tasks.batch(size=4)
    def invert(ctx: BatchContext, numbers: list[int]) -> list[float]:
        calls.append((numbers, [each.job_id for each in ctx.items]))
        return [1 / n if n else float("inf") for n in numbers]

    with Sandbox(tasks, url=url) as box:
        jobs = box.client.enqueue_many(towline.call("invert", {"item": item}) for item in (1, "two", 0, 4))
        box.drain(raise_errors=False)
        assert states(box.client, *jobs) == ["completed", "dead", "dead", "completed"]
        assert "does not fit" in box.client.get(jobs[1]).error.message
    assert calls == [([1, 0, 4], [jobs[n].id for n in (0, 2, 3)])]


@one_store
@pytest.mark.parametrize(
    ("result", "state", "message"),
    [([], "dead", "given 1 item and returned 0 results"), (7, "dead", "returned 7; return a list")],
)
def test_a_handler_must_return_one_result_for_each_item(url, tasks, result, state, message):
    work = tasks.batch(lambda items: result, name="work", size=2)
    with Sandbox(tasks, url=url) as box:
        jobs = enqueue(box.client, work, range(2))
        with pytest.raises(towline.InvalidJob, match=message):
            box.drain()
        assert states(box.client, *jobs) == [state] * 2


@one_store
def test_cancel_and_reschedule_as_results_and_when_raised(url, tasks):
    @tasks.batch(size=4)
    def work(words: list[str]) -> list[Exception | None]:
        if "raise cancel" in words:
            raise towline.Cancel
        if "raise later" in words:
            raise towline.Reschedule(60)
        return [{"cancel": towline.Cancel(), "later": towline.Reschedule(60)}.get(word) for word in words]

    with Sandbox(tasks, url=url) as box:
        jobs = enqueue(box.client, work, ["cancel", "later", "", "raise cancel", "", "", "raise later", ""])
        box.drain()
        assert states(box.client, *jobs) == ["cancelled", "scheduled", "completed", "cancelled", *["scheduled"] * 4]
        assert failures(box.client, jobs) == [0] * 8


@one_store
def test_middleware_wraps_each_call_and_its_transaction_does_not_repeat_a_handler_that_opened_none(url, writes):
    calls = []

    class Audit(towline.Middleware):
        def handler(self, ctx):
            yield len(ctx.items)

        def complete(self, ctx, tx):
            yield
            writes.add(tx, [99])

    tasks = towline.Registry(middleware=[audit := Audit()])

    @tasks.batch(size=2, logs="failed")
    def work(ctx: BatchContext, numbers: list[int]) -> list[int | Exception]:
        calls.append(ctx.get(audit))
        logging.getLogger("app").warning("sent")
        with pytest.raises(AttributeError, match=r"use ctx.items\[i\].idempotency_key"):
            ctx.idempotency_key  # noqa: B018
        return [1, ValueError()]

    with Sandbox(tasks, url=url) as box:
        jobs = enqueue(box.client, work, range(2))
        box.drain(raise_errors=False)
        assert (calls, states(box.client, *jobs), writes.committed()) == ([2], ["completed", "retrying"], [99])
        assert [[entry.message for entry in box.client.logs(job)] for job in jobs] == [[], ["sent"]]


def test_members_find_each_other_after_they_have_finished_or_failed(client, tasks):
    work = tasks.batch(lambda numbers: [ValueError() if n == 1 else n for n in numbers], name="work", size=2, wait=0)
    ids = [job.id for job in enqueue(client, work, range(5))]
    towline.Worker(client, tasks).run(burst=True)

    def members(db, job_id):
        return (yield from batches.members(db, (yield from views.row(db, job_id))))

    assert [operate(client, members, job_id) for job_id in ids] == [ids[:2], ids[:2], ids[2:4], ids[2:4], []]
