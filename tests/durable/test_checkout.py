"""A whole workflow, which uses every kind of checkpoint."""

from dataclasses import dataclass
from datetime import timedelta

import pytest

import towline
from tests.durable.support import journal_kinds


@dataclass
class Hold:
    id: str


@dataclass
class Quote:
    carrier: str
    price: int


@dataclass
class Decision:
    approved: bool


approval = towline.Topic("approval", Decision)
DAY = timedelta(days=1)


@pytest.mark.parametrize("replay", [False, True])
@pytest.mark.parametrize("kind", ["def", "async def"])
def test_a_workflow_of_three_days(tasks, sandbox, kind, replay):
    keys, runs = [], []

    @tasks.task
    def quote(hold: Hold, carrier: str) -> Quote:
        return Quote(carrier, len(carrier + hold.id))

    @tasks.task
    def ship(carrier: str) -> str:
        return f"by {carrier}"

    def reserve(ctx, order: int) -> Hold:
        keys.append(ctx.idempotency_key)
        return Hold(f"hold-{order}")

    def plain(ctx: towline.Context, order: int) -> str:
        runs.append(ctx.attempt)
        hold = ctx.once("reserve", reserve, ctx, order)
        quotes = ctx.gather(quote.bind(hold, each) for each in ("lorry", "air"))
        assert ctx.receive(approval, timeout=2 * DAY) == Decision(True)
        ctx.sleep(2 * DAY)
        return ctx.run(ship.bind(min(quotes, key=lambda each: each.price).carrier))

    async def awaited(ctx: towline.AsyncContext, order: int) -> str:
        runs.append(ctx.attempt)
        hold = await ctx.once("reserve", reserve, ctx, order)
        quotes = await ctx.gather(quote.bind(hold, each) for each in ("lorry", "air"))
        assert await ctx.receive(approval, timeout=2 * DAY) == Decision(True)
        await ctx.sleep(2 * DAY)
        return await ctx.run(ship.bind(min(quotes, key=lambda each: each.price).carrier))

    checkout = tasks.task(plain if kind == "def" else awaited)
    with sandbox(replay=replay) as box:
        job = box.client.enqueue(checkout.bind(7))
        box.drain()
        assert (box.client.get(job).state, box.client.get(job).run_at) == ("scheduled", box.now + 2 * DAY)
        box.advance(DAY)
        assert box.client.send(job, approval, Decision(True))
        box.drain()
        box.advance(2 * DAY - timedelta(seconds=1))
        box.drain()
        assert not box.enqueued(ship)
        box.advance(1)
        box.drain()
        assert box.client.wait(job, timeout=0) == "by air"
        assert (len(keys), len(box.enqueued(quote)), len(box.enqueued(ship))) == (1, 2, 1)
        assert runs == [1] * (9 if replay else 5)
        assert journal_kinds(box.client, job) == {}
