import asyncio
import sqlite3
from contextlib import closing, suppress

import pytest

from tests.drivers.libraries import HOLDERS, SOURCES, SQL, django_alias, done, each, engine_url, entered, execute
from tests.drivers.notes import IDS, report_mode, statements
from tests.support.needs import need_module
from tests.support.stores import connect, driver_url
from towline._common.errors import TransactionError

pytestmark = pytest.mark.stores(*SQL)


class Undo(Exception):
    pass


def as_caller_tx(driver, way, tx):
    return driver.caller_tx(tx, is_async=way.awaits)


@each([way for way in SOURCES if way.name.endswith(("-odd", "-autocommit")) or way.name in ("asyncpg", "django")])
async def test_autocommit_outside_a_transaction_is_refused(way, url, driver):
    async with way.open(url) as source, entered(source()) as tx:
        with pytest.raises(TransactionError, match="autocommit mode"):
            await done(as_caller_tx(driver, way, tx).run(report_mode))


@pytest.mark.stores("sqlite")
@each(HOLDERS[:-2])  # An executor does not show its file.
async def test_another_sqlite_file_is_refused(way, url, driver, tmp_path):
    async with way.open(f"sqlite:///{tmp_path / 'other.db'}") as hold, entered(hold()) as tx:
        with pytest.raises(TransactionError, match=r"other\.db"):
            await done(as_caller_tx(driver, way, tx).run(report_mode))


@pytest.mark.stores("sqlite")
def test_a_link_to_the_file_is_accepted_and_settings_survive(driver, notes, tmp_path):
    (tmp_path / "link.db").symlink_to(driver.address.database)
    with closing(sqlite3.connect(tmp_path / "link.db")) as connection:
        connection.text_factory, connection.row_factory = bytes, sqlite3.Row
        driver.caller_tx(connection).run(notes.round_trip)
        assert (connection.text_factory, connection.row_factory) == (bytes, sqlite3.Row)


@pytest.mark.stores("postgres")
def test_pipeline_mode(url, driver, notes):
    with connect(url, autocommit=False) as connection, connection.pipeline():
        driver.caller_tx(connection).run(notes.round_trip)
        assert notes.ids() == []
    assert notes.ids() == IDS


@pytest.fixture
def engine(url, store):
    name = {"sqlite": "sqlite", "postgres": "postgresql+psycopg"}.get(store, "mysql+pymysql")
    engine = need_module("sqlalchemy").create_engine(engine_url(driver_url(url), name))
    yield engine
    engine.dispose()


@pytest.mark.stores("sqlite")
def test_what_is_not_a_connection_is_refused(driver, engine):
    for factory in (engine, engine.pool, need_module("sqlalchemy.orm").sessionmaker(engine)):
        with pytest.raises(TransactionError, match="makes connections"):
            driver.caller_tx(factory)
    with pytest.raises(TransactionError, match=r"towline\.Executor"):
        driver.caller_tx("a string")
    with pytest.raises(TransactionError, match="no default bind"):
        driver.caller_tx(need_module("sqlalchemy.orm").Session())


def test_a_session_calls_back_after_its_outermost_commit_only(driver, engine, notes):
    calls = []
    with need_module("sqlalchemy.orm").Session(engine) as session:

        def hook(name):
            assert driver.caller_tx(session).after_commit(lambda: calls.append((name, notes.ids())))

        hook("rolled back")
        session.rollback()
        hook("closed")
        session.close()
        execute(session, notes.insert(1))
        hook("outer")
        with session.begin_nested():
            hook("released")
        with suppress(Undo), session.begin_nested():
            with session.begin_nested():
                hook("undone")
            raise Undo
        assert calls == []
        session.commit()
        execute(session, notes.insert(2))
        session.commit()
        assert calls == [("outer", [1]), ("released", [1])]
        assert len(session.dispatch.after_commit) == 1


@each([way for way in HOLDERS if way.name == "django" or way.name.endswith("Session.begin")])
async def test_orms_call_back_after_the_commit(way, url, driver, notes):
    seen = []
    async with way.open(url) as hold, entered(hold()) as tx:
        caller_tx = as_caller_tx(driver, way, tx)
        await done(caller_tx.run(statements(notes.insert(1))))
        assert caller_tx.after_commit(lambda: seen.append(notes.ids()))
    assert seen == [[1]]


def test_async_code_reaches_the_django_transaction_that_called_it(url, driver, notes):
    with django_alias(driver_url(url)) as alias:
        from asgiref.sync import async_to_sync
        from django.db import connections, transaction
        from django.utils.connection import ConnectionProxy

        async def view():
            await asyncio.sleep(0)
            await driver.caller_tx(ConnectionProxy(connections, alias), is_async=True).run(notes.round_trip)

        with transaction.atomic(using=alias):
            async_to_sync(view)()
            assert notes.ids() == []
        assert notes.ids() == IDS
