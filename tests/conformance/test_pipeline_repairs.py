"""Skipping a job, mending its arguments, backfilling a schedule, and keeping a priority."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import UTC, date, datetime, timedelta

import pytest

import towline
from tests.support.steps import on_sql
from tests.support.stores import connect
from towline import InvalidJob, ScheduleNotFound
from towline._ops.schedules import backfill
from towline.testing import Sandbox

MONDAY = datetime(2027, 3, 22, tzinfo=UTC)
one_store = pytest.mark.stores("sqlite")

tasks = towline.Registry(retry=towline.Retry(max_attempts=1))


@tasks.task
def parse(text: str, base: int = 10) -> int:
    return int(text, base)


@tasks.task
def total(ctx: towline.Context) -> int:
    return sum(ctx.outputs(parse))


@tasks.task(limit=towline.Limit(1, per="tenant", ordered=True), retry=towline.Retry(delay=300))
def in_line(tenant: str, text: str) -> int:
    return int(text)


@tasks.task(priority=5)
def nightly(ctx: towline.Context, bad_day: int = 0):
    assert not (ctx.blockers() or ctx.outputs(nightly))  # the day before is not shown
    return total.bind().after(parse.bind("?" if ctx.tick.day == bad_day else str(ctx.tick.day)))


@tasks.task(priority=5)
def relay(ctx: towline.Context, hops: int):
    ctx.client.enqueue(parse.bind(str(ctx.client.get(ctx.job_id).priority)))
    return relay.bind(hops - 1).using(priority=9 if hops == 2 else None) if hops else None


@tasks.task
def gathers(ctx: towline.Context, base: int) -> int:
    first = ctx.once("base", lambda: base)
    return first + sum(ctx.gather([parse.bind(str(ctx.tick.day)), parse.bind("1").using(priority=3)])) // base


@tasks.task
def delegates(ctx: towline.Context, how: str):
    call = total.bind().using(inherit=False).after(parse.bind("1"))
    if how == "run":
        return ctx.run(call)
    if how == "continue":
        return total.bind().after(call, parse.bind("2"))
    ctx.client.enqueue(call)


@pytest.fixture
def box(url):
    with Sandbox(tasks, url=url, now=MONDAY) as box:
        yield box


def states(box, jobs):
    return [box.client.get(job).state for job in jobs]


def march(box, first, last, **options):
    return box.client.backfill("nightly", date(2027, 3, first), date(2027, 3, last + 1), **options)


def test_dependants_go_on_without_a_skipped_job(box):
    client = box.client
    good, bad, later = client.enqueue_many([parse.bind("7"), parse.bind("?"), parse.bind("1").using(delay=60)])
    report = client.enqueue(total.bind().after(good, bad, later))
    strict = client.enqueue(total.bind().after(good, bad, on_failure="cancel"))
    lenient = client.enqueue(total.bind().after(bad, later, on_failure="run"))
    box.drain(raise_errors=False)

    assert client.skip([good, bad, later, 10**9]) == 1
    assert client.skip(bad) == 0
    box.drain(raise_errors=False)
    assert states(box, [bad, report, strict, lenient]) == ["dead", "blocked", "cancelled", "blocked"]
    assert [event.name for event in client.history(bad)][-2:] == ["job.dead", "job.skipped"]

    client.cancel(later)
    assert client.skip(later) == 1
    client.retry(strict, states="cancelled")
    newcomer = client.enqueue(total.bind().after(good, bad, on_failure="cancel"))
    box.drain(raise_errors=False)
    assert [client.get(job).output for job in (report, strict, lenient, newcomer)] == [7, 7, 0, 7]


def test_a_retry_undoes_a_skip_for_new_dependants(box):
    bad = box.client.enqueue(parse.bind("?"))
    box.drain(raise_errors=False)
    box.client.skip(bad)
    box.client.retry(bad)
    box.drain(raise_errors=False)
    report = box.client.enqueue(total.bind().after(bad))
    assert states(box, [bad, report]) == ["dead", "blocked"]
    assert box.client.skip(bad) == 1
    assert states(box, [report]) == ["pending"]


def test_a_retry_replaces_the_arguments_and_the_history_keeps_the_old(box):
    client = box.client
    bad = client.enqueue(parse.bind("ff", 8))
    report = client.enqueue(total.bind().after(bad))
    box.drain(raise_errors=False)
    for args in {"txet": "ff"}, {"text": "ff", "base": 16}:
        assert states(box, [bad]) == ["dead"]
        assert client.retry(bad, args=args) == 1
        box.drain(raise_errors=False)
    assert client.wait(report) == 255
    assert [(event.name, event.old_args) for event in client.history(bad) if event.old_args] == [
        ("job.retried", {"text": "ff", "base": 8}),
        ("job.retried", {"txet": "ff"}),
    ]
    assert client.retry(bad, args={"text": "1"}) == 0
    assert client.get(bad).args == {"text": "ff", "base": 16}


def test_new_arguments_move_a_job_out_of_its_ordered_line(box):
    first, second = box.client.enqueue_many([in_line.bind("a", "?"), in_line.bind("a", "2")])
    box.drain(raise_errors=False)
    assert states(box, [first, second]) == ["retrying", "pending"]
    box.client.retry(first, args={"tenant": "b", "text": "?"})
    box.drain(raise_errors=False)
    behind = box.client.enqueue(in_line.bind("b", "3"))
    box.drain(raise_errors=False)
    assert states(box, [first, second, behind]) == ["retrying", "completed", "pending"]


@one_store
def test_bad_new_arguments_change_nothing(box):
    jobs = box.client.enqueue_many([parse.bind("?")] * 2)
    box.drain(raise_errors=False)
    for chosen, args, said in [
        (jobs, {"text": "1"}, "one at a time"),
        (jobs[0], ["1"], "keyed by parameter name"),
        (jobs[0], {"text": "1" * 2**21}, "max_payload"),
    ]:
        with pytest.raises(InvalidJob, match=said):
            box.client.retry(chosen, args=args)
    assert states(box, jobs) == ["dead", "dead"]


def test_a_backfill_runs_in_turn_and_holds_up_no_regular_tick(box):
    box.client.schedule("nightly", nightly.bind(bad_day=2).using(key="only"), cron="@daily", tz="Asia/Tokyo")
    days = march(box, 1, 3)
    days += march(box, 4, 4)
    box.drain(raise_errors=False)
    assert states(box, days) == ["completed", "blocked", "blocked", "blocked"]
    assert [box.client.get(day).step for day in days] == [2, 2, 1, 1]

    box.advance(timedelta(days=1))
    box.drain(raise_errors=False)
    [schedule] = box.client.schedules()
    assert box.client.get(schedule.last_job).output == 23

    box.client.skip(box.client.jobs(state="dead"))
    box.drain(raise_errors=False)
    assert [box.client.get(day).output for day in days] == [1, 0, 3, 4]


def test_a_backfill_again_makes_only_what_is_missing(box):
    box.client.schedule("nightly", nightly.bind(bad_day=2), cron="@daily", overlap=True)
    first = march(box, 1, 4)
    assert states(box, first) == ["pending"] * 4
    box.drain(raise_errors=False)
    box.client.delete(first[2])
    again = march(box, 1, 5)
    assert [day.created for day in again] == [False, False, True, False, True]
    assert [again[index] for index in (0, 1, 3)] == [first[index] for index in (0, 1, 3)]
    box.client.cancel(first[1])
    assert [day.created for day in march(box, 1, 5)] == [False, True, False, False, False]


def test_ending_days_by_hand_does_not_start_later_ones_early(box):
    box.client.schedule("nightly", nightly.bind(bad_day=1), cron="@daily")
    days = march(box, 1, 5)
    box.drain(raise_errors=False)
    box.client.cancel([days[1], days[4]])
    box.client.complete(days[2], 0)
    days += march(box, 6, 6)
    box.drain(raise_errors=False)
    assert states(box, [days[3], days[5]]) == ["blocked", "blocked"]
    box.client.cancel(days[0])
    box.drain(raise_errors=False)
    assert [box.client.get(day).output for day in (days[3], days[5])] == [4, 6]


def test_a_ticks_own_blockers_wait_their_turn_too(box):
    box.client.schedule(
        "nightly", total.bind().after(total.bind().after(parse.bind("1")), parse.bind("2")), cron="@daily"
    )
    days = march(box, 1, 3, priority=-7)
    assert [job.task for job in box.client.jobs(state="pending")] == ["parse", "parse"]
    assert {job.priority for job in box.client.jobs()} == {-7}
    box.drain(raise_errors=False)
    assert [box.client.get(day).output for day in days] == [2, 2, 2]


def test_a_durable_function_is_backfilled_and_mended(box):
    box.client.schedule("nightly", gathers.bind(0), cron="@daily")
    days = march(box, 1, 2, priority=-7)
    box.drain(raise_errors=False)
    assert states(box, days) == ["dead", "dead"]
    assert box.client.retry(days[1], args={"base": 1}) == 1
    box.drain()
    assert box.client.get(days[1]).output == 0 + 3  # its checkpoints are kept
    assert [(job.output, job.priority) for job in box.enqueued(parse)] == [(1, -7), (1, 3), (2, -7), (1, 3)]


def test_backfills_at_once_make_each_tick_once(client):
    client.schedule("nightly", nightly.bind(), cron="@daily")
    with ThreadPoolExecutor(3) as threads:
        results = list(threads.map(lambda _: client.backfill("nightly", date(2020, 1, 1), date(2020, 1, 21)), range(3)))
    assert results[0] == results[1] == results[2]
    assert sorted(job.state for job in client.jobs()) == ["blocked"] * 19 + ["pending"]


@one_store
def test_a_long_backfill_is_one_line_across_its_transactions(box):
    box.client.schedule("nightly", nightly.bind(), every=60)
    refs = box.client.backfill("nightly", MONDAY - timedelta(minutes=502), MONDAY)
    assert [job.id for job in box.client.jobs(state="pending")] == [refs[0].id]
    assert [[each.id for each in box.client.blockers(ref)] for ref in refs[499:]] == [[ref.id] for ref in refs[498:-1]]


@one_store
def test_a_backfill_that_makes_no_sense_makes_nothing(box, monkeypatch):
    monkeypatch.setattr(backfill, "MOST_TICKS", 10)
    box.client.schedule("nightly", nightly.bind(), cron="@daily")
    for start, end, said in [
        (MONDAY, MONDAY, "later than its start"),
        (datetime(2027, 3, 1), MONDAY, "no time zone"),
        ("2027-03-01", MONDAY, "a date or a datetime"),
        (date.min, date.max, "in parts"),
    ]:
        with pytest.raises(InvalidJob, match=said):
            box.client.backfill("nightly", start, end)
    with pytest.raises(InvalidJob, match="priority"):
        march(box, 1, 2, priority=101)
    with pytest.raises(ScheduleNotFound):
        box.client.backfill("weekly", date(2027, 3, 1), MONDAY)
    assert box.client.backfill("nightly", MONDAY + timedelta(hours=1), MONDAY + timedelta(days=1)) == []
    assert not list(box.client.jobs())


@on_sql
def test_repairs_roll_back_with_the_callers_transaction(client, store, url):
    client.schedule("nightly", nightly.bind(), cron="@yearly")
    skipped, mended = client.enqueue_many([parse.bind("?")] * 2)
    report = client.enqueue(total.bind().after(skipped, mended))
    client.cancel([skipped, mended])
    for commit in False, True:
        before = list(client.jobs())
        with closing(connect(url)) as db:
            db.cursor().execute("BEGIN" if store == "sqlite" else "START TRANSACTION")
            assert client.skip(skipped, tx=db) == 1
            assert client.retry(mended, states="cancelled", args={"text": "4"}, tx=db) == 1
            years = client.backfill("nightly", date(2020, 1, 1), date(2022, 1, 1), tx=db)
            db.cursor().execute("COMMIT" if commit else "ROLLBACK")
        assert (list(client.jobs()) == before) != commit
    towline.Worker(client, tasks).run(burst=True)
    assert [client.get(job).output for job in (report, *years)] == [4, 1, 1]


async def test_the_async_client_repairs(url, client):
    async with towline.AsyncClient(url) as steer:
        await steer.schedule("nightly", nightly.bind(), cron="@daily")
        first, second = await steer.backfill("nightly", date(2020, 1, 1), date(2020, 1, 3))
        await steer.cancel(first)
        assert await steer.skip(first) == 1
        assert await steer.retry(first, states="cancelled", args={"bad_day": 9}) == 1
    assert (client.get(first).args, client.get(second).state) == ({"bad_day": 9}, "pending")


def test_later_steps_and_children_inherit_a_priority(box):
    box.client.enqueue(relay.bind(3), priority=-20, inherit=True)
    box.drain()
    assert [child.output for child in box.enqueued(parse)] == [-20, -20, 9, -20]  # each step's own
    assert [child.priority for child in box.enqueued(parse)] == [-20] * 4


@one_store
def test_a_call_that_ends_the_inheritance_ends_it_for_its_own_blockers(box):
    box.client.enqueue_many(delegates.bind(how).using(priority=30, inherit=True) for how in ("run", "continue", "ctx"))
    box.drain()
    assert sorted((job.output, job.priority) for job in box.enqueued(parse)) == [(1, 0), (1, 0), (1, 0), (2, 30)]


@one_store
def test_which_priority_wins(box):
    leaf = parse.bind("1")
    blockers = [
        relay.bind(0),
        leaf.using(priority=0),
        relay.bind(0).using(inherit=False).after(leaf),
        total.bind().using(priority=1, inherit=True).after(leaf),
        total.bind().using(priority=2).after(leaf),
    ]
    job = box.client.enqueue(total.bind().after(*blockers), priority=30, inherit=True)
    children = list(box.client.blockers(job))
    assert [child.priority for child in children] == [30, 0, 5, 1, 2]
    assert [each.priority for child in children for each in box.client.blockers(child)] == [0, 1, 30]

    falls = box.client.enqueue(parse.bind("?").otherwise(relay.bind(0)), priority=40, inherit=True)
    plain = box.client.enqueue(relay.bind(1), priority=40)
    forged = box.client.enqueue(relay.bind(1), meta={"towline.priority": "9999"})
    box.drain(raise_errors=False)
    assert [box.client.get(each).priority for each in (falls, plain, forged)] == [40, 5, 5]
