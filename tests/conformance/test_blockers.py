"""Jobs that wait on jobs."""

import math
from collections import Counter
from dataclasses import dataclass
from datetime import timedelta

import pytest

import towline
from tests.support.steps import Gate, behind, names, on_sql, on_sql_servers, sandbox, states, transaction
from tests.support.waiting import until
from towline import AsyncContext, Context, Fatal, InvalidJob, JobInUse, JobNotFound, Progress, Worker
from towline._jobs.outcome import Ending, Outcome
from towline._ops import settle
from towline._store.values import Claimant, ClaimRequest

tasks = towline.Registry(keep=60)
ran = []
broken = set()


@dataclass
class Part:
    name: str


@tasks.task
async def part(name: str) -> Part:
    ran.append(name)
    if name in broken:
        raise Fatal(name)
    return Part(name)


@tasks.task
async def detour(name: str) -> towline.Call[Part]:
    return part.bind(name).using(delay=10)


@tasks.task
async def other() -> int:
    return 7


@tasks.task
async def join(ctx: AsyncContext, name: str = "join"):
    ran.append(name)
    if name in broken:
        raise Fatal(name)
    return [each.name for each in await ctx.outputs(part)]


@tasks.task
def survey(ctx: Context):
    typed = [each.name if isinstance(each, Part) else each for each in ctx.outputs(part)]
    return [typed, ctx.outputs("other"), [each.name for each in ctx.outputs(detour)], [j.state for j in ctx.blockers()]]


@tasks.task
async def split(count: int):
    return join.bind().after(*(part.bind(str(n)).using(priority=n % 3) for n in range(count)))


@tasks.task
async def wait_for(job: int):
    return join.bind().after(job)


def manual(name="manual"):
    return part.bind(name).using(delay=math.inf)


@pytest.fixture(autouse=True)
def fresh():
    ran.clear()
    broken.clear()


@pytest.fixture
def box(url):
    with sandbox(url, tasks) as box:
        yield box


def burst(client):
    Worker(client, tasks).run(burst=True)


def test_fan_out_and_in_from_a_step(box):
    job = box.client.enqueue(split.bind(12), meta={"trace": "t"})
    box.drain()
    assert box.client.wait(job) == [str(n) for n in range(12)]
    assert ran.index("join") == 12 == len(ran) - 1
    assert [each.meta for each in box.client.blockers(job)] == [{"trace": "t"}] * 12
    assert names(box.client, job) == ["enqueued", "started", "continued", "unblocked", "started", "completed"]


def test_outputs_are_typed_by_origin_in_the_order_given(box):
    client = box.client
    broken.update({"dead", "saved"})
    early = client.enqueue(part.bind("early"))
    blockers = [
        part.bind("b"),
        other.bind(),
        early.id,
        detour.bind("far"),
        part.bind("dead"),
        part.bind("saved").otherwise(other.bind()),
    ]
    job = client.enqueue(survey.bind().after(*blockers, on_failure="run"))
    assert client.get(job).progress == Progress(0, 6)
    box.drain(raise_errors=False)
    # The blocker that went on to another step has not completed.
    assert (client.get(job).state, client.get(job).progress) == ("blocked", Progress(5, 6))
    box.advance(10)
    box.drain()
    assert client.wait(job) == [["b", "early", 7], [7], ["far"], [*["completed"] * 4, "dead", "completed"]]


def test_blockers_that_are_complete_absent_or_repeated(box):
    client = box.client
    done = client.enqueue(part.bind("done"))
    box.drain()
    later, keyed = client.enqueue(part.bind("later")), part.bind("keyed").using(key="k")
    jobs = client.enqueue_many(
        [
            join.bind("a").after(done),
            join.bind("b").after(),
            join.bind("c").after(later, later.id, client.get(later)).after(later),
            join.bind("d").after(keyed, keyed),
        ]
    )
    assert states(client, *jobs) == ["pending", "pending", "blocked", "blocked"]
    box.drain()
    assert [client.wait(job) for job in jobs] == [["done"], [], ["later"], ["keyed"]]
    assert set(Counter(ran).values()) == {1}


def test_an_unknown_blocker_stores_nothing(client):
    with pytest.raises(JobNotFound):
        client.enqueue_many([other.bind(), join.bind().after(other.bind().after(2**40))])
    assert list(client.jobs()) == []


