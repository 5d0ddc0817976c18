import asyncio
from datetime import UTC, datetime, timedelta

import pytest
from sqlalchemy import create_engine
from sqlalchemy.orm import Session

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


@tasks.task
def relay(request: int) -> None:
    application.enqueue(fulfil.bind(request))


application = towline.Client()


def test_eager_runs_each_due_job_as_it_is_enqueued(url):
    with Sandbox(tasks, url=url, capture=[application], eager=True) as box:
        later = application.enqueue(reject.bind(1), delay=60)
        application.enqueue(relay.bind(2))
        assert [job.state for job in box.enqueued()] == ["scheduled", "completed", "completed"]
        application.complete(later, fulfil.bind(1), expect=reject)
        assert application.wait(later, timeout=0) == "fulfilled"


def test_eager_raises_a_handlers_exception_from_the_enqueue():
    with Sandbox(tasks, eager=True) as box:
        with pytest.raises(ConnectionError, match="down"):
            box.client.enqueue(flaky.bind())
        box.client.enqueue(fulfil.bind(1))
        assert [job.state for job in box.enqueued()] == ["retrying", "completed"]
    with pytest.raises(towline.ConfigError, match="eager"):
        Sandbox(eager="no")


async def test_eager_on_a_loop_with_either_client():
    with Sandbox(tasks, eager=True) as box:
        job = await box.async_client.enqueue(which_loop.bind())
        assert box.client.wait(job, timeout=0) == id(asyncio.get_running_loop())
        assert box.client.wait(box.client.enqueue(fulfil.bind(0)), timeout=0) == "fulfilled"
        await asyncio.gather(*(box.async_client.enqueue(fulfil.bind(n)) for n in range(5)))
        assert [job.state for job in box.enqueued(fulfil)] == ["completed"] * 6


def test_eager_waits_for_the_callers_commit(tmp_path):
    engine = create_engine(url := f"sqlite:///{tmp_path / 'shop.db'}")
    with Sandbox(tasks, url=url, eager=True) as box, Session(engine) as session:
        box.client.enqueue(reject.bind(1), tx=session)
        session.rollback()
        box.client.enqueue(fulfil.bind(1), tx=session)
        session.commit()
        assert [job.output for job in box.enqueued()] == ["fulfilled"]
        with pytest.raises(ConnectionError, match="down"), Session(engine) as other, other.begin():
            box.client.enqueue(flaky.bind(), tx=other)
        assert box.enqueued(flaky)[0].state == "retrying"
    engine.dispose()


def test_it_works_only_inside_its_block():
    with pytest.raises(towline.ConfigError, match="inside its `with` block"):
        Sandbox(tasks).drain()
