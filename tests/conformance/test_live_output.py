"""`ctx.emit` and `client.follow`."""

import asyncio
import contextvars
import os
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import date
from itertools import islice

import pytest

import towline
from tests.support import workers
from tests.support.steps import Gate, Ledger, on_sql_servers, sandbox, sql, transaction
from tests.support.waiting import until
from towline import Chunk, Context
from towline._worker import emissions

one_store = pytest.mark.stores("sqlite")
AT_ONCE = towline.Retry(delay=0, jitter=0)
ONCE = towline.Retry(max_attempts=1)
ODD = "'\"\\%s ? :now {jobs} é😀 \n\0\1"

words = towline.Topic("words", str)
other = towline.Topic("other", str)
go = towline.Topic("go", bool)
in_child = towline.Registry()


@dataclass
class Sale:
    day: date
    note: str


@pytest.fixture
def tasks():
    return towline.Registry(strict=True)


def values(client, job, topic=words, **options):
    return [chunk.value for chunk in client.follow(job, topic, **options)]


def shown(chunks):
    """What a reader that obeys rewinds is left with."""
    kept = []
    for chunk in chunks:
        if chunk.rewind_to is None:
            kept.append(chunk)
        else:
            kept = [each for each in kept if each.position <= chunk.rewind_to]
    return kept


def wait_to_be_read(ctx, value):
    """In a handler: until this value can be seen from outside."""
    next(chunk for chunk in ctx.client.follow(ctx.job_id, words) if chunk.value == value)


def test_values_arrive_typed_and_in_order_from_any_position(url, tasks):
    sales = towline.Topic("sales 'é", Sale)
    sent = [Sale(date(2030, 1, day), ODD) for day in (1, 2, 3)]

    @tasks.task
    def sell(ctx: Context):
        for sale in sent:
            ctx.emit(sales, sale)
        ctx.emit(words, "done")

    with sandbox(url, tasks) as box:
        job = box.client.enqueue(sell.bind())
        box.drain()
        assert list(box.client.follow(job, sales)) == [Chunk(sale, at) for at, sale in enumerate(sent, 1)]
        assert values(box.client, job, sales, after=2) == sent[2:]
        assert values(box.client, job, sales.name, after=2) == [{"day": "2030-01-03", "note": ODD}]
        assert (values(box.client, job, sales, after=3), values(box.client, job, other)) == ([], [])
        assert values(box.client, job) == ["done"]
        box.client.delete(job)
        with pytest.raises(towline.JobNotFound):
            values(box.client, job)


async def test_an_async_reader_sees_values_while_an_async_task_runs(url, tasks):
    read = asyncio.Event()

    @tasks.task
    async def talk(ctx: towline.AsyncContext):
        ctx.emit(words, "early")
        await read.wait()
        ctx.emit(words, "late")

    async def follow(job):
        return [read.set() or chunk.value async for chunk in box.async_client.follow(job, words)]

    with sandbox(url, tasks) as box:
        job = await box.async_client.enqueue(talk.bind())
        assert (await asyncio.gather(follow(job), box.adrain()))[0] == ["early", "late"]


def speak(ctx: Context, ending: str) -> str:
    ctx.emit(words, "answer")
    if ending != "return":
        ctx.emit(words, ending)
        wait_to_be_read(ctx, ending)
        until(lambda: os.path.exists(f"{ctx.args['folder']}/{ending}"))
        os._exit(1) if ending == "crash" else 1 / 0
    ctx.emit(words, "is 42")
    return "said"


@in_child.task(process=True, retry=AT_ONCE)
def troubled(ctx: Context, folder: str) -> None:
    ctx.emit(words, "hello")
    ctx.once("greet", lambda: ctx.emit(words, "there"))
    ctx.emit(words, "the")
    ctx.once("speak", speak, ctx, {1: "fail", 2: "crash"}.get(ctx.attempt, "return"))
    ctx.emit(words, "more?")
    ctx.receive(go)
    ctx.emit(words, "bye")


