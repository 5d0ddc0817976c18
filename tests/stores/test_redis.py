"""What only Redis does to a queue: it forgets, evicts, fills up, fails over, and is spread over a cluster."""

import asyncio
import logging
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from pathlib import Path

import pytest

import towline
from tests.support import servers
from tests.support.needs import need_module
from tests.support.processes import Process
from tests.support.proxy import Proxy
from tests.support.stores import connect, private_namespace
from tests.support.waiting import until
from towline._jobs.outcome import Completion
from towline._ops.transactions import transact
from towline._store.redis import scripts
from towline._store.redis import session as redis_session
from towline._store.redis.connection import BlockingConnection
from towline._store.values import Claimant, ClaimRequest
from towline.testing import Sandbox

QUICK = {"poll_interval": 0.05, "heartbeat_interval": 0.2, "recovery": towline.Retry(delay=0.05, max_delay=0.2)}

tasks = towline.Registry()


@tasks.task
async def double(n: int) -> int:
    return 2 * n


@tasks.task
def total(ctx: towline.Context) -> int:
    return sum(ctx.outputs(double))


@tasks.task
async def fan_out(count: int) -> towline.Call[int]:
    return total.bind().after(*(double.bind(n) for n in range(count)))


@tasks.task
def count_in(ctx: towline.Context, key: str) -> None:
    ctx.begin().incr(key)


@tasks.task(limit=towline.Limit(1))
async def limited() -> None:
    pass


@tasks.task(keep=0)
async def bulky(text: str) -> None:
    pass


@pytest.fixture
def url(redis_url):
    with private_namespace(redis_url) as url:
        yield url


def states(client):
    return Counter(job.state for job in client.jobs())


def warnings(url):
    with towline.Client(url) as client:
        backend = client._core.backend
        return backend.pool.run(transact(backend.store, backend.store.warnings))


def exercise(url):
    """Every script runs at least once."""
    with Sandbox(tasks, url=url) as box:
        client = box.client
        keyed = client.enqueue(double.bind(4), key="k", delay=60)
        assert not client.enqueue(double.bind(5), key="k").created
        parent, gated = client.enqueue_many([fan_out.bind(5), limited.bind()])
        box.advance(60)
        box.drain()
        assert [client.wait(job, timeout=0) for job in (keyed, parent, gated)] == [8, 20, None]
        assert client.stats().states["completed"] == 8
        assert client.delete(parent, cascade=True) == 6


def test_a_restart_keeps_the_jobs_and_the_worker_carries_on():
    with servers.Redis(durable=True) as server, towline.Client(server.url) as client:
        client.pause("default")
        jobs = client.enqueue_many(double.bind(n) for n in range(20))
        with towline.Worker(client, tasks, **QUICK):
            server.crash()
            with pytest.raises(towline.StoreError, match="cannot connect"):
                client.enqueue(double.bind(0))
            server.start()
            client.resume("default")
            assert [client.wait(job, timeout=30) for job in jobs] == list(range(0, 40, 2))


def test_a_server_that_comes_back_empty_is_used_afresh():
    with servers.Redis() as server, towline.Client(server.url) as client, towline.Worker(client, tasks, **QUICK):
        lost = client.enqueue_many(double.bind(n).using(delay=3600) for n in range(3))[-1]
        server.restart()
        with pytest.raises(towline.JobNotFound):
            client.get(lost)
        assert client.wait(client.enqueue(double.bind(21)), timeout=30) == 42


def test_settings_that_lose_jobs_are_named_with_their_remedy():
    with servers.Redis(settings={"maxmemory-policy": "allkeys-lru"}) as server:
        eviction, persistence = warnings(server.url)
        assert "allkeys-lru" in eviction and "`maxmemory-policy noeviction`" in eviction
        assert "`appendonly yes`" in persistence
        server.command("CONFIG", "SET", "maxmemory-policy", "volatile-lru", "appendonly", "yes")
        [receipts] = warnings(server.url)
        assert "receipts" in receipts and "volatile-lru" in receipts
        server.command("CONFIG", "SET", "maxmemory-policy", "noeviction")
        assert warnings(server.url) == []


def documented_user(server):
    """The URL of a user who has only the permissions that the manual lists."""
    manual = (Path(__file__).parents[2] / "docs" / "redis.md").read_text(encoding="utf-8")
    [line] = [line for line in manual.splitlines() if line.startswith("ACL SETUSER")]
    server.command(*line.split())
    return server.url.replace("//", "//app:s3cret@")


