"""A job as server-sent events, for whoever has its token."""

import asyncio
import json
import time
from contextlib import asynccontextmanager

import httpx
import pytest

import towline
from tests.support import workers
from tests.support.steps import Gate
from tests.support.waiting import async_until
from tests.web.shop import serving
from towline.web import create_live_app, job_token

one_store = pytest.mark.stores("sqlite")
SECRET = "0123456789abcdef0123"
words, notes, private = (towline.Topic(name, str) for name in ("words", "notes", "private"))
tasks = towline.Registry()
TRICKY = "a\n\nevent: end\r\ndata: <b>é😀"


@tasks.task
def talk(ctx: towline.Context, password: str) -> str:
    for topic, value in (words, TRICKY), (notes, "note"), (words, "b"), (private, password):
        ctx.emit(topic, value)
    ctx.progress(1, 2, "half")
    return password


def events(lines):
    """As a browser reads them: each one's name, its data, and the last id so far."""
    fields, last_id = {}, None
    for line in lines:
        if line:
            name, _, fields[name] = line.partition(": ")
        else:
            last_id = fields.get("id", last_id)
            if "data" in fields:
                yield fields["event"], json.loads(fields["data"]), last_id
            fields = {}


def chunk(topic, value, position, rewind_to=None):
    return {"topic": topic, "value": value, "position": position, "rewind_to": rewind_to}


@pytest.fixture
def finished(client):
    job = client.enqueue(talk.bind("hunter2"))
    with towline.Worker(client, tasks):
        client.wait(job, timeout=30)
    return job


@asynccontextmanager
async def browser(client):
    transport = httpx.ASGITransport(create_live_app(client, secret=SECRET))
    async with httpx.AsyncClient(transport=transport, base_url="http://live") as http:
        yield http


async def test_a_token_shows_its_topics_and_nothing_else_and_resumes(finished, async_client):
    path = f"/{job_token(finished, secret=SECRET, topics=[words, 'notes'])}"
    async with browser(async_client) as http:
        response = await http.get(path)
        assert response.headers["content-type"].startswith("text/event-stream")
        assert "hunter2" not in response.text
        whole = list(events(response.text.split("\n")))
        assert whole == [
            ("chunk", chunk("words", TRICKY, 1), "1.0"),
            ("chunk", chunk("words", "b", 2), "2.0"),
            ("chunk", chunk("notes", "note", 1), "2.1"),
            ("progress", {"done": 1, "total": 2, "note": "half"}, "2.1"),
            ("state", {"state": "completed"}, "2.1"),
            ("end", {"state": "completed"}, "end"),
        ]
        for options in {"headers": {"last-event-id": "1.0"}, "params": {"after": "2.1"}}, {"params": {"after": "1.0"}}:
            assert list(events((await http.get(path, **options)).text.split("\n"))) == whole[1:]
        assert (await http.get(path, headers={"last-event-id": "end"})).status_code == 204
        bare = await http.get(f"/{job_token(finished, secret=SECRET)}")
        assert [name for name, *_ in events(bare.text.split("\n"))] == ["progress", "state", "end"]


@one_store
async def test_what_is_refused(finished, client, monkeypatch):
    token = job_token(finished, secret=SECRET, topics=[words])
    wider = job_token(finished, secret=SECRET + "x", topics=[words, private])
    spliced = f"{wider.partition('.')[0]}.{token.partition('.')[2]}"
    async with browser(client) as http:
        for wrong in wider, spliced, token[:-1], token.partition(".")[0], "é.é", str(finished.id):
            assert (await http.get(f"/{wrong}")).status_code == 403
        for last in "1.1", "-1", "x", "9" * 30:
            assert (await http.get(f"/{token}", headers={"last-event-id": last})).status_code == 400
        assert (await http.post(f"/{token}")).status_code == 405
        assert (await http.get(f"/{job_token(finished.id + 1, secret=SECRET)}")).status_code == 404
        later = time.time() + 902
        monkeypatch.setattr(time, "time", lambda: later)
        assert "expired" in (await http.get(f"/{token}")).json()["error"]


