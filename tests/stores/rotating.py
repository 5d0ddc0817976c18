"""An application whose password is in a file."""

import os
from pathlib import Path

import towline

tasks = towline.Registry()


def password():
    return Path(os.environ["PASSWORD_FILE"]).read_text("utf-8")


def broken():
    raise OSError("the vault is sealed")


def nothing():
    return None


async def awaited():
    return "secret"


@tasks.task
def in_thread(ctx: towline.Context) -> int:
    count = ctx.client.get(ctx.job_id).step
    ctx.begin()
    return count


@tasks.task
async def on_loop(ctx: towline.AsyncContext) -> int:
    count = (await ctx.client.get(ctx.job_id)).step
    await ctx.begin()
    return count


@tasks.task(process=True)
def in_child(ctx: towline.Context) -> int:
    return in_thread(ctx)
