"""Finished jobs go once their task's `keep` has passed."""

import towline
from tests.conformance.watching import operate
from tests.support.waiting import until
from towline import Registry, Worker, call
from towline._ops import retention
from towline.testing import Sandbox

DAY = 86_400


def test_each_task_keeps_its_finished_jobs_for_its_own_time(url):
    registry = Registry()
    registry.task(lambda: None, name="brief", keep=60)
    registry.task(lambda: None, name="usual")
    registry.task(lambda: None, name="always", keep=None)

    @registry.task(keep=60)
    def dies():
        raise towline.Fatal

    with Sandbox(registry, url=url) as box:
        box.client.enqueue_many(map(call, ["brief", "usual", "always", "dies", "unknown"]))
        box.client.cancel(box.client.enqueue(call("brief")))
        box.drain(raise_errors=False)
        for seconds, left in [
            (59, "always brief brief dies unknown usual"),
            (1, "always dies unknown usual"),
            (7 * DAY - 61, "always dies unknown usual"),
            (1, "always dies unknown"),
            (1000 * DAY, "always dies unknown"),
        ]:
            box.advance(seconds)
            box.drain()
            assert sorted(job.task for job in box.client.jobs()) == left.split()


def test_many_batches_go_in_one_sweep_with_their_history_and_progress(url, monkeypatch):
    monkeypatch.setattr(retention, "BATCH", 3)
    registry = Registry()

    @registry.task(keep=1)
    def gives_up(ctx: towline.Context):
        ctx.progress(1)
        raise towline.Cancel

    with Sandbox(registry, url=url) as box:
        refs = box.client.enqueue_many([gives_up.bind()] * 10)
        box.drain()
        assert len(operate(box.client, lambda db: db.records("progress"))) == 10
        box.advance(1)
        box.drain()
        assert list(box.client.jobs()) == []
        assert operate(box.client, lambda db: db.records("progress")) == {}
        assert operate(box.client, lambda db: db.history(refs[0].id)) == []


def test_a_running_worker_removes_jobs_by_the_keep_that_another_published(client):
    theirs, ours = Registry(), Registry()
    theirs.task(lambda: None, name="brief", keep=0.1)
    theirs.task(lambda: None, name="usual")
    client.enqueue_many([call("brief"), call("usual")])
    Worker(client, theirs).run(burst=True)
    with Worker(client, ours):
        until(lambda: [job.task for job in client.jobs()] == ["usual"])
