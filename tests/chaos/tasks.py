"""The application under test, as far as the release can run it too. `new_tasks.py` has the rest.

Each attempt notes its start outside the store, and most steps write one effect.
"""

import asyncio
import threading
import time

import towline
from tests.chaos import effects, journal
from tests.chaos.records import TICK

LEASE = 3
TICK_EVERY = 0.5
CODE_SCHEDULE = f"{TICK}/code"
LIMITS = {"limited": 2, "ordered": 1}
#: Of every rate, in seconds.
WINDOW = 0.25
RATE = 4
#: No number of faults may kill a job, so that each one has to complete.
SETTINGS = {
    "lease": LEASE,
    "retry": towline.Retry(max_attempts=None, delay=0.05, max_delay=0.5, max_crashes=10_000),
}

tasks = towline.Registry(**SETTINGS)
has_worked = threading.Event()


class PlannedError(Exception):
    pass


def started(*names):
    has_worked.set()
    now = time.monotonic()
    journal.note("starts", names=names, at=now)
    return now


def write(ctx, name, value="-"):
    began = started(name)
    tx = ctx.begin()
    effects.write(tx, [name], began, value)
    return tx


async def awrite(ctx, name, pause=0.0, value="-"):
    began = started(name)
    await asyncio.sleep(pause)
    tx = await ctx.begin()
    await effects.awrite(tx, [name], began, value)
    return tx


@tasks.task
async def plain(name: str):
    started(name)


@tasks.task
def atomic(ctx: towline.Context, name: str):
    write(ctx, name)


@tasks.task
async def staged(ctx: towline.AsyncContext, name: str, pause: float = 0.0):
    await awrite(ctx, name, pause)
    return name


@tasks.task
def chain(ctx: towline.Context, name: str):
    write(ctx, name)
    return stumble.bind(f"{name}.2").using(delay=0.02)


@tasks.task
async def stumble(ctx: towline.AsyncContext, name: str):
    await awrite(ctx, name, 0.01)
    if ctx.attempt == 1:
        raise PlannedError
    return spawn.bind(f"{name}.3")


@tasks.task
async def spawn(ctx: towline.AsyncContext, name: str):
    tx = await awrite(ctx, name)
    await ctx.client.enqueue(atomic.bind(f"{name}.child"), tx=tx)


@tasks.task
def fan_out(ctx: towline.Context, name: str, parts: list[str]):
    write(ctx, name)
    return join.bind(f"{name}.join", parts).after(*map(staged.bind, parts))


@tasks.task
def join(ctx: towline.Context, name: str, parts: list[str]):
    if (outputs := list(ctx.outputs(staged))) != parts:
        raise towline.Fatal(f"{name} was given the outputs {outputs}")
    write(ctx, name)


@tasks.task(limit=towline.Limit(LIMITS["limited"], per="gate"), fair_by="gate")
async def limited(ctx: towline.AsyncContext, name: str, gate: int):
    await awrite(ctx, name, 0.02)


@tasks.task(limit=towline.Limit(LIMITS["ordered"], per="gate", ordered=True))
def ordered(ctx: towline.Context, name: str, gate: int):
    write(ctx, name)
    if ctx.attempt == 1 and name.endswith("/1"):  # it must keep its place
        raise PlannedError


@tasks.task(rate=towline.Rate(RATE, WINDOW, per="gate"))
async def rated(ctx: towline.AsyncContext, name: str, gate: int):
    await awrite(ctx, name)


@tasks.task
def tick(ctx: towline.Context, name: str):
    write(ctx, f"{name}/{round(ctx.tick.timestamp() / TICK_EVERY)}")
    return ctx.tick.timestamp()


tasks.every(TICK_EVERY, tick.bind(CODE_SCHEDULE), missed="all", overlap=True)
