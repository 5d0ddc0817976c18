"""The example shop, tested as its own developers would."""

import asyncio
import json
import re
import secrets

import httpx
import pytest
from alembic import command
from alembic.config import Config
from sqlalchemy import make_url

from examples.shop import jobs
from examples.shop.app import app, database
from examples.shop.database import client
from examples.shop.partners import gateway
from tests.support.network import HOST
from tests.support.processes import ROOT, Process
from tests.support.stores import query
from tests.support.waiting import until
from towline.testing import Sandbox


def alembic_config(url):
    config = Config(ROOT / "examples" / "shop" / "alembic.ini")
    config.set_main_option("sqlalchemy.url", url.replace("%", "%%"))
    return config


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
    await asyncio.to_thread(command.upgrade, alembic_config(url), "head")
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


@pytest.fixture
def shop_url(request, store, tmp_path):
    if store == "sqlite":
        yield f"sqlite+aiosqlite:///{tmp_path / 'shop.db'}"
    else:
        server, name = request.getfixturevalue("postgres_url"), f"t_{secrets.token_hex(5)}"
        query(server, f"CREATE DATABASE {name}")
        yield make_url(server).set(drivername="postgresql+asyncpg", database=name).render_as_string(False)
        query(server, f"DROP DATABASE {name} WITH (FORCE)")


@pytest.mark.stores("sqlite", "postgres")
def test_migrated_by_alembic_and_instrumented_an_order_is_one_trace(shop_url):
    command.upgrade(alembic_config(shop_url), "head")
    command.check(alembic_config(shop_url))  # autogenerate finds nothing to add or drop

    arguments = ["examples.shop.traced:app", "--host", HOST, "--port", "0", "--no-access-log"]
    with Process("-m", "uvicorn", *arguments, env={"SHOP_DATABASE": shop_url}) as server:
        server.wait_for_log("Press CTRL+C", 60)
        with httpx.Client(base_url=re.search(r"running on (\S+)", server.output)[1], trust_env=False) as http:
            assert http.post("/orders", json={"item": "book", "cents": 1200}, timeout=60).status_code == 201
            until(lambda: http.get("/orders/1", timeout=60).json()["status"] == "shipped")
        server.wait_for_log('"towline.outcome": "completed"')
        server.terminate()
        server.wait()
    assert "Traceback" not in server.output

    spans = [json.loads(line) for line in server.output.splitlines() if line.startswith("{")]
    (request,) = (span for span in spans if span["name"] == "POST /orders")
    trace = [span for span in spans if span["context"]["trace_id"] == request["context"]["trace_id"]]
    steps = [span["attributes"]["towline.task"] for span in trace if span["name"] == "process default"]
    assert sorted(steps) == ["shop.charge", "shop.ship"]
    assert any("towline_jobs" in span["attributes"].get("db.statement", "") for span in spans)
