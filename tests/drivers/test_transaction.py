import asyncio
import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, closing, suppress
from types import SimpleNamespace

import pytest

from tests.drivers.libraries import SOURCES, SQL, Way, django_alias, done, each, entered, execute
from tests.drivers.notes import report_mode, statements
from tests.support.needs import need_module
from tests.support.network import with_port
from tests.support.stores import connect, driver_url, query
from towline._common.errors import TransactionError
from towline._db.address import parse
from towline._store import open_store

pytestmark = pytest.mark.stores(*SQL)


def handler_pool(awaits):
    @asynccontextmanager
    async def setup(url):
        driver = open_store(parse(url)).driver
        pool = driver.handler_pool(1, is_async=awaits)
        try:
            yield pool
        finally:
            await done(pool.close())

    return Way("handler-pool-async" if awaits else "handler-pool", SQL, awaits, setup)


HANDLER_POOLS = [handler_pool(False), handler_pool(True)]
ALL = [*HANDLER_POOLS, *SOURCES]


def interrupt(transaction):
    """Interrupt it, and wait until that has taken effect."""
    transaction.interrupt()
    for thread in threading.enumerate():
        if thread.name == "towline-interrupt":
            thread.join(30)


@asynccontextmanager
async def step(driver, way, source):
    async with entered(source()) as db:
        transaction = driver.transaction(db, is_async=way.awaits)
        await done(transaction.begin())
        try:
            yield db, transaction
        finally:
            await done(transaction.rollback())


@each([way for way in ALL if way.awaits])
async def test_a_handler_cancelled_in_a_statement_commits_nothing(way, url, store, driver, notes):
    slow = {
        "sqlite": "WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n LIMIT 300000) SELECT max(i) FROM n",
        "postgres": "SELECT pg_sleep(0.2)",
    }.get(store, "SELECT sleep(0.2)")
    async with way.open(url) as source:
        with pytest.raises(TimeoutError):
            async with step(driver, way, source) as (db, _):
                await execute(db, notes.insert(1))
                async with asyncio.timeout(0.01):
                    while True:
                        await execute(db, slow)
        async with step(driver, way, source) as (db, transaction):
            await execute(db, notes.insert(2))
            await transaction.commit()
    assert notes.ids() == [2]


@pytest.mark.stores("postgres", "mariadb", "mysql")
@each([way for way in ALL if not way.name.endswith(("-odd", "-begun", "commit", "connect", ".begin"))])
async def test_a_connection_lost_before_the_commit_is_not_blamed_on_the_handler(way, url, proxy, driver, notes):
    with suppress(Exception):  # libraries fail as they close a dead connection
        async with way.open(with_port(url, proxy.port)) as source, step(driver, way, source) as (db, transaction):
            await done(execute(db, notes.insert(1)))
            proxy.cut()
            with pytest.raises(Exception, match=r"(?i)connection|gone away|closed") as raised:
                await done(transaction.commit())
    assert not isinstance(raised.value, TransactionError)
    assert notes.ids() == []


@pytest.mark.stores("postgres")
@each([way for way in ALL if way.name.startswith(("handler-pool", "asyncpg", "psycopg-"))])
async def test_a_handler_can_nest_a_transaction(way, url, driver, notes):
    async with way.open(url) as source, step(driver, way, source) as (db, transaction):
        async with entered(db.transaction()):
            await done(execute(db, notes.insert(1)))
        with pytest.raises(Exception, match="duplicate key"):
            async with entered(db.transaction()):
                await done(execute(db, notes.insert(2)))
                await done(execute(db, notes.insert(1)))
        assert notes.ids() == []
        await done(transaction.run(report_mode))
        await done(transaction.commit())
    assert notes.ids() == [1]


@pytest.mark.stores("postgres")
@each(HANDLER_POOLS)
async def test_a_step_costs_no_extra_round_trip(way, proxy, driver, notes):
    async with way.open(proxy.url) as source:
        for id in range(2):
            before = proxy.requests
            async with step(driver, way, source) as (_, transaction):
                await done(transaction.run(statements(notes.insert(id))))
                await done(transaction.commit())
        requests = proxy.requests - before
    # PostgreSQL 13 does not report the setting that marks our transaction, so each of two checks has to ask for it.
    [(version,)] = query(proxy.url, "SHOW server_version_num")
    assert requests == (3 if int(version) >= 140000 else 5)


