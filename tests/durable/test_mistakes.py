"""Each mistake kills the job at once, with an error that names its cure."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import datetime
from typing import Any, Literal

import pytest

import towline
from tests.durable.support import outcome
from towline import AsyncContext, Context, Topic
from towline._ops.durable import messages
from towline._worker.durable import children, state

note = Topic("note", str)
child = towline.call("child")


def in_two_threads(ctx):
    ctx.once("same", int)
    with ThreadPoolExecutor(1) as thread:
        thread.submit(ctx.once, "same", int).result()


def in_prepare(ctx):
    with ctx.prepare():
        ctx.sleep(1)


def caught(ctx):
    with suppress(Exception):
        ctx.once("outer", ctx.sleep, 1)


def wrongly_typed() -> int:
    return "seven"


PLAIN = {
    in_two_threads: "came up in two threads.*give each its own name",
    in_prepare: r"inside ctx.prepare\(\).*leave that block first",
    caught: "inside the function of a ctx.once",
    (lambda ctx: ctx.once("outer", ctx.once, "inner", int)): "once 'inner' is inside the function of a ctx.once",
    (lambda ctx: [ctx.begin(), ctx.once("late", int)]): r"after ctx.begin\(\).*begin after the last one",
    (lambda ctx: ctx.once("pay", str, ctx.idempotency_key)): "read ctx.idempotency_key inside the function",
    (lambda ctx: ctx.once("pay", dict, headers={"key": ctx.idempotency_key})): "step's own idempotency key",
    (lambda ctx: ctx.once("called", int("7"))): r"write ctx.once\(name, fn, x\)",
    (lambda ctx: ctx.once(int, "7")): "needs a name",
    (lambda ctx: ctx.once("async", asyncio.sleep, 0)): "make its task `async def`",
    (lambda ctx: ctx.once("object", object)): "no JSON form",
    (lambda ctx: ctx.once("huge", str.ljust, "", 2**21)): "more than max_payload",
    (lambda ctx: ctx.once("typed", wrongly_typed)): "does not fit its type, int.*stays saved",
    (lambda ctx: ctx.sleep(-1)): "zero or more seconds",
    (lambda ctx: ctx.sleep(datetime(2040, 1, 1))): "has no time zone",
    (lambda ctx: ctx.receive("note")): "needs a towline.Topic",
    (lambda ctx: ctx.receive(note, timeout="long")): "timeout must be a number",
    (lambda ctx: ctx.run(int)): "a child must be a call",
    (lambda ctx: ctx.gather(child)): "use ctx.run",
    (lambda ctx: ctx.run(child.after(ctx.job_id))): "would wait on itself",
    (lambda ctx: ctx.run(child.after(999))): "there is no job 999",
}


async def in_two_tasks(ctx):
    async def branch():
        await ctx.once("same", int)

    await asyncio.gather(branch(), branch())


async def two_waits(ctx):
    await asyncio.gather(ctx.sleep(60), ctx.receive(note), return_exceptions=True)


async def two_children(ctx):
    async with asyncio.TaskGroup() as group:
        group.create_task(ctx.run(child))
        group.create_task(ctx.run(child))


AWAITED = {
    in_two_tasks: "came up in two tasks",
    two_waits: "wait at once; wait for one after the other",
    two_children: "use ctx.gather for several children",
}


@pytest.mark.parametrize(
    ("act", "cure"), [*PLAIN.items(), *AWAITED.items()], ids=lambda each: getattr(each, "__name__", "")
)
def test_a_mistake_is_fatal_and_names_its_cure(tasks, local, act, cure):
    def plain(ctx: Context):
        act(ctx)

    async def awaited(ctx: AsyncContext):
        await act(ctx)

    task = tasks.task(plain if act in PLAIN else awaited)
    with local() as box:
        job = outcome(box, task.bind())
        assert (job.state, job.attempt, len(box.enqueued())) == ("dead", 1, 1)
    with pytest.raises(Exception, match=cure):
        raise Exception(job.error.traceback or job.error.message)


@pytest.mark.filterwarnings("ignore:coroutine .* was never awaited")
@pytest.mark.parametrize(
    "act",
    [
        lambda ctx: ctx.once("pay", int),
        lambda ctx: ctx.sleep(60),
        lambda ctx: ctx.receive(note),
        lambda ctx: ctx.run(child),
        lambda ctx: ctx.gather([child]),
    ],
)
def test_a_call_that_is_not_awaited_does_not_pass_for_done(tasks, local, act):
    @tasks.task
    async def hasty(ctx: AsyncContext):
        return "approved" if act(ctx) else "rejected"

    with local() as box:
        job = outcome(box, hasty.bind())
    assert job.state == "dead" and "was never awaited" in job.error.message


def test_a_call_may_be_awaited_after_later_ones(tasks, local):
    @tasks.task
    async def patient(ctx: AsyncContext):
        first = ctx.once("first", int, "1")
        return await ctx.once("second", int, "2") + await first

    with local() as box:
        assert outcome(box, patient.bind()).output == 3


def test_a_key_that_is_made_from_the_steps_own_is_allowed(tasks, local):
    @tasks.task
    def pay(ctx: Context):
        ctx.once("pay", str, f"{ctx.idempotency_key}-1")

    with local() as box:
        assert outcome(box, pay.bind()).state == "completed"


@pytest.mark.parametrize("by_name", [False, True])
def test_a_child_cannot_be_in_its_parents_ordered_line(tasks, local, by_name):
    @tasks.task(name="sync", limit=towline.Limit(1, per="account", ordered=True))
    def sync(ctx: Context, account: int, then: int | None = None):
        if then:
            ctx.run(towline.call("sync", {"account": then}) if by_name else sync.bind(then))

    with local() as box:
        assert outcome(box, sync.bind(1, then=2)).state == "completed"
        assert "in its parent's own ordered line" in outcome(box, sync.bind(1, then=1)).error.message


@pytest.mark.parametrize(
    ("module", "cap", "act", "cure"),
    [
        (state, "MOST_CHECKPOINTS", lambda ctx: [ctx.once("n", int) for _ in range(4)], "return a call of the task"),
        (state, "MOST_CHARACTERS", lambda ctx: [ctx.once("n", int) for _ in range(2)], "return references"),
        (children, "MOST_CHILDREN", lambda ctx: ctx.gather([child] * 4), "have each child gather some"),
    ],
)
def test_past_a_cap_the_job_dies(tasks, local, monkeypatch, module, cap, act, cure):
    monkeypatch.setattr(module, cap, 3)

    @tasks.task
    def greedy(ctx: Context):
        act(ctx)

    with local() as box:
        job = outcome(box, greedy.bind())
    assert job.state == "dead" and cure in job.error.message


def test_only_unread_messages_count_towards_their_cap(tasks, sandbox, monkeypatch):
    monkeypatch.setattr(messages, "MOST_UNREAD", 2)

    @tasks.task
    def reader(ctx: Context):
        ctx.receive(note)
        ctx.sleep(60)

    with sandbox() as box:
        job = box.client.enqueue(reader.bind())
        assert [box.client.send(job, note, key, key=key) for key in "aba"] == [True, True, False]
        with pytest.raises(towline.InvalidJob, match=r"2 unread messages.*let it catch up"):
            box.client.send(job, note, "c", key="c")
        box.drain()
        assert box.client.send(job, note, "c", key="c")


@pytest.mark.parametrize("kind", [None, Any, object, int | None, Literal["yes", None]])
def test_a_topic_cannot_admit_none(kind):
    with pytest.raises(towline.ConfigError, match="admits None"):
        Topic("answer", kind)


def test_a_bad_message_is_refused_before_anything_is_stored(local):
    with pytest.raises(towline.ConfigError, match="needs a type"):
        Topic("answer", "str")
    with local() as box:
        job = box.client.enqueue(child)
        for topic, value, key, message in [
            (note, 7, None, "does not fit its type, str"),
            ("note", None, None, "cannot be None"),
            ("note", object(), None, "no JSON form"),
            ("note", "x" * 2**21, None, "max_payload"),
            ("", "x", None, "non-empty"),
            (7, "x", None, "towline.Topic or its name"),
            (note, "x", 7, "key must be a string"),
        ]:
            with pytest.raises(towline.InvalidJob, match=message):
                box.client.send(job, topic, value, key=key)
        assert not box.client._read(lambda db: db.with_journals(0, 1))
