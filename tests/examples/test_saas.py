"""The example service, tested as its own developers would."""

from datetime import UTC, date, datetime, timedelta

import httpx
import pytest

from examples.saas import jobs
from examples.saas.app import app, database
from examples.saas.database import client
from examples.saas.partners import mailer, vendor
from towline.testing import Sandbox


class Service:
    def __init__(self, http, box):
        self.http, self.box = http, box

    async def sign_up(self, **account):
        return (await self.http.post("/tenants", json=account)).raise_for_status().json()["id"]

    async def change(self, tenant, **account):
        return (await self.http.put(f"/tenants/{tenant}", json=account)).status_code

    async def upload(self, tenant, text="Sales rose. Costs fell.", times=1):
        for _ in range(times):
            (await self.http.post(f"/tenants/{tenant}/documents", json={"text": text})).raise_for_status()

    async def summarised(self, tenant, *, after=0):
        self.box.advance(after)
        await self.box.adrain()
        documents = (await self.http.get(f"/tenants/{tenant}/documents")).json()
        return sum(each["summary"] is not None for each in documents)

    async def digests(self, *, by):
        self.box.advance(by.replace(tzinfo=UTC) - self.box.now)
        await self.box.adrain()
        return list(mailer.sent.values())


@pytest.fixture
async def service(tmp_path):
    url = f"sqlite:///{tmp_path / 'saas.db'}"  # the service's own file, so that transactions span both
    vendor.requests.clear()
    mailer.sent.clear()
    with Sandbox(jobs.tasks, url=url, capture=[client], now=datetime(2027, 3, 1, 12, tzinfo=UTC)) as box, database(url):
        async with httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://saas") as http:
            yield Service(http, box)


async def test_a_change_of_plan_holds_at_once_and_for_that_tenant_alone(service):
    tenant, other = await service.sign_up(), await service.sign_up()
    await service.upload(tenant, times=7)
    await service.upload(other, times=7)
    assert (await service.summarised(tenant), await service.summarised(other)) == (5, 5)

    assert await service.change(tenant, plan="pro") == 204
    assert (await service.summarised(tenant), await service.summarised(other)) == (7, 5)

    assert await service.change(tenant, plan="free") == 204
    await service.upload(tenant)
    assert await service.summarised(tenant) == 7
    assert (await service.summarised(tenant, after=3700), await service.summarised(other)) == (8, 7)


async def test_a_change_that_fails_leaves_the_limits_and_the_schedule(service):
    tenant = await service.sign_up(zone="Asia/Tokyo")
    assert await service.change(tenant, plan="pro", zone="Nowhere/Special") == 422
    await service.upload(tenant, times=6)
    assert await service.summarised(tenant) == 5
    assert [each.tz for each in client.schedules(prefix="digest:")] == ["Asia/Tokyo"]


async def test_tenants_share_the_vendors_requests_in_turn(service):
    large, small = await service.sign_up(plan="pro"), await service.sign_up()
    await service.upload(large, times=25)
    await service.upload(small, times=3)
    assert (await service.summarised(large), await service.summarised(small)) == (17, 3)
    assert await service.summarised(large, after=62) == 25


async def test_the_token_quota_counts_what_was_really_used(service):
    tenant = await service.sign_up(plan="pro")
    await service.upload(tenant, "Long." + " word" * 7_000, times=5)  # estimated at 18,502 tokens, and uses 7,002
    assert await service.summarised(tenant) == 4  # by estimates alone, two
    assert await service.summarised(tenant, after=62) == 5


async def test_a_429_holds_every_tenant_and_costs_none_of_them(service):
    tenant, other = await service.sign_up(), await service.sign_up()
    await service.upload(tenant, "busy")
    assert await service.summarised(tenant) == 0
    await service.upload(tenant, times=4)
    await service.upload(other)
    assert (await service.summarised(other, after=29), vendor.requests) == (0, ["busy"])
    assert (await service.summarised(other, after=1), await service.summarised(tenant)) == (1, 5)


async def test_each_tenant_gets_one_digest_in_its_own_night(service):
    tokyo, lima = await service.sign_up(zone="Asia/Tokyo"), await service.sign_up(zone="America/Lima")
    for tenant in tokyo, lima:
        await service.upload(tenant)
        assert await service.summarised(tenant) == 1
    first, second = ((tenant, date(2027, 3, 2), ["Sales rose"]) for tenant in (tokyo, lima))
    assert await service.digests(by=datetime(2027, 3, 1, 16, 59)) == []
    assert await service.digests(by=datetime(2027, 3, 1, 17, 30)) == [first]
    assert await service.digests(by=datetime(2027, 3, 2, 6, 59)) == [first]
    assert await service.digests(by=datetime(2027, 3, 2, 7, 30)) == [first, second]
    assert await service.digests(by=datetime(2027, 3, 3, 7, 30)) == [first, second]  # nothing new to tell


async def test_digests_are_spread_and_follow_a_tenant_that_moves(service):
    tenants = [await service.sign_up() for _ in range(5)]
    night = datetime(2027, 3, 2, 2, tzinfo=UTC)
    ticks = {each.name: each.next_tick for each in client.schedules(prefix="digest:")}
    assert len(set(ticks.values())) == 5
    assert all(night <= tick < night + timedelta(minutes=30) for tick in ticks.values())

    assert await service.change(tenants[0], zone="Asia/Tokyo") == 204
    ticks[f"digest:{tenants[0]}"] -= timedelta(hours=9)
    assert {each.name: each.next_tick for each in client.schedules(prefix="digest:")} == ticks
