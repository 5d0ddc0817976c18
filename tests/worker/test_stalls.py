"""Trouble with some jobs delays no others, and a worker that cannot do work says why."""

import math
import threading
from contextlib import closing

import pytest

import towline
from tests.conformance.watching import Events, reach, table
from tests.manager import jobs
from tests.manager.gates import Gates
from tests.support import workers
from tests.support.steps import Gate, on_sql_servers, transaction
from tests.support.waiting import until
from towline import Limit, Registry, Retry, StoreError, Worker, call

one_store = pytest.mark.stores("sqlite")
SOON = Retry(max_attempts=None, delay=0.01, max_delay=0.05)
tasks = Registry()


@tasks.task
async def ping() -> str:
    return "pong"


@tasks.task
async def join(blocker: int) -> towline.Call[str]:
    return ping.bind().after(blocker)


@tasks.task
async def measure(text: str) -> int:
    return len(text)


def others_flow(client):
    """A plain job, a delayed one and a blocked one all run."""
    calls = [ping.bind(), ping.bind().using(delay=0.01), ping.bind().after(ping.bind())]
    assert [client.wait(job, timeout=30) for job in client.enqueue_many(calls)] == ["pong"] * 3


def says(worker, text):
    until(lambda: text in (workers.why_unhealthy(worker) or ""), what=f"it to say {text!r}")
    assert not worker.healthy


def failing(monkeypatch, url, name, when=lambda *args: True):
    """Have one call of the store's contract fail until the event that this returns is set."""
    mended = threading.Event()

    def around(op, *args):
        if when(*args) and not mended.is_set():
            raise StoreError("out of order")
        return op

    workers.around_store_call(monkeypatch, url, name, around)
    return mended


@on_sql_servers
def test_continuations_that_wait_on_a_locked_blocker_hold_no_slot(client, url):
    approval, events = client.enqueue(call("approval"), delay=math.inf), Events()
    with Worker(client, tasks, concurrency=2, listeners=[events]) as worker:
        with transaction(url) as tx:
            client.get(approval, tx=tx, lock=True)
            waiting = client.enqueue_many([join.bind(approval.id)] * 10)
            events.wait("job.started", 10)
            others_flow(client)
            assert worker.healthy and {client.get(job).state for job in waiting} == {"running"}
        client.complete(approval)
        assert [client.wait(job, timeout=30) for job in waiting] == ["pong"] * 10
    assert not events.named("worker.disconnected")


@on_sql_servers
def test_an_admission_that_waits_for_a_lock_holds_up_no_plain_job(client, url):
    limited = Registry()
    export = limited.task(lambda: "exported", name="export", limit=Limit(1))
    with Worker(client, tasks, limited, concurrency=2):
        client.wait(client.enqueue(export.bind()), timeout=30)
        with transaction(url) as tx, closing(tx.cursor()) as cursor:
            cursor.execute(locks := f"SELECT name FROM {table(url, 'records')} WHERE kind = 'lock'")
            for name in cursor.fetchall():  # one by one, or MySQL would lock the gaps between them too
                cursor.execute(f"{locks} AND name = %s FOR UPDATE", name)
            held_up = client.enqueue(export.bind(), priority=100)
            others_flow(client)
            assert client.get(held_up).state == "pending"
        assert client.wait(held_up, timeout=30) == "exported"


@one_store
def test_a_schedule_or_a_chore_that_keeps_failing_is_named_and_stops_nothing_else(client, url, monkeypatch, caplog):
    timetable = Registry()
    for name in ("before", "broken", "later"):
        timetable.every(1, measure.bind(name), name=name)
    failing(monkeypatch, url, "lock_record", lambda kind, name: name == "broken")
    failing(monkeypatch, url, "finished_groups")
    with Worker(client, tasks, timetable) as worker:
        others_flow(client)
        until(
            lambda: {job.args["text"] for job in client.jobs(task="measure", state="completed")} == {"before", "later"}
        )
        for chore in ("ticking schedules", "removing old jobs"):
            until(lambda chore=chore: f"keeps failing in {chore}: out of order" in caplog.text)
        assert worker.healthy


@one_store
def test_while_every_child_is_busy_other_tasks_go_on(client, tmp_path, monkeypatch):
    monkeypatch.setenv("GATES", str(tmp_path))
    gates, events = Gates(tmp_path), Events()
    held = client.enqueue_many([jobs.held_apart.bind("a").using(priority=100)] * 6)
    with workers.with_children(Worker(client, jobs.tasks, tasks, concurrency=3, listeners=[events]), 1):
        gates.pids("a.started")
        others_flow(client)
        assert len(events.named("job.released")) == 2  # only the first claim took too many
        gates.open("a")
        assert len({client.wait(job, timeout=30) for job in held}) == 1


