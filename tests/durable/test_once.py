"""`ctx.once`: what is saved, what commits with it, and what a failure does."""

import asyncio
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, date, datetime
from decimal import Decimal
from functools import partial

import pytest

import towline
from tests.durable.support import function, journal_kinds, outcome
from tests.faults.books import ledger_on
from tests.support.counting import calls
from tests.support.workers import around_store_call
from towline import AsyncContext, Context, Retry

AT_ONCE = Retry(max_attempts=2, delay=0, jitter=0)


@dataclass
class Price:
    amount: Decimal


def price(amount) -> Price:
    return {"amount": amount}


@pytest.fixture
def ledger(url):
    with closing(ledger_on(url)) as ledger:
        yield ledger


def test_writes_commit_with_their_checkpoint_and_never_again(tasks, client, ledger):
    failed = set()

    def write(ctx, entry) -> int:
        ledger.write(ctx.begin(), entry)
        return fail_first(entry)

    async def awrite(ctx, entry) -> int:
        await ledger.awrite(await ctx.begin(), entry)
        return fail_first(entry)

    def fail_first(entry):
        if entry not in failed:
            failed.add(entry)
            raise ConnectionError(entry)
        return entry

    # Two attempts are enough for any number of failures, since each new checkpoint resets the count.
    @tasks.task(retry=AT_ONCE)
    def plain(ctx: Context):
        return [ctx.once("write", write, ctx, entry) for entry in (1, 2, 3)] + [write(ctx, 4)]

    @tasks.task(retry=AT_ONCE)
    async def awaited(ctx: AsyncContext):
        return [await ctx.once("write", awrite, ctx, entry) for entry in (5, 6, 7)] + [await awrite(ctx, 8)]

    jobs = client.enqueue_many([plain.bind(), awaited.bind()])
    towline.Worker(client, tasks).run(burst=True)
    assert [client.wait(job, timeout=0) for job in jobs] == [[1, 2, 3, 4], [5, 6, 7, 8]]
    assert sorted(ledger.entries()) == list(range(1, 9))
    assert [journal_kinds(client, job) for job in jobs] == [{}, {}]


def test_calls_that_run_at_once_each_have_their_own_transaction_and_key(tasks, client, ledger):
    keys, arrived = [], asyncio.Barrier(3)

    async def write(ctx, entry) -> int:
        await arrived.wait()
        keys.append(ctx.idempotency_key)
        await ledger.awrite(await ctx.begin(), entry)
        return entry

    @tasks.task(retry=AT_ONCE)
    async def together(ctx: AsyncContext):
        results = await asyncio.gather(*(ctx.once("write", write, ctx, entry) for entry in (1, 2, 3)))
        keys.append(ctx.idempotency_key)
        assert ctx.attempt == 2
        return results

    job = client.enqueue(together.bind())
    towline.Worker(client, tasks, concurrency=3).run(burst=True)
    assert (client.wait(job, timeout=0), sorted(ledger.entries())) == ([1, 2, 3], [1, 2, 3])
    assert (len(keys), len(set(keys))) == (5, 4)


@pytest.mark.parametrize("writes", [False, True])
@pytest.mark.parametrize("first", [False, True])
def test_an_attempt_that_has_lost_its_job_saves_nothing(tasks, client, ledger, writes, first):
    reached = []

    def lose(ctx) -> None:
        client.cancel(ctx.job_id)
        if writes:
            ledger.write(ctx.begin(), 1)

    @tasks.task
    def loser(ctx: Context):
        if not first:
            ctx.once("before", int)
        with suppress(towline.Aborted):
            ctx.once("lose", lose, ctx)
        ctx.once("after", reached.append, 1)

    job = client.enqueue(loser.bind())
    towline.Worker(client, tasks).run(burst=True)
    assert (client.get(job).state, ledger.entries(), reached) == ("cancelled", [], [])
    assert [each.name for each in function(client, job).checkpoints] == ([] if first else ["before"])


def test_running_again_reads_the_checkpoints_once(tasks, sandbox, url, monkeypatch):
    reads = []

    @tasks.task
    def many(ctx: Context):
        total = sum(ctx.once(f"é😀 {n % 7}", int, n) for n in range(30))
        ctx.sleep(1)
        return total

    with sandbox() as box:
        around_store_call(monkeypatch, url, "journal", lambda op, *args: reads.append(args) or op)
        job = outcome(box, many.bind())
        assert reads == []
        box.advance(1)
        box.drain()
        assert (box.client.wait(job), reads) == (435, [(job.id, "checkpoint")])


