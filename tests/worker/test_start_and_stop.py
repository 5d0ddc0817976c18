"""Starting while the store is down, and stopping while a resource will not close."""

import asyncio
import threading

import pytest

import towline
from tests.conformance.watching import Events
from tests.support import workers
from tests.support.waiting import async_until, until
from towline import Registry, Retry, Worker

SOON = Retry(max_attempts=None, delay=0.01, max_delay=0.05)
on_servers = pytest.mark.stores("postgres", "mariadb", "mysql", "redis")
tasks = Registry()


@tasks.task
async def ping() -> str:
    return "pong"


@on_servers
def test_a_worker_that_starts_during_an_outage_waits_for_the_store_but_a_burst_does_not(client, proxy):
    job, events = client.enqueue(ping.bind()), Events()
    proxy.refuse()
    with towline.Client(proxy.url) as cut_off:
        with pytest.raises(towline.StoreError):
            Worker(cut_off, tasks).run(burst=True)
        with Worker(cut_off, tasks, recovery=SOON, listeners=[events]) as worker:
            assert not worker.healthy and workers.why_unhealthy(worker).startswith("it is waiting for the store")
            proxy.resume()
            assert client.wait(job, timeout=30) == "pong"
            until(lambda: worker.healthy)
    names = [event.name for event in events if not event.job_id]
    assert names[:3] == ["worker.disconnected", "worker.reconnected", "worker.started"]


@pytest.mark.stores("postgres")
async def test_a_worker_that_is_waiting_for_the_store_can_be_stopped(proxy):
    proxy.refuse()
    events = Events()
    async with towline.AsyncClient(proxy.url) as client, Worker(client, tasks, listeners=[events]) as worker:
        assert not worker.healthy
    assert [event.name for event in events] == ["worker.disconnected"]


@on_servers
def test_a_wrong_user_or_password_ends_it_at_once(client, url):
    scheme, _, rest = url.partition("://")
    stranger = towline.Client(f"{scheme}://nobody_here:hunter2@{rest.rpartition('@')[2]}")
    with stranger, pytest.raises(towline.TowlineError) as caught, Worker(stranger, tasks, shutdown_timeout=0):
        pytest.fail("it took that for an outage")
    assert "hunter2" not in str(caught.value)


@pytest.mark.stores("postgres")
async def test_a_missing_schema_ends_it_even_if_that_shows_only_after_an_outage(proxy, caplog):
    async with towline.AsyncClient(proxy.url) as client:
        with pytest.raises(towline.TowlineError, match="towline migrate"):
            await Worker(client, tasks).serve()
        proxy.refuse()
        with pytest.raises(towline.TowlineError, match="towline migrate"):
            async with Worker(client, tasks, recovery=SOON):
                proxy.resume()
                await async_until(lambda: "the worker cannot start" in caplog.text)


@pytest.mark.stores("sqlite")
async def test_a_resource_that_hangs_as_it_closes_is_cancelled_but_the_caller_is_not(async_client, caplog):
    resources = Registry()

    @resources.resource
    async def hangs():
        yield
        await asyncio.Event().wait()

    worker = workers.with_timings(Worker(async_client, tasks, resources, shutdown_timeout=0), close_resources=0.05)
    await worker.serve(burst=True)
    assert "did not close within" in caplog.text and not asyncio.current_task().cancelling()
    assert await async_client.workers() == []


@pytest.mark.stores("sqlite")
def test_a_resource_that_blocks_the_workers_thread_does_not_hold_the_callers(client):
    resources, release, closed = Registry(), threading.Event(), threading.Event()

    @resources.resource
    def blocks():
        yield
        release.wait(120)
        closed.set()

    try:
        with workers.with_timings(Worker(client, tasks, resources, shutdown_timeout=0), close_resources=0.05):
            pass
        assert not closed.is_set()
    finally:
        release.set()
    assert closed.wait(30)
