"""Schedules that a client makes, and what it can do to those from code."""

import asyncio
import random
import sys
import zoneinfo
from collections import Counter
from contextlib import closing
from datetime import UTC, datetime, timedelta
from functools import partial

import pytest

import towline
from tests.support import workers
from tests.support.stores import connect
from tests.support.waiting import async_until, until
from towline import ConfigError, ScheduleInfo, ScheduleNotFound, Worker
from towline._ops.schedules import listing, run_time
from towline.testing import Sandbox

MONDAY = datetime(2027, 3, 22, tzinfo=UTC)
HOUR = timedelta(hours=1)

one_store = pytest.mark.stores("sqlite")
on_sql = pytest.mark.stores("sqlite", "postgres", "mariadb", "mysql")
on_sql_servers = pytest.mark.stores("postgres", "mariadb", "mysql")


class App:
    def __init__(self):
        self.tasks, self.ticks = towline.Registry(), []

        @self.tasks.task
        async def digest(ctx: towline.AsyncContext, tenant: str = ""):
            self.ticks.append((tenant, ctx.tick))

        self.digest = digest

    def hours(self):
        return [tick.hour for _, tick in self.ticks]

    def count(self, tenant):
        return sum(each == tenant for each, _ in self.ticks)


@pytest.fixture
def app():
    return App()


@pytest.fixture
def box(app, url):
    with Sandbox(app.tasks, url=url, now=MONDAY) as box:
        yield box


@pytest.fixture(params=["from code", "at run time"])
def hourly(request, app, url):
    """A sandbox with one schedule, of each kind in turn."""
    if request.param == "from code":
        app.tasks.every(3600, app.digest.bind("a"), name="hourly", missed="all")
    with Sandbox(app.tasks, url=url, now=MONDAY) as box:
        if request.param == "at run time":
            box.client.schedule("hourly", app.digest.bind("a"), every=3600, missed="all")
        yield box


def run_for(box, **duration):
    box.advance(timedelta(**duration))
    box.drain()


def counting(monkeypatch, url, *names):
    calls = Counter()
    for name in names:
        workers.around_store_call(monkeypatch, url, name, lambda op, *_, name=name: calls.update([name]) or op)
    return calls


def test_each_tenant_ticks_in_its_own_zone_until_it_is_removed(app, box):
    for zone in ("Europe/Berlin", "Asia/Tokyo"):
        box.client.schedule(zone, app.digest.bind(zone), cron="0 7 * * *", tz=zone)
    run_for(box, days=1)
    assert [tick.isoformat() for _, tick in app.ticks] == ["2027-03-22T07:00:00+01:00", "2027-03-23T07:00:00+09:00"]
    assert list(box.client.schedules(prefix="Europe/")) == [
        ScheduleInfo(
            name="Europe/Berlin",
            task="digest",
            args={"tenant": "Europe/Berlin"},
            timing="0 7 * * *",
            tz="Europe/Berlin",
            paused=False,
            next_tick=MONDAY + 30 * HOUR,
            last_tick=MONDAY + 6 * HOUR,
            last_job=box.enqueued()[0].id,
        )
    ]
    assert [box.client.unschedule("Asia/Tokyo") for _ in range(2)] == [True, False]
    run_for(box, days=1)
    assert (app.count("Europe/Berlin"), app.count("Asia/Tokyo")) == (2, 1)


def test_replacing_keeps_the_position_unless_the_timing_changes(app, box):
    box.client.schedule("s", app.digest.bind("old"), cron="0 2 * * *")
    box.advance(3 * HOUR)
    box.client.schedule("s", app.digest.bind("old"), cron="0 2 * * *")
    box.client.schedule("s", app.digest.bind("new"), cron="0 2 * * *")
    box.drain()
    box.advance(9 * HOUR)
    box.client.schedule("s", app.digest.bind("new"), cron="0 3 * * *")
    box.drain()
    run_for(box, days=1)
    assert app.ticks == [("new", MONDAY + 2 * HOUR), ("new", MONDAY + 27 * HOUR)]
    box.client.pause_schedule("s")
    box.client.schedule("s", app.digest.bind("new"), every=60)
    run_for(box, hours=1)
    assert len(app.ticks) == 2 and next(box.client.schedules()).paused


