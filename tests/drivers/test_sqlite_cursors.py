"""A cursor that is left to the garbage collector takes its connection's mutex, in whichever thread collects it."""

import gc
import sqlite3
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

from towline._db.adapters.sqlite import Sqlite3
from towline._db.contract import Statement


def test_collecting_a_failed_statement_does_not_deadlock_the_writer_with_a_waiter(tmp_path):
    def connect():
        return closing(sqlite3.connect(tmp_path / "jobs.db", timeout=0, isolation_level=None, check_same_thread=False))

    with connect() as writer, connect() as waiter, ThreadPoolExecutor(1) as threads:
        writer.execute("BEGIN IMMEDIATE")
        errors = []
        try:
            Sqlite3(waiter).execute(Statement("BEGIN IMMEDIATE"))
        except sqlite3.OperationalError as error:
            errors.append(error)  # its traceback holds the cursor
        assert errors

        waiter.execute("PRAGMA busy_timeout = 20000")
        asked = threading.Event()
        waiter.set_trace_callback(lambda _: asked.set())
        waiting = threads.submit(waiter.execute, "CREATE TABLE orders (id)")
        assert asked.wait(60)
        time.sleep(0.1)  # nothing tells when it has gone on to wait for the lock
        errors.clear()
        gc.collect()
        writer.execute("COMMIT")

        waiting.result()  # if the writer had waited for it, it would have timed out
