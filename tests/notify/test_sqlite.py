import asyncio
import os
import sqlite3
import threading
import time
from contextlib import closing

import pytest

from tests.notify.listening import listening
from tests.support.processes import Process
from tests.support.waiting import async_until
from towline._db.address import parse
from towline._notify.contract import Wake
from towline._store.notifiers import notifier_for, probe
from towline._store.sqlite.notify import INTERVAL

CHANGED = Wake.WORK | Wake.ABORT | Wake.SCHEDULE | Wake.EVERYONE
A_FEW_POLLS = 10 * INTERVAL


@pytest.fixture
def path(tmp_path):
    return tmp_path / "odd #name.db"


@pytest.fixture
def notifier(path):
    return notifier_for(parse(f"sqlite:///{path}"), None)


def create(path, journal_mode="WAL"):
    connection = sqlite3.connect(path, isolation_level=None, timeout=30)
    connection.executescript(f"PRAGMA journal_mode = {journal_mode}; CREATE TABLE notes (n); PRAGMA user_version = 7")
    return closing(connection)


@pytest.mark.parametrize("journal_mode", ["WAL", "DELETE"])
async def test_a_commit_wakes_and_an_open_transaction_does_not(path, notifier, journal_mode):
    with create(path, journal_mode) as db:
        async with listening(notifier) as heard:
            db.executescript("BEGIN EXCLUSIVE; INSERT INTO notes VALUES (1)")
            await asyncio.sleep(A_FEW_POLLS)
            assert heard.wakes == []
            db.execute("COMMIT")
            await heard.until(CHANGED)
            await asyncio.sleep(A_FEW_POLLS)
    assert (heard.wakes, heard.states) == ([CHANGED], [True])


async def test_it_only_reads_and_leaves_nothing_behind(path, notifier):
    threads = set(threading.enumerate())
    with create(path) as db:
        version = db.execute("PRAGMA data_version").fetchall()
        async with listening(notifier) as heard:
            notifier.send(Wake.EARLY)
            await heard.until(Wake.EARLY)
            await asyncio.sleep(A_FEW_POLLS)
        assert db.execute("PRAGMA data_version").fetchall() == version
    assert heard.wakes == [Wake.EARLY | Wake.EVERYONE]
    assert os.listdir(path.parent) == [path.name]  # The log stays while any connection does.
    await async_until(lambda: set(threading.enumerate()) <= threads)


async def test_commits_do_not_pile_up_behind_a_busy_loop(path, notifier):
    with create(path) as db:
        async with listening(notifier) as heard:
            for _ in range(10):
                db.execute("INSERT INTO notes VALUES (1)")
                time.sleep(2 * INTERVAL)
            await heard.until(CHANGED)
    assert len(heard.wakes) <= 2  # one, and one more if the last commit was seen late


async def test_a_file_that_comes_late_goes_and_comes_again(path, notifier):
    async with listening(notifier, connected=False) as heard:
        await asyncio.sleep(A_FEW_POLLS)
        assert (heard.states, path.exists()) == ([], False)
        with create(path, "DELETE"):
            await heard.until_states(True)
        path.unlink()
        await heard.until_states(True, False)
        with create(path, "DELETE") as db:
            await heard.until_states(True, False, True)
            heard.wakes.clear()
            db.execute("INSERT INTO notes VALUES (1)")
            await heard.until(CHANGED)


def test_a_forked_child_inherits_no_connection_and_its_commits_are_heard(path):
    program = """if True:
        import asyncio, os, sqlite3, sys, psutil
        from tests.notify.listening import listening
        from towline._db.address import parse
        from towline._store.notifiers import notifier_for
        from towline._notify.contract import Wake

        async def main(path):
            async with listening(notifier_for(parse(f"sqlite:///{path}"), None)) as heard:
                if (child := os.fork()) == 0:
                    inherited = [file for file in psutil.Process().open_files() if file.path.startswith(path)]
                    sqlite3.connect(path, isolation_level=None).execute("INSERT INTO notes VALUES (1)")
                    os._exit(len(inherited))
                assert os.waitpid(child, 0)[1] == 0
                await heard.until(Wake.WORK)
            assert heard.states == [True]

        asyncio.run(main(sys.argv[1]))
    """
    with create(path), Process("-c", program, path) as process:
        assert process.wait(60) == 0


async def test_a_probe_changes_nothing(path, notifier):
    assert await probe(notifier, A_FEW_POLLS) is None
    with create(path) as db:
        assert await probe(notifier, 30) > 0
        assert db.execute("PRAGMA user_version").fetchall() == [(7,)]
