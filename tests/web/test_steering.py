"""Schedules and overrides, through the API and the dashboard."""

import re
from datetime import UTC, datetime

import pytest

import towline
from tests.web import shop
from tests.web.test_pages import read
from towline.web import _fleet_pages, create_app


@pytest.fixture
def http(local, visit):
    return visit(create_app(local, unprotected=True))


async def test_a_schedule_from_put_to_delete(local, http):
    path, body = "/api/schedules/digest/7", {"task": "echo", "args": {"value": 7}, "queue": "mail", "every": 3600}
    made = (await http.put(path, json=body)).json()
    assert (made["name"], made["timing"], made["args"]) == ("digest/7", "every 3600 s", {"value": 7})
    assert (await http.get(path)).json() == made
    assert (await http.post(f"{path}/pause")).json() == made | {"paused": True, "next_tick": None}
    assert not (await http.post(f"{path}/resume")).json()["paused"]
    ran = await http.post(f"{path}/run")
    assert ran.status_code == 201 and local.get(ran.json()["id"]).queue == "mail"
    for wrong in ({"cron": "@daily"}, {"every": 0}, {"tz": "Mars"}, {"evry": 1}, {"task": ""}):
        assert (await http.put(path, json=body | wrong)).status_code == 422
    assert (await http.post(f"{path}/run", json={"tick": "2030-01-01T00:00:00"})).status_code == 422
    assert (await http.get("/api/schedules/digest")).status_code == 404
    assert [(await http.delete(path)).status_code for _ in range(2)] == [200, 404]
    assert {(await http.post(f"{path}/{verb}")).status_code for verb in ("pause", "resume", "run")} == {404}


async def test_schedules_come_a_page_at_a_time(local, http, monkeypatch):
    monkeypatch.setattr(_fleet_pages, "_SCHEDULES_SHOWN", 2)
    for name in ("a&1", "a&2", "a&3<b>", "b"):
        local.schedule(name, shop.echo.bind(1), cron="@daily")
    first = (await http.get("/api/schedules", params={"prefix": "a", "limit": 2})).json()
    rest = (await http.get("/api/schedules", params={"prefix": "a", "cursor": first["cursor"]})).json()
    assert [each["name"] for each in first["schedules"] + rest["schedules"]] == ["a&1", "a&2", "a&3<b>"]
    assert rest["cursor"] is None
    for path in ("/api/schedules?prefx=a", "/api/schedules?prefix=%00", "/schedules?cursor=%00"):
        assert (await http.get(path)).status_code == 422

    page = (await http.get("/schedules?prefix=a")).text
    assert "a&amp;2" in page and "a&amp;3" not in page
    page = (await http.get(re.search(r'rel="next" href="(.*?)"', page)[1].replace("&amp;", "&"))).text
    assert re.findall(r'data-id="schedule (.*?)"', page) == ["a&amp;3&lt;b&gt;"] and 'rel="next"' not in page


async def test_the_dashboards_buttons(local, http, visit):
    async def press(verb):
        assert (await http.post(f"/schedules/{verb}", data={"name": "s", "back": "/schedules"})).status_code == 303
        return await read(http, "/schedules")

    local.schedule("s", shop.echo.bind(1), cron="@yearly")
    assert "Run now" not in await read(visit(create_app(local, unprotected=True, read_only=True)), "/schedules")
    assert "paused no worker" in await press("pause")
    async with towline.Worker(local, towline.Registry()):
        assert not re.search("paused|no worker", await press("resume"))
    assert "Enqueued job 1 for s." in await press("run") and local.get(1).task == "echo"
    assert "No schedules" in await press("remove")


async def test_overrides(local, http):
    async with towline.Worker(local, shop.tasks):
        pass
    assert (await http.put("/api/overrides/limited", json={"count": 1})).status_code == 422  # it has two rules
    with pytest.warns(UserWarning, match="waits for one"):
        await http.put("/api/overrides/vendor", json={"count": 0, "value": "<acme>"})
    listed = (await http.get("/api/overrides")).json()
    assert listed == {"overrides": [{"name": "vendor", "count": 0, "value": "<acme>", "until": None}]}
    assert 'vendor "<acme>" paused when removed' in await read(http, "/limits")
    for wrong in ({}, {"count": -1}, {"count": 1, "until": "2030-01-01T00:00:00"}):
        assert (await http.put("/api/overrides/vendor", json=wrong)).status_code == 422
    await http.put("/api/overrides/vendor", json={"count": None, "value": "<acme>"})
    assert not local.overrides()


async def test_the_limits_page_shows_only_so_many_overrides(local, http, monkeypatch):
    monkeypatch.setattr(_fleet_pages, "_OVERRIDES_SHOWN", 2)
    for tenant in range(3):
        assert "are shown" not in await read(http, "/limits")
        local.override("vendor", 0, value=tenant)
    page = await read(http, "/limits")
    assert "Only 2 are shown" in page and page.count("when removed") == 2


async def test_a_jobs_page_says_when_it_expires(local, http):
    first = local.enqueue(towline.call("echo"), expires=datetime(2090, 1, 2, tzinfo=UTC))
    second = local.enqueue(towline.call("echo").after(first), expires=30)
    assert re.search("Expires .*2090-01-02 00:00:00 UTC", await read(http, f"/jobs/{first.id}"))
    assert re.search("Expires 30.* after it is due", await read(http, f"/jobs/{second.id}"))
    local.cancel(first)
    assert "Expires" not in await read(http, f"/jobs/{first.id}")
