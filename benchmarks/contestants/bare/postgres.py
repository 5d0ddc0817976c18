"""asyncpg. One statement completes a batch and claims the next."""

import asyncio

import asyncpg

from ..protocol import settings
from .loop import encode, handle, work

SCHEMA = """
create table jobs (
  id bigint generated always as identity primary key,
  run_at timestamptz not null default now(), created_at timestamptz not null default now(),
  lease_until timestamptz, finished_at timestamptz, worker int, attempt int not null default 0,
  priority smallint not null default 0, state text not null default 'ready', queue text not null default 'q',
  kind text not null default 'noop', args jsonb not null, output jsonb);
create index on jobs (queue, priority, run_at, id) where state = 'ready';
create index on jobs (lease_until) where state = 'running';
"""
PINNED_PLANS = {
    "jit": "off",
    "enable_seqscan": "off",
    "enable_bitmapscan": "off",
    "plan_cache_mode": "force_generic_plan",
}
INSERT = "insert into jobs (args) values ($1) returning id"
INSERT_AND_WAKE = f"with job as ({INSERT}) select id, pg_notify('jobs', '') from job"
INSERT_MANY = (
    "insert into jobs (kind, args) select k, a::jsonb from unnest($1::text[], $2::text[]) u(k, a) returning id"
)
CLAIM = """
update jobs set state = 'running', attempt = attempt + 1, worker = 1, lease_until = now() + interval '30 s'
where id = any(array(
  select id from jobs where state = 'ready' and queue = 'q' and run_at <= now()
  order by priority, run_at, id limit $1::int for update skip locked))
returning id, attempt, args::text
"""
DONE = "state = 'done', finished_at = now(), lease_until = null, worker = null"
COMPLETE = f"update jobs set {DONE}, output = $3::text::jsonb where id = $1 and attempt = $2"
COMPLETE_AND_CLAIM = f"""
with done as (
  update jobs j set {DONE}, output = d.output::jsonb
  from unnest($2::bigint[], $3::int[], $4::text[]) d(id, attempt, output)
  where j.id = d.id and j.attempt = d.attempt and j.worker = 1)
{CLAIM}"""


def _connect():
    return asyncpg.connect(settings.url, server_settings=PINNED_PLANS)


async def setup():
    await (await _connect()).execute(SCHEMA)


async def producer():
    connection = await _connect()
    insert = INSERT_AND_WAKE if settings.mode == "paced" else INSERT
    yield (
        lambda sent: connection.fetch(insert, encode(sent)),
        lambda count: connection.fetch(INSERT_MANY, ["noop"] * count, [encode(0) for _ in range(count)]),
    )


async def on(connection):
    return lambda sent: connection.fetch(INSERT, encode(sent))


async def worker():
    if settings.task == "write":
        return await _transaction_per_job()
    connection, wake = await _connect(), asyncio.Event()
    await connection.add_listener("jobs", lambda *_: wake.set())

    def exchange(finished, free):
        if finished:
            return connection.fetch(COMPLETE_AND_CLAIM, free, *zip(*finished, strict=True))
        return connection.fetch(CLAIM, free)

    await work(exchange, wake)


async def _transaction_per_job():
    """Claim, write and complete in one transaction; with `prefetch`, claim that many ahead in another."""
    prefetch = getattr(settings, "prefetch", 0)
    claimer, claimed, claiming = await _connect(), [], asyncio.Lock()

    async def take_prefetched():
        async with claiming:
            if not claimed:
                claimed.extend(await claimer.fetch(CLAIM, prefetch))
            return claimed.pop() if claimed else None

    async def lane(connection):
        while True:
            row = await take_prefetched() if prefetch else None
            async with connection.transaction():
                if not prefetch:
                    row = await connection.fetchrow(CLAIM, 1)
                if row is None:
                    return
                job, attempt, args = row
                output = await handle(args)
                await connection.execute("insert into effects values ($1)", str(job))
                await connection.execute(COMPLETE, job, attempt, output)

    await asyncio.gather(*map(lane, [await _connect() for _ in range(settings.concurrency)]))
    await asyncio.Event().wait()
