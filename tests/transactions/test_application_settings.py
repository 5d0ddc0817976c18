"""The application's connection is set up in its own way, or leads somewhere else."""

import secrets
from contextlib import ExitStack, contextmanager
from urllib.parse import urlsplit

import pytest

import towline
from tests.drivers.libraries import HOLDERS, SOURCES, done, each, engine_url, entered, execute
from tests.support import servers
from tests.support.needs import need_module
from tests.support.network import with_port
from tests.support.steps import on_sql_servers
from tests.support.stores import connect, driver_url, family, query
from tests.transactions.test_source import registry
from towline import TransactionError, call

pytestmark = [on_sql_servers, pytest.mark.long]

DRIVERS = ("psycopg", "psycopg-async", "psycopg2", "asyncpg", "asyncpg-pool", "pymysql", "mysqlclient", "asyncmy")
LIBRARIES = (*DRIVERS, "django", "sqlalchemy-asyncpg-Session.begin", "sqlalchemy-mysqldb-Session.begin")
SOME_SOURCES = [way for way in SOURCES if way.name in LIBRARIES]
HOLDER_OF = {way.name: way for way in HOLDERS}


@contextmanager
def new_database(url, options=""):
    name = f"other_{secrets.token_hex(4)}"
    query(url, f"CREATE DATABASE {name} {options}")
    try:
        yield urlsplit(url)._replace(path=f"/{name}").geturl()
    finally:
        query(url, f"DROP DATABASE {name}" + " WITH (FORCE)" * (family(url) == "postgres"))


async def enqueue_through(way, through, url, *statements):
    async with (
        entered((towline.AsyncClient if way.awaits else towline.Client)(url)) as client,
        HOLDER_OF[way.name].open(through) as hold,
        entered(hold()) as tx,
    ):
        for statement in statements:
            await done(execute(tx, statement))
        await done(client.enqueue(call("step", {"n": 1, "how": ""}), tx=tx))


async def run_through(way, through, url, *statements):
    """Run the steps that are enqueued, each in a transaction from the source."""

    async def body(ctx, n, how):
        db = await done(ctx.begin(source))
        for statement in statements:
            await done(execute(db, statement))

    async with way.open(through) as source:
        with towline.Client(url, notify=False) as client:
            worker = towline.Worker(client, registry(way, body))
            await done((worker.serve if way.awaits else worker.run)(burst=True))


@pytest.mark.stores("postgres")
@each([way for way in SOME_SOURCES if way.name in ("psycopg", "asyncpg")])
async def test_a_search_path_of_its_own(way, url, client):
    await enqueue_through(way, url, url, "SET LOCAL search_path = tenant")
    await run_through(way, url, url, "SET LOCAL search_path = tenant")
    assert [job.state for job in client.jobs()] == ["completed"]


@pytest.fixture(scope="module")
def elsewhere():
    """`elsewhere(url)` is its namespace in another PostgreSQL database, or on another MySQL server."""
    with ExitStack() as stack:
        made = {}

        def find(url):
            if (kind := family(url)) not in made:
                postgres = kind == "postgres"
                made[kind] = stack.enter_context(new_database(url) if postgres else servers.MariaDB())
            other = made[kind] if kind == "postgres" else made[kind].url
            return urlsplit(other)._replace(query=urlsplit(url).query).geturl()

        yield find


@each(SOME_SOURCES)
async def test_another_database_is_refused(way, url, client, elsewhere):
    other = elsewhere(url)
    for has_tables in (False, True):
        with towline.Client(other) as theirs:
            if has_tables:
                theirs.migrate()
            with pytest.raises(TransactionError, match="another database or server"):
                await enqueue_through(way, other, url)
            assert not has_tables or not list(theirs.jobs())
        job = client.enqueue(call("step", {"n": 1, "how": ""}))
        await run_through(way, other, url)
        assert client.get(job).state == "dead"
        assert "another database or server" in client.get(job).error.message


@each(SOME_SOURCES)
async def test_another_address_of_the_same_database_is_accepted(way, url, client, proxy):
    through = with_port(url, proxy.port)
    await enqueue_through(way, through, url)
    await run_through(way, through, url)
    assert [job.state for job in client.jobs()] == ["completed"]


@pytest.mark.stores("mariadb", "mysql")
@each([way for way in SOME_SOURCES if way.name in ("pymysql", "django")])
async def test_another_database_on_the_same_mysql_server_is_accepted(way, url, client):
    with new_database(url) as other:
        await enqueue_through(way, other, url)
        await run_through(way, other, url)
    assert [job.state for job in client.jobs()] == ["completed"]


def test_an_address_is_checked_only_once(url, client, proxy):
    def requests(through):
        with connect(proxy.url, autocommit=False) as tx:
            before = proxy.requests
            through.enqueue(call("send"), tx=tx)
            return proxy.requests - before

    with towline.Client(proxy.url, notify=False) as same_address:
        same_address.stats()
        unchecked = requests(same_address)
    assert requests(client) > unchecked
    assert requests(client) == unchecked


@pytest.mark.stores("postgres")
@each([way for way in HOLDERS if way.name in ("psycopg", "psycopg-async")])
async def test_text_that_psycopg_gives_as_bytes(way, url):
    with new_database(url, "ENCODING SQL_ASCII LOCALE 'C' TEMPLATE template0") as url:
        async with entered((towline.AsyncClient if way.awaits else towline.Client)(url)) as client:
            await done(client.migrate())
            job = await done(client.enqueue(call("send", {"text": "🚢"}, delay=60), key="é"))
            async with way.open(url) as hold, entered(hold()) as tx:
                assert (await done(client.get(job, tx=tx))).args == {"text": "🚢"}
                assert (await done(client.enqueue(call("send"), key="é", tx=tx))).id == job.id
                assert await done(client.cancel(job, tx=tx)) == 1


@pytest.mark.stores("postgres")
@pytest.mark.parametrize("driver", ["psycopg", "psycopg2"])
@pytest.mark.parametrize("options", [{"yield_per": 2}, {"stream_results": True}], ids=str)
def test_enqueueing_while_sqlalchemy_streams(url, client, driver, options):
    sqlalchemy = need_module("sqlalchemy")
    address = engine_url(driver_url(url), f"postgresql+{driver}")
    engine = sqlalchemy.create_engine(address, poolclass=sqlalchemy.NullPool)
    with engine.begin() as connection:
        for (n,) in execute(connection.execution_options(**options), "SELECT generate_series(1, 5)"):
            job = client.enqueue(call("send", {"n": n}), key=str(n), tx=connection)
        assert client.cancel(job, tx=connection) == 1
    assert [job.state for job in client.jobs()] == ["cancelled", *["pending"] * 4]
