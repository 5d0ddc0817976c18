"""Replies that are lost, and networks that fail or fall silent."""

import threading
import time

import pytest

import towline
from tests.conformance.watching import Events, names, reach
from tests.support import workers
from tests.support.bare_store import set_timeout
from tests.support.proxy import Proxy
from tests.support.stores import connect
from tests.support.waiting import until
from towline import Limit, Registry, Retry, Worker, call

pytestmark = pytest.mark.stores("postgres", "mariadb", "mysql", "redis")

EAGER = Retry(max_attempts=None, delay=0.02, max_delay=0.1)
#: Nothing but the worker's loop writes to the store.
#: Without its semicolon it would match the READ COMMITTED with which each new connection starts.
MYSQL_COMMIT = b"COMMIT;"
QUIET = {"lease": 10_000, "heartbeat_interval": 3600, "reap": False, "recovery": EAGER}


def test_a_claim_whose_reply_is_lost_is_not_stranded(client, store, proxy):
    registry, runs, traps = Registry(), [], []
    job = client.enqueue(registry.task(lambda: runs.append(1), name="job").bind())

    def set_trap(event):
        if event.name == "worker.started":
            traps.append(proxy.drop_reply(MYSQL_COMMIT if store in ("mysql", "mariadb") else b"the-claimant"))

    with Worker(towline.Client(proxy.url), registry, id="the-claimant", listeners=[set_trap], **QUIET):
        done = reach(client, job, "completed")
    assert (traps[0].is_set(), runs, done.attempt) == (True, [1], 1)
    # Redis answers a command that is sent again as it did the first time, so there the claim is never lost.
    handed_back = [] if store == "redis" else ["job.started", "job.released"]
    assert names(client.history(job))[1:] == [*handed_back, "job.started", "job.completed"]


@pytest.mark.parametrize("ending", ["completed", "failed", "continued"])
def test_an_outcome_whose_reply_is_lost_is_stored_once(client, store, proxy, ending):
    registry, traps, events = Registry(retry=Retry(delay=300)), [], Events()
    sends = 2 if store == "redis" else 1  # its driver sends a request again once by itself
    commit = b"COMMIT" if store == "postgres" else MYSQL_COMMIT
    in_one_request = store == "redis" or (store == "postgres" and ending == "completed")

    @registry.task
    def job():
        traps.extend(proxy.drop_reply(b"the-outcome" if in_one_request else commit) for _ in range(sends))
        if ending == "failed":
            raise OSError("the-outcome")
        return "the-outcome" if ending == "completed" else call("the-outcome")

    ref = client.enqueue(job.bind())
    with Worker(towline.Client(proxy.url), registry, listeners=[events], **QUIET):
        events.wait("worker.reconnected")
    assert [trap.is_set() for trap in traps] == [True] * sends
    assert names(client.history(ref)) == ["job.enqueued", "job.started", f"job.{ending}"]
    assert (len(events.named("job.completed")), events.named("job.aborted")) == (ending == "completed", [])


def test_after_an_outage_live_workers_keep_their_jobs_and_store_what_they_held(client, url, proxy):
    lease, registry = 0.9, Registry(retry=Retry(delay=300))
    outage, over, ours, theirs = threading.Event(), threading.Event(), Events(), Events()
    registry.task(lambda: outage.wait(60), name="completes")
    registry.task(lambda: outage.wait(60) / 0, name="fails")
    registry.task(lambda: over.wait(60), name="runs_on")
    refs = client.enqueue_many(map(call, ["completes", "fails", "runs_on"]))
    settings = {"lease": lease, "recovery": EAGER, "reap_interval": 0.02, "poll_interval": 0.05}
    with Proxy(url) as other, Worker(towline.Client(proxy.url), registry, listeners=[ours], **settings) as worker:
        ours.wait("job.started", 3)
        with Worker(towline.Client(other.url), registry, listeners=[theirs], **settings):
            other.refuse()
            proxy.refuse()
            outage.set()
            time.sleep(2 * lease)
            assert not worker.healthy
            other.resume()  # the reaper is back first, and finds every lease expired
            theirs.wait("worker.reconnected")
            time.sleep(lease * 2 / 3)
            proxy.resume()
            reach(client, refs[1], "retrying")
            until(lambda: worker.healthy)
            over.set()
    endings = [names(client.history(ref))[1:] for ref in refs]
    assert endings == [["job.started", name] for name in ("job.completed", "job.failed", "job.completed")]


def test_in_a_silent_network_calls_time_out_health_fails_and_handlers_are_told(client, proxy):
    lease, registry, told, events = 0.3, Registry(), [], Events()

    def wait(ctx: towline.Context):
        if not told:
            ctx.signal.wait(60)
            told.append((ctx.task, ctx.signal.reason))
        return ctx.attempt

    refs = [registry.task(wait, name="free").bind(), registry.task(wait, name="limited", limit=Limit(1)).bind()]
    refs = client.enqueue_many(refs)
    with (
        set_timeout(towline.Client(proxy.url), 1) as remote,
        workers.with_timings(
            Worker(remote, registry, lease=lease, recovery=EAGER, poll_interval=0.05, listeners=[events]),
            request_timeout=1,
        ) as worker,
    ):
        events.wait("job.started", 2)
        until(lambda: worker.healthy)
        proxy.stall()
        until(lambda: not worker.healthy)
        with pytest.raises(towline.StoreError):
            remote.stats()
        events.wait("worker.disconnected")
        until(lambda: len(told) == 2)
        assert told == [("limited", "error"), ("free", "error")]
        proxy.resume()
        assert [client.wait(ref, timeout=30) for ref in refs] == [1, 1]
        until(lambda: worker.healthy)


@pytest.mark.stores("postgres")
def test_an_attempt_whose_own_commit_hangs_gives_up_its_job(client, proxy):
    registry, runs, events = Registry(), [], Events()

    @registry.task
    def job(ctx: towline.Context):
        runs.append(1)
        if len(runs) == 1:
            ctx.begin(lambda: connect(proxy.url, autocommit=False)).execute("SELECT 1")
            proxy.stall()
            return "hung"
        return "again"

    ref = client.enqueue(job.bind())
    worker = Worker(client, registry, heartbeat_interval=0.5, listeners=[events])
    with workers.with_timings(worker, leases_without_store=0.01, abort_grace=0.05):
        assert client.wait(ref, timeout=30) == "again"
        proxy.resume()
    assert [event.reason for event in events.named("job.aborted")] == ["error"]
    assert client.get(ref).output == "again"


@pytest.mark.stores("postgres", "redis")
def test_with_notifications_off_none_are_sent_or_asked_for(proxy, store, client):
    words = [b"NOTIFY", b"LISTEN", b"pg_notify"] if store == "postgres" else [b"PUBLISH", b"SUBSCRIBE"]
    traps = [proxy.drop_reply(word) for word in words]
    registry = Registry()
    with towline.Client(proxy.url, notify=False) as silent, Worker(silent, registry, poll_interval=0.02):
        silent.cancel(silent.enqueue(call("job")))
    assert not any(trap.is_set() for trap in traps)