@pytest.mark.long
def test_a_live_and_a_late_reader_agree_across_a_failure_a_crash_and_a_parking(client, tmp_path):
    job, live = client.enqueue(troubled.bind(str(tmp_path))), []
    with towline.Worker(client, in_child):
        for chunk in client.follow(job, words):
            live.append(chunk)
            if chunk.value in ("fail", "crash"):
                (tmp_path / chunk.value).touch()
            elif chunk.value == "more?":
                until(lambda: client.get(job).state in ("blocked", "scheduled"))
                client.send(job, go, True)
    late = list(client.follow(job, words))
    assert [chunk.value for chunk in late] == ["hello", "there", "the", "answer", "is 42", "more?", "bye"]
    assert shown(live) == late
    assert [chunk.rewind_to for chunk in live if chunk.value is None] == [2, 2]
    assert [chunk.position for chunk in live] == sorted({chunk.position for chunk in live})
    for index, chunk in enumerate(live):  # one that was cut off at any point, and comes back now
        assert shown([*live[: index + 1], *client.follow(job, words, after=chunk.position)]) == late
    assert {"job.failed", "job.reaped"} <= {event.name for event in client.history(job)}


@pytest.mark.parametrize("ending", ["die", "cancel", "complete"])
def test_values_are_withdrawn_when_no_attempt_follows(client, tasks, ending):
    gate = Gate()

    @tasks.task(retry=ONCE)
    def talk(ctx: Context):
        ctx.once("greet", lambda: ctx.emit(words, "kept"))
        ctx.emit(words, "tentative")
        gate.stop_here()
        raise ValueError

    job = client.enqueue(talk.bind())
    reader = client.follow(job, words)
    with towline.Worker(client, tasks):
        assert list(islice(reader, 2)) == [Chunk("kept", 1), Chunk("tentative", 2)]
        if ending != "die":
            getattr(client, ending)(job)
        gate.open()
        assert list(reader) == [Chunk(None, 3, rewind_to=1)]
    assert (values(client, job), values(client, job, after=3)) == (["kept"], [])


def test_a_retried_job_goes_on_past_the_positions_that_were_withdrawn(client, tasks):
    runs = []

    @tasks.task(retry=ONCE)
    def talk(ctx: Context):
        runs.append(ctx.emit(words, f"run {len(runs)}"))
        if len(runs) == 1:
            wait_to_be_read(ctx, "run 0")
            raise ValueError

    job = client.enqueue(talk.bind())
    with towline.Worker(client, tasks):
        assert values(client, job) in ([], ["run 0", None])
        client.retry(job)
        assert list(client.follow(job, words)) == [Chunk("run 1", 3)]
    assert list(client.follow(job, words, after=1)) == [Chunk(None, 2, rewind_to=0), Chunk("run 1", 3)]


def test_a_job_that_is_retried_after_it_completed_adds_all_that_it_says(url, tasks):
    @tasks.task
    def say(ctx: Context, text: str):
        for word in text.split():
            ctx.once("think", int)
            ctx.emit(words, word)

    with sandbox(url, tasks, replay=True) as box:
        job = box.client.enqueue(say.bind("a b"))
        box.drain()
        box.client.retry(job, states="completed", args={"text": "x y z"})
        box.drain()
        assert values(box.client, job) == ["a", "b", "x", "y", "z"]


def test_each_step_counts_afresh_and_a_fallback_starts_clean(url, tasks):
    @tasks.task(retry=ONCE)
    def count(ctx: Context, left: int):
        ctx.emit(words, f"{left}")
        if left == 1:
            raise ValueError
        return count.bind(left - 1).otherwise(last.bind())

    @tasks.task
    def last(ctx: Context):
        ctx.begin()
        ctx.emit(words, "lift-off")

    with sandbox(url, tasks) as box:
        job = box.client.enqueue(count.bind(3))
        box.drain(raise_errors=False)
        assert values(box.client, job) == ["3", "2", "lift-off"]


def test_a_replay_says_nothing_twice(url, tasks):
    def inside(ctx: Context, number: int) -> None:
        if number % 2:
            ctx.begin()
        ctx.emit(words, f"in {number}")

    @tasks.task
    def talk(ctx: Context):
        try:
            for number in range(3):
                ctx.emit(words, f"out {number}")
                ctx.once(f"inside {number}", inside, ctx, number)
                ctx.sleep(60)
        finally:
            ctx.emit(words, "finally")

    with sandbox(url, tasks, replay=True) as box:
        job = box.client.enqueue(talk.bind())
        for _ in range(4):
            box.drain()
            box.advance(60)
        assert values(box.client, job) == ["out 0", "in 0", "out 1", "in 1", "out 2", "in 2", "finally"]


