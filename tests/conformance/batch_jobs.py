"""Batch tasks for workers and children in processes of their own."""

import os
import signal
from dataclasses import dataclass
from pathlib import Path

import towline
from tests.support.steps import sql

tasks = towline.Registry(retry=towline.Retry(delay=0))


@dataclass
class Item:
    number: int
    #: A file that notes each call, and what this item does to its call.
    calls: str
    does: str = ""
    table: str | None = None


def handle(ctx, items):
    with Path(items[0].calls).open("a") as calls:
        print(*(item.number for item in items), file=calls)
    if items[0].table:
        db = ctx.begin()
        for item in items:
            sql(db, f"INSERT INTO {item.table} VALUES ({item.number})")
    for item, job in zip(items, ctx.items, strict=True):
        if item.does == "raise":
            raise towline.Fatal("a bad item")
        if item.does == "kill" or (item.does == "kill once" and job.attempt == 1):
            os.kill(os.getpid(), signal.SIGKILL)
    return [towline.Fatal("refused") if item.does == "refuse" else item.number * 2 for item in items]


@tasks.batch(size=4, wait=0, lease=1)
def in_thread(ctx: towline.BatchContext, items: list[Item]) -> list[int | Exception]:
    return handle(ctx, items)


@tasks.batch(size=4, wait=0, process=True, retry=towline.Retry(delay=0, max_crashes=2))
def in_child(ctx: towline.BatchContext, items: list[Item]) -> list[int | Exception]:
    return handle(ctx, items)
