"""What goes in comes back equal, or is refused before anything is sent."""

import enum
import functools
import math
from contextlib import closing
from dataclasses import dataclass
from datetime import UTC, datetime
from decimal import Decimal
from uuid import UUID

import pytest

import towline
from tests.conformance.watching import table
from tests.support.stores import connect, query
from towline import Progress, Registry, Worker, call
from towline.testing import Sandbox

tasks = Registry()

TEXTS = ["", "a", "A", "a ", "é", "e\u0301", "🙂", "🙃", "'; -- %s ? :id {jobs} \\u0000 \"", "\n\t\uffff", "🙂" * 999]
VALUES = [
    *TEXTS,
    "".join(map(chr, range(32))),  # one of these separates the payloads of a batch
    *("\0", None, True, 0, -(2**63), 2**64, 10**300, 1.0, 0.1, -0.0, 5e-324, 1.7976931348623157e308),
    *([], {}, [[], {}], {"": None, "k": 1, "K": 2, "k ": 3, "\0": 4, "k" * 10_000: 5}),
    functools.reduce(lambda inner, _: [inner], range(90), []),
]


class Size(enum.Enum):
    SMALL = "s"


@dataclass
class Order:
    id: UUID
    total: Decimal
    at: datetime
    size: Size
    photo: bytes


@tasks.task
async def echo(value):
    return value


@tasks.task
def typed(order: Order) -> list[Order]:
    assert type(order) is Order
    return [order]


@tasks.task
def report(ctx: towline.Context, done, note):
    ctx.progress(done, None, note)
    return ctx.meta


def test_arguments_and_outputs_come_back_equal(client):
    order = Order(UUID(int=7), Decimal("1.10"), datetime(2030, 1, 2, 3, 4, 5, 6, UTC), Size.SMALL, bytes(range(256)))
    ordered = client.enqueue(typed.bind(order))
    refs = [client.enqueue(echo.bind(value)) for value in VALUES] + client.enqueue_many(map(echo.bind, VALUES))
    Worker(client, tasks).run(burst=True)
    for value, job in zip(VALUES * 2, map(client.get, refs), strict=True):
        assert repr((job.args["value"], job.output)) == repr((value, value))
    assert client.wait(ordered, timeout=0) == [order]


def test_keys_meta_and_progress_come_back_equal(url):
    numbers = [0, 0.1, 2**40, 2**70, 1e300, -1]
    with Sandbox(tasks, url=url) as box:
        cases = [(text, numbers[index % len(numbers)]) for index, text in enumerate(TEXTS)]
        refs = [box.client.enqueue(report.bind(n, text), key=text, meta={text: text}) for text, n in cases]
        assert all(ref.created for ref in refs)
        box.drain()
        for (text, number), ref in zip(cases, refs, strict=True):
            [job] = box.client.jobs(key=text)
            assert (job.id, job.key, job.meta, job.output) == (ref.id, text, {text: text}, {text: text})
            assert job.progress == Progress(number, None, text)


def test_progress_that_cannot_be_stored_is_refused_in_the_handler(url):
    registry = Registry()

    @registry.task
    def bad(ctx: towline.Context):
        for arguments in [(math.nan,), (1, math.inf), ("1",), (1, 2, "\0"), (1, 2, "\ud800"), (1, 2, "x" * 1001)]:
            with pytest.raises(towline.InvalidJob):
                ctx.progress(*arguments)

    with Sandbox(registry, url=url) as box:
        job = box.client.enqueue(bad.bind())
        box.drain()
        assert (box.client.get(job).state, box.client.get(job).progress) == ("completed", None)


def test_a_refusal_leaves_the_callers_transaction_usable(client, store, url):
    deep = functools.reduce(lambda inner, _: [inner], range(5000), [])
    values = [math.nan, math.inf, "\ud800", {"\udc00": 1}, object(), deep, 10**5000, {1: 0, "1": 0}, "x" * 2**20]
    options = [{name: text} for name in ("key", "queue") for text in ("\0", "\ud800", "k" * 100_000)]
    options += [{"meta": meta} for meta in ({"a": "\0"}, {"\ud800": ""}, {"a": 1}, {"a": "x" * 9000})]
    with closing(connect(url, autocommit=False)) as connection:
        tx = connection.pipeline() if store == "redis" else connection
        first = client.enqueue(echo.bind(1), tx=tx)
        for value, chosen in [(value, {}) for value in values] + [(1, each) for each in options]:
            with pytest.raises(towline.InvalidJob):
                client.enqueue(echo.bind(value), tx=tx, **chosen)
        for value in values:
            with pytest.raises(towline.InvalidJob):
                client.complete(first, value, tx=tx)
        last = client.enqueue(echo.bind(2), tx=tx)
        tx.execute() if store == "redis" else tx.commit()
    assert [job.id for job in client.jobs(state="pending")] == [last.id, first.id]


def test_the_largest_payload_fits(client):
    value = "x" * (2**20 - len('{"value":""}'))
    job = client.enqueue(echo.bind(value))
    Worker(client, tasks).run(burst=True)
    assert client.wait(job, timeout=0) == value


def skip_ids(store, url, to):
    jobs = table(url, "jobs")
    if store == "redis":
        with closing(connect(url)) as connection:
            keys = connection.scan_iter(f"{{{jobs.removesuffix('_jobs')}}}*")
            [counter] = [key for key in keys if connection.type(key) == b"string" and connection.get(key) == b"1"]
            connection.set(counter, to)
    elif store == "sqlite":
        query(url, f"UPDATE sqlite_sequence SET seq = {to} WHERE name = '{jobs}'")
    elif store == "postgres":
        query(url, f"SELECT setval(pg_get_serial_sequence('{jobs}', 'id'), {to})")
    else:
        query(url, f"ALTER TABLE {jobs} AUTO_INCREMENT = {to + 1}")


def test_ids_work_past_32_bits(client, store, url):
    small = client.enqueue(echo.bind(0))
    skip_ids(store, url, 2**40)
    refs = [client.enqueue(report.bind(1, "n")), *client.enqueue_many([echo.bind(1), call("echo"), echo.bind(2)])]
    refs.append(client.enqueue(echo.bind(3).after(*refs[:2], small)))
    assert min(ref.id for ref in refs) > 2**40
    assert client.cancel(refs[3]) == 1
    Worker(client, tasks).run(burst=True)
    assert [job.id for job in client.jobs(state="completed")] == [refs[4].id, refs[1].id, refs[0].id, small.id]
    assert (client.history(refs[2])[-1].name, client.get(refs[0]).progress.note) == ("job.dead", "n")
    assert client.delete(refs) == 5


@pytest.mark.parametrize("nest", ["after", "otherwise"])
def test_calls_nest_fifty_deep_and_no_deeper(client, nest):
    nested = functools.reduce(lambda inner, n: getattr(echo.bind(n), nest)(inner), range(50), echo.bind(None))
    with pytest.raises(towline.InvalidJob, match="nested more than 50 deep"):
        client.enqueue(getattr(echo.bind(50), nest)(nested))
    assert list(client.jobs()) == []
    assert client.get(client.enqueue(nested)).args == {"value": 49}
