"""Actions change only what the person saw, and a refusal leaves them where they were."""

import math

from tests.web import shop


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