@one_store
@pytest.mark.parametrize("missed", ["skip", "latest", "all"])
@pytest.mark.parametrize("overlap", [False, True])
def test_both_kinds_follow_the_same_rules(app, url, missed, overlap):
    options, chance = {"missed": missed, "overlap": overlap}, random.Random(7)
    app.tasks.every(60, app.digest.bind("code"), **options)
    with Sandbox(app.tasks, url=url, now=MONDAY) as box:
        box.client.schedule("other", app.digest.bind("run time"), every=60, **options)
        for _ in range(12):
            chance.choice([box.client.pause, box.client.resume])("default")
            run_for(box, seconds=chance.choice([30, 60, 60, 210]))
        box.client.resume("default")
        box.drain()
    code, run_time = ([tick for tenant, tick in app.ticks if tenant == kind] for kind in ("code", "run time"))
    assert code == run_time and len(code) > 1


def test_ticks_that_fall_in_a_pause_are_not_made_up(app, hourly):
    hourly.advance(HOUR)
    hourly.client.resume_schedule("hourly")  # it is not paused, so it keeps the tick that it is owed
    hourly.drain()
    hourly.client.pause_schedule("hourly")
    run_for(hourly, hours=2)
    [info] = hourly.client.schedules()
    assert (info.paused, info.next_tick, info.args) == (True, None, {"tenant": "a"})
    hourly.advance(2 * HOUR)  # with no worker
    hourly.client.resume_schedule("hourly")
    run_for(hourly, hours=1)
    assert app.hours() == [1, 6]


def test_a_run_by_hand_moves_nothing(app, hourly):
    before = list(hourly.client.schedules())
    job = hourly.client.run_schedule("hourly")
    assert list(hourly.client.schedules()) == before and hourly.client.get(job).args == {"tenant": "a"}
    hourly.client.pause_schedule("hourly")
    hourly.client.run_schedule("hourly", tick=MONDAY - 5 * HOUR)
    hourly.drain()
    assert sorted(app.hours()) == [0, 19]


def test_a_name_that_no_schedule_has_is_an_error_and_leaves_nothing(client):
    for act in (client.pause_schedule, client.resume_schedule, client.run_schedule):
        with pytest.raises(ScheduleNotFound, match="no schedule 'typo'"):
            act("typo")
    assert not client.unschedule("typo") and not list(client.schedules())


def test_schedules_are_listed_by_name_a_page_at_a_time(app, url, monkeypatch):
    monkeypatch.setattr(listing, "PAGE", 2)
    names = ["A", "a", "a ", "a%", "a'\\\"", "a_", "aa", "b", "é", "\U0010ffff" * 32, "z" * 128]
    for name in ("a0", "c"):
        app.tasks.every(60, app.digest.bind(), name=name)
    with Sandbox(app.tasks, url=url) as box:
        for name in names:
            box.client.schedule(name, app.digest.bind(), every=60)
        for prefix in (None, "", "a", "a%", "é", "\U0010ffff", "d"):
            wanted = sorted(name for name in (*names, "a0", "c") if name.startswith(prefix or ""))
            assert [each.name for each in box.client.schedules(prefix=prefix)] == wanted


@one_store
def test_spread_gives_each_name_a_fixed_offset(app, box):
    def schedule():
        for name in map(str, range(30)):
            box.client.schedule(name, app.digest.bind(name), cron="0 2 * * *", spread=600)
        return {each.name: each.next_tick for each in box.client.schedules()}

    first = schedule()
    assert schedule() == first and len(set(first.values())) > 20
    assert all(0 <= (at - (MONDAY + 2 * HOUR)).total_seconds() < 600 for at in first.values())
    run_for(box, hours=2, minutes=5)
    assert dict(app.ticks) == {name: at for name, at in first.items() if at <= box.now}
    run_for(box, minutes=5)
    assert sorted(app.ticks) == sorted(first.items())
    assert schedule() == {name: at + 24 * HOUR for name, at in first.items()}


