"""What becomes of a job, whatever its handler does."""

import asyncio
import contextvars
import gc
import sys
import weakref
from datetime import datetime, timedelta

import pytest

import towline
from tests.conformance.watching import names, reach, tamper
from tests.support.waiting import until
from towline import Registry, Retry, Worker, call
from towline.testing import Sandbox


def raising(registry, make, name="bad", **options):
    """A `def` and an `async def` task that each raise `make()`."""

    def plain():
        raise make()

    async def awaited():
        raise make()

    return [registry.task(fn, name=f"{name}_{fn.__name__}", **options).bind() for fn in (plain, awaited)]


def test_failures_back_off_until_the_job_is_dead(url):
    registry, seen = Registry(), []

    @registry.task(retry=Retry(max_attempts=4, delay=10, multiplier=3, max_delay=60))
    def flaky(ctx: towline.Context):
        seen.append((ctx.attempt, ctx.error and ctx.error.message, ctx.idempotency_key))
        raise OSError(f"failure {ctx.attempt}")

    with Sandbox(registry, url=url) as box:
        ref = box.client.enqueue(flaky.bind())
        for wait in (10, 30, 60):
            box.drain(raise_errors=False)
            job = box.client.get(ref)
            assert (job.state, job.run_at - box.now) == ("retrying", timedelta(seconds=wait))
            box.advance(wait)
        box.drain(raise_errors=False)
        job = box.client.get(ref)
    assert (job.state, job.attempt, job.error.type, job.error.message) == ("dead", 4, "OSError", "failure 4")
    assert [each[:2] for each in seen] == [(1, None), (2, "failure 1"), (3, "failure 2"), (4, "failure 3")]
    assert len({each[2] for each in seen}) == 1


def test_jitter_spreads_retries(client):
    registry = Registry(retry=Retry(delay=1000, max_delay=1000, jitter=0.2))
    refs = client.enqueue_many(raising(registry, OSError) * 10)
    Worker(client, registry).run(burst=True)
    waits = [(client.get(ref).run_at - client.history(ref)[-1].at).total_seconds() for ref in refs]
    assert 800 <= min(waits) < max(waits) - 50 and max(waits) <= 1200


def test_a_handler_steers_its_job_by_what_it_raises(url):
    registry = Registry(retry=Retry(give_up_on=(LookupError,)))
    cases = {
        "fatal": (lambda: towline.Fatal("bad card"), "dead", "Fatal: bad card"),
        "cancel": (lambda: towline.Cancel("sold out"), "cancelled", "Cancel: sold out"),
        "hopeless": (lambda: IndexError("none"), "dead", "IndexError: none"),
        "naive": (lambda: towline.Reschedule(run_at=datetime(2040, 1, 1)), "dead", "InvalidJob: run_at has no time"),
    }
    calls = {name: raising(registry, case[0], name) for name, case in cases.items()}
    with Sandbox(registry, url=url) as box:
        refs = {name: box.client.enqueue_many(each) for name, each in calls.items()}
        box.drain(raise_errors=False)
        for name, (_, state, error) in cases.items():
            for job in map(box.client.get, refs[name]):
                assert (job.state, job.attempt, str(job.error)[: len(error)]) == (state, 1, error)


def test_rescheduling_uses_no_attempt(url):
    registry = Registry(retry=Retry(max_attempts=1))

    @registry.task
    def poll(ctx: towline.Context):
        if ways:
            raise ways.pop()
        return ctx.attempt

    with Sandbox(registry, url=url) as box:
        ways = [towline.Reschedule(run_at=box.now + timedelta(seconds=60)), towline.Reschedule(delay=30)]
        ref = box.client.enqueue(poll.bind())
        for _ in range(2):
            box.drain()
            job = box.client.get(ref)
            assert (job.state, job.error, (job.run_at - box.now).seconds) == ("scheduled", None, 30)
            box.advance(30)
        box.drain()
        assert box.client.wait(ref, timeout=0) == 1


def test_whatever_a_handler_raises_fails_that_attempt_only(client):
    registry = Registry()
    kinds = [SystemExit, KeyboardInterrupt, GeneratorExit, asyncio.CancelledError, StopIteration, MemoryError]
    calls = [each for kind in kinds for each in raising(registry, kind, kind.__name__)]
    calls += raising(registry, lambda: BaseExceptionGroup("both", [SystemExit(), OSError()]))
    calls += raising(registry, lambda: towline.Aborted("shutdown"), "pretender")

    @registry.task
    async def cancels_itself():
        asyncio.current_task().cancel()
        await asyncio.sleep(30)

    @registry.task
    async def exits_in_a_subtask():
        async def leave():
            sys.exit(3)

        await asyncio.gather(leave())

    @registry.task
    def recurses():
        recurses()

    refs = client.enqueue_many([*calls, cancels_itself.bind(), exits_in_a_subtask.bind(), recurses.bind()])
    good = client.enqueue(registry.task(lambda: "fine", name="good").bind())
    Worker(client, registry, retry=Retry(delay=300)).run(burst=True)
    assert {(job.state, job.attempt) for job in map(client.get, refs)} == {("retrying", 1)}
    assert client.wait(good, timeout=0) == "fine"


