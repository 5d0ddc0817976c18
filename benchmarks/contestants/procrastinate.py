"""Procrastinate on psycopg."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import procrastinate

from . import writes
from .protocol import hit, settings

app = procrastinate.App(connector=procrastinate.PsycopgConnector(conninfo=settings.url, min_size=4, max_size=10))


async def _awaiting(sent):
    await write(hit(sent))


def _blocking(sent):
    write(hit(sent))


BLOCKS = settings.task in ("django", "sqlalchemy")
noop, write = app.task(name="noop")(_blocking if BLOCKS else _awaiting), None


async def setup():
    async with app.open_async():
        await app.schema_manager.apply_schema_async()


async def producer():
    async with app.open_async():
        yield lambda sent: noop.defer_async(sent=sent), lambda count: noop.batch_defer_async(*[{"sent": 0}] * count)


async def worker():
    global write
    write = writes.blocking_writer() if BLOCKS else await writes.async_writer()
    asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(settings.concurrency))
    async with app.open_async():
        await app.run_worker_async(concurrency=settings.concurrency)
