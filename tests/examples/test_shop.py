"""The example shop, tested as its own developers would."""

import httpx
import pytest

from examples.shop import jobs
from examples.shop.app import app, database
from examples.shop.database import client
from examples.shop.partners import gateway
from tests.support.processes import Process
from towline.testing import Sandbox


class Shop:
    def __init__(self, http, box):
        self.http, self.box = http, box

    async def order(self, **order):
        response = await self.http.post("/orders", json={"item": "book", "cents": 1200, **order})
        assert response.status_code == 201
        return f"/orders/{response.json()['id']}"

    async def status(self, order, *, after=0):
        self.box.advance(after)
        await self.box.adrain(raise_errors=False)
        return (await self.http.get(order)).json()["status"]


@pytest.fixture
async def shop(tmp_path):
    url = f"sqlite+aiosqlite:///{tmp_path / 'shop.db'}"
    gateway.charges.clear()
    gateway.refunds.clear()
    with Sandbox(jobs.tasks, url=url, capture=[client]) as box:  # the shop's own file, so that transactions span both
        async with database(url), httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://shop") as http:
            yield Shop(http, box)


async def test_a_small_order_is_charged_and_shipped(shop):
    assert await shop.status(await shop.order()) == "shipped"
    (job,) = shop.box.enqueued(jobs.charge)
    assert job.output.startswith("TRACK-")
    assert (list(gateway.charges.values()), gateway.refunds) == ([1200], set())


async def test_a_declined_card_is_not_tried_again(shop):
    assert await shop.status(await shop.order(card="declined")) == "payment failed"
    assert gateway.charges == {}


@pytest.mark.parametrize(("decision", "status"), [("approve", "shipped"), ("reject", "refunded")])
async def test_a_large_order_waits_for_one_decision(shop, decision, status):
    order = await shop.order(cents=90_000)
    assert (await shop.http.post(f"{order}/{decision}")).status_code == 409  # not charged yet
    assert await shop.status(order) == "awaiting approval"
    assert await shop.status(order, after=7199) == "awaiting approval"
    assert [(await shop.http.post(f"{order}/{decision}")).status_code for _ in range(2)] == [200, 409]
    assert await shop.status(order, after=1) == status


async def test_an_order_that_nobody_approves_is_refunded(shop):
    order = await shop.order(cents=90_000)
    await shop.status(order)
    assert await shop.status(order, after=jobs.APPROVAL_DEADLINE) == "refunded"
    assert (await shop.http.post(f"{order}/approve")).status_code == 409


async def test_an_order_that_cannot_be_shipped_is_refunded(shop):
    order = await shop.order(item="piano")
    assert [await shop.status(order, after=wait) for wait in (0, 2, 4)] == ["paid", "paid", "refunded"]
    assert gateway.refunds == gateway.charges.keys() != set()


LIVE = """
import asyncio
from examples.shop.app import NewOrder, app, client, place

async def main():
    async with app.router.lifespan_context(app):
        order = await place(NewOrder(item="book", cents=1200))
        print(await client.wait(order.job_id, timeout=60))

asyncio.run(main())
"""


def test_the_lifespan_runs_a_worker(tmp_path):
    with Process("-c", LIVE, cwd=tmp_path) as process:
        assert process.wait(90) == 0
        assert "TRACK-" in process.output
