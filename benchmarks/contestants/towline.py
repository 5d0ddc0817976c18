"""Towline with its defaults, through its public API and its own command line."""

import importlib
import os
import sys
from pathlib import Path

import towline

from .protocol import settings

tasks = importlib.import_module(f"{__package__}.{settings.module}")
client = towline.AsyncClient(settings.url)


async def setup():
    async with client:
        await client.migrate()


async def producer():
    make = tasks.maker(settings)
    sender = towline.Client(settings.url) if hasattr(settings, "sync") else client

    def many(count):
        if settings.task == "child":  # the parent is one of the jobs
            return sender.enqueue(tasks.parent.bind(0).after(*map(make, range(count - 1))))
        if hasattr(settings, "distinct"):  # Towline sends equal arguments only once, which would flatter it
            return sender.enqueue_many([task.bind(number) for number in range(count)])
        return sender.enqueue_many([make(number) for number in range(count)])

    task = getattr(tasks, settings.task)
    async with client:
        yield lambda sent: sender.enqueue(task.bind(sent)), many


async def on(connection):
    return lambda sent: client.enqueue(tasks.noop.bind(sent), tx=connection)


def worker():
    program = Path(sys.executable).with_name("towline")
    registries = [f"{__package__}.{settings.module}:{name}_tasks" for name in (settings.task, *settings.also)]
    options = ["--url", settings.url, "--concurrency", str(settings.concurrency)]
    switches = [f"--{name}" for name in ("burst", "prefetch") if hasattr(settings, name)]
    os.execv(program, [program, "worker", *registries, *options, *switches])
