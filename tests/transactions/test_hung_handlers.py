"""A handler that hangs in its transaction keeps neither its locks nor its connection once it has been aborted."""

import threading
from contextlib import suppress

import pytest

import towline
from tests.drivers.notes import Notes
from tests.support.steps import on_sql, sql
from tests.support.waiting import until

pytestmark = [on_sql, pytest.mark.long]


@pytest.mark.parametrize("hangs_in", ["Python", "a statement"])
def test_the_jobs_after_hung_handlers_run(client, url, store, hangs_in):
    notes, release = Notes(url), threading.Event()
    tasks = towline.Registry(retry=towline.Retry(max_attempts=1))
    hung = 1 if store == "sqlite" else 10  # all of the worker's connections for handlers
    endless = {
        "sqlite": "WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT max(i) FROM n",
        "postgres": "SELECT pg_sleep(100)",
    }.get(store, "SELECT sleep(100)")
    started = threading.Semaphore(0)

    @tasks.task(timeout=2)
    def hang(ctx: towline.Context, entry: int):
        db = ctx.begin()
        sql(db, notes.insert(entry))
        started.release()
        if hangs_in == "a statement":
            with suppress(Exception):
                sql(db, endless)
        release.wait()

    @tasks.task
    def write_the_same_rows(ctx: towline.Context):
        db = ctx.begin()
        for entry in range(hung):
            sql(db, notes.insert(entry))

    with towline.Worker(client, tasks, concurrency=hung + 1, shutdown_timeout=0):
        try:
            client.enqueue_many(hang.bind(entry) for entry in range(hung))
            assert all(started.acquire(timeout=30) for _ in range(hung))
            job = client.enqueue(write_the_same_rows.bind())
            until(lambda: client.get(job).state == "completed")
        finally:
            release.set()
    assert notes.ids() == list(range(hung))
