import sqlite3
from contextlib import closing

import towline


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
