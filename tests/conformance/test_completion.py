"""Completing steps without a worker, and what else an application does to jobs in its own transactions."""

import math
import queue

import pytest

import towline
from tests.support.steps import (
    Gate,
    Ledger,
    behind,
    names,
    on_sql,
    on_sql_servers,
    sandbox,
    sql,
    states,
    transaction,
    wait_for_a_lock_on,
)
from tests.support.waiting import until
from towline import Context, InvalidJob, JobFinished, JobNotFound, TransactionError, Worker, WrongStep

tasks = towline.Registry()


@tasks.task(aliases=["old_name"])
async def auto_reject():
    return "rejected"


@tasks.task
async def fulfil(by: str = ""):
    return f"fulfilled{by}"


@tasks.task
async def fail():
    raise KeyError


def test_any_waiting_step_can_be_completed(url):
    with sandbox(url, tasks) as box:
        client = box.client
        retrying = client.enqueue(fail.bind())
        box.drain(raise_errors=False)
        never = client.enqueue(auto_reject.bind(), delay=math.inf)
        jobs = [retrying, *client.enqueue_many([fail.bind().after(never), fail.bind()]), never]
        assert states(client, *jobs) == ["retrying", "blocked", "pending", "scheduled"]
        for job in jobs:
            client.complete(job, {"by": "hand"})
        box.advance(1000)
        box.drain()
        for job in map(client.get, jobs):
            assert (job.state, job.output, job.worker, job.error) == ("completed", {"by": "hand"}, None, None)
        assert names(client, never) == ["enqueued", "completed"]


def test_an_approval_comes_in_time_or_too_late(url):
    with sandbox(url, tasks) as box:
        client = box.client
        early, late = client.enqueue_many([towline.call("old_name", delay=7200)] * 2)
        client.complete(early, fulfil.bind(), expect=auto_reject)
        with pytest.raises(WrongStep) as twice:
            client.complete(early, fulfil.bind(), expect=auto_reject)
        assert twice.value.job.task == "fulfil"
        with pytest.raises(InvalidJob, match="expect"):
            client.complete(late, fulfil.bind())
        with pytest.raises(JobNotFound):
            client.complete(2**40)
        box.advance(7200)
        box.drain()
        with pytest.raises(JobFinished) as too_late:
            client.complete(late, fulfil.bind(), expect=auto_reject)
        assert (client.wait(early), too_late.value.job.output) == ("fulfilled", "rejected")


@pytest.mark.parametrize("result", ["by hand", fulfil.bind()], ids=["output", "call"])
def test_a_running_handler_is_told_without_waiting_for_a_heartbeat(client, result):
    own, heard = towline.Registry(), queue.Queue()

    @own.task(lease=3000)
    def listen(ctx: Context):
        heard.put("started")
        ctx.signal.wait(60)
        heard.put(ctx.signal.reason)
        return "by the worker"

    with Worker(client, own, heartbeat_interval=1000, poll_interval=1000, reap=False, shutdown_timeout=0):
        job = client.enqueue(listen.bind())
        assert heard.get(timeout=30) == "started"
        client.complete(job, result, expect=listen)
        assert heard.get(timeout=20) == "already_completed"
    job = client.get(job)
    assert (job.state, job.output) == (("completed", result) if result == "by hand" else ("pending", None))


@on_sql
def test_several_steps_and_refusals_in_one_transaction(url, client):
    ledger = Ledger(url)
    job = client.enqueue(auto_reject.bind(), delay=60)
    with pytest.raises(TransactionError, match="needs tx"):
        client.get(job, lock=True)
    with transaction(url) as tx:
        assert client.get(job, tx=tx, lock=True).state == "scheduled"
        client.complete(job, fail.bind().after(fulfil.bind()), expect=auto_reject, tx=tx)
        assert client.get(job, tx=tx, lock=True).state == "blocked"
        with pytest.raises(WrongStep):
            client.complete(job, expect=auto_reject, tx=tx)
        client.complete(job, fulfil.bind(), expect=fail, tx=tx)
        client.complete(job, "by hand", expect=fulfil, tx=tx)
        with pytest.raises(JobFinished):
            client.complete(job, tx=tx)
        with pytest.raises(JobNotFound):
            client.get(2**40, tx=tx, lock=True)
        ledger.write(tx, 1)
        assert client.get(job).step == 1
        tx.commit()
    assert (client.wait(job, timeout=0), ledger.entries()) == ("by hand", [1])
    assert names(client, job) == ["enqueued", "continued", "continued", "completed"]


@on_sql
@pytest.mark.parametrize("savepoint", [False, True], ids=["transaction", "savepoint"])
def test_a_rollback_undoes_everything_and_only_provisional_events_were_told(url, client, savepoint):
    ledger, events = Ledger(url), []
    blocker = client.enqueue(auto_reject.bind(), delay=math.inf)
    waiting, family = client.enqueue_many([fulfil.bind().after(blocker), fulfil.bind().after(towline.call("nobody"))])
    before = list(client.jobs())
    with towline.Client(url, listeners=[events.append]) as told, transaction(url) as tx:
        ledger.write(tx, 1)
        sql(tx, "SAVEPOINT mine")
        told.enqueue(fulfil.bind().after(blocker, fulfil.bind()), tx=tx)
        told.complete(blocker, tx=tx)
        told.delete(family, cascade=True, tx=tx)
        sql(tx, "ROLLBACK TO SAVEPOINT mine") if savepoint else tx.rollback()
        tx.commit()
    assert [event.name for event in events] == [*["job.enqueued"] * 2, "job.completed", *["job.deleted"] * 2]
    assert all(event.provisional for event in events)
    Worker(client, tasks).run(burst=True)
    assert (list(client.jobs()), ledger.entries()) == (before, [1] if savepoint else [])
    assert len(list(client.blockers(family))) == 1
    client.complete(blocker)
    assert states(client, waiting) == ["pending"]


