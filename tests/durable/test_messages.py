"""No message is lost or taken twice, in whatever order it meets the parking and the timeout."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import pytest

import towline
from tests.durable.support import function, journal_kinds
from tests.faults.books import ledger_on
from tests.support.steps import Gate, behind, on_sql, on_sql_servers, transaction
from tests.support.waiting import until
from tests.support.workers import around_store_call
from towline import AsyncContext, Context, Topic

note, number = Topic("note", str), Topic("number", int)


@dataclass
class Yes:
    by: str


@dataclass
class No:
    reason: str


class Race:
    """A job that waits a minute for a note, and then runs twice more. Each side has its own thread and connection."""

    def __init__(self, tasks, store, url, monkeypatch):
        self.store, self.url, self.monkeypatch = store, url, monkeypatch
        self.seen, self.unwinding, self.threads = [], None, ThreadPoolExecutor(2)

        @tasks.task
        def waiter(ctx: Context):
            try:
                self.seen.append(ctx.receive(note, timeout=60))
            finally:
                if gate := self.unwinding:
                    self.unwinding = None
                    gate.stop_here()
            ctx.sleep(1000)
            return [self.seen[-1], *iter(lambda: ctx.receive(note, timeout=0, name="rest"), None)]

        self.call = waiter.bind()

    def send(self, value, **options):
        return self.threads.submit(self.box.client.send, self.job, note, value, **options)

    def hold(self, method, when=lambda *args: True, *, after=False):
        """The next transaction to call that method of the store stops there, with its locks."""
        gate, armed = Gate(), [True]

        def around(op, *args):
            stops = armed and when(*args) and armed.pop()
            if stops and not after:
                gate.stop_here()
            result = yield from op
            if stops and after:
                gate.stop_here()
            return result

        around_store_call(self.monkeypatch, self.url, method, around)
        return gate

    def contend(self, start, finished):
        """Start the other side, and return when it has asked for the lock or, on Redis, has got in first."""
        asked = threading.Event()
        around_store_call(self.monkeypatch, self.url, "lock", lambda op, *args: asked.set() or op)
        started = start()
        assert asked.wait(60)
        if self.store == "redis":
            until(lambda: finished(started))
        return started

    def check(self, winner, *rest):
        self.box.drain()
        assert self.seen == [winner]
        self.box.advance(1000)
        self.box.drain()
        assert (self.seen, self.box.client.wait(self.job, timeout=0)) == ([winner] * 2, [winner, *rest])
        assert "message" not in journal_kinds(self.box.client, self.job)


@pytest.fixture
def race(tasks, sandbox, store, url, monkeypatch):
    race = Race(tasks, store, url, monkeypatch)
    with sandbox() as race.box, race.threads:
        race.job = race.box.client.enqueue(race.call)
        yield race


def test_before_the_job_starts(race):
    assert race.send("early").result() and race.send("second").result()
    race.check("early", "second")


def test_after_the_handler_has_looked_and_before_it_has_parked(race):
    gate = race.unwinding = Gate()
    draining = race.threads.submit(race.box.drain)
    gate.reached()
    assert race.send("between").result()
    gate.open()
    draining.result()
    race.check("between")


def test_while_parking_holds_the_job(race):
    gate = race.hold("update", lambda columns, rows: rows[0].state == "scheduled")
    draining = race.threads.submit(race.box.drain)
    gate.reached()
    sending = race.contend(lambda: race.send("second to the lock"), lambda sending: sending.done())
    gate.open()
    assert sending.result() and draining.result() is None
    race.check("second to the lock")


def test_while_the_sender_holds_the_job(race):
    handler = race.unwinding = Gate()
    draining = race.threads.submit(race.box.drain)
    handler.reached()
    sender = race.hold("update")
    sending = race.send("first to the lock")
    sender.reached()
    race.contend(handler.open, lambda _: draining.done())
    sender.open()
    assert sending.result() and draining.result() is None
    race.check("first to the lock")


def test_after_it_has_parked(race):
    race.box.drain()
    assert race.box.client.send(race.job, number, 7) and race.box.client.get(race.job).state == "scheduled"
    assert race.send("late").result() and race.box.client.get(race.job).state == "pending"
    race.box.drain()
    assert [each.value for each in function(race.box.client, race.job).messages] == [7]
    assert race.seen == ["late"]


@pytest.mark.parametrize("keys", [("same", "same"), ("one", "another")])
def test_twice_at_once(race, keys):
    race.box.drain()
    gate = race.hold("update")
    first = race.send("first", key=keys[0])
    gate.reached()
    second = race.contend(lambda: race.send("second", key=keys[1]), lambda sending: sending.done())
    gate.open()
    order = [("first", first), ("second", second)][:: -1 if race.store == "redis" else 1]
    assert [sending.result() for _, sending in order] == [True, keys[0] != keys[1]]
    race.check(*[value for value, sending in order if sending.result()])
    assert not race.send("again", key=keys[0]).result()
    with pytest.raises(towline.JobFinished):
        race.send("new", key="new").result()


def second_look():
    """The first look at the inbox comes with the read of the checkpoints, and decides nothing if it finds it empty."""
    looks = iter([False, True])
    return lambda spans: next(looks)


def test_at_the_timeout_just_before_the_handler_looks(race):
    race.box.drain()
    race.box.advance(60)
    gate = race.hold("journal_pages", when=second_look())
    draining = race.threads.submit(race.box.drain)
    gate.reached()
    assert race.send("in time").result()
    gate.open()
    draining.result()
    race.check("in time")


def test_at_the_timeout_just_after_the_handler_has_looked(race):
    race.box.drain()
    race.box.advance(60)
    gate = race.hold("journal_pages", when=second_look(), after=True)
    draining = race.threads.submit(race.box.drain)
    gate.reached()
    assert race.send("too late").result()
    gate.open()
    draining.result()
    race.check(None, "too late")


def test_a_crash_after_taking_a_message_takes_no_other(race):
    race.send("first").result(), race.send("second").result()
    race.box.crash(race.job)
    race.box.drain()
    assert race.seen == ["first", "first"]
    race.seen.pop()
    race.check("first", "second")


def test_a_job_that_is_woken_early_parks_until_the_same_time(race):
    race.box.drain()
    timeout = race.box.client.get(race.job).run_at
    race.box.advance(30)
    assert race.box.client.retry(race.job, states="scheduled") == 1
    race.box.drain()
    assert (race.box.client.get(race.job).run_at, race.seen) == (timeout, [])
    race.box.advance(30)
    race.check(None)


def test_a_message_is_kept_across_steps_and_one_that_does_not_decode_is_set_aside(tasks, sandbox):
    answer = Topic("answer", Yes | No)

    @tasks.task
    async def second(ctx: AsyncContext):
        return repr(await ctx.receive(answer))

    @tasks.task
    def first():
        return second.bind()

    with sandbox() as box:
        job = box.client.enqueue(first.bind())
        box.client.send(job, "answer", {"maybe": "é😀"})
        box.drain()
        [aside] = function(box.client, job).set_aside
        assert (aside.topic, aside.value) == ("answer", {"maybe": "é😀"}) and "does not fit" in aside.problem
        assert asyncio.run(box.async_client.send(job, answer, No("é😀")))
        box.drain()
        assert box.client.wait(job, timeout=0) == "No(reason='é😀')"
        with pytest.raises(towline.JobNotFound):
            box.client.send(999, answer, Yes("me"))


@pytest.fixture
def reader(tasks):
    @tasks.task
    def reader(ctx: Context):
        return ctx.receive(note)

    return reader


def test_a_message_wakes_a_worker_that_never_polls(tasks, client, reader):
    job = client.enqueue(reader.bind())
    with towline.Worker(client, tasks, poll_interval=3600):
        until(lambda: client.get(job).state == "scheduled")
        client.send(job, note, "hello")
        assert client.wait(job, timeout=30) == "hello"


@on_sql
@pytest.mark.parametrize("commit", [False, True])
def test_a_message_commits_with_the_senders_transaction(tasks, client, url, reader, commit):
    job = client.enqueue(reader.bind())
    towline.Worker(client, tasks).run(burst=True)
    with transaction(url) as tx:
        assert [client.send(job, note, "hello", key="k", tx=tx) for _ in range(2)] == [True, False]
        with behind(url, tx, lambda: client.send(job, note, "again", key="k")) as again:
            tx.commit() if commit else tx.rollback()
            assert again.result() is not commit
    towline.Worker(client, tasks).run(burst=True)
    assert client.wait(job, timeout=0) == ("hello" if commit else "again")


@on_sql_servers
def test_a_sender_whose_transaction_is_older_than_a_message_does_not_replace_it(client, url):
    job = client.enqueue(towline.call("reader"))
    with transaction(url) as tx:
        client.get(job, tx=tx)  # on MySQL, this fixes its snapshot
        assert client.send(job, note, "first", key="k")
        assert [client.send(job, note, "second", key=key, tx=tx) for key in "kl"] == [False, True]
        tx.commit()
    assert [each.value for each in function(client, job).messages] == ["first", "second"]


@pytest.mark.stores("redis")
def test_a_redis_pipeline_cannot_send(client, url):
    job, ledger = client.enqueue(towline.call("reader")), ledger_on(url)
    with ledger.transaction() as (tx, _), pytest.raises(towline.TransactionError):
        client.send(job, note, "hello", tx=tx)
    ledger.close()