@pytest.mark.parametrize(
    "options",
    [
        *({"secret": each} for each in ("short", None)),
        *({"topics": each} for each in (words, "words", [f"topic {number}" for number in range(1000)])),
        *({"expires": each} for each in (0, float("inf"))),
    ],
)
def test_a_token_that_makes_no_sense_is_refused(options):
    with pytest.raises(towline.ConfigError):
        job_token(1, **{"secret": SECRET, **options})


@one_store
async def test_a_stream_ends_when_its_token_expires_or_its_job_is_deleted(async_client):
    job = await async_client.enqueue(talk.bind(""))
    async with browser(async_client) as http:
        lasting = asyncio.ensure_future(http.get(f"/{job_token(job, secret=SECRET)}"))
        brief = await http.get(f"/{job_token(job, secret=SECRET, expires=1)}")
        assert list(events(brief.text.split("\n"))) == [("state", {"state": "pending"}, None)]
        await async_client.delete(job)
        assert list(events((await lasting).text.split("\n")))[-1] == ("end", {"state": None}, "end")


@one_store
def test_a_live_page_is_told_to_rewind(client):
    gate, flaky = Gate(), towline.Registry()

    @flaky.task(retry=towline.Retry(delay=0))
    def stammer(ctx: towline.Context):
        ctx.emit(words, f"try {ctx.attempt}")
        if ctx.attempt == 1:
            gate.stop_here()
            raise ValueError

    token = job_token(client.enqueue(stammer.bind()), secret=SECRET, topics=[words])
    with (
        serving(create_live_app(client, secret=SECRET)) as site,
        towline.Worker(client, flaky),
        httpx.stream("GET", f"{site}/{token}", timeout=30) as response,
    ):
        chunks = [gate.open() or data for name, data, _ in events(response.iter_lines()) if name == "chunk"]
    assert chunks == [chunk("words", "try 1", 1), chunk("words", None, 2, 0), chunk("words", "try 2", 3)]


@one_store
async def test_a_thousand_followers_share_one_reader(url, async_client, monkeypatch):
    jobs = await async_client.enqueue_many([talk.bind("")] * 10)
    app, reads, sent = create_live_app(async_client, secret=SECRET), [], [bytearray() for _ in range(1000)]

    async def follow(job, body):
        async def send(message):
            body.extend(message.get("body", b""))

        path = f"/{job_token(job, secret=SECRET, topics=[words])}"
        await app({"type": "http", "method": "GET", "path": path, "headers": [], "query_string": b""}, never, send)

    async def never():
        await asyncio.Future()

    workers.around_store_call(monkeypatch, url, "journal_pages", lambda op, spans: reads.append(len(spans)) or op)
    following = asyncio.gather(*map(follow, jobs * 100, sent))
    await async_until(lambda: all(b"pending" in body for body in sent))
    async with towline.Worker(async_client, tasks):
        await following
    assert all(body.count(b"event: chunk") == 2 for body in sent)
    assert max(reads) <= 30  # the worker's three topics of each job
    assert len(reads) < 500


@one_store
async def test_a_long_stream_is_sent_to_a_late_follower_in_pieces(client):
    wordy, bodies = towline.Registry(), []

    @wordy.task
    def count(ctx: towline.Context):
        for number in range(5000):
            ctx.emit(words, str(number))

    async def send(message):
        bodies.append(message.get("body", b""))

    job = client.enqueue(count.bind())
    await towline.Worker(client, wordy).serve(burst=True)
    path = f"/{job_token(job, secret=SECRET, topics=[words])}"
    request = {"type": "http", "method": "GET", "path": path, "headers": [], "query_string": b""}
    await create_live_app(client, secret=SECRET)(request, asyncio.Future, send)
    sent = [data["value"] for name, data, _ in events(b"".join(bodies).decode().split("\n")) if name == "chunk"]
    assert sent == list(map(str, range(5000)))
    assert max(map(len, bodies)) < 100_000
