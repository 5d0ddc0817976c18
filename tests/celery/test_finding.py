"""Finding a Celery task in the dashboard."""

import re

import httpx

import towline
from towline.web import create_app


async def test_a_task_is_found_by_its_celery_id_however_old_it_is(new_app, monkeypatch):
    app = new_app()
    result = app.send_task("ship", kwargs={"order_id": 4711, "customer": "Zoë"})
    [job] = app.client.jobs(search=result.id.upper())
    assert [each.id for each in app.client.jobs(search='order_id=4711 customer="zoë"')] == [job.id]

    monkeypatch.setattr("towline._ops.search.SCAN_JOBS", 200)
    monkeypatch.setattr("towline._ops.views.SIFTED", 200)
    app.client.enqueue_many([towline.call("other")] * 201)
    http = httpx.AsyncClient(
        transport=httpx.ASGITransport(create_app(app.client, unprotected=True)), base_url="http://localhost"
    )
    for name in ("search", "key"):
        assert f'href="/jobs/{job.id}"' in (await http.get("/jobs", params={name: result.id})).text
    assert re.search(f"Celery id</dt><dd>{result.id}", (await http.get(f"/jobs/{job.id}")).text)
    assert "_celery" not in (await http.get("/jobs?task=ship")).text
