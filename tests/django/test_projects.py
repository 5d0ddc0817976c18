"""Runs the cases in project/shop/ and the gallery's tests under Django's own test runner."""

import json
import os
import secrets
import sqlite3
import sys
from contextlib import closing
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest

import towline
from tests.drivers.certificates import self_signed
from tests.support import servers
from tests.support.needs import need_module
from tests.support.processes import ROOT, Process
from towline._db.address import parse
from towline._store import open_store

PROJECT = Path(__file__).parent / "project"
SQLITE = "django.db.backends.sqlite3"


def run(*arguments, databases, python=sys.executable, status=0, env=(), **settings):
    env = {
        **dict(env),
        "DJANGO_SETTINGS_MODULE": "settings",
        "DATABASES": json.dumps(databases),
        "SETTINGS": json.dumps(settings),
        "PYTHONPATH": os.pathsep.join([str(PROJECT), str(ROOT / "src")]),
    }
    become = "import os, sys; os.execv(sys.argv[1], sys.argv[1:])"
    with Process("-c", become, python, *arguments, env=env, cwd=PROJECT) as process:
        assert process.wait(150) == status, process.output
        return process.output


def manage(*arguments, **options):
    return run("-m", "django", *arguments, **options)


def database(request, store, tmp_path):
    if store == "sqlite":
        return {"ENGINE": SQLITE, "NAME": str(tmp_path / "real.db"), "TEST": {"NAME": str(tmp_path / "a test?.db")}}
    if store != "postgres":
        need_module("MySQLdb")
    url = urlsplit(request.getfixturevalue(f"{store}_url"))
    return {
        "ENGINE": f"django.db.backends.{'postgresql' if store == 'postgres' else 'mysql'}",
        "NAME": url.path[1:],
        "USER": unquote(url.username or ""),
        "PASSWORD": unquote(url.password or ""),
        "HOST": url.hostname,
        "PORT": url.port or "",
        "TEST": {"NAME": f"t_{secrets.token_hex(5)}"},
    }


def cases(entry, *labels, **options):
    output = manage(
        "test", "--noinput", "-v2", "--pattern", "cases_*.py", *labels, databases={"default": entry}, **options
    )
    assert "SandboxTests" in output
    return output


def tables(file):
    with closing(sqlite3.connect(file)) as connection:
        return {name for (name,) in connection.execute("SELECT name FROM sqlite_master")}


@pytest.mark.stores("sqlite", "postgres", "mariadb", "mysql")
def test_a_project(request, store, tmp_path):
    assert "BackendTests" in cases(database(request, store, tmp_path))  # on Django 5.2, through the backport
    assert "towline_jobs" not in tables(tmp_path / "real.db")


@pytest.mark.stores("postgres")
def test_a_project_on_django_6(request, store, tmp_path, django6_python):
    assert "BackendTests" in cases(database(request, store, tmp_path), python=django6_python)


def test_without_the_backport_only_the_backend_is_refused():
    script = """
import django, sys
sys.modules["django_tasks"] = None
django.setup()
from django.core.management import call_command
call_command("check")
print("checked")
from towline.django import Backend
"""
    databases = {"default": {"ENGINE": SQLITE, "NAME": ":memory:"}}
    output = run("-c", script, databases=databases, status=1, INSTALLED_APPS=["towline.django"], TOWLINE={})
    assert "checked" in output and 'pip install "django-tasks>=0.12"' in output


@pytest.mark.stores("postgres")
def test_eager_mode_outside_tests(request, store, tmp_path):
    output = run("eagerly.py", databases={"default": database(request, store, tmp_path)}, TOWLINE={"EAGER": True})
    assert "(write) dead" in output and "all as expected" in output


@pytest.mark.stores("postgres")
def test_a_worker_names_djangos_command_for_missing_tables(request, store, tmp_path):
    options = {"databases": {"default": database(request, store, tmp_path)}, "TOWLINE": {"NAMESPACE": "unmigrated"}}
    assert "run `manage.py migrate`" in manage("towline", "worker", "--burst", status=1, **options)


def test_middleware_reaches_a_child_process(tmp_path):
    script = """
import django
django.setup()
from django.core.management import call_command
from shop import jobs
from towline.django import client
call_command("migrate", verbosity=0)
job = client.enqueue(jobs.tenant_in_child.bind(), meta={"tenant": "acme"})
call_command("towline", "worker", "--burst")
print("the child saw", client.wait(job, timeout=0))
"""
    databases = {"default": {"ENGINE": SQLITE, "NAME": str(tmp_path / "site.db")}}
    assert "the child saw acme" in run("-c", script, databases=databases, TOWLINE={"MIDDLEWARE": ["shop.hooks.tenant"]})