@pytest.mark.parametrize("failed_first", [False, True], ids=["fails later", "had failed"])
def test_the_three_policies(box, failed_first):
    client = box.client
    broken.add("dead")
    dead, cancelled = client.enqueue_many([part.bind("dead"), manual("cancelled")])

    def fail():
        client.cancel(cancelled)
        box.drain(raise_errors=False)

    if failed_first:
        fail()
    jobs = client.enqueue_many(
        join.bind(f"{policy} {blocker.id}").after(blocker, on_failure=policy)
        for policy in ("wait", "cancel", "run")
        for blocker in (dead, cancelled)
    )
    grandchild = client.enqueue(other.bind().after(jobs[2], on_failure="cancel"))
    fail()
    assert states(client, *jobs) == ["blocked"] * 2 + ["cancelled"] * 2 + ["completed"] * 2
    assert str(dead.id) in client.get(jobs[2]).error.message
    assert states(client, grandchild) == ["cancelled"]

    assert client.retry(jobs[2], states="cancelled") == 1
    assert states(client, jobs[2]) == ["blocked"]
    broken.clear()
    client.retry([dead, cancelled], states=["dead", "cancelled"])
    box.drain()
    assert states(client, *jobs) == ["completed"] * 3 + ["cancelled"] + ["completed"] * 2
    assert {count for name, count in Counter(ran).items() if name != "dead"} == {1}


def test_a_blocker_that_runs_twice_counts_once(box):
    client = box.client
    crashing, again, last = client.enqueue_many([part.bind("crashing"), other.bind(), manual()])
    job = client.enqueue(join.bind().after(crashing, again, last))
    core = client._core

    def claim(token):
        want = ClaimRequest(1, ["part"], None)
        client._do(core.read(None, lambda db: db.complete_and_claim([], want, Claimant(token, 1, "gone"))))

    def report(token, ending, **details):
        client._do(core.write(None, settle.settle, [Outcome(crashing.id, token, ending, **details)]))

    claim(1)
    report(1, Ending.CRASHED, error=towline.JobError("WorkerLost", ""))
    claim(2)
    for token in (1, 2, 2):  # the lost worker's late word, and a reply that had to be asked for again
        report(token, Ending.COMPLETED, output='{"name": "crashing"}')
    box.drain()
    client.retry(again, states="completed")
    box.drain()
    assert client.get(job).progress == Progress(2, 3)
    client.complete(last, Part("last"))
    box.drain()
    assert (client.wait(job), ran) == (["crashing", "last"], ["join"])


def test_the_blockers_of_a_step_completed_from_outside_do_not_touch_the_next(box):
    client = box.client
    met, failing, new = client.enqueue_many([manual(), manual(), manual()])
    job = client.enqueue(join.bind().after(met, failing, on_failure="cancel"))
    client.complete(job, join.bind("next").after(new), expect=join)
    client.complete(met)
    client.cancel(failing)
    box.drain()
    assert (client.get(job).state, [each.id for each in client.blockers(job)]) == ("blocked", [new.id])
    assert client.delete([met, failing]) == 2
    client.complete(new, Part("new"))
    box.drain()
    assert (client.wait(job), ran) == (["new"], ["next"])


def test_a_step_waits_for_both_its_blockers_and_its_time_then_queues_behind_what_is_due(box):
    client = box.client
    first, second = client.enqueue_many([manual(), manual()])
    delayed = client.enqueue(join.bind("delayed").after(first), delay=20)
    overdue = client.enqueue(join.bind("overdue").after(second), delay=5)
    client.complete(first, Part("a"))
    box.advance(10)
    box.drain()
    assert (states(client, delayed, overdue), ran) == (["scheduled", "blocked"], [])
    client.enqueue(part.bind("due"))
    box.advance(1)
    client.complete(second, Part("b"))
    box.drain()
    assert ran == ["due", "overdue"]
    box.advance(9)
    box.drain()
    assert ran == ["due", "overdue", "delayed"]


