"""What everything else in the queue means for a parked job and its children."""

import asyncio
import math
import re
from contextlib import suppress
from types import SimpleNamespace

import pytest

import towline
from tests.durable.support import function, journal_kinds, outcome
from tests.support.steps import states
from towline import AsyncContext, Context, JobFailed, Limit, Topic
from towline._ops import explain

note = Topic("note", str)
WEEK = 7 * 86_400


@pytest.fixture
def family(tasks, sandbox):
    """A parent with a checkpoint and an unread message, parked for a child that is due in a minute."""
    charges = []

    @tasks.task
    def child():
        return "own"

    @tasks.task
    def parent(ctx: Context):
        ctx.once("charge", charges.append, 1)
        try:
            return ctx.run(child.bind().using(delay=60, expires=60))
        except JobFailed as failed:
            return f"{failed.job.state}: {failed.job.error and failed.job.error.type}"

    with sandbox() as box:
        job = box.client.enqueue(parent.bind(), expires=10)
        box.client.send(job, note, "unread", key="k")
        box.drain()
        [kid] = box.enqueued(child)
        assert states(box.client, job, kid) == ["blocked", "scheduled"]

        def after(seconds):
            box.advance(seconds)
            box.drain()
            return box.client.get(job)

        yield SimpleNamespace(box=box, client=box.client, job=job, child=kid, after=after, charges=charges, task=child)

        # However the test has left them, retention then leaves nothing behind.
        for _ in range(3):
            box.advance(WEEK + 1)
            box.drain()
        assert box.enqueued() == [] and box.client._read(lambda db: db.with_journals(0, 10)) == []
        assert box.client._read(lambda db: db.dependants([kid.id])) == []
        assert box.client._read(lambda db: db.with_blocker_results(0, 10)) == []


def test_a_parked_job_does_not_expire(family):
    assert family.after(30).state == "blocked"
    assert family.after(30).output == "own"
    assert "checkpoint" not in journal_kinds(family.client, family.job)


@pytest.mark.parametrize("cascade", [False, True])
def test_the_parent_is_cancelled(family, cascade):
    assert family.client.cancel(family.job, cascade=cascade) == 1 + cascade
    family.after(60)
    assert states(family.client, family.job, family.child) == ["cancelled", "cancelled" if cascade else "completed"]
    assert journal_kinds(family.client, family.job)["checkpoint"] == 2
    with pytest.raises(towline.JobFinished):
        family.client.send(family.job, note, "late")


@pytest.mark.parametrize("meanwhile", ["waits", "completes", "is deleted"])
def test_the_parent_is_cancelled_and_retried(family, meanwhile):
    family.client.cancel(family.job)
    if meanwhile == "completes":
        family.after(60)
    elif meanwhile == "is deleted":
        family.client.delete(family.child)
    for _ in range(2):
        family.client.cancel(family.job)
        family.client.retry(family.job, states="cancelled")
        assert family.after(0).state == ("blocked" if meanwhile == "waits" else "completed")
    assert family.after(60).output == ("cancelled: JobNotFound" if meanwhile == "is deleted" else "own")
    assert family.charges == [1] and len(family.box.enqueued(family.task)) == (meanwhile != "is deleted")


@pytest.mark.parametrize("cascade", [False, True])
def test_the_parent_is_deleted(family, cascade):
    assert family.client.delete(family.job, cascade=cascade) == 1 + cascade
    assert journal_kinds(family.client, family.job) == {}
    family.box.advance(60)
    family.box.drain()
    assert [job.state for job in family.box.enqueued()] == ([] if cascade else ["completed"])


@pytest.mark.parametrize("continued", [False, True])
def test_the_parent_is_completed_from_outside(family, continued):
    result = family.task.bind() if continued else "outside"
    family.client.complete(family.job, result, expect=family.client.get(family.job).task)
    assert "checkpoint" not in journal_kinds(family.client, family.job)
    assert family.after(60).output == ("own" if continued else "outside")
    assert states(family.client, family.child) == ["completed"]


def test_a_parent_that_is_completed_from_outside_and_retried_waits_only_for_its_new_child(family):
    family.after(30)
    family.client.complete(family.job, "outside")
    family.client.retry(family.job, states="completed")
    assert (family.after(0).state, family.charges) == ("blocked", [1, 1])
    [new] = [job for job in family.box.enqueued(family.task) if job.id != family.child.id]
    assert family.client._read(explain.why, family.job.id).endswith(f"1 child job: {new.id} (child, scheduled).")
    assert family.after(30).state == "blocked"
    assert states(family.client, family.child, new) == ["completed", "scheduled"]
    assert family.after(30).output == "own"