def test_recording_a_failure_cannot_fail(client):
    class Unprintable(Exception):
        def __str__(self):
            raise SystemExit

    def enormous():
        error = ValueError("é" * 3_000_000)
        error.add_note("line\n" * 200_000)
        return error

    registry = Registry(retry=Retry(max_attempts=1))
    calls = raising(registry, lambda: ValueError("a\0b\udc80c\x1b🙂 %s"), "odd")
    calls += raising(registry, Unprintable, "unprintable") + raising(registry, enormous, "enormous")
    calls += raising(registry, type("É" * 300, (Exception,), {}), "long_name")
    refs = client.enqueue_many(calls)
    Worker(client, registry).run(burst=True)
    jobs = [client.get(ref) for ref in refs]
    assert {job.state for job in jobs} == {"dead"}
    assert jobs[0].error.message == "a\ufffdb\ufffdc\x1b🙂 %s"
    assert [job.error.type for job in jobs[2:6:2]] == ["Unprintable", "ValueError"]
    assert max(len((job.error.message + job.error.traceback).encode()) for job in jobs) <= 18_000


def test_a_traceback_starts_in_the_handler(url):
    registry = Registry()
    calls = raising(registry, OSError)
    with Sandbox(registry, url=url) as box:
        refs = box.client.enqueue_many(calls)
        box.drain(raise_errors=False)
        for job in map(box.client.get, refs):
            assert __file__ in job.error.traceback.splitlines()[1]


@pytest.mark.parametrize("count", [999_999, 2**31 + 5])
def test_the_millionth_attempt_and_beyond_is_like_any_other(url, count):
    registry = Registry(retry=Retry(max_attempts=None))
    bad = raising(registry, OSError)[0]
    with Sandbox(registry, url=url) as box:
        ref = box.client.enqueue(bad)
        tamper(box.client, ref, failures=count, attempt=count, entries=count, runs=count, step=count)
        box.drain(raise_errors=False)
        job = box.client.get(ref)
        assert (job.state, job.attempt, job.step, (job.run_at - box.now).seconds) == ("retrying", count + 1, count, 300)
        assert box.client.report(ref).attempts == count + 1


def test_history_keeps_only_its_latest_entries(client):
    registry = Registry(retry=Retry(max_attempts=110, delay=0))
    ref = client.enqueue(raising(registry, OSError)[1])
    Worker(client, registry).run(burst=True)
    history = client.history(ref)
    assert [event.attempt for event in history if event.error] == list(range(11, 111))
    assert (history[0].name, history[-1].name, client.report(ref).attempts) == ("job.enqueued", "job.dead", 110)


def test_one_bad_job_never_fails_its_batch(client):
    registry = Registry()

    @registry.task
    async def make(what: str):
        return {"object": object(), "nan": [float("nan")], "huge": "x" * 2**20, "surrogate": "\ud800"}.get(what, what)

    reasons = {
        "does not fit": call("make", {"what": 5}),
        "what": call("make"),
        "size": call("make", {"what": "a", "size": 1}),
        "no JSON form": make.bind("object"),
        "the output[0]": make.bind("nan"),
        "max_payload": make.bind("huge"),
        "surrogate": make.bind("surrogate"),
    }
    first, *bad, corrupt, last = client.enqueue_many([make.bind("a"), *reasons.values(), *[make.bind("\0")] * 2])
    tamper(client, corrupt, args="{not json")
    Worker(client, registry).run(burst=True)
    assert (client.wait(first, timeout=0), client.wait(last, timeout=0)) == ("a", "\0")
    for reason, job in zip([*reasons, "JSON"], map(client.get, [*bad, corrupt]), strict=True):
        assert (job.state, job.attempt) == ("dead", 1) and reason in job.error.message
    assert names(client.history(corrupt))[-1] == "job.dead"


def test_a_failed_attempts_locals_are_freed_without_a_collection(client):
    class Large:
        pass

    registry, alive = Registry(retry=Retry(max_attempts=1)), weakref.WeakSet()

    def fail():
        alive.add(large := Large())
        try:
            raise KeyError(id(large))
        except KeyError as error:
            raise OSError from error

    async def fail_async():
        alive.add(large := Large())
        raise OSError(id(large))

    async def overrun():
        alive.add(large := Large())
        await asyncio.sleep(30, large)

    calls = [registry.task(fail).bind(), registry.task(fail_async).bind(), registry.task(overrun, timeout=0.02).bind()]
    gc.disable()
    try:
        with Worker(client, registry):
            for ref in client.enqueue_many(calls * 5):
                reach(client, ref, "dead")
            until(lambda: not alive, 5)
    finally:
        gc.enable()


def test_context_variables_do_not_leak_between_jobs(url):
    registry, user = Registry(), contextvars.ContextVar("user", default=None)

    @registry.task
    def plain():
        found = user.get()
        user.set("ada")
        return found

    @registry.task
    async def awaited():
        return plain()

    with Sandbox(registry, url=url) as box:
        refs = box.client.enqueue_many([plain.bind(), awaited.bind()] * 3)
        box.drain()
        assert [box.client.wait(ref, timeout=0) for ref in refs] == [None] * 6
