"""One job takes an order from charging to shipping, or to its refund."""

from datetime import timedelta

from pydantic import BaseModel

import towline
from towline import AsyncContext, Call, Retry

from .database import Order, Payment, Session
from .partners import Declined, carrier, gateway

APPROVAL_FROM_CENTS = 50_000
APPROVAL_DEADLINE = timedelta(hours=2)

tasks = towline.Registry("shop", strict=True)


class Bill(BaseModel):
    order_id: int
    card: str
    cents: int


def checkout(bill: Bill) -> Call[str]:
    return charge.bind(bill).otherwise(give_up.bind(bill.order_id))


def ship_or_refund(order_id: int) -> Call[str]:
    return ship.bind(order_id).otherwise(refund.bind(order_id))


@tasks.task(retry=Retry(max_attempts=5, give_up_on=(Declined,)))
async def charge(ctx: AsyncContext, bill: Bill) -> Call[str]:
    order_id = bill.order_id
    reference = await gateway.charge(bill.card, bill.cents, ctx.idempotency_key)  # no transaction is open

    db = await ctx.begin(Session)  # all that follows commits with the next step
    db.add(Payment(order_id=order_id, reference=reference))
    order = await db.get_one(Order, order_id)
    if order.cents >= APPROVAL_FROM_CENTS:
        order.status = "awaiting approval"
        return expire.bind(order_id).using(delay=APPROVAL_DEADLINE)
    order.status = "paid"
    return ship_or_refund(order_id)


@tasks.task
async def expire(order_id: int) -> Call[str]:
    """Runs only if nobody has decided by the deadline. A decision completes this step early."""
    return refund.bind(order_id)


@tasks.task(retry=Retry(max_attempts=3, delay=2))
async def ship(ctx: AsyncContext, order_id: int) -> str:
    async with ctx.prepare(Session) as db:
        order = await db.get_one(Order, order_id)
    tracking = await carrier.book(order.item, ctx.idempotency_key)
    await finish(ctx, order_id, "shipped")
    return tracking


@tasks.task(retry=Retry(max_attempts=None))
async def refund(ctx: AsyncContext, order_id: int) -> str:
    async with ctx.prepare(Session) as db:
        payment = await db.get_one(Payment, order_id)
    await gateway.refund(payment.reference)
    return await finish(ctx, order_id, "refunded")


@tasks.task
async def give_up(ctx: AsyncContext, order_id: int) -> str:
    return await finish(ctx, order_id, "payment failed")


async def finish(ctx: AsyncContext, order_id: int, status: str) -> str:
    db = await ctx.begin(Session)
    (await db.get_one(Order, order_id)).status = status
    return status
