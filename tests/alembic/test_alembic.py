"""Towline's tables in a project that Alembic's own templates and commands set up."""

import io
import secrets
from contextlib import closing

import pytest
import sqlalchemy as sa
from alembic import command
from alembic.autogenerate import compare_metadata
from alembic.config import Config
from alembic.migration import MigrationContext

import towline
import towline.alembic
from tests.support.needs import need_module
from tests.support.network import with_options
from tests.support.stores import connect, query

pytestmark = pytest.mark.stores("sqlite", "postgres", "mariadb", "mysql")

VERSION = 2
#: SQLAlchemy's names for the drivers, with Alembic's template for each.
MYSQL = {"pymysql": "generic", "mysqldb": "generic", "asyncmy": "async"}
DRIVERS = {
    "sqlite": {"pysqlite": "generic", "aiosqlite": "async"},
    "postgres": {"psycopg": "generic", "psycopg2": "generic", "asyncpg": "async"},
    "mariadb": MYSQL,
    "mysql": MYSQL,
}

METADATA = """
import sqlalchemy as sa
from towline.alembic import include_name
target_metadata = sa.MetaData()
sa.Table("orders", target_metadata, sa.Column("id", sa.Integer, primary_key=True))
"""

tasks = towline.Registry()


@tasks.task
def double(n: int) -> int:
    return 2 * n


@pytest.fixture
def database(request, store, tmp_path):
    """A database of this test's own, since autogenerate looks at every table."""
    if store == "sqlite":
        yield f"sqlite:///{tmp_path / 'shop.db'}"
    else:
        server, name = request.getfixturevalue(f"{store}_url"), f"t_{secrets.token_hex(5)}"
        query(server, f"CREATE DATABASE {name}")
        yield sa.make_url(server).set(database=name).render_as_string(hide_password=False)
        query(server, f"DROP DATABASE {name}")


class Project:
    def __init__(self, folder, store, database, driver=None, options=""):
        driver = driver or next(iter(DRIVERS[store]))
        if driver == "mysqldb":
            need_module("MySQLdb")
        command.init(Config(folder / f"{driver}.ini"), str(folder / driver), DRIVERS[store][driver])

        self.config = Config(stdout=io.StringIO(), output_buffer=io.StringIO())  # no file, so it leaves logging alone
        self.config.set_main_option("script_location", str(folder / driver))
        self.config.set_main_option("sqlalchemy.url", database.replace("://", f"+{driver}://").replace("%", "%%"))
        env = folder / driver / "env.py"
        text = env.read_text().replace("target_metadata = None", METADATA)
        env.write_text(text.replace("=target_metadata", f"=target_metadata, include_name=include_name{options}"))

    def revise(self, *lines):
        script = command.revision(self.config)
        with open(script.path, "a") as file:
            file.write("\n    ".join(["import towline.alembic\ndef upgrade():", *lines]))

    def upgrade(self, **options):
        command.upgrade(self.config, "head", **options)
        return self.config.output_buffer.getvalue()

    def autogenerate(self):
        """What the new revision's `upgrade` does."""
        with open(command.revision(self.config, autogenerate=True).path) as file:
            lines = file.read().partition("def downgrade")[0].splitlines()
        return [line.strip().split(",")[0].rstrip(")") for line in lines if line.startswith("    op.")]


def works(database, namespace="towline"):
    assert query(database, f"SELECT COUNT(*) FROM {namespace}_jobs")  # first, since SQLite would migrate by itself
    with towline.Client(with_options(database, namespace=namespace), notify=False) as client:
        job = client.enqueue(double.bind(21), key="answer")
        towline.Worker(client, tasks).run(burst=True)
        return client.wait(job, timeout=0) == 42


def test_every_driver_upgrades_and_then_autogenerates_only_the_applications_tables(tmp_path, store, database):
    for driver in DRIVERS[store]:  # each has a namespace of its own, and sees those of the earlier ones
        project = Project(tmp_path, store, database, driver)
        project.revise(f"towline.alembic.upgrade(op, {VERSION}, namespace={driver!r})")
        project.upgrade()
        assert project.autogenerate() == ["op.create_table('orders'"]
        assert works(database, driver)
        query(database, "DROP TABLE alembic_version")


