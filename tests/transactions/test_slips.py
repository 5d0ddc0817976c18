"""Ordinary slips in a handler. None may lose a write, repeat one, or be blamed on another job."""

import asyncio
from contextlib import nullcontext

import pytest

import towline
from tests.drivers.libraries import SOURCES, SQL, Way, django_alias, done, each, entered, execute
from tests.support.needs import need_module
from tests.support.steps import Ledger, on_sql, sandbox
from tests.support.stores import driver_url, query
from towline import call

pytestmark = on_sql


def sources(*names):
    return [way for way in SOURCES if way.name.removeprefix("sqlalchemy-") in names]


SESSIONS = sources("pysqlite-Session", "aiosqlite-Session", "psycopg-Session", "asyncpg-Session")
ASYNC_POOL = Way("handler-pool-async", SQL, True, lambda url: nullcontext())


def blocking(coroutine):
    with pytest.raises(StopIteration) as end:
        coroutine.send(None)
    return end.value.value


def coloured(way, body):
    """`body` is written with `await`, and is made a plain function for a way that blocks."""
    return body if way.awaits else lambda *args: blocking(body(*args))


async def run_step(way, url, body):
    tasks = towline.Registry(retry=towline.Retry(max_attempts=1))

    async def awaiting(ctx: towline.AsyncContext):
        return await body(ctx)

    def plain(ctx: towline.Context):
        return blocking(body(ctx))

    tasks.task(name="step")(awaiting if way.awaits else plain)
    with sandbox(url, tasks) as box:
        job = box.client.enqueue(call("step"))
        await done((box.adrain if way.awaits else box.drain)(raise_errors=False))
        return box.client.get(job)


def ledger_model(ledger):
    sqlalchemy, orm = need_module("sqlalchemy"), need_module("sqlalchemy.orm")

    class Entry(orm.declarative_base()):
        __tablename__ = ledger.table
        entry = sqlalchemy.Column(sqlalchemy.BigInteger, primary_key=True, autoincrement=False)

    return Entry


@each(
    [*sources("sqlite3", "aiosqlite", "psycopg", "psycopg2", "asyncpg-pool-begun", "psycopg-engine.begin"), *SESSIONS]
)
@pytest.mark.parametrize("given", ["argument", "closure"])
async def test_a_checkpoint_is_not_saved_ahead_of_writes_in_the_handlers_own_transaction(way, url, given):
    ledger = Ledger(url)

    async def body(ctx):
        async with entered(source()) as db:
            await done(ctx.once("read", coloured(way, read), db))
            if given == "argument":
                await done(ctx.once("write", coloured(way, write), db))
            else:
                await done(ctx.once("write", lambda: coloured(way, write)(db)))
            await done(ctx.sleep(60))

    async def read(db):
        await done(execute(db, f"SELECT * FROM {ledger.table}"))

    async def write(db):
        await done(execute(db, ledger.insert(1)))

    async with way.open(url) as source:
        job = await run_step(way, url, body)
    assert job.state == "dead"
    assert "'write'" in job.error.message
    assert "has not committed" in job.error.message


@each([*SESSIONS, *sources("pymysql-Session")])
async def test_nor_ahead_of_objects_in_its_own_session(way, url):
    model = ledger_model(Ledger(url))

    async def body(ctx):
        async with entered(source()) as db:
            await done(ctx.once("add", coloured(way, add), db))
            await done(ctx.sleep(60))

    async def add(db):
        db.add(model(entry=1))

    async with way.open(url) as source:
        job = await run_step(way, url, body)
    assert job.state == "dead"
    assert "has not committed" in job.error.message


@each(SESSIONS)
async def test_checkpoints_may_share_a_session_if_each_commits_its_writes(way, url):
    ledger = Ledger(url)
    model = ledger_model(ledger)

    async def body(ctx):
        async def begun(db):
            await done(ctx.begin(lambda: nullcontext(db)))
            db.add(model(entry=1))

        async def committed(db):
            db.add(model(entry=2))
            await done(db.commit())

        async with entered(source()) as db:
            await done(ctx.once("begun", coloured(way, begun), db))
            await done(ctx.once("committed", coloured(way, committed), db))

    async with way.open(url) as source:
        job = await run_step(way, url, body)
    assert (job.state, ledger.entries()) == ("completed", [1, 2])


@each(SESSIONS)
async def test_a_write_to_a_session_whose_block_has_ended_does_not_pass_for_done(way, url):
    async def body(ctx):
        async with entered(ctx.prepare(source)) as db:
            pass
        await done(ctx.client.enqueue(call("child"), tx=db))

    async with way.open(url) as source:
        job = await run_step(way, url, body)
    assert job.state == "dead"
    assert "after its transaction had ended" in job.error.message


@each(sources("pysqlite-Session"))
async def test_middleware_may_commit_such_a_session(way, url):
    ledger, sessions = Ledger(url), []

    class Commits(towline.Middleware):
        def handler(self, ctx):
            yield
            sessions.pop().commit()

    tasks = towline.Registry(middleware=[Commits()])

    @tasks.task
    def step(ctx: towline.Context):
        with ctx.prepare(source) as db:
            sessions.append(db)
        execute(db, ledger.insert(1))

    async with way.open(url) as source:
        with sandbox(url, tasks) as box:
            box.client.enqueue(step.bind())
            box.drain()
    assert ledger.entries() == [1]


