"""Every server that carries wake-ups, held to the same tests."""

import asyncio
import gc
import threading
import time
from contextlib import ExitStack, closing

import pytest

from tests.notify.listening import apart, listening, new_namespace
from tests.support import servers
from tests.support.network import with_options
from tests.support.processes import Process
from tests.support.proxy import Proxy
from tests.support.stores import query
from tests.support.waiting import async_until, until
from towline._db.address import parse
from towline._notify import notifier as timings
from towline._notify.contract import Wake
from towline._store.notifiers import notifier_for, probe

SERVERS = {"postgres": servers.Postgres, "redis": servers.Redis, "nats": servers.Nats}

PROGRAM = """if True:
    import os, sys
    from tests.notify.listening import apart
    from towline._notify.contract import Wake
    new = lambda: apart(*sys.argv[1:])
"""


@pytest.fixture(params=SERVERS)
def kind(request):
    return request.param


@pytest.fixture
def server_url(request, kind):
    return request.getfixturevalue(f"{kind}_url")


@pytest.fixture
def namespace():
    return new_namespace()


@pytest.fixture
def new(namespace):
    with ExitStack() as stack:
        yield lambda url, namespace=namespace: stack.enter_context(closing(apart(url, namespace)))


def sending_threads():
    return {thread for thread in threading.enumerate() if thread.name == "towline-notify"}


def warnings(caplog):
    return [record.getMessage() for record in caplog.records if record.levelname in ("WARNING", "ERROR")]


async def test_every_listener_hears_the_same_draw_and_each_message_has_its_own(server_url, new):
    sender = new(server_url)
    async with listening(new(server_url)) as one, listening(new(server_url)) as two:
        for wake in (Wake.WORK, Wake.ABORT | Wake.EARLY):
            sender.send(wake)
            await one.until(wake)
            await two.until(wake)
    assert one.wakes == two.wakes == [Wake.WORK, Wake.ABORT | Wake.EARLY]
    assert one.draws == two.draws
    assert len(set(one.draws)) == 2


async def test_namespaces_are_apart(server_url, new):
    async with listening(new(server_url)) as heard:
        stranger = new(server_url, new_namespace())
        stranger.send(Wake.ABORT)
        stranger.close()
        new(server_url).send(Wake.WORK)
        await heard.until(Wake.WORK)
    assert heard.wakes == [Wake.WORK]


async def test_the_first_goes_at_once_and_those_that_follow_go_as_one(server_url, new, monkeypatch):
    monkeypatch.setattr("towline._notify.notifier._EARLY_MERGE_WINDOW", 3600)
    sender = new(server_url)
    async with listening(new(server_url)) as heard:
        sender.send(Wake.EARLY)
        await heard.until(Wake.EARLY)
        for wake in [Wake.WORK, Wake.ABORT] * 20:
            sender.send(wake)
            await asyncio.sleep(0.001)
        sender.close()
        await heard.until(Wake.ABORT)
        sender.send(Wake.EVERYONE)  # It starts again.
        await heard.until(Wake.EVERYONE)
    assert heard.wakes == [Wake.EARLY, Wake.WORK | Wake.ABORT, Wake.EVERYONE]


async def test_the_last_of_a_burst_from_many_threads_is_not_lost(server_url, new):
    sender = new(server_url)
    async with listening(new(server_url)) as heard:
        await asyncio.gather(
            *(asyncio.to_thread(lambda: [sender.send(Wake.WORK) for _ in range(20_000)]) for _ in "abcd")
        )
        sender.send(Wake.ABORT)
        await heard.until(Wake.ABORT)
    assert set(heard.wakes) <= {Wake.WORK, Wake.ABORT, Wake.WORK | Wake.ABORT}


async def test_a_process_hears_its_own_wake_up_once(server_url, new):
    notifier = new(server_url)
    async with listening(notifier) as heard, listening(new(server_url)) as elsewhere:
        notifier.send(Wake.WORK)
        await elsewhere.until(Wake.WORK)
        new(server_url).send(Wake.ABORT)
        await heard.until(Wake.ABORT)
    assert heard.wakes == [Wake.WORK | Wake.EVERYONE, Wake.ABORT]


async def test_other_messages_on_the_channel_are_ignored(server_url, new):
    notifier = new(server_url)
    async with listening(notifier) as heard:
        publisher = notifier._transport.publisher()
        origin = "0" * 16
        for text in ["", "é", "wake", f"wake x 1 {origin}", f"wake 64 1 {origin}", f"wake 65 7 {origin}"]:
            await asyncio.to_thread(publisher.publish, text)
        await asyncio.to_thread(publisher.close)
        await heard.until(Wake.WORK)
    assert (heard.wakes, heard.draws, heard.states) == ([Wake.WORK], [7], [True])


