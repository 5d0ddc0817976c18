"""Continuations, fallbacks and the history of steps."""

import gc
import math
import threading
from dataclasses import dataclass

import pytest

import towline
from tests.conformance.watching import tamper
from tests.support.steps import names, on_sql, sandbox
from tests.support.stores import query
from towline import Cancel, Context, Fatal, Retry

tasks = towline.Registry(retry=Retry(max_attempts=2, delay=10))


@dataclass
class Receipt:
    total: int


@tasks.task(queue="shipping", priority=3)
async def ship(total: int) -> Receipt:
    return Receipt(total)


@tasks.task
def charge(total: int) -> Receipt | towline.Call[Receipt]:
    return ship.bind(total) if total else Receipt(0)


@tasks.task
async def count_down(left: int):
    return count_down.bind(left - 1) if left else "zero"


@tasks.task
def explain(ctx: Context):
    return [ctx.step, ctx.attempt, ctx.error.type]


@tasks.task
def misbehave(how: str):
    match how:
        case "raise":
            raise KeyError("no")
        case "fatal":
            raise Fatal("no")
        case "cancel":
            raise Cancel("no")
        case "output":
            return math.nan
        case "missing blocker":
            return ship.bind(1).after(2**40)
        case "keyed":
            return ship.bind(1).using(key="k")


@pytest.fixture
def box(url):
    with sandbox(url, tasks) as box:
        yield box


def test_a_job_keeps_its_id_through_straight_branching_and_looping_chains(box):
    client = box.client
    straight, short, loop = client.enqueue_many([charge.bind(5), charge.bind(0), count_down.bind(3)])
    box.drain()
    assert [client.wait(job) for job in (straight, short, loop)] == [Receipt(5), Receipt(0), "zero"]
    assert [(job.origin, job.task, job.step, job.args) for job in box.enqueued()] == [
        ("charge", "ship", 2, {"total": 5}),
        ("charge", "charge", 1, {"total": 0}),
        ("count_down", "count_down", 4, {"left": 0}),
    ]


def test_a_continuation_inherits_meta_and_nothing_else_and_each_step_has_its_history(url):
    own = towline.Registry(retry=Retry(max_attempts=2, delay=10))

    @own.task
    def first(ctx: Context):
        if ctx.attempt == 1:
            raise KeyError("once")
        return second.bind().using(delay=60, meta={"b": "2"})

    @own.task
    def second(ctx: Context):
        assert (ctx.step, ctx.attempt, ctx.error, ctx.meta) == (2, 1, None, {"a": "1", "b": "2"})
        raise Fatal("no fallback is inherited")

    with sandbox(url, own) as box:
        client = box.client
        ref = client.enqueue(first.bind().otherwise(first.bind()), queue="urgent", priority=9, meta={"a": "1"})
        box.drain(raise_errors=False)
        box.advance(10)
        box.drain()
        job = client.get(ref)
        assert (job.state, job.queue, job.priority, job.attempt, job.error) == ("scheduled", "default", 0, 0, None)
        box.advance(60)
        with pytest.raises(Fatal):
            box.drain()
        assert [(event.name, event.task, event.step, event.attempt) for event in client.history(ref)] == [
            ("job.enqueued", "first", 1, 0),
            ("job.started", "first", 1, 1),
            ("job.failed", "first", 1, 1),
            ("job.started", "first", 1, 2),
            ("job.continued", "first", 1, 2),
            ("job.started", "second", 2, 1),
            ("job.dead", "second", 2, 1),
        ]
        report = client.report(ref)
        assert (report.outcome, report.steps, report.attempts, report.waiting) == ("dead", 2, 3, 70)
        client.retry(ref)
        assert (client.get(ref).task, client.get(ref).step) == ("second", 2)


