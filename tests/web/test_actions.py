"""Actions change only what the person saw, and a refusal leaves them where they were."""

import asyncio
import html
import math
import re

import pytest
from starlette.applications import Starlette
from starlette.routing import Mount

import towline
from tests.support.steps import states
from tests.web import shop
from towline.web import create_app


async def test_the_api_takes_a_state_and_a_step(http, client):
    job = client.enqueue(shop.echo.bind(1), delay=math.inf)
    client.complete(job, shop.echo.bind(2).using(delay=math.inf), expect=shop.echo)
    path = f"/api/jobs/{job.id}"
    for method, route in [("POST", "/cancel"), ("POST", "/retry"), ("POST", "/complete"), ("DELETE", "")]:
        for query, why in [("state=scheduled&step=1", "at step 2 (echo), not at step 1"), ("state=dead", "not dead")]:
            response = await http.request(method, f"{path}{route}?{query}")
            assert response.status_code == 409 and why in response.json()["error"]
    assert (await http.post(f"{path}/cancel?state=scheduled&step=2")).json()["state"] == "cancelled"
    assert [(await http.delete(f"{path}?state=cancelled&step=2")).status_code for _ in range(2)] == [200, 404]


tasks = towline.Registry(retry=towline.Retry(max_attempts=1))


@tasks.task
def approval() -> bool:
    return False


@tasks.task
def charge(order_id: int, note: str = "") -> int:
    if order_id < 0:
        raise ValueError("no such order")
    return order_id


@tasks.task(retry=towline.Retry(max_attempts=9, delay=300))
def flap() -> None:
    raise ConnectionError("hung up")


@tasks.task
def sign_off(ctx: towline.Context) -> None:
    ctx.receive(towline.Topic("verdict", bool))
    ctx.sleep(3600)


async def work(client):
    await asyncio.to_thread(towline.Worker(client, tasks, shop.tasks).run, burst=True)


async def shown(http, path):
    """The jobs on a page, as its forms name them."""
    return list(dict.fromkeys(re.findall(r'name="id" value="(.*?)"', (await http.get(path)).text)))


async def post(http, action, back="/jobs", **form):
    """The status and the text of the page that the browser ends on."""
    response = await http.post(action, data={"back": back, **form}, follow_redirects=True)
    return response.status_code, text_of(response)


def text_of(response):
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", response.text)).split())


async def test_a_selection_is_changed_only_where_it_is_as_it_was_shown(http, client):
    jobs = client.enqueue_many([charge.bind(-1)] * 3)
    await work(client)
    ids = await shown(http, "/jobs")
    client.retry(jobs[:2], spread=3600)
    _, text = await post(http, "/jobs/delete", id=ids)
    assert "Deleted 1 job. Left 2 that had changed or gone since the page showed them." in text
    assert states(client, *jobs[:2]) == ["pending", "scheduled"]

    waiting = client.enqueue(approval.bind(), delay=3600)
    path = f"/jobs/{waiting.id}"
    ids = await shown(http, path)
    client.complete(waiting, approval.bind().using(delay=3600), expect=approval)
    for verb in ("cancel", "delete", "run", "complete"):
        status, text = await post(http, f"/jobs/{verb}", path, id=ids, result="true", gone="/jobs")
        assert status == 409 and "at step 2 (approval), not at step 1" in text and "Timeline" in text
    assert client.get(waiting).state == "scheduled"


async def test_a_second_retry_is_refused_even_if_the_job_has_died_again(http, client):
    job = client.enqueue(charge.bind(-1))
    await work(client)
    ids = await shown(http, "/jobs")
    assert "Retried 1 job." in (await post(http, "/jobs/retry", id=ids))[1]
    await work(client)
    assert "has run again since, and is dead" in (await post(http, "/jobs/retry", id=ids))[1]
    assert client.report(job).attempts == 2


async def test_retry_never_runs_a_waiting_step(http, client):
    waiting, cancelled = client.enqueue_many([approval.bind().using(delay=3600)] * 2)
    client.cancel(cancelled)
    ids = await shown(http, "/jobs")
    assert "Retried 0 jobs. Left 2 that had not failed." in (await post(http, "/jobs/retry", id=ids))[1]
    for job in (waiting, cancelled):
        assert "what happens when nobody answers" in text_of(await http.get(f"/jobs/{job.id}"))
    assert "Started 2 jobs." in (await post(http, "/jobs/run", id=ids))[1]


@pytest.mark.parametrize(("verb", "done"), [("retry", "Retried"), ("delete", "Deleted")])
async def test_a_group_is_the_jobs_that_were_counted(http, client, verb, done):
    older = client.enqueue_many([charge.bind(-1).using(delay=3600)] * 5)
    client.enqueue_many([charge.bind(-1)] * 3)
    await work(client)
    form = dict(re.findall(r'type="hidden" name="(\w+)" value="(.*?)"', (await http.get("/failures")).text))
    client.retry(older, states="scheduled")
    await work(client)
    assert f"{done} 3 jobs of charge." in (await post(http, f"/failures/{verb}", **form))[1]
    assert states(client, *older) == ["dead"] * 5 and client.stats()["dead"] == 5