def doctor(url):
    with Process("-m", "towline", "doctor", "--url", url) as process:
        return process.wait(60), " ".join(process.output.split())


def test_a_user_with_the_documented_permissions_can_do_everything():
    with servers.Redis(durable=True) as server:
        url = documented_user(server)
        with towline.Client(url) as client, closing(connect(url)) as raw:
            pipeline = raw.pipeline()
            job = client.enqueue(count_in.bind("{towline}:count"), tx=pipeline)
            pipeline.execute()
            towline.Worker(client, tasks).run(burst=True)
            assert (client.get(job).state, raw.get("{towline}:count")) == ("completed", b"1")
        status, report = doctor(url)
        assert status == 0 and "wake-up arrived" in report
        server.command("ACL", "SETUSER", "app", "~{*", "&towline.*")  # A sandbox has a namespace of its own.
        exercise(url)
        assert server.command("ACL", "LOG") == []
        with towline.Client(url.replace("s3cret", "wr0ng")) as client, pytest.raises(towline.StoreError) as refusal:
            client.stats()
        assert "password" in str(refusal.value) and "wr0ng" not in str(refusal.value)


@pytest.mark.parametrize("how", ["forbidden", "renamed"])
def test_it_works_without_info_and_config_and_doctor_says_what_it_cannot_see(how):
    renamed = {"rename-command INFO": '""', "rename-command CONFIG": "secret"}
    with servers.Redis(settings=renamed if how == "renamed" else {}) as server:
        url = documented_user(server) if how == "forbidden" else server.url
        server.command("ACL", "SETUSER", "app", "-@dangerous", "~{*", "&towline.*")
        exercise(url)
        status, report = doctor(url)
        assert status == 0 and "may not run INFO" in report


def test_a_user_who_lacks_a_command_is_refused_before_half_a_job_is_written():
    with servers.Redis() as server:
        url = documented_user(server)
        with towline.Client(url) as client:
            client.migrate()
        server.command("ACL", "SETUSER", "app", "-zadd", "-ltrim")
        with towline.Client(url) as client:
            for options in ({}, {"key": "k"}):
                with pytest.raises(towline.StoreError, match=r"may not run.* LTRIM, ZADD"):
                    client.enqueue(double.bind(1), **options)
            assert client.stats()["pending"] == 0
        assert server.command("KEYS", "*:job:*") == []
        status, report = doctor(url)
        assert status == 1 and "LTRIM, ZADD" in report


def test_a_starting_worker_logs_the_warnings(caplog):
    with servers.Redis(settings={"maxmemory-policy": "allkeys-lru"}) as server, towline.Client(server.url) as client:
        towline.Worker(client, tasks).run(burst=True)
    assert any("may evict jobs" in each.getMessage() and each.levelno == logging.WARNING for each in caplog.records)


def test_an_evicted_job_does_not_stop_the_others(url):
    with towline.Client(url) as client, closing(connect(url)) as raw:
        lost, kept = client.enqueue(double.bind(1), key="k"), client.enqueue(double.bind(2))
        raw.delete(f"{{{client._core.backend.address.namespace}}}:job:{lost.id}")
        again = client.enqueue(double.bind(3), key="k")
        towline.Worker(client, tasks).run(burst=True)
        assert [client.wait(job, timeout=0) for job in (kept, again)] == [4, 6]
        assert client.stats().states["pending"] == 0


@pytest.mark.parametrize(("script", "options"), [(scripts.INSERT, {}), (scripts.COMMIT, {"key": "k"})])
def test_a_resent_enqueue_makes_one_job(url, script, options):
    with Proxy(url) as proxy, towline.Client(proxy.url, notify=False) as client:
        client.enqueue(total.bind(), **options)  # so that the server has the script
        dropped = proxy.drop_reply(script.sha.encode())
        job = client.enqueue(double.bind(1), **options)
        assert dropped.is_set() and job.created
        assert [each.id for each in client.jobs(task=double)] == [job.id]


def test_a_write_whose_receipt_was_evicted_does_not_take_effect_twice(monkeypatch):
    def evict_receipts_first(connection, *arguments):
        server.command("CONFIG", "SET", "maxmemory", 1)
        until(lambda: not server.command("KEYS", "*receipt*"))
        server.command("CONFIG", "SET", "maxmemory", 0)
        reconnect(connection, *arguments)

    reconnect = BlockingConnection.open
    with (
        servers.Redis(settings={"maxmemory-policy": "volatile-lru"}) as server,
        Proxy(server.url) as proxy,
        towline.Client(proxy.url, notify=False) as client,
    ):
        client.enqueue(total.bind())
        proxy.drop_reply(scripts.INSERT.sha.encode())
        monkeypatch.setattr(BlockingConnection, "open", evict_receipts_first)
        with pytest.raises(towline.StoreError, match="evicts keys"):
            client.enqueue(double.bind(1))
        assert len(list(client.jobs(task=double))) == 1


