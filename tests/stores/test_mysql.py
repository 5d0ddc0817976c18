"""What is particular to MySQL and MariaDB: InnoDB's locks at REPEATABLE READ, the planner, and session settings."""

import dataclasses
from contextlib import closing, contextmanager

import pymysql
import pytest

import towline
from tests.support.bare_store import CLAIMANT, START, Bench, new
from tests.support.steps import Ledger, behind, sql, states, transaction
from tests.support.stores import query
from towline import call
from towline._store.mysql.health import check_version
from towline._store.values import ClaimRequest, Filter
from towline.testing import Sandbox

pytestmark = pytest.mark.stores("mariadb", "mysql")

tasks = towline.Registry()


@tasks.task
def work(value=None):
    return value


@tasks.task
def relay() -> towline.Call[object]:
    return work.bind().after(work.bind())


@pytest.fixture
def box(url):
    with Sandbox(tasks, url=url) as box:
        yield box


@pytest.fixture
def table(url):
    return Ledger(url, create=False).table.removesuffix("ledger")


@contextmanager
def with_snapshot(url, *, impatient=False):
    with transaction(url) as tx:
        sql(tx, "SET SESSION TRANSACTION ISOLATION LEVEL REPEATABLE READ")
        sql(tx, "SET autocommit = 0 /*M!110602 , innodb_snapshot_isolation = OFF */")  # or it refuses newer rows
        if impatient:
            sql(tx, "SET innodb_lock_wait_timeout = 1")
        sql(tx, "START TRANSACTION WITH CONSISTENT SNAPSHOT")
        yield tx


def everything(client, tx):
    """Returns a function that does every kind of write, to jobs of its own."""
    name = call("idle").using
    blockers = client.enqueue_many([name(), name(), name(key=f"held {id(tx)}")])
    parent = client.enqueue(name().after(*blockers, name()))
    client.cancel(spare := client.enqueue(name()))

    def write():
        client.enqueue(name(), tx=tx)
        client.enqueue_many([name(key=f"{kind} {id(tx)}") for kind in ("held", "new", "newer")], tx=tx)
        assert client.cancel([2**40], tx=tx) == 0
        client.complete(blockers[0], tx=tx)
        client.retry(spare, states=["cancelled"], tx=tx)
        assert client.cancel(parent, cascade=True, tx=tx) == 2
        assert client.delete([parent, *blockers, spare], cascade=True, tx=tx) == 6

    return write


def test_open_transactions_at_repeatable_read_stall_neither_each_other_nor_workers(box, url):
    client = box.client
    with with_snapshot(url, impatient=True) as first, with_snapshot(url, impatient=True) as second:
        for write in [everything(client, first), everything(client, second)]:
            write()
        jobs = client.enqueue_many([relay.bind(), *(work.bind().using(key=str(key)) for key in range(20))])
        box.drain()
        assert set(states(client, *jobs)) == {"completed"}
        assert client.delete(jobs, cascade=True) == 22
        first.commit()
        second.commit()
    assert len(list(client.jobs())) == 6


def test_a_key_is_judged_by_the_present_and_not_by_the_snapshot(box, url):
    client = box.client
    finished = client.enqueue(work.bind(), key="old")
    with with_snapshot(url) as tx:
        box.drain()
        holder = client.enqueue(work.bind(), key="new")
        old, duplicate = client.enqueue_many([work.bind().using(key=key) for key in ("old", "new")], tx=tx)
        tx.commit()
    assert old.created and old.id != finished.id
    assert (duplicate.id, duplicate.created) == (holder.id, False)


def test_blockers_are_judged_by_the_present_and_not_by_the_snapshot(box, url):
    client = box.client
    blocker, head = client.enqueue_many([call("idle"), call("idle")])
    with with_snapshot(url) as tx:
        parent = client.enqueue(work.bind().after(blocker))
        family = client.enqueue(call("idle").after(call("idle").after(head)))
        with pytest.raises(towline.TowlineError, match="waits on"):
            client.delete(blocker, tx=tx)
        with pytest.raises(towline.InvalidJob, match="wait on itself"):
            client.complete(head, work.bind().after(family), expect="idle", tx=tx)
        assert client.cancel(family, cascade=True, tx=tx) == 2
        client.complete(blocker, tx=tx)
        tx.commit()
    box.drain()
    assert states(client, parent) == ["completed"]


