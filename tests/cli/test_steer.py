"""The commands for schedules and overrides."""

import re
from datetime import UTC, datetime, timedelta

import pytest

import towline
from towline.testing import Sandbox

NEW_YEAR = datetime(2030, 1, 1, tzinfo=UTC)

tasks = towline.Registry()


@tasks.task(limit=towline.Limit(2, per="tenant", group="exports"))
def export(ctx: towline.Context, tenant: str) -> str:
    return f"{tenant} {ctx.tick:%d %H:%M}"


@pytest.fixture
def box():
    with Sandbox(tasks, now=NEW_YEAR) as box:
        yield box


def test_a_schedule_from_set_to_remove(box, cli):
    made = cli("schedule", "set", "a/1", "export", '{"tenant": "a"}', "--cron", "30 2 * * *", "--tz", "Europe/Berlin")
    assert "Next tick: 2030-01-01 02:30:00 CET" in made.stdout
    box.advance(7200)
    box.drain()
    cli("schedule", "pause", "a/1")
    assert "paused" in cli("schedules").stdout
    job = int(cli("schedule", "run", "a/1", "--tick", "2029-12-25T08:00Z").stdout)
    box.advance(timedelta(days=1))
    assert "Next tick: 2030-01-03 02:30:00 CET" in cli("schedule", "resume", "a/1").stdout
    box.drain()
    assert [each.output for each in box.enqueued()] == ["a 01 02:30", "a 25 09:00"] and box.enqueued()[1].id == job
    job = int(cli("schedule", "run", "a/1", "--tick", "2029-12-24").stdout)
    box.drain()
    assert box.client.get(job).output == "a 24 00:00"
    cli("schedule", "remove", "a/1")
    for verb in ("remove", "pause", "resume", "run"):
        assert "there is no schedule 'a/1'" in cli.error("schedule", verb, "a/1")
    assert "either --cron or --every" in cli("schedule", "set", "a", "export", status=2).stderr
    assert "not a cron expression" in cli.error("schedule", "set", "a", "export", "--cron", "daily")


def test_schedules_are_listed_in_pages(cli):
    for name in ("a1", "a2", "a3", "b"):
        assert cli.json("schedule", "set", name, "export", "--every", "15m")["timing"] == "every 900 s"
    first = cli("schedules", "--prefix", "a", "--limit", 2)
    assert "a3" not in first.stdout and "--after 'a2'" in first.stderr
    assert [each["name"] for each in cli.json("schedules", "--prefix", "a", "--after", "a2")] == ["a3"]
    assert "No schedule matches" in cli("schedules", "--prefix", "c").stdout


def test_overrides(box, cli):
    cli("override", "exports", 0, "--for", "2h")
    cli("override", "exports", 10, "--value", '"acme"')
    assert cli.json("overrides") == [
        {"name": "exports", "count": 0, "value": None, "until": "2030-01-01T02:00:00.000000Z"},
        {"name": "exports", "count": 10, "value": "acme", "until": None},
    ]
    assert all(word in cli("overrides").stdout for word in ("paused", "in 2 hours", '"acme"'))
    cli("override", "exports", "--remove", "--value", '"acme"')
    for mistake in ([], [1, "--remove"], [1, "--until", "2020-01-01T00:00Z"], ["--remove", "--for", "1h"]):
        cli("override", "exports", *mistake, status=2)
    assert [each.count for each in box.client.overrides()] == [0]


def test_show_says_when_a_job_expires(box, cli):
    first = box.client.enqueue(export.bind("a"), delay=3600, expires=3600)
    second = box.client.enqueue(export.bind("a").after(first), expires=30)
    assert re.search(r"Expires .*\(in 2", cli("show", str(first.id)).stdout)
    assert re.search("Expires +30.* after it is due", cli("show", str(second.id)).stdout)


@pytest.mark.parametrize(("zone", "hint"), [("utc", "Did you mean 'UTC'"), ("+02:00", "such as")])
def test_a_zone_that_is_not_a_name_gets_a_hint(box, cli, zone, hint):
    assert hint in cli.error("schedule", "set", "a", "export", "--cron", "@daily", "--tz", zone)


def test_an_override_for_null_is_not_taken_for_every_value(cli, box):
    assert "cannot be null" in cli("override", "exports", 0, "--value", "null", status=2).stderr
    assert not box.client.overrides()
