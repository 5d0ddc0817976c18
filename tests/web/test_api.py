import asyncio
import math

import pytest
from prometheus_client.parser import text_string_to_metric_families

import towline
from tests.support.network import Port
from tests.web import shop
from towline._ops import views
from towline.web import create_app


async def test_a_job_from_enqueue_to_report(http, client):
    created = await http.post("/api/jobs", json={"task": "echo", "args": {"value": [1]}, "queue": "q", "priority": 5})
    job_id = created.json()["id"]
    assert (created.status_code, created.json()) == (201, {"id": job_id, "created": True})
    path = created.headers["location"]
    job = (await http.get(path, params={"wait": 0.02})).json()
    assert (job["id"], job["state"], job["queue"], job["priority"]) == (job_id, "pending", "q", 5)

    waiting = asyncio.create_task(http.get(path, params={"wait": 60}))
    await asyncio.to_thread(shop.run, client)
    assert (await waiting).json()["output"] == [1]
    events = (await http.get(f"{path}/history")).json()["events"]
    assert [event["name"] for event in events] == ["job.enqueued", "job.started", "job.completed"]
    report = (await http.get(f"{path}/report")).json()
    assert (report["outcome"], report["attempts"]) == ("completed", 1)


async def test_a_resend_gives_the_same_job_even_after_it_has_finished(http, client):
    async def send(key):
        return (await http.post("/api/jobs", json={"task": "echo"}, headers={"Idempotency-Key": key})).json()

    first = await send("a")
    client.complete(first["id"])
    assert await send("a") == {"id": first["id"], "created": False}
    assert (await send("b"))["created"]


async def test_a_job_can_be_given_an_expiry(local, visit):
    http = visit(create_app(local, unprotected=True))
    for expires in ("2020-01-01T00:00:00Z", 3600):
        await http.post("/api/jobs", json={"task": "echo", "args": {"value": 1}, "expires": expires})
    await asyncio.to_thread(shop.run, local)
    assert [job.state for job in local.jobs()] == ["completed", "cancelled"]


async def test_filters_and_paging(http, client):
    ids = [
        client.enqueue(shop.echo.bind(f"n{n % 2}"), queue=f"q{n % 2}", key=f"k{n}", meta={"n": str(n)}).id
        for n in range(5)
    ]
    client.cancel(ids[0])

    async def listed(**params):
        found = []
        while True:
            page = (await http.get("/api/jobs", params=params)).json()
            found += [job["id"] for job in page["jobs"]]
            if not (cursor := page["cursor"]):
                return found[::-1]
            params["cursor"] = cursor

    assert await listed(limit=2) == await listed(state=["pending", "cancelled"], task="echo") == ids
    assert await listed(queue="q1") == await listed(contains="n1", limit=1) == ids[1::2]
    assert await listed(args='{"value": "n1"}', origin="echo", limit=1) == ids[1::2]
    assert await listed(search='VALUE="N1" ', limit=1) == ids[1::2]
    assert await listed(meta='{"n": "3"}') == ids[3:4]
    assert await listed(state="cancelled") == await listed(key="k0") == ids[:1]
    assert await listed(since="2999-01-01T00:00:00Z") == await listed(error_type="Nope") == []
    assert await listed(until="2001-01-01T00:00:00Z") == []
    assert await listed(until="2999-01-01T00:00:00Z") == await listed() != []


@pytest.mark.parametrize("search", [{"key": "old"}, {"error_type": "ValueError"}, {"contains": "needle"}])
async def test_a_filter_with_no_index_looks_at_a_bounded_stretch(local, visit, monkeypatch, search):
    monkeypatch.setattr("towline._ops.search.SCAN_JOBS", 200)
    monkeypatch.setattr(views, "SIFTED", 200)
    http = visit(create_app(local, unprotected=True))
    old = local.enqueue(shop.fail.bind(), key="old", meta={"note": "needle"})
    await asyncio.to_thread(shop.run, local)
    local.enqueue_many([shop.echo.bind(1)] * 450)

    pages = [(await http.get("/api/jobs", params=search)).json()]
    while cursor := pages[-1]["cursor"]:
        pages.append((await http.get("/api/jobs", params={**search, "cursor": cursor})).json())
    assert [[job["id"] for job in page["jobs"]] for page in pages] == [[], [], [old.id]]