def test_retention_spares_the_blockers_of_unfinished_and_dead_jobs(box):
    client = box.client
    broken.add("dies")
    last, spare = client.enqueue_many([manual(), part.bind("spare")])
    waits = client.enqueue(join.bind().after(part.bind("a"), last))
    dies = client.enqueue(join.bind("dies").after(part.bind("b")))
    box.drain(raise_errors=False)
    for _ in range(2):
        box.advance(timedelta(days=30))
        box.drain()
    with pytest.raises(JobNotFound):
        client.get(spare)
    broken.clear()
    client.retry(dies)
    client.complete(last, Part("last"))
    box.drain()
    assert (client.wait(waits), client.wait(dies)) == (["a", "last"], ["b"])
    box.advance(timedelta(days=2))
    box.drain()
    assert box.enqueued() == []


def test_cascade_takes_the_blockers_enqueued_with_a_job_and_no_others(client):
    shared, keyed = client.enqueue_many([manual(), manual().using(key="k")])
    tree = join.bind().after(shared, manual().using(key="k"), join.bind().after(manual()))
    job = client.enqueue(tree)
    assert client.cancel(job, cascade=True) == 3
    assert states(client, shared, keyed) == ["scheduled"] * 2
    assert client.delete(job, cascade=True) == 3
    assert client.cancel(client.enqueue(tree)) == 1
    assert client.stats()["blocked"] == 1


def test_delete_refuses_a_job_that_an_outsider_waits_on(client):
    job = client.enqueue(join.bind().after(manual()))
    (child,) = client.blockers(job)
    outsider = client.enqueue(join.bind().after(child))
    client.complete(child)  # its output is still wanted
    for jobs, cascade in [(child, False), ([job, child], False), (job, True)]:
        with pytest.raises(JobInUse):
            client.delete(jobs, cascade=cascade)
    assert client.delete([job, outsider], cascade=True) == 3


def test_the_blockers_of_a_deleted_or_cancelled_job_go_on_and_leave_nothing_behind(box):
    client = box.client
    deleted, cancelled = client.enqueue_many(join.bind().after(part.bind(name)) for name in "ab")
    client.delete(deleted)
    client.cancel(cancelled)
    box.drain()
    assert ran == ["a", "b"]
    assert not client._do(client._core.read(None, lambda db: db.next_due())).has_blocker_results
    client.retry(cancelled, states="cancelled")
    box.drain()
    assert client.wait(cancelled) == ["b"]
    box.advance(61)
    box.drain()
    assert box.enqueued() == []


def test_cycles_are_refused(box):
    client = box.client
    job = client.enqueue(manual().using(key="k"))
    far = client.enqueue(join.bind().after(client.enqueue(join.bind().after(job))))
    for blocker in (job, far, other.bind().after(far), manual().using(key="k")):
        with pytest.raises(InvalidJob, match="wait on itself"):
            client.complete(job, join.bind().after(blocker), expect=part)
    assert (client.get(job).step, len(box.enqueued())) == (1, 3)

    client.complete(job, wait_for.bind(far.id), expect=part)
    box.drain(raise_errors=False)
    assert (client.get(job).state, client.get(job).error.type) == ("dead", "InvalidJob")


def test_a_cycle_through_the_keys_of_new_jobs_is_refused(client):
    a, b = join.bind().using(key="a"), join.bind().using(key="b")
    for calls in ([a.after(a)], [a.after(other.bind().after(a))], [a.after(b), b.after(a)]):
        with pytest.raises(InvalidJob, match="wait on itself"):
            client.enqueue_many(calls)
    assert list(client.jobs()) == []
    assert len(client.enqueue_many([a.after(b), b, other.bind().after(a, b)])) == 3


def test_a_job_completed_from_outside_closes_no_cycle(client):
    child = client.enqueue(manual())
    parent = client.enqueue(join.bind().after(child))
    client.complete(parent)
    client.complete(child, other.bind().after(parent), expect=part)
    assert states(client, child) == ["pending"]


@on_sql
def test_two_continuations_race_to_close_a_cycle(url, client):
    a, b = client.enqueue_many([manual(), manual()])
    after_a, after_b = client.enqueue_many([join.bind().after(a), join.bind().after(b)])
    with transaction(url) as tx:
        client.complete(a, join.bind().after(after_b), expect=part, tx=tx)  # no row in common with the other
        with behind(url, tx, lambda: client.complete(b, join.bind().after(after_a), expect=part)) as second:
            tx.commit()
            assert isinstance(second.exception(60), InvalidJob)


