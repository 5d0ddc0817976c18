import asyncio
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, closing
from urllib.parse import urlsplit

import pytest

from tests.drivers.libraries import MYSQL, POSTGRES, SQL, Way, done, each
from tests.drivers.notes import IDS, report_mode, statements
from tests.support import servers
from tests.support.network import with_options, with_port
from tests.support.stores import connect, query
from tests.support.waiting import until
from towline._common.errors import Contended, SchemaError, StoreError
from towline._db.address import parse
from towline._db.contract import Mode, PoolSettings, Statement
from towline._store import open_store

pytestmark = pytest.mark.stores(*SQL)
on_servers = pytest.mark.stores(*POSTGRES, *MYSQL)
POOLS = [Way("blocking", SQL, False, None), Way("awaiting", SQL, True, None)]
SETTINGS = PoolSettings(size=2, timeout=30, lock_wait=0.1)


@asynccontextmanager
async def opened(way, url, **settings):
    driver = open_store(parse(url)).driver
    pool = (driver.async_pool if way.awaits else driver.pool)(SETTINGS._replace(**settings))
    try:
        yield lambda work: done(pool.run(work))
    finally:
        await done(pool.close())


def session_id(store):
    return statements("SELECT pg_backend_pid()" if store == "postgres" else "SELECT connection_id()")


@each(POOLS)
async def test_values_and_errors(way, url, notes):
    async with opened(way, url) as run:
        assert await run(notes.round_trip) is Mode.DIRECT
        assert notes.ids() == IDS
        with pytest.raises(SchemaError, match="towline migrate"):
            await run(statements("SELECT * FROM no_such_table"))
        with pytest.raises(StoreError, match="refused a statement") as failure:
            await run(statements(notes.insert(1)))
        assert "\n" not in str(failure.value)


@pytest.mark.stores(*MYSQL)
@each(POOLS)
async def test_warnings_about_our_statements_stay_out_of_the_applications_log(way, url, caplog):
    async with opened(way, url) as run:
        assert await run(statements("SELECT CAST('1x' AS SIGNED)")) == [(1,)]
    assert caplog.records == []


@each(POOLS)
async def test_a_lock_is_waited_for_and_then_contended(way, url, store, notes):
    setup = ["SET lock_timeout = 100"] if store == "postgres" else []
    async with opened(way, url, setup=setup) as run:
        with closing(connect(url, autocommit=False)) as application:
            application.cursor().execute(notes.insert(1))
            with pytest.raises(Contended):
                await run(statements("BEGIN", notes.insert(2), notes.insert(1)))
        await run(statements(notes.insert(3)))  # It would not commit on a connection left in that transaction.
    assert notes.ids() == [3]


@on_servers
@each(POOLS)
async def test_a_connection_is_reused_until_the_server_closes_it(way, url, store):
    async with opened(way, url) as run:
        [(first,)] = await run(session_id(store))
        assert await run(session_id(store)) == [(first,)]
        if store == "postgres":
            query(url, f"SELECT pg_terminate_backend({first})")
            until(lambda: not query(url, f"SELECT 1 FROM pg_stat_activity WHERE pid = {first}"))
        else:
            query(url, f"KILL {first}")
            until(lambda: not query(url, f"SELECT 1 FROM information_schema.processlist WHERE id = {first}"))
        assert await run(session_id(store)) != [(first,)]


@on_servers
@each(POOLS)
async def test_a_silent_network_meets_a_deadline(way, proxy):
    async with opened(way, proxy.url, timeout=2) as run:
        await run(report_mode)
        proxy.stall()
        with pytest.raises(StoreError, match="did not answer within 2 s"):
            await run(report_mode)
        with pytest.raises(StoreError, match="cannot connect"):
            await run(report_mode)
        proxy.resume()
        assert await run(report_mode) is Mode.DIRECT


@on_servers
@each(POOLS)
async def test_a_lost_reply_is_an_error_and_is_not_sent_again(way, proxy, notes):
    async with opened(way, proxy.url) as run:
        dropped = proxy.drop_reply(b"INSERT")
        with pytest.raises(StoreError, match="lost the connection"):
            await run(statements(notes.insert(1)))
        assert dropped.is_set()
        await run(statements(notes.insert(2)))
    assert notes.ids() == [1, 2]


