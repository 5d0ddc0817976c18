"""Oban for Python."""

import asyncio

import oban
from oban.schema import install

from .protocol import hit, settings
from .writes import async_writer


@oban.worker(queue="default")
class Noop:
    write = None

    async def process(self, job):
        await Noop.write(hit(job.args["sent"]))


def _pool():
    return oban.Oban.create_pool(settings.url, min_size=2, max_size=10)


async def setup():
    async with await _pool() as pool:
        await install(pool)


async def producer():
    async with await _pool() as pool:
        app = oban.Oban(pool=pool)
        yield (
            lambda sent: app.enqueue(Noop.new({"sent": sent})),
            lambda count: app.enqueue_many([Noop.new({"sent": 0}) for _ in range(count)]),
        )


async def worker():
    Noop.write = await async_writer()
    async with oban.Oban(pool=await _pool(), queues={"default": settings.concurrency}):
        await asyncio.Event().wait()