@pytest.mark.stores("postgres", "mariadb", "mysql", "redis")
def test_when_the_server_takes_no_more_connections_it_shares_those_that_it_has(client, proxy):
    events = Events()
    full = Registry()

    @full.resource
    def fill_the_server():  # by now the worker has its first connection, and no other
        proxy.refuse(cut=False)
        yield

    client.enqueue_many([ping.bind()] * 200)
    with (
        towline.Client(proxy.url, notify=False) as through,
        Worker(through, tasks, full, concurrency=16, heartbeat_interval=0.2, listeners=[events]) as worker,
    ):
        others_flow(client)
        until(lambda: client.stats()["completed"] == 204)
        [before] = client.workers()
        until(lambda: any(each.last_seen > before.last_seen for each in client.workers()))
        until(lambda: worker.healthy)
    assert proxy.connections == 1 and not events.named("worker.disconnected")


@one_store
def test_a_slot_that_a_hung_handler_holds_counts_as_busy_and_with_all_held_it_is_unhealthy(client):
    hanging, release = Registry(retry=Retry(max_attempts=1)), threading.Event()
    hang = hanging.task(lambda: release.wait(120), name="hang", timeout=0.05)
    worker = Worker(client, tasks, hanging, concurrency=2, heartbeat_interval=0.2)
    with workers.with_timings(worker, abort_grace=0.01):
        try:
            reach(client, client.enqueue(hang.bind()), "dead")
            others_flow(client)
            until(lambda: worker.healthy and [each.running for each in client.workers()] == [1])
            reach(client, client.enqueue(hang.bind()), "dead")
            says(worker, "handlers that ignored an abort hold all of its 2 slots")
        finally:
            release.set()
        others_flow(client)
        until(lambda: worker.healthy and [each.running for each in client.workers()] == [0])


@one_store
def test_a_worker_that_cannot_start_due_jobs_says_so_and_still_runs_the_others(client, url, monkeypatch):
    mended = failing(monkeypatch, url, "promote_due")
    delayed = client.enqueue(ping.bind(), delay=0.01)
    with Worker(client, tasks, recovery=Retry(max_attempts=None, delay=0.01, max_delay=0.5)) as worker:
        says(worker, "out of order")
        assert client.wait(client.enqueue(ping.bind()), timeout=30) == "pong"
        mended.set()
        assert client.wait(delayed, timeout=30) == "pong"
        until(lambda: worker.healthy)


@one_store
def test_a_worker_that_is_locked_out_of_the_file_says_so(client, url):
    gate, gated = Gate(), Registry()
    job = client.enqueue(gated.task(lambda: gate.stop_here(), name="gated").bind())
    with workers.with_timings(Worker(client, gated), request_timeout=0.5) as worker, transaction(url) as application:
        gate.reached()
        application.execute("BEGIN IMMEDIATE")
        gate.open()
        says(worker, "another transaction has kept it from claiming jobs")
        application.rollback()
        client.wait(job, timeout=30)
        until(lambda: worker.healthy)


@one_store
def test_claims_and_the_outputs_that_they_carry_are_bounded_in_bytes(client, url, monkeypatch):
    large, claimed, carried = Registry(), [], []

    @large.task
    async def echo(text: str) -> str:
        return text

    def note(op, completions, *_):
        ids, claims = yield from op
        carried.append(len(completions))
        claimed.append(len(claims))
        return ids, claims

    client.enqueue_many([echo.bind("x" * 1_000_000)] * 20)
    workers.around_store_call(monkeypatch, url, "complete_and_claim", note)
    Worker(client, large, concurrency=100).run(burst=True)
    assert (sum(claimed), client.stats()["completed"]) == (20, 20)
    assert max(claimed) == 9 and 0 < max(carried) <= 9  # the ninth brings a batch past 8 MiB


@pytest.mark.stores("postgres")
def test_after_a_claim_times_out_the_next_is_smaller(client, proxy, monkeypatch):
    sizes = []

    def stall_the_first(op, completions, request, *_):
        if request:
            sizes.append(request.max_bytes)
            if len(sizes) == 1:
                proxy.stall()
        return op

    def resume(event):
        if event.name == "worker.disconnected":
            proxy.resume()

    refs = client.enqueue_many([ping.bind()] * 3)
    workers.around_store_call(monkeypatch, proxy.url, "complete_and_claim", stall_the_first)
    with towline.Client(proxy.url) as through:
        worker = Worker(through, tasks, recovery=SOON, heartbeat_interval=0.5, listeners=[resume])
        with workers.with_timings(worker, request_timeout=2):
            assert [client.wait(job, timeout=30) for job in refs] == ["pong"] * 3
    assert sizes[:2] == [8 * 2**20, 2 * 2**20]
