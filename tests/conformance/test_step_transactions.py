"""`ctx.prepare`, `ctx.begin` and the rest of the context."""

import asyncio
import math
import queue
import threading
from contextlib import closing, nullcontext, suppress

import pytest

import towline
from tests.faults.books import ledger_on
from tests.support.steps import Gate, Ledger, on_sql, on_sql_servers, sandbox, sql, states, transaction
from tests.support.stores import connect, query
from tests.support.waiting import until
from towline import Aborted, AsyncContext, Context, InvalidJob, Progress, Retry, StoreError, Worker
from towline._db.watchdog import watchdog

ONCE = Retry(max_attempts=1)


@pytest.fixture
def tasks():
    return towline.Registry(retry=ONCE)


@pytest.fixture
def ledger(url):
    return Ledger(url)


def run_all(url, tasks, calls):
    with sandbox(url, tasks) as box:
        refs = box.client.enqueue_many(calls)
        box.drain(raise_errors=False)
        return [box.client.get(ref) for ref in refs]


def deaf(client, tasks, **options):
    """A worker that hears of an abort from nothing but its own transactions."""
    quiet = towline.Client(client._core.url, notify=False)
    return Worker(quiet, tasks, lease=3000, heartbeat_interval=1000, poll_interval=1000, reap=False, **options)


@pytest.mark.stores("sqlite")
def test_an_error_that_cannot_be_printed_still_rolls_back(url, tasks, ledger):
    class Detached:
        def __str__(self):
            raise RuntimeError

    @tasks.task
    def work(ctx: Context):
        ledger.write(ctx.begin(), 1)
        raise TypeError(Detached())

    [job] = run_all(url, tasks, [work.bind()])
    assert (job.state, job.error.type, ledger.entries()) == ("dead", "TypeError", [])


@on_sql
def test_writes_commit_with_the_step_or_not_at_all(url, tasks, ledger):
    errors = {2: KeyError(), 3: towline.Cancel(), 4: towline.Reschedule(60), 5: Aborted("made up")}

    def end(n):
        if n in errors:
            raise errors[n]
        return {1: towline.call("next"), 6: math.nan, 7: towline.call("next").after(2**40)}.get(n)

    @tasks.task
    def plain(ctx: Context, n: int):
        with ctx.prepare() as db:
            ledger.write(db, 100 + n)
        assert 100 + n in ledger.entries()
        db = ctx.begin()
        ledger.write(db, n)
        ctx.client.enqueue(towline.call("child", {"n": n}), tx=db)
        return end(n)

    @tasks.task
    async def awaiting(ctx: AsyncContext, n: int):
        async with ctx.prepare() as db:
            await ledger.awrite(db, 100 + n)
        db = await ctx.begin()
        await ledger.awrite(db, n)
        await ctx.client.enqueue(towline.call("child", {"n": n}), tx=db)
        return end(n)

    with sandbox(url, tasks) as box:
        jobs = box.client.enqueue_many(
            task.bind(n).using(meta={"a": "b"}) for task in (plain, awaiting) for n in range(8)
        )
        box.drain(raise_errors=False)
        assert (
            states(box.client, *jobs) == ["completed", "pending", "dead", "cancelled", "scheduled", *["dead"] * 3] * 2
        )
        assert [(job.args["n"], job.meta) for job in box.enqueued("child")] == [(0, {"a": "b"}), (1, {"a": "b"})] * 2
    assert ledger.entries() == sorted([0, 1, *range(100, 108)] * 2)


def test_misuse_says_what_is_wrong(url, tasks):
    kept = []

    def inside_prepare(ctx):
        with ctx.prepare():
            ctx.begin()

    def left_open(ctx):
        kept.append(ctx.prepare())
        kept[-1].__enter__()

    cases = {
        "called twice": lambda ctx: (ctx.begin(), ctx.begin()),
        "after ctx.begin": lambda ctx: (ctx.begin(), ctx.prepare().__enter__()),
        "inside ctx.prepare(); leave": inside_prepare,
        "returned inside": left_open,
        "must be a function": lambda ctx: ctx.begin("a connection"),
        "a plain context manager": lambda ctx: ctx.begin(lambda: asyncio.sleep(0)),
        "": lambda ctx: ctx.begin(lambda: nullcontext(object())),
    }

    @tasks.task
    def misuse(ctx: Context, case: str):
        kept.append(ctx)
        cases[case](ctx)

    for case, job in zip(cases, run_all(url, tasks, map(misuse.bind, cases)), strict=True):
        assert (job.state, job.error.type) == ("dead", "TransactionError")
        assert case in job.error.message
    with pytest.raises(towline.TransactionError, match="after its step had ended"):
        kept[0].begin()


