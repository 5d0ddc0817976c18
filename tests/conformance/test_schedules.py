"""Schedules, as workers turn them into jobs."""

from datetime import UTC, datetime, timedelta
from itertools import pairwise

import pytest

import towline
from tests.support.waiting import async_until
from towline._common import clock
from towline._ops.schedules import from_code
from towline._worker import handlers
from towline.testing import Sandbox

MONDAY = datetime(2027, 3, 22, tzinfo=UTC)


def recorder(ticks):
    tasks = towline.Registry()

    @tasks.task
    def report(ctx: towline.Context):
        ticks.append(ctx.tick)

    return tasks, report


def test_a_nightly_job_runs_once_a_day_across_a_clock_change(url):
    tasks, report = recorder(ticks := [])
    tasks.cron("30 2 * * *", report.bind(), tz="Europe/Berlin")
    with Sandbox(tasks, url=url, now=datetime(2027, 3, 27, tzinfo=UTC)) as box:
        for _ in range(6):
            box.advance(timedelta(hours=12))
            box.drain()
    assert [tick.isoformat() for tick in ticks] == [
        "2027-03-27T02:30:00+01:00",
        "2027-03-28T03:00:00+02:00",
        "2027-03-29T02:30:00+02:00",
    ]


def test_a_weekly_schedule_fires_though_its_worker_restarts_daily(url):
    tasks, report = recorder(ticks := [])
    tasks.cron("@weekly", report.bind())
    with Sandbox(tasks, url=url, now=MONDAY) as box:
        for _ in range(8):
            box.advance(timedelta(days=1))
            box.drain()  # each drain is a new worker
    assert ticks == [MONDAY + timedelta(days=6)]


@pytest.mark.parametrize(
    ("missed", "overlap", "hours"),
    [("skip", False, [4]), ("latest", False, [3, 4]), ("all", False, [1, 2, 3, 4]), ("all", True, [1, 2, 3, 4])],
)
def test_what_is_made_up_after_downtime(url, missed, overlap, hours):
    tasks, report = recorder(ticks := [])
    tasks.every(3600, report.bind(), missed=missed, overlap=overlap)
    with Sandbox(tasks, url=url, now=MONDAY) as box:
        for minutes in (210, 30):
            box.advance(minutes * 60)
            box.drain()
    assert [tick.hour for tick in ticks] == hours


@pytest.mark.parametrize(
    ("missed", "overlap", "minutes"),
    [("skip", False, [1]), ("latest", False, [1, 3]), ("all", False, [1, 2, 3]), ("latest", True, [1, 2, 3])],
)
def test_a_tick_during_the_last_ones_job_counts_as_missed(url, missed, overlap, minutes):
    tasks, report = recorder(ticks := [])
    tasks.every(60, report.bind(), missed=missed, overlap=overlap)
    with Sandbox(tasks, url=url, now=MONDAY) as box:
        box.client.pause("default")
        for _ in range(3):
            box.advance(60)
            box.drain()
        box.client.resume("default")
        box.drain()
    assert [tick.minute for tick in ticks] == minutes


def test_a_changed_expression_does_not_make_up_ticks_from_before_it(url):
    tasks, report = recorder(ticks := [])
    tasks.cron("0 2 * * *", report.bind())
    with Sandbox(tasks, url=url, now=MONDAY) as box:
        box.advance(timedelta(hours=12))
        box.drain()
        tasks._schedules.clear()
        tasks.cron("0 3 * * *", report.bind())
        box.drain()
        box.advance(timedelta(hours=24))
        box.drain()
    assert ticks == [MONDAY + timedelta(hours=2), MONDAY + timedelta(hours=27)]


async def test_several_workers_make_one_job_for_each_tick(async_client):
    tasks, report = recorder(ticks := [])
    tasks.every(0.05, report.bind(), missed="all", overlap=True)
    one, two, three = (towline.Worker(async_client, tasks) for _ in range(3))
    async with one, two, three:
        await async_until(lambda: len(ticks) >= 10)
    await towline.Worker(async_client, tasks).serve(burst=True)
    assert {late - early for early, late in pairwise(sorted(ticks))} == {timedelta(seconds=0.05)}


async def test_in_a_deploy_the_newer_schedule_takes_over_and_a_rollback_gives_it_back(async_client):
    def deploy(period):
        tasks, report = recorder(ticks)
        tasks.every(period, report.bind(), overlap=True)
        return towline.Worker(async_client, tasks)

    async def spec():
        return (await async_client._do(async_client._core.read(None, from_code.positions)))["report"].spec

    async def more(count):
        target = len(ticks) + count
        await async_until(lambda: len(ticks) >= target)

    ticks = []
    async with deploy(0.05):
        await more(2)
        async with deploy(0.1):
            await async_until(lambda: _equals(spec(), "every 0.1 s"))
            since = datetime.now(UTC)
            await async_until(lambda: sum(tick > since for tick in ticks) >= 5)
            # Taken now, since the old schedule may later make up for a tick from just before the rollback.
            during = [tick for tick in ticks if tick > since]
        await async_until(lambda: _equals(spec(), "every 0.05 s"))
        await more(2)
    assert len(set(ticks)) == len(ticks)
    assert {tick.microsecond % 100_000 for tick in during} == {0}


async def _equals(awaitable, value):
    return await awaitable == value


@pytest.mark.parametrize(("expression", "hours"), [("0 * * * *", [0, 1, 2]), ("0 23 * * *", [-1])])
def test_a_changed_schedule_makes_up_only_for_the_time_that_the_old_one_was_owed(url, expression, hours):
    old, report = recorder([])
    old.cron("@weekly", report.bind(), missed="all")
    new, report = recorder([])
    new.cron(expression, report.bind(), missed="all", overlap=True)
    sunday = MONDAY + timedelta(days=6)
    with Sandbox(old, url=url, now=MONDAY) as box:
        box.advance(timedelta(days=6, hours=2, minutes=30))
        box.client._do(box.client._core.write(None, from_code.tick, handlers.schedules([new]), 0))
        ids = [job.id for job in box.enqueued()]
        rows = box.client._do(box.client._core.read(None, lambda db: db.read(ids)))
    assert sorted(clock.to_datetime(row.tick) for row in rows) == [sunday + timedelta(hours=hour) for hour in hours]


def test_a_schedule_cannot_wait_on_a_stored_job():
    tasks, report = recorder([])
    with pytest.raises(towline.ConfigError, match="waits on a stored job"):
        tasks.every(60, report.bind().after(report.bind().after(7)))
