"""Enqueueing from plain SQL."""

import json
import math
import re
from dataclasses import replace
from datetime import UTC, datetime

import psycopg
import pytest

import towline
from tests.support.bare_store import Bench
from tests.support.steps import transaction
from tests.support.stores import connect, query
from tests.support.waiting import until
from towline._common.checks import NAME_BYTES
from towline._db.address import parse
from towline._tasks.call import META_BYTES

pytestmark = pytest.mark.stores("postgres")

tasks = towline.Registry()


@tasks.task
def greet(id: int, name: str) -> str:
    return f"{id}: {name}"


@pytest.fixture
def prefix(url):
    return parse(url).namespace


def enqueue(url, arguments):
    return query(url, f"SELECT {parse(url).namespace}_enqueue({arguments})")[0][0]


def test_a_trigger_enqueues_with_its_transaction(client, url, prefix):
    query(
        url,
        f"""CREATE TABLE {prefix}_users (id bigint, name text);
            CREATE FUNCTION {prefix}_on_signup() RETURNS trigger LANGUAGE plpgsql AS $$
                BEGIN PERFORM {prefix}_enqueue('greet', to_jsonb(NEW)); RETURN NULL; END $$;
            CREATE TRIGGER signup AFTER INSERT ON {prefix}_users FOR EACH ROW EXECUTE FUNCTION {prefix}_on_signup()""",
    )
    with transaction(url) as tx:
        tx.execute(f"INSERT INTO {prefix}_users VALUES (1, 'undone')")
    query(url, f"INSERT INTO {prefix}_users VALUES (2, 'Zoë'), (3, 'O''Neil')")
    towline.Worker(client, tasks).run(burst=True)
    assert [job.output for job in client.jobs()] == ["3: O'Neil", "2: Zoë"]


@pytest.mark.parametrize(
    ("arguments", "options"),
    [
        ("", {}),
        (", NULL, NULL, NULL, meta => '{}'", {}),
        (""", '{"a": [1, "é"]}', 'mail', -100""", {"args": {"a": [1, "é"]}, "queue": "mail", "priority": -100}),
        (""", meta => '{"trace": "x"}', priority => 100""", {"meta": {"trace": "x"}, "priority": 100}),
        (", delay => '90.5 seconds'", {"delay": 90.5}),
        (", run_at => '2200-01-02 04:04:05.000006+01'", {"run_at": datetime(2200, 1, 2, 3, 4, 5, 6, UTC)}),
        (", run_at => '1960-01-01Z'", {"run_at": datetime(1960, 1, 1, tzinfo=UTC)}),
        (", run_at => 'infinity'", {"delay": math.inf}),
        (f", queue => repeat('q', {NAME_BYTES})", {"queue": "q" * NAME_BYTES}),
    ],
)
def test_it_stores_what_python_would(client, url, arguments, options):
    ours = client.get(enqueue(url, f"'t'{arguments}"))
    python = client.get(client.enqueue(towline.call("t", **options)))
    lag = python.created_at - ours.created_at
    assert 0 <= lag.total_seconds() < 600
    run_at = ours.run_at + lag if ours.run_at and "run_at" not in options else ours.run_at
    assert replace(ours, id=python.id, created_at=python.created_at, run_at=run_at) == python


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ("NULL", "task must"),
        ("''", "task must"),
        (f"repeat('é', {NAME_BYTES // 2 + 1})", "task must"),
        (r"E'a\nb'", "task must"),
        (r"'t', queue => U&'\009f'", "queue must"),
        ("'t', queue => ''", "queue must"),
        ("'t', '[1]'", "args must"),
        ("'t', 'null'", "args must"),
        ("'t', jsonb_build_object('a', repeat('x', 1048576))", "args is over"),
        ("'t', priority => 101", "priority must"),
        ("'t', delay => '-1 second'", "delay must"),
        ("'t', delay => '1 second', run_at => now()", "not both"),
        ("'t', meta => '[]'", "meta must"),
        (f"'t', meta => '{json.dumps({'a': 'b', 'c': ['d']})}'", "meta must"),
        (f"'t', meta => jsonb_build_object('a', repeat('x', {META_BYTES}))", "meta is over"),
    ],
)
def test_it_refuses_what_python_would(client, url, arguments, complaint):
    with pytest.raises(psycopg.errors.InvalidParameterValue, match=complaint):
        enqueue(url, arguments)
    assert list(client.jobs()) == []


def test_it_finds_its_table_from_any_search_path(client, url, prefix):
    with transaction(url) as tx:
        [(schema,)] = tx.execute("SELECT current_schema()")
        tx.execute("SET LOCAL search_path = pg_catalog")
        [(job,)] = tx.execute(f"SELECT {schema}.{prefix}_enqueue('t')")
        tx.commit()
    assert client.get(job).task == "t"


def test_a_transaction_sends_one_wake_up_or_none_if_told(client, url, prefix, postgres_url):
    heard = []
    with connect(postgres_url) as listener:
        listener.add_notify_handler(lambda note: heard.append(note.payload))
        listener.execute(f"LISTEN {prefix}_wake")
        enqueue(url, "'t', wake => false")
        query(url, f"SELECT {prefix}_enqueue('t'), pg_sleep(0.03) FROM generate_series(1, 4)")
        query(url, f"NOTIFY {prefix}_wake, 'end'")
        until(lambda: listener.execute("SELECT 1") and "end" in heard)
    assert len(heard) == 2 and re.fullmatch(r"wake 5 \d{1,10} [0-9a-f]{16}", heard[0])  # work, before its commit


def test_uninstalling_drops_it(url):
    with Bench(url) as bench:
        enqueue(url, "'t'")
        bench.uninstall()
    with pytest.raises(psycopg.errors.UndefinedFunction):
        enqueue(url, "'t'")
