"""A task for a worker that is to be killed or drained in the middle of it."""

import asyncio

import towline

tasks = towline.Registry()


@tasks.task(lease=1, at_most_once=True, limit=towline.Limit(2))
async def hang():
    await asyncio.Event().wait()
