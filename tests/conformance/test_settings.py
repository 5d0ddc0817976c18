"""`at_most_once`, `on_dead`, `only_on`, `expires`, and the filters that look inside jobs."""

import asyncio
import contextlib
import math
import os
import threading
import time
import uuid
from datetime import UTC, datetime, timedelta

import pytest

import towline
from tests.conformance.watching import Events, names, operate, reach, tamper
from tests.manager import jobs
from tests.manager.gates import JOBS, Gates
from tests.support import workers
from tests.support.bare_store import set_clock
from tests.support.stores import connect
from tests.support.waiting import until
from towline import Limit, Rate, Registry, Retry, Worker, call
from towline._common import clock
from towline._ops import reaping
from towline._store.values import Span
from towline._tasks.settings import Settings
from towline.testing import Sandbox

PAST = datetime(2020, 1, 1, tzinfo=UTC)
one_store = pytest.mark.stores("sqlite")

alerts = Registry(queue="alerts", priority=7)


@alerts.task
def alert(ctx: towline.Context, job_id: int) -> str:
    return ctx.client.get(job_id).state


def alerted(client):
    """The ids for which `on_dead` has fired, in order."""
    return [job.args["job_id"] for job in client.jobs(origin=alert)][::-1]


def ended(client, job):
    found = client.get(job)
    return found.state, found.error and found.error.type


def raiser(registry, error, name="bad", **options):
    def handler():
        raise error

    return registry.task(handler, name=name, **options).bind()


@pytest.fixture
def release():
    yield (event := threading.Event())
    event.set()


@pytest.fixture
def gates(tmp_path, monkeypatch):
    monkeypatch.setenv("GATES", str(tmp_path))
    return Gates(tmp_path)


