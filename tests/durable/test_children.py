"""`ctx.run` and `ctx.gather`."""

from itertools import count

import pytest

import towline
from tests.durable.support import function, journal_kinds, outcome
from towline import Context, JobFailed
from towline._ops.durable import child_results
from towline._worker.durable import children
from towline._worker.durable.state import Durable

pytestmark = pytest.mark.filterwarnings("ignore::towline.LossyValueWarning")  # the parents return whatever they saw


@pytest.fixture
def broken():
    """The numbers that `double` dies of."""
    return set()


@pytest.fixture
def double(tasks, broken):
    @tasks.task(name="double")
    async def double(n: int) -> tuple[int, int]:
        if n in broken:
            raise towline.Fatal(f"not {n}")
        return n, n

    return double


def test_outputs_come_in_order_across_pages(tasks, sandbox, double, monkeypatch):
    monkeypatch.setattr(child_results, "PAGE", 4)
    monkeypatch.setattr(children, "_PAGE_CHARACTERS", 60)

    @tasks.task
    def parent(ctx: Context):
        assert ctx.gather([]) == ctx.gather([], name="none") == []
        calls = [double.bind(n).using(priority=n, key=f"{n % 10}") for n in range(11)]
        assert ctx.gather(calls) == [(n % 10, n % 10) for n in range(11)]
        return [job.id for job in ctx.blockers()], ctx.outputs(double)

    with sandbox(replay=True) as box:
        job = box.client.enqueue(parent.bind().after(double.bind(99)), meta={"tenant": "acme"})
        box.drain()
        blocker, *made = box.enqueued(double)
        assert box.client.wait(job, timeout=0) == [[blocker.id], [[99, 99]]]
        assert [each.meta for each in made] == [{"tenant": "acme"}] * 10


def test_a_key_makes_a_job_that_exists_the_child(tasks, sandbox, double):
    @tasks.task
    def parent(ctx: Context):
        return ctx.gather(double.bind(0).using(key=key, key_until=3600) for key in ("done", "later"))

    with sandbox() as box:
        box.client.enqueue(double.bind(1), key="done", key_until=3600)
        later = box.client.enqueue(double.bind(2), key="later", key_until=3600, delay=60)
        box.drain()
        job = outcome(box, parent.bind())
        assert (job.state, function(box.client, job).waiting_for.children) == ("blocked", 1)
        box.client.cancel(job, cascade=True)
        assert box.client.get(later).state == "scheduled"  # it was not enqueued by this parent
        box.client.retry(job, states="cancelled")
        box.drain()
        box.advance(60)
        box.drain()
        assert box.client.wait(job, timeout=0) == [[1, 1], [2, 2]]


def test_a_failure_that_was_caught_never_changes(tasks, sandbox, double, broken):
    seen = []

    @tasks.task
    def parent(ctx: Context):
        try:
            ctx.run(double.bind(1))
        except JobFailed as failed:
            seen.append((str(failed), failed.job))
        both = ctx.gather([double.bind(1), double.bind(2)], return_exceptions=True)
        ctx.sleep(60)
        return [each.job.state if isinstance(each, JobFailed) else each for each in both]

    broken.add(1)
    with sandbox() as box:
        job = outcome(box, parent.bind())
        broken.clear()
        assert box.client.retry(box.enqueued(double)) == 2
        box.advance(60)
        box.drain()
        assert box.client.wait(job, timeout=0) == ["dead", [2, 2]]
    assert seen == [seen[0]] * 3 and "(double) is dead: Fatal: not 1" in seen[0][0]


@pytest.mark.parametrize("child_first", [False, True])
def test_a_failure_that_leaves_the_handler_is_fatal_and_a_retry_waits_on_that_child_again(
    tasks, sandbox, double, broken, child_first
):
    charges = []

    @tasks.task
    def parent(ctx: Context):
        ctx.once("charge", charges.append, 1)
        [caught] = ctx.gather([double.bind(0)], return_exceptions=True, name="optional")
        return [caught.job.state, *ctx.gather(double.bind(n) for n in (1, 2, 3))]

    broken.update({0, 1, 3})
    with sandbox() as box:
        job = outcome(box, parent.bind())
        assert (job.state, job.attempt, job.error.type) == ("dead", 1, "JobFailed") and "not 1" in job.error.message
        box.client.retry(job)
        box.drain(raise_errors=False)
        assert box.client.get(job).state == "dead"  # its children still are

        broken.clear()
        box.client.retry(box.enqueued(double), spread=0 if child_first else 600)
        if child_first:
            box.drain()
        box.client.retry(job)
        box.drain()
        assert box.client.get(job).state == ("completed" if child_first else "blocked")
        box.advance(600)
        box.drain()
        assert box.client.wait(job, timeout=0) == ["dead", [1, 1], [2, 2], [3, 3]]
        assert (charges, len(box.enqueued(double))) == ([1], 4)


def test_a_failure_while_results_are_saved_again_mixes_none_up(tasks, sandbox, double, broken, monkeypatch):
    monkeypatch.setattr(children, "_PAGE_CHARACTERS", 60)  # a failure fills a page, and so do three outputs
    save, saves = Durable.save, count()

    def fail_the_second(*args):
        if next(saves) == 1:
            raise ConnectionError
        return save(*args)

    @tasks.task(retry=towline.Retry(delay=0))
    def parent(ctx: Context):
        outputs = ctx.gather(double.bind(n) for n in range(8))
        ctx.sleep(60)
        return [n for n, _ in outputs]

    broken.add(0)
    with sandbox() as box:
        job = outcome(box, parent.bind())
        broken.clear()
        box.client.retry(box.enqueued(double))
        box.drain()
        monkeypatch.setattr(Durable, "save", fail_the_second)
        box.client.retry(job)
        box.drain(raise_errors=False)
        stored = journal_kinds(box.client, job)
        box.advance(60)
        box.drain()
        assert box.client.wait(job, timeout=0) == list(range(8))
        assert stored == {"checkpoint": 5}  # two waits and three pages: the old pages are gone


def test_a_childs_output_is_that_of_its_last_step(tasks, local, double, broken):
    @tasks.task
    def chain() -> towline.Call[tuple[int, int]]:
        return double.bind(5)

    @tasks.task
    def excuse() -> str:
        return "sorry"

    @tasks.task
    def parent(ctx: Context):
        return repr([ctx.run(chain.bind()), ctx.run(double.bind(1).otherwise(excuse.bind()))])

    broken.add(1)
    with local() as box:
        assert outcome(box, parent.bind()).output == "[(5, 5), 'sorry']"


def test_a_parent_shows_its_own_progress(tasks, client, double):
    @tasks.task
    def parent(ctx: Context):
        ctx.progress(1, 3, "quoting")
        ctx.run(double.bind(1).using(delay=3600))

    job = client.enqueue(parent.bind())
    towline.Worker(client, tasks).run(burst=True)
    assert (client.get(job).state, client.get(job).progress) == ("blocked", towline.Progress(1, 3, "quoting"))
    assert list(client.blockers(job)) == []
