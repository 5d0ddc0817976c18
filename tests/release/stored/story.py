"""What was going on in the store when each fixture was taken, and how to read all of it back."""

import math
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from unittest import mock
from uuid import UUID

import msgspec

import towline
from tests.conformance.watching import operate
from tests.release.stored import app
from tests.support.bare_store import set_clock
from tests.support.processes import ROOT, Process
from tests.support.waiting import until
from towline._ops import blockers

START = datetime(2025, 1, 1, 1, 0, tzinfo=UTC)
TAKEN = START + timedelta(minutes=40)
TEXT = 'it\'s "naïve"\\ 100%\n🚢'
INVOICE = app.Invoice(UUID(int=7), Decimal("12.50"), START, b"\0\xff")


def client_at(url, instant):
    """A client for which, as for its workers, the store's clock stands still."""
    client = towline.Client(url, notify=False)
    set_clock(client, lambda: int(instant.timestamp()) * 1_000_000)
    return client


def worker(client, name, concurrency=1, **options):
    brisk = {"poll_interval": 0.05, "heartbeat_interval": 0.2, "reap_interval": 0.2}
    return towline.Worker(client, app.tasks, id=name, concurrency=concurrency, **brisk, **options)


def named(client):
    """The id of each job that the story has named. A step's children inherit its name, so the oldest job has it."""
    return {job.meta["name"]: job.id for job in client.jobs() if "name" in job.meta}


def play(url):
    with client_at(url, START) as client:
        client.migrate()
        operate(client, lambda db: db.put("schema", {"installation": "0123456789abcdef" * 2}))
        _before_the_crash(client)
    with client_at(url, TAKEN) as client:
        with worker(client, "second"):
            until(lambda: list(client.jobs(task=app.report, state="completed")), timeout=90)
        running = _add(client, "running", app.export.bind("acme"))
        with Process("-m", __name__, url=url):
            until(lambda: client.get(running).progress, timeout=90)
            once = _add(client, "at most once", app.wire.bind())
            until(lambda: client.get(once).progress, timeout=90)
        _after_the_crash(client)
        _steer(client)


def _add(client, name, call, **options):
    return client.enqueue(call, meta={"name": name}, **options)


def _before_the_crash(client):
    client.pause("mail")
    _add(client, "completed", app.bill.bind(INVOICE))
    _add(client, "once only", app.echo.bind(TEXT), key="receipt", key_until=timedelta(days=365))
    _add(client, "retrying", app.flaky.bind("at last"))
    dead = _add(client, "dead", app.doomed.bind("revived"))
    _add(client, "behind the dead", app.echo.bind("healed").after(dead))
    _add(client, "fell back", app.refuse.bind().otherwise(app.apologise.bind()))
    _add(client, "chain", app.relay.bind("onward"))
    _add(client, "fan-in", app.scatter.bind())
    _add(client, "first in line", app.post.bind(42, "debit"))
    _add(client, "second in line", app.post.bind(42, "credit"))
    _add(client, "within the rate", app.quote.bind(1))
    _add(client, "paused", app.echo.bind("sent"), queue="mail")
    _add(client, "scheduled", app.echo.bind("later"), delay=7200, priority=-5)
    _add(client, "approval", app.echo.bind("never"), delay=math.inf)
    _add(client, "logged", app.summarise.bind("acme", 600))
    client.cancel(_add(client, "cancelled", app.echo.bind("unwanted")))
    conversation = _add(client, "parked for children", app.converse.bind(), delay=math.inf)
    for answer in ("read", "unread"):
        client.send(conversation, app.answers, answer, key=answer)
    _add(client, "parked for a message", app.listen.bind())
    client.enqueue(app.count_members.bind(1))
    _add(client, "in a full batch", app.count_members.bind(2))
    app.outage.set()
    try:
        with worker(client, "first"):
            until(lambda: _settled(client), timeout=90)
            client.retry(conversation, states="scheduled")  # only now, so that its children's ids are always the same
            until(lambda: _has_one_child_left(client), timeout=90)
    finally:
        app.outage.clear()


def _settled(client):
    ids = named(client)
    fan_in, busy = client.get(ids["fan-in"]), client.jobs(state=["pending", "running"])
    return fan_in.progress == towline.Progress(1, 2) and {job.id for job in busy} == {
        ids["paused"],
        ids["second in line"],
    }


def _has_one_child_left(client):
    states = [job.state for job in client.jobs(meta={"name": "parked for children"})]
    return states == ["scheduled", "completed", "blocked"] and not operate(
        client, lambda db: db.with_blocker_results(0, 1)
    )


def _crash():
    app.outage.set()
    with client_at(None, TAKEN) as client:
        worker(client, "lost", concurrency=2).run()


def _after_the_crash(client):
    _add(client, "pending", app.bill.bind(INVOICE), priority=5)
    _add(client, "by its old name", towline.call("repeat", {"text": "aliased"}))
    _add(client, "keyed", app.echo.bind("unique"), key="order 7")
    _add(client, "debounced", app.echo.bind("draft"), key="typing", replace=True, delay=60)
    _add(client, "will fall back", app.refuse.bind().otherwise(app.apologise.bind()))
    _add(client, "behind the limit", app.export.bind("acme"))
    _add(client, "last of the rate", app.quote.bind(2))
    _add(client, "over the rate", app.quote.bind(2))
    done, given_up = (client.enqueue(app.echo.bind("never"), delay=math.inf) for _ in range(2))
    _add(client, "marked done", app.gather.bind().after(done))
    _add(client, "marked to cancel", app.echo.bind("never").after(given_up, on_failure="cancel"))
    _add(client, "runs regardless", app.echo.bind("anyway").after(given_up, on_failure="run"))
    with mock.patch.object(blockers, "apply_results", _leave_marks):
        client.complete(done, "by hand")
        client.cancel(given_up)


def _steer(client):
    client.override("plan", 0, value="globex")
    _add(client, "overridden", app.summarise.bind("globex", 1))
    _add(client, "too costly", app.summarise.bind("acme", 401))
    _add(client, "within the cost", app.summarise.bind("initech", 399), priority=1)
    _add(client, "expires", app.echo.bind("stale"), queue="mail", expires=3600)
    for tenant in ("acme", "globex"):
        client.schedule(f"digest/{tenant}", app.digest.bind(tenant), cron="0 6 * * *", tz="Asia/Tokyo")
    client.pause_schedule("digest/globex")
    _add(client, "waiting for its batch", app.count_members.bind(3))
    skipped = _add(client, "skipped", app.echo.bind("never"))
    client.cancel(skipped)
    client.skip(skipped)


def _leave_marks(changes, *_):
    """As a client does that dies just after it has finished a blocker."""
    yield from ()
    return False


def reading(client):
    """All that a client can learn, as a list of JSON objects."""
    found = [{"stats": client.stats()}, *({"worker": each} for each in client.workers())]
    for job in list(client.jobs())[::-1]:
        found.append({"job": job, "report": client.report(job), "blockers": [each.id for each in client.blockers(job)]})
        found += ({"event": event} for event in client.history(job))
        found += ({"log": entry} for entry in client.logs(job))
    found += ({"override": each} for each in client.overrides())
    found += ({"schedule": each} for each in client.schedules(prefix="digest/"))
    return msgspec.json.decode(without_paths(msgspec.json.encode(found).decode()))


def without_paths(text):
    return text.replace(f"{ROOT}/", "")


if __name__ == "__main__":
    import os
    import socket

    socket.gethostname, os.getpid = (lambda: "host"), (lambda: 4242)  # the same in every store's fixture
    _crash()
