"""The pages about workers, limits and schedules show what is in force now."""

import asyncio
from contextlib import asynccontextmanager
from datetime import date

import pytest

import towline
import towline.web
from tests.support.waiting import async_until
from tests.support.workers import engine
from tests.web.test_actions import post
from tests.web.test_pages import read


def code(name="sync", **options):
    """A registry with one task, which runs until it is aborted."""
    tasks = towline.Registry()

    @tasks.task(name=name, **options)
    async def hold(tenant=None):
        await asyncio.Event().wait()

    return tasks


@asynccontextmanager
async def running(client, *registries, **options):
    async with towline.Worker(client, *registries, shutdown_timeout=0, **options) as worker:
        yield worker


async def says(http, path, text):
    async def found():
        return text in (page := await read(http, path)) and page

    return await async_until(found, what=f"{path} to say {text!r}")


async def test_limits_are_those_of_the_live_workers(http, client):
    async with running(client, code(limit=towline.Limit(2))):
        async with running(client, code(rate=towline.Rate(9, 30 * 86_400)), code("added", limit=towline.Limit(7))):
            text = await read(http, "/limits")
            assert "9 every 30 days" in text and "On 1 older worker: 2 at a time" in text and "7 at a time" in text
        text = await read(http, "/limits")
        assert "sync 2 at a time" in text and "30 days" not in text and "added" not in text
        client.enqueue(towline.call("added"))
        assert "added no worker 7 at a time" in await read(http, "/limits")
        async with running(client, code()):
            assert "2 at a time" not in await read(http, "/limits")


async def test_jobs_under_an_alias_are_counted(http, client):
    client.enqueue_many([towline.call("old")] * 2 + [towline.call("sync")] * 3)
    async with running(client, code(aliases=["old"], limit=towline.Limit(2))):
        await says(http, "/limits", "sync also old 2 at a time 2 of 2 used")
        await says(http, "/limits", "Override Close 2 3 ")  # running and pending


async def test_the_busiest_tenants_and_their_overrides(http, client):
    tasks = code(limit=towline.Limit(2, per="tenant", group="crm"), fair_by="tenant")
    async with running(client, tasks):
        client.enqueue_many([towline.call("sync", {"tenant": each}) for each in ("Zoë", "Zoë", "Zoë", 42)])
        await says(http, "/limits", '"Zoë" 2 of 2 used jobs wait 42 1 of 2 used')
        await says(http, "/limits", 'takes turns by tenant "Zoë" 2 running 42 1 running')  # it is read apart from those
        status, text = await post(http, "/overrides/set", "/limits", name="crm", value="Zoë", count="many")
        assert status == 422 and "The count must be a whole number." in text
        _, text = await post(http, "/overrides/set", "/limits", name="crm", value="Zoë", count=3, lasts=900)
        assert 'Set crm for "Zoë" to 3.' in text and client.overrides()[0].until
        await says(http, "/limits", '"Zoë" 3 of 3 used')
        await post(http, "/overrides/remove", "/limits", name="crm", value='"Zo\\u00eb"')
        assert client.overrides() == []


async def test_holds(http, client):
    tasks = towline.Registry()

    def call_vendor(tenant):
        raise towline.Throttled(3600)

    rated = tasks.task(name="rated", rate=towline.Rate(5, 600, per="tenant"))(call_vendor)
    plain = tasks.task(name="plain")(call_vendor)
    async with running(client, tasks):
        client.enqueue_many([rated.bind("acme"), plain.bind("acme")])
        await says(http, "/limits", '"acme" 1 of 5 used held by Throttled, ends in ')
        await says(http, "/limits", "A job raised Throttled, so plain is held.")


async def test_limits_come_a_page_at_a_time(local, visit, monkeypatch):
    monkeypatch.setattr("towline.web._fleet_pages._LIMITS_SHOWN", 2)
    http = visit(towline.web.create_app(local, unprotected=True))
    async with running(local, *(code(f"task_{n}", limit=towline.Limit(1, group=f"Group{n}")) for n in range(3))):
        pages = [await read(http, f"/limits?{query}") for query in ("", "cursor=task_1", "search=group1")]
    assert [[n for n in range(3) if f"task_{n}" in page] for page in pages] == [[0, 1], [2], [1]]