@on_servers
@each(POOLS)
async def test_a_connection_that_turned_read_only_is_dropped(way, url, store, notes):
    session = "CHARACTERISTICS AS" if store == "postgres" else ""
    async with opened(way, url) as run:
        await run(statements(f"SET SESSION {session} TRANSACTION READ ONLY"))
        with pytest.raises(StoreError, match=r"(?i)read.only"):
            await run(statements(notes.insert(1)))
        await run(statements(notes.insert(1)))
    assert notes.ids() == [1]


@on_servers
@each(POOLS)
async def test_a_failure_to_connect_shows_no_password(way, proxy):
    proxy.refuse()
    scheme = urlsplit(proxy.url).scheme
    async with opened(way, f"{scheme}://me:hunter2@127.0.0.1:{proxy.port}/shop") as run:
        with pytest.raises(StoreError, match="cannot connect") as failure:
            await run(report_mode)
    assert "hunter2" not in str(failure.value)


@on_servers
async def test_cancellation_drops_the_connection(proxy, store):
    async with opened(POOLS[1], proxy.url, size=1) as run:
        before = await run(session_id(store))
        proxy.stall()
        with pytest.raises(TimeoutError):
            async with asyncio.timeout(0.05):
                await run(report_mode)
        proxy.resume()
        assert await run(session_id(store)) != before


def test_threads_share_a_pool_that_reopens_after_close(driver, notes):
    pool = driver.pool(SETTINGS._replace(lock_wait=30))
    for start in (0, 20):
        with ThreadPoolExecutor(5) as threads:
            list(threads.map(lambda id: pool.run(statements(notes.insert(id))), range(start, start + 20)))
        pool.close()
    assert notes.ids() == list(range(40))


def test_an_async_pool_serves_loops_in_turn_and_at_once(driver, notes):
    pool = driver.async_pool(SETTINGS._replace(lock_wait=30))

    async def insert(start):
        await asyncio.gather(*(pool.run(statements(notes.insert(id))) for id in range(start, start + 5)))

    asyncio.run(insert(0))
    asyncio.run(pool.close())
    with ThreadPoolExecutor(3) as threads:
        list(threads.map(lambda start: asyncio.run(insert(start)), range(5, 30, 5)))
    asyncio.run(pool.close())
    assert notes.ids() == list(range(30))