def test_a_request_is_not_resent_once_its_receipt_may_have_expired(url, monkeypatch):
    with Proxy(url) as proxy, towline.Client(f"{proxy.url}&socket_timeout=600", notify=False) as client:
        client.enqueue(total.bind())
        dropped = proxy.drop_reply(scripts.INSERT.sha.encode())
        monkeypatch.setattr(redis_session, "monotonic", lambda: 121 if dropped.is_set() else 0)
        with pytest.raises(towline.StoreError, match="lost the connection"):
            client.enqueue(double.bind(1))


def test_a_resent_commit_is_not_taken_for_a_conflict(url):
    with Proxy(url) as proxy, towline.Client(proxy.url, notify=False) as client:
        job = client.enqueue(double.bind(1), key="k")
        dropped = proxy.drop_reply(scripts.COMMIT.sha.encode())
        assert client.cancel(job) == 1
        assert dropped.is_set()
        assert [event.name for event in client.history(job)] == ["job.enqueued", "job.cancelled"]


def test_a_resent_claim_gets_the_same_jobs(url):
    with Proxy(url) as proxy, towline.Client(proxy.url, notify=False) as client:
        towline.Worker(client, tasks).run(burst=True)
        jobs = client.enqueue_many(double.bind(n) for n in range(6))
        dropped = proxy.drop_reply(scripts.COMPLETE_AND_CLAIM.sha.encode())
        towline.Worker(client, tasks, concurrency=2).run(burst=True)
        assert dropped.is_set()
        assert [(client.wait(job, timeout=0), client.report(job).attempts) for job in jobs] == [
            (2 * n, 1) for n in range(6)
        ]


def test_a_full_server_refuses_new_jobs_and_still_drains():
    with servers.Redis() as server, towline.Client(server.url) as client:
        client.enqueue_many(bulky.bind("x" * 50_000) for _ in range(100))
        parent = client.enqueue(fan_out.bind(3), priority=1)
        server.command("CONFIG", "SET", "maxmemory", "3mb")
        for options in ({}, {"key": "k"}):
            with pytest.raises(towline.StoreError, match=r"out of memory.*maxmemory"):
                client.enqueue(double.bind(1), **options)
        assert states(client) == {"pending": 101}
        with towline.Worker(client, tasks, **QUICK):
            assert client.wait(parent, timeout=30) == 6
            until(lambda: not list(client.jobs(task=bulky)))
            until(lambda: server.command("INFO", "memory")["used_memory"] < 2.8 * 2**20)
            assert client.wait(client.enqueue(double.bind(1)), timeout=30) == 2


def test_a_sentinel_failover_under_load():
    with servers.RedisSentinel() as group, towline.Client(group.url) as client:
        client.pause("default")
        before = client.enqueue_many(count_in.bind("steps") for _ in range(300))
        client.resume("default")
        with closing(connect(group.primary.url)) as raw:
            raw.set("replicated", 1)
            assert raw.wait(1, 30_000) == 1
            with towline.Worker(client, tasks, lease=2, reap_interval=0.2, **QUICK):
                until(lambda: raw.exists("steps"))
                group.primary.crash()
                during = client.enqueue(double.bind(21))  # it waits for the new primary
                assert client.wait(during, timeout=60) == 42
                until(lambda: client.stats().states["completed"] == len(before) + 1, 60)
        assert group.primary.command("GET", "steps") == b"300"
        with towline.Client(f"{group.url}x") as lost, pytest.raises(towline.StoreError, match="no service called"):
            lost.stats()


def test_a_planned_failover_loses_no_acknowledged_job():
    with servers.RedisSentinel() as group, towline.Client(group.url) as steady:
        old, acknowledged = group.primary, []
        [new] = [node for node in group.nodes if node is not old]

        def enqueue(client):
            acknowledged.append((client.enqueue(double.bind(len(acknowledged))).id, {"n": len(acknowledged)}))

        def start_failover():
            with suppress(need_module("redis").ResponseError):  # until this Sentinel has seen the replica
                return group.sentinels[-1].command("SENTINEL", "FAILOVER", group.service)

        def promoted():
            with suppress(need_module("redis").ConnectionError):  # Sentinel hangs up on its clients as it promotes it
                return new.command("ROLE")[0] == b"master"

        enqueue(steady)
        until(start_failover)
        until(lambda: enqueue(steady) or promoted())
        with towline.Client(group.url) as newcomer:
            for client in (newcomer, steady) * 5:
                enqueue(client)
        assert old.command("ROLE")[0] == b"master"  # so it would still have taken them
        with towline.Client(new.url) as direct:
            assert sorted((job.id, job.args) for job in direct.jobs()) == acknowledged


