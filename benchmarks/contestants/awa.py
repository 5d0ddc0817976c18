"""awa: a queue in Rust with Python handlers, on its append-only storage."""

import asyncio
from dataclasses import dataclass

import awa

from .protocol import hit, settings
from .writes import async_writer


@dataclass
class Noop:
    sent: float


async def setup():
    async with awa.AsyncClient(settings.url) as client:
        await client.migrate()
        await client.install_queue_storage()


async def producer():
    async with awa.AsyncClient(settings.url) as client:
        yield (
            lambda sent: client.insert(Noop(sent)),
            lambda count: client.enqueue_many_copy([Noop(0) for _ in range(count)]),
        )


async def worker():
    client, write = awa.AsyncClient(settings.url), await async_writer()

    @client.task(Noop)
    async def noop(job):
        await write(hit(job.args.sent))

    await client.start([("default", settings.concurrency)])
    await asyncio.Event().wait()
