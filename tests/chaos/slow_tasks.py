"""Handlers that hang until the harness makes a file. Neither takes any notice of an abort."""

import asyncio
import time
from contextlib import suppress

import towline
from tests.chaos import journal
from tests.chaos.tasks import SETTINGS, PlannedError, awrite, started, write

tasks = towline.Registry(**SETTINGS)


def _hangs(signal):
    return not (journal.directory() / signal).exists()


def _arrive(ctx):
    (journal.directory() / f"running-{ctx.job_id}").touch()


@tasks.task
def hang(ctx: towline.Context, name: str, signal: str, ending: str = "write"):
    _arrive(ctx)
    while _hangs(signal):
        time.sleep(0.05)
    if ending == "write":
        write(ctx, name)
    else:
        started(name)
        if ending == "fail" and ctx.attempt == 1:
            raise PlannedError


@tasks.task
async def async_hang(ctx: towline.AsyncContext, name: str, signal: str):
    _arrive(ctx)
    while _hangs(signal):
        with suppress(asyncio.CancelledError):
            await asyncio.sleep(0.05)
    await awrite(ctx, name)