def test_every_way_to_die_leads_to_the_fallback(box):
    causes = {
        misbehave.bind("raise"): "KeyError",
        misbehave.bind("fatal"): "Fatal",
        misbehave.bind("output"): "InvalidJob",
        misbehave.bind("missing blocker"): "JobNotFound",
        misbehave.bind("keyed"): "InvalidJob",
        towline.call("misbehave", {"unknown": 1}): "InvalidJob",
    }
    jobs = box.client.enqueue_many(call.otherwise(explain.bind()) for call in causes)
    box.drain(raise_errors=False)
    assert box.client.get(jobs[0]).state == "retrying"
    box.advance(10)
    box.drain(raise_errors=False)
    assert [box.client.wait(job, timeout=0) for job in jobs] == [[2, 1, cause] for cause in causes.values()]
    assert names(box.client, jobs[1]) == ["enqueued", "started", "fell_back", "started", "completed"]


def test_fallbacks_follow_each_other_and_success_or_cancelling_skips_them(box):
    fatal = misbehave.bind("fatal")
    twice, cancels, cancelled, fine, stuck = box.client.enqueue_many(
        [
            fatal.otherwise(fatal).otherwise(explain.bind()),
            fatal.otherwise(misbehave.bind("cancel")),
            misbehave.bind("cancel").otherwise(explain.bind()),
            charge.bind(0).otherwise(explain.bind()),
            fatal.otherwise(explain.bind().after(2**40)),
        ]
    )
    box.drain(raise_errors=False)
    assert box.client.wait(twice) == [3, 1, "Fatal"]
    ends = [(job.state, job.step) for job in map(box.client.get, (cancels, cancelled, fine, stuck))]
    assert ends == [("cancelled", 2), ("cancelled", 1), ("completed", 1), ("dead", 1)]
    assert "its fallback cannot run" in box.client.get(stuck).error.message


def test_a_long_loop_keeps_a_bounded_history_and_the_worker_keeps_nothing(box):
    job = box.client.enqueue(count_down.bind(130))
    box.drain()
    history = box.client.history(job)
    assert [event.step for event in history if event.name == "job.continued"] == list(range(31, 131))
    assert (box.client.report(job).steps, box.client.report(job).attempts) == (131, 131)
    assert len(box.enqueued()) == 1
    gc.collect()
    assert (
        sum(type(each).__name__ == "Attempt" and each.claims[0].task == "count_down" for each in gc.get_objects()) < 3
    )


@on_sql
def test_the_millionth_step_costs_what_the_first_did(url, client, monkeypatch):
    from towline._db.pool import Connection

    job = client.enqueue(count_down.bind(1))
    sent, execute = [], Connection.execute

    def counting(connection, statement):
        rows = execute(connection, statement)
        if threading.current_thread() is threading.main_thread():  # wake-ups are sent from another, a little later
            sent.append(len(rows))
        return rows

    def cost():
        sent.clear()
        client.complete(job, count_down.bind(1), expect=count_down)
        return list(sent)

    cost()
    monkeypatch.setattr(Connection, "execute", counting)
    early = cost()
    query(url, f"UPDATE {client._core.backend.address.namespace}_jobs SET step = 1000000, entries = 1000000")
    assert cost() == early != []
    assert client.get(job).step == 1_000_001


@pytest.mark.stores("redis")
def test_the_millionth_step_sends_redis_what_the_first_did(client, proxy):
    job = client.enqueue(count_down.bind(1))
    with towline.Client(proxy.url, notify=False) as distant:

        def cost():
            requests, size = proxy.requests, proxy.bytes_sent + proxy.bytes_received
            distant.complete(job, count_down.bind(1), expect=count_down)
            return proxy.requests - requests, proxy.bytes_sent + proxy.bytes_received - size

        cost()
        early = cost()
        for _ in range(120):  # a full history
            client.complete(job, count_down.bind(1), expect=count_down)
        tamper(client, job, step=1_000_000, entries=1_000_000)
        late = cost()
    assert late[0] == early[0] and 0 < late[1] < early[1] + 100  # its numbers are longer
    assert client.get(job).step == 1_000_001
