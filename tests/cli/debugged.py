"""Tasks for `towline run`."""

import os
import threading

import towline
from tests.support.steps import Ledger

tasks = towline.Registry(retry=towline.Retry(max_attempts=1))
answer = towline.Topic("answer", str)

#: Called in the middle of `busy`, in a worker's thread only.
in_worker = []
seen = []


def ledger():
    return Ledger(os.environ["TOWLINE_URL"], create=False)


@tasks.resource
def greeting():
    yield "hello"
    seen.append("closed")


@tasks.task
def double(n: int) -> int:
    return 2 * n


@tasks.task
def look(ctx: towline.Context, label: str) -> list:
    ctx.progress(1, 2, "half")
    return [label, ctx.tick.day, ctx.outputs(double), ctx.get(greeting), ctx.attempt]


@tasks.task
def busy(ctx: towline.Context, other: int, sql: bool):
    if threading.current_thread() is not threading.main_thread():
        in_worker[0]()
    ctx.progress(1)
    ctx.emit(answer, "a")
    ctx.client.send(other, answer, "b")
    first = ctx.client.enqueue(double.bind(1))
    second = ctx.client.enqueue(double.bind(2).after(first))
    ctx.client.schedule("made", double.bind(3), cron="@yearly")
    db = None
    if sql:
        with ctx.prepare() as db:
            ledger().write(db, 1)
        db = ctx.begin()
        ledger().write(db, 2)
    ctx.client.enqueue(double.bind(4), tx=db)
    assert ctx.client.cancel(other, tx=db) == 1
    return double.bind(5).after(second, double.bind(6))


@tasks.task
async def busy_async(ctx: towline.AsyncContext, other: int, sql: bool):
    first = await ctx.client.enqueue(double.bind(1))
    await ctx.client.pause("default")
    db = None
    if sql:
        async with ctx.prepare() as db:
            await ledger().awrite(db, 1)
        db = await ctx.begin()
        await ledger().awrite(db, 2)
    await ctx.client.enqueue(double.bind(4), tx=db)
    assert await ctx.client.delete(other, tx=db) == 1
    return double.bind(5).after(first, double.bind(6))


@tasks.task
def ends(how: str):
    secret = 6 * 7
    raise {
        "error": ValueError(f"\x1b[2J{secret > 0}"),
        "cancel": towline.Cancel("no"),
        "later": towline.Reschedule(60),
    }[how]


@tasks.task
def durable(ctx: towline.Context, question: str) -> list:
    def note(n: int) -> int:
        seen.append(n)
        ctx.emit(answer, "c")
        ledger().write(ctx.begin(), n)
        return n

    notes = [ctx.once("first", note, 1), ctx.run(double.bind(10)), ctx.receive(answer), ctx.once("second", note, 2)]
    if question == "more":
        ctx.run(double.bind(11))
    return notes


@tasks.batch(size=10)
def record(ctx: towline.BatchContext, numbers: list[int]) -> list[int | Exception]:
    ledger().write(ctx.begin(), sum(numbers))
    return [-n if n else ValueError("zero") for n in numbers]
