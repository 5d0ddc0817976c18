"""The Sentry integration. The SDK's state is global, so the worker has a process of its own."""

import json
from collections import defaultdict
from pathlib import Path

import pytest

import towline
from tests.support.processes import Process


def run(directory, *arguments, script="reported.py"):
    """The events by task, and the jobs by task."""
    url, events = f"sqlite:///{directory / 'jobs.db'}", defaultdict(list)
    with Process(
        Path(__file__).with_name(script), *arguments, url=url, cwd=directory, env={"SENTRY_DSN": ""}
    ) as worker:
        assert worker.wait(60) == 0
    for event in map(json.loads, (directory / "events.jsonl").read_text().splitlines()):
        events[event.get("transaction")].append({**event, "in_child": event["pid"] != worker.pid})
    with towline.Client(url) as client:
        return dict(events), {job.task: job for job in client.jobs()}


@pytest.fixture(scope="module")
def reports(tmp_path_factory):
    return run(tmp_path_factory.mktemp("sentry"), "early")


def exception(event):
    return event["exception"]["values"][-1]


def test_each_failed_attempt_is_reported_once_and_nothing_else_is(reports):
    counts = {task: len(events) for task, events in reports[0].items()}
    assert counts == {"flaky": 2, "overlap": 2, "slow": 1, "in_child": 1, "crash": 1, "logs_an_error": 1}


def test_a_report_has_the_job_its_frames_and_its_own_breadcrumbs(reports):
    events, job = reports[0]["flaky"], reports[1]["flaky"]
    for attempt, event in enumerate(events, 1):
        expected = {"id": job.id, "task": "flaky", "queue": "mail", "step": 1, "attempt": attempt, "worker": "w1"}
        assert event["contexts"]["job"] == expected
        assert event["tags"] == {"towline.job_id": str(job.id), "towline.task": "flaky", "towline.queue": "mail"}
        assert exception(event)["stacktrace"]["frames"][-1]["function"] == "flaky"
        assert [each["message"] for each in event["breadcrumbs"]["values"]] == [f"attempt {attempt}"]
    assert f"Sentry event: {events[-1]['event_id']}" in job.error.traceback


def test_jobs_on_one_loop_keep_their_tags_apart(reports):
    found = sorted((event["tags"]["name"], exception(event)["value"].split()[0]) for event in reports[0]["overlap"])
    assert found == [("a", "'a'"), ("b", "'b'")]


def test_what_a_handler_logs_names_its_job(reports):
    assert reports[0]["logs_an_error"][0]["contexts"]["job"]["id"] == reports[1]["logs_an_error"].id


@pytest.mark.parametrize("task", ["slow", "crash"])
def test_the_worker_reports_what_no_handler_can(reports, task):
    [event], job = reports[0][task], reports[1][task]
    assert (exception(event)["type"], exception(event)["value"]) == (job.error.type, job.error.message)
    assert event["fingerprint"] == ["towline", task, job.error.type] and event["contexts"]["job"]["id"] == job.id


def test_a_child_reports_for_itself_if_it_can_and_otherwise_the_worker_does(reports, tmp_path):
    [event] = reports[0]["in_child"]
    assert event["in_child"] and exception(event)["stacktrace"]["frames"][-1]["function"] == "in_child"
    [[event]] = run(tmp_path)[0].values()
    assert not event["in_child"] and 'raise ValueError("far away")' in event["extra"]["traceback"]


@pytest.mark.parametrize("integrations", ["ours", "both"])
def test_a_celery_tasks_failed_attempts_are_reported_once_unless_it_expects_them(tmp_path, integrations):
    events, jobs = run(tmp_path, integrations, script="celery_reported.py")
    assert {task: len(found) for task, found in events.items()} == {"flaky": 2}
    assert [event["contexts"]["job"]["attempt"] for event in events["flaky"]] == [1, 2]
    assert (jobs["patient"].state, jobs["patient"].error.type) == ("dead", "KeyError")