@on_sql_servers
def test_the_callers_settings_do_not_matter(url, store, client):
    settings = {
        "postgres": [
            "SET SESSION CHARACTERISTICS AS TRANSACTION ISOLATION LEVEL REPEATABLE READ",
            "SET search_path = pg_catalog",
            "SET TIME ZONE 'Pacific/Kiritimati'",
        ]
    }.get(store, ["SET SESSION TRANSACTION ISOLATION LEVEL REPEATABLE READ", "SET time_zone = '+13:00'"])
    reference = client.get(client.enqueue(fulfil.bind()))
    with transaction(url) as tx:
        for setting in settings:
            sql(tx, setting)
        tx.commit()
        job = client.enqueue(fulfil.bind('"é"').after(reference), key="k", delay=60, tx=tx)
        client.complete(reference, {"a": [1]}, tx=tx)
        assert not client.enqueue(fulfil.bind(), key="k", tx=tx).created
        tx.commit()
    job = client.get(job)
    assert (job.args, client.get(reference).output) == ({"by": '"é"'}, {"a": [1]})
    assert 60 <= (job.run_at - reference.created_at).total_seconds() < 180


@pytest.mark.stores("postgres")
async def test_the_callers_json_codecs_do_not_matter(url, async_client):
    import json

    import asyncpg

    from tests.support.stores import driver_url

    connection = await asyncpg.connect(driver_url(url))
    try:
        for kind in ("json", "jsonb"):
            await connection.set_type_codec(kind, encoder=json.dumps, decoder=json.loads, schema="pg_catalog")
        async with connection.transaction():
            ref = await async_client.enqueue(fulfil.bind("x"), meta={"a": "b"}, tx=connection)
            await async_client.complete(ref, {"c": 1}, tx=connection)
            job = await async_client.get(ref, tx=connection)
    finally:
        await connection.close()
    assert (job.args, job.meta, job.output) == ({"by": "x"}, {"a": "b"}, {"c": 1})
    assert await async_client.get(ref) == job


@on_sql_servers
def test_locked_jobs_wait_and_every_other_job_flows(url, client):
    own, gate = towline.Registry(), Gate()

    @own.task
    def slow():
        gate.stop_here()

    @own.task
    async def join(blocker: int):
        return fulfil.bind().after(blocker)

    with Worker(client, tasks, own, concurrency=2, poll_interval=0.05):
        running = client.enqueue(slow.bind())
        gate.reached()
        client.pause("held")
        pending = client.enqueue(fulfil.bind(), queue="held", priority=100)
        child = client.enqueue(fulfil.bind(), delay=math.inf)
        blocked = client.enqueue(fulfil.bind().after(child))
        with transaction(url) as tx:
            for job in (running, pending, blocked):
                client.get(job, tx=tx, lock=True)
            client.resume("held")
            client.complete(child)
            gate.open()
            joining = client.enqueue(join.bind(pending.id))
            others = [fulfil.bind(), fulfil.bind().using(delay=0.01), fulfil.bind().after(fulfil.bind())]
            for job in client.enqueue_many(others * 3):
                client.wait(job, timeout=60)
            assert states(client, running, pending, blocked) == ["running", "pending", "blocked"]
        for job in (running, pending, blocked, joining):
            client.wait(job, timeout=60)
    assert client.report(running).attempts == 1


@pytest.fixture
def race(url, client):
    """A running step that will continue as soon as it is let go."""

    class Race:
        registry, gate, events = towline.Registry(), Gate(), []

        def start(self, body):
            @self.registry.task
            def decide(ctx: Context):
                body(ctx)
                return fulfil.bind(" by the worker").using(delay=math.inf)

            self.job = client.enqueue(decide.bind())
            return Worker(client, self.registry, listeners=[self.events.append], poll_interval=0.05)

        def complete(self, tx=None):
            client.complete(self.job, fulfil.bind(" by hand").using(delay=math.inf), expect="decide", tx=tx)

        def told(self):
            return until(lambda: [event.reason for event in self.events if event.name == "job.aborted"])

        def winner(self):
            job = client.get(self.job)
            assert (job.step, names(client, job).count("continued")) == (2, 1)
            return job.args["by"].strip()

    return Race()


def test_complete_beats_a_worker(race):
    with race.start(lambda ctx: race.gate.stop_here()):
        race.gate.reached()
        race.complete()
        race.gate.open()
        assert race.told() == ["already_completed"]
    assert race.winner() == "by hand"


@on_sql_servers
@pytest.mark.parametrize("ending", ["commit", "rollback"])
def test_a_steps_transaction_waits_for_an_uncommitted_complete(url, race, ending):
    ledger = Ledger(url)
    with race.start(lambda ctx: (ledger.write(ctx.begin(), 1), race.gate.stop_here())), transaction(url) as tx:
        race.gate.reached()
        race.complete(tx)
        race.gate.open()
        wait_for_a_lock_on(url, tx)
        getattr(tx, ending)()
        if ending == "commit":
            assert race.told() == ["already_completed"]
    assert (race.winner(), ledger.entries()) == (("by hand", []) if ending == "commit" else ("by the worker", [1]))


@on_sql
def test_a_worker_beats_complete(url, client, race):
    held = []

    def lock_and_stop(ctx):
        held.append(ctx.begin())
        ctx.client.get(ctx.job_id, tx=held[0], lock=True)
        race.gate.stop_here()

    with race.start(lock_and_stop):
        race.gate.reached()
        with behind(url, held[0], race.complete, then=race.gate.open) as late:
            race.gate.open()
            assert isinstance(late.exception(60), WrongStep)
    assert race.winner() == "by the worker"