@on_sql
def test_a_handler_that_ends_its_own_transaction_or_job_fails(url, store, tasks, ledger):
    @tasks.task
    def meddle(ctx: Context, how: str):
        db = ctx.begin()
        ledger.write(db, 1)
        if how == "cancel":
            ctx.client.cancel(ctx.job_id, tx=db)
        elif how == "no tx":
            ctx.client.enqueue(towline.call("child"))
            raise KeyError
        else:
            getattr(db, how)()

    jobs = run_all(url, tasks, map(meddle.bind, ["commit", "rollback", "cancel", "no tx"]))
    no_tx = "TransactionError" if store == "sqlite" else "KeyError"
    assert [job.error.type for job in jobs] == [*["TransactionError"] * 3, no_tx]
    assert ledger.entries() == []


@pytest.mark.stores("sqlite", "postgres")
@pytest.mark.parametrize("fault", ["deferred constraint", "broken transaction"])
def test_a_transaction_that_cannot_commit_takes_its_continuation_and_unblocking_with_it(
    url, store, tasks, ledger, fault
):
    table = f"{ledger.table}_tree"
    query(url, f"CREATE TABLE {table} (id int PRIMARY KEY, up int REFERENCES {table} DEFERRABLE INITIALLY DEFERRED)")

    def source():
        connection = connect(url)
        if store == "sqlite":
            connection.execute("PRAGMA foreign_keys = ON")
        return closing(connection)

    @tasks.task
    def doomed(ctx: Context, continues: bool):
        db = ctx.begin(source)
        ledger.write(db, 1)
        if fault == "deferred constraint":
            sql(db, f"INSERT INTO {table} VALUES (1, 2)")
        else:
            with suppress(Exception):
                sql(db, f"INSERT {'OR ROLLBACK' * (store == 'sqlite')} INTO {table} VALUES (1, 1), (1, 1)")
        return towline.call("next").after(towline.call("child")) if continues else None

    with sandbox(url, tasks) as box:
        box.client.enqueue(towline.call("parent").after(doomed.bind(False)))
        box.client.enqueue(doomed.bind(True))
        box.drain(raise_errors=False)
        assert [(job.state, job.step) for job in box.enqueued()] == [("blocked", 1), ("dead", 1), ("dead", 1)]
    assert ledger.entries() == []


@pytest.mark.stores("mariadb", "mysql", "redis")
def test_so_does_one_that_mysql_has_rolled_back_or_that_redis_refuses(url, store, tasks):
    @tasks.task
    def doomed(ctx: Context, continues: bool):
        db = ctx.begin()
        ledger.write(db, 1)
        if store == "redis":
            db.execute_command("NO-SUCH-COMMAND")
        else:  # as a deadlock does
            sql(db, "ROLLBACK")
        return towline.call("next").after(towline.call("child")) if continues else None

    with closing(ledger_on(url)) as ledger, sandbox(url, tasks) as box:
        box.client.enqueue(towline.call("parent").after(doomed.bind(False)))
        box.client.enqueue(doomed.bind(True))
        box.drain(raise_errors=False)
        jobs = [(job.state, job.step, job.error and job.error.type) for job in box.enqueued()]
        assert jobs == [("blocked", 1, None), *[("dead", 1, "TransactionError")] * 2]
        assert ledger.entries() == []


