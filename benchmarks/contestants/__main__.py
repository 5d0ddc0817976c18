"""Run one adapter in one mode: setup, worker, or one of the producers below."""

import asyncio
import importlib
import inspect
import sys
import time
from contextlib import asynccontextmanager

import uvloop

from .protocol import pauses, say, settings


async def call(function, *arguments):
    result = function(*arguments)
    if inspect.isawaitable(result):
        await result


async def bulk(one, many):
    for done in range(0, settings.jobs, settings.chunk):
        await call(many, min(settings.chunk, settings.jobs - done))
    return settings.jobs


async def single(one, many=None):
    deadline, count = time.monotonic() + settings.seconds, 0
    while time.monotonic() < deadline:
        await call(one, 0)
        count += 1
    return count


async def paced(one, many):
    await asyncio.sleep(0.3)
    for pause in pauses(settings.samples):
        await asyncio.sleep(pause)
        await call(one, time.monotonic())
    await asyncio.sleep(0.05)  # or this process's exit would compete with the last sample
    return settings.samples


async def produce(adapter):
    async with asynccontextmanager(adapter.producer)() as (one, many):
        await call(one, 0)  # connect and warm up
        began = time.monotonic()
        count = await {"bulk": bulk, "single": single, "paced": paced}[settings.mode](one, many)
        say("enqueued", count + 1, count, time.monotonic() - began)


async def produce_in_transactions(adapter):
    import asyncpg

    async def lane():
        connection = await asyncpg.connect(settings.url)
        enqueue = await adapter.on(connection)

        async def one(sent):
            async with connection.transaction():
                await enqueue(sent)

        await one(0)
        return one

    lanes = [await lane() for _ in range(settings.connections)]
    began = time.monotonic()
    count = sum(await asyncio.gather(*map(single, lanes)))
    say("enqueued", count + len(lanes), count, time.monotonic() - began)


def main():
    adapter = importlib.import_module(f"{__package__}.{sys.argv[1]}")
    match settings.mode:
        case "setup":
            if hasattr(adapter, "setup"):
                uvloop.run(adapter.setup())
        case "worker" if inspect.iscoroutinefunction(adapter.worker):
            uvloop.run(adapter.worker())
        case "worker":
            adapter.worker()
        case "transactions":
            uvloop.run(produce_in_transactions(adapter))
        case mode if mode in getattr(adapter, "MODES", ()):
            adapter.MODES[mode]()
        case _:
            uvloop.run(produce(adapter))


if __name__ == "__main__":
    main()
