"""asyncmy at READ COMMITTED. One transaction of three statements completes a batch and claims the next."""

from urllib.parse import urlsplit

import asyncmy

from ..protocol import settings
from .loop import encode, work

SCHEMA = """
create table jobs (
  id bigint auto_increment primary key,
  run_at datetime(6) not null default now(6), created_at datetime(6) not null default now(6),
  lease_until datetime(6), finished_at datetime(6), attempt int not null default 0,
  priority smallint not null default 0, state varchar(8) not null default 'ready',
  queue varchar(64) not null default 'q', kind varchar(64) not null default 'noop', args text not null, output text,
  index claimable (state, queue, priority, run_at)) character set utf8mb4 collate utf8mb4_bin
"""
INSERT = "insert into jobs (args) values (%s)"
COMPLETE = """
update jobs force index (primary)
set state = 'done', lease_until = null, finished_at = now(6), output = elt(field(id, {ids}), {outputs})
where id in ({ids}) and attempt = elt(field(id, {ids}), {attempts})
"""
PICK = """
select id, attempt + 1, args, run_at from jobs force index (claimable)
where state = 'ready' and queue = 'q' and priority = 0 and run_at <= now(6) and (run_at > %s or run_at = %s and id > %s)
order by priority, run_at, id limit %s for update skip locked
"""
CLAIM = """
update jobs force index (primary)
set state = 'running', attempt = attempt + 1, lease_until = now(6) + interval 30 second where id in ({ids})
"""


async def _connect():
    url = urlsplit(settings.url)
    connection = await asyncmy.connect(host=url.hostname, port=url.port, user=url.username, database=url.path[1:])
    cursor = connection.cursor()
    await cursor.execute("set session transaction isolation level read committed")
    return connection, cursor


def _listed(values):
    return ",".join(map(str, values))


async def setup():
    _, cursor = await _connect()
    await cursor.execute(SCHEMA)


async def producer():
    connection, cursor = await _connect()

    async def add(times):
        await cursor.executemany(INSERT, [(encode(sent),) for sent in times])
        await connection.commit()

    yield lambda sent: add([sent]), lambda count: add([0] * count)


async def worker():
    connection, cursor = await _connect()

    last_id, last_due = 0, "2000-01-01"  # resuming here steps over index entries that are not purged yet

    async def exchange(finished, free):
        nonlocal last_id, last_due
        if finished:
            ids, attempts, outputs = zip(*finished, strict=True)
            sql = COMPLETE.format(ids=_listed(ids), attempts=_listed(attempts), outputs=_listed(["%s"] * len(ids)))
            await cursor.execute(sql, outputs)
        await cursor.execute(PICK, (last_due, last_due, last_id, free))
        if rows := await cursor.fetchall():
            await cursor.execute(CLAIM.format(ids=_listed(row[0] for row in rows)))
            last_id, _, _, last_due = rows[-1]
        await connection.commit()
        return [row[:3] for row in rows]

    await work(exchange)