@on_sql
def test_more_handlers_than_connections_queue_while_the_worker_goes_on(store, client, tasks, ledger, request):
    if request.config.getoption("hostile") and store == "postgres":
        request.applymarker(pytest.mark.xfail(reason="SERIALIZABLE steps that overlap can fail one another's attempts"))
    inside, go = [], threading.Event()

    @tasks.task
    def hold(ctx: Context, n: int):
        ledger.write(ctx.begin(), n)
        inside.append(n)
        assert go.wait(60)

    @tasks.task
    async def probe():
        pass

    jobs = client.enqueue_many(map(hold.bind, range(14)))
    with Worker(client, tasks, concurrency=15, heartbeat_interval=0.05):
        try:
            until(lambda: len(inside) == (1 if store == "sqlite" else 10))
            if store != "sqlite":
                seen = client.workers()[0].last_seen
                client.wait(client.enqueue(probe.bind()), timeout=60)
                until(lambda: client.workers()[0].last_seen > seen)
                assert len(inside) == 10
        finally:
            go.set()
        for job in jobs:
            client.wait(job, timeout=60)
    assert ledger.entries() == list(range(14))


@on_sql
def test_a_handler_that_swallows_aborted_commits_nothing_more(client, tasks, ledger):
    gate, seen = Gate(), queue.Queue()

    @tasks.task
    def stubborn(ctx: Context):
        gate.stop_here()
        with suppress(Aborted), ctx.prepare() as db:
            ledger.write(db, 1)
        seen.put(ctx.signal.reason)
        for more in (ctx.begin, lambda: ctx.client.enqueue(towline.call("child"))):
            try:
                more()
            except Aborted as error:
                seen.put(error.reason)

    job = client.enqueue(stubborn.bind())
    with deaf(client, tasks):
        gate.reached()
        client.cancel(job)
        gate.open()
    assert (list(seen.queue), ledger.entries()) == (["cancelled"] * 3, [])
    assert [job.state for job in client.jobs()] == ["cancelled"]


def test_an_async_one_is_cancelled(client, tasks):
    ended = queue.Queue()

    @tasks.task
    async def stubborn(ctx: AsyncContext):
        await ctx.client.delete(ctx.job_id)
        with suppress(Aborted):
            async with ctx.prepare():
                pass
        try:
            await asyncio.sleep(600)
        finally:
            ended.put(ctx.signal.reason)

    client.enqueue(stubborn.bind())
    with deaf(client, tasks, shutdown_timeout=0):
        assert ended.get(timeout=30) == "not_found"


@pytest.mark.stores("sqlite")
def test_a_timeout_ends_a_threads_wait_for_the_write_lock(url, client, tasks):
    gate, raised = Gate(), queue.Queue()

    @tasks.task(timeout=0.5)
    def waits(ctx: Context):
        gate.stop_here()
        try:
            ctx.begin()
        except Aborted as error:
            raised.put(error.reason)

    client.enqueue(waits.bind())
    with Worker(client, tasks), transaction(url) as tx:
        gate.reached()
        tx.execute("BEGIN IMMEDIATE")
        gate.open()
        assert raised.get(timeout=30) == "timeout"


@on_sql_servers
@pytest.mark.parametrize("awaits", [False, True], ids=["def", "async"])
@pytest.mark.parametrize("stage", ["begin", "run", "commit", "rollback"])
async def test_a_lent_connection_that_stops_answering_is_given_up(proxy, monkeypatch, awaits, stage):
    from tests.drivers.libraries import done, entered
    from tests.drivers.notes import report_mode
    from towline._db.address import parse
    from towline._store import open_store

    driver = open_store(parse(proxy.url)).driver
    lender = driver.handler_pool(1, is_async=awaits)
    async with entered(lender()) as db:
        tx = driver.transaction(db, is_async=awaits)
        if stage != "begin":
            await done(tx.begin())
        monkeypatch.setattr(tx._checkout.connection, "timeout", 0.1)
        watchdog.watch(tx._checkout.connection)
        proxy.stall()
        with pytest.raises(StoreError, match="did not answer"):
            await done(tx.run(report_mode) if stage == "run" else getattr(tx, stage)())
    proxy.resume()
    async with entered(lender()) as fresh:
        assert fresh is not db
    await done(lender.close())


