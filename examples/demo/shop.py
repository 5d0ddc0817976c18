"""A pretend shop, to give the dashboard something to show: chains, fan-in, limits, schedules and failures."""

import asyncio
import random

import towline

tasks = towline.Registry(retry=towline.Retry(max_attempts=3, delay=5), strict=True)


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
    seller = random.choice(["acme", "globex", "initech"])
    return publish_album.bind(seller).after(*(resize_photo.bind(seller, photo) for photo in range(30)))


@tasks.task
async def close_books() -> None:
    await work(2)


tasks.every(30, export_sales.bind())
tasks.every(20, import_album.bind())
tasks.cron("30 2 * * *", close_books.bind(), tz="Europe/Berlin")


def order(order_id: int) -> towline.Call[None]:
    payment = charge.bind(order_id, random.randrange(500, 20_000))
    return send_receipt.bind(order_id, f"customer{order_id}@example.com").after(payment)
