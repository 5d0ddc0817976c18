"""A task that is renamed with an alias keeps its keys, limits, rates and schedules, also beside the old code."""

import asyncio
import math
from datetime import UTC, datetime, timedelta
from itertools import pairwise

import pytest

from tests.support.bare_store import set_clock
from tests.support.waiting import async_until
from towline import AsyncContext, InvalidJob, Limit, Rate, Registry, Retry, Worker, call

pytestmark = pytest.mark.long


class Code:
    """One version of an application. Its jobs run until they are released, unless they are `quick`."""

    def __init__(self, name, started, *, aliases=(), quick=True, **options):
        self.tasks, self.running = Registry(), {}

        async def task(ctx: AsyncContext, n: int = 0) -> None:
            started.append(ctx.tick or n)
            if not quick:
                self.running[n] = asyncio.get_running_loop().create_future()
                await self.running[n]

        async def probe() -> None: ...

        self.bind = self.tasks.task(task, name=name, aliases=aliases, **options).bind
        self.probe = self.tasks.task(probe, name=f"probe_{name}").bind

    async def settle(self, client):
        """Give its worker every chance to start another job."""
        for _ in range(2):
            await client.wait(await client.enqueue(self.probe(), priority=-100), timeout=30)


def rename(**options):
    started = []
    return Code("charge", started, **options), Code("collect", started, aliases=["charge"], **options), started


def publish(client, code):
    Worker(client, code.tasks, queues="unused").run(burst=True)


def test_a_key_taken_under_the_old_name_holds_until_it_lapses(client):
    old, new, _ = rename()
    first = client.enqueue(old.bind(1), key="k", replace=True)
    assert client.enqueue(new.bind(2), key="k", replace=True) == first
    assert client.get(first).args == {"n": 2}
    parent = client.enqueue(call("parent").after(new.bind().using(key="k")))
    assert [job.id for job in client.blockers(parent)] == [first.id]
    client.cancel(first)
    assert client.enqueue(new.bind(), key="k").created


def test_every_producer_shares_keys_once_a_worker_has_the_alias(client):
    old, new, _ = rename()
    before = client.enqueue(old.bind(), key="before")
    publish(client, new)
    makers = [old.bind(), new.bind(), call("charge"), call("collect")]
    assert {client.enqueue(each, key="before") for each in makers} == {before}
    for number, first in enumerate(makers):
        job = client.enqueue(first, key=str(number))
        assert {client.enqueue(each, key=str(number)) for each in makers} == {job}
    assert len(set(client.enqueue_many(each.using(key="batch") for each in makers))) == 1
    with pytest.raises(InvalidJob, match="would wait on itself"):
        client.enqueue(new.bind().using(key="cycle").after(old.bind().using(key="cycle")))


def test_old_code_that_restarts_during_the_deploy_does_not_undo_the_rename(client):
    old, new, _ = rename()
    with Worker(client, new.tasks, queues="unused"):
        publish(client, old)
        assert client.enqueue(new.bind(), key="k") == client.enqueue(old.bind(), key="k")


def test_dropping_the_alias_keeps_new_keys_and_frees_the_old_name(client):
    old, new, _ = rename()
    publish(client, new)
    job = client.enqueue(new.bind(), key="k", delay=math.inf)
    publish(client, latest := Code("collect", []))
    assert client.enqueue(latest.bind(), key="k") == job
    assert client.enqueue(old.bind(), key="k").created


@pytest.mark.parametrize("limit", [Limit(1), Limit(1, ordered=True)], ids=["plain", "ordered"])
async def test_old_and_new_workers_share_a_limit(async_client, limit):
    old, new, started = rename(limit=limit, quick=False)
    async with Worker(async_client, old.tasks, shutdown_timeout=0):
        await async_client.enqueue(old.bind(1))
        await async_until(lambda: 1 in old.running)
        async with Worker(async_client, new.tasks, shutdown_timeout=0):
            await async_client.enqueue(new.bind(2))
            await new.settle(async_client)
            assert started == [1]
            old.running[1].set_result(None)
            await async_until(lambda: 2 in new.running)
            await async_client.enqueue(old.bind(3))
            await old.settle(async_client)
            assert started == [1, 2]
            new.running[2].set_result(None)
            await async_until(lambda: started == [1, 2, 3])


async def test_old_and_new_workers_share_a_rate(async_client):
    old, new, started = rename(rate=Rate(3, seconds=3600))
    async with Worker(async_client, old.tasks):
        await async_client.wait(await async_client.enqueue(old.bind(1)), timeout=30)
        async with Worker(async_client, new.tasks):
            await async_client.enqueue_many(new.bind(n) for n in (2, 3, 4))
            await async_until(lambda: len(started) >= 3)
            await async_client.enqueue(old.bind(5))
            await old.settle(async_client)
            await new.settle(async_client)
    assert sorted(started) == [1, 2, 3]


async def test_a_job_that_is_being_retried_keeps_its_place_at_the_head(async_client):
    old, new, started = rename(limit=Limit(1, ordered=True), quick=False, retry=Retry(delay=300))
    first, _ = await async_client.enqueue_many([old.bind(1), old.bind(2)])
    async with Worker(async_client, old.tasks):
        await async_until(lambda: 1 in old.running)
        old.running[1].set_exception(OSError())
    await async_client.enqueue_many([new.bind(3), old.bind(4)])
    async with Worker(async_client, new.tasks):
        await new.settle(async_client)
        assert started == [1]
        await async_client.retry(first)
        for n in (1, 2, 3, 4):
            await async_until(lambda n=n: n in new.running)
            new.running[n].set_result(None)
    assert started == [1, 1, 2, 3, 4]


def test_a_schedule_makes_up_for_the_tick_that_it_missed_under_its_old_name(client):
    old, new, ticks = rename()
    monday = datetime(2031, 5, 5, 12, tzinfo=UTC)
    for code, now in ((old, monday), (new, monday + timedelta(days=1))):
        code.tasks.cron("@daily", code.bind(7))
        set_clock(client, lambda now=now: int(now.timestamp()) * 1_000_000)
        Worker(client, code.tasks).run(burst=True)
    assert ticks == [datetime(2031, 5, 6, tzinfo=UTC)]


async def test_old_and_new_workers_make_one_job_for_each_tick(async_client):
    async def more():
        target = len(ticks) + 5
        await async_until(lambda: len(ticks) >= target)

    old, new, ticks = rename()
    for code in (old, new):
        code.tasks.every(0.05, code.bind(), missed="all", overlap=True)
    async with Worker(async_client, new.tasks):
        await more()
        async with Worker(async_client, old.tasks):
            await more()
        await more()
    assert all(late > early for early, late in pairwise(sorted(ticks)))