@on_sql_servers
def test_the_last_two_blockers_finish_in_overlapping_transactions(url, client):
    blockers = client.enqueue_many([manual(), manual()])
    job = client.enqueue(join.bind().after(*blockers))
    with transaction(url) as one, transaction(url) as two:
        client.complete(blockers[0], Part("a"), tx=one)
        client.complete(blockers[1], Part("b"), tx=two)
        two.commit()
        one.commit()
    burst(client)
    assert (client.wait(job, timeout=0), ran) == (["a", "b"], ["join"])


def test_two_workers_finish_many_blockers_at_once(client):
    jobs = client.enqueue_many([split.bind(15)] * 3)
    with Worker(client, tasks), Worker(client, tasks):
        assert [len(client.wait(job, timeout=60)) for job in jobs] == [15] * 3
    assert ran.count("join") == 3


@on_sql
@pytest.mark.parametrize("first", ["the blocker", "the dependant"])
def test_a_blocker_is_completed_while_its_dependant_is_being_created(url, client, first):
    blocker = client.enqueue(manual())
    moves = [
        lambda tx=None: client.complete(blocker, Part("a"), tx=tx),
        lambda tx=None: client.enqueue(join.bind().after(blocker), tx=tx),
    ][:: 1 if first == "the blocker" else -1]
    with transaction(url) as tx:
        moves[0](tx)
        with behind(url, tx, moves[1]) as second:
            tx.commit()
            second.result(60)
    burst(client)
    assert ([job.output for job in client.jobs(task=join)], ran) == ([["a"]], ["join"])


@on_sql
@pytest.mark.parametrize("atomic", [False, True], ids=["batched", "in its own transaction"])
@pytest.mark.parametrize("earlier", [0, 1], ids=["its first", "its second"])
@pytest.mark.not_serializable("postgres")
def test_a_running_blocker_returns_while_its_dependant_is_uncommitted(url, store, client, atomic, earlier):
    own, gate, returned = towline.Registry(), Gate(), []

    @own.task
    def slow(ctx: Context):
        gate.stop_here()
        returned.append(True)
        if atomic:
            ctx.begin()

    blocker = client.enqueue(slow.bind())
    client.enqueue_many([manual().after(blocker)] * earlier)
    with Worker(client, tasks, own):
        gate.reached()
        with transaction(url) as tx:
            job = client.enqueue(join.bind().after(blocker), tx=tx)
            gate.open()
            until(lambda: returned)
            if store != "sqlite":  # by now the worker has tried to store that outcome
                client.wait(client.enqueue(other.bind()), timeout=60)
            tx.commit()
        client.wait(job, timeout=60)
    assert (ran, returned) == (["join"], [True])


def test_a_job_that_gains_a_dependant_while_it_runs_unblocks_it_without_a_poll(url, client):
    own, gate = towline.Registry(), Gate()

    @own.task
    def slow():
        gate.stop_here()

    with towline.Client(url, notify=False) as quiet:
        blocker = quiet.enqueue(slow.bind())
        with Worker(quiet, own, tasks, concurrency=1, poll_interval=1000):
            gate.reached()
            dependant = quiet.enqueue(other.bind().after(blocker))
            gate.open()
            assert quiet.wait(dependant, timeout=30) == 7


def test_a_client_leaves_a_long_line_of_cancellations_to_the_workers(url):
    with sandbox(url, tasks) as box:
        first = last = box.client.enqueue(other.bind())
        for _ in range(25):
            last = box.client.enqueue(other.bind().after(last, on_failure="cancel"))
        box.client.cancel(first)
        assert states(box.client, last) == ["blocked"]
        box.drain()
        assert states(box.client, last) == ["cancelled"]


@pytest.mark.stores("postgres")
def test_many_dependants_are_enqueued_in_as_few_requests_as_two(client, proxy):
    gate, requests = client.enqueue(towline.call("gate")), []
    with towline.Client(proxy.url, notify=False) as distant:
        for count in (2, 2, 200):  # the first connects and prepares
            before = proxy.requests
            distant.enqueue_many([towline.call("waits").after(gate)] * count)
            requests.append(proxy.requests - before)
    assert requests[2] <= 2 * requests[1]
