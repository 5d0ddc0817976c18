"""A schedule that stops says so: in the log, to `doctor`, and in its metrics."""

from datetime import UTC, datetime, timedelta

import httpx
import pytest
from prometheus_client.parser import text_string_to_metric_families

import towline
from tests.support.waiting import until
from towline._ops.schedules import health
from towline.testing import Sandbox
from towline.web import create_app

START = datetime(2027, 3, 22, 12, tzinfo=UTC)
DAY, HOUR = 86_400, 3600
one_store = pytest.mark.stores("sqlite")


def pipeline():
    tasks = towline.Registry(retry=towline.Retry(max_attempts=1), keep=HOUR)

    @tasks.task(name="parse")
    def parse(text: str) -> int:
        return int(text)

    @tasks.task(name="total")
    def total() -> None: ...

    @tasks.task(name="nightly")
    def nightly(ctx: towline.Context, bad_day: int = 0):
        inner = total.bind().after(parse.bind("1"), parse.bind("?" if ctx.tick.day == bad_day else "2"))
        return total.bind().after(inner)

    @tasks.task(name="wait")
    def wait():
        return towline.call("unknown")

    return tasks


def night(box):
    box.advance(DAY)
    box.drain(raise_errors=False)


def findings(box):
    return [(each.level, each.message) for each in box.client._read(health.findings)]


async def metrics(box):
    transport = httpx.ASGITransport(create_app(box.client, unprotected=True))
    async with httpx.AsyncClient(transport=transport, base_url="http://localhost") as http:
        families = text_string_to_metric_families((await http.get("/metrics")).text)
    samples = (each for family in families for each in family.samples if "schedule" in each.name)
    return {(each.name.removeprefix("towline_"), *each.labels.values()): each.value for each in samples}


@pytest.mark.parametrize("kind", ["from code", "at run time"])
def test_a_dead_child_that_stops_a_schedule_is_named(url, caplog, kind):
    tasks, call = pipeline(), towline.call("nightly", {"bad_day": 24})
    if kind == "from code":
        tasks.cron("@daily", call, name="report")
    with Sandbox(tasks, url=url, now=START) as box:
        if kind == "at run time":
            box.client.schedule("report", call, cron="@daily")
        box.drain()
        night(box)
        assert findings(box) == []
        box.advance(DAY - HOUR)  # the first night's job is still kept at this look, as the next one is made
        box.drain(raise_errors=False)
        [dead], [last] = box.client.jobs(state="dead"), box.client.schedules()
        message = (
            f"The schedule 'report' cannot tick: its last job, {last.last_job} (total), "
            f"waits on job {dead.id} (parse), which is dead."
        )
        assert findings(box) == [("problem", message)]
        night(box)
        assert f"{message} Use `towline retry {dead.id}` or `towline skip {dead.id}`" in caplog.text
        [found] = box.client._read(health.survey)
        assert (found.late, found.succeeded_at / 1e6) == (11 * HOUR, (START + timedelta(days=1)).timestamp())

        box.client.skip(dead)
        night(box)
        [found] = box.client._read(health.survey)
        assert (found.late, found.stall) == (0, None)
        assert found.succeeded_at / 1e6 == (START + timedelta(days=4, hours=-1)).timestamp()


@one_store
@pytest.mark.parametrize("missed", ["latest", "skip"])
def test_a_job_that_never_ends_makes_its_schedule_late(url, missed):
    tasks = pipeline()
    tasks.every(60, towline.call("wait"), name="poll", missed=missed)
    tasks.every(60, towline.call("wait"), name="overlapping", overlap=True)
    with Sandbox(tasks, url=url, now=START) as box:
        for seconds in (0, 60, 600):
            box.advance(seconds)
            box.drain()
        assert findings(box) == []
        box.advance(660)
        box.drain()
        [(level, message)] = findings(box)
        assert (
            level == "warning" and "'poll' is 20 minutes late" in message and "(unknown), is still pending" in message
        )
        box.client.pause_schedule("poll")
        assert findings(box) == []


@one_store
async def test_metrics_are_bounded_and_keep_what_matters(url):
    tasks = pipeline()
    tasks.every(DAY, towline.call("total"), name="fine")
    with Sandbox(tasks, url=url, now=START) as box:
        box.client.schedule("stuck", towline.call("nightly", {"bad_day": 23}), cron="@daily")
        for _ in range(3):
            await box.adrain(raise_errors=False)
            box.advance(DAY)
        for number in range(300):  # these come before it in the order in which workers look
            box.client.schedule(f"tenant/{number}", towline.call("total"), every=1)
        box.client.schedule("stuck", towline.call("nightly"), cron="0 0 1 1 *")
        found = await metrics(box)
    assert len([key for key in found if key[0] == "schedule_late_seconds"]) == 200
    assert found["schedules_stalled",] == found["schedule_stalled", "stuck"] == 1
    assert found["schedule_late_seconds", "fine"] == 12 * HOUR  # no worker has run since
    assert found["schedule_last_success_timestamp_seconds", "fine"] == (START + timedelta(days=2)).timestamp()
    assert ("schedule_last_success_timestamp_seconds", "stuck") not in found


@one_store
def test_a_running_worker_logs_a_stall_once_and_doctor_finds_it(client, url, caplog, monkeypatch):
    from click.testing import CliRunner

    from towline._cli import main

    monkeypatch.setattr("towline._worker.schedule_watch._LOOK_EVERY", 0.05)
    tasks = pipeline()
    tasks.every(0.1, towline.call("total").after(towline.call("parse", {"text": "?"})), name="report")
    with towline.Worker(client, tasks):
        until(lambda: "The schedule 'report' cannot tick" in caplog.text)
        result = CliRunner().invoke(main, ["doctor", "--url", url, "--json"])
    assert result.exit_code == 1 and "The schedule 'report' cannot tick" in result.stdout
    assert caplog.text.count("cannot tick") == 1
