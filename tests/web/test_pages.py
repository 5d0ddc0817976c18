"""What the pages say, and what they cost."""

import asyncio
import html
import inspect
import math
import re
from collections import Counter
from datetime import UTC, datetime

import pytest

import towline
from tests.support.waiting import async_until
from tests.web import shop
from towline._common import clock
from towline._ops.activity import Activity
from towline.web import _charts, _store, create_app

PAGES = ["/", "/?period=day", "/jobs", "/failures", "/queues", "/workers", "/schedules", "/limits"]


async def read(http, path):
    response = await http.get(path)
    assert response.status_code == 200, path
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", response.text)).split())


async def test_each_page_tells_its_story(http, client):
    for path in PAGES:
        await read(http, path)
    dead, flaky, *_ = client.enqueue_many([shop.fail.bind(), shop.flaky.bind(), shop.fail.bind(), shop.limited.bind()])
    blocked = client.enqueue(shop.echo.bind(1).after(dead))
    await asyncio.to_thread(shop.run, client)
    stranger = client.enqueue(towline.call("stranger"))
    assert "No worker is running, with 1 job pending." in await read(http, "/")
    assert re.search("2 dead .* 2 ValueError in fail out of stock .* 1 retrying", await read(http, "/failures"))
    assert "limited no worker 2 at a time 0 of 2 used 5 every 60 s 1 of 5 used" in await read(http, "/limits")
    assert f"fail #{dead.id} dead echo this job, blocked" in await read(http, f"/jobs/{blocked.id}")
    assert re.search(f"Traceback .* echo #{blocked.id} blocked", await read(http, f"/jobs/{dead.id}"))
    client.retry(flaky)

    timed = towline.Registry()
    timed.cron("0 3 1 1 *", shop.echo.bind(1), name="new year", tz="Asia/Tokyo")
    async with towline.Worker(client, shop.tasks, timed, id="w1"):
        await async_until(lambda: client.get(flaky).state == "retrying")
        assert "No live worker knows the task stranger." in await read(http, f"/jobs/{stranger.id}")
        assert re.search("Failed attempt 1.* hung up .* Retried", await read(http, f"/jobs/{flaky.id}"))
        assert "No live worker knows the task stranger, with 1 job pending." in await read(http, "/")
        assert "w1" in await read(http, "/workers")

        async def scheduled():
            return "new year echo value=1 0 3 1 1 * Asia/Tokyo in " in await read(http, "/schedules")

        await async_until(scheduled)


async def test_retry_all_takes_the_group_that_was_shown_and_spreads_it(http, client):
    *group, other, later = client.enqueue_many(
        [*[shop.fail.bind()] * 4, shop.fail.bind(kind="KeyError"), shop.fail.bind()]
    )
    await asyncio.to_thread(shop.run, client)
    form = {"state": "dead", "task": "fail", "error_type": "ValueError", "newest": other.id, "spread": 3600}
    response = await http.post("/failures/retry", data=form | {"back": "/failures"}, follow_redirects=True)
    assert "Retried 4 jobs of fail, spread over 1 h." in response.text
    due = [client.get(job).run_at for job in group]
    assert [round((at - due[0]).total_seconds() / 60) for at in due] == [0, 15, 30, 45]
    assert client.get(other).state == client.get(later).state == "dead"


async def test_a_cause_leads_to_its_jobs(http, client):
    messages = ["HTTP 503", "HTTP 410", "order 17 not found", "order 18 not found"]
    _, _, *orders = client.enqueue_many(map(shop.fail.bind, messages))
    await asyncio.to_thread(shop.run, client)
    assert re.search(
        r"4 dead .* 2 ValueError in fail order \* not found .* HTTP 410 .* HTTP 503", await read(http, "/failures")
    )
    path = html.unescape(re.search(r'data-row href="([^"]+)"', (await http.get("/failures")).text)[1])
    ids = [job.id for job in reversed(orders)]
    assert re.findall(r"#(\d+) dead", await read(http, path)) == list(map(str, ids))
    largest = (await http.get("/api/failures")).json()["failures"][0]
    assert (largest["cause"], largest["jobs"], largest["newest"]) == ("order * not found", 2, ids[0])
    assert [job["id"] for job in (await http.get(f"/api{path}")).json()["jobs"]] == ids


