"""Logs that are kept with a job, the context's clock, and progress across steps."""

import asyncio
import json
import logging
import os
import threading
from datetime import UTC, datetime, timedelta

import pytest
from click.testing import CliRunner

import towline
from tests.support import workers
from tests.support.steps import Gate, sandbox
from tests.support.waiting import until
from towline._cli import main

one_store = pytest.mark.stores("sqlite")
ONCE = towline.Retry(max_attempts=1, max_crashes=1)
NOON = datetime(2031, 5, 4, 12, tzinfo=UTC)

log = logging.getLogger("kept")
in_child = towline.Registry()


@in_child.task(process=True, retry=ONCE)
def child(ctx: towline.Context, ending: str) -> datetime:
    log.warning("about to %s", ending)
    if ending == "exit":
        os._exit(3)
    if ending == "raise":
        raise ValueError
    if ending == "commit":
        ctx.begin()
    return ctx.now()


@pytest.fixture
def tasks():
    return towline.Registry()


def messages(client, job):
    return [entry.message for entry in client.logs(job)]


def test_a_failure_keeps_its_log_and_a_success_writes_nothing(url, tasks, monkeypatch):
    writes = []
    workers.around_store_call(monkeypatch, url, "put_journal", lambda op, entries: writes.append(entries) or op)

    @tasks.task(logs="failed")
    def flaky(ctx: towline.Context):
        log.debug("below the logger's level")
        log.warning("attempt %d: '\0\ud800😀", ctx.attempt)
        if ctx.attempt == 1:
            raise ValueError

    with sandbox(url, tasks, now=NOON) as box:
        job = box.client.enqueue(flaky.bind())
        for _ in range(2):
            box.drain(raise_errors=False)
            box.advance(60)
        assert (box.client.get(job).state, len(writes)) == ("completed", 1)
        message = "attempt 1: '\ufffd\ufffd😀"
        expected = towline.LogEntry(at=NOON, step=1, attempt=1, level="WARNING", logger="kept", message=message)
        assert box.client.logs(job) == [expected]
        box.client.delete(job)
        with pytest.raises(towline.JobNotFound):
            box.client.logs(job)


def test_the_last_ten_attempts_are_kept_with_or_without_a_transaction(url, tasks):
    @tasks.task(logs="all")
    def count(ctx: towline.Context):
        log.warning("step %d", ctx.step)
        if ctx.step % 2 == 0:
            ctx.begin()
        return count.bind() if ctx.step < 12 else None

    with sandbox(url, tasks) as box:
        job = box.client.enqueue(count.bind())
        box.drain()
        assert [(each.step, each.message) for each in box.client.logs(job)] == [(n, f"step {n}") for n in range(3, 13)]
        box.client.retry(job, states="completed")
        box.drain()
        assert [each.step for each in box.client.logs(job)] == [*range(4, 13), 12]


@one_store
def test_a_long_log_keeps_both_ends_and_counts_the_rest(url, tasks, monkeypatch):
    monkeypatch.setattr(log, "propagate", False)
    monkeypatch.setattr(log, "handlers", [logging.NullHandler()])
    monkeypatch.setattr(log, "filters", [lambda record: "secret" not in record.msg])

    @tasks.task(logs="all")
    def chatty():
        for number in range(2000):
            log.warning("%d", number)
        log.warning("a secret")
        log.warning("%d", "no number")
        log.error("é" * 10**5, exc_info=ValueError("the cause"))

    with sandbox(url, tasks) as box:
        job = box.client.enqueue(chatty.bind())
        box.drain()
        *counted, unformatted, long = messages(box.client, job)
    [gap] = [index for index, each in enumerate(counted) if not each.isdigit()]
    left_out = 2001 - len(counted)
    assert counted.pop(gap).startswith(f"{left_out:,} records left out")
    assert 0 < gap < len(counted) < 1000
    assert counted == [str(n) for n in range(2000) if not gap <= n < gap + left_out]
    assert unformatted.startswith("%d (it cannot be formatted")
    assert len(long.encode()) <= 4000 and long.endswith("é\nValueError: the cause")


@one_store
async def test_jobs_that_overlap_keep_their_own_records(async_client, tasks):
    together = asyncio.Barrier(3)

    async def speak(name: str):
        await together.wait()
        await asyncio.to_thread(log.warning, name)
        await together.wait()

    kept, plain = tasks.task(speak, name="kept", logs="all"), tasks.task(speak, name="plain")
    jobs = await async_client.enqueue_many([kept.bind("a"), kept.bind("b"), plain.bind("c")])
    await towline.Worker(async_client, tasks).serve(burst=True)
    assert [[each.message for each in await async_client.logs(job)] for job in jobs] == [["a"], ["b"], []]


