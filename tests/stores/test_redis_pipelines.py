"""Redis's transactions: enqueueing in a caller's MULTI, and a step's fenced pipeline."""

import sqlite3
import threading
from contextlib import closing, suppress

import pytest

import towline
from tests.support import servers
from tests.support.needs import need_module
from tests.support.proxy import Proxy
from tests.support.stores import connect
from towline._store.redis.connection import BlockingConnection


@pytest.fixture(scope="module")
def server():
    with servers.Redis() as server:
        yield server


@pytest.fixture
def url(server):
    server.command("FLUSHALL")
    return server.url


@pytest.fixture
def raw(url):
    with closing(connect(url)) as raw:
        yield raw


@pytest.fixture
def tasks():
    return towline.Registry()


def work(client, tasks):
    towline.Worker(client, tasks).run(burst=True)


def note(n=0):
    return towline.call("note", {"n": n})


def test_a_job_exists_only_once_the_caller_executes(client, raw):
    with raw.pipeline() as pipeline:
        pipeline.set("order", 7)
        first, second = client.enqueue_many([note(1), note(2).using(delay=60)], tx=pipeline)
        assert list(client.jobs()) == []
        raw.script_flush()
        pipeline.execute()
    assert raw.get("order") == b"7"
    assert [(job.id, job.state, job.args) for job in client.jobs()] == [
        (second.id, "scheduled", {"n": 2}),
        (first.id, "pending", {"n": 1}),
    ]


def test_a_dropped_or_beaten_pipeline_leaves_no_job(client, raw):
    with raw.pipeline() as pipeline:
        client.enqueue(note(), tx=pipeline)
    with raw.pipeline() as pipeline:
        pipeline.watch("stock")
        with pytest.raises(towline.TransactionError, match=r"multi\(\) first"):
            client.enqueue(note(), tx=pipeline)
        pipeline.multi()
        client.enqueue(note(), tx=pipeline)
        raw.set("stock", 0)
        with pytest.raises(need_module("redis").WatchError):
            pipeline.execute()
    assert list(client.jobs()) == []


def test_a_multi_that_the_callers_client_resends_enqueues_once(client, url):
    redis = need_module("redis")
    with Proxy(url) as proxy, redis.Redis("127.0.0.1", proxy.port) as resending:
        pipeline = resending.pipeline().incr("sent")
        job = client.enqueue(note(), tx=pipeline)
        proxy.drop_reply(b"\r\nEXEC\r\n")
        assert pipeline.execute()[0] == 2
    assert [each.id for each in client.jobs()] == [job.id]


async def test_an_async_pipeline(async_client, url):
    async with need_module("redis.asyncio").Redis.from_url(url, decode_responses=True) as raw:
        with pytest.raises(towline.TransactionError, match="not a MULTI"):
            await async_client.enqueue(note(), tx=raw.pipeline(transaction=False))
        async with raw.pipeline() as pipeline:
            job = await async_client.enqueue(note(), tx=pipeline.set("order", 7))
            with pytest.raises(towline.JobNotFound):
                await async_client.get(job)
            await pipeline.execute()
        assert ((await async_client.get(job)).state, await raw.get("order")) == ("pending", "7")


@pytest.mark.parametrize(
    "act",
    [
        lambda client, job, tx: client.enqueue(note(), key="k", tx=tx),
        lambda client, job, tx: client.enqueue_many([note(), note().after(job)], tx=tx),
        lambda client, job, tx: client.get(job, tx=tx),
        lambda client, job, tx: client.complete(job, tx=tx),
        lambda client, job, tx: client.cancel(job, tx=tx),
        lambda client, job, tx: client.delete(job, tx=tx),
        lambda client, job, tx: client.retry(job, tx=tx),
    ],
)
def test_anything_but_a_plain_enqueue_is_refused_and_adds_nothing(client, raw, act):
    job, pipeline = client.enqueue(note()), raw.pipeline().set("order", 7)
    with pytest.raises(towline.TransactionError, match="only plain enqueues"):
        act(client, job, pipeline)
    assert pipeline.execute() == [True]
    assert [each.state for each in client.jobs()] == ["pending"]


def test_what_cannot_be_atomic_with_the_store_is_refused(client, raw, url):
    with closing(sqlite3.connect(":memory:")) as sql, closing(connect(url.replace("/0", "/1"))) as other:
        for tx, reason in [
            (sql, "cannot commit together with jobs that are kept in Redis"),
            (raw, "runs each command at once"),
            (raw.pipeline(transaction=False), "not a MULTI"),
            (need_module("redis.asyncio").Redis.from_url(url).pipeline(), "is asynchronous"),
            (other.pipeline(), "another Redis server or database"),
        ]:
            with pytest.raises(towline.TransactionError, match=reason):
                client.enqueue(note(), tx=tx)
    assert list(client.jobs()) == []


@pytest.mark.parametrize("own_source", [False, True])
def test_a_steps_commands_commit_with_its_continuation_and_its_jobs(client, raw, tasks, own_source):
    seen = []
    add = raw.register_script("return redis.call('INCRBY', KEYS[1], 10)")

    @tasks.task
    def first(ctx: towline.Context) -> towline.Call[None]:
        source = raw.pipeline if own_source else None
        with ctx.prepare(source) as pipeline:
            pipeline.incr("count")
        pipeline = ctx.begin(source)
        add(keys=["count"], client=pipeline)
        ctx.client.enqueue(note(), tx=pipeline)
        seen.append((raw.get("count"), list(client.jobs(task="note"))))
        return last.bind().after(last.bind(), last.bind())

    @tasks.task
    async def last(ctx: towline.AsyncContext) -> None:
        pipeline = await ctx.begin()
        await ctx.client.enqueue(note(), tx=pipeline.incrby("count", 100))

    job = client.enqueue(first.bind())
    raw.script_flush()
    work(client, tasks)
    assert seen == [(b"1", [])]
    assert (client.get(job).state, client.get(job).step, raw.get("count")) == ("completed", 2, b"311")
    assert len(list(client.jobs(task="note"))) == 4


