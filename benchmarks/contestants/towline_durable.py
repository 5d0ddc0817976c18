"""Towline's adapter for the `durable` suite."""

import time

import towline

from . import durable_tasks as tasks
from .protocol import pauses, say, settings
from .towline import client
from .towline import setup as setup
from .towline import worker as worker


async def producer():
    task = getattr(tasks, settings.task)
    async with client:
        yield lambda sent: client.enqueue(task.bind(sent)), lambda count: client.enqueue_many([task.bind(0)] * count)


def send():
    with towline.Client(settings.url) as client:
        jobs = client.enqueue_many([tasks.message.bind(0)] * (settings.samples + 1))
        while sum(client.stats().states[state] for state in ("blocked", "scheduled")) < len(jobs):
            time.sleep(0.05)
        for job, pause in zip(jobs, pauses(len(jobs)), strict=True):
            time.sleep(pause)
            client.send(job, tasks.times, time.monotonic())
        time.sleep(0.05)


def follow():
    with towline.Client(settings.url) as client:
        for chunk in client.follow(client.enqueue(tasks.chunk.bind(0)), tasks.times):
            say("woke", time.monotonic() - chunk.value)


MODES = {"message": send, "chunk": follow}