@pytest.fixture(scope="module")
def cluster():
    with servers.RedisCluster() as cluster:
        yield cluster


def test_every_script_runs_on_a_cluster(cluster):
    exercise(cluster.url)


def test_a_namespace_is_found_on_whichever_node_has_its_slot(cluster):
    homes = {cluster.node_for(f"{{shop{n}}}"): f"shop{n}" for n in range(20)}
    assert len(homes) == 3
    for node, namespace in homes.items():
        with towline.Client(f"{cluster.url}?namespace={namespace}") as client:
            job = client.enqueue(double.bind(1))
        assert node.command("EXISTS", f"{{{namespace}}}:job:{job.id}")


def test_a_cluster_named_as_one_server_is_explained(cluster):
    stranger = next(node for node in cluster.nodes if node is not cluster.node_for("{towline}"))
    with towline.Client(stranger.url) as client, pytest.raises(towline.StoreError, match=r"redis\+cluster://"):
        client.stats()


def test_pipelines_on_a_cluster_keep_to_the_namespaces_slot(cluster):
    import redis

    with (
        towline.Client(f"{cluster.url}?namespace=piped") as client,
        redis.RedisCluster(host="127.0.0.1", port=cluster.nodes[0].port) as raw,
    ):
        with pytest.raises(towline.TransactionError, match="not a MULTI"):
            client.enqueue(double.bind(1), tx=raw.pipeline())
        pipeline = raw.pipeline(transaction=True)
        pipeline.set("{piped}:count", 10)
        near = client.enqueue(count_in.bind("{piped}:count"), tx=pipeline)
        pipeline.execute()
        far = client.enqueue(count_in.bind("count"))
        towline.Worker(client, tasks).run(burst=True)
        assert (client.get(near).state, raw.get("{piped}:count")) == ("completed", b"11")
        assert "must contain {piped}" in client.get(far).error.message
        assert (client.get(far).state, raw.get("count")) == ("retrying", None)


def test_a_slot_that_is_being_moved_is_left_alone_and_then_followed():
    with servers.RedisCluster() as cluster, towline.Client(f"{cluster.url}?socket_timeout=1") as client:
        first = client.enqueue(double.bind(1))
        old = cluster.node_for("{towline}")
        new = next(node for node in cluster.nodes if node is not old)
        slot = old.command("CLUSTER", "KEYSLOT", "{towline}")
        new.command("CLUSTER", "SETSLOT", slot, "IMPORTING", old.command("CLUSTER", "MYID"))
        old.command("CLUSTER", "SETSLOT", slot, "MIGRATING", new.command("CLUSTER", "MYID"))
        with pytest.raises(towline.StoreError, match="not serving the namespace's slot"):
            client.enqueue(double.bind(2))
        keys = old.command("CLUSTER", "GETKEYSINSLOT", slot, 1000)
        old.command("MIGRATE", "127.0.0.1", new.port, "", 0, 30_000, "KEYS", *keys)
        for node in (new, *cluster.nodes):
            node.command("CLUSTER", "SETSLOT", slot, "NODE", new.command("CLUSTER", "MYID"))
        second = client.enqueue(double.bind(3))
        assert [job.id for job in client.jobs()] == [second.id, first.id] == [2, 1]


def test_every_script_runs_on_valkey():
    with servers.Valkey() as server:
        exercise(server.url)


@pytest.mark.parametrize("read_only", ["yes", "no"])
def test_a_replica_is_refused_even_if_it_takes_writes(read_only):
    with servers.Redis() as primary, towline.Client(primary.url) as client:
        client.enqueue(double.bind(1))
        settings = {"replicaof": f"127.0.0.1 {primary.port}", "replica-read-only": read_only}
        with servers.Redis(settings=settings) as replica, towline.Client(replica.url) as mistaken:
            until(lambda: replica.command("INFO", "replication")["master_link_status"] == "up")
            with pytest.raises(towline.StoreError, match="is a replica"):
                mistaken.enqueue(double.bind(2))
            assert mistaken.stats()["pending"] == 1
            status, report = doctor(replica.url)
            assert status == 1 and "is a replica" in report


