"""The worker loop that the prototypes share: one asyncio task per job, JSON in and out."""

import asyncio
import json

from ..protocol import hit, settings


def encode(sent):
    return json.dumps({"sent": sent})


async def handle(args):
    return json.dumps(hit(**json.loads(args)))


async def work(exchange, wake=None):
    """`exchange(finished, free)` stores [(id, attempt, output)] and claims up to `free` [(id, attempt, args)]."""
    finished, tasks, wake = [], set(), wake or asyncio.Event()
    running = 0

    async def run(job, attempt, args):
        nonlocal running
        finished.append((job, attempt, await handle(args)))
        running -= 1
        wake.set()

    while True:
        batch, finished = finished, []
        wake.clear()
        for row in await exchange(batch, settings.concurrency - running):
            running += 1
            task = asyncio.create_task(run(*row))
            tasks.add(task)
            task.add_done_callback(tasks.discard)
        await wake.wait()
