"""Listeners that are `async def`, on workers and on both clients."""

import asyncio
import subprocess
import sys
import threading

import pytest

import towline
from tests.support.waiting import async_until

pytestmark = pytest.mark.stores("sqlite")

tasks = towline.Registry()


@tasks.task
def spawn(ctx: towline.Context) -> None:
    ctx.client.enqueue(towline.call("other"))


class Held:
    """It hears nothing until it is let go, and fails on its first event."""

    def __init__(self):
        self.go, self.heard, self.loops = threading.Event(), [], set()

    async def __call__(self, event):
        await async_until(self.go.is_set)
        self.loops.add(asyncio.get_running_loop())
        self.heard.append(event.name)
        if len(self.heard) == 1:
            raise ValueError("a listener's mistake")


def test_a_blocking_client_waits_for_its_listener_only_as_it_closes(url, caplog):
    with towline.Client(url, listeners=[held := Held()]) as client:
        client.cancel(client.enqueue(spawn.bind()))
        client.pause("default")
        assert held.heard == []
        held.go.set()
    assert held.heard == ["job.enqueued", "job.cancelled", "queue.paused"]
    assert "a listener's mistake" in caplog.text


def test_an_async_client_awaits_its_listener_on_each_callers_loop(url):
    client = towline.AsyncClient(url, listeners=[held := Held()])

    async def use():
        held.go.clear()
        async with client:
            await client.cancel(await client.enqueue(spawn.bind()))
            held.go.set()
        return asyncio.get_running_loop()

    assert {asyncio.run(use()), asyncio.run(use())} == held.loops
    assert held.heard == ["job.enqueued", "job.cancelled"] * 2


async def test_no_job_waits_for_a_listener_of_the_worker_or_of_its_client(url, async_client):
    of_worker, of_client = Held(), Held()
    async with (
        towline.AsyncClient(url, listeners=[of_client]) as client,
        towline.Worker(client, tasks, listeners=[of_worker]),
    ):
        await async_client.wait(await async_client.enqueue(spawn.bind()), timeout=30)
        assert of_worker.heard == of_client.heard == []
        of_worker.go.set()
        of_client.go.set()
    assert [name for name in of_worker.heard if "job" in name] == ["job.started", "job.enqueued", "job.completed"]
    assert (of_worker.heard[-1], of_client.heard) == ("worker.stopped", ["job.enqueued"])


async def test_a_listener_that_is_far_behind_misses_events_with_one_warning(url, monkeypatch, caplog):
    monkeypatch.setattr("towline._client.awaited.MOST_WAITING", 5)
    async with towline.AsyncClient(url, listeners=[held := Held()]) as client:
        await client.enqueue_many([spawn.bind()] * 9)
        held.go.set()
    assert (len(held.heard), caplog.text.count("too far behind")) == (5, 1)


def test_a_script_that_never_closes_its_client_is_still_heard(url):
    script = f"""
import asyncio, towline
async def listener(event):
    await asyncio.sleep(0.1)
    print(event.name)
towline.Client({url!r}, listeners=[listener]).enqueue(towline.call("other"))
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "job.enqueued"