async def test_a_checkpoint_keeps_nothing_of_another_that_is_in_progress(url, tasks):
    @tasks.task(retry=ONCE)
    async def talk(ctx: towline.AsyncContext):
        async def quick() -> None:
            ctx.emit(other, "quick")

        async def slow() -> None:
            ctx.emit(words, "slow")
            await saving
            raise ValueError

        ctx.emit(words, "outside")
        failing = asyncio.ensure_future(ctx.once("slow", slow))
        saving = asyncio.ensure_future(ctx.once("quick", quick))
        try:
            await failing
        finally:
            ctx.emit(words, "this must not hide the error")

    with sandbox(url, tasks) as box:
        job = await box.async_client.enqueue(talk.bind())
        await box.adrain(raise_errors=False)
        assert (values(box.client, job), values(box.client, job, other)) == (["outside"], ["quick"])
        assert box.client.get(job).error.type == "ValueError"


@one_store
@pytest.mark.parametrize("inside", [True, False])
def test_two_emitters_on_one_topic_are_refused(url, tasks, inside):
    @tasks.task(retry=ONCE)
    async def talk(ctx: towline.AsyncContext, together: bool):
        async def say() -> None:
            for _ in range(2):
                ctx.emit(words, "word")
                await asyncio.sleep(0.001)

        parts = (ctx.once(name, say) if inside else asyncio.ensure_future(say()) for name in "ab")
        ctx.emit(words, "first")
        await asyncio.gather(*parts) if together else [await part for part in parts]
        ctx.emit(words, "last")

    with sandbox(url, tasks) as box:
        in_turn, together = box.client.enqueue_many([talk.bind(False), talk.bind(True)])
        box.drain(raise_errors=False)
        assert len(values(box.client, in_turn)) == 6
        assert "emit on the topic 'words' at once" in box.client.get(together).error.message


@one_store
def test_a_thread_must_know_which_call_it_emits_for(url, tasks):
    def fan_out(ctx: Context, pool) -> None:
        with pytest.raises(towline.InvalidJob, match="copy_context"):
            pool.submit(ctx.emit, words, "whose?").result()
        pool.submit(contextvars.copy_context().run, ctx.emit, words, "inside").result()

    @tasks.task
    def talk(ctx: Context):
        with ThreadPoolExecutor(1) as pool:
            ctx.once("fan out", fan_out, ctx, pool)
            pool.submit(ctx.emit, words, "outside").result()

    with sandbox(url, tasks, replay=True) as box:
        job = box.client.enqueue(talk.bind())
        box.drain()
        assert values(box.client, job) == ["inside", "outside"]


@one_store
@pytest.mark.parametrize(
    ("cap", "message"), [("MOST_VALUES", "may emit 3 values"), ("MOST_BYTES", "in all"), ("MOST_TOPICS", "3 topics")]
)
def test_passing_a_cap_is_an_error(url, tasks, monkeypatch, cap, message):
    monkeypatch.setattr(emissions, cap, 3)

    @tasks.task
    def talk(ctx: Context):
        for number in range(3):
            ctx.emit(f"topic {number}", 1)
        with pytest.raises(towline.InvalidJob, match=message):
            ctx.emit("topic 3", 1)

    with sandbox(url, tasks) as box:
        job = box.client.enqueue(talk.bind())
        box.drain()
        assert (values(box.client, job, "topic 2"), values(box.client, job, "topic 3")) == ([1], [])


@one_store
def test_bad_input_is_refused_and_loses_nothing(url, tasks):
    contexts = []

    @tasks.task
    def talk(ctx: Context):
        contexts.append(ctx)
        for topic, value in (words, None), (words, 3), (words, "x" * 2**21), (3, "x"), ("", "x"), ("raw", object()):
            with pytest.raises(towline.InvalidJob):
                ctx.emit(topic, value)
        ctx.emit(words, "fine")

    with sandbox(url, tasks) as box:
        job = box.client.enqueue(talk.bind())
        box.drain()
        with pytest.raises(towline.InvalidJob, match="after its handler had returned"):
            contexts[0].emit(words, "late")
        assert values(box.client, job) == ["fine"]
        for after in (-1, "1", 1.0, True, 2**70):
            with pytest.raises(towline.InvalidJob, match="a chunk's position"):
                box.client.follow(job, words, after=after)
        with pytest.raises(towline.InvalidJob, match="topic words"):
            values(box.client, job, towline.Topic("words", int))


