"""Procrastinate on psycopg."""

import procrastinate

from .protocol import hit, settings

app = procrastinate.App(connector=procrastinate.PsycopgConnector(conninfo=settings.url, min_size=4, max_size=10))


@app.task(name="noop")
async def noop(sent):
    hit(sent)


async def setup():
    async with app.open_async():
        await app.schema_manager.apply_schema_async()


async def producer():
    async with app.open_async():
        yield lambda sent: noop.defer_async(sent=sent), lambda count: noop.batch_defer_async(*[{"sent": 0}] * count)


async def worker():
    async with app.open_async():
        await app.run_worker_async(concurrency=settings.concurrency)
