"""No test here asks for the database by `db`: the fixture alone must have it created."""

import pytest
from django.db import connection
from shop import jobs
from shop.models import Note

from towline.django import async_client, client


@pytest.mark.parametrize("again", [False, True])
def test_it_runs_inside_the_tests_transaction(towline_sandbox, again):
    assert connection.in_atomic_block and towline_sandbox.enqueued() == []
    client.enqueue(jobs.write.bind("a"))
    assert not Note.objects.exists()
    towline_sandbox.drain()
    assert Note.objects.get().text == "a"


def test_the_setting_makes_it_eager(towline_sandbox, settings):
    settings.TOWLINE = {"EAGER": True}
    assert client.wait(client.enqueue(jobs.echo.bind("a")), timeout=0) == "a"


@pytest.mark.towline(jobs.billing, eager=True)
def test_the_mark_chooses(towline_sandbox):
    client.enqueue_many([jobs.charge.bind(), jobs.echo.bind("a")])
    assert [job.state for job in towline_sandbox.enqueued()] == ["completed", "pending"]


def test_with_real_commits(towline_sandbox, transactional_db):
    client.enqueue(jobs.write.bind("b"))
    towline_sandbox.drain()
    assert not connection.in_atomic_block and Note.objects.get().text == "b" == jobs.committed[-1]


async def test_an_async_test(towline_sandbox):
    await async_client.enqueue(jobs.write_async.bind("a"))
    await towline_sandbox.adrain()
    assert await Note.objects.acount() == 1
