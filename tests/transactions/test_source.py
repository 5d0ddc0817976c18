"""`ctx.prepare` and `ctx.begin` on every library's connections, and on the worker's own."""

import sqlite3
from contextlib import closing, nullcontext, suppress

import pytest

import towline
from tests.drivers.libraries import MYSQL, SOURCES, SQL, Way, done, each, entered, execute
from tests.support.steps import Ledger, on_sql, sandbox
from tests.support.stores import query
from towline import TransactionError, call

pytestmark = on_sql

HANDLER_POOLS = [
    Way(name, SQL, name.endswith("async"), lambda url: nullcontext()) for name in ("handler-pool", "handler-pool-async")
]
# Their `commit` is written in C, so calling it is noticed but cannot be prevented.
UNSTOPPABLE = ("sqlite3", "sqlite3-odd", "sqlite3-always-open", "psycopg2")
# These have no `commit`, or refuse it themselves, or ignore it as they autocommit.
NO_COMMIT = ("asyncpg", "django", "psycopg2-odd", "sqlite3-autocommit")


def registry(way, body):
    """A task of the way's colour that runs `body`."""
    tasks = towline.Registry(retry=towline.Retry(max_attempts=1))

    async def awaiting(ctx: towline.AsyncContext, n: int, how: str):
        return await body(ctx, n, how)

    def plain(ctx: towline.Context, n: int, how: str):
        try:
            body(ctx, n, how).send(None)
        except StopIteration as end:
            return end.value
        raise AssertionError("a blocking library made the body wait")

    tasks.task(name="step")(awaiting if way.awaits else plain)
    return tasks


def cases(way, store):
    """What a handler does after its write, the error that it ends with, and whether the write is there afterwards."""
    yield "returns", None, True
    yield "continues", None, True
    yield "undoes a part", None, True
    yield "raises", "KeyError", False
    yield "sends COMMIT", "committed it or rolled it back", True
    yield "starts afresh", "committed it or rolled it back", False
    if not way.name.startswith(NO_COMMIT) and (way.name, store) != ("handler-pool-async", "postgres"):
        yield "calls commit", "TransactionError", way.name in UNSTOPPABLE
    if way.name.startswith(("pymysql", "mysqlclient", "asyncmy", "handler-pool")) and store in MYSQL:
        yield "calls begin", "or begin another", False
    if store == "postgres":
        yield "swallows an error", "a statement failed", False
        yield "swallows it in a savepoint", "a statement failed", False
        yield "breaks a deferred constraint", "duplicate key", False


@each([*HANDLER_POOLS, *SOURCES])
async def test_a_steps_writes_commit_with_it_or_not_at_all(way, url, store):
    ledger = Ledger(url)
    if store == "postgres":
        query(url, f"ALTER TABLE {ledger.table} ADD UNIQUE (entry) DEFERRABLE INITIALLY DEFERRED")

    async def body(ctx, n, how):
        async def send(*commands):
            for command in commands:
                await done(execute(db, command))

        if how == "returns":
            async with entered(ctx.prepare(source)) as db:
                await send(ledger.insert(-1))
            with suppress(KeyError):
                async with entered(ctx.prepare(source)) as db:
                    await send(ledger.insert(-2))
                    raise KeyError
        db = await done(ctx.begin(source))
        if store == "sqlite":
            with (
                closing(sqlite3.connect(url.removeprefix("sqlite:///"), timeout=0)) as other,
                pytest.raises(sqlite3.OperationalError),
            ):
                other.execute("BEGIN IMMEDIATE")
        await done(ctx.client.enqueue(call("child", {"n": n}), tx=db))
        await send(ledger.insert(n))
        match how:
            case "returns":
                assert ledger.entries() == [-1]
            case "continues":
                return call("next")
            case "undoes a part":
                await send("SAVEPOINT mine", ledger.insert(-3), "ROLLBACK TO SAVEPOINT mine")
            case "raises":
                raise KeyError
            case "sends COMMIT":
                await send("COMMIT")
            case "starts afresh":
                await send("ROLLBACK", "BEGIN", ledger.insert(-4))
            case "calls commit":
                with suppress(TransactionError):
                    await done(db.commit())
            case "calls begin":
                with suppress(TransactionError):
                    await done(db.begin())
            case "swallows an error" | "swallows it in a savepoint":
                with suppress(Exception):
                    await send(*["SAVEPOINT mine"] * ("savepoint" in how), "SELECT 1 / 0")
            case "breaks a deferred constraint":
                await send(ledger.insert(n))

    expected = list(cases(way, store))
    async with way.open(url) as source:
        with sandbox(url, registry(way, body)) as box:
            box.client.enqueue_many(call("step", {"n": n, "how": case[0]}) for n, case in enumerate(expected))
            await done((box.adrain if way.awaits else box.drain)(raise_errors=False))
            jobs, children = box.enqueued("step"), box.enqueued("child")

    for job, (how, error, _) in zip(jobs, expected, strict=True):
        assert job.state == ("dead" if error else "pending" if how == "continues" else "completed"), (how, job.error)
        assert (error or "None") in str(job.error), how
    kept = [n for n, case in enumerate(expected) if case[2]]
    assert (ledger.entries(), [child.args["n"] for child in children]) == ([-1, *kept], kept)
