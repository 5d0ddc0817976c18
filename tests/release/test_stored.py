"""What any released version stored, this one opens, reads whole and finishes. docs/upgrades.md makes the promise."""

import json
import re
from contextlib import ExitStack
from datetime import timedelta

import pytest

import towline
from tests.release.stored import app, dumps, story
from tests.support import released
from tests.support.processes import Process
from tests.support.steps import on_sql
from tests.support.stores import private_namespace
from tests.support.waiting import until

every_version = pytest.mark.parametrize("version", dumps.VERSIONS)

FROZEN = """
What is stored has changed, and stores that are already out there have not.
Leave released migrations alone: add one, then take its fixtures with `python -m tests.release.stored`.
(Only for a version that was never released: pass --replace.)"""

LATER = story.TAKEN + timedelta(days=2)
INVOICE = {
    "id": "00000000-0000-0000-0000-000000000007",
    "total": "12.50",
    "due": "2025-01-01T01:00:00Z",
    "signature": "AP8=",
}
OUTPUTS = {
    "completed": INVOICE,
    "once only": story.TEXT,
    "retrying": "at last",
    "fell back": "sorry: never",
    "chain": "onward!",
    "fan-in": ["early", "late"],
    "first in line": "debit",
    "second in line": "credit",
    "within the rate": 1,
    "scheduled": "later",
    "pending": INVOICE,
    "by its old name": "aliased",
    "keyed": "unique",
    "debounced": "final",
    "will fall back": "sorry: never",
    "last of the rate": 2,
    "marked done": ["by hand"],
    "runs regardless": "anyway",
}
HELD = {"dead": "dead", "behind the dead": "blocked", "paused": "pending", "approval": "scheduled"}
RELEASED = {"dead": "revived", "behind the dead": "healed", "paused": "sent", "approval": "yes", "over the rate": 2}
SINCE_VERSION_2 = {"logged", "at most once", "overridden", "too costly", "within the cost", "expires"}
SINCE_VERSION_2 |= {"parked for children", "parked for a message", "in a full batch", "waiting for its batch"}


@pytest.fixture
def stored(url, version):
    """The URL of a store as that version left it, once it has been migrated."""
    dumps.load(version, url)
    with story.client_at(url, story.TAKEN) as client:
        client.migrate()
    return url


@pytest.fixture
def other_url(request, store, tmp_path):
    with ExitStack() as stack:
        if store == "sqlite":
            yield f"sqlite:///{tmp_path / 'other.db'}"
        else:
            yield stack.enter_context(private_namespace(request.getfixturevalue(f"{store}_url")))


def as_much_as(then, now):
    """Without the fields that a later version has added."""
    if isinstance(then, dict) and isinstance(now, dict):
        return {key: as_much_as(then[key], value) for key, value in now.items() if key in then}
    return now


@every_version
def test_it_is_read_whole(stored, version):
    lines = (dumps.folder(version) / "reading.jsonl").read_text(encoding="utf-8").splitlines()
    check_reading(stored, [json.loads(line) for line in lines])


def check_reading(stored, then):
    assert {each["job"]["state"] for each in then if "job" in each} == set(towline.State)
    with story.client_at(stored, story.TAKEN) as client:
        for expected, found in zip(then, story.reading(client), strict=True):
            assert as_much_as(expected, found) == expected


@every_version
def test_its_jobs_finish(stored):
    check_finishing(stored)


def check_finishing(stored):
    with story.client_at(stored, story.TAKEN) as client:
        ids = story.named(client)
        newest, lost = next(client.jobs()), client.get(ids["running"])
        for name, options in {
            "once only": {"key": "receipt"},
            "keyed": {"key": "order 7"},
            "debounced": {"key": "typing", "replace": True},
        }.items():
            duplicate = client.enqueue(app.echo.bind("final"), **options)
            assert (duplicate.id, duplicate.created) == (ids[name], False)
        assert client.enqueue(app.echo.bind("new")).id > newest.id

    def outputs(client, names):
        for name in names:
            client.wait(ids[name], timeout=60)
        return {name: client.get(ids[name]).output for name in names}

    with story.client_at(stored, LATER) as client:
        started = []
        with story.worker(client, "upgraded", listeners=[started.append]):
            assert outputs(client, OUTPUTS) == OUTPUTS
            assert outputs(client, ["running", "behind the limit"])["running"] == lost.progress.note
            until(lambda: client.get(ids["marked to cancel"]).state == "cancelled")
            until(lambda: client.stats().tasks["report"]["completed"] == 3)
        order = [event.job_id for event in started if event.name in ("job.started", "job.reaped")]
        assert order.index(ids["first in line"]) < order.index(ids["second in line"])
        assert order.index(ids["running"]) < order.index(ids["behind the limit"])
        assert [event.name for event in client.history(lost)].count("job.reaped") == 1
        assert [job.output for job in client.jobs(task=app.report)] == [
            f"2025-01-0{day}T02:30:00+01:00" for day in (3, 2, 1)
        ]
        assert {name: client.get(ids[name]).state for name in HELD} == HELD
        assert client.get(ids["over the rate"]).attempt == 0

    with story.client_at(stored, LATER + timedelta(days=29)) as client, story.worker(client, "upgraded"):
        client.retry(ids["dead"])
        client.resume("mail")
        client.complete(ids["approval"], "yes")
        assert outputs(client, RELEASED) == RELEASED
        states = {client.get(job).state for name, job in ids.items() if name not in SINCE_VERSION_2}
        assert states == {"completed", "cancelled"}


