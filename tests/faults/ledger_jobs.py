"""Tasks for `test_ledger`: three steps, each of which writes one entry."""

import asyncio
import os
import time

import towline
from tests.support.steps import Ledger

tasks = towline.Registry(lease=1, retry=towline.Retry(max_attempts=None, delay=0.05, multiplier=1, max_crashes=1000))
ledger = Ledger(os.environ.get("TOWLINE_URL", ""), create=False)


@tasks.task
def reserve(ctx: towline.Context, order: int):
    ledger.write(ctx.begin(), order * 10 + 1)
    time.sleep(0.003)
    return charge.bind(order)


@tasks.task
async def charge(ctx: towline.AsyncContext, order: int):
    await asyncio.sleep(0.03)  # staged: no transaction is open yet
    await ledger.awrite(await ctx.begin(), order * 10 + 2)
    return ship.bind(order)


@tasks.task
async def ship(ctx: towline.AsyncContext, order: int):
    await ledger.awrite(await ctx.begin(), order * 10 + 3)
    await asyncio.sleep(0.003)
