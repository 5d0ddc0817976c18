"""What every adapter shares: the case's settings, and the body of every handler.

An adapter is a module with these, of which `__main__.py` runs one per process:

    async setup()           optional; creates the schema
    async producer()        a generator that yields (enqueue one job, enqueue n jobs), each plain or async
    async on(connection)    optional; returns a function that enqueues one job on that asyncpg connection
    worker()                plain or async; runs until it is killed
    MODES                   optional; functions by name, for a scenario of its own

A job carries one number: when it was enqueued if its wait is being measured, and otherwise 0.
Times are CLOCK_MONOTONIC, which all processes share.
"""

import itertools
import json
import os
import random
import time
from types import SimpleNamespace

settings = SimpleNamespace(**json.loads(os.environ.get("BENCH_SETTINGS", "{}")))
_pipe = os.open(settings.pipe, os.O_WRONLY) if vars(settings) else None  # the runner imports tasks but runs none
_starts = itertools.count(1)


def say(kind, *numbers):
    os.write(_pipe, f"{kind} {' '.join(map(str, numbers))}\n".encode())


def hit(sent):
    """Count a handler's start. The runner is told of few, so that it sleeps while the worker works."""
    number = next(_starts)
    if sent:
        say("waited", time.monotonic() - sent)
    if number == 1 or number == settings.expected or number % settings.report_every == 0:
        say("start", number, time.monotonic())
    if number > settings.expected > 0:
        say("extra", number)
    return number


def pauses(count):
    """The seconds between the samples of a latency, the same for every contestant."""
    chance = random.Random(0)
    return [chance.uniform(0.005, 0.025) for _ in range(count)]


def burn(sent):
    """The CPU-bound job: plain Python, until it has had a core for the case's `duration`."""
    hit(sent)
    until, total = time.thread_time() + settings.duration, 0
    while time.thread_time() < until:
        total += sum(number * number % 7 for number in range(100))
    return total
