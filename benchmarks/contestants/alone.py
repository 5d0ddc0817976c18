"""The application's own transaction with no queue at all, on connections that are open before the clock starts."""

import asyncio
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import asyncpg
import uvloop

from . import writes
from .protocol import hit, say, settings


async def _on_asyncpg(todo):
    async def lane(db):
        for _ in todo:
            number = hit(0)
            async with db.transaction():
                await db.execute(writes.INSERT, number)

    await asyncio.gather(*map(lane, [await asyncpg.connect(settings.url) for _ in range(settings.concurrency)]))
    _finish()


def _on_threads(todo):
    write, connected = writes.blocking_writer(), threading.Barrier(settings.concurrency)

    def lane(index):
        write(-1 - index)  # rows below zero are not counted
        connected.wait()
        for _ in todo:
            write(hit(0))

    with ThreadPoolExecutor(settings.concurrency) as threads:
        list(threads.map(lane, range(settings.concurrency)))
        _finish()


def _finish():
    say("done", time.monotonic())
    threading.Event().wait()  # with its connections open, so that their CPU time can be read


def worker():
    todo = iter(range(settings.jobs))
    uvloop.run(_on_asyncpg(todo)) if settings.task == "asyncpg" else _on_threads(todo)
