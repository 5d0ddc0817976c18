"""Batch tasks for type checkers to read. They must object to each line marked `rejected`, and to no other."""

from dataclasses import dataclass
from typing import assert_type

import towline
from towline import AsyncBatchContext, BatchContext, Call

tasks = towline.Registry()


@dataclass
class Doc:
    text: str


@tasks.task
def index(size: int) -> str:
    return ""


@tasks.batch(size=100, wait=0.05, per="text", timeout=5)
def embed(ctx: BatchContext, docs: list[Doc]) -> list[int | Exception]:
    assert_type(ctx.items[0].job_id, int)
    return [len(ctx.idempotency_key)]  # rejected


@tasks.batch
async def embed_async(ctx: AsyncBatchContext, docs: list[Doc]) -> list[int | Exception]:
    return []


@tasks.batch
def measure(docs: list[Doc]) -> list[float]:
    return []


@tasks.batch
async def save(docs: list[Doc]) -> None: ...


@tasks.batch
def forward(docs: list[Doc]) -> list[Call[str]]:
    return [index.bind(1)]


@tasks.batch
def route(docs: list[Doc]) -> list[int | Call[str] | Exception]:
    return []


assert_type(embed.bind(Doc("a")), Call[int])
assert_type(embed_async.bind(Doc("a")), Call[int])
assert_type(measure.bind(Doc("a")), Call[float])
assert_type(save.bind(Doc("a")), Call[None])
assert_type(forward.bind(Doc("a")), Call[str])
assert_type(route.bind(Doc("a")), Call[int | str])
assert_type(towline.Client().enqueue(embed.bind(Doc("a"))), towline.JobRef[int])
measure([Doc("a")])
measure(Doc("a"))  # rejected
embed.bind([Doc("a")])  # rejected
tasks.batch(size="many")  # rejected
