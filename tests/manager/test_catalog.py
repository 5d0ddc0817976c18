import json
from itertools import islice

import pytest
from prometheus_client import CollectorRegistry

import towline
from tests.support.processes import Process
from tests.support.waiting import until
from towline import catalog
from towline.prometheus import Metrics

pytestmark = pytest.mark.stores("sqlite")

HISTORIES = {
    "fail_at_once": "started dead",
    "fail_after_progress": "started dead",
    "fail_once": "started failed started completed",
    "fail_always": "started failed started failed started dead",
    "timeout": "started dead",
    "cancel": "started cancelled",
    "invalid_payload": "started dead",
    "invalid_output": "started dead",
    "crash": "started reaped started reaped started dead",
    "chain": "started continued started continued started completed",
    "fan_in": "unblocked started completed",
}


def test_every_kind_has_the_history_that_it_promises_each_time(client):
    pairs = {name: client.enqueue_many([kind.call(7, 0.01)] * 2) for name, kind in catalog.KINDS.items()}
    registry = CollectorRegistry()
    with towline.Worker(client, catalog.tasks, concurrency=4, listeners=[Metrics(registry)]):
        for name, refs in pairs.items():
            kind, outputs = catalog.KINDS[name], []
            for ref in refs:
                try:
                    outputs.append(client.wait(ref, timeout=60))
                except towline.JobFailed as failure:
                    outputs.append(failure.job.error.message)
                job = client.get(ref)
                found = job.state, job.error and job.error.type, job.attempt, job.step
                assert found == (kind.state, kind.error, kind.attempts, kind.steps), name
                history = " ".join(event.name.removeprefix("job.") for event in client.history(ref))
                assert history == f"enqueued {HISTORIES.get(name, 'started completed')}", name
            assert outputs[0] == outputs[1], name
    assert client.get(pairs["fan_in"][0]).output == 7 + 8 + 9 + 10 + 11
    labels = {"queue": "default", "task": "catalog.fail_always"}
    assert registry.get_sample_value("towline_job_events_total", labels | {"event": "failed"}) == 4
    assert registry.get_sample_value("towline_job_duration_seconds_count", labels) == 6
    assert registry.get_sample_value("towline_job_wait_seconds_count", labels) == 6


def test_a_seed_fixes_the_mix():
    def draw(seed):
        return [(kind.name, call._step) for kind, call in islice(catalog.mix(seed), 50)]

    assert draw(1) == draw(1) != draw(2)
    with pytest.raises(towline.ConfigError, match="fail_once"):
        catalog.mix(kinds=["fail_onse"])


def test_load_fails_when_a_job_ends_otherwise(client, url):
    with Process("-m", "towline", "load", "--jobs=1", "--kind=fast", "--json", url=url) as load:
        client.cancel(until(lambda: list(client.jobs())))
        assert load.wait() == 1
        (surprise,) = json.loads(load.output.splitlines()[-1])["surprises"]
    assert "(fast) was cancelled on attempt 0 of step 1, not completed on attempt 1" in surprise


def test_load_fails_when_jobs_do_not_end_in_time(url):
    with Process("-m", "towline", "load", "--jobs=3", "--timeout=0", url=url) as load:
        assert load.wait() == 1
        assert "No worker runs the catalog" in load.output and "3 unfinished" in load.output
