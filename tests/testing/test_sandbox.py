import asyncio
from datetime import UTC, datetime, timedelta

import pytest

import towline
from towline.testing import Sandbox

tasks = towline.Registry()


@tasks.task
def reject(request: int) -> str:
    return "rejected"


@tasks.task
def fulfil(request: int) -> str:
    return "fulfilled"


@tasks.task(retry=towline.Retry(delay=10))
def flaky(ctx: towline.Context) -> int:
    if ctx.attempt < 3:
        raise ConnectionError("down")
    return ctx.attempt


@tasks.task
async def which_loop() -> int:
    return id(asyncio.get_running_loop())


def test_a_two_hour_approval(url):
    start = datetime(2030, 1, 1, tzinfo=UTC)
    with Sandbox(tasks, url=url, now=start) as box:
        approved, ignored = box.client.enqueue_many(reject.bind(n).using(delay=7200) for n in (1, 2))
        box.advance(7199)
        box.client.complete(approved, fulfil.bind(1), expect=reject)
        box.drain()
        assert [job.output for job in box.enqueued(reject)] == ["fulfilled", None]
        box.advance(1)
        assert box.client.get(ignored).state == "scheduled"
        box.drain()
        assert box.client.wait(ignored) == "rejected"
        assert box.client.get(ignored).finished_at == box.now == start + timedelta(hours=2)
        assert box.enqueued(fulfil) == []


def test_a_handlers_exception_surfaces_and_is_stored_as_usual():
    with Sandbox(tasks) as box:
        job, behind = box.client.enqueue_many([flaky.bind(), fulfil.bind(1)])
        with pytest.raises(ConnectionError, match="down") as raised:
            box.drain()
        assert raised.traceback[-1].name == "flaky"
        assert [box.client.get(each).state for each in (job, behind)] == ["retrying", "pending"]
        for wait in (10, 20):
            box.advance(wait)
            box.drain(raise_errors=False)
        assert box.client.wait(job) == 3


async def test_adrain_runs_handlers_on_the_tests_loop():
    with Sandbox(tasks) as box:
        job = await box.async_client.enqueue(which_loop.bind())
        with pytest.raises(towline.ConfigError, match="adrain"):
            box.drain()
        await box.adrain()
        assert await box.async_client.wait(job) == id(asyncio.get_running_loop())


def test_captured_clients_point_at_it_and_then_back(client, url):
    lazy = towline.Client()  # it has no URL, and needs none
    with Sandbox(tasks, url=url, capture=[client, lazy]) as box:
        client.enqueue(fulfil.bind(1))
        lazy.enqueue(fulfil.bind(2))
        lazy.close()
        assert [job.args for job in box.enqueued("fulfil")] == [{"request": 1}, {"request": 2}]
        private = towline.Client(box._backend.address.url + _namespace(box))
    assert list(client.jobs()) == []
    with pytest.raises(towline.ConfigError, match="TOWLINE_URL"):
        lazy.stats()
    with private:
        private.migrate()
        assert list(private.jobs()) == []  # the namespace was removed
        private._do(private._core.read(None, lambda db: db.uninstall()))


def _namespace(box):
    address = box._backend.address
    return f"{'&' if '?' in address.url else '?'}namespace={address.namespace}"


def test_it_works_only_inside_its_block():
    with pytest.raises(towline.ConfigError, match="inside its `with` block"):
        Sandbox(tasks).drain()
