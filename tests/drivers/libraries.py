"""Every way to hold a transaction (`HOLDERS`, for `tx=`) and to be a source (`SOURCES`, for `ctx.begin`).

    @each(HOLDERS)
    async def test_something(way, url):
        async with way.open(url) as hold, entered(hold()) as tx:
            await execute(tx, "INSERT INTO ...")

`way.open(url)` yields a callable that returns a context manager, async if `way.awaits`. A holder's commits at its end,
or rolls back if it is left by an exception. A source's is as the library made it. One test body serves both colours:
`each` gives it an event loop only if the way awaits, and `entered` and `done` accept either.
"""

import asyncio
import functools
import inspect
import secrets
import sqlite3
import sys
from collections.abc import Callable
from contextlib import AsyncExitStack, asynccontextmanager, closing, contextmanager
from dataclasses import dataclass
from urllib.parse import unquote, urlsplit

import pytest

from tests.support.needs import need_module
from tests.support.stores import driver_url, family, query

SQLITE, POSTGRES, MYSQL = ("sqlite",), ("postgres",), ("mariadb", "mysql")
SQL = SQLITE + POSTGRES + MYSQL


@dataclass(frozen=True)
class Way:
    name: str
    stores: tuple[str, ...]
    awaits: bool
    setup: Callable

    def open(self, url):
        return entered(self.setup(driver_url(url)))


HOLDERS, SOURCES = [], []


def each(ways):
    """Run an `async def` test that takes `way` and `url` for each way, on the stores of this run that it works with."""

    def decorate(test):
        @functools.wraps(test)
        def run(**fixtures):
            if fixtures["way"].awaits:
                return asyncio.run(test(**fixtures))
            with pytest.raises(StopIteration):  # Django refuses to block on a loop, so there must be none.
                test(**fixtures).send(None)

        cases = [pytest.param(way, id=way.name) for way in ways]
        return pytest.mark.parametrize("way", cases)(run)

    return decorate


def drop_mismatches(items):
    """For `pytest_collection_modifyitems`: a library on a store that it cannot reach is no test, not a skipped one."""

    def fits(item):
        params = getattr(getattr(item, "callspec", None), "params", {})
        return not isinstance(params.get("way"), Way) or params.get("store") in params["way"].stores

    items[:] = filter(fits, items)


async def done(result):
    return await result if inspect.isawaitable(result) else result


@asynccontextmanager
async def entered(manager):
    async with AsyncExitStack() as stack:
        if hasattr(manager, "__aenter__"):
            yield await stack.enter_async_context(manager)
        else:
            yield stack.enter_context(manager)


def execute(connection, sql):
    """Run a statement as a user of that library would. Await the result if the library is async."""
    library = type(connection).__module__.partition(".")[0]
    if library == "sqlalchemy":
        return connection.execute(need_module("sqlalchemy").text(sql))
    if isinstance(connection, PeeweeExecutor | DictRowExecutor):
        return connection.execute(sql, ())
    if library == "asyncmy":
        return connection.query(sql)
    if hasattr(connection, "execute"):
        return connection.execute(sql)
    with connection.cursor() as cursor:
        cursor.execute(sql)
    return None


def _add(table, name, stores, setup, awaits=False):
    manager = asynccontextmanager if inspect.isasyncgenfunction(setup) else contextmanager
    table.append(Way(name, stores, awaits, manager(setup)))


def _path(url):
    return unquote(urlsplit(url).path[1:])


def _login(url):
    parts = urlsplit(url)
    return {
        "host": parts.hostname,
        "port": parts.port or (5432 if family(url) == "postgres" else 3306),
        "user": unquote(parts.username),
        "password": unquote(parts.password or ""),
        "database": _path(url),
    }


# Bare drivers, some of them set up as awkwardly as they allow.


def _driver(name, stores, connect, *, autocommit=False):
    def source(url):
        yield lambda: closing(connect(url))

    def holder(url):
        @contextmanager
        def hold():
            with closing(connect(url)) as connection:  # Closing rolls back.
                if autocommit:
                    execute(connection, "BEGIN")
                yield connection
                execute(connection, "COMMIT") if autocommit else connection.commit()

        yield hold

    _add(SOURCES, name, stores, source)
    _add(HOLDERS, name, stores, holder)


def _async_driver(name, stores, connect, *, autocommit=False):
    @asynccontextmanager
    async def opened(url):
        connection = await connect(url)
        try:
            yield connection
        finally:
            await done(connection.close())

    def source(url):
        yield lambda: opened(url)

    def holder(url):
        @asynccontextmanager
        async def hold():
            async with opened(url) as connection:
                if autocommit:
                    await execute(connection, "BEGIN")
                yield connection
                await (execute(connection, "COMMIT") if autocommit else connection.commit())

        yield hold

    _add(SOURCES, name, stores, source, awaits=True)
    _add(HOLDERS, name, stores, holder, awaits=True)


def _sqlite3(**options):
    return lambda url: sqlite3.connect(_path(url), check_same_thread=False, **options)


