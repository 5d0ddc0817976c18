"""`python uses.py EXTRA` does what an extra is for. It is run as a copy, where only an installation is."""

import json
import os
import re
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

import towline

PROGRAM = Path(sys.executable).with_name("towline")
tasks = towline.Registry()


@tasks.task
def greet(name: str) -> str:
    return f"Hello, {name}!"


@tasks.task(process=True)
def greet_from_afar(name: str) -> towline.Call[str]:
    return greet.bind(name)


@tasks.task
def blocking_library(ctx: towline.Context) -> str:
    return type(ctx.begin()).__module__


@tasks.task
async def async_library(ctx: towline.AsyncContext) -> str:
    return type(await ctx.begin()).__module__


@tasks.task
def edition() -> str:
    return "first"


def run(call, client=None, **options):
    with client or towline.Client() as client:
        client.migrate()
        job = client.enqueue(call)
        towline.Worker(client, tasks, **options).run(burst=True)
        job = client.get(job)
    if job.error:
        sys.exit(job.error.message)
    return job


def command(*arguments):
    return subprocess.run([PROGRAM, *arguments], stdout=subprocess.PIPE, text=True, check=True).stdout


@contextmanager
def background(*arguments, **options):
    with subprocess.Popen([PROGRAM, *arguments], text=True, **options) as process:
        try:
            yield process
        finally:
            process.terminate()


def nothing():
    job = command("enqueue", "greet_from_afar", '{"name": "world"}').strip()
    command("worker", "uses", "--burst")
    assert "Hello, world!" in command("show", job)


def sqlite():
    assert run(async_library.bind()).output.startswith("aiosqlite")


def _store(blocking, asynchronous):
    assert blocking in run(blocking_library.bind()).output
    assert asynchronous in run(async_library.bind()).output


def postgres():
    _store("psycopg", "asyncpg")


def mysql():
    _store("pymysql", "asyncmy")


def redis():
    _store("redis", "redis")


def nats():
    url = os.environ["NATS_URL"]
    assert run(greet.bind("NATS"), towline.Client(notify=url)).output == "Hello, NATS!"
    assert "A test wake-up arrived" in command("doctor", "--notify", url, "--json")


def web():
    job = run(greet.bind("browser"))
    with background("serve", "--port", "0", stderr=subprocess.PIPE) as server:
        line = server.stderr.readline()
        site = (re.search(r"http://\S+", line) or sys.exit(line))[0]

        def get(path):
            return build_opener(ProxyHandler({})).open(site + path).read().decode()

        page = get(f"/jobs/{job.id}")
        assert "Hello, browser!" in page
        assets = re.findall(r'"(/static/[^"]+)"', page)
        assert len(assets) >= 3 and all(map(get, assets))
        assert json.loads(get("/api/stats"))["completed"] == 1


def jsonschema():
    run(greet.bind("worker"))  # which publishes the task's types
    with towline.Client() as client:
        job = client.enqueue(greet.bind("person"), delay=3600)
        refused = subprocess.run([PROGRAM, "complete", str(job.id), "7", "--check"], capture_output=True, text=True)
        assert refused.returncode == 1 and "--no-check" in refused.stderr, refused.stderr
        command("complete", str(job.id), '"Hello!"', "--check")
        assert client.get(job).output == "Hello!"


def django():
    from towline.django import atomic  # noqa: F401  (first, to be the one that finds Django missing)

    # isort: split
    import django
    from django.conf import settings
    from django.core.management import call_command

    database = {"ENGINE": "django.db.backends.sqlite3", "NAME": "django.db"}
    settings.configure(INSTALLED_APPS=["towline.django"], DATABASES={"default": database})
    django.setup()
    from towline.django import client

    call_command("migrate")
    job = client.enqueue(greet.bind("Django"))
    call_command("towline", "worker", "uses", "--burst")
    assert client.get(job).output == "Hello, Django!"


def celery():
    from towline.celery import Celery

    app = Celery("shop")
    app.conf.worker_pool = "threads"

    @app.task(name="add")
    def add(a, b):
        return a + b

    result = add.delay(1, 2)
    towline.Worker(app.client, app.registry).run(burst=True)
    assert result.get(timeout=30) == 3


def otel():
    from towline.otel import Telemetry

    # isort: split
    from opentelemetry import baggage, context

    telemetry = Telemetry()
    context.attach(baggage.set_baggage("tenant", "acme"))
    job = run(greet.bind("trace"), towline.Client(meta=telemetry.meta, listeners=[telemetry]), listeners=[telemetry])
    assert (job.output, job.meta) == ("Hello, trace!", {"baggage": "tenant=acme"})


def alembic():
    from towline.alembic import upgrade

    # isort: split
    from alembic.migration import MigrationContext
    from alembic.operations import Operations
    from sqlalchemy import create_engine

    with create_engine("sqlite:///shop.db").begin() as connection:
        upgrade(Operations(MigrationContext.configure(connection)), 1)
        assert connection.exec_driver_sql("SELECT COUNT(*) FROM towline_jobs").scalar() == 0


def prometheus():
    from towline.prometheus import Metrics

    # isort: split
    from prometheus_client import REGISTRY

    run(greet.bind("metrics"), listeners=[Metrics()])
    labels = {"queue": "default", "task": "greet", "event": "completed"}
    assert REGISTRY.get_sample_value("towline_job_events_total", labels) == 1


def sentry():
    from towline.sentry import TowlineIntegration

    # isort: split
    import sentry_sdk

    events = []

    class Collect(sentry_sdk.transport.Transport):
        def capture_envelope(self, envelope):
            events.append(envelope.get_event())

    sentry_sdk.init(transport=Collect(), integrations=[TowlineIntegration()])
    with towline.Client() as client:
        client.enqueue(towline.call("greet", {"nom": "Sentry"}))
        towline.Worker(client, tasks).run(burst=True)
    assert [event["tags"]["towline.task"] for event in events if event] == ["greet"]


def reload():
    with towline.Client() as client, background("worker", "uses", "--reload") as worker:

        def ask():
            job = client.enqueue(edition.bind())
            while client.get(job).state != "completed":
                assert worker.poll() is None, "the worker has gone"
                time.sleep(0.2)
            return client.get(job).output

        assert ask() == "first"
        Path(__file__).write_text(Path(__file__).read_text().replace('return "first"', 'return "second"', 1))
        while ask() != "second":
            pass


if __name__ == "__main__":
    assert Path(towline.__file__).is_relative_to(sys.prefix), f"{towline.__file__} is not the installed copy"
    globals()[sys.argv[1]]()