@one_store
@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({}, "either cron="),
        ({"cron": "@daily", "every": 60}, "either cron="),
        ({"cron": "61 * * * *"}, "not a cron expression"),
        ({"every": 60, "tz": "Europe/Berln"}, "Europe/Berlin"),
        ({"every": 60, "spread": -1}, "spread must be"),
        ({"every": 60, "spread": float("inf")}, "a year at most"),
        ({"every": 60, "name": None}, "name must be"),
        ({"every": 60, "call": "digest"}, "takes a call"),
        ({"every": 60, "call": towline.call("digest", {"text": "x" * 70_000})}, "up to 64 KiB"),
    ],
)
def test_a_bad_definition_is_refused_and_replaces_nothing(client, options, words):
    client.schedule("s", towline.call("digest"), every=3600)
    before = list(client.schedules())
    with pytest.raises(towline.TowlineError, match=words):
        client.schedule(**{"name": "s", "call": towline.call("other"), **options})
    assert list(client.schedules()) == before


@one_store
def test_a_name_stays_with_the_kind_that_had_it_first(app, client, caplog):
    client.schedule("mine", app.digest.bind("run time"), every=0.05)
    app.tasks.every(0.05, app.digest.bind("standing by"), name="mine")
    app.tasks.every(0.05, app.digest.bind("code"), name="theirs")
    with Worker(client, app.tasks):
        until(lambda: app.count("code") > 1 and app.count("run time") > 1)
        with pytest.raises(ConfigError, match="from code is called 'theirs'"):
            client.schedule("theirs", app.digest.bind(), every=60)
        with pytest.raises(ConfigError, match="code of a live worker"):
            client.unschedule("theirs")
    assert not app.count("standing by") and "'mine' in this code stands by" in caplog.text
    assert client.unschedule("theirs")
    client.schedule("theirs", app.digest.bind(), every=60)


@one_store
def test_a_pause_outlasts_renaming_the_task(client):
    old, new = towline.Registry(), towline.Registry()
    old.every(60, old.task(name="old")(lambda: None).bind())
    new.every(60, new.task(name="new", aliases=["old"])(lambda: None).bind())
    Worker(client, old).run(burst=True)
    client.pause_schedule("old")
    Worker(client, new).run(burst=True)
    assert [(each.name, each.paused) for each in client.schedules()] == [("new", True)]


@one_store
def test_adding_a_schedule_to_a_running_registry_warns(app, client, caplog):
    with Worker(client, app.tasks):
        app.tasks.every(60, app.digest.bind(), name="late")
    app.tasks.every(60, app.digest.bind(), name="between workers")
    [warning] = [line for line in caplog.messages if "client.schedule(" in line]
    assert "'late'" in warning


def test_a_waiting_worker_ticks_a_new_schedule_of_a_task_that_it_lacks(app, client, url, monkeypatch):
    client.schedule("far", towline.call("elsewhere"), cron="@yearly")
    calls = counting(monkeypatch, url, "items")
    with Worker(client, app.tasks, poll_interval=3600):
        until(lambda: calls["items"])
        client.schedule("soon", towline.call("elsewhere"), every=0.05)
        until(lambda: list(client.jobs(task="elsewhere", state="pending")), 20)  # sooner than it looks unprompted


