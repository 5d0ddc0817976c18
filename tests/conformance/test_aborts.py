"""Each way in which a running attempt is told to stop. Those that need a broken network or process are in faults/."""

import asyncio
import queue
import threading

import pytest

import towline
from tests.conformance.watching import Events, names, reach
from tests.support import workers
from tests.support.waiting import until
from towline import Registry, Retry, Worker

pytestmark = pytest.mark.long


class Waiters:
    """Tasks that wait for an abort, report its reason, and then try to complete."""

    def __init__(self, **options):
        self.registry, self.started, self.reasons = Registry(**options), queue.Queue(), queue.Queue()

        @self.registry.task
        def thread(ctx: towline.Context):
            self.started.put(ctx.signal.aborted)
            ctx.signal.wait(60)
            with pytest.raises(towline.Aborted):
                ctx.signal.check()
            self.reasons.put(ctx.signal.reason)
            return "too late"

        @self.registry.task
        async def listening(ctx: towline.AsyncContext):
            self.started.put(ctx.signal.aborted)
            assert await ctx.signal.wait(60)
            self.reasons.put(ctx.signal.reason)
            return "too late"

        @self.registry.task
        async def sleeping(ctx: towline.AsyncContext):
            self.started.put(ctx.signal.aborted)
            try:
                await asyncio.sleep(60)
            except asyncio.CancelledError:
                self.reasons.put(ctx.signal.reason)
                raise

        self.calls = [task.bind() for task in (thread, listening, sleeping)]

    def start(self, client):
        refs = client.enqueue_many(self.calls)
        for _ in refs:
            self.started.get(timeout=30)
        return refs

    def told(self):
        return {self.reasons.get(timeout=30) for _ in self.calls}


@pytest.mark.parametrize("notify", [None, False])
def test_a_job_that_is_ended_from_outside_tells_its_handler_why(client, url, notify):
    waiters, events = Waiters(), Events()
    # Without a beat or a poll to come, only a wake-up can bring the news.
    settings = {} if notify is False else {"poll_interval": 3600}
    with (
        towline.Client(url, notify=notify) as client,
        Worker(client, waiters.registry, listeners=[events], heartbeat_interval=3600, lease=10_000, **settings),
    ):
        cancelled = waiters.start(client)
        client.cancel(cancelled)
        assert waiters.told() == {"cancelled"}
        client.delete(waiters.start(client))
        assert waiters.told() == {"not_found"}
        for job in (completed := waiters.start(client)):
            client.complete(job, "by hand")
        assert waiters.told() == {"already_completed"}
    assert {client.get(job).state for job in cancelled} == {"cancelled"}
    assert {(job.output, job.worker) for job in map(client.get, completed)} == {("by hand", None)}
    reasons = [event.reason for event in events.named("job.aborted")]
    assert sorted(reasons) == sorted(["cancelled", "not_found", "already_completed"] * 3)
    assert not events.named("job.completed")


def test_a_timeout_fails_the_attempt(client):
    waiters = Waiters(timeout=0.2, retry=Retry(max_attempts=2, delay=0))
    refs = client.enqueue_many(waiters.calls)
    Worker(client, waiters.registry).run(burst=True)
    assert waiters.told() == waiters.told() == {"timeout"}
    jobs = [client.get(ref) for ref in refs]
    assert {(job.state, job.attempt, job.error.type, job.output) for job in jobs} == {("dead", 2, "TimeoutError", None)}
    assert "asyncio.sleep(60)" in jobs[2].error.traceback


def test_shutdown_hands_jobs_back_without_using_an_attempt(client):
    waiters = Waiters(retry=Retry(max_attempts=1))
    with Worker(client, waiters.registry, shutdown_timeout=0.05):
        refs = waiters.start(client)
    assert waiters.told() == {"shutdown"}
    assert {(job.state, job.error) for job in map(client.get, refs)} == {("pending", None)}
    assert names(client.history(refs[0]))[-1] == "job.released"
    successor = Registry()

    @successor.task
    def thread(ctx: towline.Context):
        return ctx.attempt

    Worker(client, successor).run(burst=True)
    assert client.wait(refs[0], timeout=0) == 1


@pytest.mark.parametrize("kind", ["thread", "swallows"])
def test_a_handler_that_will_not_stop_keeps_its_slot_but_not_its_job(client, kind):
    registry, release = Registry(retry=Retry(max_attempts=1)), threading.Event()

    @registry.task(timeout=0.1)
    def thread():
        return release.wait(60)

    @registry.task(timeout=0.1)
    async def swallows():
        while not release.is_set():
            try:
                await asyncio.sleep(0.01)
            except asyncio.CancelledError:
                continue
        return True

    registry.task(lambda: release.is_set(), name="next")
    stuck, behind = client.enqueue_many([towline.call(kind), towline.call("next")])
    with workers.with_timings(Worker(client, registry, concurrency=1), abort_grace=0.05):
        assert reach(client, stuck, "dead").error.type == "TimeoutError"
        release.set()
        assert client.wait(behind, timeout=30) is True
    assert (client.get(stuck).state, client.get(stuck).output) == ("dead", None)


def test_a_worker_that_claims_a_job_again_tells_its_two_attempts_apart(client):
    registry, reasons = Registry(), []
    gates = [threading.Event(), threading.Event()]
    waiting = list(enumerate(gates))

    @registry.task
    def twice(ctx: towline.Context):
        number, gate = waiting.pop(0)
        gate.wait(30)
        reasons.append(ctx.signal.wait(30) and ctx.signal.reason if number == 0 else ctx.signal.reason)
        return number

    with Worker(client, registry):
        job = client.enqueue(twice.bind())
        until(lambda: len(waiting) == 1)
        client.cancel(job)
        client.retry(job, states="cancelled")
        until(lambda: not waiting)
        gates[0].set()
        until(lambda: reasons)
        assert client.get(job).state == "running"
        gates[1].set()
        assert client.wait(job, timeout=30) == 1
    assert reasons == ["cancelled", None]
