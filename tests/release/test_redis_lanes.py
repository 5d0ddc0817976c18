"""Among many lanes, Redis claims go by an index of their first jobs, which the release's scripts do not keep."""

import pytest

from tests.support import released
from tests.support.bare_store import Bench, new
from tests.support.processes import Process
from towline._store.values import ClaimRequest

pytestmark = pytest.mark.stores("redis")

ENQUEUE = """
import towline
call = towline.call("t", {})
towline.Client().enqueue_many([call.using(queue="q99", priority=5), call.using(queue="new", priority=4)])
"""
ENQUEUE_IN_MANY = """
import towline
towline.Client().enqueue_many(towline.call("t", {}).using(queue=f"q{n}", priority=n) for n in range(100))
"""
RUN_SOME_AND_ADD_MORE = """
import towline
tasks, client = towline.Registry(), towline.Client()
job = tasks.task(lambda: None, name="t").bind()
towline.Worker(client, tasks, queues=[f"q{n}" for n in range(60)]).run(burst=True)
client.enqueue_many(job.using(queue=f"q{n}") for n in (5, *range(200, 240)))
"""


@pytest.fixture
def bench(url):
    with Bench(url) as bench:
        bench.time = 1_000_000_000_000_000  # before the release's jobs, which go by the real clock
        bench.ids = bench.insert([new(queue=f"q{n}") for n in range(100)])
        assert claim(bench, 1) == bench.ids[:1]
        yield bench


def claim(bench, limit):
    return [each.id for each in bench.claim(ClaimRequest(limit, ["t"], None))]


def run(release, url, script):
    with Process("-c", script, url=url, env=released.environment(release)) as process:
        assert process.wait() == 0, process.output


def test_behind_a_backlog_the_releases_urgent_jobs_are_soon_found(release, url, bench):
    run(release, url, ENQUEUE)
    bench.time += 500_000
    assert claim(bench, 3) == [bench.ids[-1] + 1, bench.ids[-1] + 2, bench.ids[1]]


def test_a_claim_indexes_the_lanes_that_the_release_has_made(release, url):
    with Bench(url) as bench:
        run(release, url, ENQUEUE_IN_MANY)
        assert claim(bench, 2) + claim(bench, 98) == list(range(100, 0, -1))


def test_with_no_sweep_every_job_that_the_release_leaves_is_claimed_once(release, url, bench):
    run(release, url, RUN_SOME_AND_ADD_MORE)
    left = [key[2] for key in bench.peek(ClaimRequest(1000, ["t"], None))]
    assert len(left) >= 81 and left[:40] == bench.ids[60:]
    claimed = []
    while batch := claim(bench, 7):
        claimed += batch
    assert claimed[:40] == left[:40] and sorted(claimed) == sorted(left)
