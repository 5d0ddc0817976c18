"""Migrating the first release's store while it is in use. test_mixed_fleet.py has its workers running meanwhile."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import replace

import pytest
import sqlalchemy as sa
from alembic.migration import MigrationContext
from alembic.operations import Operations

import towline
import towline.alembic
from tests.conformance.watching import operate
from tests.release.stored import app, dumps
from tests.release.test_migrations import migrate, schema
from tests.support.network import with_options
from tests.support.steps import on_sql, on_sql_servers
from tests.support.stores import connect, driver_url, family, query
from tests.support.waiting import until

WAITING_TO_ALTER = {
    "postgres": "SELECT 1 FROM pg_locks WHERE relation = '{}_jobs'::regclass AND NOT granted",
    "mysql": "SELECT 1 FROM information_schema.processlist WHERE info LIKE 'ALTER TABLE %{}_jobs%'",
}
TABLE_FILE = {
    "sqlite": "SELECT rootpage FROM sqlite_master WHERE name = '{}_jobs'",
    "postgres": "SELECT pg_relation_filenode('{}_jobs')",
    "mariadb": "SELECT space FROM information_schema.innodb_sys_tables WHERE name LIKE '%/{}_jobs'",
    "mysql": "SELECT space FROM information_schema.innodb_tables WHERE name LIKE '%/{}_jobs'",
}
ENQUEUE = """INSERT INTO {}_jobs (state, task, queue, args, created_at, run_at)
             VALUES ('pending', 'other', 'default', '[]', 1, 1)"""


@pytest.fixture
def old(url):
    dumps.load(1, url)
    return url


def ask(url, template):
    return query(url, template.format(dumps.namespace(url)))


def stored_version(url):
    [(version,)] = ask(url, "SELECT body FROM {}_records WHERE kind = 'schema' AND name = 'version'")
    return int(version)


@contextmanager
def open_transaction(url):
    with closing(connect(url, autocommit=False)) as tx:
        tx.cursor().execute(ENQUEUE.format(dumps.namespace(url)))
        yield


def migrate_by_alembic(url):
    """On a caller's connection, whose errors are not Towline's."""
    driver = {"postgres": "psycopg", "mysql": "pymysql"}[family(url)]
    with sa.create_engine(driver_url(url).replace("://", f"+{driver}://"), poolclass=sa.NullPool).begin() as db:
        setting = sa.text("SHOW lock_timeout" if family(url) == "postgres" else "SELECT @@lock_wait_timeout")
        usual = db.scalar(setting)
        towline.alembic.upgrade(Operations(MigrationContext.configure(db)), 2, namespace=dumps.namespace(url))
        assert db.scalar(setting) == usual


@on_sql_servers
@pytest.mark.parametrize("how", [migrate, migrate_by_alembic])
def test_jobs_flow_while_it_waits_for_an_open_transaction(old, how):
    with ThreadPoolExecutor(2) as threads:
        with open_transaction(old):
            migration = threads.submit(how, old)
            until(lambda: ask(old, WAITING_TO_ALTER[family(old)]))
            threads.submit(ask, old, ENQUEUE).result(timeout=10)
            assert not migration.done()
        migration.result()
    assert stored_version(old) > 1


@on_sql_servers
def test_it_gives_up_on_a_transaction_that_stays_open(old):
    with towline.Client(old) as client:
        backend = client._core.backend
        backend.store = replace(backend.store, lock_wait=0.1)
        with open_transaction(old), pytest.raises(towline.StoreError, match=r"_jobs.*end that transaction"):
            client.migrate()
        assert stored_version(old) == 1
        client.migrate()
        assert client.stats()["dead"] == 1


@on_sql
def test_the_jobs_are_not_rewritten(old, store):
    [before] = ask(old, TABLE_FILE[store])
    migrate(old)
    assert ask(old, TABLE_FILE[store]) == [before]


@on_sql
def test_every_step_can_be_repeated(client, url):
    before = schema(client), dumps.structure(url)
    operate(client, lambda db: db.put("schema", {"version": "1"}))
    migrate(url)
    assert (schema(client), dumps.structure(url)) == before


@on_sql
def test_an_applications_table_with_a_new_tables_name_is_refused(old):
    ask(old, "CREATE TABLE {}_items (name VARCHAR(99), price INTEGER)")
    with pytest.raises(towline.SchemaError, match=r"_items that is not Towline's.*rename"):
        migrate(old)
    assert stored_version(old) == 1


@pytest.mark.stores("postgres")
def test_new_parts_go_beside_the_old_ones_and_get_their_grants(old):
    ask(old, "CREATE SCHEMA {0}; CREATE ROLE {0}_app; CREATE ROLE {0}_producer")
    name = dumps.namespace(old)
    try:
        query(old, f"GRANT SELECT, INSERT, UPDATE, DELETE ON {', '.join(dumps.tables(old))} TO {name}_app")
        ask(old, "GRANT SELECT, INSERT ON {0}_jobs TO {0}_producer")
        migrate(with_options(old, options=f"-csearch_path={name},public"))
        ask(old, "DROP SCHEMA {}")  # which fails unless it is empty
        granted = "SELECT DISTINCT table_name FROM information_schema.table_privileges WHERE grantee = '{}_producer'"
        assert ask(old, granted) == [(f"{name}_jobs",)]
        with towline.Client(with_options(old, options=f"-crole={name}_app")) as client:
            job = client.enqueue(app.export.bind("globex"), queue="new")
            towline.Worker(client, app.tasks, queues=["new"]).run(burst=True)
            assert client.get(job).state == "completed"
    finally:
        ask(old, "DROP SCHEMA IF EXISTS {0} CASCADE; DROP OWNED BY {0}_app, {0}_producer")
        ask(old, "DROP ROLE {0}_app, {0}_producer")
