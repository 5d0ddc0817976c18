"""Jobs are found without wake-ups, and wake-ups do not stampede a fleet."""

import asyncio
import threading
from collections import Counter
from contextlib import AsyncExitStack

import pytest

import towline
from tests.conformance.watching import reach
from tests.faults.lease_jobs import echo, hold, start
from tests.support import servers, workers
from tests.support.waiting import async_until
from towline import Registry, Worker
from towline._notify import notifier


def test_polling_alone_finds_jobs_pauses_and_cancellations(client, url):
    with towline.Client(url, notify=False) as client, start(url, notify=False) as worker:
        worker.wait_for_log("started")
        client.pause("paused")
        paused, held = client.enqueue_many([echo.bind(1).using(queue="paused"), hold.bind()])
        assert client.wait(client.enqueue(echo.bind(2), delay=0.1), timeout=30) == 2
        reach(client, held, "running")
        client.cancel(held)
        worker.wait_for_log("told cancelled")
        assert client.get(paused).state == "pending"
        client.resume("paused")
        assert client.wait(paused, timeout=30) == 1


@pytest.mark.stores("postgres", "redis")
async def test_one_job_wakes_few_of_a_dozen_workers_and_a_burst_reaches_them_all(store, monkeypatch):
    # as if each were a process of its own
    monkeypatch.setattr(notifier, "_listeners_on", lambda _: notifier._Listeners())
    registry, release, busy, claimers = Registry(), threading.Event(), set(), Counter()

    def counted(op, completions, request, claimant):
        claimers[claimant.worker] += request is not None
        return op

    async def settle():
        """Until nobody has claimed for a moment."""
        before = None
        while before != claimers:
            before = claimers.copy()
            await asyncio.sleep(0.3)

    @registry.task
    async def occupy(ctx: towline.AsyncContext):
        busy.add(ctx.worker)
        await async_until(release.is_set, 60)

    async with AsyncExitStack() as stack:
        # A server of its own, which has connections to spare.
        server = stack.enter_context({"postgres": servers.Postgres, "redis": servers.Redis}[store]())
        client = await stack.enter_async_context(towline.AsyncClient(server.url))
        await client.migrate()
        workers.around_store_call(monkeypatch, server.url, "complete_and_claim", counted)
        fleet = [Worker(client, registry, concurrency=1, poll_interval=3600, heartbeat_interval=1) for _ in range(12)]
        for worker in fleet:
            await stack.enter_async_context(worker)
        stack.callback(release.set)
        await async_until(lambda: all(workers.engine(worker).heartbeat.peers == 12 for worker in fleet))
        await settle()
        claimers.clear()
        await client.enqueue(occupy.bind())
        await async_until(lambda: busy)
        await settle()
        assert 1 <= len(+claimers) <= 2

        async def drained():
            stats = await client.stats()
            return stats["pending"] + stats["running"] == 0

        for delay in (0, 0.5):  # of jobs that come due, no producer sends word
            await client.enqueue_many([occupy.bind().using(delay=delay)] * 14)
            await async_until(lambda: len(busy) == 12)
            release.set()
            await async_until(drained)
            await settle()
            release.clear()
            busy.clear()
