"""Dramatiq on Redis, in threads. It stores no results."""

import threading

import dramatiq
from dramatiq.brokers.redis import RedisBroker
from redis import Redis

from .protocol import hit, settings

broker = RedisBroker(client=Redis.from_url(settings.url, max_connections=500))
dramatiq.set_broker(broker)


@dramatiq.actor
def noop(sent):
    hit(sent)


async def producer():
    yield noop.send, lambda count: [noop.send(0) for _ in range(count)]


def worker():
    broker.emit_after("process_boot")
    dramatiq.Worker(broker, worker_threads=settings.concurrency).start()
    threading.Event().wait()
