"""Workers that are started, stopped and killed."""

import pytest
from celery import chord
from celery.exceptions import WorkerLostError

from tests.celery import shop
from tests.support.waiting import until

APP = "tests.celery.shop:app"
QUICK_TO_RECOVER = ("--lease", "1s", "--heartbeat-interval", "0.2s", "--reap-interval", "0.2s")


@pytest.mark.long
def test_killing_a_worker_inside_chains_and_chords_loses_and_doubles_nothing(url, use_store, start_worker, tmp_path):
    use_store(url)
    a, b, c, calls = (tmp_path / name for name in ("a", "b", "c", "calls"))
    record = shop.write.s(path=str(calls))
    # One task is in its own function. In two, Celery has already sent the callback or counted the member.
    results = [
        (shop.pauses.s(1, path=str(a)).set(link=record.clone()) | shop.add.s(1) | record.clone())(),
        chord([shop.pauses.s(10, path=str(b)), shop.held_late.s(20, str(c)) | shop.add.s(5)])(shop.total.s() | record),
    ]
    options = {"env": {"SHOP_ACKS_LATE": 1, "SHOP_POOL": "threads"}}
    first = start_worker(APP, "--concurrency", 4, *QUICK_TO_RECOVER, **options)
    until(lambda: a.exists() and b.exists() and c.exists())
    first.kill()
    c.unlink()
    start_worker(APP, *QUICK_TO_RECOVER, **options)
    until(c.exists)
    c.unlink()
    assert [result.get(30) for result in results] == [2, 35]
    until(lambda: not list(shop.app.client.jobs(state=["pending", "running", "blocked", "scheduled", "retrying"])))
    assert sorted(calls.read_text().split()) == ["(1,)", "(2,)", "(35,)"]


@pytest.mark.stores("sqlite")
def test_without_acks_late_a_lost_task_is_dead_and_fails_its_chain(url, use_store, start_worker, tmp_path, job_of):
    use_store(url)
    result = (shop.held.s(1, str(path := tmp_path / "held")) | shop.add.s(1))()
    first = start_worker(APP, "--concurrency", 1, *QUICK_TO_RECOVER)
    until(path.exists)
    first.kill()
    start_worker(APP, "--queue", "celery", *QUICK_TO_RECOVER, env={"SHOP_POOL": "threads"})
    with pytest.raises(WorkerLostError):
        shop.app.AsyncResult(result.id).get(30)
    assert (job_of(result.parent).state, len(path.read_text().split())) == ("dead", 1)


@pytest.mark.stores("sqlite")
def test_children_are_initialised_and_replaced_and_a_shutdown_waits(url, use_store, start_worker, tmp_path):
    use_store(url)
    worker = start_worker(APP, "--concurrency", 1, env={"SHOP_MAX_TASKS": 2})
    seen = [shop.process.delay().get(30) for _ in range(3)]
    assert seen[0]["pid"] == seen[1]["pid"] != seen[2]["pid"]
    assert all(each["main"] and each["initialised"] == [each["pid"]] for each in seen)
    assert [list(reply.values()) for reply in shop.app.control.ping()] == [[{"ok": "pong"}]]

    result = shop.held.delay(1, str(path := tmp_path / "held"))
    until(path.exists)
    worker.terminate()
    worker.wait_for_log("waiting for 1 running job")
    path.unlink()
    assert (worker.wait(), result.get(30)) == (0, 1)