@each(HANDLER_POOLS)
async def test_a_handler_pool_hands_on_only_sound_connections(way, url, notes):
    async with way.open(url) as source:
        async with entered(source()) as first:
            pass
        async with entered(source()) as db:
            assert db is first
            await done(execute(db, "BEGIN"))
            await done(execute(db, notes.insert(1)))
        async with entered(source()) as db:
            assert db is not first
            await done(db.close())
        async with entered(source()) as db:
            await done(execute(db, "SELECT 1"))
    assert notes.ids() == []


async def test_handlers_queue_for_connections(driver, store, notes):
    pool, out, most = driver.handler_pool(2, is_async=True), set(), 0

    async def handler(id):
        nonlocal most
        async with step(driver, HANDLER_POOLS[1], pool) as (db, transaction):
            out.add(id)
            most = max(most, len(out))
            await execute(db, notes.insert(id))
            await transaction.commit()
            out.remove(id)

    await asyncio.gather(*map(handler, range(10)))
    await pool.close()
    assert notes.ids() == list(range(10))
    assert most <= (1 if store == "sqlite" else 2)


@pytest.mark.stores("sqlite")
def test_an_orms_pending_writes_are_flushed(url, driver, notes):
    sqlalchemy, orm = need_module("sqlalchemy"), need_module("sqlalchemy.orm")

    class Note(orm.declarative_base()):
        __tablename__ = notes.table
        id = sqlalchemy.Column(sqlalchemy.BigInteger, primary_key=True)

    with orm.Session(sqlalchemy.create_engine(url, poolclass=sqlalchemy.NullPool)) as session:
        transaction = driver.transaction(session)
        transaction.begin()
        session.add(Note(id=7))
        assert transaction.run(statements(f"SELECT id FROM {notes.table}")) == [(7,)]
        transaction.commit()

        transaction = driver.transaction(session)
        transaction.begin()
        session.add(Note(id=7))
        with pytest.raises(sqlalchemy.exc.IntegrityError):
            session.flush()
        with pytest.raises(TransactionError, match="a statement failed"):
            transaction.commit()
    assert notes.ids() == [7]


@pytest.mark.stores("sqlite")
@each([*HANDLER_POOLS, *(way for way in SOURCES if way.name.endswith(("Session.begin", "django")))])
async def test_begin_outwaits_the_busy_timeout(way, url, driver, notes):
    with closing(sqlite3.connect(driver.address.database, check_same_thread=False)) as application:
        application.execute(notes.insert(1))
        timer = threading.Timer(0.7, application.commit)
        timer.start()
        async with way.open(url) as source, step(driver, way, source) as (_, transaction):
            assert await done(transaction.run(statements(f"SELECT id FROM {notes.table}"))) == [(1,)]
        timer.join()


@pytest.mark.stores("sqlite")
@pytest.mark.parametrize("doing", ["nothing", "reading", "a long statement"])
def test_an_interrupt_frees_sqlite_and_ends_the_handlers_writes(driver, notes, doing):
    pool = driver.handler_pool(1)
    with pool() as db, ThreadPoolExecutor() as threads:
        transaction = driver.transaction(db)
        transaction.begin()
        db.execute(notes.insert(1))
        endless = "WITH RECURSIVE n (i) AS (SELECT {} UNION ALL SELECT i + 1 FROM n) SELECT {} FROM n"
        if doing == "reading":
            cursor = db.execute(endless.format(1, "i"))
            assert cursor.fetchone() == (1,)
        if doing == "a long statement":
            started = threading.Event()
            db.create_function("started", 0, lambda: started.set() or 1)
            running = threads.submit(db.execute, endless.format("started()", "max(i)"))
            assert started.wait(30)
        interrupt(transaction)
        if doing == "a long statement":
            assert "interrupted" in str(running.exception(30))
        query(notes.url, "BEGIN IMMEDIATE")  # It waits for the lock.
        with pytest.raises(sqlite3.OperationalError, match="readonly"):
            db.execute(notes.insert(2))
        with pytest.raises(TransactionError, match="aborted"):
            transaction.commit()
        cursor = None
    with pool() as db:
        db.execute(notes.insert(3))
        db.commit()
    pool.close()
    assert notes.ids() == [3]


