"""Towline's durable functions. Each has a registry of its own, as in `towline_tasks`."""

import asyncio
import time
from datetime import timedelta

import towline

from .protocol import hit, pauses, say, settings
from .towline_tasks import noop_tasks as noop_tasks

steps_tasks = towline.Registry()
rows_tasks = towline.Registry()
message_tasks = towline.Registry()
chunk_tasks = towline.Registry()
filler_tasks = towline.Registry()
lengthy_tasks = towline.Registry()

times = towline.Topic("times", float)


async def echo(number: int) -> int:
    return number


async def insert(ctx: towline.AsyncContext, number: int) -> int:
    await (await ctx.begin()).execute("insert into effects values ($1)", f"{ctx.job_id} {number}")
    return number


@steps_tasks.task
async def steps(ctx: towline.AsyncContext, sent: float) -> int:
    hit(sent)
    return sum([await ctx.once("echo", echo, number) for number in range(settings.checkpoints)])


@rows_tasks.task
async def rows(ctx: towline.AsyncContext, sent: float) -> int:
    hit(sent)
    return sum([await ctx.once("insert", insert, ctx, number) for number in range(settings.checkpoints)])


@message_tasks.task
async def message(ctx: towline.AsyncContext, sent: float) -> None:
    sent = await ctx.receive(times, timeout=timedelta(hours=1))
    say("woke", time.monotonic() - sent)


@chunk_tasks.task
async def chunk(ctx: towline.AsyncContext, sent: float) -> None:
    for pause in pauses(settings.samples + 1):
        await asyncio.sleep(pause)
        ctx.emit(times, time.monotonic())


@filler_tasks.task(name="filler")
async def parked(ctx: towline.AsyncContext, number: int) -> list[float]:
    saved = await ctx.once("echo", echo, number)
    return [saved, await ctx.receive(times, timeout=timedelta(days=30))]


@lengthy_tasks.task
async def lengthy(ctx: towline.AsyncContext) -> None:
    """It parks with much for its page to show."""
    for number in range(1_000):
        ctx.emit(times, await ctx.once("echo", echo, number))
    await ctx.receive(times)
