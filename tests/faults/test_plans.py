"""A drain reads a bounded number of rows for each job, whatever the database believes or must remember."""

import sqlite3
from contextlib import ExitStack, closing

import pytest

import towline
from tests.conformance.watching import table
from tests.support import servers
from tests.support.stores import connect, query
from tests.support.waiting import until
from towline import Registry, Worker, call

JOBS = 2000
#: Scanning the backlog, or its dead entries, on each claim of five would read 200 rows a job.
ROWS_PER_JOB = 50

tasks = Registry()


@tasks.task
async def noop() -> None:
    pass


def drain(client, foreign=0):
    client.enqueue_many([call("unknown")] * foreign + [noop.bind()] * JOBS)
    Worker(client, tasks, concurrency=5).run(burst=True)


@pytest.mark.stores("postgres")
@pytest.mark.parametrize("trouble", ["old snapshot", "never analysed", "analysed empty", "foreign backlog"])
def test_postgres_reads_few_rows(client, url, trouble):
    jobs = table(url, "jobs")
    query(url, f"ALTER TABLE {jobs} SET (autovacuum_enabled = false)")
    with closing(connect(url)) as bystander:
        if trouble == "old snapshot":
            bystander.execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")
        elif trouble == "analysed empty":
            bystander.execute(f"VACUUM ANALYZE {jobs}")
        drain(client, JOBS if trouble == "foreign backlog" else 0)
    counters = f"""SELECT seq_tup_read + (SELECT sum(idx_tup_read) FROM pg_stat_user_indexes WHERE relname = '{jobs}')
                   FROM pg_stat_user_tables WHERE relname = '{jobs}' AND n_tup_upd >= {2 * JOBS}"""
    [(rows,)] = until(lambda: query(url, counters))
    assert JOBS <= rows < JOBS * ROWS_PER_JOB


@pytest.mark.stores("sqlite")
@pytest.mark.parametrize("trouble", ["old snapshot", "analysed empty", "foreign backlog"])
def test_sqlite_takes_few_steps(client, url, trouble, monkeypatch):
    thousands, real = [], sqlite3.connect

    def counting(*args, **kwargs):
        connection = real(*args, **kwargs)
        connection.set_progress_handler(lambda: thousands.append(1), 1000)
        return connection

    with closing(connect(url)) as bystander, towline.Client(f"{url}?synchronous=OFF") as quick:
        if trouble == "old snapshot":
            bystander.execute("BEGIN")
        client.enqueue(noop.bind())
        bystander.execute("ANALYZE" if trouble == "analysed empty" else "SELECT * FROM towline_jobs").fetchall()
        foreign = 10 * JOBS if trouble == "foreign backlog" else 0
        client.enqueue_many([call("unknown")] * foreign)
        monkeypatch.setattr(sqlite3, "connect", counting)
        drain(quick)
    assert client.stats()["completed"] == JOBS + 1
    # Passing over a row takes five steps or more, so scanning the foreign backlog would take 20,000 a job. Surveys of
    # it come with time, so that case is allowed more.
    assert 0 < len(thousands) * 1000 / JOBS < (4000 if foreign else 1000)


@pytest.mark.stores("mariadb", "mysql")
def test_mysql_reads_few_rows(store):
    def reads():
        return sum(int(count) for _, count in query(server.url, "SHOW GLOBAL STATUS LIKE 'Handler_read%'"))

    with ExitStack() as stack:
        server = stack.enter_context({"mariadb": servers.MariaDB, "mysql": servers.MySQL}[store]())
        client = stack.enter_context(towline.Client(server.url))
        client.migrate()
        query(server.url, "ALTER TABLE towline_jobs STATS_AUTO_RECALC = 0")
        query(server.url, "ANALYZE TABLE towline_jobs")
        bystander = stack.enter_context(closing(connect(server.url)))
        bystander.cursor().execute("START TRANSACTION WITH CONSISTENT SNAPSHOT")
        before = reads()
        drain(client, JOBS)
        assert JOBS <= reads() - before < JOBS * ROWS_PER_JOB
