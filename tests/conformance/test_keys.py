"""Keys: one job for many enqueues."""

import math

import pytest

import towline
from tests.support.steps import Ledger, behind, on_sql, on_sql_servers, sandbox, states, transaction
from towline import Context, Fatal, Reschedule, Worker

tasks = towline.Registry(keep=10)


@tasks.task
async def note(text: str = ""):
    return text


@tasks.task
async def twin(text: str = ""):
    return note.bind(text).using(delay=60)


@tasks.task
def stumble(ctx: Context, how: str = ""):
    """While it runs, another job takes its key if it can."""
    if not how or ctx.attempt > 1 or len(list(ctx.client.jobs(key=how))) > 1:
        return
    ctx.client.enqueue(stumble.bind(), key=how, key_until="started", delay=math.inf)
    raise {"fail": KeyError(), "reschedule": Reschedule(1), "die": Fatal()}[how]


@pytest.fixture
def box(url):
    with sandbox(url, tasks) as box:
        yield box


def test_a_key_holds_for_one_task_until_its_last_step_finishes(box):
    client = box.client
    first = client.enqueue(twin.bind("first"), key="k")
    again = client.enqueue(twin.bind("again"), key="k")
    assert (first.created, again.created, again.id) == (True, False, first.id)
    assert all(client.enqueue(twin.bind(), key=key).created for key in ("K", "k ", "🚢" * 1000))
    box.drain()
    assert client.enqueue(twin.bind(), key="k") == first
    assert client.enqueue(note.bind(), key="k").created
    box.advance(60)
    box.drain()
    assert (client.wait(first), client.get(first).key) == ("first", "k")
    for finish in (client.cancel, client.delete, client.complete, client.get):
        job = client.enqueue(twin.bind(), key="k")
        assert job.created
        finish(job)


def test_a_window_outlasts_the_job_and_its_keep(box):
    client = box.client
    call = note.bind().using(key="k", key_until=100)
    first = client.enqueue(call)
    box.drain()
    box.advance(99)
    box.drain()
    assert client.enqueue(call) == first
    box.advance(1)
    second = client.enqueue(call)
    assert second.created
    box.advance(100)  # a window ends even if the job has not
    assert client.enqueue(call) not in (first, second)


def test_replace_debounces_until_the_job_starts(box):
    client, refs = box.client, []
    for text in "abc":
        refs.append(client.enqueue(twin.bind(text), key="k", replace=True, delay=10))
        box.advance(9)
        box.drain()
    assert [ref.created for ref in refs] == [True, False, False]
    assert [(job.task, job.args) for job in box.enqueued()] == [("twin", {"text": "c"})]
    box.advance(1)
    box.drain()
    assert client.enqueue(twin.bind("d"), key="k", replace=True).created
    assert client.get(refs[0]).args == {"text": "c"}


def test_duplicates_in_one_batch_collapse_and_bring_no_blockers(client):
    old = client.enqueue(note.bind(), key="old")
    keyed = [note.bind(text).using(key=key) for key, text in [("a", "1"), ("old", "2"), ("a", "3")]]
    replacing = [note.bind(text).using(key="r", replace=True) for text in "456"]
    refs = client.enqueue_many([*keyed, note.bind(), *replacing, keyed[0].after(twin.bind())])
    assert [ref.created for ref in refs] == [True, False, False, True, True, False, False, False]
    assert (refs[1], refs[2], refs[7], refs[5], refs[6]) == (old, refs[0], refs[0], refs[4], refs[4])
    assert [client.get(refs[index]).args["text"] for index in (0, 4)] == ["1", "6"]
    assert len(list(client.jobs())) == 4


def test_a_job_that_returns_to_waiting_goes_on_without_a_key_that_was_taken(box):
    client, ways = box.client, ["fail", "reschedule", "die"]
    jobs = client.enqueue_many(stumble.bind(how).using(key=how, key_until="started") for how in ways)
    box.drain(raise_errors=False)
    assert states(client, *jobs) == ["retrying", "scheduled", "dead"]
    assert client.retry(jobs[2]) == 1
    for how, job in zip(ways, jobs, strict=True):
        holder = client.enqueue(stumble.bind(), key=how, key_until="started")
        assert not holder.created and holder != job
    box.advance(10)
    box.drain()
    assert states(client, *jobs) == ["completed"] * 3