def stop_clock(client):
    """Returns how to move it on."""
    now = [time.time_ns() // 1000]
    set_clock(client, lambda: now[0])
    return lambda seconds: now.__setitem__(0, now[0] + clock.micros(seconds))


def reap(client, **tasks):
    """As another worker would, which has these tasks' settings."""
    return client._do(client._core.write(None, reaping.reap, 0, clock.DAY, tasks))


# only_on


@one_store
@pytest.mark.parametrize(
    ("error", "state"),
    [
        (ConnectionResetError(), "retrying"),
        (ValueError(), "dead"),
        (PermissionError(), "dead"),
        (towline.Reschedule(delay=5), "scheduled"),
        (ExceptionGroup("", [ConnectionResetError(), ExceptionGroup("", [TimeoutError()])]), "retrying"),
        (ExceptionGroup("", [ConnectionResetError(), ValueError()]), "dead"),
        (ExceptionGroup("", [ConnectionResetError(), towline.Reschedule(delay=5)]), "retrying"),
    ],
)
def test_only_the_listed_exceptions_are_retried(url, error, state):
    registry = Registry(retry=Retry(only_on=OSError, give_up_on=(PermissionError,)))
    bad = raiser(registry, error)
    with Sandbox(registry, url=url) as box:
        job = box.client.enqueue(bad)
        box.drain(raise_errors=False)
        assert box.client.get(job).state == state


@one_store
@pytest.mark.parametrize(("only_on", "state"), [((TimeoutError,), "retrying"), ((KeyError,), "dead"), ((), "dead")])
def test_only_on_counts_a_timeout_as_a_timeout_error(client, only_on, state):
    registry = Registry(retry=Retry(only_on=only_on), timeout=0.01)

    @registry.task
    async def slow():
        await asyncio.Event().wait()

    job = client.enqueue(slow.bind())
    Worker(client, registry).run(burst=True)
    assert ended(client, job) == (state, "TimeoutError")


# at_most_once


def test_at_most_once_runs_again_only_when_asked(url):
    registry, calls = Registry(at_most_once=True), []
    endings = iter([towline.Reschedule(delay=1), towline.Throttled(1), OSError(), OSError()])
    plan_b = registry.task(lambda: "plan b", name="plan_b")

    @registry.task
    def send():
        calls.append(1)
        raise next(endings)

    with Sandbox(registry, url=url) as box:
        job = box.client.enqueue(send.bind())
        for state in ("scheduled", "scheduled", "dead", "dead"):
            box.drain(raise_errors=False)
            assert box.client.get(job).state == state
            box.advance(1000)
        assert len(calls) == 3
        box.client.retry(job)
        box.drain(raise_errors=False)
        assert (len(calls), ended(box.client, job)) == (4, ("dead", "OSError"))

        endings = iter([OSError()])
        job = box.client.enqueue(send.bind().otherwise(plan_b.bind()))
        box.drain(raise_errors=False)
        assert (len(calls), box.client.get(job).output) == (5, "plan b")


@one_store
def test_at_most_once_retries_an_attempt_whose_handler_was_not_called(url):
    class Flaky(towline.Middleware):
        @contextlib.contextmanager
        def handler(self, ctx):
            if ctx.attempt == 1:
                raise OSError
            yield

    registry = Registry(at_most_once=True, middleware=[Flaky()], retry=Retry(delay=0))
    send = registry.task(lambda: "sent", name="send")
    with Sandbox(registry, url=url) as box:
        job = box.client.enqueue(send.bind())
        box.drain(raise_errors=False)
        assert (box.client.get(job).output, box.client.get(job).attempt) == ("sent", 2)


@one_store
def test_at_most_once_at_a_timeout_and_a_shutdown(client, release):
    entered, called = [], []

    class Slow(towline.Middleware):
        @contextlib.contextmanager
        def handler(self, ctx):
            if ctx.task == "not_called":
                entered.append(ctx.task)
                release.wait(60)
            yield

    def enter(ctx: towline.Context):
        entered.append(ctx.task)
        release.wait(60) if ctx.task == "stuck" else ctx.signal.wait()
        if ctx.task == "reschedules":
            raise towline.Reschedule(delay=0)

    async def cancelled():
        entered.append("cancelled")
        await asyncio.Event().wait()

    registry, slow = Registry(), Registry(middleware=[Slow()])
    for name in ("returns", "stuck", "reschedules"):
        registry.task(enter, name=name)
    registry.task(cancelled, name="cancelled")
    registry.task(cancelled, name="times_out", timeout=0.01)
    slow.task(lambda: called.append(1), name="not_called")
    expected = {
        **dict.fromkeys(["returns", "stuck", "cancelled"], ("dead", "Aborted")),
        **dict.fromkeys(["reschedules", "not_called"], ("pending", None)),
        "times_out": ("dead", "TimeoutError"),
    }
    refs = {name: client.enqueue(call(name)) for name in expected}
    threads = set(threading.enumerate())
    worker = Worker(client, registry, slow, shutdown_timeout=0, at_most_once=True, on_dead=alert)
    with workers.with_timings(worker, abort_grace=0.3):
        until(lambda: len(entered) == len(refs))
        reach(client, refs["times_out"], "dead")
    assert {name: ended(client, job) for name, job in refs.items()} == expected
    assert sorted(alerted(client)) == [job.id for name, job in refs.items() if expected[name][0] == "dead"]

    release.set()  # the job that was handed back must not be run by its old attempt too
    until(lambda: not any(each.name == "towline-handler" for each in set(threading.enumerate()) - threads))
    assert not called


@one_store
def test_at_most_once_in_a_child_process(client, gates):
    worker = Worker(client, jobs.tasks, shutdown_timeout=0, at_most_once=True, on_dead=alert)
    with worker:
        killed, held = client.enqueue_many([jobs.die.bind(), jobs.held_apart.bind("a")])
        reach(client, killed, "dead")
        gates.pids("a.started")
    assert [ended(client, job) for job in (killed, held)] == [("dead", "ProcessDied"), ("dead", "Aborted")]
    assert (len(gates.notes("died")), alerted(client)) == (1, [killed.id, held.id])


@one_store
def test_at_most_once_hands_back_a_job_whose_child_has_not_started(client, gates, monkeypatch, tmp_path):
    (tmp_path / "sitecustomize.py").write_text("import time\ntime.sleep(60)")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    job = client.enqueue(jobs.held_apart.bind("a"))
    with Worker(client, jobs.tasks, shutdown_timeout=0, at_most_once=True) as worker:
        until(lambda: workers.engine(worker).slots.running)
    assert names(client.history(job))[-1] == "job.released"


@pytest.mark.stores("postgres", "redis")
def test_at_most_once_dies_when_the_store_was_lost_under_it(client, proxy):
    registry, started, told = Registry(at_most_once=True, lease=0.3), threading.Event(), threading.Event()

    @registry.task
    def send(ctx: towline.Context):
        started.set()
        ctx.signal.wait()
        told.set()

    job = client.enqueue(send.bind())
    with towline.Client(proxy.url) as remote, workers.with_timings(Worker(remote, registry), leases_without_store=1):
        assert started.wait(30)
        proxy.refuse()
        assert told.wait(30)
        proxy.resume()
        assert "aborted (error)" in reach(client, job, "dead").error.message


def test_at_most_once_runs_a_job_whose_claim_never_reached_the_worker(client, url, monkeypatch):
    registry, calls, lost = Registry(at_most_once=True), [], []
    send = registry.task(lambda: calls.append(1), name="send")

    def lose_first_reply(op, *_):
        completed, claims = yield from op
        if claims and not lost:
            lost.append(claims.pop())
        return completed, claims

    workers.around_store_call(monkeypatch, url, "complete_and_claim", lose_first_reply)
    job = client.enqueue(send.bind())
    with Worker(client, registry, heartbeat_interval=0.05):
        client.wait(job, timeout=30)
    assert (len(calls), names(client.history(job))[2]) == (1, "job.released")


# Published settings


@pytest.mark.parametrize("reaper", [{}, {"held": Settings(retry=Retry(max_crashes=9))}], ids=["no code", "other code"])
def test_a_reaper_goes_by_the_settings_of_the_worker_that_claimed(client, release, reaper):
    registry, advance = Registry(lease=3000, on_dead=alert), stop_clock(client)
    options = {
        "held": {"at_most_once": True},
        "fragile": {"retry": Retry(max_crashes=1, delay=math.inf, max_delay=math.inf)},
        "usual": {},
    }
    refs = [
        client.enqueue(registry.task(lambda: release.wait(60), name=name, **each).bind())
        for name, each in options.items()
    ]
    with Worker(client, registry, heartbeat_interval=1000, poll_interval=1000) as worker:
        until(lambda: len(workers.engine(worker).slots.running) == len(refs))
        client.pause("default")
        advance(10 * 86_400)  # so long that its heartbeat's record has been dropped
        workers.on_loop(worker, lambda engine: engine.chores.remove_old())
        assert reap(client, **reaper) == len(refs)
        release.set()
    assert [client.get(job).state for job in refs] == ["dead", "dead", "pending"]
    assert sorted(alerted(client)) == [job.id for job in refs[:2]]


@one_store
def test_a_manager_goes_by_the_settings_of_its_dead_worker(client, gates, start_worker):
    gates.open("poison")
    job = client.enqueue(jobs.poison_once.bind())
    start_worker(JOBS, "--processes", "1", "--lease", "1h")
    assert reach(client, job, "dead").error.type == "WorkerLost"
    assert [each.args for each in client.jobs(task=jobs.mourn)] == [{"job_id": job.id}]
    assert len(gates.notes("poisoned")) == 1


# on_dead


def test_on_dead_fires_once_for_each_death_whatever_its_cause(url):
    registry = Registry(on_dead=alert, retry=Retry(max_attempts=2, delay=0))
    fine = registry.task(lambda: None, name="fine")
    fatal = raiser(registry, towline.Fatal("no"), "fatal")
    dying = [
        fatal,
        raiser(registry, OSError(), "exhausted"),
        call("fine", {"unknown": 1}),
        registry.task(lambda: math.nan, name="unstorable").bind(),
        registry.task(lambda: fine.bind().after(10**9), name="refused").bind(),
        registry.task(lambda: fatal, name="chain").bind(),
        fatal.otherwise(fatal),
    ]
    spared = [fine.bind(), fatal.otherwise(fine.bind()), raiser(registry, towline.Cancel()), fatal.using(expires=PAST)]
    with Sandbox(registry, alerts, url=url) as box:
        dead = [job.id for job in box.client.enqueue_many(each.using(meta={"tenant": "a"}) for each in dying)]
        box.client.enqueue_many(spared)
        box.drain(raise_errors=False)
        assert sorted(alerted(box.client)) == dead
        for job in box.enqueued(alert):
            assert (job.output, job.queue, job.priority) == ("dead", "alerts", 7)
            assert job.meta == {"tenant": "a", "towline.dead_job": str(job.args["job_id"])}
        box.client.retry(dead[0])
        box.drain(raise_errors=False)
        assert alerted(box.client)[len(dead) :] == dead[:1]


def test_on_dead_commits_with_the_death(client, url, monkeypatch):
    registry, failed = Registry(on_dead=alert), []
    job = client.enqueue(raiser(registry, towline.Fatal("no")))

    def fail_once(op, *_):
        yield from op
        if not failed:
            failed.append(True)
            raise towline.StoreError("after the job's update, and before its commit")

    workers.around_store_call(monkeypatch, url, "append", fail_once)
    Worker(client, registry).run(burst=True)
    assert (failed, client.get(job).state, alerted(client)) == ([True], "dead", [job.id])


@one_store
def test_on_dead_does_not_fire_for_a_job_that_it_made(client):
    registry = Registry(retry=Retry(max_attempts=1))
    bad = raiser(registry, OSError())

    @registry.task(limit=Limit(1, per="job_id"))
    def mourn(ctx: towline.Context, job_id: int):
        ctx.client.enqueue(bad)
        return bad

    client.enqueue(bad)
    Worker(client, registry, on_dead=mourn).run(burst=True)
    assert [(job.origin, job.state) for job in client.jobs()] == [("bad", "dead"), ("mourn", "dead"), ("bad", "dead")]


# expires


@pytest.mark.parametrize("flow", [{}, {"limit": Limit(1)}, {"limit": Limit(1, ordered=True)}, {"rate": Rate(1, 3600)}])
def test_an_expired_job_is_cancelled_as_it_comes_up_and_spends_nothing(client, flow):
    registry, events = Registry(), Events()
    send = registry.task(lambda: "sent", name="send", **flow)
    *late, prompt = client.enqueue_many([*[send.bind().using(expires=PAST)] * 12, send.bind().using(expires=3600)])
    client._do(client._core.write(None, drop_expiry_list))  # so that no sweep can get there first
    with Worker(client, registry, concurrency=2, listeners=[events]):
        assert client.wait(prompt, timeout=30) == "sent"
    for job in map(client.get, late):
        assert (job.state, job.error.type, job.attempt, job.started_at) == ("cancelled", "Expired", 0, None)
    assert names(client.history(late[0])) == ["job.enqueued", "job.cancelled"]
    assert client.report(late[0]).attempts == 0
    assert (len(events.named("job.started")), len(events.named("job.cancelled"))) == (1, len(late))


@one_store
def test_a_call_by_name_has_only_the_expiry_that_it_is_given():
    registry = Registry(expires=60)
    send = registry.task(lambda: None, name="send")
    with Sandbox(registry) as box:
        late = box.client.enqueue_many([send.bind(), call("send", expires=60), call("send")])
        box.advance(61)
        box.drain()
        assert [box.client.get(job).state for job in late] == ["cancelled", "cancelled", "completed"]


def expiry_list(db):
    return (yield from db.items([Span("expiries", "", "~", 1000)]))[0]


def drop_expiry_list(changes):
    yield from changes.db.drop_items((yield from expiry_list(changes.db)))


def test_a_job_that_waits_past_its_expiry_is_cancelled_without_a_claim(url):
    registry = Registry(expires=60)
    send = registry.task(lambda: None, name="send")
    rated = registry.task(lambda: None, name="rated", rate=Rate(1, 86_400))
    with Sandbox(registry, url=url) as box:
        client, soon = box.client, box.now + timedelta(seconds=60)
        client.pause("paused")
        client.enqueue(rated.bind())
        never = client.enqueue(send.bind(), delay=math.inf)
        waiting = client.enqueue_many(
            [
                *[send.bind().using(queue="paused")] * 600,
                send.bind().using(queue="paused", key="k"),
                send.bind().using(delay=3600, expires=soon),
                send.bind().using(expires=soon).after(never),
                rated.bind(),
                call("nobody_knows_it", expires=60),
                raiser(registry, OSError(), retry=Retry(delay=300)),
            ]
        )
        dependant = client.enqueue(send.bind().after(waiting[0], on_failure="run"))
        distant = client.enqueue(send.bind(), queue="paused", expires=timedelta(days=30))
        for seconds, expired in ((0, 0), (59, 0), (1, len(waiting))):
            box.advance(seconds)
            box.drain(raise_errors=False)
            assert len(list(client.jobs(state="cancelled", error_type="Expired"))) == expired
        assert (client.get(dependant).state, client.get(never).state) == ("completed", "scheduled")
        for days, state in ((1, "pending"), (28, "pending"), (1, "cancelled")):
            box.advance(timedelta(days=days))
            box.drain()
            assert client.get(distant).state == state
        assert operate(client, expiry_list) == []


@one_store
def test_a_running_worker_cancels_expired_jobs_of_its_own_accord(client):
    job = client.enqueue(call("nobody_knows_it"), expires=PAST)
    with Worker(client, alerts):
        assert reach(client, job, "cancelled").error.message.startswith("it expired at 2020-01-01T00:00:00")


def test_a_duration_counts_from_when_the_step_is_first_due(url):
    registry, starts = Registry(expires=25, retry=Retry(delay=10, multiplier=1)), []
    first = registry.task(lambda: None, name="first", expires=None)

    @registry.task
    def poll(name: str):
        starts.append((name, (box.now - began).total_seconds()))
        raise towline.Reschedule(delay=10) if name == "delayed" else OSError()

    chain = registry.task(lambda: poll.bind("continued").using(delay=30), name="chain")
    with Sandbox(registry, url=url) as box:
        began = box.now
        blocked = poll.bind("blocked").after(first.bind().using(delay=30))
        refs = box.client.enqueue_many([poll.bind("delayed").using(delay=30), blocked, chain.bind()])
        for seconds in (0, 30, 10, 10, 4):
            box.advance(seconds)
            box.drain(raise_errors=False)
        assert [box.client.get(job).state for job in refs] == ["scheduled", "retrying", "retrying"]
        box.advance(1)
        box.drain()
        assert {ended(box.client, job) for job in refs} == {("cancelled", "Expired")}
    assert sorted(starts) == [(name, at) for name in ("blocked", "continued", "delayed") for at in (30, 40, 50)]


def test_an_expiry_belongs_to_one_step_and_can_be_lifted(url):
    registry = Registry()
    send = registry.task(lambda: "sent", name="send")
    brief = registry.task(lambda: "sent", name="brief", expires=1)
    chain = registry.task(lambda: send.bind().using(delay=50), name="chain")
    with Sandbox(registry, url=url) as box:
        client = box.client
        continued = client.enqueue(chain.bind(), expires=10)
        box.drain()
        client.pause("default")
        overridden = client.enqueue(brief.bind(), expires=math.inf)
        replaced = client.enqueue(send.bind(), key="a", replace=True, expires=10)
        client.enqueue(send.bind(), key="a", replace=True)
        shortened = client.enqueue(send.bind(), key="b", replace=True)
        client.enqueue(send.bind(), key="b", replace=True, expires=10)
        by_version_1 = client.enqueue(send.bind(), expires=10)
        tamper(client, by_version_1, step=2)  # it continues a job and leaves `extra` as it was
        box.advance(50)
        box.drain()
        assert ended(client, shortened) == ("cancelled", "Expired")
        assert client.retry(shortened, states="cancelled") == 1
        client.resume("default")
        box.advance(50)
        box.drain()
        refs = continued, overridden, replaced, shortened, by_version_1
        assert [client.get(job).output for job in refs] == ["sent"] * len(refs)


@one_store
def test_an_attempt_that_has_started_outlasts_the_expiry(client, release):
    registry, advance = Registry(lease=3000), stop_clock(client)
    job = client.enqueue(registry.task(lambda: release.wait(60), name="slow").bind(), expires=10)
    with Worker(client, registry) as worker:
        reach(client, job, "running")
        advance(11)
        workers.on_loop(worker, lambda engine: engine.chores.cancel_expired())
        release.set()
        assert client.wait(job, timeout=30) is True


@pytest.mark.parametrize("commit", [True, False])
def test_a_job_that_expires_is_enqueued_in_the_callers_transaction(client, url, store, commit):
    with contextlib.closing(connect(url, autocommit=False)) as connection:
        tx = connection.pipeline() if store == "redis" else connection
        client.enqueue(call("send"), expires=60, tx=tx)
        if commit:
            tx.execute() if store == "redis" else tx.commit()
    assert (len(list(client.jobs())), len(operate(client, expiry_list))) == (commit, commit)


@pytest.mark.stores("redis")
def test_what_version_1_leaves_of_a_deleted_job_is_removed(client, url):
    deleted, kept, ours = client.enqueue_many([call("send", expires=60)] * 3)
    client.delete(ours)
    prefix = f"{{{url.partition('namespace=')[2]}}}:"
    with contextlib.closing(connect(url)) as raw:
        raw.delete(f"{prefix}job:{deleted.id}")
        assert raw.hlen(f"{prefix}extras") == 2
        operate(client, lambda db: db.expire(10))
        assert raw.hkeys(f"{prefix}extras") == [b"%d" % kept.id]


# Filters


def test_jobs_are_found_by_arguments_meta_and_origin(url):
    registry, order = Registry(), uuid.UUID(int=7)
    ship = registry.task(lambda carrier: None, name="ship")
    pack = registry.task(lambda: ship.bind("post"), name="pack")

    @registry.task(aliases=["old_checkout"])
    def checkout(ctx: towline.Context, how: str, order: object = None, note: str = ""):
        if how == "fails":
            raise towline.Fatal("no")
        if how == "transacts":
            ctx.begin()
        return pack.bind()

    with Sandbox(registry, url=url) as box:
        client = box.client

        def found(**filters):
            return [job.id for job in client.jobs(**filters)][::-1]

        chains = client.enqueue_many(
            [
                call("checkout", {"how": "returns", "order": order, "note": "é" * 600}, meta={"a": "1", "b": "é"}),
                call("old_checkout", {"how": "transacts", "order": order}, meta={"a": "1"}),
                call("checkout", {"how": "fails", "order": order}).otherwise(pack.bind()),
                call("checkout", {"how": "waits", "order": order}, delay=math.inf),
            ]
        )
        chains = [job.id for job in chains]
        client.complete(chains[-1], pack.bind(), expect=checkout)
        values = [1, True, "1", None, [1], [True], {"a": 1, "b": 2}]
        others = [client.enqueue(call("other", {"order": value})).id for value in values]
        client.enqueue_many([call("filler")] * 250)  # more than a page
        box.drain(raise_errors=False)

        assert found(task=ship) == found(origin=checkout) == found(args={"order": order}) == chains
        assert found(args={"carrier": "post"}) == chains
        assert found(task=checkout) == found(origin=ship) == found(contains=str(order)) == []
        assert found(args={"order": str(order), "how": "returns"}) == found(meta={"b": "é"}) == chains[:1]
        assert found(args={"note": "é" * 600}) == []  # it was too long to keep
        assert found(meta={"a": "1"}, origin="old_checkout") == chains[1:2]
        assert found(args={"order": order}, limit=2) == chains[2:]
        assert [found(args={"order": value}) for value in values] == [[job] for job in others]
        assert found(args={"order": {"a": 1}}) == found(meta={"a": ""}) == []


@one_store
async def test_the_async_client_has_the_same_filters(async_client):
    job, _ = await async_client.enqueue_many([call("a", {"n": 1}, meta={"m": "x"}), call("a", {"n": 2})])
    assert [each.id async for each in async_client.jobs(args={"n": 1}, meta={"m": "x"}, origin="a")] == [job.id]


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: Retry(only_on=("OSError",)), "only_on takes exception classes"),
        (lambda: Registry(at_most_once="yes"), "at_most_once"),
        (lambda: Registry(on_dead=print), "must be a task that takes job_id"),
        (lambda: Registry(on_dead=alert.bind(1)), "must be a task that takes job_id"),
        (lambda: Registry(on_dead=Registry().task(lambda job: None, name="t")), "one argument, job_id"),
        (lambda: Registry(expires=PAST), "number of seconds or a timedelta"),
        (lambda: Worker(towline.Client("sqlite:///:memory:"), alerts, expires=5), "fixed as it is enqueued"),
        (lambda: call("t", expires=0), "more than zero"),
        (lambda: call("t", expires="soon"), "a timedelta or a datetime"),
        (lambda: call("t", expires=datetime(2030, 1, 1)), "no time zone"),
        (lambda: towline.Client("sqlite:///:memory:").jobs(args=[1]), "keyed by parameter name"),
        (lambda: towline.Client("sqlite:///:memory:").jobs(args={"a": object()}), "args"),
        (lambda: towline.Client("sqlite:///:memory:").jobs(meta={"a": 1}), "meta"),
    ],
)
def test_mistakes_are_named(mistake, message):
    with pytest.raises((towline.ConfigError, towline.InvalidJob), match=message):
        mistake()