@pytest.fixture
def cost(async_client, monkeypatch):
    """Counts the calls that the application makes on the real store, and the rows that they return.

    A job that one transaction lists, measures and then reads is one row.
    """
    kind, cost = type(async_client._core.backend.store), Counter()
    transaction = kind.transaction

    class Counting:
        def __init__(self, store, mode):
            self.db, self.jobs = transaction(store, mode), set()

        def __getattr__(self, name):
            if not inspect.ismethod(getattr(self.db, name)):
                return getattr(self.db, name)

            def counted(*args, **kwargs):
                result = yield from getattr(self.db, name)(*args, **kwargs)
                rows = len(result) if isinstance(result, list | dict) else 0
                if name in ("page", "payload_sizes", "read"):
                    new = {getattr(each, "id", each) for each in result} - self.jobs
                    self.jobs |= new
                    rows = len(new)
                cost.update({name: 1, "calls": 1, "rows": rows})
                return result

            return counted

    monkeypatch.setattr(kind, "transaction", lambda store, mode: Counting(store, mode))
    return cost


async def test_pages_cost_no_more_in_a_larger_store(http, client, cost, monkeypatch):
    monkeypatch.setattr(_store, "SMALL", 100)
    monkeypatch.setattr(_store, "_REST", 600)
    monkeypatch.setattr(_store, "_RECENT", 1200)
    monkeypatch.setattr("towline._ops.search.SCAN_JOBS", 200)
    monkeypatch.setattr("towline._ops.views.SIFTED", 200)
    monkeypatch.setattr("towline._ops.detail._RELATIVES", 20)
    gate = client.enqueue(shop.echo.bind("needle"), delay=math.inf, key="old")
    searches = ["contains=needle", "key=old", "error_type=Rare", "since=2999-01-01", "state=blocked", "task=echo"]
    paths = [*PAGES, *(f"/jobs?{query}" for query in searches), f"/jobs/{gate.id}"]

    async def grow_and_look():
        client.enqueue_many([shop.echo.bind(1).after(gate)] * 250)
        await http.get("/api/stats")
        await http.get("/api/dead")
        await http.get("/api/failures")
        cost.clear()
        for path in paths:
            await read(http, path)
        cost["failures"] = 0  # those are few here, and so are counted afresh
        return cost.copy()

    await grow_and_look()
    monkeypatch.setattr(_store, "SMALL", 0)
    before, after = await grow_and_look(), await grow_and_look()
    assert before == after and after["rows"] < 1500 and after["count_jobs"] == 0
    assert re.search(r"Counted .* ago Blocked 250 ", await read(http, "/"))

    # The search says where it stopped, and going on finds the job.
    path, pages = "/jobs?contains=needle", 1
    while "Keep searching" in (text := (await http.get(path)).text):
        path, pages = html.unescape(re.search(r'rel="next" href="([^"]+)"', text)[1]), pages + 1
    assert pages == 4 and f'/jobs/{gate.id}"' in text


async def test_no_page_waits_for_a_large_count_and_all_share_one(local, visit, monkeypatch):
    monkeypatch.setattr(_store, "SMALL", 0)
    local.enqueue(shop.echo.bind(1))
    app = create_app(local, unprotected=True)
    http, census, release, counts = visit(app), app.state.store.stats, asyncio.Event(), []
    count = census._count

    async def held(newest):
        counts.append(newest)
        await release.wait()
        return await count(newest)

    monkeypatch.setattr(census, "_count", held)
    for path in ("/", "/jobs", "/queues", "/limits"):
        assert "Counting jobs" in await read(http, path)
    release.set()
    stats = (await http.get("/api/stats")).json()
    assert stats["pending"] == len(counts) == 1 and stats["age"] > 0


async def test_a_large_fan_in_is_summarised(local, visit):
    job = local.enqueue(shop.echo.bind(0).after(*[shop.echo.bind(1)] * 600))
    last = list(local.blockers(job))[-1]
    local.cancel(last)
    text = await read(visit(create_app(local, unprotected=True)), f"/jobs/{job.id}")
    assert re.search(rf"echo #{last.id} cancelled echo 500 pending, such as #\d+ and 99 more", text)


def test_charts_put_each_minute_in_its_place():
    now = datetime(2030, 1, 1, 12, 0, 30, tzinfo=UTC)
    minute = clock.instant(now.replace(second=0), "now")
    activity = {
        minute: Activity(started=4, succeeded=30, failed=10, waited=8 * clock.SECOND),
        minute - 59 * 60 * clock.SECOND: Activity(succeeded=15),
        minute - 60 * 60 * clock.SECOND: Activity(succeeded=1000),
    }
    throughput, failures, waiting = _charts.charts(activity, now, "hour")
    assert (throughput.figure, failures.figure, waiting.figure) == ("45", "10", "2.0 s")
    assert throughput.bars[0] == (50, "11:01 UTC: 15 a minute") and throughput.bars[-1].height == 100
    assert _charts.charts(activity, now, "day")[0].figure == "1,045"