def scheduled(task, *, timed=True):
    tasks = code("report")
    tasks.task(name="digest")(lambda tenant: None)
    if timed:
        tasks.every(30 * 86_400, towline.call(task, {"tenant": 7}), name="monthly")
    return tasks


async def test_a_schedule_that_is_retargeted_orphaned_and_then_taken_out(http, client):
    async with running(client, scheduled("report")):
        await says(http, "/schedules", "monthly report tenant=7 every 30 days")
    async with running(client, scheduled("digest")):
        await says(http, "/schedules", "monthly digest tenant=7")
        assert "/jobs?origin=digest&amp;args=%7B%22tenant%22%3A7%7D" in (await http.get("/schedules")).text
        assert "No worker ticks" not in await read(http, "/")
    async with running(client, code("another service")):
        assert "No worker ticks 1 schedule: monthly." in await read(http, "/")
        assert "no worker" in await read(http, "/schedules")
        assert "towline_unticked_schedules 1.0" in (await http.get("/metrics")).text
    async with running(client, scheduled("digest", timed=False)):
        assert "No worker ticks" not in await read(http, "/")
        text = await read(http, "/schedules")
        assert "no longer in the code" in text and "no worker" not in text


async def test_calls_and_types_go_back_when_newer_code_is_stopped(http, client):
    def version(target, returns):
        def approval():
            pass

        approval.__annotations__["return"] = returns
        (tasks := scheduled(target)).task(approval)
        return tasks

    path = f"/jobs/{client.enqueue(towline.call('approval'), delay=3600).id}"
    async with running(client, version("report", bool), heartbeat_interval=0.1) as old:
        await says(http, "/schedules", "monthly report")
        async with running(client, version("digest", int)):
            await says(http, "/schedules", "monthly digest")
            await async_until(lambda: engine(old).heartbeat.peers == 2)
            assert "Its output is int" in await read(http, path)
        await says(http, "/schedules", "monthly report")
        await says(http, path, "Its output is bool")


async def test_a_schedule_that_waits_for_its_last_job_and_one_that_nobody_ticks(http, client):
    client.schedule("often", towline.call("sync"), every=1)
    assert "No worker ticks 1 schedule made at run time." in await read(http, "/")
    async with running(client, code()):
        await says(http, "/schedules", "waits for its last job")
    client.pause_schedule("often")
    assert "No worker ticks" not in await read(http, "/")


async def test_a_backfill(http, client):
    client.schedule("daily", towline.call("sync"), cron="@daily", overlap=True)
    client.backfill("daily", date(2020, 1, 1), date(2020, 1, 2))
    form = {"name": "daily", "start": "2020-01-01", "priority": "-5"}
    response = await http.post("/schedules/backfill", data={**form, "end": "soon", "back": "/schedules"})
    assert response.status_code == 422 and "End must be a date" in response.text and 'value="soon"' in response.text
    _, text = await post(http, "/schedules/backfill", "/schedules", **form, end="2020-01-04")
    assert "Enqueued 2 jobs for daily. 1 tick had one already." in text
    assert [job.priority for job in client.jobs()] == [-5, -5, 0]


@pytest.mark.stores("sqlite")
async def test_the_api_and_the_metric_give_the_same_diagnosis(http, client):
    client.enqueue_many([towline.call("gone")] * 2)
    async with running(client, code()):
        [found] = (await http.get("/api/stranded")).json()["stranded"]
        assert (found["cause"], found["jobs"]) == ("unknown_task", 2) and found["message"] in await read(http, "/")
        metrics = (await http.get("/metrics")).text
    assert 'stranded_jobs{cause="unknown_task"} 2.0' in metrics and 'stranded_jobs{cause="overdue"} 0.0' in metrics
