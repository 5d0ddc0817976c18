"""One more schema version, made up here, to show that today's release can be followed by one."""

import pkgutil
import shutil
import textwrap
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urlsplit

import pytest

import towline
from tests.conformance.watching import operate
from tests.release.stored import dumps
from tests.support.processes import Process
from tests.support.steps import on_sql, on_sql_servers
from tests.support.stores import driver_url, family, query
from towline._common.stored import write
from towline._store.migrations import Migration, parse
from towline._store.sql.store import SqlStore

tasks = towline.Registry()

# Neither step can be repeated, so one that runs twice fails.
NEXT = ("ALTER TABLE {jobs} ADD COLUMN made_up BIGINT", "CREATE INDEX {prefix}made_up ON {jobs} (made_up)")


@tasks.task
def double(n: int) -> int:
    return 2 * n


@tasks.task
def relay(n: int) -> towline.Call[int]:
    return double.bind(n)


def store_class(url):
    return pkgutil.resolve_name(f"towline._store.{family(url)}:Store")


@contextmanager
def next_release(url, steps=NEXT, outside=()):
    """Clients that connect meanwhile know one more version."""
    store = store_class(url)
    with pytest.MonkeyPatch.context() as patch:
        if issubclass(store, SqlStore):
            patch.setattr(
                store, "migrations", (*store.migrations, Migration(len(store.migrations) + 1, 1, steps, outside))
            )
        else:
            patch.setattr("towline._store.redis.writes.VERSION", dumps.VERSIONS[-1] + 1)
            patch.setattr("towline._store.redis.VERSION", dumps.VERSIONS[-1] + 1)
        yield


def schema(client):
    return operate(client, lambda db: db.schema())


def migrate(url):
    with towline.Client(url) as client:
        client.migrate()


def test_old_workers_and_clients_work_through_an_upgrade(client, url):
    def work():
        # Often enough for the drivers to have prepared their statements.
        assert [client.wait(client.enqueue(relay.bind(n)), timeout=60) for n in range(4)] == [0, 2, 4, 6]

    before, waiting = schema(client), client.enqueue(double.bind(21), queue="new")
    with towline.Worker(client, tasks, queues=["default"], poll_interval=0.05):
        work()
        with next_release(url), ThreadPoolExecutor(3) as threads:
            list(threads.map(migrate, [url] * 3))
            with towline.Client(url) as newer, towline.Worker(newer, tasks, queues=["new"]):
                assert newer.wait(waiting, timeout=60) == 42
        work()
    migrate(url)  # by the older release, as after a rollback
    assert schema(client) == before._replace(version=before.version + 1)
    if family(url) != "redis":
        assert dumps.structure(url).count("made_up") >= 2


@on_sql_servers
def test_new_code_asks_for_the_migration(client, url):
    with next_release(url), towline.Client(url) as newer:
        with pytest.raises(towline.SchemaError, match="towline migrate"):
            newer.stats()
        newer.migrate()
        assert newer.stats()["pending"] == 0


@pytest.mark.stores("sqlite", "redis")
def test_first_use_upgrades_the_stores_that_set_themselves_up(client, url):
    before = schema(client)
    with next_release(url), towline.Client(url) as newer:
        newer.stats()
    assert schema(client).version == before.version + 1


@on_sql
def test_a_migration_that_fails_leaves_the_old_version_working(client, url):
    before = schema(client), dumps.structure(url)
    # On MySQL DDL commits, so a real migration's steps have to be repeatable.
    first = () if family(url) == "mysql" else NEXT[:1]
    broken = (*first, "ALTER TABLE {prefix}absent ADD COLUMN a BIGINT")
    with next_release(url, broken), pytest.raises(towline.StoreError, match="absent"):
        migrate(url)
    assert (schema(client), dumps.structure(url)) == before
    with next_release(url):
        migrate(url)
    assert schema(client).version == before[0].version + 1


@pytest.mark.stores("postgres")
def test_a_migration_can_build_an_index_outside_a_transaction(client, url):
    concurrently = "CREATE INDEX CONCURRENTLY IF NOT EXISTS {prefix}made_up ON {qualifier}{prefix}jobs (tick)"
    text = f"-- oldest_reader: 2\n\n-- step\n{NEXT[0]};\n\n-- step outside a transaction\n{concurrently};\n"
    migration = parse(2, text)
    assert migration == Migration(2, 2, NEXT[:1], (concurrently,))
    with next_release(url, migration.steps, migration.steps_outside_transaction):
        migrate(url)
    assert schema(client).version == dumps.VERSIONS[-1] + 1 and "towline_made_up" in dumps.structure(url)


def test_a_history_can_be_read_with_a_later_releases_line_in_it(client):
    job = client.enqueue(double.bind(1))
    line = {"name": "job.made_up", "at": 1, "step": 1, "task": "double", "queue": "default", "attempt": 0, "more": 1}
    operate(client, lambda db: db.append([(job.id, 0, write(line))]))
    assert [event.name for event in client.history(job)] == ["job.enqueued", "job.made_up"]


DJANGO = """
import sys
from urllib.parse import unquote, urlsplit

import django, pytest
from django.conf import settings
from django.core.management import call_command

import towline
from tests.release.stored import dumps
from tests.release.test_migrations import next_release
from tests.support.stores import family

url = sys.argv[1]
parts = urlsplit(url)
database = {"ENGINE": "django.db.backends.sqlite3", "NAME": parts.path[1:]}
if family(url) == "postgres":
    login = {"USER": parts.username, "PASSWORD": unquote(parts.password or "")}
    database |= {"ENGINE": "django.db.backends.postgresql", "HOST": parts.hostname, "PORT": parts.port, **login}
settings.configure(
    INSTALLED_APPS=["towline.django"], DATABASES={"default": database}, MIGRATION_MODULES={"towline": "extended"}
)
django.setup()
from towline.django import client

with next_release(url):
    call_command("migrate", "towline", "0001")
    assert dumps.tables(url) and "made_up" not in dumps.structure(url), "0001 went past its own version"
    with pytest.raises(towline.SchemaError, match="manage.py migrate"):
        client.stats()
    call_command("migrate")
    assert "made_up" in dumps.structure(url)
    job = client.enqueue(towline.call("kept"))
    call_command("migrate", "towline", "0001")
    call_command("migrate")
    assert client.get(job).task == "kept"
    call_command("migrate", "towline", "zero")
    assert not dumps.tables(url)
"""


@pytest.mark.stores("sqlite", "postgres")
def test_django_goes_to_the_next_version_and_back(store, own_database, tmp_path):
    extended = shutil.copytree(Path(towline.__file__).parent / "django/migrations", tmp_path / "extended")
    last = max(extended.glob("0*.py")).stem
    migration = f"""
        from django.db import migrations
        from towline.django._schema import to_version

        class Migration(migrations.Migration):
            atomic = False
            dependencies = [("towline", "{last}")]
            operations = [to_version({dumps.VERSIONS[-1] + 1})]
    """
    (extended / "9999_made_up.py").write_text(textwrap.dedent(migration))
    with Process("-c", DJANGO, own_database, cwd=tmp_path) as process:
        assert process.wait(120) == 0


@pytest.fixture
def own_database(store, url):
    """Django's record of its migrations has no namespace."""
    if store == "sqlite":
        yield url
        return
    name = dumps.namespace(url)
    query(url, f"CREATE DATABASE {name}")
    yield urlsplit(driver_url(url))._replace(path=f"/{name}").geturl()
    query(url, f"DROP DATABASE {name} WITH (FORCE)")