async def test_a_probe_goes_round_and_wakes_nobody(server_url, new):
    notifier = new(server_url)
    async with listening(notifier) as heard:
        assert 0 < await probe(notifier, 30) < 30
        new(server_url).send(Wake.WORK)
        await heard.until(Wake.WORK)
    assert heard.wakes == [Wake.WORK]


@pytest.mark.parametrize("sending", ["kept = new(); kept.send(Wake.WORK)", "new().send(Wake.WORK)"])
async def test_a_script_that_exits_at_once_still_sends(server_url, namespace, new, sending):
    by_name = server_url.replace("127.0.0.1", "localhost")  # Names are resolved as the interpreter shuts down.
    patient = "from towline._notify import notifier; notifier._FLUSH_TIMEOUT = 30"
    async with listening(new(server_url)) as heard:
        with Process("-c", f"{PROGRAM}    {patient}; {sending}", by_name, namespace) as process:
            await heard.until(Wake.WORK)
            assert (process.wait(), process.output) == (0, "")


async def test_both_sides_of_a_fork_go_on_sending(server_url, namespace, new):
    program = """
    import asyncio, gc
    from tests.notify.listening import listening

    notifier = new()

    async def deliver(wake):
        async with listening(new()) as heard:
            notifier.send(wake)
            await heard.until(wake)

    asyncio.run(deliver(Wake.WORK))
    if (child := os.fork()) == 0:
        gc.collect()
        asyncio.run(deliver(Wake.ABORT))
        sys.exit()
    assert os.waitpid(child, 0)[1] == 0
    asyncio.run(deliver(Wake.EARLY))
    """
    async with listening(new(server_url)) as heard:
        with Proxy(server_url) as proxy, Process("-c", PROGRAM + program, proxy.url, namespace) as process:
            assert await asyncio.to_thread(process.wait, 60) == 0
            await heard.until(Wake.EARLY)
    assert proxy.connections == 5, "three listeners and two senders, unless the child broke its parent's connection"
    assert heard.wakes == [Wake.WORK, Wake.ABORT, Wake.EARLY]


def test_a_notifier_that_is_dropped_leaves_no_thread(server_url, namespace):
    before = sending_threads()
    notifier = apart(server_url, namespace)
    notifier.send(Wake.WORK)
    [thread] = sending_threads() - before
    del notifier
    gc.collect()
    until(lambda: not thread.is_alive())


async def test_a_server_that_is_lost_and_returns(kind, new, caplog):
    with SERVERS[kind]() as server:
        listener, sender = new(server.url), new(server.url)
        async with listening(listener) as heard:
            sender.send(Wake.WORK)
            await heard.until(Wake.WORK)

            server.crash()
            await heard.until_states(True, False)
            sender.send(Wake.ABORT)
            await async_until(lambda: len(warnings(caplog)) >= 2)
            assert await probe(listener, 1) is None

            await asyncio.to_thread(server.start)
            await heard.until_states(True, False, True)
            sender.send(Wake.EARLY)
            await heard.until(Wake.EARLY)
        sender.close()
    assert sorted(line.split()[1] for line in warnings(caplog)) == ["receive", "send"]


async def test_the_process_hears_itself_while_the_server_is_away(server_url, new):
    with Proxy(server_url) as proxy:
        proxy.refuse()
        notifier = new(proxy.url)
        async with listening(notifier, connected=False) as heard:
            notifier.send(Wake.WORK)
            await heard.until(Wake.WORK)
            assert heard.states == []
            proxy.resume()
            await heard.until_states(True)


async def test_a_stale_connection_is_replaced_without_a_word(server_url, new, caplog):
    with Proxy(server_url) as proxy:
        sender = new(proxy.url)
        async with listening(new(server_url)) as heard:
            sender.send(Wake.WORK)
            await heard.until(Wake.WORK)
            proxy.cut()
            sender.send(Wake.ABORT)
            await heard.until(Wake.ABORT)
        sender.close()
    assert warnings(caplog) == []