def test_the_work_of_a_checkpoint_does_not_grow_with_their_number(tasks, local):
    costs = []

    @tasks.task
    def many(ctx: Context):
        costs.extend(calls(partial(ctx.once, "count", int, n)) for n in range(300))

    with local() as box:
        outcome(box, many.bind())
    assert min(costs[-20:]) <= min(costs[5:25])


@pytest.mark.stores("postgres")
def test_a_checkpoint_is_one_statement_on_postgres(tasks, client, url, monkeypatch, request):
    if request.node.callspec.params["store"] == "pgbouncer":
        pytest.skip("behind a pooler, each request is a transaction with its own settings")
    statements, ours = [], threading.local()

    def count(op, *args):
        if getattr(ours, "on", False):
            statements.append(args)
        return op

    @tasks.task
    def three(ctx: Context):
        ours.on = True
        for n in range(3):
            ctx.once("count", int, n)
        ours.on = False

    around_store_call(monkeypatch, url, "query", count)
    around_store_call(monkeypatch, url, "open", count)
    client.enqueue(three.bind())
    towline.Worker(client, tasks).run(burst=True)
    assert len(statements) == 3


class Till:
    def price(self, amount) -> Price:
        return price(amount)

    async def __call__(self, amount) -> "Price":
        return price(amount)


@pytest.mark.parametrize("fn", [price, partial(price), Till().price, Till(), Price], ids=lambda fn: type(fn).__name__)
def test_every_run_gets_the_result_as_its_annotation_decodes_it(tasks, local, fn):
    seen = []

    @tasks.task
    async def priced(ctx: AsyncContext):
        seen.append(await ctx.once("price", fn, "1.10"))
        await ctx.sleep(1)

    with local() as box:
        outcome(box, priced.bind())
        box.advance(1)
        box.drain()
    assert seen == [Price(Decimal("1.10"))] * 2


def test_a_function_that_is_sent_to_a_thread_keeps_its_annotation(tasks, local):
    @tasks.task
    async def priced(ctx: AsyncContext):
        return await ctx.once("price", asyncio.to_thread, price, "1.10") == Price(Decimal("1.10"))

    with local(replay=True) as box:
        assert outcome(box, priced.bind()).output is True


def test_an_id_or_a_time_from_the_standard_library_keeps_its_type(tasks, local):
    @tasks.task
    def stamp(ctx: Context):
        made = ctx.once("id", uuid.uuid4), ctx.once("now", datetime.now, UTC), ctx.once("day", date.today)
        assert [type(each) for each in made] == [uuid.UUID, datetime, date]

    with local(replay=True) as box:
        job = box.client.enqueue(stamp.bind())
        box.drain()
        assert box.client.get(job).state == "completed"


def test_a_result_that_would_change_on_its_way_is_warned_about(tasks, local):
    @tasks.task
    def tag(ctx: Context):
        return type(ctx.once("id", lambda: uuid.uuid4())).__name__

    with local() as box, pytest.warns(towline.LossyValueWarning, match="once 'id'.*annotate"):
        assert outcome(box, tag.bind()).output == "str"


@pytest.mark.parametrize("then", ["returns", "checkpoints", "parks"])
def test_a_failure_that_is_caught_still_fails_the_attempt(tasks, local, then):
    other_branch = []

    @tasks.task
    def branch(ctx: Context):
        try:
            ctx.once("divide", divmod, 1, 0)
        except ZeroDivisionError:
            with suppress(Exception):
                if then == "checkpoints":
                    ctx.once("other", other_branch.append, 1)
                if then == "parks":
                    ctx.sleep(1)

    with local() as box:
        job = outcome(box, branch.bind())
        assert (job.state, job.error.type, other_branch) == ("retrying", "ZeroDivisionError", [])
        assert job.error.traceback.count("catch it inside the function and return a value") == 1
        assert journal_kinds(box.client, job) == {}


def test_a_call_that_is_cancelled_fails_the_attempt(tasks, local):
    @tasks.task
    async def impatient(ctx: AsyncContext):
        with suppress(TimeoutError):
            async with asyncio.timeout(0):
                await ctx.once("slow", asyncio.Event().wait)

    with local() as box:
        job = outcome(box, impatient.bind())
    assert job.state == "retrying" and "put the timeout inside the function" in job.error.message