def _with_odd_rows(connection):
    connection.row_factory = lambda cursor, row: {"row": row}
    connection.text_factory = bytes
    return connection


async def _odd_aiosqlite(url):
    return _with_odd_rows(await need_module("aiosqlite").connect(_path(url)))


def _odd_psycopg(url):
    psycopg = need_module("psycopg")
    return psycopg.connect(url, row_factory=psycopg.rows.dict_row, cursor_factory=psycopg.RawCursor)


def _odd_async_psycopg(url):
    psycopg = need_module("psycopg")
    options = {"row_factory": psycopg.rows.dict_row, "cursor_factory": psycopg.AsyncClientCursor}
    return psycopg.AsyncConnection.connect(url, autocommit=True, **options)


def _odd_psycopg2(url):
    connection = need_module("psycopg2").connect(url, cursor_factory=need_module("psycopg2.extras").RealDictCursor)
    connection.autocommit = True
    return connection


def _odd_asyncpg(url):
    asyncpg = need_module("asyncpg")

    class ByName(asyncpg.Record):
        def __iter__(self):
            return iter(self.keys())

    return asyncpg.connect(url, record_class=ByName)


def _mysql(module, *, odd=False):
    def connect(url):
        cursor = {"cursor_cls" if module == "asyncmy" else "cursorclass": need_module(f"{module}.cursors").DictCursor}
        return need_module(module).connect(**_login(url), **({"autocommit": True, **cursor} if odd else {}))

    return connect


_driver("sqlite3", SQLITE, _sqlite3())
_driver("sqlite3-odd", SQLITE, lambda url: _with_odd_rows(_sqlite3(isolation_level=None)(url)), autocommit=True)
if sys.version_info >= (3, 12):
    _driver("sqlite3-autocommit", SQLITE, _sqlite3(autocommit=True), autocommit=True)
    _driver("sqlite3-always-open", SQLITE, _sqlite3(autocommit=False))
_async_driver("aiosqlite", SQLITE, _odd_aiosqlite)
_driver("psycopg", POSTGRES, _odd_psycopg)
_driver(
    "psycopg-autocommit", POSTGRES, lambda url: need_module("psycopg").connect(url, autocommit=True), autocommit=True
)
_async_driver("psycopg-async", POSTGRES, lambda url: need_module("psycopg").AsyncConnection.connect(url))
_async_driver("psycopg-async-odd", POSTGRES, _odd_async_psycopg, autocommit=True)
_driver("psycopg2", POSTGRES, lambda url: need_module("psycopg2").connect(url))
_driver("psycopg2-odd", POSTGRES, _odd_psycopg2, autocommit=True)
_async_driver("asyncpg", POSTGRES, _odd_asyncpg, autocommit=True)
for _name, _module in [("pymysql", "pymysql"), ("mysqlclient", "MySQLdb"), ("asyncmy", "asyncmy")]:
    _register = _async_driver if _name == "asyncmy" else _driver
    _register(_name, MYSQL, _mysql(_module))
    _register(f"{_name}-odd", MYSQL, _mysql(_module, odd=True), autocommit=True)


# Drivers' pools.


def _asyncpg_pool(in_transaction):
    async def setup(url):
        async with need_module("asyncpg").create_pool(url, min_size=0, max_size=2) as pool:

            @asynccontextmanager
            async def hold():
                async with pool.acquire() as connection, connection.transaction():
                    yield connection

            yield hold if in_transaction else pool.acquire

    return setup


def _psycopg_pool(in_transaction):
    def setup(url):
        with need_module("psycopg_pool").ConnectionPool(url, min_size=1, max_size=2, open=True) as pool:
            pool.wait()  # or it may open a second connection in the background, while a test counts requests

            @contextmanager
            def hold():
                with pool.connection() as connection, connection.transaction():
                    yield connection

            yield hold if in_transaction else pool.connection

    return setup


_add(HOLDERS, "asyncpg-pool", POSTGRES, _asyncpg_pool(True), awaits=True)
_add(SOURCES, "asyncpg-pool", POSTGRES, _asyncpg_pool(False), awaits=True)
_add(SOURCES, "asyncpg-pool-begun", POSTGRES, _asyncpg_pool(True), awaits=True)
_add(HOLDERS, "psycopg-pool", POSTGRES, _psycopg_pool(True))
_add(SOURCES, "psycopg-pool", POSTGRES, _psycopg_pool(False))
_add(SOURCES, "psycopg-pool-begun", POSTGRES, _psycopg_pool(True))


# SQLAlchemy, over each driver.


def engine_url(url, driver):
    return f"{driver}://{url.partition('://')[2]}"


def _sessions(engine):
    if hasattr(engine, "sync_engine"):
        return need_module("sqlalchemy.ext.asyncio").async_sessionmaker(engine)
    return need_module("sqlalchemy.orm").sessionmaker(engine)


