import math
from datetime import UTC, datetime, timedelta
from functools import cache
from itertools import islice, pairwise, takewhile
from zoneinfo import ZoneInfo, available_timezones

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from towline._common import clock
from towline._common.clock import DAY, SECOND
from towline._common.errors import ConfigError
from towline._tasks.call import call
from towline._tasks.registry import Registry

REPORT = call("report")
HOUR = 3600 * SECOND
# Changes at midnight, of half an hour, of two hours, at a quarter to, and backwards in summer.
ODD_ZONES = ["America/Havana", "America/Santiago", "Australia/Lord_Howe", "Antarctica/Troll", "Pacific/Chatham"]
ODD_ZONES += ["Africa/Casablanca", "Europe/Dublin", "Europe/Berlin", "America/Nuuk"]


def cron(expression, what=REPORT, **options):
    tasks = Registry()
    tasks.cron(expression, what, **options)
    return tasks._schedules[0]


def at(text):
    return clock.instant(datetime.fromisoformat(text), "at")


def local(instant, zone):
    return clock.to_datetime(instant).astimezone(ZoneInfo(zone))


def ticks(schedule, start, end):
    found = []
    while (start := schedule.after(start)) <= end:
        found.append(start)
    return found


@cache
def changes(zone):
    """The days of 2025, from midnight UTC, on which the zone's offset changes."""
    days = range(at("2025-01-01T00:00Z"), at("2026-01-01T00:00Z"), DAY)
    return [day for day, then in pairwise(days) if local(day, zone).utcoffset() != local(then, zone).utcoffset()]


@pytest.mark.parametrize(
    ("expression", "now", "expected"),
    [
        ("30 2 * * *", "2025-03-30T00:00+01:00", "2025-03-30T03:00+02:00"),
        ("0 30 2 * * *", "2025-03-30T00:00+01:00", "2025-03-30T03:00+02:00"),
        ("30 2 * * *", "2025-10-26T00:00+02:00", "2025-10-26T02:30+02:00"),
        ("30 2 * * *", "2025-10-26T02:10+01:00", "2025-10-27T02:30+01:00"),
        ("30 * * * *", "2025-10-26T02:30+02:00", "2025-10-26T02:30+01:00"),
        ("@Daily", "2025-06-01T00:00+02:00", "2025-06-02T00:00+02:00"),
        ("@weekly", "2025-06-02T00:00+02:00", "2025-06-08T00:00+02:00"),
        ("0 0 29 2 *", "2025-01-01T00:00Z", "2028-02-29T00:00+01:00"),
    ],
)
def test_ticks_in_berlin(expression, now, expected):
    schedule, tick = cron(expression, tz="Europe/Berlin"), at(expected)
    assert schedule.after(at(now)) == schedule.after(tick - 1) == tick
    assert schedule.at_or_before(tick) == schedule.at_or_before(tick + 1) == tick
    assert schedule.at_or_before(tick - 1) <= at(now)


def test_a_daily_job_runs_once_a_day_in_every_zone():
    kinds = {(*changes(zone), local(changes(zone)[0], zone).utcoffset()): zone for zone in _changing_zones()}
    assert len(kinds) > 10
    for zone in kinds.values():
        for hour in 0, 1, 2, 3, 23:
            schedule = cron(f"30 {hour} * * *", tz=zone)
            for day in changes(zone):
                found = ticks(schedule, day - 2 * DAY, day + 3 * DAY)
                # A tick that the clocks skip runs at the jump, which may be midnight: count days from its own hour.
                dates = [(local(tick, zone).replace(tzinfo=None) - timedelta(hours=hour)).date() for tick in found]
                assert {later - earlier for earlier, later in pairwise(dates)} == {timedelta(days=1)}, (zone, hour)


def _changing_zones():
    return [zone for zone in sorted(available_timezones()) if changes(zone)]