@one_store
def test_a_childs_log_is_kept_however_it_ends_and_its_clock_is_the_stores(client):
    endings = ["return", "commit", "raise", "exit"]
    jobs = client.enqueue_many(child.bind(ending) for ending in endings)
    towline.Worker(client, in_child, concurrency=1, logs="all").run(burst=True)
    assert [messages(client, job) for job in jobs] == [[f"about to {ending}"] for ending in endings]
    assert [client.get(job).state for job in jobs] == ["completed", "completed", "dead", "dead"]
    first = client.get(jobs[0])
    assert first.started_at < client.logs(jobs[0])[0].at <= client.wait(jobs[0]) <= first.finished_at


@one_store
def test_a_thread_that_outlives_its_timeout_is_logged_once_and_keeps_its_log(client, tasks, caplog):
    release = threading.Event()

    @tasks.task(timeout=0.2, logs="failed", retry=ONCE)
    def stuck():
        log.warning("waiting")
        release.wait(30)

    @tasks.task(timeout=0.2, retry=ONCE)
    async def stubborn():
        while not release.is_set():
            try:
                await asyncio.sleep(0.01)
            except asyncio.CancelledError:
                continue

    job, other = client.enqueue_many([stuck.bind(), stubborn.bind()])
    with workers.with_timings(towline.Worker(client, tasks, shutdown_timeout=0), abort_grace=0.05):
        until(lambda: client.get(job).state == client.get(other).state == "dead")
    release.set()
    [record] = [each for each in caplog.records if "process=True" in each.getMessage()]
    assert (record.job_id, "ctx.signal" in record.getMessage()) == (job.id, True)
    assert messages(client, job) == ["waiting"]


@one_store
async def test_a_log_stays_text_in_a_terminal_and_on_the_web(url, tasks):
    import httpx

    from towline.web import create_app

    odd = "<script>[red]\x1b[2J\n12:00:00 INFO forged"

    @tasks.task(logs="all")
    def talk():
        log.warning(odd)

    with sandbox(url, tasks, now=NOON) as box:
        job = box.client.enqueue(talk.bind())
        await box.adrain()
        shown, as_json = (
            CliRunner().invoke(main, ["show", str(job.id), *flags], obj=box.client).stdout for flags in ([], ["--json"])
        )
        transport = httpx.ASGITransport(create_app(box.client, unprotected=True))
        async with httpx.AsyncClient(transport=transport, base_url="http://localhost") as http:
            page, answer = await http.get(f"/jobs/{job.id}"), await http.get(f"/api/jobs/{job.id}/logs")
            assert (await http.get("/api/jobs/99/logs")).status_code == 404
    assert "WARNING kept: <script>[red]\\x1b[2J\n    12:00:00 INFO forged" in shown
    assert "&lt;script&gt;[red]\\x1b[2J\n    12:00:00 INFO forged" in page.text
    entry = {"step": 1, "attempt": 1, "level": "WARNING", "logger": "kept", "message": odd}
    assert answer.json()["logs"] == json.loads(as_json)["logs"] == [{"at": "2031-05-04T12:00:00.000000Z", **entry}]


def test_other_values_of_the_setting_are_refused(tasks):
    with pytest.raises(towline.ConfigError, match='"failed", "all" or None, not True'):
        tasks.task(lambda: None, name="wrong", logs=True)


@one_store
def test_the_context_tells_the_time_of_the_sandbox(url, tasks):
    @tasks.task
    async def wait_a_day(ctx: towline.AsyncContext) -> list[datetime]:
        before = ctx.now()
        box.advance(86_400)
        return [before, ctx.now()]

    with sandbox(url, tasks, now=NOON) as box:
        job = box.client.enqueue(wait_a_day.bind())
        box.drain()
        assert box.client.wait(job) == [NOON, NOON + timedelta(days=1)]


def test_progress_stays_across_steps_until_it_is_replaced(url, tasks):
    @tasks.task
    def step(ctx: towline.Context, reports: list[int | None]):
        if reports[0]:
            ctx.progress(reports[0])
        return step.bind(reports[1:]) if reports[1:] else None

    with sandbox(url, tasks) as box:
        jobs = box.client.enqueue_many([step.bind([1, None, None]), step.bind([1, 2, None])])
        box.drain()
        assert [box.client.get(job).progress for job in jobs] == [towline.Progress(1), towline.Progress(2)]


@one_store
def test_a_late_report_does_not_replace_that_of_a_later_step(client, tasks):
    gate, contexts = Gate(), []

    @tasks.task
    def step(ctx: towline.Context, chained: bool):
        if not chained:
            contexts[0].progress(1, note="late")
            return ctx.progress(3)
        contexts.append(ctx)
        if ctx.step == 1:
            return step.bind(True)
        ctx.progress(2)
        gate.stop_here()

    with towline.Worker(client, tasks):
        job = client.enqueue(step.bind(True))
        until(lambda: client.get(job).progress)
        other = client.enqueue(step.bind(False))
        until(lambda: client.get(other).progress)  # stored with the late one, or after it
        gate.open()
    assert client.get(job).progress == towline.Progress(2)
