"""The application's tasks that use what the release lacks."""

import asyncio
import secrets
import time

import towline
from tests.chaos import effects, journal, member
from tests.chaos.records import TICK
from tests.chaos.tasks import SETTINGS, TICK_EVERY, WINDOW, PlannedError, awrite, staged, started, tick, write
from tests.support.stores import family

REQUESTS, TOKENS = 5, 20
#: The counts in the code of the limit and the rate that producers override.
ROOMY = {"seats": 4, "calls": 50}
RUN_TIME_SCHEDULES = [f"{TICK}/made-{number}" for number in range(2)]

tasks = towline.Registry(**SETTINGS)
letters, words = towline.Topic("letters", int), towline.Topic("words", str)


def put_schedule(client, name):
    client.schedule(name, tick.bind(name), every=TICK_EVERY, missed="all", overlap=True)


@tasks.batch(size=4)
def batched(ctx: towline.BatchContext, items: list[dict[str, str]]):
    names = _write_batch(ctx, items)
    first_tries = [name for name, job in zip(names, ctx.items, strict=True) if job.attempt == 1]
    if any(name.endswith("/1") for name in first_tries):
        raise PlannedError
    return [PlannedError() if name in first_tries and name.endswith("/3") else name for name in names]


@tasks.batch(size=200)
def batched_widely(ctx: towline.BatchContext, items: list[dict[str, str]]):
    return _write_batch(ctx, items)


def _write_batch(ctx, items):
    names = [item["name"] for item in items]
    began = started(*names)
    effects.write(ctx.begin(), names, began)
    return names


@tasks.task(
    rate=[
        towline.Rate(REQUESTS, WINDOW, per="gate", group="requests"),
        towline.Rate(TOKENS, WINDOW, per="gate", group="tokens", cost="cost"),
    ]
)
async def costed(ctx: towline.AsyncContext, name: str, gate: int, cost: int):
    await awrite(ctx, name)


@tasks.task(
    limit=towline.Limit(ROOMY["seats"], per="gate", group="seats"),
    rate=towline.Rate(ROOMY["calls"], WINDOW, per="gate", group="calls"),
)
async def overridden(ctx: towline.AsyncContext, name: str, gate: str, group: str, count: int):
    await awrite(ctx, name, 0.02)


@tasks.task(at_most_once=True)
async def risky(ctx: towline.AsyncContext, name: str, pause: float):
    """Its fallback writes the same effect."""
    started(f"{name}.risky")
    await awrite(ctx, name, pause)
    if name.endswith("/0"):
        raise PlannedError


def made_up(ctx, name):
    """For `ctx.once`. A repeat would give another value."""
    write(ctx, name, value := secrets.token_hex(3))
    return value


async def amade_up(ctx, name):
    await awrite(ctx, name, value=(value := secrets.token_hex(3)))
    return value


def given(name, value):
    journal.note("replays", name=name, value=value)
    return value


@tasks.task
def function(ctx: towline.Context, name: str, parts: list[str]):
    given(f"{name}.a", ctx.once("a", made_up, ctx, f"{name}.a"))
    outputs = ctx.gather(map(staged.bind, parts))
    given(f"{name}.b", ctx.once("b", made_up, ctx, f"{name}.b"))
    write(ctx, name, ",".join(outputs))
    if ctx.attempt == 1:
        raise PlannedError


@tasks.task
async def async_function(ctx: towline.AsyncContext, name: str, parts: list[str]):
    async def call(step):
        given(step, await ctx.once(step, amade_up, ctx, step))

    await asyncio.gather(call(f"{name}.a"), call(f"{name}.c"))
    await ctx.sleep(0.02)
    outputs = [await ctx.run(staged.bind(part)) for part in parts]
    await call(f"{name}.b")
    await awrite(ctx, name, value=",".join(outputs))


@tasks.task
async def receiver(ctx: towline.AsyncContext, name: str, count: int):
    async def invite():
        tx = await awrite(ctx, f"{name}.invite")
        await ctx.client.enqueue(sender.bind(f"{name}.sender", ctx.job_id, count), tx=tx)

    await ctx.once("invite", invite)
    taken = []
    for _ in range(count):
        letter = await ctx.receive(letters, timeout=0.05, name="hurried")  # which the message races
        taken.append(letter or await ctx.receive(letters))
    await awrite(ctx, name, value=",".join(map(str, taken)))


@tasks.task
def sender(ctx: towline.Context, name: str, job: int, count: int):
    """Its retry sends all again. Keys stop the repeats, except of the last, which is sent in its transaction."""
    in_transaction = family(member.url()) != "redis"
    for number in range(1, count + (not in_transaction)):
        ctx.client.send(job, letters, number, key=str(number))
        time.sleep(0.01)
        if ctx.attempt == 1 and not in_transaction:
            raise PlannedError
    tx = write(ctx, name)
    if in_transaction:
        ctx.client.send(job, letters, -1 if ctx.attempt == 1 else count, tx=tx)
        if ctx.attempt == 1:
            raise PlannedError


@tasks.task
async def narrator(ctx: towline.AsyncContext, name: str):
    """It writes down what a reader should end with. The pauses let values be stored before they are kept."""

    async def improvise():
        values = [secrets.token_hex(2) for _ in range(3)]
        for value in values:
            ctx.emit(words, value)
            await asyncio.sleep(0.03)
        return ",".join(values)

    ctx.emit(words, "start")
    middle = await ctx.once("middle", improvise)
    ctx.emit(words, "pause")
    await ctx.sleep(0.02)
    ctx.emit(words, end := secrets.token_hex(2))
    await awrite(ctx, name, 0.15, f"start,{middle},pause,{end}")
    if ctx.attempt == 1:
        raise PlannedError
