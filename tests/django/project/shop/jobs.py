import os
import threading
from contextlib import suppress

from asgiref.sync import sync_to_async
from django.db import IntegrityError, connection, transaction
from django.utils.functional import SimpleLazyObject

import towline
from shop import hooks
from shop.models import Note
from towline.django import async_client, atomic, client

tasks = towline.Registry(retry=towline.Retry(max_attempts=1))
committed = []


@tasks.task
def write(ctx: towline.Context, text: str, then: str = "return") -> str:
    ctx.begin(atomic)
    Note.objects.create(text=text)
    client.enqueue(echo.bind(text))
    transaction.on_commit(lambda: committed.append(text))
    if then == "raise":
        raise ValueError(text)
    if then == "mark":
        transaction.set_rollback(True)
    if then == "swallow":
        with suppress(IntegrityError):
            Note.objects.create(text=text)
    return text


@tasks.task
def staged(ctx: towline.Context) -> None:
    with ctx.prepare(atomic):
        Note.objects.create(text="prepared")
    ctx.begin(atomic)
    Note.objects.create(text="begun")
    raise ValueError("late")


@tasks.task
def echo(text: str) -> str:
    return text


@tasks.task
def bad_sql() -> None:
    connection.cursor().execute("SELECT * FROM nowhere")


@tasks.task
def thread() -> int:
    return threading.get_ident()


@tasks.task(process=True)
def in_child(ctx: towline.Context, text: str) -> tuple[int, bool]:
    fresh = connection.connection is None
    ctx.begin(atomic)
    Note.objects.create(text=text)
    return os.getpid(), fresh


@tasks.task(process=True)
def tenant_in_child(ctx: towline.Context) -> str:
    return ctx.get(hooks.tenant)


@tasks.task
def break_connection() -> int:
    count = Note.objects.count()
    connection.connection.close()
    return count


@tasks.task
async def break_connection_async() -> int:
    return await sync_to_async(break_connection)()


@tasks.task
async def write_async(text: str) -> None:
    await Note.objects.acreate(text=text)
    await async_client.enqueue(echo.bind(text))


@tasks.task
async def begin_async(ctx: towline.AsyncContext) -> None:
    await ctx.begin(atomic)


@tasks.task
def nightly() -> None:
    pass


tasks.cron("0 3 29 2 *", nightly.bind())


class Billing(towline.Registry):
    """Discovery must find a subclass too, without evaluating the lazy object beside it."""


billing = Billing("billing")
lazy = SimpleLazyObject(lambda: 1 / 0)


@billing.task
def charge() -> str:
    return "charged"


@tasks.task
async def export(ctx: towline.AsyncContext) -> int:
    """Keeps a cursor open while `neighbour` starts and ends."""
    rows = 0
    async for _ in Note.objects.aiterator(chunk_size=2):
        if not rows:
            await ctx.client.wait(await ctx.client.enqueue(neighbour.bind()), timeout=60)
        rows += 1
    return rows


@tasks.task
async def neighbour() -> None:
    pass


@tasks.task
async def outlast_a_broken_connection(ctx: towline.AsyncContext) -> int:
    await ctx.client.wait(await ctx.client.enqueue(break_connection_async.bind()), timeout=60)
    return await Note.objects.acount()


@tasks.task
def catch_an_error(raw: bool) -> None:
    Note.objects.create(text="a")
    with suppress(IntegrityError):
        if raw:
            connection.cursor().execute("INSERT INTO shop_note (text) VALUES ('a')")
        else:
            Note.objects.create(text="a")