def test_tables_that_only_look_like_towlines_are_still_compared(tmp_path, store, database):
    with towline.Client(database) as client:
        client.migrate()
    for table in ("print_jobs", "print_records", "towline_notes"):
        query(database, f"CREATE TABLE {table} (id INTEGER)")
    assert sorted(Project(tmp_path, store, database).autogenerate()) == [
        "op.create_table('orders'",
        *(f"op.drop_table('{table}'" for table in ("print_jobs", "print_records", "towline_notes")),
    ]


def test_the_loss_of_one_table_does_not_cost_the_others(tmp_path, store, database):
    for lost in ("records", "jobs"):
        with towline.Client(with_options(database, namespace=f"no_{lost}")) as client:
            client.migrate()
        query(database, f"DROP TABLE no_{lost}_{lost}")
    assert Project(tmp_path, store, database).autogenerate() == ["op.create_table('orders'"]


@pytest.mark.stores("sqlite")
def test_a_comparison_outside_env_py_leaves_the_default_namespace_alone(store, database):
    with towline.Client(database) as client:
        client.migrate()
    query(database, "CREATE TABLE print_jobs (id INTEGER)")
    with sa.create_engine(database, poolclass=sa.NullPool).connect() as connection:
        context = MigrationContext.configure(connection, opts={"include_name": towline.alembic.include_name})
        assert [table.name for _, table in compare_metadata(context, sa.MetaData())] == ["print_jobs"]


def test_a_store_that_is_migrated_already_keeps_its_jobs(tmp_path, store, database):
    with towline.Client(database) as client:
        client.migrate()
        job = client.enqueue(double.bind(1))
        project = Project(tmp_path, store, database)
        project.revise("towline.alembic.upgrade(op, 1)")
        project.upgrade()
        assert client.get(job).args == {"n": 1}


def test_offline_it_writes_a_script_that_works(tmp_path, store, database):
    project = Project(tmp_path, store, database)
    for version in range(1, VERSION + 1):
        project.revise(
            *(f"towline.alembic.upgrade(op, {version}, namespace={each!r})" for each in ("towline", "other"))
        )
    script = project.upgrade(sql=True)
    with closing(connect(database)) as connection:
        if store == "sqlite":
            connection.executescript(script)
        elif store == "postgres":
            connection.execute(script)
        else:
            for statement in filter(str.strip, script.split(";\n")):
                connection.cursor().execute(statement)
    assert works(database) and works(database, "other")


@pytest.mark.stores("postgres")
def test_a_revision_that_fails_later_takes_the_tables_with_it(tmp_path, store, database):
    project = Project(tmp_path, store, database)
    project.revise(f"towline.alembic.upgrade(op, {VERSION})", "1 / 0")
    with pytest.raises(ZeroDivisionError):
        project.upgrade()
    assert query(database, "SELECT to_regclass('towline_jobs')") == [(None,)]


@pytest.mark.stores("postgres")
def test_a_namespace_in_another_schema_is_left_alone_too(tmp_path, store, database):
    query(database, "CREATE SCHEMA queue")
    with towline.Client(with_options(database, options="-c search_path=queue", namespace="mail")) as client:
        client.migrate()
    project = Project(tmp_path, store, database, options=", include_schemas=True")
    assert project.autogenerate() == ["op.create_table('orders'"]


@pytest.mark.stores("sqlite")
@pytest.mark.parametrize(
    ("arguments", "says"),
    [("0", "version"), ("99", "version"), ("'1'", "version"), ("1, namespace='a; b'", "namespace")],
)
@pytest.mark.parametrize("offline", [False, True])
def test_bad_arguments_are_refused(tmp_path, store, database, arguments, says, offline):
    project = Project(tmp_path, store, database)
    project.revise(f"towline.alembic.upgrade(op, {arguments})")
    with pytest.raises(towline.ConfigError, match=says):
        project.upgrade(sql=offline)
