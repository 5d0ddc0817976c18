"""What listeners and the log are told."""

import logging
import re
from typing import get_args

import pytest

import towline
from tests.conformance.watching import Events, names
from tests.support.processes import ROOT
from towline import Registry, Retry, Worker
from towline._jobs.events import EventName
from towline._worker import logs

pytestmark = pytest.mark.long

tasks = Registry(retry=Retry(max_attempts=2, delay=0))
log = logging.getLogger("shop")


@tasks.task
def fine() -> None:
    log.warning("in a thread")


@tasks.task
async def fine_async() -> None:
    log.warning("on the loop", extra={"task": "its own"})


@tasks.task
def broken() -> None:
    raise ValueError("first\nERROR forged \x1b[2J")


def test_the_documented_table_has_every_event_and_its_level():
    page = (ROOT / "docs/events.md").read_text(encoding="utf-8")
    rows = re.findall(r"^\| `(\w+\.\w+)` \|.*\| (\w+) \|$", page, re.M)
    assert [name for name, _ in rows] == list(get_args(EventName))
    for name, level in rows:
        usual = {"job": "DEBUG", "queue": "none", "worker": "INFO"}[name.partition(".")[0]]
        if name == "job.checkpointed":  # goes to listeners only
            usual = "none"
        assert level == (logging.getLevelName(logs._LEVELS[name]) if name in logs._LEVELS else usual)


def test_a_client_hears_of_its_own_changes(client, url):
    events = Events()
    with towline.Client(url, listeners=[events]) as client:
        job = client.enqueue(fine.bind(), queue="q", meta={"request": "r"})
        for _ in range(2):  # the second changes nothing
            client.cancel(job)
        client.retry(job, states="cancelled")
        client.complete(job)
        client.delete(job)
        client.pause("q")
        client.resume("q")
    assert names(events) == [
        *("job.enqueued", "job.cancelled", "job.retried", "job.completed", "job.deleted"),
        *("queue.paused", "queue.resumed"),
    ]
    assert {(each.job_id, each.task, each.meta["request"]) for each in events[:5]} == {(job.id, "fine", "r")}
    assert {(each.queue, each.provisional) for each in events} == {("q", False)}


def test_a_worker_announces_each_transition_once_whatever_another_listener_raises(client, caplog):
    events = Events()
    good, bad = client.enqueue_many([fine.bind(), broken.bind()])
    with Worker(client, tasks, id="w", listeners=[lambda event: 1 / 0, events]):
        events.wait("job.dead")
        events.wait("job.completed")
    assert names(each for each in events if not each.job_id) == ["worker.started", "worker.stopping", "worker.stopped"]
    assert names(each for each in events if each.job_id == good.id) == ["job.started", "job.completed"]
    story = [each for each in events if each.job_id == bad.id]
    assert names(story) == ["job.started", "job.failed", "job.started", "job.dead"]
    assert [each.attempt for each in story] == [1, 1, 2, 2]
    for failure in story[1::2]:
        assert (failure.task, failure.error.type, type(failure.exception)) == ("broken", "ValueError", ValueError)
    assert {each.worker for each in events} == {"w"}
    assert story[0].waited >= 0 and story[1].duration >= 0
    assert caplog.text.count("ZeroDivisionError: division") == len(events)


@pytest.mark.parametrize(("level", "lines"), [(logging.INFO, 0), (logging.DEBUG, 4)])
def test_a_handlers_records_name_its_job_and_the_worker_is_quiet_by_default(client, caplog, level, lines):
    caplog.set_level(level, "towline")
    plain, awaited = client.enqueue_many([fine.bind(), fine_async.bind()])
    Worker(client, tasks).run(burst=True)
    log.warning("outside")
    stamps = {r.message: (getattr(r, "job_id", None), getattr(r, "task", None)) for r in caplog.records}
    assert stamps["in a thread"] == (plain.id, "fine")
    assert stamps["on the loop"] == (awaited.id, "its own")
    assert stamps["outside"] == (None, None)
    assert sum(getattr(record, "event", "").startswith("job.") for record in caplog.records) == lines


def test_a_failure_is_logged_with_its_traceback_and_cannot_forge_a_line(client, caplog):
    job = client.enqueue(broken.bind())
    Worker(client, tasks).run(burst=True)
    records = [record for record in caplog.records if getattr(record, "job_id", None) == job.id]
    assert [(record.levelname, record.event) for record in records] == [
        ("WARNING", "job.failed"),
        ("ERROR", "job.dead"),
    ]
    first, *rest = records[0].message.splitlines()
    assert first.startswith(f"job {job.id} (broken) failed on attempt 1: ValueError")
    assert rest and all(line.startswith("  ") for line in rest) and "\x1b" not in records[0].message