def test_requests_follow_the_batches_and_an_idle_worker_reads_one_item(app, box, url, monkeypatch):
    monkeypatch.setattr(run_time, "BATCH", 20)
    for name in map(str, range(50)):
        box.client.schedule(name, towline.call("elsewhere"), every=3600, overlap=True)
    read = []

    def noting(op, *args):
        found = yield from op
        read.extend(item for items in found for item in items)
        return found

    workers.around_store_call(monkeypatch, url, "items", noting)
    calls = counting(monkeypatch, url, "lock_items", "insert")
    box.drain()
    assert len(set(read)) == 1 and not calls["lock_items"]
    run_for(box, hours=1)
    assert len(box.enqueued()) == 50
    assert calls == {"lock_items": 3, "insert": 3}
    run_for(box, minutes=59)
    assert calls == {"lock_items": 3, "insert": 3}


def test_waiting_behind_other_schedules_does_not_miss_a_tick(app, box, url, monkeypatch):
    monkeypatch.setattr(run_time, "BATCH", 2)
    for name in map(str, range(9)):
        box.client.schedule(name, app.digest.bind(name), every=3600, missed="skip")
    workers.around_store_call(monkeypatch, url, "lock_items", lambda op, span: (box.advance(6), op)[1])
    run_for(box, hours=1)
    assert app.hours() == [1] * 9
    run_for(box, hours=1)  # this time, no worker was there for the tick
    assert len(app.ticks) == 9


async def test_several_workers_tick_each_once_while_a_client_changes_them(app, async_client, monkeypatch):
    monkeypatch.setattr(run_time, "BATCH", 3)
    client, chance, names = async_client, random.Random(1), list(map(str, range(8)))

    def schedule(name, **options):
        return client.schedule(name, app.digest.bind(name).using(**options), every=0.1, missed="all", overlap=True)

    for name in (*names, "paused", "removed"):
        await schedule(name)
    one, two, three = (Worker(client, app.tasks) for _ in range(3))
    async with one, two, three:
        while min(map(app.count, names)) < 6:
            await schedule(chance.choice(names), priority=chance.randrange(3))
            await chance.choice([client.pause_schedule, client.resume_schedule])("paused")
            await chance.choice([client.unschedule, schedule])("removed")
        await asyncio.gather(client.pause_schedule("paused"), client.unschedule("removed"))
        stopped = {job.id async for job in client.jobs() if job.args["tenant"] not in names}
        target = app.count("0") + 3
        await async_until(lambda: app.count("0") >= target)
        for name in names:  # or on a slow machine they would come due faster than the burst could end
            await client.pause_schedule(name)
    await Worker(client, app.tasks).serve(burst=True)
    assert {job.id async for job in client.jobs() if job.args["tenant"] not in names} == stopped
    assert set(Counter(app.ticks).values()) == {1}
    for name in names:
        ticks = [tick for tenant, tick in app.ticks if tenant == name]
        assert max(ticks) - min(ticks) == (len(ticks) - 1) * timedelta(seconds=0.1)


@on_sql
def test_changes_commit_or_roll_back_with_the_callers_transaction(app, client, url):
    def state():
        return [(each.name, each.paused) for each in client.schedules()], len(list(client.jobs()))

    for name in ("paused", "removed"):
        client.schedule(name, app.digest.bind(), every=3600)
    before = state()
    with closing(connect(url, autocommit=False)) as tx:
        for end, expected in (tx.rollback, before), (tx.commit, ([("new", False), ("paused", True)], 1)):
            client.schedule("new", app.digest.bind(), every=3600, tx=tx)
            client.run_schedule("new", tx=tx)
            client.pause_schedule("paused", tx=tx)
            assert client.unschedule("removed", tx=tx)
            with pytest.raises(ScheduleNotFound):
                client.pause_schedule("typo", tx=tx)
            end()
            assert state() == expected


@pytest.mark.stores("redis")
def test_redis_refuses_a_callers_transaction(app, client, url):
    client.schedule("s", app.digest.bind(), every=3600)
    before = list(client.schedules())
    with closing(connect(url)) as redis:
        replace = partial(client.schedule, call=app.digest.bind(), every=60)
        for act in (replace, client.unschedule, client.pause_schedule, client.resume_schedule, client.run_schedule):
            with pytest.raises(towline.TransactionError, match="Redis"):
                act("s", tx=redis.pipeline())
    assert list(client.schedules()) == before and not list(client.jobs())