@pytest.mark.parametrize("error", [GeneratorExit, StopIteration, StopAsyncIteration, SystemExit])
def test_exceptions_that_generators_treat_specially_fail_the_attempt_like_any_other(url, error):
    class Wrap(towline.Middleware):
        def handler(self, ctx):
            yield

        def prepare(self, ctx, tx):
            yield

    tasks = towline.Registry(retry=ONCE, middleware=[Wrap()])

    @tasks.task
    def plain(ctx: Context, where: str):
        if where == "begin":
            ctx.begin()
        with ctx.prepare() if where == "prepare" else nullcontext():
            raise error

    @tasks.task
    async def awaiting(ctx: AsyncContext, where: str):
        if where == "begin":
            await ctx.begin()
        async with ctx.prepare() if where == "prepare" else nullcontext():
            raise error

    jobs = run_all(url, tasks, [task.bind(where) for task in (plain, awaiting) for where in ("", "begin", "prepare")])
    from_coroutine = "RuntimeError" if error is StopIteration else error.__name__  # Python's own rule
    assert [job.error.type for job in jobs] == [error.__name__] * 3 + [from_coroutine] * 3


@pytest.mark.filterwarnings("error")
def test_returning_a_coroutine_is_explained_and_not_retried(url):
    tasks = towline.Registry()

    @tasks.task
    def forgetful():
        return asyncio.sleep(0)

    (job,) = run_all(url, tasks, [forgetful.bind()])
    assert job.state == "dead"
    assert "returned a coroutine" in job.error.message


def test_the_idempotency_key_is_one_for_each_step_of_each_job_of_each_installation(url):
    tasks, keys = towline.Registry(retry=Retry(delay=0)), []

    @tasks.task
    async def pay(ctx: AsyncContext):
        keys.append(ctx.idempotency_key)
        if ctx.attempt == 1:
            raise KeyError
        return pay.bind() if ctx.step == 1 else None

    for _ in range(2):
        run_all(url, tasks, [pay.bind(), pay.bind()])
    assert (len(keys), {keys.count(key) for key in keys}) == (16, {2})


def test_progress_is_coalesced_checked_and_seen_during_a_transaction(store, client, tasks, monkeypatch):
    from towline._worker import progress

    gate, writes, put = Gate(), [], progress.put_progress
    monkeypatch.setattr(progress, "put_progress", lambda db, reports: writes.append(1) or put(db, reports))

    class Measured(float):
        pass

    @tasks.task
    def count(ctx: Context):
        if store != "sqlite":
            ctx.begin()
        for bad in ([math.nan], [1, math.inf], [True], ["1"], [10**5000], [1, 2, "\0"]):
            with pytest.raises(InvalidJob):
                ctx.progress(*bad)
        for done in range(20_000):
            ctx.progress(done, 20_000)
        ctx.progress(Measured(0.5), 2**40, "nearly 🚢")
        gate.stop_here()
        return towline.call("next")

    job = client.enqueue(count.bind())
    with Worker(client, tasks):
        try:
            until(lambda: client.get(job).progress == Progress(0.5, 2**40, "nearly 🚢") or client.get(job).error)
        finally:
            gate.open()
    assert 0 < len(writes) < 50
    assert (client.get(job).step, client.get(job).progress) == (2, Progress(0.5, 2**40, "nearly 🚢"))


@on_sql
def test_a_handler_that_ends_its_own_job_in_its_transaction_fails_and_is_told_why(url, tasks):
    runs = []

    @tasks.task
    def meddle(ctx: Context, verb: str, final: bool):
        runs.append(ctx.job_id)
        if runs.count(ctx.job_id) == 1:  # or else the fault would make this test endless
            with nullcontext(ctx.begin()) if final else ctx.prepare() as db:
                getattr(ctx.client, verb)(ctx.job_id, tx=db)

    verbs = {"cancel": "cancelled", "delete": "deleted", "complete": "completed"}
    for job in run_all(url, tasks, [meddle.bind(verb, final) for verb in verbs for final in (False, True)]):
        assert (job.state, job.error.type) == ("dead", "TransactionError")
        assert f"{verbs[job.args['verb']]} its own job" in job.error.message
