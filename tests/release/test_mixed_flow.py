"""Limits and rates hold, and nobody does extra work, while the release's workers and clients run beside today's."""

import asyncio
from contextlib import ExitStack, contextmanager
from datetime import timedelta
from itertools import accumulate

import httpx
import pytest

import towline
from tests.cli.test_doctor import examine
from tests.release.ruled import App
from tests.support import released
from tests.support.processes import Process
from tests.support.stores import query
from tests.support.waiting import until
from towline._ops import features
from towline.web import create_app


class Release:
    def __init__(self, source, url, folder):
        self.source, self.url, self.folder = source, url, folder

    @contextmanager
    def _run(self, *arguments):
        variables = released.environment(self.source)
        with Process("-m", "tests.release.ruled", self.folder, *arguments, url=self.url, env=variables) as process:
            process.wait_for_log(f"using {self.source}")
            yield process
            assert process.wait() == 0 and "Traceback" not in process.output

    @contextmanager
    def worker(self, rules):
        with self._run(rules) as process:
            process.wait_for_log("working")
            yield
            process.terminate()

    def enqueue(self, rules, queues):
        with self._run(rules, *queues):
            pass


@pytest.fixture
def old(release, client, url, tmp_path):
    return Release(release, url, tmp_path)


def finished(client, count):
    until(lambda: client.stats().tasks["ruled"]["completed"] == count, 60)
    return list(client.jobs(task="ruled"))


def check_brisk_rules(client, jobs, folder):
    running = accumulate(1 if line == "entered" else -1 for line in (folder / "log").read_text().split())
    assert max(running) <= 2, "the limit was passed"
    starts = sorted(event.at for job in jobs for event in client.history(job) if event.name == "job.started")
    assert len(starts) == len(jobs)
    shortest = min(fifth - first for first, fifth in zip(starts, starts[4:], strict=False))
    assert shortest >= timedelta(seconds=0.2), "the rate was passed"


def test_workers_of_both_releases_share_a_limit_and_a_rate(old, client, tmp_path):
    today, queues = App("today", "brisk", tmp_path), ["released", "today", "default"]
    with old.worker("brisk"), today.worker(client):
        old.enqueue("brisk", queues)
        today.enqueue(client, queues)
        jobs = finished(client, 24)
    check_brisk_rules(client, jobs, tmp_path)


def test_todays_workers_find_the_limited_jobs_of_the_releases_client(old, client, tmp_path):
    today = App("today", "brisk", tmp_path)
    with today.worker(client):
        today.enqueue(client, ["default"])
        finished(client, 4)  # so it is idle, and has no reason to look for jobs that lack a pointer
        old.enqueue("brisk", ["today", "default"])
        jobs = finished(client, 12)
    check_brisk_rules(client, jobs, tmp_path)


@pytest.mark.stores("sqlite")
@pytest.mark.parametrize(
    ("rules", "old_starts_last"),
    [("another limit", False), ("another limit", True), ("several limits", False), ("none", False)],
)
def test_workers_with_different_rules_do_not_keep_relabelling(old, client, url, tmp_path, rules, old_starts_last):
    query(url, "CREATE TABLE relabelled (job)")
    query(
        url,
        """CREATE TRIGGER counting AFTER UPDATE OF part ON towline_jobs WHEN old.part <> new.part
           BEGIN INSERT INTO relabelled VALUES (new.id); END""",
    )
    today = App("today", rules, tmp_path)
    with ExitStack() as stack:
        if old_starts_last:
            stack.enter_context(today.worker(client))
        with old.worker("once a day"):
            old.enqueue("once a day", ["default"])
            until(lambda: query(url, "SELECT job FROM relabelled"))  # the one that was enqueued by name
            if not old_starts_last:
                stack.enter_context(today.worker(client))
            today.enqueue(client, ["default"])
            for queue in ["released", "today"] * 10:  # each wakes both workers
                client.wait(client.enqueue(today.ping.bind(), queue=queue), timeout=30)
            assert client.stats().tasks["ruled"]["pending"], "the old rules hold some jobs back"
            assert not query(url, "SELECT job FROM relabelled WHERE job <= 3"), "these had the old rules' labels"
            assert not query(url, "SELECT job FROM relabelled GROUP BY job HAVING COUNT(*) > 1")
        finished(client, 8)


def test_a_task_becomes_a_batch_task_while_the_release_still_serves_it(old, client, url):
    tasks = towline.Registry()

    @tasks.batch(size=4, wait=0.2, per="tenant")
    def now_batched(items: list[dict]) -> list[int]:
        return [len(items)] * len(items)

    def outputs():
        item = {"tenant": 1}
        jobs = client.enqueue_many([now_batched.bind(item)] * 4 + [towline.call("now_batched", {"item": item})] * 4)
        found = [client.wait(job.id, timeout=60) for job in jobs]
        assert {len(client.history(job)) for job in jobs} == {3}, "each was enqueued, started and completed"
        return found

    with towline.Worker(client, tasks):
        with old.worker("none"):
            assert "alone" in outputs()
            assert "ignore batches: released" in examine("--url", url)["features"]
        assert outputs() == [4] * 8


async def overview(url):
    async with towline.AsyncClient(url) as client:
        transport = httpx.ASGITransport(create_app(client, unprotected=True))
        async with httpx.AsyncClient(transport=transport, base_url="http://localhost") as http:
            return (await http.get("/")).text


@pytest.mark.stores("sqlite")
def test_doctor_and_the_dashboard_name_a_worker_that_lacks_a_feature_in_use(old, client, url, tmp_path):
    with old.worker("once a day"):
        with App("today", "once a day", tmp_path).worker(client):
            assert "features" not in examine("--url", url)
            client.override("ruled", 5)
            assert "released" in (found := examine("--url", url)["features"]) and "today" not in found
            assert "overrides" in found and "several rules" not in found
        with App("today", "several limits", tmp_path).worker(client):
            assert "several rules" in examine("--url", url)["features"]
            assert "ignore overrides, several rules: released." in asyncio.run(overview(url))

        tasks = towline.Registry()

        @tasks.task(logs="all")
        def refused() -> None:
            raise towline.Throttled(3600)

        with towline.Worker(client, tasks):
            client.enqueue(refused.bind())
            until(lambda: "Throttled, logs" in examine("--url", url)["features"])
    assert "features" not in examine("--url", url)


@pytest.mark.stores("sqlite", "postgres", "redis")
def test_doctor_names_a_worker_that_lacks_what_only_jobs_show(old, client, url, monkeypatch):
    monkeypatch.setattr(features, "_JOBS_READ", 2)
    tasks = towline.Registry(queue="today")

    @tasks.task
    def sleeper(ctx: towline.Context) -> None:
        ctx.sleep(3600)

    with old.worker("none"), towline.Worker(client, tasks):
        job = client.enqueue(sleeper.bind())
        until(lambda: client.get(job).state == "scheduled")
        client.enqueue_many([sleeper.bind().using(delay=3600)] * 2)  # so that it is not among the newest
        [lack] = client._read(features.lacking)
        assert lack.features == ("durable functions",)
        client.enqueue(sleeper.bind(), delay=3600, inherit=True)
        assert "ignore durable functions, inherit: released." in examine("--url", url)["features"]