def test_a_parent_that_starts_afresh_may_meet_its_old_children_by_their_keys(tasks, sandbox):
    @tasks.task
    def child(n: int):
        return n

    @tasks.task
    def parent(ctx: Context):
        return ctx.gather(child.bind(n).using(key=str(n), delay=60 * n) for n in (1, 2))

    with sandbox() as box:
        job = outcome(box, parent.bind())
        box.client.complete(job, [])
        box.client.retry(job, states="completed")
        for seconds, state in (0, "blocked"), (60, "blocked"), (60, "completed"):
            box.advance(seconds)
            box.drain()
            assert states(box.client, job) == [state]
        assert (box.client.get(job).output, len(box.enqueued(child))) == ([1, 2], 2)


def test_a_parent_that_is_retried_after_it_completed_starts_afresh(family):
    family.after(60)
    family.client.retry(family.job, states="completed")
    assert (family.after(0).state, family.charges) == ("blocked", [1, 1])
    assert family.after(60).output == "own"


def test_the_child_is_cancelled(family):
    family.client.cancel(family.child)
    assert family.after(0).output == "cancelled: None"


def test_the_child_cannot_be_deleted_under_its_parent(family):
    with pytest.raises(towline.JobInUse):
        family.client.delete(family.child)
    assert family.after(60).output == "own"


def test_the_child_is_completed_from_outside(family):
    family.client.complete(family.child, "outside")
    assert family.after(0).output == "outside"


def test_the_child_is_cancelled_and_retried_before_its_parent_looks(family):
    family.client.pause("default")
    family.client.cancel(family.child)
    family.client.retry(family.child, states="cancelled")
    family.client.resume("default")
    assert family.after(0).output == "own"


def test_the_child_expires(family):
    assert family.after(121).output == "cancelled: Expired"


def test_retention_keeps_a_child_until_its_parent_has_read_it(tasks, sandbox):
    @tasks.task(keep=1)
    def child(n: int):
        return n

    @tasks.task
    def parent(ctx: Context):
        return ctx.gather([child.bind(1), child.bind(2).using(delay=WEEK)])

    with sandbox() as box:
        job = outcome(box, parent.bind())
        for _ in range(2):
            box.advance(WEEK / 2)
            box.drain()
        assert box.client.wait(job, timeout=0) == [1, 2]


@pytest.mark.parametrize("ending", ["continues", "falls back", "dies"])
def test_checkpoints_last_as_long_as_their_step(tasks, sandbox, ending):
    counted = []

    @tasks.task
    def count(ctx: Context, last: bool):
        ctx.once("count", counted.append, ctx.step)
        ctx.sleep(1)
        if last:
            return ctx.error and ctx.error.message
        if ending == "continues":
            return count.bind(True)
        raise towline.Fatal("no")

    with sandbox() as box:
        job = outcome(
            box, count.bind(False).otherwise(count.bind(True)) if ending == "falls back" else count.bind(False)
        )
        for _ in range(2):
            box.advance(1)
            box.drain(raise_errors=False)
        assert counted == ([1] if ending == "dies" else [1, 2])
        assert journal_kinds(box.client, job) == ({"checkpoint": 2} if ending == "dies" else {})
        assert box.client.get(job).output == ("no" if ending == "falls back" else None)


@pytest.mark.parametrize("wait", ["sleep", "receive", "run"])
@pytest.mark.parametrize("ordered", [False, True])
def test_parking_frees_a_limits_slot_but_keeps_the_place_in_an_ordered_line(tasks, sandbox, wait, ordered):
    finished = []

    @tasks.task
    def child():
        pass

    @tasks.task(limit=Limit(1, ordered=ordered))
    def turn(ctx: Context, n: int):
        if n == 1 and wait == "sleep":
            ctx.sleep(60)
        elif n == 1:
            ctx.receive(note) if wait == "receive" else ctx.run(child.bind().using(delay=60))
        finished.append(n)

    with sandbox() as box:
        first, _ = box.client.enqueue_many([turn.bind(1), turn.bind(2)])
        box.drain()
        box.client.send(first, note, "go")
        box.advance(0 if wait == "receive" else 60)
        box.drain()
    assert finished == ([1, 2] if ordered else [2, 1])


def test_each_wake_is_a_start_under_a_rate_and_uses_no_attempt(tasks, local):
    starts = []

    @tasks.task(rate=towline.Rate(1, 100), at_most_once=True)
    def twice(ctx: Context):
        starts.append((ctx.attempt, (ctx.now() - begun).total_seconds()))
        ctx.sleep(50)

    with local() as box:
        begun = box.now
        job = outcome(box, twice.bind())
        for _ in range(2):
            box.advance(50)
            box.drain()
        assert (box.client.get(job).state, starts) == ("completed", [(1, 0), (1, 100)])