@pytest.mark.parametrize("version", dumps.VERSIONS[1:])
def test_what_version_2_added_still_holds(stored):
    def reach(name, state):
        until(lambda: client.get(ids[name]).state == state, 60, what=f"{name} to be {state}")

    with story.client_at(stored, LATER) as client, story.worker(client, "upgraded"):
        ids = story.named(client)
        for name, state in {"within the cost": "completed", "expires": "cancelled", "at most once": "dead"}.items():
            reach(name, state)
        assert until(lambda: list(client.jobs(task=app.mourn)))[0].args == {"job_id": ids["at most once"]}
        [digest] = until(lambda: list(client.jobs(task=app.digest, state="completed")))
        assert (digest.args, digest.output) == ({"tenant": "acme"}, "2025-01-03T06:00:00+09:00")
        assert [job.id for job in client.jobs(origin=app.relay, args={"text": "onward"})] == [ids["chain"]]
        assert [client.get(ids[name]).attempt for name in ("overridden", "too costly")] == [0, 0]
    with story.client_at(stored, LATER + timedelta(days=40)) as client, story.worker(client, "upgraded"):
        reach("too costly", "completed")
        assert client.get(ids["overridden"]).attempt == 0
        client.override("plan", None, value="globex")
        reach("overridden", "completed")


@pytest.mark.parametrize("version", dumps.VERSIONS[1:])
def test_functions_and_batches_go_on_from_where_they_were(stored):
    with story.client_at(stored, LATER) as client:
        ids = story.named(client)
        conversation, listener = ids["parked for children"], ids["parked for a message"]
        assert not client.send(conversation, app.answers, "twice", key="read")
        assert client.send(listener, app.answers, "at last")
        behind_skipped = client.enqueue(app.echo.bind("anyway").after(ids["skipped"]))
        with story.worker(client, "upgraded"):
            assert client.wait(conversation, timeout=60) == ["read", "early", "late", "unread"]
            assert client.wait(listener, timeout=60) == ["saved", "at last"]
            assert [client.wait(ids[name], timeout=60) for name in ("in a full batch", "waiting for its batch")] == [
                2,
                1,
            ]
            assert client.wait(behind_skipped, timeout=60) == "anyway"
        assert [chunk.value for chunk in client.follow(listener, app.words)] == ["saved", "goodbye"]


PLAY = """
import json, pathlib, sys, towline
from tests.release.stored import story

url, reading = sys.argv[1:]
print(f"using {towline.__file__}")
story.play(url)
story.without_paths = str
with story.client_at(url, story.TAKEN) as client:
    pathlib.Path(reading).write_text(json.dumps(story.reading(client)))
"""


def test_what_the_released_code_writes_now_is_read_whole_and_finishes(release, url, tmp_path):
    reading, variables = tmp_path / "reading.json", released.environment(release, tests=release)
    with Process("-c", PLAY, url, reading, env=variables, cwd=release) as writer:
        assert writer.wait(150) == 0 and f"using {release}" in writer.output
    with story.client_at(url, story.TAKEN) as client:
        client.migrate()
    check_reading(url, json.loads(story.without_paths(reading.read_text())))
    check_finishing(url)


def test_todays_version_has_fixtures(url):
    with towline.Client(url) as client:
        assert list(range(1, client._core.backend.store.version + 1)) == dumps.VERSIONS, FROZEN


@on_sql
@every_version
def test_an_upgraded_store_has_the_schema_of_a_new_one(stored, other_url):
    with towline.Client(other_url) as client:
        client.migrate()
    assert "towline_jobs" in dumps.structure(stored)
    assert dumps.structure(other_url) == dumps.structure(stored), FROZEN


@pytest.mark.stores("redis")
def test_redis_is_laid_out_as_in_the_newest_fixture(url):
    """It has no schema to compare, so the story is played again."""
    story.play(url)
    assert layout(dumps.redis_dump(url)) == layout(dumps.text(dumps.VERSIONS[-1], url)), FROZEN


def layout(dump):
    """Its commands, without what differs from run to run."""
    [holder] = re.findall(r'records:beat", "(\d+)"', dump)
    [batch] = re.findall(r'records:batches", "(\d+)"', dump)
    dump, commands = re.sub(r"expiry [0-9a-f]{24}", "expiry NAME", dump.replace(batch, "BATCH")), []
    for name, key, *values in map(json.loads, dump.replace(holder, "HOLDER").splitlines()):
        text = re.sub(r"Traceback \(most.*?(Fatal|Error): ", "", " ".join(values))  # its wording is Python's
        if ":job:" in key:
            text = re.sub(r"\A(.*,)\d+\n", r"\1TOKEN\n", text).rstrip("0123456789")  # and its revision
        elif ":record:" in key:
            text = re.sub(r"\A(\d+),\w+\n", r"\1,STAMP\n", text)
            text = re.sub(r'("claims":\[\[\d+),\d+', r"\1,TOKEN", text)
        elif ":journal:" in key:
            text = text.partition(" 0 stream\x01")[0]  # a stream's positions depend on when its values were written
        elif ":item:" in key:
            text = re.sub(r"\x01\d+\x01(?=[^\x01]*\Z)", ",STAMP,", text)
        # Pointers and timers have random names, and depend on how far a worker had got. Workers replace them.
        if not re.search(r":records?:lock|:item:(partition|timer|reset) |:list:(ready|deferred|timers)|:items$", key):
            commands.append(f"{name} {key} {text}")
    return commands
