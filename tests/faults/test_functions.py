"""Whatever falls between two writes of a function, no saved call runs again and no write or child is doubled."""

from contextlib import closing

import pytest

import towline
from tests.durable.support import function, journal_kinds
from tests.faults import function_jobs
from tests.faults.books import ledger_on
from tests.faults.saboteur import AFTER, BEFORE, RESENT, unwatched
from tests.faults.sweep_scenarios import TWICE, Shop, _again
from tests.faults.test_sweep import check_every_call, skip_out_of_turn
from tests.support.network import with_options
from tests.support.waiting import until

pytestmark = pytest.mark.long

note = towline.Topic("note", int)


@pytest.fixture
def shop(store, url):
    with Shop(with_options(url, synchronous="OFF") if store == "sqlite" else url) as shop:
        shop.repeated = []

        def unsaved(ctx, name):
            with unwatched():
                saved = function(shop.observer, towline.JobRef(ctx.job_id)).checkpoints
            shop.repeated += [each for each in saved if each.name == name]

        def call(ctx, n) -> int:
            unsaved(ctx, "call")
            return n

        def write(ctx, n) -> int:
            unsaved(ctx, "write")
            shop.ledger.write(ctx.begin(), n)
            return n

        async def awrite(ctx, n) -> int:
            unsaved(ctx, "write")
            await shop.ledger.awrite(await ctx.begin(), n)
            return n

        @shop.tasks.task(name="saves", retry=TWICE)
        def saves(ctx: towline.Context, n: int):
            results = [ctx.once("call", call, ctx, n), ctx.once("write", write, ctx, n + 1)]
            shop.ledger.write(ctx.begin(), n + 2)
            return results

        @shop.tasks.task(name="runs", retry=TWICE)
        async def runs(ctx: towline.AsyncContext, n: int):
            return [await ctx.once("write", awrite, ctx, n), await ctx.run(towline.call("plain", {"n": n + 1}))]

        @shop.tasks.task(name="receives", retry=TWICE)
        async def receives(ctx: towline.AsyncContext):
            return [await ctx.receive(note), await ctx.receive(note, timeout=0)]

        yield shop


def finish(shop, jobs):
    shop.work()
    with unwatched():
        found = list(shop.observer.jobs())
        assert (len(found), shop.repeated) == (jobs, [])
        assert set(journal_kinds(shop.observer, found[-1])) <= {"message key"}


def checkpoints(shop, n):
    shop.given((towline.call("saves", {"n": n}), [n, n + 1], n + 1, n + 2))
    finish(shop, 1)


def child(shop, n):
    shop.given((towline.call("runs", {"n": n}), [n, n + 1], n))
    finish(shop, 2)


def message(shop, n):
    """The job parks, and its sender tries again with the same key after a failure."""

    async def wake(engine):
        engine.dispatcher.wake()

    def parked():
        shop.on_worker(wake)
        return [job for job in shop.unfinished() if job.state == "scheduled"]

    shop.given((towline.call("receives"), [n, None]))
    [job] = until(parked)
    _again(lambda: shop.client.send(job, note, n, key="once"))
    finish(shop, 1)


SCENARIOS = [checkpoints, child, message]


@pytest.mark.parametrize("when", [BEFORE, AFTER, RESENT])
@pytest.mark.parametrize("scenario", SCENARIOS)
def test_each_store_call_fails_in_turn(scenario, when, shop, store, monkeypatch, caplog, pytestconfig):
    if when == RESENT and store != "redis":
        pytest.skip("only Redis's requests are sent again")
    skip_out_of_turn(SCENARIOS.index(scenario), when, store, pytestconfig)
    check_every_call(scenario, when, shop, store, monkeypatch, caplog)


def test_its_process_is_killed_at_each_point_in_turn(client, url, tmp_path):
    with closing(ledger_on(url)) as ledger, towline.Worker(client, function_jobs.tasks):
        job = client.enqueue(function_jobs.function.bind(url, str(tmp_path)))
        client.send(job, function_jobs.note, 3)
        client.send(job, function_jobs.note, 99)
        assert client.wait(job, timeout=120) == [1, 2, 3, 4]
        assert (sorted(ledger.entries()), (tmp_path / "calls").read_text()) == ([1, 4], "14")
    assert [event.name for event in client.history(job)].count("job.reaped") == 5
    assert len(list(client.jobs())) == 2
