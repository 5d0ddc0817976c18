"""sqlite3 in WAL mode with synchronous=FULL. One transaction, on the event loop, completes and claims."""

import sqlite3
import time

from ..protocol import settings
from .loop import encode, work

SCHEMA = """
create table jobs (
  id integer primary key, queue text not null default 'q', kind text not null default 'noop',
  state text not null default 'ready', priority int not null default 0, run_at real not null,
  attempt int not null default 0, lease_until real, finished_at real, args text not null, output text);
create index ready on jobs (queue, priority, run_at) where state = 'ready';
create index running on jobs (lease_until) where state = 'running';
"""
INSERT = "insert into jobs (run_at, args) values (?, ?)"
COMPLETE = """
update jobs set state = 'done', lease_until = null, finished_at = ?, output = ? where id = ? and attempt = ?
"""
CLAIM = """
update jobs set state = 'running', attempt = attempt + 1, lease_until = :now + 30 where id in (
  select id from jobs where state = 'ready' and queue = 'q' and run_at <= :now
  order by priority, run_at, id limit :free)
returning id, attempt, args
"""

db = sqlite3.connect(settings.url.removeprefix("sqlite:///"), isolation_level=None)
db.executescript("pragma journal_mode = wal; pragma synchronous = full")


async def setup():
    db.executescript(SCHEMA)


async def producer():
    def many(count):
        db.execute("begin immediate")
        db.executemany(INSERT, [(time.time(), encode(0)) for _ in range(count)])
        db.execute("commit")

    yield lambda sent: db.execute(INSERT, (time.time(), encode(sent))), many


async def worker():
    async def exchange(finished, free):
        now = time.time()
        db.execute("begin immediate")
        db.executemany(COMPLETE, [(now, output, job, attempt) for job, attempt, output in finished])
        rows = db.execute(CLAIM, {"now": now, "free": free}).fetchall()
        db.execute("commit")
        return rows

    await work(exchange)
