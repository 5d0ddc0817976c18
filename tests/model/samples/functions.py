"""Durable functions for type checkers to read. They must object to each line marked `rejected`, and to no other."""

from dataclasses import dataclass
from datetime import timedelta
from typing import assert_type

import towline

tasks = towline.Registry()


@dataclass
class Hold:
    id: str


@dataclass
class Quote:
    price: int


@dataclass
class Decision:
    approved: bool


approval = towline.Topic("approval", Decision)
either = towline.Topic[Hold | Quote]("either", Hold | Quote)
quotes_sent = towline.Topic("quotes", list[Quote])
assert_type(approval, towline.Topic[Decision])


async def reserve(ctx: towline.AsyncContext, order_id: int) -> Hold:
    return Hold(ctx.idempotency_key)


def cheapest(quotes: list[Quote]) -> Quote:
    return quotes[0]


@tasks.task
def quote(hold: Hold, carrier: str) -> Quote:
    return Quote(1)


@tasks.task
async def ship(order_id: int, chosen: Quote) -> str:
    return ""


@tasks.task
async def checkout(ctx: towline.AsyncContext, order_id: int) -> str:
    hold = await ctx.once("reserve", reserve, ctx, order_id)
    assert_type(hold, Hold)
    quotes = await ctx.gather(quote.bind(hold, c) for c in ("air", "sea"))
    assert_type(quotes, list[Quote])
    decision = await ctx.receive(approval, timeout=timedelta(days=2))
    assert_type(decision, Decision | None)
    assert_type(await ctx.receive(either), Hold | Quote | None)
    assert_type(await ctx.receive(quotes_sent), list[Quote] | None)
    assert_type(await ctx.once("choose", cheapest, quotes), Quote)
    assert_type(await ctx.gather([quote.bind(hold, "")], return_exceptions=True), list[Quote | towline.JobFailed])
    assert_type(await ctx.sleep(3600), None)
    await ctx.once("reserve", reserve, ctx, "seven")  # rejected
    await ctx.once("reserve", reserve, ctx)  # rejected
    await ctx.receive("approval")  # rejected
    await ctx.run(ship)  # rejected
    return assert_type(await ctx.run(ship.bind(order_id, cheapest(quotes))), str)


@tasks.task
def plain(ctx: towline.Context, hold: Hold) -> None:
    quotes = assert_type(ctx.gather([quote.bind(hold, "air")]), list[Quote])
    assert_type(ctx.once("choose", cheapest, quotes=quotes), Quote)
    assert_type(ctx.receive(approval), Decision | None)
    assert_type(ctx.run(ship.bind(7, quotes[0])), str)
    ctx.once("choose", cheapest, hold)  # rejected
    ctx.sleep("a while")  # rejected


async def approve(client: towline.AsyncClient, blocking: towline.Client) -> None:
    job = await client.enqueue(checkout.bind(7))
    assert_type(await client.send(job, approval, Decision(approved=True), key="delivery"), bool)
    blocking.send(job, either, Quote(1))
    blocking.send(job, "approval", {"approved": True})
    await client.send(job, approval, Quote(1))  # rejected
    blocking.send(job, approval, True)  # rejected
    blocking.send(job, either, Decision(True))  # rejected
