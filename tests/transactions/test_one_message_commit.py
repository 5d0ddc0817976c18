"""On PostgreSQL a step's completion, the check of its token and its COMMIT are one message."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import towline
from tests.drivers.libraries import SOURCES, done, each, engine_url, entered, execute
from tests.drivers.test_transaction import HANDLER_POOLS as DRIVER_POOLS
from tests.support.needs import need_module
from tests.support.network import with_port
from tests.support.steps import Ledger, sandbox, transaction
from tests.support.stores import driver_url, query
from tests.support.waiting import until
from tests.transactions.test_source import HANDLER_POOLS, registry
from towline import call
from towline._db.address import parse
from towline._db.contract import CheckedWrite
from towline._db.transaction import HandlerTransaction
from towline._store import open_store

pytestmark = pytest.mark.stores("postgres")

NAMES = (
    *("psycopg", "psycopg-async-odd", "psycopg-pool", "asyncpg", "asyncpg-pool", "django"),
    *("sqlalchemy-psycopg-Session", "sqlalchemy-psycopg-engine.connect", "sqlalchemy-psycopg_async-Session"),
    *("sqlalchemy-asyncpg-Session", "sqlalchemy-asyncpg-engine.begin"),
)
WAYS = [*HANDLER_POOLS, *(way for way in SOURCES if way.name in NAMES)]


@pytest.fixture
def messages(monkeypatch):
    """For each such message that came back, whether it committed."""
    seen, commit_with = [], HandlerTransaction._commit_with

    def noting(self, last):
        seen.append((yield from commit_with(self, last)))
        return seen[-1]

    monkeypatch.setattr(HandlerTransaction, "_commit_with", noting)
    return seen


def jobs_table(url):
    return f"{url.partition('namespace=')[2]}_jobs"


def waits_for_a_lock(url):
    text = f"%{url.partition('namespace=')[2]}_complete(%; COMMIT"
    return query(url, f"SELECT 1 FROM pg_stat_activity WHERE wait_event_type = 'Lock' AND query LIKE '{text}'")


async def drain(way, box):
    await done((box.adrain if way.awaits else box.drain)(raise_errors=False))


@each(WAYS)
async def test_a_change_that_lands_while_the_commit_is_on_its_way_decides_it(way, url, client, messages):
    """A rival holds the job's lock until the message is waiting for it at the server, so no earlier check can know."""
    ledger, rivals = Ledger(url), []

    def take(job, tx):  # as a claim by another worker does
        tx.execute(f"UPDATE {jobs_table(url)} SET token = token + 1, holder = 1 WHERE id = {job}")

    changes = {
        "taken": take,
        "cancelled": lambda job, tx: client.cancel(job, tx=tx),
        "deleted": lambda job, tx: client.delete(job, tx=tx),
        "completed": lambda job, tx: client.complete(job, "by hand", tx=tx),
        "awaited": lambda job, tx: client.enqueue(call("dependant").after(job), tx=tx),
        "only locked": lambda job, tx: tx.execute(f"SELECT FROM {jobs_table(url)} WHERE id = {job} FOR UPDATE"),
    }

    def rival(job, how, locked):
        with transaction(url) as tx:
            changes[how](job, tx)
            locked.set()
            until(lambda: waits_for_a_lock(url))
            tx.commit()

    async def body(ctx, n, how):
        db = await done(ctx.begin(source))
        await done(execute(db, "SET TRANSACTION ISOLATION LEVEL READ COMMITTED"))  # or any change would fail it
        await done(execute(db, ledger.insert(n)))
        rivals.append(threads.submit(rival, ctx.job_id, how, locked := threading.Event()))
        assert locked.wait(30)
        return "by the handler"

    async with way.open(url) as source:
        with ThreadPoolExecutor() as threads, towline.Client(url, notify=False) as deaf:
            jobs = client.enqueue_many(call("step", {"n": n, "how": how}) for n, how in enumerate(changes))
            worker = towline.Worker(deaf, registry(way, body), concurrency=1, poll_interval=1000, reap=False)
            await done((worker.serve if way.awaits else worker.run)(burst=True))
    assert [rival.result() for rival in rivals] == [None] * len(changes)
    assert messages == [False] * 5 + [True]
    assert ledger.entries() == [4, 5]
    assert [(job.state, job.output) for job in map(client.get, [*jobs[:2], *jobs[3:]])] == [
        ("running", None),
        ("cancelled", None),
        ("completed", "by hand"),
        *[("completed", "by the handler")] * 2,
    ]
    assert [job.state for job in client.jobs(task="dependant")] == ["pending"]


