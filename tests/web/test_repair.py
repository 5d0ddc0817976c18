"""Skipping, mending and backfilling through the API."""

from tests.web import shop
from towline._common import clock
from towline._ops import views
from towline.web import create_app


async def test_skip_and_retry_with_arguments(local, visit):
    http, bad = visit(create_app(local, unprotected=True)), local.enqueue(shop.echo.bind(1))
    waiting, path = local.enqueue(shop.echo.bind(2).after(bad)), f"/api/jobs/{bad.id}"
    assert [(await http.post(each)).status_code for each in (f"{path}/skip", "/api/jobs/99/skip")] == [409, 404]
    local.cancel(bad)
    assert {(await http.post(f"{path}/skip?{seen}")).status_code for seen in ("state=dead", "step=2")} == {409}
    assert local.get(waiting).state == "blocked"
    assert [(await http.post(f"{path}/skip")).json()["state"] for _ in range(2)] == ["cancelled"] * 2
    assert local.get(waiting).state == "pending"

    for wrong in {"args": [1]}, {"arguments": {}}:
        assert (await http.post(f"{path}/retry?state=cancelled", json=wrong)).status_code == 422
    assert (await http.post(f"{path}/retry?state=cancelled", json={"args": {"value": 3}})).json()["args"] == {
        "value": 3
    }
    assert (await http.get(f"{path}/history")).json()["events"][-1]["old_args"] == {"value": 1}


async def test_the_job_list_marks_a_job_for_as_long_as_it_is_skipped(local, visit):
    http, jobs = visit(create_app(local, unprotected=True)), local.enqueue_many(map(shop.echo.bind, range(2)))
    local.cancel(jobs)
    local.skip(jobs[0])
    rows = (await http.get("/jobs")).text.split("<tr data-id=")[1:]
    assert [">skipped<" in row for row in rows] == [False, True]
    local.retry(jobs, states=["cancelled"])
    local.cancel(jobs)
    assert ">skipped<" not in (await http.get("/jobs")).text


async def test_a_schedule_is_run_for_a_date_in_its_zone(local, visit):
    http = visit(create_app(local, unprotected=True))
    local.schedule("daily", shop.echo.bind(1), cron="0 9 * * *", tz="Asia/Tokyo")
    answer = await http.post("/api/schedules/daily/run", json={"tick": "2020-03-01"})
    [row] = local._read(views.rows, [answer.json()["id"]])
    assert clock.to_datetime(row.tick).isoformat() == "2020-02-29T15:00:00+00:00"


async def test_backfill(local, visit):
    http, path = visit(create_app(local, unprotected=True)), "/api/schedules/digest/7/backfill"
    week = {"start": "2020-03-01", "end": "2020-03-08T00:00:00Z", "priority": -1}
    assert (await http.post(path, json=week)).status_code == 404
    local.schedule("digest/7", shop.echo.bind(1), cron="@daily")
    for wrong in {"end": "2020-03-08T00:00:00"}, {"end": "2020-01-01"}, {"start": "soon"}, {"priority": 500}:
        assert (await http.post(path, json=week | wrong)).status_code == 422
    for created in True, False:
        assert (await http.post(path, json=week)).json() == {
            "jobs": [{"id": n, "created": created} for n in range(1, 8)]
        }
    assert local.get(7).priority == -1