def test_a_long_stream_is_read_in_pages(url, tasks):
    @tasks.task
    def talk(ctx: Context):
        for number in range(4_000):
            ctx.emit(words, f"{number:1000}")

    with sandbox(url, tasks) as box:
        job = box.client.enqueue(talk.bind())
        box.drain()
        assert list(map(int, values(box.client, job))) == list(range(4_000))


@pytest.mark.parametrize(("topics", "size"), [(100, 10_000), (1, 100_000)])
def test_a_write_is_bounded_in_bytes_whatever_the_topics_and_values(topics, size):
    held, sizes = emissions.Emissions(None, lambda _: None), []
    for number in range(1_000_000 // size):
        held.add(f"topic {number % topics}", "x" * size, None)
    while emitted := held.unwritten(200_000):
        held.written(emitted)
        sizes.append(sum(each.size for each in emitted))
    assert sizes == [200_000] * 5


async def test_one_write_carries_the_values_of_many_jobs(url, async_client, tasks, monkeypatch):
    writes, all_running, read = [], asyncio.Barrier(20), asyncio.Event()
    workers.around_store_call(monkeypatch, url, "put_journal", lambda op, entries: writes.append(entries) or op)

    @tasks.task
    async def talk(ctx: towline.AsyncContext):
        await all_running.wait()
        for _ in range(50):
            ctx.emit(words, "word")
        await read.wait()

    jobs = await async_client.enqueue_many([talk.bind()] * 20)
    async with towline.Worker(async_client, tasks, concurrency=20):
        await anext(async_client.follow(jobs[-1], words, after=49))
        read.set()
        assert [len({entry.job for entry in entries}) for entries in writes] == [20]


def test_a_write_that_is_repeated_or_fails_changes_nothing(url, client, tasks, monkeypatch):
    faults, local = ["lose the reply", "refuse"], threading.local()

    def putting(op, entries):
        local.armed = bool(faults)
        return op

    def committing(op):
        fault = faults.pop(0) if vars(local).pop("armed", False) else None
        if fault != "refuse":
            yield from op
        if fault:
            raise towline.StoreError(fault)

    @tasks.task
    def talk(ctx: Context):
        for word in "abc":
            ctx.emit(words, word)
            wait_to_be_read(ctx, word)

    workers.around_store_call(monkeypatch, url, "put_journal", putting)
    workers.around_store_call(monkeypatch, url, "commit", committing)
    with towline.Worker(client, tasks):
        chunks = list(client.follow(client.enqueue(talk.bind()), words))
    assert (chunks, faults) == ([Chunk("a", 1), Chunk("b", 2), Chunk("c", 3)], [])


@on_sql_servers
def test_a_repeatable_read_transaction_commits_what_was_written_since_it_began(url, client, tasks, store):
    ledger = Ledger(url)

    @contextmanager
    def repeatable():
        with transaction(url) as connection:
            sql(connection, "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
            sql(connection, f"SELECT * FROM {ledger.table}")
            yield connection

    @tasks.task(retry=towline.Retry(delay=0, max_attempts=2))
    def talk(ctx: Context):
        ledger.write(ctx.begin(repeatable), ctx.attempt)
        for word in f"one {ctx.attempt}", f"two {ctx.attempt}":
            ctx.emit(words, word)
            wait_to_be_read(ctx, word)
        assert ctx.attempt == 2
        ctx.emit(words, "three")

    with towline.Worker(client, tasks):
        client.wait(job := client.enqueue(talk.bind()), timeout=30)
    assert (values(client, job), ledger.entries()) == (["one 2", "two 2", "three"], [2])


@one_store
def test_a_reader_waits_out_an_outage(url, client, tasks, monkeypatch):
    gate, failures = Gate(), []

    def failing(op, spans):
        if threading.current_thread().name.startswith("reader") and len(failures) < 3:
            failures.append(1)
            raise towline.StoreError("it is down")
        return op

    @tasks.task
    def talk(ctx: Context):
        ctx.emit(words, "before")
        gate.stop_here()
        ctx.emit(words, "after")

    with towline.Worker(client, tasks), ThreadPoolExecutor(1, "reader") as thread:
        reader = client.follow(client.enqueue(talk.bind()), words)
        assert next(reader).value == "before"
        workers.around_store_call(monkeypatch, url, "journal_pages", failing)
        gate.open()
        assert (thread.submit(list, reader).result(30), len(failures)) == ([Chunk("after", 2)], 3)