def test_a_database_in_memory_on_django_6(django6_python):
    assert "BackendTests" in cases({"ENGINE": SQLITE, "NAME": ":memory:"}, python=django6_python)


def test_a_test_database_that_skips_migrations():
    cases({"ENGINE": SQLITE, "NAME": ":memory:", "TEST": {"MIGRATE": False}}, "shop.cases_sandbox")


def test_the_gallery():
    env = {"DJANGO_SETTINGS_MODULE": "config.settings"}
    with Process("manage.py", "test", cwd=ROOT / "examples" / "gallery", env=env) as process:
        assert process.wait(120) == 0
        assert "Ran 0 tests" not in process.output


@pytest.mark.parametrize("routers", [[], ["shop.hooks.NoJobs"]])
def test_the_schema_goes_to_its_database_if_the_routers_agree(tmp_path, routers):
    databases = {name: {"ENGINE": SQLITE, "NAME": str(tmp_path / name)} for name in ("default", "jobs")}
    script = """
import django, sys
from django.core.management import call_command
django.setup()
assert "django.test" not in sys.modules
call_command("migrate")
call_command("migrate", database="jobs")
"""
    run("-c", script, databases=databases, TOWLINE={"DATABASE": "jobs", "NAMESPACE": "q"}, DATABASE_ROUTERS=routers)
    assert ("q_jobs" in tables(tmp_path / "jobs")) == (not routers)
    assert "q_jobs" not in tables(tmp_path / "default")


def test_the_plain_check_reads_djangos_database_once_a_module_has_set_django_up(tmp_path):
    options = {"databases": {"default": {"ENGINE": SQLITE, "NAME": str(tmp_path / "site.db")}}}
    with towline.Client(f"sqlite:///{tmp_path / 'site.db'}") as client:
        client.enqueue(towline.call("only_in_the_site"))
    env = {"TOWLINE_URL": f"sqlite:///{tmp_path / 'other.db'}"}
    assert "only_in_the_site" in run("-m", "towline", "check", "entry", env=env, status=1, **options)


def test_an_option_that_cannot_be_carried_over_is_named():
    entry = {"ENGINE": "django.db.backends.postgresql", "NAME": "shop", "PASSWORD": "hush", "OPTIONS": {"tea": 1}}
    output = manage("check", databases={"default": entry}, status=1)
    assert "towline.E001" in output and "'tea'" in output and "hush" not in output
    manage("check", databases={"default": entry}, TOWLINE={"OPTIONS": {}})


WORKERS_CONNECTION = """
import django
django.setup()
from django.core.management import call_command
from django.db import connection
import towline
from towline.django import client

def describe(connection):
    with connection.cursor() as cursor:
        cursor.execute("SELECT host LIKE '%:%' FROM information_schema.processlist WHERE id = CONNECTION_ID()")
        way = "tcp" if cursor.fetchone()[0] else "socket"
        cursor.execute("SHOW STATUS LIKE 'Ssl_cipher'")
        return way + " with TLS" * bool(cursor.fetchone()[1])

tasks = towline.Registry()

@tasks.task
def probe(ctx: towline.Context) -> str:
    return describe(ctx.begin())

call_command("migrate", verbosity=0)
job = client.enqueue(probe.bind())
towline.Worker(client, tasks).run(burst=True)
print(f"Django: {describe(connection)}; worker: {client.wait(job, timeout=0)}")
"""


def test_a_worker_reaches_mysql_the_way_that_django_does(tmp_path):
    need_module("MySQLdb")
    key, certificate = self_signed(tmp_path)  # not for the name "localhost"
    with servers.MariaDB(settings={"ssl_key": key, "ssl_cert": certificate}) as server:
        entry = {"ENGINE": "django.db.backends.mysql", "NAME": "test", "USER": "root", "PORT": server.port}
        env = {"MYSQL_UNIX_PORT": server.directory / "socket"}
        assert "Django: socket; worker: socket" in run("-c", WORKERS_CONNECTION, databases={"default": entry}, env=env)

        entry |= {"HOST": "LocalHost", "OPTIONS": {"ssl": {"ca": str(certificate)}}}  # only "localhost" is the socket
        output = run("-c", WORKERS_CONNECTION, databases={"default": entry}, env=env)
        assert "Django: tcp with TLS; worker: tcp with TLS" in output


@pytest.mark.parametrize("url", ["sqlite:///jobs.db", "postgresql:///jobs", "mysql://localhost/jobs"])
def test_each_version_of_the_schema_has_its_migration(url):
    files = sorted(ROOT.glob("src/towline/django/migrations/0*.py"))
    assert len(files) == open_store(parse(url)).version
    assert all(f"to_version({number})" in file.read_text() for number, file in enumerate(files, 1))
