"""Run with `otel` or `datadog`: instrument the drivers of TOWLINE_URL, then enqueue and run jobs through each."""

import asyncio
import importlib
import os
import sys
from contextlib import nullcontext, suppress

from tests.support.stores import driver_url, family

URL = os.environ["TOWLINE_URL"]
OTEL = {
    "sqlite": ("SQLite3", "SQLAlchemy"),
    "postgres": ("Psycopg", "Psycopg2", "AsyncPG", "SQLAlchemy"),
    "mysql": ("PyMySQL", "MySQLClient", "SQLAlchemy"),
    "redis": ("Redis",),
}[family(URL)]
DATADOG = ("sqlite3", "psycopg", "asyncpg", "pymysql", "mysqldb", "redis", "sqlalchemy")
#: The ways that run unless TOWLINE_TEST_MATRIX=full.
BRIEF = ("sqlite3", "psycopg", "psycopg2", "asyncpg", "pymysql", "mysqlclient", "sqlalchemy-aiosqlite-Session.begin")


def instrument_with_otel():
    """Returns a function that lists what has been traced, as text."""
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import SimpleSpanProcessor
    from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

    provider, spans = TracerProvider(), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(spans))
    for name in OTEL:
        module = importlib.import_module(f"opentelemetry.instrumentation.{name.lower()}")
        getattr(module, f"{name}Instrumentor")().instrument(tracer_provider=provider, skip_dep_check=True)
    return lambda: [f"{span.name} {dict(span.attributes)}" for span in spans.get_finished_spans()]


def instrument_with_datadog():
    import ddtrace
    from ddtrace.trace import TraceFilter, tracer

    seen = []

    class Keep(TraceFilter):
        def process_trace(self, trace):  # Returning nothing keeps it from being sent.
            seen.extend(span.resource for span in trace)

    tracer.configure(trace_processors=[Keep()])
    ddtrace.patch(**dict.fromkeys(DATADOG, True))
    return lambda: seen


traced = {"otel": instrument_with_otel, "datadog": instrument_with_datadog}[sys.argv[1]]()

import towline  # noqa: E402
from tests.drivers.libraries import HOLDERS, SOURCES, Way, done, entered, execute  # noqa: E402
from tests.support.steps import Ledger  # noqa: E402


async def run_steps(awaits, source, write):
    """Run the three jobs that were enqueued. The first writes and then raises, and the others write."""
    tasks = towline.Registry(retry=towline.Retry(max_attempts=1))

    async def awaiting(ctx: towline.AsyncContext, n: int):
        await done(write(await ctx.begin(source), n))
        assert n

    def plain(ctx: towline.Context, n: int):
        write(ctx.begin(source), n)
        assert n

    tasks.task(name="step")(awaiting if awaits else plain)
    with towline.Client(URL) as client:
        worker = towline.Worker(client, tasks, concurrency=1)
        await done((worker.serve if awaits else worker.run)(burst=True))
        jobs = list(client.jobs())[::-1]
        assert [job.state for job in jobs] == ["dead", "completed", "completed"], [job.error for job in jobs]
        client.delete(jobs)


async def enqueue(awaits, tx):
    async with entered((towline.AsyncClient if awaits else towline.Client)(URL)) as client:
        await done(client.enqueue_many([towline.call("step", {"n": n}) for n in range(3)], tx=tx))


async def on_sql(way, holder, ledger):
    def write(db, n):
        if way.name == "handler-pool":  # through a cursor, which is what every tracer watches
            return ledger.write(db, n)
        return execute(db, ledger.insert(n))

    before, spans = ledger.entries(), len(traced())
    async with holder.open(URL) as hold, entered(hold()) as tx:
        await enqueue(holder.awaits, tx)
    async with way.open(URL) as source:
        await run_steps(way.awaits, source, write)
    if way.name == "handler-pool":  # The last step has a connection that was used before.
        assert any(ledger.insert(2) in span for span in traced()[spans:]), "the handler's statement was not traced"
    assert ledger.entries() == sorted([*before, 1, 2])


async def on_redis(awaits, own):
    library = importlib.import_module("redis.asyncio" if awaits else "redis")
    key = f"{{{URL.partition('namespace=')[2]}}}:ledger"
    async with entered(library.Redis.from_url(driver_url(URL))) as redis:
        async with entered(redis.pipeline()) as pipeline:
            await enqueue(awaits, pipeline)
            await done(pipeline.execute())
        await run_steps(awaits, None if own else redis.pipeline, lambda db, n: db.rpush(key, n) and None)
        assert await done(redis.lpop(key, 9)) == [b"1", b"2"]


def run(awaits, coroutine):
    if awaits:
        return asyncio.run(coroutine)
    with suppress(StopIteration):
        coroutine.send(None)
        raise AssertionError("a blocking library made it wait")


with towline.Client(URL) as migrating:
    migrating.migrate()
if family(URL) == "redis":
    for awaits in (False, True):
        for own in (False, True):
            run(awaits, on_redis(awaits, own))
else:
    ledger = Ledger(URL)
    holders = {way.name: way for way in HOLDERS if family(URL) in way.stores}
    for awaits in (False, True):
        way = Way("handler-pool" + "-async" * awaits, (), awaits, lambda url: nullcontext())
        run(awaits, on_sql(way, next(each for each in holders.values() if each.awaits == awaits), ledger))
    for way in SOURCES:
        if way.name in holders and (way.name in BRIEF or os.environ.get("TOWLINE_TEST_MATRIX") == "full"):
            print(way.name)
            run(way.awaits, on_sql(way, holders[way.name], ledger))
assert traced()
print("all ran")
