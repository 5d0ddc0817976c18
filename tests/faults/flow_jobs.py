"""Tasks for `test_flow_fleet`. Each handler appends what it sees to the file in LOG."""

import asyncio
import os
import time
from pathlib import Path

import towline

tasks = towline.Registry(lease=1.5)


def note(*words):
    with open(os.environ["LOG"], "a") as log:
        log.write(" ".join(map(str, [time.monotonic(), os.getpid(), *words])) + "\n")


@tasks.task(limit=towline.Limit(3, per="tenant"), fair_by="tenant")
async def limited(tenant: str):
    note("in", tenant)
    try:
        while Path(os.environ["LOG"]).read_text().count(f"in {tenant}") < 3:  # so that the limit is surely reached
            await asyncio.sleep(0.01)
        await asyncio.sleep(0.03)
    finally:
        note("out", tenant)


@tasks.task(rate=towline.Rate(10, seconds=0.25))
async def rated():
    await asyncio.sleep(0.03)
