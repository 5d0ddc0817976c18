"""Checkpoints that several jobs reach together. PostgreSQL stores them in one statement."""

import asyncio

import pytest

import towline
from tests.support import workers
from tests.support.steps import transaction

pytestmark = pytest.mark.stores("postgres")
ODD = "'\"\\%s ? :now {jobs} é😀 NULL"
go = towline.Topic("go", bool)


class Crowd:
    """Ten functions that reach their first checkpoint at once, fail once after it, and then wait for a message."""

    def __init__(self, url, monkeypatch):
        self.tasks, self.calls, self.groups = towline.Registry(), [], []
        self.arrived, self.released = asyncio.Barrier(11), asyncio.Event()
        self.failure = None
        workers.around_store_call(monkeypatch, url, "write_journals", self.count)

        async def first(job: int) -> str:
            self.calls.append(job)
            await self.arrived.wait()
            await self.released.wait()
            return f"{ODD} {job}"

        @self.tasks.task(retry=towline.Retry(delay=0))
        async def function(ctx: towline.AsyncContext) -> str:
            saved = await ctx.once(ODD, first, ctx.job_id)
            if ctx.error is None:
                raise ValueError
            await ctx.receive(go)
            return saved

        self.function = function

    def count(self, op, writes):
        if self.failure:
            raise self.failure
        written = yield from op
        self.groups.append(written)
        return written


@pytest.fixture
def crowd(url, monkeypatch):
    return Crowd(url, monkeypatch)


async def finish(client, jobs):
    for job in jobs:
        await client.send(job, go, True)
        assert await client.wait(job, timeout=30) == f"{ODD} {job.id}"


@pytest.mark.parametrize("failure", [None, towline.StoreError("it is down")])
async def test_each_is_saved_once_whether_or_not_its_group_is(async_client, crowd, failure):
    jobs, crowd.failure = await async_client.enqueue_many([crowd.function.bind()] * 10), failure
    async with towline.Worker(async_client, crowd.tasks, concurrency=10):
        await crowd.arrived.wait()
        crowd.released.set()
        await finish(async_client, jobs)
    assert sorted(crowd.calls) == [job.id for job in jobs]
    assert crowd.groups[:1] == ([] if failure else [[True] * 9])  # the first found nothing on its way, and went alone


async def test_a_job_that_is_locked_or_changed_or_gone_holds_up_no_other(url, client, async_client, crowd):
    jobs = await async_client.enqueue_many([crowd.function.bind()] * 10)
    async with towline.Worker(async_client, crowd.tasks, concurrency=10):
        await crowd.arrived.wait()
        *others, locked, messaged, cancelled = jobs
        client.send(messaged, go, True)
        with transaction(url) as tx, towline.Client(url, notify=False) as silent:
            silent.cancel(cancelled)
            client.get(locked, tx=tx, lock=True)
            crowd.released.set()
            await finish(async_client, others)
        await finish(async_client, [locked])
        assert await async_client.wait(messaged, timeout=30) == f"{ODD} {messaged.id}"
    assert set(crowd.groups[0]) == {True, False}
    assert len(crowd.calls) == 10