def test_cancelling_a_batch_that_is_being_drained_gets_through(url):
    with towline.Client(url) as client:
        started = threading.Event()
        endless = towline.Registry()

        @endless.task
        async def again() -> None:
            started.set()
            raise towline.Reschedule(delay=0)

        jobs = client.enqueue_many(again.bind() for _ in range(3000))
        with towline.Worker(client, endless, concurrency=20):
            assert started.wait(30)
            assert client.cancel(jobs) == 3000
        assert client.stats().states["cancelled"] == 3000


def test_many_callers_changing_one_job_all_get_through(url):
    with towline.Client(url) as client, ThreadPoolExecutor(8) as callers:
        blocker = client.enqueue(double.bind(1))
        replaced = callers.map(lambda n: client.enqueue(double.bind(n), key="k", replace=True), range(200))
        waiting = callers.map(lambda _: client.enqueue(total.bind().after(blocker)), range(200))
        assert [job.created for job in replaced].count(True) == 1
        jobs = list(waiting)
        towline.Worker(client, tasks).run(burst=True)
        assert [client.wait(job, timeout=0) for job in jobs] == [2] * 200


def test_several_workers_admit_under_one_limit(url):
    shared, running, most = towline.Registry(), set(), []

    @shared.task(limit=towline.Limit(3))
    async def visit(n: int) -> None:
        running.add(n)
        most.append(len(running))
        await asyncio.sleep(0.001)
        running.discard(n)

    with towline.Client(url) as client, ExitStack() as workers:
        for _ in range(4):
            workers.enter_context(towline.Worker(client, shared, **QUICK))
        client.enqueue_many(visit.bind(n) for n in range(200))
        until(lambda: client.stats().states["completed"] == 200, 60)
    assert len(most) == 200 and max(most) <= 3


def test_several_workers_fan_in_thousands_of_children(url):
    with towline.Client(url) as client:
        job = client.enqueue(fan_out.bind(10_000))
        with towline.Worker(client, tasks, concurrency=100), towline.Worker(client, tasks, concurrency=100):
            assert client.wait(job, timeout=120) == 10_000 * 9_999
        assert client.report(job).attempts == 2


def test_a_claim_sends_no_command_for_any_one_job():
    def commands(count, crowd):
        with towline.Client(f"{server.url}?namespace=n{count}_{crowd}", notify=False) as client:
            client.enqueue_many(towline.call("foreign", {}).using(priority=9) for _ in range(crowd))
            client.enqueue_many(double.bind(n).using(delay=3600) for n in range(crowd))
            client.enqueue_many(double.bind(n) for n in range(count))
            backend, claimant = client._core.backend, Claimant(1, 2, "w")
            server.command("SCRIPT", "LOAD", scripts.COMPLETE_AND_CLAIM.text)
            server.command("CONFIG", "RESETSTAT")
            want = ClaimRequest(count, ["double"], None)
            _, claims = backend.pool.run(transact(backend.store, lambda db: db.complete_and_claim([], want, claimant)))
            done = [Completion(claim.id, claim.token, "0") for claim in claims]
            ids, _ = backend.pool.run(transact(backend.store, lambda db: db.complete_and_claim(done, None, claimant)))
            assert len(ids) == count
            calls = server.command("INFO", "commandstats")
            return {name: each["calls"] for name, each in calls.items() if "client" not in name}

    with servers.Redis() as server:
        one, many = commands(1, 1), commands(200, 2000)
    assert many == one | {"cmdstat_mget": one["cmdstat_mget"] + 5}  # arguments are read in chunks of up to 64


def test_deleting_jobs_leaves_no_keys_of_theirs(url):
    with towline.Client(url) as client, closing(connect(url)) as raw:
        client.enqueue_many([fan_out.bind(3), limited.bind(), double.bind(1).using(key="k")])
        towline.Worker(client, tasks).run(burst=True)
        client.enqueue_many([limited.bind(), double.bind(1).using(delay=60), total.bind().after(double.bind(2))])
        client.delete(client.jobs())
        towline.Worker(client, tasks).run(burst=True)  # it drops the pointer to the limited job's partition
        keys = raw.scan_iter(f"{{{client._core.backend.address.namespace}}}*", count=1000)
        assert {key.decode().split(":")[1] for key in keys} <= {
            "last_id",
            "clock",
            "record",
            "records",
            "expiry",
            "receipt",
        }


def test_a_unix_socket():
    server = servers.Redis()
    server.settings["unixsocket"] = path = server.directory / "redis.sock"
    with server:
        exercise(f"redis+unix://{path}")