def test_our_own_deadlock_is_retried(client, url):
    first, second = client.enqueue_many([call("idle"), call("idle")])
    with transaction(url) as tx:
        client.enqueue_many([call("idle")] * 50, tx=tx)  # InnoDB undoes the transaction that has written less.
        client.get(second, tx=tx, lock=True)
        with behind(url, tx, lambda: client.cancel([first, second]), then=tx.commit) as cancelling:
            assert client.get(first, tx=tx, lock=True).state == "pending"
    assert cancelling.result() == 2


def test_a_deadlock_in_the_callers_transaction_is_the_callers_to_retry(client, url):
    first, second = client.enqueue_many([call("idle"), call("idle")])
    with transaction(url) as heavy, transaction(url) as light:
        client.enqueue_many([call("idle")] * 50, tx=heavy)
        client.get(second, tx=heavy, lock=True)
        client.cancel(first, tx=light)
        with behind(url, heavy, lambda: client.cancel(second, tx=light)) as cancelling:
            client.get(first, tx=heavy, lock=True)
        with pytest.raises(pymysql.OperationalError, match="Deadlock"):
            cancelling.result()
        light.commit()
    assert states(client, first, second) == ["pending", "pending"]


@pytest.mark.parametrize(
    "setting",
    [
        "SET NAMES latin1",
        "SET sql_mode = 'ANSI,NO_BACKSLASH_ESCAPES'",
        "/*M! SET sql_mode = 'EMPTY_STRING_IS_NULL' */",
        "SET time_zone = '+13:00'",
        "SET auto_increment_increment = 7, auto_increment_offset = 3",
        "USE information_schema",
    ],
)
def test_the_callers_settings_change_no_job(client, url, setting):
    text = "é😀 \\' %s ?"
    reference = client.get(client.enqueue(call("now")))
    with transaction(url) as tx:
        sql(tx, setting)
        refs = client.enqueue_many([call(text, {text: n}, queue=text, key=f"{text}{n}") for n in range(3)], tx=tx)
        inside = [client.get(ref, tx=tx) for ref in refs]
        assert client.delete(client.enqueue(call("gone"), tx=tx), tx=tx) == 1
        tx.commit()
    assert inside == [client.get(ref) for ref in refs]
    assert [(job.task, job.queue, job.args) for job in inside] == [(text, text, {text: n}) for n in range(3)]
    assert 0 <= (inside[0].created_at - reference.created_at).total_seconds() < 600


@pytest.mark.parametrize(
    "setting",
    [
        "SET sql_safe_updates = 1, max_join_size = 1",
        "SET sql_select_limit = 1",
        "SET sql_mode = 'ANSI_QUOTES' /*M! , sql_mode = 'ORACLE,EMPTY_STRING_IS_NULL' */",
        "SET SESSION TRANSACTION ISOLATION LEVEL SERIALIZABLE",
    ],
)
def test_every_kind_of_write_works_under_the_callers_settings_and_leaves_them_alone(client, url, setting):
    def settings():
        with tx.cursor() as cursor:
            cursor.execute("SELECT @@sql_safe_updates, @@sql_big_selects, @@sql_select_limit, @@sql_mode")
            return cursor.fetchall()

    blockers = client.enqueue_many([call("idle")] * 15)
    with transaction(url) as tx:
        sql(tx, setting)
        before = settings()
        everything(client, tx)()
        parent = client.enqueue(call("idle").after(*blockers), tx=tx)
        assert client.cancel(blockers, tx=tx) == 15
        assert settings() == before
        tx.commit()
    assert len(list(client.blockers(parent))) == 15


def test_serializable_transactions_take_different_keys_side_by_side(client, url):
    with transaction(url) as first, transaction(url) as second:
        for key, tx in enumerate([first, second]):
            sql(tx, "SET SESSION TRANSACTION ISOLATION LEVEL SERIALIZABLE")
            sql(tx, "SET innodb_lock_wait_timeout = 1")
            assert client.enqueue(call("idle"), key=str(key), tx=tx).created


def test_a_wait_for_a_key_that_times_out_leaves_no_named_lock(client, url):
    with transaction(url) as holder, transaction(url) as waiter:
        client.enqueue(call("idle"), key="k", tx=holder)
        sql(waiter, "SET innodb_lock_wait_timeout = 1")
        with pytest.raises(pymysql.OperationalError, match="Lock wait timeout"):
            client.enqueue(call("idle"), key="k", tx=waiter)
        with waiter.cursor() as cursor:
            cursor.execute("SELECT RELEASE_ALL_LOCKS()")
            assert cursor.fetchone() == (0,)


