"""Finding jobs by what is in them, and grouping those that failed."""

import json

import pytest

import towline
from towline import Registry, Retry, call
from towline._jobs.job_error import JobError, cause_of
from towline._ops import explain, failures, views
from towline.testing import Sandbox
from towline.web._formatting import pretty, summary

BACKSLASH = "\\"

tasks = Registry(retry=Retry(max_attempts=1))


@tasks.task
def take_order(order_id, customer):
    return pack.bind("box-9")


@tasks.task
def pack(parcel):
    return {"tracking": "ZX81"}


@tasks.task
def fail(message):
    raise RuntimeError(message)


@tasks.task
def fetch(gone):
    raise RuntimeError("HTTP 410" if gone else "HTTP 503") from KeyError("upstream")


@pytest.fixture
def box(url):
    with Sandbox(tasks, url=url) as box:
        yield box


@pytest.fixture(params=["read", "sifted"])
def found(request, box, monkeypatch):
    """A store sifts only if there is more than a page of jobs, and it must then miss none."""
    if request.param == "sifted":
        monkeypatch.setattr(views, "PAGE", 2)
        monkeypatch.setattr(views, "SIFTED", 10)
    return lambda search=None, **filters: [towline.JobRef(job.id) for job in box.client.jobs(search=search, **filters)]


def test_what_is_printed_finds_the_job(box, found):
    args = {
        "order_id": 4711,
        "customer": "Zoë Müller",
        "street": 'Große "Straße"\n2 😀',
        "path": "C:\\new\\50%",
        "items": [{"sku": "A-1", "count": 7}, None, True, -2.5],
        "note": "a rather long note " * 9,
    }
    box.client.enqueue_many([call("other")] * 3)
    job = box.client.enqueue(call("ship", args), meta={"request": "R-17"}, key="Key-5")
    near = box.client.enqueue(call("ship", {"order_id": 47110, "customer": "Zoë Müller jr", "count": 7.5, "id": 4711}))
    box.client.enqueue_many([call("other")] * 14)

    printed = [summary(args), pretty(args), json.dumps(args), json.dumps(args, ensure_ascii=False)[:57] + "..."]
    printed += (summary({name: value}) for name, value in args.items())
    printed += (line for line in pretty(args).splitlines() if ":" in line)
    for text in [*printed, "ship order_id=4711", "request R-17", "request=r-17", "key-5", "C:\\new", "count=7"]:
        assert found(text) == found(f" {text if BACKSLASH in text else text.upper()} ") == [job], text
    assert found("GROSSE") == [job]
    assert found("4711") == found("customer=zoë") == found("ZOE\u0308 MÜLLER") == found("ü") == [near, job]
    assert found("order_id=471") == found('customer="Zoë"') == found("order_id=4711 absent") == found("5_%") == []
    assert found(args={"order_id": 4711}) == found(contains='"Straße"') == found(meta={"request": "R-17"}) == [job]
    assert found(contains="zoë") == found("4711", state="dead") == found("4711", queue="elsewhere") == []


def test_a_chain_is_found_by_any_part_of_its_life(box, found):
    chain = box.client.enqueue(take_order.bind(0, "Ada"))
    dead = box.client.enqueue(fail.bind("GET /parcels?id=7&x=1 gave HTTP 503"))
    large = box.client.enqueue(pack.bind("x" * 20_000 + " needle"), delay=60)
    box.client.enqueue_many([call("other")] * 14)
    box.drain(raise_errors=False)
    assert found("take_order order_id=0") == found("ADA") == found("box-9") == found("tracking=zx81") == [chain]
    assert found(origin=take_order) == found(args={"order_id": 0}) == [chain]
    assert found("RuntimeError: get") == found("runtimeerror GET") == found("id=7") == found("http 503") == [dead]
    assert found("needle") == [large]


def test_a_traceback_is_searched_but_not_the_code_that_it_quotes(box, found):
    gone, busy = box.client.enqueue_many([fetch.bind(True), fetch.bind(False)])
    box.drain(raise_errors=False)
    assert found("HTTP 503") == [busy]
    assert found("KeyError: 'upstream'") == found("test_search.py") == [busy, gone]


def test_a_search_reads_few_of_the_jobs_that_it_passes(box, monkeypatch):
    oldest, *_ = box.client.enqueue_many(call("ship", {"order_id": number}) for number in range(1, 500))
    read, sizes = [], views.read_within_bytes
    monkeypatch.setattr(views, "read_within_bytes", lambda db, ids, size: read.extend(ids) or sizes(db, ids, size))
    assert [job.id for job in box.client.jobs(search="order_id=1")] == read == [oldest.id]
    assert len(list(box.client.jobs(search="order_id"))) == 499