@each(sources("aiosqlite", "psycopg-async", "asyncpg", "asyncmy", "asyncpg-Session"))
async def test_two_transactions_cannot_share_one_connection(way, url):
    ledger = Ledger(url)
    begun, ended = asyncio.Event(), asyncio.Event()

    async def body(ctx):
        async def first():
            await execute(await ctx.begin(lambda: nullcontext(shared)), ledger.insert(1))
            begun.set()
            await ended.wait()

        async def second():
            await begun.wait()
            try:
                await ctx.begin(lambda: nullcontext(shared))
            finally:
                ended.set()

        await asyncio.gather(ctx.once("first", first), ctx.once("second", second))

    async with way.open(url) as source, source() as shared:
        job = await run_step(way, url, body)
    assert "a connection of its own" in job.error.message
    assert ledger.entries() == [1]


@each([ASYNC_POOL])
async def test_a_task_that_outlives_a_failed_handler_cannot_write(way, url):
    ledger, failed, left = Ledger(url), asyncio.Event(), []

    tasks = towline.Registry(retry=towline.Retry(delay=0))

    async def write(db):
        await failed.wait()
        await ledger.awrite(db, 1)

    @tasks.task
    async def step(ctx: towline.AsyncContext):
        db = await ctx.begin()
        if ctx.attempt == 1:
            left.append(asyncio.create_task(write(db)))  # as `asyncio.gather` leaves the others when one raises
            raise KeyError
        failed.set()
        await asyncio.gather(*left, return_exceptions=True)
        await ledger.awrite(db, 1)

    with sandbox(url, tasks) as box:
        box.client.enqueue(step.bind())
        await box.adrain(raise_errors=False)
    assert ledger.entries() == [1]


@pytest.mark.parametrize("then", ["leaves the block", "rolls the block back"])
def test_a_transaction_inside_the_handlers_own_atomic_block_leaves_nothing_open(url, then):
    ledger, tasks = Ledger(url), towline.Registry(retry=towline.Retry(max_attempts=1))
    with django_alias(driver_url(url)) as alias:
        db = need_module("django.db")

        @tasks.task
        def slip(ctx: towline.Context):
            with db.transaction.atomic(using=alias):
                ledger.write(ctx.begin(lambda: nullcontext(db.connections[alias])), 1)
                if then == "rolls the block back":
                    raise KeyError

        @tasks.task
        def sound(ctx: towline.Context):
            ledger.write(ctx.begin(lambda: nullcontext(db.connections[alias])), 2)

        with sandbox(url, tasks) as box:
            slipped = box.client.enqueue(slip.bind())
            box.drain(raise_errors=False)
            assert not db.connections[alias].in_atomic_block
            box.client.enqueue(sound.bind())
            box.drain()
            assert box.client.get(slipped).state == "dead"
            assert ("remove that block" in box.client.get(slipped).error.message) == (then == "leaves the block")
    assert ledger.entries() == [2]


@each(sources("django", "pysqlite-Session"))
@pytest.mark.parametrize("where", ["step", "once"])
async def test_a_callback_may_enqueue_after_the_commit(way, url, where):
    tasks = towline.Registry()

    @tasks.task
    def step(ctx: towline.Context):
        def write():
            db, enqueue = ctx.begin(source), lambda *_: ctx.client.enqueue(call("child"))
            if way.name == "django":
                db.on_commit(enqueue)
            else:
                need_module("sqlalchemy").event.listen(db, "after_commit", enqueue)

        ctx.once("write", write) if where == "once" else write()

    async with way.open(url) as source:
        with sandbox(url, tasks) as box:
            box.client.enqueue(step.bind())
            box.drain()
            assert len(list(box.client.jobs(task="child"))) == 1


@pytest.mark.filterwarnings("ignore:Session's state has been changed")  # by the handler, after the error
@each(sources("psycopg", "psycopg2", "psycopg-Session", "pysqlite-Session", "pysqlite-Session.begin", "django"))
async def test_items_after_a_caught_database_error_are_not_blamed_for_it(way, url):
    ledger, tasks = Ledger(url), towline.Registry(retry=towline.Retry(max_attempts=1))
    query(url, f"CREATE UNIQUE INDEX {ledger.table}_once ON {ledger.table} (entry)")
    query(url, ledger.insert(2))
    model = ledger_model(ledger)

    def write(db, entry):
        if "Session" in way.name:
            db.add(model(entry=entry))
            db.flush()
        elif way.name == "django":
            with need_module("django.db.transaction").mark_for_rollback_on_error(db.alias):  # as `save` does
                execute(db, ledger.insert(entry))
        else:
            execute(db, ledger.insert(entry))

    @tasks.batch(wait=0)
    def save(ctx: towline.BatchContext, entries: list[int]) -> list[Exception | None]:
        db, results = ctx.begin(source), []
        for entry in entries:
            try:
                results.append(write(db, entry))
            except Exception as error:
                results.append(error)
        return results

    async with way.open(url) as source:
        with sandbox(url, tasks) as box:
            jobs = [box.client.enqueue(save.bind(entry)) for entry in (1, 2, 3, 4)]
            box.drain(raise_errors=False)
            assert [box.client.get(job).state for job in jobs] == ["completed", "dead", "completed", "completed"]
    assert ledger.entries() == [1, 2, 3, 4]