FORKING = """
import asyncio, os, sys
from tests.drivers.notes import statements
from towline._store import open_store
from towline._db.address import parse
from towline._db.contract import PoolSettings

url, table, identify = sys.argv[1:]
driver, settings = open_store(parse(url)).driver, PoolSettings(2, 30, 30)
pool, async_pool, loop = driver.pool(settings), driver.async_pool(settings), asyncio.new_event_loop()

def use(id, run):
    work = lambda id: statements(f"INSERT INTO {table} (id) VALUES ({id})", identify)
    return pool.run(work(id)), run(async_pool.run(work(id + 1)))

before = use(0, loop.run_until_complete)
(child_hears, parent_says), (parent_hears, child_says) = os.pipe(), os.pipe()
if os.fork() == 0:
    mine = use(2, asyncio.run)
    assert "sqlite" in url or (mine[0] != before[0] and mine[1] != before[1])
    os.write(child_says, b".")
    os.read(child_hears, 1)
    use(4, asyncio.run)
    if "sqlite" in url:
        os._exit(0)  # Without a checkpoint: its rows must be in the log that everyone sees.
    sys.exit()
os.close(child_says)
os.read(parent_hears, 1)
if "sqlite" in url:  # Were these the last to hold the file, they would delete its log.
    pool.close()
    loop.run_until_complete(async_pool.close())
os.write(parent_says, b".")
assert os.wait()[1] == 0
assert use(6, loop.run_until_complete) == before
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="there is no fork here")
def test_a_fork_harms_neither_side(url, store, notes, request):
    identify = {"sqlite": "SELECT 1", "postgres": "SELECT pg_backend_pid()"}.get(store, "SELECT connection_id()")
    subprocess.run([sys.executable, "-c", FORKING, url, notes.table, identify], check=True, cwd=request.config.rootpath)
    assert notes.ids() == list(range(8))


@pytest.mark.stores("postgres")
@each(POOLS)
async def test_postgres_options_and_scripts(way, url):
    url = with_options(url, options="-c work_mem=7MB", connect_timeout=20, keepalives_idle=9, channel_binding="prefer")
    async with opened(way, url, setup=["SET lock_timeout = '3s'"]) as run:
        names = ("work_mem", "application_name", "lock_timeout", "statement_timeout")
        show = "SELECT " + ", ".join(f"current_setting('{name}')" for name in names)
        rows = await run(statements("BEGIN; SET LOCAL statement_timeout = '9s'", show))
        assert rows == [("7MB", "towline", "3s", "9s")]


@pytest.mark.stores("postgres")
@each(POOLS)
async def test_the_next_host_is_tried_after_a_silent_one(way, url, proxy):
    proxy.stall()
    second = urlsplit(url).netloc.rpartition("@")[2]
    both = with_port(url, proxy.port).replace(f":{proxy.port}", f":{proxy.port},{second}")
    async with opened(way, with_options(both, target_session_attrs="read-write", connect_timeout=2)) as run:
        assert await run(report_mode) is Mode.DIRECT


@pytest.mark.stores("postgres")
@each(POOLS)
async def test_behind_a_pooler_nothing_is_left_in_the_session(way, url):
    state = "SELECT current_setting('lock_timeout'), count(*) FROM pg_prepared_statements WHERE 1 = ?"
    with servers.PgBouncer(url) as pooler:
        async with opened(way, pooler.url, setup=["SET lock_timeout = '3s'"]) as run:
            assert await run(report_mode) is Mode.BEHIND_POOLER
            for _ in range(8):
                assert await run(statements(Statement(state, [1]))) == [("0", 0)]


@pytest.mark.stores("postgres")
async def test_a_step_behind_a_pooler(url, notes):
    with servers.PgBouncer(url) as pooler:
        driver = open_store(parse(pooler.url)).driver
        pool = driver.handler_pool(1, is_async=True)
        for id in range(3):
            async with pool() as db:
                transaction = driver.transaction(db, is_async=True)
                await transaction.begin()
                await db.execute(f"INSERT INTO {notes.table} (id) VALUES ($1)", id)
                assert await transaction.run(statements("SELECT count(*) FROM pg_prepared_statements")) == [(0,)]
                await transaction.commit()
        await pool.close()
    assert notes.ids() == [0, 1, 2]


@on_servers
@each(POOLS)
async def test_a_demand_for_tls_is_never_dropped(way, url, store):
    if store == "postgres":
        url, encrypted = (
            with_options(url, sslmode="require"),
            "SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()",
        )
    else:
        url, encrypted = with_options(url, ssl_mode="REQUIRED"), "SHOW SESSION STATUS LIKE 'Ssl_cipher'"
    async with opened(way, url) as run:
        try:
            [row] = await run(statements(encrypted))
        except StoreError as error:  # The server has no TLS.
            assert "cannot connect" in str(error)
        else:
            assert row[-1]


@pytest.mark.stores(*MYSQL)
@each(POOLS)
async def test_mysql_sessions(way, url):
    async with opened(way, url, lock_wait=2.5) as run:
        rows = await run(statements("SELECT @@autocommit, @@character_set_client, @@innodb_lock_wait_timeout"))
        assert rows == [(1, "utf8mb4", 3)]
        levels = await run(
            statements("SHOW VARIABLES WHERE Variable_name IN ('tx_isolation', 'transaction_isolation')")
        )
        assert {level for _, level in levels} == {"READ-COMMITTED"}


@pytest.mark.stores("sqlite")
@each(POOLS)
async def test_sqlite_switches_to_wal_once_it_can(way, url, notes):
    async with opened(way, url) as run:
        with closing(connect(url)) as application:
            application.execute("BEGIN IMMEDIATE")
            assert await run(statements("PRAGMA journal_mode")) == [("delete",)]
        assert await run(statements("PRAGMA journal_mode")) == [("wal",)]
        assert await run(statements("PRAGMA synchronous")) == [(2,)]
    async with opened(way, f"{url}?synchronous=normal") as run:
        assert await run(statements("PRAGMA synchronous")) == [(1,)]


@pytest.mark.stores("sqlite")
@each(POOLS)
async def test_sqlite_errors_and_deadline(way, url, tmp_path):
    async with opened(way, f"sqlite:///{tmp_path}/missing/jobs.db") as run:
        with pytest.raises(StoreError, match="missing does not exist"):
            await run(report_mode)
    async with opened(way, url, timeout=1) as run:
        with pytest.raises(StoreError, match="did not answer"):
            await run(statements("WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i FROM n) SELECT max(i) FROM n"))
        assert await run(report_mode) is Mode.DIRECT


@pytest.mark.stores("sqlite")
async def test_a_whole_operation_runs_in_one_other_thread(url):
    def work(mode):
        first = threading.get_ident()
        yield Statement("SELECT 1")
        return {first, threading.get_ident()}

    async with opened(POOLS[1], url) as run:
        [thread] = await run(work)
        assert thread != threading.get_ident()