async def test_a_search_by_date_stops_once_the_jobs_are_older(local, visit, monkeypatch):
    read, page = [], views.page
    monkeypatch.setattr(views, "page", lambda db, match, *rest: read.append(match.since) or page(db, match, *rest))
    local.enqueue_many([shop.echo.bind(1)] * 450)
    answer = await visit(create_app(local, unprotected=True)).get("/api/jobs?since=2999-01-01T00:00:00Z")
    assert answer.json() == {"jobs": [], "cursor": None}
    assert read == [None]  # one page, and not a scan of the table for that date


async def test_a_refused_retry_says_what_would_work(local, visit):
    http = visit(create_app(local, unprotected=True))
    job = local.enqueue(shop.echo.bind(1))

    async def refusal(query=""):
        answer = await http.post(f"/api/jobs/{job.id}/retry{query}")
        return answer.status_code, answer.json()["error"]

    for state in ("pending", "running", "blocked"):
        expected = f"a {state} job cannot be retried; state may be scheduled, retrying, completed, dead, cancelled"
        assert await refusal(f"?state={state}") == (422, expected)
    assert await refusal() == (409, "job 1 is pending, not dead or retrying; a pending job cannot be retried")
    local.cancel(job)
    assert await refusal() == (409, "job 1 is cancelled, not dead or retrying; add ?state=cancelled to retry it")


async def test_changes_are_refused_in_the_wrong_state(http, client):
    blocker = client.enqueue(shop.echo.bind(1), delay=math.inf)
    client.enqueue(shop.echo.bind(2).after(blocker))
    path = f"/api/jobs/{blocker.id}"

    assert (await http.post(f"{path}/retry")).status_code == 409
    assert (await http.delete(path)).status_code == 409
    assert (await http.post(f"{path}/complete", json={"expect": "other"})).status_code == 409
    assert (await http.post(f"{path}/cancel")).json()["state"] == "cancelled"
    assert (await http.post(f"{path}/cancel")).json() == {"error": f"job {blocker.id} is already cancelled"}
    assert (await http.post(f"{path}/complete")).status_code == 409
    assert (await http.post(f"{path}/retry?state=cancelled")).status_code == 200
    assert (await http.post(f"{path}/complete", json={"result": 7, "expect": "echo"})).json()["output"] == 7

    path = f"/api/jobs/{client.enqueue(shop.echo.bind(3)).id}"
    assert (await http.delete(path)).json() == {"deleted": 1}
    for gone in (path, f"/api/jobs/{2**70}", "/api/jobs/0"):
        for method, tail in [("GET", ""), ("GET", "/history"), ("GET", "/report"), ("DELETE", "")]:
            assert (await http.request(method, gone + tail)).status_code == 404
        for verb in ("cancel", "retry", "complete"):
            assert (await http.post(f"{gone}/{verb}")).status_code == 404


async def test_dead_jobs(http, client):
    *dead, fine = (job.id for job in client.enqueue_many([shop.fail.bind()] * 3 + [shop.echo.bind(1)]))
    await asyncio.to_thread(shop.run, client)

    page = (await http.get("/api/dead?limit=1&offset=1")).json()
    assert ([job["id"] for job in page["jobs"]], page["total"]) == ([dead[1]], 3)
    assert page["jobs"][0]["error"]["message"] == "out of stock"
    assert (await http.get("/api/dead?offset=9")).json() == {"jobs": [], "total": 3}
    assert (await http.post(f"/api/dead/{dead[0]}/retry")).json()["state"] == "pending"
    assert (await http.delete(f"/api/dead/{dead[1]}")).status_code == 200
    for job_id in (dead[0], dead[1], fine):
        assert (await http.post(f"/api/dead/{job_id}/retry")).status_code == 404
        assert (await http.delete(f"/api/dead/{job_id}")).status_code == 404
    assert [job.id for job in client.jobs()] == [fine, dead[2], dead[0]]


async def test_stats_workers_pauses_and_metrics(http, client):
    queue = 'a/"b"\\'
    assert (await http.get("/health")).json() == {"status": "ok"}
    assert (await http.get("/api/stats")).json()["pending"] == 0
    assert (await http.post(f"/api/queues/{queue}/pause")).json() == {"queue": queue, "paused": True}
    client.enqueue(shop.echo.bind(1), queue=queue)

    async with towline.Worker(client, shop.tasks, id="w1", concurrency=3):
        stats = (await http.get("/api/stats")).json()
        workers = (await http.get("/api/workers")).json()
        families = text_string_to_metric_families((await http.get("/metrics")).text)
    assert stats["pending"] == stats["queues"][queue]["pending"] == stats["tasks"]["echo"]["pending"] == 1
    assert (stats["paused"], stats["age"]) == ([queue], 0)
    assert (workers["total"], workers["workers"][0]["id"], workers["workers"][0]["concurrency"]) == (1, "w1", 3)
    samples = {(each.name, *each.labels.values()): each.value for family in families for each in family.samples}
    assert samples["towline_queue_jobs", queue, "pending"] == samples["towline_queue_paused", queue] == 1
    assert samples["towline_queue_oldest_pending_seconds", queue] > 0
    await http.post(f"/api/queues/{queue}/resume")
    assert client.stats().paused == ()


