"""One job's page: a durable function, its live output, a batch's member, a mended job."""

import asyncio
import logging
import re
from datetime import UTC, datetime

import pytest

import towline
from tests.web import shop
from tests.web.test_pages import read
from towline.web import create_app

tasks = towline.Registry(retry=towline.Retry(max_attempts=1))
approval, notes = towline.Topic("approval", bool), towline.Topic("notes", str)


def reserve(value):
    return {"hold": value}


@tasks.task(logs="all")
def checkout(ctx: towline.Context, text="H-1"):
    ctx.once("reserve", reserve, text)
    ctx.gather([shop.echo.bind(1), shop.fail.bind()], name="quotes", return_exceptions=True)
    logging.getLogger("shop").warning("asking for approval")
    ctx.receive(approval, timeout=3 * 86_400)
    ctx.sleep(7200, name="cooling off")


@tasks.batch(size=3, wait=0)
def index(items: list[int]):
    return [ValueError("odd") if item == 1 else item for item in items]


@tasks.task
def narrate(ctx: towline.Context, words):
    for word in words:
        ctx.emit(notes, word)
    ctx.emit(towline.Topic("counts", dict), {"words": len(words)})
    ctx.once("keep", reserve, 1)
    ctx.emit(notes, "withdrawn")
    raise ValueError("lost the plot")


async def run(client):
    await asyncio.to_thread(towline.Worker(client, tasks, shop.tasks).run, burst=True)


async def test_a_function_is_a_timeline_and_takes_messages(http, client):
    job = client.enqueue(checkout.bind())
    await run(client)
    path, [dead], [done] = f"/jobs/{job.id}", client.jobs(task="fail"), client.jobs(task="echo")
    text = await read(http, path)
    assert re.search(
        rf'Enqueued .* Saved reserve {{"hold":"H-1"}} .* Ran quotes #{done.id} #{dead.id} dead .* Parked .* '
        r"Waiting for approval times out in \d d .* Parked .* Messages 0 unread .* asking for approval",
        text,
    )
    assert "Run now" not in text

    def form(value, key):
        return {"id": job.id, "topic": "approval", "message": value, "key": key, "back": path}

    refused = await http.post("/jobs/send", data=form("yes please", "a"))
    assert refused.status_code == 422 and "must be JSON" in refused.text and ">yes please</textarea>" in refused.text
    for value, notice in [('"yes"', "Sent a message"), ('"yes"', "sent already"), ("true", "Sent a message")]:
        assert notice in (await http.post("/jobs/send", data=form(value, "a"), follow_redirects=True)).text
    assert re.search('2 unread approval sent .* "yes" approval sent .* true', await read(http, path))
    await run(client)
    assert re.search(
        r'Received approval true .* Sleeping cooling off ends in \d h .* 0 unread approval .* "yes" Set aside: .*bool',
        await read(http, path),
    )
    client.cancel(job)
    assert "Value, as JSON" not in await read(http, path)


async def test_a_function_with_very_many_checkpoints_is_only_counted(local, visit, monkeypatch):
    monkeypatch.setattr("towline._ops.detail._CHECKPOINTS", 2)
    job = local.enqueue(checkout.bind())
    await run(local)
    text = await read(visit(create_app(local, unprotected=True)), f"/jobs/{job.id}")
    assert f"towline show {job.id} lists the latest" in text and "Saved" not in text and "Value, as JSON" in text


async def test_live_output_is_shown_from_its_end_without_what_was_withdrawn(http, client, monkeypatch):
    monkeypatch.setattr("towline._ops.detail._VALUES", 3)
    tokens, lines = client.enqueue_many([narrate.bind(["Hel", "lo ", "you"]), narrate.bind(list("abcde"))])
    await run(client)
    text = await read(http, f"/jobs/{tokens.id}")
    assert 'Live output counts {"words":3} Live output notes Hello you Timeline' in text
    assert "Live output notes , its end c d e Timeline" in await read(http, f"/jobs/{lines.id}")


async def test_the_members_of_a_batch_link_to_each_other(http, client):
    ids = [job.id for job in client.enqueue_many(map(index.bind, range(4)))]
    await run(client)
    for job_id in ids[:3]:
        section = (await http.get(f"/jobs/{job_id}")).text.partition('data-id="batch"')[2].partition("</section>")[0]
        assert [int(each) for each in re.findall(r'href="/jobs/(\d+)"', section)] == [n for n in ids[:3] if n != job_id]
    assert f"2 other jobs #{ids[0]} #{ids[1]} dead #{ids[2]}" in await read(http, f"/jobs/{ids[0]}")
    assert "Batch" not in await read(http, f"/jobs/{ids[3]}")


async def test_earlier_arguments_are_shown(local, visit):
    http = visit(create_app(local, unprotected=True))
    mended, chain = local.enqueue_many([shop.fail.bind("typo"), towline.call("start", {"order_id": 7})])
    await run(local)
    local.retry(mended, args={"message": "right"})
    local.complete(chain, shop.echo.bind(1), expect="start")
    assert 'Retried by request The arguments were {"message":"typo"}' in await read(http, f"/jobs/{mended.id}")
    assert 'First arguments of start { "order_id": 7 }' in await read(http, f"/jobs/{chain.id}")
    assert f"#{chain.id} pending echo step 2, from start" in await read(http, "/jobs?origin=start")


@pytest.mark.parametrize(("zone", "time"), [("Asia/Tokyo", "02 05:00:00 JST"), ("../nowhere", "01 20:00:00 UTC")])
async def test_every_time_is_in_the_viewers_zone(local, visit, zone, time):
    job = local.enqueue(shop.echo.bind(1), run_at=datetime(2999, 1, 1, 20, tzinfo=UTC))
    http = visit(create_app(local, unprotected=True), headers={"cookie": f"towline_zone={zone}"})
    assert (await read(http, f"/jobs/{job.id}")).count(f"2999-01-{time}") == 2
    assert re.search(rf"\d:\d\d {time[-3:]}: ", (await http.get("/")).text)