@pytest.mark.parametrize("search", ["", " ", '{"":[]}', 7, "\0", "x" * 4001])
def test_a_search_for_nothing_is_refused(tmp_path, search):
    with towline.Client(f"sqlite:///{tmp_path}/jobs.db") as client, pytest.raises(towline.InvalidJob, match="search"):
        client.jobs(search=search)


def cause(message):
    return cause_of(JobError("Error", message))


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("order 17 not found", "order 18 not found"),
        ("order 404 not found", "order 1,503 not found"),
        ("declined 12.50 EUR at 2030-01-31T08:00:01", "declined 7 EUR at 2030-02-01T09:30:00"),
        ("no task 0b7e52a4-dead-4c1e-9f00-aa01", "no task cafebabe-1111-4c1e-9f00-bb02"),
        ("user 'alice' (alice@example.com) is gone", "user 'bob' (b.b+x@example.org) is gone"),
        ("503 Server Error: for url: https://example.com/a?b=c", "503 Server Error: for url: https://example.com/d"),
        ("[Errno 2] No such file: '/tmp/my a.png'", "[Errno 2] No such file: '/tmp/my a.png'\nmore"),
        ("cannot read /srv/photos/cat.png", "cannot read /srv/photos/dog.png"),
        ("17", "18"),
    ],
)
def test_messages_that_differ_only_in_particulars_have_one_cause(one, other):
    assert cause(one) == cause(other)


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("HTTP 503", "HTTP 410"),
        ("HTTP Error 503: try later", "HTTP Error 502: try later"),
        ("status_code=429", "status_code=500"),
        ("500 Server Error", "503 Server Error"),
        ("the vendor answered with 503", "the vendor answered with 410"),
        ("returned non-zero exit status 1.", "returned non-zero exit status 137."),
        ("(1213, 'try again')", "(1205, 'try again')"),
        ("'email'", "'name'"),
        ("'NoneType' object has no attribute 'id'", "'NoneType' object has no attribute 'name'"),
        ("https://pay.example.com/a timed out", "https://mail.example.com/a timed out"),
    ],
)
def test_codes_and_names_tell_causes_apart(one, other):
    assert cause(one) != cause(other)


def shown(groups):
    return [(group.cause, group.jobs) for group in groups]


def test_failures_are_grouped_by_cause(box, monkeypatch):
    monkeypatch.setattr(failures, "_PAGE", 2)
    client = box.client
    late = client.enqueue(fail.bind("HTTP 503"), delay=60)
    messages = ["HTTP 503"] * 4 + ["HTTP 410"] * 3 + ["order 17 not found", "order 18 not found", ""]
    ids = [job.id for job in client.enqueue_many(map(fail.bind, messages))]
    box.drain(raise_errors=False)
    totals, groups = client._read(failures.grouped)
    assert shown(groups) == [("HTTP 503", 4), ("HTTP 410", 3), ("order * not found", 2), ("(no message)", 1)]
    assert totals == {"dead": 10}

    box.advance(60)
    client.retry(ids[1])
    box.drain(raise_errors=False)
    assert client.get(late).state == client.get(ids[1]).state == "dead"
    members = [[row.id for row in client._read(failures.members, group)] for group in groups]
    assert members == [[ids[0], *ids[2:4]], ids[4:7], ids[7:9], ids[9:]]

    monkeypatch.setattr(failures, "EXAMINED", 4)
    groups = client._read(failures.grouped).groups
    assert shown(groups) == [(None, 11), ("order * not found", 2), ("(no message)", 1), ("HTTP 410", 1)]
    assert [len(client._read(failures.members, group)) for group in groups] == [11, 2, 1, 1]


def test_messages_that_all_differ_do_not_flood_the_list(box):
    box.client.enqueue_many(map(fail.bind, [*(f"{letter} is unknown" for letter in "abcdefghijkl"), "down", "down"]))
    box.drain(raise_errors=False)
    assert shown(box.client._read(failures.grouped).groups) == [(None, 14), ("down", 2)]


def test_a_parent_names_its_dead_child_however_many_come_first(box, monkeypatch):
    monkeypatch.setattr(explain, "_EDGE_PAGE", 3)
    monkeypatch.setattr("towline._store.redis.reads._BATCH", 2)
    parent = box.client.enqueue(pack.bind(0).after(*map(pack.bind, range(6)), fail.bind("no"), call("other")))
    box.drain(raise_errors=False)
    [dead] = box.client.jobs(state="dead")
    assert box.client._read(explain.why, parent.id) == f"It is blocked by jobs {dead.id} (fail, dead) and 1 more."