async def test_bad_input_is_explained_and_stores_nothing(local, visit):
    http = visit(create_app(local, unprotected=True))
    for body, status, hint in [
        (b"{", 400, "JSON"),
        (b'{"task": "\xff"}', 400, "JSON"),
        (b'{"task": "t", "args": {"a": ' + b"[" * 100_000, 400, "JSON"),
        (b"{}", 422, "task"),
        (b'{"task": ""}', 422, "name"),
        (b'{"task": "t", "args": [1]}', 422, "args"),
        (b'{"task": "t", "dealy": 1}', 422, "dealy"),
        (b'{"task": "t", "priority": 101}', 422, "priority"),
        (b'{"task": "t", "run_at": "2030-01-01T00:00:00"}', 422, "time zone"),
        (b'{"task": "t", "run_at": "tomorrow"}', 422, "run_at must be a time with its zone"),
        (b'{"task": "t", "expires": "5m"}', 422, "expires must be a number of seconds, or a time"),
        (b'{"task": "t", "delay": "5m"}', 422, "delay must be a number of seconds, such as 300"),
        (b'{"task": "t", "key": "k", "key_until": "1h"}', 422, "key_until must be a number of seconds"),
    ]:
        response = await http.post("/api/jobs", content=body)
        assert response.status_code == status and hint in response.json()["error"], response.text
    for query in ("state=gone", "limit=0", "cursor=x", "since=2030-01-01T00:00:00", "task=%00", "args=[1]", "meta={"):
        response = await http.get(f"/api/jobs?{query}")
        assert response.status_code == 422 and query.partition("=")[0] in response.json()["error"]
    assert (await http.get("/api/jobs/1?wait=nan")).status_code == 422
    assert (await http.get("/api/nothing")).json() == {"error": "Not Found"}
    assert list(local.jobs()) == []


async def test_the_openapi_document_describes_what_is_sent(local, visit):
    http = visit(create_app(local, token=shop.TOKEN), headers={"Authorization": f"Bearer {shop.TOKEN}"})
    job = local.enqueue(shop.echo.bind(1))
    local.schedule("nightly", shop.echo.bind(1), cron="@daily")
    document = (await http.get("/openapi.json")).json()
    assert len(document["paths"]) == 30 and document["security"] == [{"token": []}]

    def check(value, schema):
        schema = document["components"]["schemas"][schema["$ref"].rpartition("/")[2]] if "$ref" in schema else schema
        if "properties" in schema:
            assert value.keys() == schema["properties"].keys()
            for name, inner in schema["properties"].items():
                check(value[name], inner)
        for item in value if "items" in schema else ():
            check(item, schema["items"])

    async with towline.Worker(local, shop.tasks):
        for path, methods in document["paths"].items():
            if "get" in methods and path != "/metrics":
                schema = methods["get"]["responses"]["200"]["content"]["application/json"]["schema"]
                check((await http.get(path.format(id=job.id, name="nightly"))).json(), schema)


@pytest.mark.parametrize("kind", [towline.Client, towline.AsyncClient])
async def test_a_store_that_is_down_gives_503_and_no_password(visit, kind):
    port = Port()
    client = kind(f"postgresql://me:hunter2@127.0.0.1:{port.number}/db")
    http = visit(create_app(client, unprotected=True))
    for response in await asyncio.gather(*map(http.get, ("/health", "/api/stats", "/"))):
        assert response.status_code == 503 and "hunter2" not in response.text
    await client.close() if kind is towline.AsyncClient else client.close()
    port.release()


async def test_a_misspelt_filter_is_refused_and_not_ignored(local, visit):
    local.enqueue(shop.echo.bind(1))
    answer = await visit(create_app(local, unprotected=True)).get("/api/jobs?status=dead")
    assert (answer.status_code, answer.json()) == (422, {"error": "'status' is not a parameter. Did you mean 'state'?"})
