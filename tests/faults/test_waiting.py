from concurrent.futures import ThreadPoolExecutor

import pytest

import towline
from tests.support.waiting import until


@pytest.mark.stores("postgres", "mariadb", "redis")
def test_a_wait_outlasts_an_outage(client, proxy):
    job, looks = client.enqueue(towline.call("approve"), delay=3600), []
    with towline.Client(proxy.url) as distant, ThreadPoolExecutor(1) as pool:
        distant.get(job)
        read = distant._core.read

        def counted(*args, **kwargs):
            looks.append(None)
            return read(*args, **kwargs)

        distant._core.read = counted
        waiting = pool.submit(distant.wait, job, timeout=60)
        until(lambda: len(looks) > 2)
        proxy.refuse()
        before = len(looks)
        until(lambda: len(looks) > before + 3 or waiting.done())
        client.complete(job, "yes")
        proxy.resume()
        assert waiting.result() == "yes"
