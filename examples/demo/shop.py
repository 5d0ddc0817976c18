"""A pretend shop that gives the dashboard something to show: chains, failures, durable functions, batches, limits."""

import asyncio
import logging
import random
from dataclasses import dataclass
from datetime import timedelta

import towline

tasks = towline.Registry(retry=towline.Retry(max_attempts=3, delay=5), strict=True)
log = logging.getLogger("shop")
log.setLevel(logging.INFO)

SELLERS = ("acme", "globex", "initech")
approval = towline.Topic("approval", bool)
notes = towline.Topic("notes", str)


class CardDeclined(Exception):
    pass


async def work(seconds: float) -> None:
    await asyncio.sleep(random.uniform(0.5, 1.5) * seconds)


@tasks.task(queue="payments", limit=towline.Limit(6), retry=towline.Retry(delay=5, give_up_on=(CardDeclined,)))
async def charge(order_id: int, cents: int) -> towline.Call[str]:
    await work(0.6)
    if order_id % 41 == 0:
        raise CardDeclined(f"the bank declined {cents / 100:.2f} EUR for order {order_id}")
    if random.random() < 0.05:
        raise TimeoutError("the payment gateway did not answer")
    return ship.bind(order_id)


@tasks.task(queue="warehouse")
async def ship(order_id: int) -> str:
    await work(0.8)
    return f"parcel-{order_id}"


@tasks.task(queue="mail", rate=towline.Rate(5, seconds=1))
async def send_receipt(order_id: int, to: str) -> None:
    await work(0.2)
    if order_id % 59 == 0:
        raise ConnectionRefusedError("the mail server at example.com refused the connection")


@tasks.task(queue="media", limit=towline.Limit(2, per="seller"), fair_by="seller")
async def resize_photo(seller: str, photo: int) -> None:
    await work(1.5)


@tasks.task(queue="media")
async def publish_album(seller: str) -> None:
    await work(0.3)


@tasks.task
async def export_sales(ctx: towline.AsyncContext) -> int:
    for page in range(1, 41):
        await work(0.5)
        ctx.progress(page, 40, f"page {page}")
    return 40


@tasks.task
async def import_album() -> towline.Call[None]:
    seller = random.choice(SELLERS)
    return publish_album.bind(seller).after(*(resize_photo.bind(seller, photo) for photo in range(30)))


@tasks.task
async def close_books() -> None:
    await work(2)


@dataclass
class Sale:
    order_id: int
    cents: int


@tasks.batch(size=20, wait=3)
async def record_sales(sales: list[Sale]) -> None:
    await work(0.3)


@tasks.task(rate=towline.Rate(30, seconds=60, per="seller"), retry=towline.Retry(max_attempts=1))
async def sync_stock(seller: str) -> None:
    await work(0.4)
    if seller == "initech":
        raise RuntimeError(random.choice(["HTTP 503", "HTTP 410"]))
    if seller == "globex" and random.random() < 0.3:
        raise towline.Throttled(20)


@tasks.task
async def quote(carrier: str) -> int:
    await work(2)
    return random.randrange(400, 900)


@tasks.task(queue="payments")
async def refund(order_id: int, cents: int) -> str:
    await work(1)
    return f"refund-{order_id}"


async def inspect_parcel(ctx: towline.AsyncContext, order_id: int) -> int:
    for word in f"Order {order_id} came back in its own box. The seal is broken, but nothing is missing.".split():
        ctx.emit(notes, f"{word} ")
        await work(0.4)
    log.info("inspected the parcel of order %d", order_id)
    return random.randrange(500, 20_000)


@tasks.task(logs="all")
async def handle_return(ctx: towline.AsyncContext, order_id: int) -> str:
    postage = min(await ctx.gather(quote.bind(carrier) for carrier in ("post", "courier", "van")))
    cents = await ctx.once("inspect", inspect_parcel, ctx, order_id)
    if not await ctx.receive(approval, timeout=timedelta(hours=2)):
        return "refused"
    await ctx.sleep(10, name="cooling off")
    return await ctx.run(refund.bind(order_id, cents - postage))


tasks.every(30, export_sales.bind())
tasks.every(20, import_album.bind())
tasks.cron("30 2 * * *", close_books.bind(), tz="Europe/Berlin")


def order(order_id: int) -> towline.Call[None]:
    cents = random.randrange(500, 20_000)
    sale = record_sales.bind(Sale(order_id, cents)).after(charge.bind(order_id, cents))
    return send_receipt.bind(order_id, f"customer{order_id}@example.com").after(sale)
