"""Workers behind PgBouncer, and wake-ups that come by another way than the store."""

import queue
from contextlib import contextmanager
from types import SimpleNamespace

import pytest

import towline
from tests.support import servers, workers
from tests.support.network import with_options
from tests.support.processes import Process
from tests.support.steps import Ledger, transaction
from tests.support.stores import query
from tests.support.waiting import until
from towline._db.address import parse

NEVER = 3600


@pytest.fixture
def app():
    tasks, news = towline.Registry(), queue.SimpleQueue()

    @tasks.task
    def echo(value: int) -> int:
        news.put(value)
        return value

    @tasks.task
    def linger(ctx: towline.Context) -> None:
        news.put("started")
        ctx.signal.wait(120)
        news.put(ctx.signal.reason)

    @tasks.task
    def write(ctx: towline.Context, statement: str) -> towline.Call[int]:
        ctx.begin().execute(statement)
        return echo.bind(0)

    @tasks.task
    async def awrite(ctx: towline.AsyncContext, statement: str) -> None:
        await (await ctx.begin()).execute(statement)

    return SimpleNamespace(**locals(), next=lambda: news.get(timeout=60))


@pytest.fixture
def pooled(url, postgres_url):
    """`url` through a pooler with fewer server connections than it has clients."""
    direct = with_options(postgres_url, namespace=parse(url).namespace)
    with servers.PgBouncer(direct, settings={"default_pool_size": 3}) as pooler:
        yield pooler.url


def elsewhere(url, notify, code):
    """Use a client in another process, whose wake-ups can only come through a server."""
    script = f"import towline\nwith towline.Client({url!r}, notify={notify!r}) as client: {code}"
    with Process("-c", script) as process:
        assert process.wait(60) == 0


@contextmanager
def deaf_but_for_wake_ups(url, notify, app):
    with towline.Client(url, notify=notify) as client:
        client.migrate()
        with towline.Worker(client, app.tasks, poll_interval=NEVER, heartbeat_interval=NEVER, lease=3 * NEVER):
            client.enqueue(app.echo.bind(0))
            assert app.next() == 0
            yield client


def enqueue_resume_and_cancel_from_elsewhere(url, notify, client, app):
    elsewhere(url, notify, "client.enqueue(towline.call('echo', {'value': 1}))")
    assert app.next() == 1

    client.pause("paused")
    held = client.enqueue(app.echo.bind(2), queue="paused", priority=1)
    running = client.enqueue(app.linger.bind())
    assert (app.next(), client.get(held).state) == ("started", "pending")
    elsewhere(url, notify, "client.resume('paused')")
    assert app.next() == 2
    elsewhere(url, notify, f"client.cancel({running.id})")
    assert app.next() == "cancelled"


@pytest.mark.stores("postgres")
@pytest.mark.parametrize("notify", [None, False], ids=["default", "off"])
def test_behind_a_pooler_polling_carries_everything(pooled, notify, app):
    with towline.Client(pooled, notify=notify) as client:
        client.migrate()
        with towline.Worker(client, app.tasks):
            enqueue_resume_and_cancel_from_elsewhere(pooled, notify, client, app)


@pytest.mark.stores("postgres")
def test_behind_a_pooler_a_direct_url_carries_wake_ups(pooled, postgres_url, app):
    with deaf_but_for_wake_ups(pooled, postgres_url, app) as client:
        enqueue_resume_and_cancel_from_elsewhere(pooled, postgres_url, client, app)


@pytest.mark.stores("postgres")
async def test_behind_a_pooler_transactions_work_and_leave_nothing_in_the_session(pooled, app):
    ledger = Ledger(pooled)
    async with towline.AsyncClient(pooled) as client:
        await client.migrate()
        jobs = [await client.enqueue(app.awrite.bind(ledger.insert(n)), key=str(n)) for n in range(10)]
        with towline.Client(pooled) as blocking, transaction(pooled) as tx:
            tx.prepare_threshold = None
            jobs += [blocking.enqueue(app.write.bind(ledger.insert(n)), tx=tx) for n in range(10, 20)]
            tx.commit()
        async with towline.Worker(client, app.tasks):
            for job in jobs:
                await client.wait(job, timeout=60)
    assert ledger.entries() == list(range(20))
    leftovers = """SELECT name FROM pg_settings WHERE source = 'session' AND setting <> reset_val
                   AND name NOT IN ('application_name', 'client_encoding')
                   UNION SELECT name FROM pg_prepared_statements"""
    assert [query(pooled, leftovers) for _ in range(3)] == [[]] * 3


@pytest.mark.stores("postgres", "mariadb")
@pytest.mark.parametrize("notifier", ["redis", "nats"])
def test_another_server_carries_wake_ups(request, url, notifier, app):
    notify = request.getfixturevalue(f"{notifier}_url")
    with deaf_but_for_wake_ups(url, notify, app) as client:
        enqueue_resume_and_cancel_from_elsewhere(url, notify, client, app)


@pytest.mark.stores("postgres", "mariadb")
@pytest.mark.parametrize("notifier", [servers.Redis, servers.Nats], ids=["redis", "nats"])
def test_a_lost_notifier_means_polling_until_it_returns(url, notifier, app):
    # So while it listens, only a wake-up can start a job; and while it does not, only the quick poll.
    with notifier() as server, towline.Client(url, notify=server.url) as client:
        client.migrate()
        with workers.with_timings(towline.Worker(client, app.tasks), poll_when_listening=NEVER) as worker:
            for value, change, expected in [(1, server.start, True), (2, server.crash, False), (3, server.start, True)]:
                change()
                until(lambda expected=expected: workers.engine(worker).wakeups.listening == expected, 60)
                elsewhere(url, server.url, f"client.enqueue(towline.call('echo', {{'value': {value}}}))")
                assert app.next() == value