@on_sql_servers
@pytest.mark.not_serializable("postgres", "mariadb", "mysql")
def test_an_open_transaction_holds_up_only_the_schedules_that_it_changed(app, client, url, monkeypatch):
    monkeypatch.setattr(run_time, "BATCH", 2)
    app.tasks.every(0.05, app.digest.bind("code"), name="code")
    app.tasks.every(0.05, app.digest.bind("more code"), name="more code")
    for name in ("paused", "removed", "replaced", "free"):
        client.schedule(name, app.digest.bind(name), every=0.05)
    with Worker(client, app.tasks), closing(connect(url, autocommit=False)) as tx:
        until(lambda: len(dict(app.ticks)) == 6)
        client.run_schedule("free", tx=tx)  # on MySQL, its snapshot is older than the ticks that follow
        client.pause_schedule("paused", tx=tx)
        client.pause_schedule("code", tx=tx)
        client.unschedule("removed", tx=tx)
        client.unschedule("never was", tx=tx)
        client.schedule("replaced", app.digest.bind("replacement"), every=0.05, tx=tx)
        client.schedule("never was either", app.digest.bind("beside"), every=0.05)
        app.ticks.clear()
        until(lambda: min(map(app.count, ("free", "more code", "beside"))) >= 5)
        tx.commit()
        until(lambda: app.count("replacement"))


@on_sql_servers
@pytest.mark.not_serializable("mariadb", "mysql")
def test_a_schedule_whose_key_is_locked_holds_up_no_other(app, client, url, caplog):
    keyed = app.digest.bind("keyed").using(key="k")
    client.schedule("keyed", keyed, every=0.05)
    for name in "abc":
        client.schedule(name, app.digest.bind(name), every=0.05)
    with closing(connect(url, autocommit=False)) as tx:
        client.enqueue(keyed, tx=tx)
        with Worker(client, app.tasks):
            until(lambda: min(map(app.count, "abc")) >= 3 and "the schedule 'keyed' cannot tick" in caplog.text)
    assert not app.count("keyed")


def test_a_schedule_that_the_store_refuses_is_tried_again_and_holds_up_no_other(app, box, url, monkeypatch, caplog):
    def refusing(op, rows):
        if box.now == MONDAY + HOUR and any('"7"' in row.args for row in rows):
            raise towline.StoreError("out of order")
        return op

    for name in map(str, range(20)):
        box.client.schedule(name, app.digest.bind(name), every=3600)
    workers.around_store_call(monkeypatch, url, "insert", refusing)
    run_for(box, hours=1)
    assert len(app.ticks) == 19 and "the schedule '7' cannot tick: out of order" in caplog.text
    run_for(box, seconds=10)
    assert app.ticks[19:] == [("7", MONDAY + HOUR)]


@one_store
def test_a_zone_that_the_worker_lacks_holds_up_no_other(app, box, monkeypatch, caplog):
    box.client.schedule("far", app.digest.bind("far"), cron="0 * * * *", tz="Pacific/Palau")
    box.client.schedule("near", app.digest.bind("near"), cron="0 * * * *")
    paths = zoneinfo.TZPATH
    with monkeypatch.context() as patch:
        for name in ("tzdata", *(name for name in sys.modules if name.startswith("tzdata."))):
            patch.setitem(sys.modules, name, None)
        zoneinfo.reset_tzpath([])
        zoneinfo.ZoneInfo.clear_cache(only_keys=["Pacific/Palau"])
        try:
            run_for(box, hours=1)
        finally:
            zoneinfo.reset_tzpath(paths)
    assert list(dict(app.ticks)) == ["near"] and "'far' cannot tick: there is no time zone" in caplog.text
    run_for(box, seconds=10)
    assert list(dict(app.ticks)) == ["near", "far"]
