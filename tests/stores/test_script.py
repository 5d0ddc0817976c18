"""The schema that `towline migrate --sql` prints, run without Towline."""

from contextlib import closing

import towline
from tests.support.steps import on_sql, sql
from tests.support.stores import connect
from towline._db.address import parse
from towline._store import open_store

tasks = towline.Registry()


@tasks.task
def double(number: int) -> int:
    return number * 2


@on_sql
def test_the_script_makes_a_schema_that_works(store, url):
    script = open_store(parse(url)).script()
    with closing(connect(url)) as connection:
        if store == "sqlite":
            connection.executescript(script)
        else:
            for statement in [script] if store == "postgres" else script.split(";\n")[:-1]:
                sql(connection, statement)

    with towline.Client(url) as client:
        job = client.enqueue(double.bind(21).after(double.bind(1)), key="once")
        client.migrate()  # finds nothing to do
        towline.Worker(client, tasks).run(burst=True)
        assert client.wait(job, timeout=30) == 42