@pytest.mark.parametrize("ending", ["CRASHED", "RELEASED"], ids=str.lower)
def test_so_does_one_that_is_reaped_or_handed_back(client, ending):
    from towline._jobs.outcome import Ending, Outcome
    from towline._ops import settle
    from towline._store.values import Claimant, ClaimRequest

    call, core = note.bind().using(key="k", key_until="started"), client._core
    first = client.enqueue(call)
    client._do(
        core.read(None, lambda db: db.complete_and_claim([], ClaimRequest(1, ["note"], None), Claimant(1, 1, "gone")))
    )
    second = client.enqueue(call)
    outcome = Outcome(first.id, 1, Ending[ending], error=towline.JobError("WorkerLost", ""))
    client._do(core.write(None, settle.settle, [outcome]))
    assert (states(client, first, second), second.created, client.enqueue(call)) == (["pending"] * 2, True, second)


def test_a_retried_job_has_its_key_again_unless_another_took_it(client):
    free, taken = (client.enqueue(note.bind(), key=key) for key in ("free", "taken"))
    client.cancel(free)
    client.complete(taken)
    taker = client.enqueue(note.bind(), key="taken")
    assert client.retry([free, taken], states=["cancelled", "completed"]) == 2
    assert [client.enqueue(note.bind(), key=key) for key in ("free", "taken")] == [free, taker]
    assert states(client, taken) == ["pending"]


@on_sql
@pytest.mark.parametrize("ending", ["commit", "rollback"])
@pytest.mark.parametrize("stale", [False, True], ids=["new key", "spent key"])
@pytest.mark.not_serializable("postgres")
def test_two_transactions_enqueue_one_key(url, client, ending, stale):
    ledger = Ledger(url)
    if stale:
        client.complete(client.enqueue(note.bind(), key="k"))

    def second():
        with transaction(url) as tx:
            ref = client.enqueue(note.bind("second"), key="k", tx=tx)
            ledger.write(tx, 1)
            tx.commit()
        return ref

    with transaction(url) as tx:
        client.enqueue(note.bind("first"), key="k", tx=tx)
        with behind(url, tx, second) as future:
            getattr(tx, ending)()
            ref = future.result(60)
    (job,) = client.jobs(state="pending")
    assert (job.id, ref.created, ledger.entries()) == (ref.id, ending == "rollback", [1])
    assert job.args["text"] == ("first" if ending == "commit" else "second")


@on_sql_servers
@pytest.mark.not_serializable("mariadb", "mysql")
def test_a_duplicate_until_started_keeps_the_job_from_running_before_its_commit(url, client):
    call = note.bind().using(key="k", key_until="started")
    job, free = client.enqueue_many([call, note.bind()])
    with transaction(url) as tx:
        assert client.enqueue(call, tx=tx) == job
        with Worker(client, tasks, poll_interval=0.05):
            client.wait(free, timeout=60)
            assert states(client, job) == ["pending"]
            tx.commit()
            client.wait(job, timeout=60)


def test_replacing_a_job_of_the_same_batch_leaves_it_blocked(client):
    blocker = client.enqueue(twin.bind())
    calls = [note.bind("a").after(blocker).using(key="k"), note.bind("b").using(key="k", replace=True)]
    job = client.get(client.enqueue_many(calls)[0])
    assert (job.state, job.args) == ("blocked", {"text": "b"})


def test_a_replaced_job_falls_back_as_the_latest_call_says(box):
    for text in ("old", "new"):
        job = box.client.enqueue(towline.call("note", {"unfit": 1}).otherwise(note.bind(text)), key="k", replace=True)
    box.drain(raise_errors=False)
    assert box.client.wait(job) == "new"