# By default aiosqlite's connection is for its own thread only, so no other can roll it back.
@pytest.mark.long
@each([way for way in ALL if not way.name.endswith(("-odd", "-begun", "commit", "connect", ".begin", "aiosqlite"))])
async def test_an_interrupt_frees_the_locks_whatever_the_library(way, url, driver, notes, monkeypatch):
    monkeypatch.setattr("towline._db.transaction._GRACE", 0)
    checked = False
    async with way.open(url) as source:
        with suppress(Exception):  # A library may complain as it finds its connection gone.
            async with step(driver, way, source) as (db, transaction):
                await done(execute(db, notes.insert(1)))
                interrupt(transaction)
                query(url, notes.insert(1))  # It waits for the handler's lock.
                with pytest.raises(TransactionError, match="aborted"):
                    await done(transaction.commit())
                checked = True
        async with step(driver, way, source) as (db, transaction):
            await done(execute(db, notes.insert(2)))
            await done(transaction.commit())
    assert checked
    assert notes.ids() == [1, 2]


@each(HANDLER_POOLS)
async def test_an_interrupt_frees_the_pools_slot(way, url, driver, monkeypatch):
    monkeypatch.setattr("towline._db.transaction._GRACE", 0)
    async with way.open(url) as source:
        with suppress(Exception):  # The rollback finds the connection gone.
            async with step(driver, way, source) as (hung, transaction):
                interrupt(transaction)
                async with entered(source()) as db:  # The pool has one slot.
                    pass
        async with entered(source()) as again:
            assert again is db is not hung


@pytest.mark.stores("sqlite")
def test_an_interrupt_ends_the_wait_for_the_lock(url, driver, notes):
    pool = driver.handler_pool(1)
    with closing(connect(url)) as application, pool() as db, ThreadPoolExecutor() as threads:
        application.execute("BEGIN IMMEDIATE")
        transaction = driver.transaction(db)
        waiting = threads.submit(transaction.begin)
        transaction.interrupt()
        assert isinstance(waiting.exception(30), TransactionError)
    pool.close()


@pytest.mark.stores("sqlite")
def test_an_interrupt_between_two_tries_for_the_lock_is_reported_as_one(url, driver, notes, monkeypatch):
    pool = driver.handler_pool(1)
    with closing(connect(url)) as application, pool() as db:
        application.execute("BEGIN IMMEDIATE")
        transaction = driver.transaction(db)

        def interrupt_instead(seconds):
            monkeypatch.undo()
            interrupt(transaction)

        monkeypatch.setattr("towline._db.transaction.time", SimpleNamespace(sleep=interrupt_instead))
        with pytest.raises(TransactionError, match="aborted"):
            transaction.begin()
    pool.close()


@pytest.mark.stores("sqlite")
def test_a_handlers_sqlite_connection_refuses_hidden_commits(driver):
    pool = driver.handler_pool(1)
    with pool() as db:
        with pytest.raises(TransactionError, match="would commit"), db:
            pass
        with pytest.raises(TransactionError, match="would commit"):
            db.executescript("SELECT 1")
    pool.close()


@pytest.fixture
def django(url):
    with django_alias(driver_url(url)) as alias:
        yield need_module("django.db").connections[alias]


def begun(driver, connection):
    transaction = driver.transaction(connection)
    transaction.begin()
    return transaction


def test_django_marked_for_rollback(driver, django, notes):
    transaction = begun(driver, django)
    execute(django, notes.insert(1))
    django.set_rollback(True)
    with pytest.raises(TransactionError, match="marked for rollback"):
        transaction.run(report_mode)
    transaction.rollback()
    assert not django.in_atomic_block
    assert notes.ids() == []


def test_django_callbacks_follow_the_commit_and_cannot_fail_it(driver, django, notes, caplog):
    seen = []
    transaction = begun(driver, django)
    execute(django, notes.insert(1))
    django.on_commit(lambda: seen.append(notes.ids()))
    django.on_commit(lambda: 1 / 0)
    transaction.commit()
    assert seen == [[1]]
    assert "ZeroDivisionError" in caplog.text


def test_django_inside_a_test_cases_transaction(driver, django, notes):
    with need_module("django.db.transaction").atomic(using=django.alias):
        for id, ending in [(1, "commit"), (2, "rollback"), (3, "commit")]:
            transaction = begun(driver, django)
            transaction.run(statements(notes.insert(id)))
            getattr(transaction, ending)()
        assert driver.caller_tx(django).run(statements(f"SELECT id FROM {notes.table} ORDER BY id")) == [(1,), (3,)]
        django.set_rollback(True)
    assert notes.ids() == []