@pytest.mark.parametrize("zone", ODD_ZONES)
def test_a_starred_schedule_follows_the_real_clock(zone):
    for expression, hours in ("*/15 * * * *", range(24)), ("*/15 0,2,23 * * *", (0, 2, 23)):
        for day in changes(zone):
            quarters = range(day + HOUR // 4, day + 2 * DAY + 1, HOUR // 4)
            expected = [each for each in quarters if local(each, zone).hour in hours]
            assert ticks(cron(expression, tz=zone), day, day + 2 * DAY) == expected


@settings(derandomize=True, deadline=None, max_examples=150)
@given(
    st.sampled_from(ODD_ZONES),
    st.sampled_from(["*/20 * * * *", "30 2 * * *", "0,45 0-3 * * *", "*/30 2 * * *", "@daily", "7 */10 * * * *"]),
    st.integers(0, 1),
    st.integers(0, HOUR),
)
def test_both_directions_agree_around_a_change(zone, expression, which, offset):
    schedule, day = cron(expression, tz=zone), changes(zone)[which]
    for now in range(day + offset, day + DAY + 2 * HOUR, HOUR):
        last, following = schedule.at_or_before(now), schedule.after(now)
        assert last <= now < following
        assert schedule.after(last) == following
        assert schedule.at_or_before(following - 1) == last


@pytest.mark.parametrize("zone", [*ODD_ZONES, "Pacific/Apia"])
def test_listing_ticks_agrees_with_taking_them_one_by_one(zone):
    for day in changes(zone) or [at("2011-12-30T00:00Z")]:  # Samoa left that day out
        for expression in "30 0,2,23 * * *", "10 */50 * * * *", "0 0 L * 0", "30 23 * * 6":
            schedule, start, end = cron(expression, tz=zone), day - DAY + 1, day + 2 * DAY
            assert list(takewhile(end.__ge__, schedule.all_after(start))) == ticks(schedule, start, end)


def test_listing_ticks_does_not_search_for_each(monkeypatch):
    schedule, start = cron("* * * * *", tz="Europe/Berlin"), at("2025-04-05T00:00Z")
    monkeypatch.setattr(type(schedule._ticks), "after", None)
    assert list(islice(schedule.all_after(start), 100_000))[-1] == start + 100_000 * 60 * SECOND


def test_there_is_no_tick_past_the_calendar():
    assert cron("@yearly").after(at("9999-06-01T00:00Z")) is None
    assert cron("@yearly").after(clock.FOREVER) is None


def test_every_is_aligned_to_the_epoch():
    tasks = Registry()
    tasks.every(timedelta(seconds=30), REPORT, missed="all", overlap=True)
    (schedule,) = tasks._schedules
    assert (schedule.spec, schedule.zone, schedule.missed, schedule.overlap) == ("every 30 s", "UTC", "all", True)
    assert [schedule.after(n * SECOND) // SECOND for n in (59, 60)] == [60, 90]
    assert [schedule.at_or_before(n * SECOND) // SECOND for n in (59, 60)] == [30, 60]


def test_the_default_name_follows_the_call_and_not_the_timing():
    def name(expression, args):
        return cron(expression, call("report", args)).name

    assert name("@daily", {}) == "report"
    assert name("@daily", {"a": 1, "b": ["x", "y"]}) == name("@hourly", {"b": {"y", "x"}, "a": 1})
    assert name("@daily", {"a": 1, "b": 2}) != name("@daily", {"a": 2, "b": 1})
    # Stores remember a schedule's last tick under this name, so it must not change between versions.
    assert name("@daily", {"a": 1}) == "report-90178367"


def test_two_schedules_of_one_call_need_names():
    tasks = Registry()
    tasks.cron("@daily", REPORT)
    with pytest.raises(ConfigError, match="its own name="):
        tasks.every(60, REPORT)
    tasks.every(60, REPORT, name="often")
    assert [each.name for each in tasks._schedules] == ["report", "often"]


def test_a_zone_may_be_an_object():
    assert [cron("@daily", tz=tz).zone for tz in (UTC, ZoneInfo("Asia/Tokyo"))] == ["UTC", "Asia/Tokyo"]


@pytest.mark.parametrize(
    ("expression", "options", "message"),
    [
        ("* * *", {}, "give minute, hour"),
        ("@dayly", {}, "Did you mean '@daily'"),
        ("61 * * * *", {}, "bad minute"),
        ("0 0 30 2 *", {}, "bad day-of-month"),
        ("0 0 */30 2 1#5", {}, "matches no date"),
        (60, {}, "is a string"),
        ("@daily", {"tz": "Europe/Berln"}, "Did you mean 'Europe/Berlin'"),
        ("@daily", {"tz": "Europe"}, "no time zone"),
        ("@daily", {"tz": ""}, "no time zone"),
        ("@daily", {"tz": 2}, "zone's name"),
        ("@daily", {"missed": "none"}, "missed must be"),
        ("@daily", {"overlap": "no"}, "True or False"),
        ("@daily", {"name": ""}, "non-empty"),
        ("@daily", {"what": "report"}, "takes a call"),
        ("@daily", {"what": REPORT.using(delay=1)}, "take delay and run_at off"),
    ],
)
def test_a_bad_schedule_fails_at_definition(expression, options, message):
    with pytest.raises(ConfigError, match=message):
        cron(expression, **options)


@pytest.mark.parametrize("seconds", [0, -1, 1e-9, math.inf, "60"])
def test_a_bad_interval_fails_at_definition(seconds):
    with pytest.raises(ConfigError, match="interval"):
        Registry().every(seconds, REPORT)