async def test_a_retrying_group_is_cancelled_although_it_has_failed_again(http, client):
    first, late, last = client.enqueue_many([flap.bind(), flap.bind().using(delay=3600), flap.bind()])
    await work(client)
    form = dict(re.findall(r'type="hidden" name="(\w+)" value="(.*?)"', (await http.get("/failures")).text))
    for _ in range(2):
        client.retry([first, late, last], states=["scheduled", "retrying"])
        await work(client)
    client.cancel(last)
    assert "Retried 0 jobs of flap. Left 2" in (await post(http, "/failures/retry", **form))[1]
    assert "Cancelled 1 job of flap. Left 1" in (await post(http, "/failures/cancel", **form))[1]
    assert states(client, first, late) == ["cancelled", "retrying"]


async def test_an_output_must_fit_the_type_that_workers_published(http, client):
    await work(client)
    job = client.enqueue(approval.bind(), delay=math.inf)
    path = f"/jobs/{job.id}"
    ids = await shown(http, path)
    assert "Its output is bool" in text_of(await http.get(path))
    for typed, why in [('"yes"', 'must be bool, not "yes"'), ("", "must be bool, not null"), ("yes", "must be JSON")]:
        status, text = await post(http, "/jobs/complete", path, id=ids, result=typed)
        assert status == 422 and why in text and f"as JSON {typed}".strip() in text
    response = await http.post(f"/api{path}/complete", json={"result": "yes", "check": True})
    assert response.status_code == 422 and "must be bool" in response.text
    for _ in range(2):
        assert f"Completed job {job.id}." in (await post(http, "/jobs/complete", path, id=ids, result="true"))[1]
    client.delete(job)
    status, text = await post(http, "/jobs/complete", path, id=ids, result='"a long answer"')
    assert status == 404 and '"a long answer"' in text

    other = client.enqueue(approval.bind(), delay=math.inf)
    await post(http, "/jobs/complete", id=other.id, result="1", anyway="1")
    assert client.get(other).output == 1


async def test_a_dead_job_is_mended_or_skipped(http, client):
    mended, skipped = client.enqueue_many([charge.bind(-1)] * 2)
    dependant = client.enqueue(charge.bind(1).after(mended, skipped))
    await work(client)
    path = f"/jobs/{mended.id}"
    ids = await shown(http, path)
    assert "charge takes order_id: int, note?: str" in text_of(await http.get(path))
    for args, why in [('{"order": 7}', "Did you mean 'order_id'?"), ("{}", "lack 'order_id'"), ("[]", "JSON object")]:
        status, text = await post(http, "/jobs/mend", path, id=ids, args=args)
        assert status == 422 and why in text and args in text
    assert [(await post(http, "/jobs/mend", id=ids, args='{"order_id": 7}'))[0] for _ in range(2)] == [200, 409]
    assert "Skipped 1 job." in (await post(http, "/jobs/skip", id=await shown(http, f"/jobs/{skipped.id}")))[1]
    await work(client)
    assert (client.get(mended).output, client.get(dependant).state) == (7, "completed")


async def test_arguments_with_control_characters_can_be_sent_back(http, client):
    note = f"{shop.CONTROLS}\x7f\x85\\x85"
    job = client.enqueue(charge.bind(-1, note))
    await work(client)
    path = f"/jobs/{job.id}"
    args = html.unescape(re.search(r'name="args".*?>(.*?)</textarea>', (await http.get(path)).text, re.DOTALL)[1])
    assert (await post(http, "/jobs/mend", id=await shown(http, path), args=args.replace("-1", "7")))[0] == 200
    assert client.get(job).args == {"order_id": 7, "note": note}


async def test_the_message_form_keeps_the_last_topic(http, client):
    job = client.enqueue(sign_off.bind())
    client.send(job, "verdict", True)
    await work(client)
    assert 'name="topic" value="verdict"' in (await http.get(f"/jobs/{job.id}")).text


async def test_a_refusal_stays_under_the_mount_point_and_on_our_own_pages(local, visit):
    http = visit(Starlette(routes=[Mount("/ops", create_app(local, unprotected=True))]))
    for back, here in [("/queues", "/ops/queues"), ("/jobs?task=a", "/ops/jobs?task=a"), ("//elsewhere", "/ops/")]:
        response = await http.post("/ops/jobs/cancel", data={"id": "<b>", "back": back})
        assert response.status_code == 422 and f'data-here="{here}"' in response.text
    assert (await http.post("/ops/jobs/cancel", data={"id": "<b>", "back": "/api/stats"})).status_code == 422