def test_a_handler_that_swallows_parking_commits_nothing_more(tasks, local):
    reached = []

    @tasks.task
    def stubborn(ctx: Context):
        try:
            with suppress(Exception):
                ctx.sleep(math.inf)
            reached.append("except Exception caught it")
        except BaseException:
            for act in (
                ctx.begin,
                ctx.prepare().__enter__,
                lambda: ctx.once("more", int),
                lambda: ctx.client.enqueue(stubborn.bind()),
            ):
                with suppress(BaseException):
                    reached.append(act())
        return "done"

    with local() as box:
        job = outcome(box, stubborn.bind())
        assert (job.state, job.run_at, job.error, reached, len(box.enqueued())) == ("scheduled", None, None, [], 1)
        assert not any(event.error for event in box.client.history(job))
        assert function(box.client, job).checkpoint_count == 1


class Hopeless(Exception):
    pass


@pytest.mark.parametrize("grouped", [False, True])
@pytest.mark.parametrize(
    ("error", "state"),
    [
        (None, "scheduled"),
        (towline.Fatal("no"), "dead"),
        (Hopeless(), "dead"),
        (towline.Cancel(), "cancelled"),
        (towline.Reschedule(60), "scheduled"),
        (ValueError(), "retrying"),
    ],
    ids=lambda each: type(each).__name__,
)
def test_parking_and_signals_mean_the_same_in_a_group(tasks, sandbox, error, state, grouped):
    """Each is raised inside a checkpoint, alone or in a group beside a wait that is about to park."""

    def fail():
        raise error

    @tasks.task(retry=towline.Retry(give_up_on=(Hopeless,)))
    async def branches(ctx: AsyncContext):
        if not grouped:
            return await (ctx.once("fail", fail) if error else ctx.sleep(60))
        async with asyncio.TaskGroup() as outer, asyncio.TaskGroup() as inner:
            inner.create_task(ctx.sleep(60))
            if error:
                outer.create_task(ctx.once("fail", fail))

    with sandbox() as box:
        job = outcome(box, branches.bind())
        assert job.state == state
        if state == "scheduled":
            assert ((job.run_at - box.now).total_seconds(), job.error) == (60, None)
            assert not any(event.error for event in box.client.history(job))
            assert bool(function(box.client, job).waiting_for) == (error is None)


@pytest.mark.parametrize(("error", "state"), [(towline.Cancel(), "cancelled"), (ValueError(), "retrying")], ids=repr)
def test_an_error_beside_parking_outranks_it(tasks, local, error, state):
    @tasks.task
    def both(ctx: Context):
        try:
            ctx.sleep(60)
        except BaseException as parked:
            raise BaseExceptionGroup("both", [parked, error]) from None

    with local() as box:
        assert outcome(box, both.bind()).state == state


def test_a_childs_failure_is_fatal_in_a_group_too(tasks, sandbox):
    @tasks.task
    def child():
        raise towline.Fatal("no")

    @tasks.task
    async def parent(ctx: AsyncContext):
        async with asyncio.TaskGroup() as group:
            group.create_task(ctx.run(child.bind()))

    with sandbox() as box:
        job = outcome(box, parent.bind())
        assert (job.state, [each.state for each in function(box.client, job).checkpoints]) == ("dead", ["failed"])


def test_a_failure_is_not_shown_once_the_function_has_got_past_it(tasks, sandbox):
    faults, shown = [ValueError("early")], []

    def call():
        if faults:
            raise faults.pop()

    @tasks.task(retry=towline.Retry(delay=1))
    def agent(ctx: Context):
        shown.append(ctx.client.get(ctx.job_id).error)
        ctx.once("first", call)
        shown.append(ctx.client.get(ctx.job_id).error)
        ctx.receive(note)
        ctx.once("second", call)

    with sandbox() as box:
        job = box.client.enqueue(agent.bind())
        box.drain(raise_errors=False)
        assert re.findall(r", in (\w+)", box.client.get(job).error.traceback) == ["agent", "once", "call"]
        box.advance(1)
        box.drain()
        assert [each and each.message for each in shown] == [None, "early", None]
        assert (box.client.get(job).error, box.client.report(job).error) == (None, None)
        assert [each.error.message for each in box.client.history(job) if each.error] == ["early"]

        faults.append(ValueError("late"))
        box.client.send(job, note, "go")
        box.drain(raise_errors=False)
        assert box.client.get(job).error.message == "late"
        box.client.retry(job)
        assert box.client.get(job).error.message == "late"
