from datetime import UTC, datetime

import pytest
from orders import client, place, ship

import towline

pytestmark = pytest.mark.towline(now=datetime(2030, 1, 1, tzinfo=UTC))

own = towline.Registry()


@own.task
def probe() -> str:
    return "orders"


def test_it_finds_the_tasks_and_takes_every_client(towline_sandbox):
    jobs = place(1), towline.Client().enqueue(probe.bind())
    towline_sandbox.advance(60)
    towline_sandbox.drain()
    assert [client.wait(job, timeout=0) for job in jobs] == ["shipped 1", "orders"]


@pytest.mark.towline(own, eager=True)
def test_marks_combine(towline_sandbox):
    client.enqueue_many([probe.bind(), ship.bind(1)])
    assert [job.state for job in towline_sandbox.enqueued()] == ["completed", "pending"]
    assert towline_sandbox.now.year == 2030


async def test_an_async_test(towline_sandbox):
    job = await towline.AsyncClient().enqueue(ship.bind(2))
    await towline_sandbox.adrain()
    assert client.wait(job, timeout=0) == "shipped 2"


def test_clients_are_their_own_again_afterwards(tmp_path):
    with towline.Client(f"sqlite:///{tmp_path / 'own.db'}") as mine:
        mine.enqueue(ship.bind(1))
    assert (tmp_path / "own.db").exists()
