"""Sending a message over HTTP, and reading where a function has got to."""

import towline

tasks = towline.Registry()


@tasks.task
def approve(ctx: towline.Context):
    return [ctx.once("ask", str, "é😀"), ctx.receive(towline.Topic("approval", bool), timeout=3600)]


async def test_a_message_wakes_a_parked_function(http, async_client):
    job = await async_client.enqueue(approve.bind())
    await towline.Worker(async_client, tasks).serve(burst=True)
    path, body = f"/api/jobs/{job.id}/messages", {"topic": "approval", "value": False}
    found = (await http.get(f"/api/jobs/{job.id}/function")).json()
    assert (found["waiting_for"]["topic"], found["checkpoints"][0]["value"]) == ("approval", "é😀")

    assert (await http.post(path, json=body | {"key": "k"})).json() == {"stored": True}
    assert (await http.post(path, json=body, headers={"Idempotency-Key": "k"})).json() == {"stored": False}
    found = (await http.get(f"/api/jobs/{job.id}/function")).json()
    assert (found["waiting_for"], [each["value"] for each in found["messages"]]) == (None, [False])
    for wrong, status in [({"topic": "a"}, 422), (body | {"value": None}, 422), (body | {"value": "x" * 2**20}, 413)]:
        assert (await http.post(path, json=wrong)).status_code == status

    await towline.Worker(async_client, tasks).serve(burst=True)
    assert await async_client.wait(job, timeout=0) == ["é😀", False]
    assert (await http.post(path, json=body)).status_code == 409
    assert (await http.post("/api/jobs/99/messages", json=body)).status_code == 404
    assert (await http.get("/api/jobs/99/function")).status_code == 404