@each([*DRIVER_POOLS, *(way for way in WAYS[2:] if not way.name.endswith("engine.begin"))])
async def test_a_step_with_one_statement_is_three_round_trips_or_four_under_async_sqlalchemy(way, url, proxy):
    if int(query(url, "SHOW server_version_num")[0][0]) < 140000:
        pytest.skip("PostgreSQL 13 has to be asked for the setting that marks the transaction")
    ledger, driver = Ledger(url), open_store(parse(url)).driver
    async with way.open(with_port(url, proxy.port)) as source, entered(source()) as db:
        for _ in range(2):  # the first may connect, and prepare statements
            before = proxy.requests
            step = driver.transaction(db, is_async=way.awaits)
            await done(step.begin())
            await done(execute(db, ledger.insert(1)))
            assert await done(step.commit_with(CheckedWrite("SELECT 1", "SELECT 2")))
        assert proxy.requests - before == 3 + (way.awaits and way.name.startswith("sqlalchemy"))
    assert ledger.entries() == [1, 1]


@each(HANDLER_POOLS)
async def test_it_stores_what_a_completion_in_a_batch_does(way, url, messages):
    outputs = [None, "'); COMMIT; -- \\' $$ %s ? \0 é 🚢", "x" * 5000]

    async def body(ctx, n, how):
        if how:
            await done(ctx.begin())
        return outputs[n]

    with sandbox(url, registry(way, body)) as box:
        jobs = box.client.enqueue_many(call("step", {"n": n, "how": how}) for n in range(3) for how in ("", "begin"))
        await drain(way, box)
        assert [box.client.get(job).output for job in jobs[1::2]] == outputs
        table = box.client._core.backend.store.expand("{jobs}")
        rows = query(url, f"SELECT to_jsonb(job) - 'id' - 'args' - 'token' FROM {table} AS job ORDER BY id")
    assert rows[::2] == rows[1::2]
    assert messages == [True, True]  # the large output goes as a parameter


@pytest.fixture
def engine(url):
    sqlalchemy = need_module("sqlalchemy")
    return sqlalchemy.create_engine(engine_url(driver_url(url), "postgresql+psycopg"), poolclass=sqlalchemy.NullPool)


@pytest.mark.parametrize("hook", ["before_commit", "commit"])
def test_what_a_commit_listener_writes_is_still_part_of_the_step(url, engine, hook):
    ledger, tasks = Ledger(url), towline.Registry(retry=towline.Retry(max_attempts=1))
    query(url, f"ALTER TABLE {ledger.table} ADD UNIQUE (entry) DEFERRABLE INITIALLY DEFERRED")
    Session = need_module("sqlalchemy.orm").sessionmaker(engine)
    target = Session if hook == "before_commit" else engine
    need_module("sqlalchemy").event.listen(target, hook, lambda db: execute(db, ledger.insert(1)))

    @tasks.task
    def step(ctx: towline.Context):
        execute(ctx.begin(Session), ledger.insert(1))

    with sandbox(url, tasks) as box:
        job = box.client.enqueue(step.bind())
        box.drain(raise_errors=False)
        assert "duplicate key" in box.client.get(job).error.message
    assert ledger.entries() == []


def test_a_transaction_that_a_sessions_connection_owns_is_left_to_it(url, engine):
    with engine.begin() as connection, need_module("sqlalchemy.orm").Session(connection) as session:
        step = open_store(parse(url)).driver.transaction(session)
        step.begin()
        assert not step.commit_with(CheckedWrite("SELECT 1", "SELECT 2"))


@each([way for way in WAYS if way.name in ("django", "sqlalchemy-psycopg-Session", "sqlalchemy-asyncpg-Session")])
async def test_a_failed_commit_raises_the_orms_own_error(way, url):
    ledger = Ledger(url)
    query(url, f"ALTER TABLE {ledger.table} ADD UNIQUE (entry) DEFERRABLE INITIALLY DEFERRED")

    async def body(ctx, n, how):
        await done(execute(await done(ctx.begin(source)), f"{ledger.insert(1)}, (1)"))

    async with way.open(url) as source:
        with sandbox(url, registry(way, body)) as box:
            box.client.enqueue(call("step", {"n": 1, "how": ""}))
            with pytest.raises(need_module("django.db" if way.name == "django" else "sqlalchemy.exc").IntegrityError):
                await done((box.adrain if way.awaits else box.drain)())
