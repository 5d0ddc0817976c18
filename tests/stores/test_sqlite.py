import sqlite3
from contextlib import closing

import pytest

import towline
from tests.support.processes import Process


def test_stale_statistics_of_our_tables_are_discarded_and_the_applications_kept(tmp_path):
    """Newer versions of SQLite would scan the jobs table for each batch."""
    url = f"sqlite:///{tmp_path / 'shop.db'}?namespace=shop"
    with towline.Client(url) as client:
        job = client.enqueue(towline.call("work"))
    with closing(sqlite3.connect(tmp_path / "shop.db", isolation_level=None)) as db, towline.Client(url) as client:

        def measured():
            return {table for (table,) in db.execute("SELECT tbl FROM sqlite_stat1")}

        db.executescript("CREATE TABLE shop_orders AS SELECT 1; ANALYZE; BEGIN IMMEDIATE")
        assert client.get(job).state == "pending"  # it does not wait for the lock
        assert "shop_jobs" in measured()
        db.execute("COMMIT")
        client.get(job)
        assert measured() == {"shop_orders"}


def test_so_are_those_gathered_while_a_connection_is_open(tmp_path):
    with towline.Client(f"sqlite:///{tmp_path / 'shop.db'}") as client:
        job = client.enqueue(towline.call("work"))
        with closing(sqlite3.connect(tmp_path / "shop.db", isolation_level=None)) as db:
            db.execute("ANALYZE")
            assert db.execute("SELECT tbl FROM sqlite_stat1").fetchall()
            client.get(job)
            assert not db.execute("SELECT tbl FROM sqlite_stat1").fetchall()


tasks = towline.Registry()


@tasks.task
def pragma(ctx: towline.Context, name: str) -> int | str:
    return ctx.begin().execute(f"PRAGMA {name}").fetchone()[0]


@pytest.mark.parametrize("settings", [{}, {"limit": towline.Limit(1, per="customer")}], ids=["plain", "limited"])
def test_statements_are_not_compiled_again_for_each_job(tmp_path, monkeypatch, settings):
    """SQLite does that if a parameter could change the plan. It asks an authorizer only as it compiles."""
    registry, compiled, connect = towline.Registry(), [], sqlite3.connect

    @registry.task(**settings)
    def bill(customer: int) -> None: ...

    def watched(*args, **kwargs):
        connection = connect(*args, **kwargs)
        connection.set_authorizer(lambda action, *_: compiled.append(action) or sqlite3.SQLITE_OK)
        return connection

    monkeypatch.setattr(sqlite3, "connect", watched)
    with towline.Client(f"sqlite:///{tmp_path / 'shop.db'}?synchronous=off") as client:
        jobs = [client.enqueue(bill.bind(customer)) for customer in range(1000)]
        towline.Worker(client, registry, concurrency=1).run(burst=True)
        assert client.get(jobs[-1]).state == "completed"
    assert 0 < compiled.count(sqlite3.SQLITE_SELECT) < len(jobs)


def test_a_commit_is_flushed_past_the_drives_cache(tmp_path):
    with towline.Client(f"sqlite:///{tmp_path / 'shop.db'}") as client:
        job = client.enqueue(pragma.bind("fullfsync"))
        towline.Worker(client, tasks).run(burst=True)
        assert client.get(job).output == 1


def test_a_utf16_file_and_a_connection_with_unusual_pragmas(tmp_path):
    with closing(sqlite3.connect(tmp_path / "shop.db")) as tx:
        tx.executescript("PRAGMA encoding = 'UTF-16be'; CREATE TABLE orders (id); PRAGMA reverse_unordered_selects = 1")
        tx.executescript("PRAGMA foreign_keys = 1; PRAGMA trusted_schema = 0; PRAGMA automatic_index = 0")
        with towline.Client(f"sqlite:///{tmp_path / 'shop.db'}") as client:
            jobs = client.enqueue_many([pragma.bind("encoding"), pragma.bind("synchronous")], tx=tx)
            keyed = client.enqueue(pragma.bind("encoding"), key="é 🚢", tx=tx)
            tx.commit()
            towline.Worker(client, tasks).run(burst=True)
            assert [client.get(job).output for job in (*jobs, keyed)] == ["UTF-16be", 2, "UTF-16be"]
            assert client.get(keyed).key == "é 🚢"


def test_a_worker_warns_when_commits_are_not_synced(tmp_path, caplog):
    for level, warnings in (("FULL", 0), ("OFF", 1)):
        with towline.Client(f"sqlite:///{tmp_path / 'shop.db'}?synchronous={level}") as client:
            towline.Worker(client, tasks).run(burst=True)
        assert caplog.text.count("a power cut") == warnings


WITHOUT_JSON = """
import _sqlite3, ctypes, sqlite3, sys, towline

try:
    library = ctypes.CDLL(_sqlite3.__file__)
    drop = library.sqlite3_drop_modules
except AttributeError:
    sys.exit(77)
on_open = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p)(lambda db: drop(ctypes.c_void_p(db), None))
library.sqlite3_auto_extension(on_open)
try:
    sqlite3.connect(":memory:").execute("SELECT * FROM json_each('[]')")
    sys.exit(77)
except sqlite3.OperationalError:
    towline.Client(sys.argv[1]).stats()
"""


def test_a_build_without_json_is_refused_by_name(tmp_path):
    with Process("-c", WITHOUT_JSON, f"sqlite:///{tmp_path / 'shop.db'}") as process:
        if process.wait() == 77:
            pytest.skip("json_each cannot be taken out of this SQLite")
        process.wait_for_log("ConfigError: Towline needs SQLite's JSON functions")