def raising(pipeline):
    raise ValueError("no")


def executing(pipeline):
    with suppress(towline.TransactionError):
        pipeline.execute()


@pytest.mark.parametrize(
    ("misstep", "message"),
    [
        (raising, "no"),
        (executing, "must not execute"),
        (lambda pipeline: pipeline.reset(), "must not execute, watch or reset"),
        (lambda pipeline: pipeline.execute_command("NONSENSE"), "ran none of it"),
        (lambda pipeline: pipeline.hset("order", "paid", True), "its HSET cannot be sent: Invalid input"),
        (lambda pipeline: pipeline.set("name", "\ud800"), "its SET cannot be sent"),
        (lambda pipeline: pipeline.select(1), "cannot hold SELECT"),
        (lambda pipeline: pipeline.execute_command("exec"), "cannot hold exec"),
    ],
)
def test_a_failed_step_runs_none_of_its_commands(client, raw, tasks, misstep, message):
    @tasks.task
    def step(ctx: towline.Context) -> None:
        pipeline = ctx.begin().incr("count")
        ctx.client.enqueue(note(), tx=pipeline)
        misstep(pipeline)

    job = client.enqueue(step.bind())
    work(client, tasks)
    assert [(each.id, each.state) for each in client.jobs()] == [(job.id, "retrying")]
    assert message in client.get(job).error.message
    assert raw.get("count") is None


def test_a_pipeline_is_no_use_after_its_step(client, tasks):
    kept = []

    @tasks.task
    def step(ctx: towline.Context) -> None:
        kept.append(ctx.begin())

    client.enqueue(step.bind())
    work(client, tasks)
    with pytest.raises(towline.TransactionError, match="has ended"):
        kept[0].incr("count").execute()


def test_a_command_that_fails_as_it_runs_is_logged(client, raw, tasks, caplog):
    @tasks.task
    def step(ctx: towline.Context) -> None:
        ctx.begin().set("name", "x").incr("name")

    job = client.enqueue(step.bind())
    work(client, tasks)
    assert (client.get(job).state, raw.get("name")) == ("completed", b"x")
    assert "Redis refused its INCRBY" in caplog.text


@pytest.mark.parametrize("moment", ["WATCH", "MULTI"])
@pytest.mark.parametrize(
    ("rival", "outcome"),
    [
        (lambda client, job: client.cancel(job), ("cancelled", None)),
        (lambda client, job: client.enqueue(note().after(job)), ("completed", b"1")),
    ],
)
def test_a_job_that_changes_just_before_the_commit_is_looked_at_again(
    client, raw, tasks, monkeypatch, moment, rival, outcome
):
    @tasks.task
    def step(ctx: towline.Context) -> None:
        ctx.begin().incr("count")

    job, send, rivals = client.enqueue(step.bind()), BlockingConnection.send, [rival]

    def racing(connection, commands):
        if commands[0][0] == moment and rivals:
            rivals.pop()(client, job)
        return send(connection, commands)

    monkeypatch.setattr(BlockingConnection, "send", racing)
    work(client, tasks)
    assert not rivals
    assert (client.get(job).state, raw.get("count")) == outcome
    assert not list(client.jobs(state="blocked"))


def test_a_step_whose_reply_is_lost_commits_once(url, raw, tasks):
    @tasks.task
    def step(ctx: towline.Context) -> None:
        with ctx.prepare() as pipeline:
            pipeline.incr("prepared")
        ctx.begin().incr("count")

    with Proxy(url) as proxy, towline.Client(proxy.url, notify=False) as client:
        job = client.enqueue(step.bind())
        dropped = [proxy.drop_reply(b"\r\nprepared\r\n"), proxy.drop_reply(b"\r\ncount\r\n")]
        work(client, tasks)
        assert all(each.is_set() for each in dropped)
        assert (client.get(job).state, client.report(job).attempts) == ("completed", 1)
    assert raw.mget("prepared", "count") == [b"1", b"1"]


def test_a_dropped_pipeline_has_caused_only_provisional_events(url, raw):
    events = []
    with towline.Client(url, listeners=[events.append]) as client, raw.pipeline() as pipeline:
        client.enqueue(note(), tx=pipeline)
        assert list(client.jobs()) == []
    assert [(event.name, event.provisional) for event in events] == [("job.enqueued", True)]


@pytest.mark.parametrize("options", [{"decode_responses": True}, {"protocol": 3}, {"encoding": "latin-1"}], ids=str)
def test_the_callers_settings_do_not_matter(client, url, options):
    text = "é🙂"
    with need_module("redis").Redis.from_url(url, **options) as theirs, theirs.pipeline() as pipeline:
        ref = client.enqueue(towline.call(text, {text: text}, queue=text), tx=pipeline)
        pipeline.execute()
    job = client.get(ref)
    assert (job.task, job.queue, job.args) == (text, text, {text: text})


def test_more_steps_than_connections_all_commit(client, raw, tasks):
    together = threading.Barrier(25)

    @tasks.task
    def step(ctx: towline.Context) -> None:
        ctx.begin().incr("count")
        together.wait(60)

    client.enqueue_many([step.bind()] * 25)
    towline.Worker(client, tasks, concurrency=25).run(burst=True)
    assert (raw.get("count"), client.stats()["completed"]) == (b"25", 25)