async def test_a_silent_connection_is_noticed(server_url, new, monkeypatch):
    monkeypatch.setattr(timings, "_PING_INTERVAL", 0.02)
    with Proxy(server_url) as proxy:
        async with listening(new(proxy.url)) as heard:
            requests = proxy.requests
            await async_until(lambda: proxy.requests > requests + 3, what="pings")
            assert heard.states == [True]
            with monkeypatch.context() as impatient:
                impatient.setattr(timings, "TIMEOUT", 0.2)
                requests = proxy.requests
                await async_until(lambda: proxy.requests > requests + 1 or len(heard.states) > 1)
                proxy.stall()
                await async_until(lambda: heard.states[-1] is False)
            proxy.resume()
            await async_until(lambda: heard.states[-1] is True)
            new(server_url).send(Wake.WORK)
            await heard.until(Wake.WORK)


def test_closing_gives_up_on_a_silent_server(server_url, new):
    before = sending_threads()
    with Proxy(server_url) as proxy:
        proxy.stall()
        notifier = new(proxy.url)
        notifier.send(Wake.WORK)
        until(lambda: proxy.connections)
        notifier.close()
        [thread] = sending_threads() - before  # still waiting for the server
        proxy.refuse()
        until(lambda: not thread.is_alive())


async def test_a_listener_that_is_turned_away_backs_off_and_logs_once(server_url, new, caplog):
    with Proxy(server_url) as proxy:
        proxy.stall()
        began = time.monotonic()
        async with listening(new(proxy.url), connected=False) as heard:
            await async_until(lambda: proxy.cut() or proxy.connections > 6)
    assert time.monotonic() - began > 0.7  # the shortest that five doubling pauses can be
    assert (heard.states, len(warnings(caplog))) == ([], 1)


async def test_behind_a_pooler_sending_works_and_listening_gives_one_hint(postgres_url, namespace, new, caplog):
    with servers.PgBouncer(postgres_url, settings={"default_pool_size": 2}) as pooler:
        pooled = notifier_for(parse(with_options(pooler.url, namespace=namespace)), None)
        async with listening(pooled, connected=False) as behind, listening(new(postgres_url)) as direct:
            await async_until(lambda: warnings(caplog))
            for count in range(1, 11):
                pooled.send(Wake.WORK)
                await async_until(lambda count=count: len(direct.wakes) == count)
            assert await probe(pooled, 30) is None
        pooled.close()
        assert query(pooler.url, "SELECT name FROM pg_prepared_statements") == []
        assert query(pooler.url, "SELECT pg_listening_channels()") == []
    assert (len(behind.wakes), behind.states) == (10, [])
    [hint] = warnings(caplog)
    assert "`notify=`" in hint


async def test_a_wake_up_waits_for_no_standby(new):
    with servers.Postgres(settings={"synchronous_standby_names": "absent"}) as server:
        assert await probe(new(server.url), 30) is not None


async def test_sentinel_failover(new):
    with servers.RedisSentinel() as group:
        sender = new(group.url)
        async with listening(new(group.url)) as heard:
            sender.send(Wake.WORK)
            await heard.until(Wake.WORK)
            await asyncio.to_thread(group.fail_over)
            await heard.until_states(True, False, True)
            sender.send(Wake.ABORT)
            await heard.until(Wake.ABORT)
        sender.close()


async def test_a_cluster_carries_wake_ups_between_nodes_and_outlives_one(new):
    with servers.RedisCluster() as cluster:
        sender = new(f"redis+cluster://127.0.0.1:{cluster.nodes[-1].port}")
        async with listening(new(cluster.url)) as heard:
            sender.send(Wake.WORK)
            await heard.until(Wake.WORK)
            cluster.nodes[0].crash()
            await heard.until_states(True, False, True)
            sender.send(Wake.ABORT)
            await heard.until(Wake.ABORT)
        sender.close()


@pytest.mark.parametrize(
    ("server_class", "settings", "login"),
    [
        (servers.Nats, {"authorization": {"token": "right/1"}}, "{}%2F1"),
        (servers.Nats, {"authorization": {"user": "app", "password": "right/1"}}, "app:{}%2F1"),
        (servers.Redis, {"user": "app on >right/1 allchannels allcommands"}, "app:{}%2F1"),
    ],
)
async def test_logins_are_used_and_never_logged(server_class, settings, login, new, caplog):
    with server_class(settings=settings) as server:
        right, wrong = (server.url.replace("://", f"://{login.format(word)}@") for word in ("right", "hunter2"))
        assert await probe(new(right), 30) is not None
        async with listening(new(wrong), connected=False) as heard:
            await async_until(lambda: warnings(caplog))
    assert heard.states == []
    assert "hunter2" not in caplog.text
