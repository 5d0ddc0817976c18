"""Workers and clients on unusual machines, and beside code that misbehaves."""

import os
import subprocess
import sys
import tempfile
import threading

import pytest

import towline
from tests.support.waiting import until
from towline import Aborted, ConfigError, Registry, Worker


def test_a_tick_in_utc_needs_no_zone_data():
    program = """if True:
        import sys
        sys.modules["tzdata"] = None
        import towline, towline.testing
        tasks = towline.Registry()
        @tasks.task
        def beat(ctx: towline.Context):
            print(ctx.tick.tzname())
        tasks.every(60, beat.bind())
        with towline.testing.Sandbox(tasks) as box:
            box.advance(60)
            box.drain()
    """
    environment = {**os.environ, "PYTHONTZPATH": ""}
    assert subprocess.check_output([sys.executable, "-c", program], env=environment, text=True).split() == ["UTC"]


def test_a_store_in_memory_takes_any_temporary_folder_and_checks_its_options(tmp_path, monkeypatch):
    folder = tmp_path / "50%25 of?this#"
    folder.mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    with pytest.raises(ConfigError, match="'synchronus' is not supported"):
        towline.Client("sqlite:///:memory:?synchronus=off").migrate()
    assert not list(folder.iterdir())
    with towline.Client("sqlite:///:memory:?synchronous=off&namespace=other") as client:
        assert client.get(client.enqueue(towline.call("work"))).state == "pending"
        assert list(folder.glob("*/jobs.db"))


def test_reap_must_be_a_bool():
    with pytest.raises(ConfigError, match="reap must be True or False"):
        Worker(towline.Client(), Registry(), reap="no")


@pytest.mark.stores("sqlite")
def test_a_listener_that_blocks_on_news_of_a_stall_stops_no_heartbeat(client):
    registry, told, release = Registry(), threading.Event(), threading.Event()

    def listener(event):
        if event.name == "worker.stalled":
            told.set()
            release.wait(120)

    @registry.task
    async def slow():
        release.wait(120)

    with Worker(client, registry, heartbeat_interval=0.05, listeners=[listener]):
        try:
            client.enqueue(slow.bind())
            assert told.wait(60)
            [before] = until(client.workers)
            until(lambda: any(worker.last_seen > before.last_seen for worker in client.workers()))
        finally:
            release.set()


@pytest.mark.stores("sqlite")
def test_a_change_that_is_stored_is_not_reported_as_aborted(client):
    blocker = client.enqueue(towline.call("blocker"))
    dependant = client.enqueue(towline.call("dependant").after(blocker))

    def guard():
        if client.get(blocker).state == "completed":
            raise Aborted("timeout")

    client._core._guard = guard
    client.complete(blocker)
    assert client.get(dependant).state == "pending"
