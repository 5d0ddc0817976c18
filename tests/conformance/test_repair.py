"""Part of the schema is gone, as after another tool's migration."""

import re
from contextlib import closing

import pytest

import towline
from tests.cli.test_doctor import examine
from tests.conformance.watching import operate
from tests.release.stored import dumps
from tests.support.network import with_options
from tests.support.processes import Process
from tests.support.steps import on_sql
from tests.support.stores import connect, family, query
from towline._store.values import ClaimRequest

tasks = towline.Registry()


@tasks.task
def key_of(ctx: towline.Context) -> str:
    return ctx.idempotency_key


@tasks.task(limit=towline.Limit(1, per="tenant"))
def limited(tenant: int) -> None:
    pass


def drop(url, *tables):
    for table in tables:
        query(url, f"DROP TABLE {dumps.namespace(url)}_{table}")


def structure(url):
    """MySQL lists a table's indexes in the order in which they were made."""
    return sorted(line.rstrip(",") for line in dumps.structure(url).splitlines())


def repair(url, caplog):
    """What `migrate` says. A second run has nothing to add."""
    caplog.clear()
    with towline.Client(url) as client:
        client.migrate()
        client.migrate()
    [said] = caplog.messages
    return said


def work(client):
    towline.Worker(client, tasks).run(burst=True)


@on_sql
def test_each_table_is_rebuilt_and_its_loss_is_told(client, url, caplog):
    whole = structure(url)
    losses = {"history": "history", "edges": "wait on", "journal": "logs.*checkpoints", "items": "schedules"}
    for table, loss in {**losses, "records": "paused", "jobs": "every job"}.items():
        job = client.enqueue(key_of.bind())
        drop(url, table)
        assert re.search(f"missing part.*{table}.*towline migrate", examine("--url", url)["schema"])
        assert re.search(f"Rebuilt.*{table}.*Lost.*{loss}", repair(url, caplog))
        assert structure(url) == whole
        assert (job.id in [each.id for each in client.jobs()]) == (table != "jobs")


@on_sql
def test_indexes_and_the_function_come_back_with_nothing_lost(client, url, caplog):
    whole, prefix = structure(url), dumps.namespace(url)
    job = client.enqueue(key_of.bind(), key="once")
    changes = {
        "sqlite": [f"DROP INDEX {prefix}_ready", f"DROP INDEX {prefix}_keyed"],
        "postgres": [
            f"DROP INDEX {prefix}_ready, {prefix}_keyed",
            f"DROP FUNCTION {prefix}_enqueue, {prefix}_lock_gates",
        ],
        "mysql": [f"ALTER TABLE {prefix}_jobs DROP INDEX ready", f"DROP TABLE {prefix}_keys"],
    }
    for change in changes[family(url)]:
        query(url, change)
    with pytest.raises(towline.SchemaError, match="towline migrate"):
        client.enqueue(key_of.bind(), key="once")
    if family(url) != "postgres":  # which can do without
        with pytest.raises(towline.SchemaError, match="towline migrate"):
            operate(client, lambda db: db.peek(ClaimRequest(1, ["any"], None)))
    assert "ready" in examine("--url", url)["schema"]
    assert repair(url, caplog).endswith("Nothing was lost.")
    assert structure(url) == whole
    assert client.enqueue(key_of.bind(), key="once").id == job.id


@on_sql
def test_limited_jobs_run_after_their_pointers_and_an_added_column_are_lost(client, url, caplog):
    jobs = client.enqueue_many(limited.bind(tenant) for tenant in range(3))
    drop(url, "items")
    query(url, f"ALTER TABLE {dumps.namespace(url)}_jobs DROP COLUMN extra")
    with pytest.raises(towline.SchemaError, match="towline migrate"):
        client.get(jobs[0])
    with pytest.raises(towline.SchemaError, match="towline migrate"):
        client.enqueue(key_of.bind(), expires=60)
    assert re.search(r"Lost \(jobs.extra\).*Lost \(items\)", repair(url, caplog))
    work(client)
    assert [client.get(job).state for job in jobs] == ["completed"] * 3


def test_jobs_outlive_the_schema_record(client, url, store):
    job = client.enqueue(key_of.bind())
    client.pause("mail")
    operate(client, lambda db: db.drop("schema", ["version", "installation"]))
    with towline.Client(url) as fresh:
        if store not in ("sqlite", "redis"):
            with pytest.raises(towline.SchemaError, match=r"missing part.*schema record.*towline migrate"):
                fresh.stats()
            fresh.migrate()
        work(fresh)
        assert fresh.get(job).state == "completed"
        assert list(operate(fresh, lambda db: db.records("paused"))) == ["mail"]


@on_sql
def test_new_jobs_inherit_nothing_from_lost_ones(client, url, caplog):
    def new_job():
        job = client.enqueue(key_of.bind(), key="same")
        return job, client.enqueue(towline.call("later").after(job))

    old, _ = new_job()
    client.cancel(old)
    client.retry(old, states=["cancelled"])
    work(client)
    before = client.get(old).output
    drop(url, "jobs")
    with pytest.raises(towline.SchemaError, match="towline migrate"):
        client.stats()
    repair(url, caplog)
    new, dependant = new_job()
    assert (new.id, new.created, client.get(dependant).state) == (old.id, True, "blocked")
    work(client)
    assert [event.name for event in client.history(new)] == ["job.enqueued", "job.started", "job.completed"]
    assert client.get(new).output != before


@on_sql
def test_finished_blockers_are_counted_again(client, url, caplog):
    counted, uncounted, unfinished = client.enqueue_many([towline.call("blocker")] * 3)
    free = client.enqueue(key_of.bind().after(counted, uncounted))
    held = client.enqueue(key_of.bind().after(counted, uncounted, unfinished))
    client.complete(counted, None)
    with closing(connect(url, autocommit=False)) as tx:
        client.complete(uncounted, None, tx=tx)  # which leaves the counting to a worker
        tx.commit()
    drop(url, "marks")
    repair(url, caplog)
    work(client)
    assert [client.get(job).state for job in (free, held)] == ["completed", "blocked"]
    client.complete(unfinished, None)
    assert client.get(held).state == "pending"


@pytest.mark.stores("postgres")
def test_the_command_rebuilds_all_the_tables_beside_the_function_that_is_left(client, url):
    whole = structure(url)
    query(url, f"DROP TABLE {', '.join(dumps.tables(url))}")
    with Process("-m", "towline", "migrate", url=url) as process:
        assert process.wait() == 0
        process.wait_for_log("every job that was stored")
    assert structure(url) == whole


@pytest.mark.stores("postgres")
def test_parts_are_rebuilt_where_the_others_are(client, url, caplog):
    prefix = dumps.namespace(url)
    drop(url, "records")
    query(url, f"DROP FUNCTION {prefix}_enqueue; CREATE SCHEMA {prefix}")
    try:
        repair(with_options(url, options=f"-csearch_path={prefix},public"), caplog)
    finally:
        query(url, f"DROP SCHEMA {prefix} CASCADE")
    [(job,)] = query(url, f"SELECT {prefix}_enqueue('kept')")
    assert client.get(job).task == "kept"


@on_sql
def test_an_applications_table_of_the_same_name_is_not_emptied(url):
    table = f"{dumps.namespace(url)}_history"
    query(url, f"CREATE TABLE {table} (job INTEGER PRIMARY KEY)")
    query(url, f"INSERT INTO {table} VALUES (7)")
    with towline.Client(url) as client, pytest.raises(towline.StoreError, match="slot"):
        client.migrate()
    assert query(url, f"SELECT job FROM {table}") == [(7,)]