def test_a_job_too_large_for_the_server_is_refused_before_anything_is_written(url):
    [(limit,)] = query(url, "SELECT @@max_allowed_packet")
    if limit > 2**26:
        pytest.skip("this server's max_allowed_packet is too large to reach cheaply")
    with towline.Client(url, max_payload=2**30) as client, transaction(url) as tx:
        client.migrate()
        with pytest.raises(towline.InvalidJob, match="max_allowed_packet"):
            client.enqueue_many([*[call("small")] * 6000, call("big", {"text": "é" * (limit // 4)})], tx=tx)
        client.enqueue(call("after"), tx=tx)
        tx.commit()
        assert [job.task for job in client.jobs()] == ["after"]


def test_deleting_jobs_leaves_no_row_behind(client, url, table):
    job = client.enqueue(relay.bind(), key="k")
    towline.Worker(client, tasks).run(burst=True)
    with transaction(url) as tx:
        assert client.delete([job, 2**40], cascade=True, tx=tx) == 2
        tx.commit()
    for name in ("jobs", "keys", "edges", "marks", "history"):
        assert query(url, f"SELECT * FROM {table}{name}") == []
    assert query(url, f"SELECT * FROM {table}records WHERE kind = 'progress'") == []


def test_a_migration_that_stopped_half_way_can_be_finished(client, url, table):
    query(url, f"DROP TABLE {table}records, {table}history")
    with towline.Client(url) as fresh:
        fresh.migrate()
        assert fresh.cancel(fresh.enqueue(call("idle"))) == 1


def test_reads_along_a_backlog_touch_few_rows_in_few_round_trips(url):
    with Bench(url) as bench:
        ready = bench.insert([new(priority=index // 2000) for index in range(4000)])
        bench.insert([new(task="lined", part=f"p{index % 50:02}") for index in range(4000)])
        bench.insert([new("scheduled", delay=9, gate="g", place=9) for _ in range(2000)])

        def cost(op):
            def rows_read(db):
                counters = yield from db.query("SHOW SESSION STATUS LIKE 'Handler_read%'")
                return sum(int(value) for _, value in counters)

            def measured(db):
                before, running, reply, trips = (yield from rows_read(db)), op(db), None, 0
                try:
                    while True:
                        reply = yield running.send(reply)
                        trips += 1
                except StopIteration:
                    return (yield from rows_read(db)) - before, trips

            return bench.run(measured)

        ten = ClaimRequest(10, ["t"], None)
        far = [(-1, START, ready[3995]), (0, START, ready[1900])]
        for index, (op, most_trips) in enumerate(
            [
                (lambda db: db.complete_and_claim([], ten, CLAIMANT), 2),
                (lambda db: db.complete_and_claim([], ten._replace(after=far), CLAIMANT), 2),
                (lambda db: db.complete_and_claim([], ten._replace(lanes=[("t", "default")]), CLAIMANT), 2),
                (lambda db: db.lane_heads(None), 3),
                (lambda db: db.partition_heads("lined", "default", "", 100), 5),
                (lambda db: db.next_due(), 1),
                (lambda db: db.promote_due(10), 1),
                (lambda db: db.finished_groups("", 100), 2),
                (lambda db: db.running_groups(), 1),
                (lambda db: db.slots_in_use(["g"]), 1),
                (lambda db: db.first_at_gates(["g"]), 1),
                (lambda db: db.page(Filter(), None, 10), 3),
            ]
        ):
            rows, trips = cost(op)
            assert rows < 600 and trips <= most_trips, f"operation {index}: {rows} rows in {trips} round trips"


def test_a_process_that_freezes_in_a_transaction_loses_its_locks(url):
    with Bench(url) as bench:
        [job] = bench.insert([new()])
        frozen = Bench(url)
        frozen.store = dataclasses.replace(frozen.store, timeout=1)

        def freeze(db):
            yield from db.lock([job])
            assert [row.id for row in bench.lock([job])] == [job]

        with closing(frozen.pool), pytest.raises(towline.StoreError, match="lost the connection"):
            frozen.run(freeze)


@pytest.mark.parametrize("version", ["5.7.44-log", "10.5.23-MariaDB", "5.5.5-10.5.9-MariaDB-1:10.5.9+maria"])
def test_a_server_without_skip_locked_is_refused(version):
    with pytest.raises(towline.ConfigError, match=r"MySQL 8 or MariaDB 10\.6"):
        check_version(version)


@pytest.mark.parametrize("version", ["8.0.28", "9.1.0-commercial", "5.5.5-10.6.0-MariaDB", "11.4.2-MariaDB-log"])
def test_later_servers_are_accepted(version):
    assert check_version(version) is None