def _scoped(engine):
    @contextmanager
    def hold():
        scoped = need_module("sqlalchemy.orm").scoped_session(_sessions(engine))
        with scoped(), scoped.begin():
            yield scoped

    @asynccontextmanager
    async def async_hold():
        scoped = need_module("sqlalchemy.ext.asyncio").async_scoped_session(_sessions(engine), asyncio.current_task)
        async with scoped(), scoped.begin():
            yield scoped

    return async_hold if hasattr(engine, "sync_engine") else hold


def _sqlalchemy(driver, stores, awaits=False):
    def add(table, name, pick, **options):
        def setup(url):
            engine = need_module("sqlalchemy").create_engine(engine_url(url, driver), **options)
            try:
                yield pick(engine)
            finally:
                engine.dispose()

        async def async_setup(url):
            engine = need_module("sqlalchemy.ext.asyncio").create_async_engine(engine_url(url, driver), **options)
            try:
                yield pick(engine)
            finally:
                await engine.dispose()

        _add(table, f"sqlalchemy-{driver.partition('+')[2]}-{name}", stores, async_setup if awaits else setup, awaits)

    for table in (HOLDERS, SOURCES):
        add(table, "engine.begin", lambda engine: engine.begin)
        add(table, "Session.begin", lambda engine: _sessions(engine).begin)
    add(HOLDERS, "scoped", _scoped)
    add(SOURCES, "engine.connect", lambda engine: engine.connect)
    add(SOURCES, "Session", _sessions)
    add(SOURCES, "Session-autocommit", _sessions, isolation_level="AUTOCOMMIT")


_sqlalchemy("sqlite+pysqlite", SQLITE)
_sqlalchemy("sqlite+aiosqlite", SQLITE, awaits=True)
_sqlalchemy("postgresql+psycopg", POSTGRES)
_sqlalchemy("postgresql+psycopg2", POSTGRES)
_sqlalchemy("postgresql+psycopg_async", POSTGRES, awaits=True)
_sqlalchemy("postgresql+asyncpg", POSTGRES, awaits=True)
_sqlalchemy("mysql+pymysql", MYSQL)
_sqlalchemy("mysql+mysqldb", MYSQL)
_sqlalchemy("mysql+asyncmy", MYSQL, awaits=True)


# Django.


@contextmanager
def django_alias(url):
    """Add the store to Django's databases for a while, and yield its alias."""
    settings = need_module("django.conf").settings
    if not settings.configured:
        settings.configure()
        need_module("django").setup()
    connections = need_module("django.db").connections
    backend = {"sqlite": "sqlite3", "postgres": "postgresql", "mysql": "mysql"}[family(url)]
    if backend == "mysql":
        need_module("MySQLdb")
    if backend == "postgresql" and int(query(url, "SHOW server_version_num")[0][0]) < 140000:
        pytest.skip("Django does not run on PostgreSQL 13")
    login = {} if backend == "sqlite3" else {key.upper(): value for key, value in _login(url).items()}
    database = {"ENGINE": f"django.db.backends.{backend}", "NAME": _path(url), **login}
    alias = f"store_{secrets.token_hex(4)}"
    connections.settings[alias] = connections.configure_settings({"default": database})["default"]
    try:
        yield alias
    finally:
        connections[alias].close()
        del connections[alias], connections.settings[alias]


def _django(in_transaction):
    def setup(url):
        with django_alias(url) as alias:
            db = need_module("django.db")

            @contextmanager
            def hold():
                with need_module("django.db.transaction").atomic(using=alias):
                    yield need_module("django.utils.connection").ConnectionProxy(db.connections, alias)

            @contextmanager
            def source():
                yield db.connections[alias]

            yield hold if in_transaction else source

    return setup


_add(HOLDERS, "django", SQL, _django(True))
_add(SOURCES, "django", SQL, _django(False))


# Anything else.


class PeeweeExecutor:
    def __init__(self, database, dialect):
        self.database = database
        self.dialect = dialect

    def execute(self, sql, params):
        cursor = self.database.execute_sql(sql, params)
        return cursor.fetchall() if cursor.description else []


class DictRowExecutor:
    """An async library that gives rows as dicts."""

    dialect = "postgres"

    def __init__(self, connection):
        self.connection = connection

    async def execute(self, sql, params):
        cursor = await self.connection.execute(sql, params)
        return await cursor.fetchall() if cursor.description else []


def _peewee(url):
    peewee = need_module("peewee")
    if family(url) == "sqlite":
        database = peewee.SqliteDatabase(_path(url))
    else:
        database = (peewee.PostgresqlDatabase if family(url) == "postgres" else peewee.MySQLDatabase)(**_login(url))

    @contextmanager
    def hold():
        with database.atomic():
            yield PeeweeExecutor(database, family(url))

    with closing(database):
        yield hold


def _async_executor(url):
    psycopg = need_module("psycopg")

    @asynccontextmanager
    async def hold():
        async with await psycopg.AsyncConnection.connect(url, row_factory=psycopg.rows.dict_row) as connection:
            yield DictRowExecutor(connection)

    yield hold


_add(HOLDERS, "peewee", SQL, _peewee)
_add(HOLDERS, "async-executor", POSTGRES, _async_executor, awaits=True)
