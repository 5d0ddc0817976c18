"""Taskiq on Redis streams, its broker that acknowledges. It stores no results."""

import asyncio

from taskiq.receiver import Receiver
from taskiq_redis import RedisStreamBroker

from .protocol import hit, settings

broker = RedisStreamBroker(settings.url, consumer_id="0")


@broker.task(task_name="noop")
async def noop(sent):
    hit(sent)


async def _many(count):
    for done in range(0, count, 50):  # it has no bulk call
        await asyncio.gather(*(noop.kiq(0) for _ in range(min(50, count - done))))


async def producer():
    await broker.startup()
    yield noop.kiq, _many
    await broker.shutdown()


async def worker():
    broker.is_worker_process = True
    slots = settings.concurrency
    await Receiver(broker, validate_params=False, max_async_tasks=slots, max_prefetch=slots).listen(asyncio.Event())
