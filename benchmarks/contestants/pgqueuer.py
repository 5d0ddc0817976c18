"""PgQueuer on asyncpg. It deletes a finished job and logs its outcome."""

import asyncpg
from pgqueuer import AsyncpgDriver, AsyncpgPoolDriver, Queries, QueueManager

from .protocol import hit, settings
from .writes import async_writer


async def _queries():
    return Queries(AsyncpgDriver(await asyncpg.connect(settings.url)))


async def setup():
    await (await _queries()).install()


async def producer():
    queries = await _queries()
    yield (
        lambda sent: queries.enqueue("noop", str(sent).encode()),
        lambda count: queries.enqueue(["noop"] * count, [b"0"] * count, [0] * count),
    )


async def on(connection):
    queries = Queries(AsyncpgDriver(connection))
    return lambda sent: queries.enqueue("noop", str(sent).encode())


async def worker():
    uncapped = getattr(settings, "uncapped", False)
    if uncapped:  # under a cap, a pool is no faster than one connection
        manager = QueueManager(Queries(AsyncpgPoolDriver(await asyncpg.create_pool(settings.url, min_size=4))))
    else:
        manager = QueueManager(await _queries())

    write = await async_writer()

    @manager.entrypoint("noop")
    async def noop(job):
        await write(hit(float(job.payload)))

    if uncapped:
        await manager.run(batch_size=settings.concurrency)
    else:  # the largest batch that it allows under this cap
        await manager.run(batch_size=settings.concurrency // 2, max_concurrent_tasks=settings.concurrency)