@pytest.mark.parametrize("beside", ["a wait", "a failure"])
def test_a_call_in_progress_is_saved_before_the_attempt_ends(tasks, local, beside):
    async def slow() -> int:
        for _ in range(20):
            await asyncio.sleep(0)
        return 1

    @tasks.task
    async def both(ctx: AsyncContext):
        other = ctx.sleep(60) if beside == "a wait" else ctx.once("divide", divmod, 1, 0)
        first = [other, ctx.once("slow", slow)]
        await asyncio.gather(*(first if beside == "a wait" else reversed(first)))

    with local() as box:
        job = outcome(box, both.bind())
        assert job.state == ("scheduled" if beside == "a wait" else "retrying")
        assert "slow" in [each.name for each in function(box.client, job).checkpoints]


def test_threads_may_each_make_checkpoints_under_their_own_names(tasks, local):
    called = []

    @tasks.task
    def threaded(ctx: Context):
        with ThreadPoolExecutor(3) as threads:
            return list(threads.map(lambda n: ctx.once(f"item {n}", lambda: called.append(n) or n), range(6)))

    with local(replay=True) as box:
        assert outcome(box, threaded.bind()).output == list(range(6))
    assert sorted(called) == list(range(6))


def test_long_and_odd_names_stay_apart(tasks, sandbox):
    names = ["x" * 300 + "a", "x" * 300 + "b", "é" * 150, "a\0b", "a\\x00b", "\ud800", "a\1b", "A", "a", "a "]

    @tasks.task
    def named(ctx: Context):
        found = [ctx.once(name, int, n) for n, name in enumerate(names)]
        ctx.sleep(1)
        return found

    with sandbox() as box:
        job = outcome(box, named.bind())
        box.advance(1)
        box.drain()
        assert box.client.wait(job) == list(range(len(names)))


def test_a_checkpoint_runs_the_prepare_hooks_and_parking_no_hook_at_all(local):
    log = []

    class Hooks(towline.Middleware):
        @contextmanager
        def handler(self, ctx):
            try:
                yield
            except Exception:
                log.append("failed")
            finally:
                log.append("left")

        def prepare(self, ctx, tx):
            log.append("prepare")
            yield

        def complete(self, ctx, tx):
            log.append("complete")
            yield

    hooked = towline.Registry(middleware=[Hooks()])

    @hooked.task
    def work(ctx: Context):
        ctx.once("write", lambda: ctx.begin() and None)
        ctx.sleep(1)

    with towline.testing.Sandbox(hooked) as box:
        outcome(box, work.bind())
        box.advance(1)
        box.drain()
    assert log == ["prepare", "left", "complete", "left"]


def test_replay_shows_an_effect_that_is_not_in_a_checkpoint(tasks, local):
    mails = []

    @tasks.task
    def careless(ctx: Context):
        mails.append("welcome")
        ctx.once("follow up", mails.append, "follow up")

    with local(replay=True) as box:
        assert outcome(box, careless.bind()).state == "completed"
    assert mails == ["welcome", "follow up", "welcome"]


@pytest.mark.parametrize("replay", [False, True])
def test_a_crash_loses_the_steps_transaction_and_keeps_its_checkpoints(tasks, local, replay):
    charges, endings = [], []

    @tasks.task
    def pay(ctx: Context):
        ctx.once("charge", charges.append, 1)
        db = ctx.begin()
        db.execute("CREATE TABLE receipts (id)")  # it would fail if the first attempt had committed
        endings.append(ctx.attempt)

    with local(replay=replay) as box:
        job = box.client.enqueue(pay.bind())
        box.crash(job)
        box.drain()
        assert (box.client.get(job).state, charges, endings) == ("completed", [1], [1, 2])
        assert "job.reaped" in [event.name for event in box.client.history(job)]
        with pytest.raises(towline.JobNotFound):
            box.crash(99)


def test_a_crash_kills_a_job_that_runs_at_most_once(tasks, local):
    @tasks.task(at_most_once=True)
    def fire():
        pass

    with local() as box:
        box.crash(job := box.client.enqueue(fire.bind()))
        box.drain()
        assert (box.client.get(job).state, box.client.get(job).error.type) == ("dead", "WorkerLost")
