"""SQLite has no messages, but tells a connection cheaply whether another has committed. Any commit is a wake-up."""

from __future__ import annotations

import asyncio
import itertools
import os
import sqlite3
import threading
import time
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

from towline._db.adapters.sqlite import is_busy
from towline._db.address import Address
from towline._db.forks import ForkAware
from towline._notify.contract import Receiver, Wake
from towline._notify.notifier import Inbox, LocalNotifier

INTERVAL = 0.01
_POLLS_PER_STAT = 50
_CHANGED = int(Wake.WORK | Wake.ABORT | Wake.SCHEDULE)


class SqliteNotifier(LocalNotifier):
    reaches_others = True

    def __init__(self, store: Address) -> None:
        super().__init__(store)
        self._path = store.database

    async def round_trip(self) -> float:
        watching, changed = asyncio.Event(), asyncio.Event()
        watcher = asyncio.create_task(self._listen_to_others(lambda *_: changed.set(), lambda _: watching.set()))
        try:
            await watching.wait()
            while not await asyncio.to_thread(_touch, self._path):
                await asyncio.sleep(INTERVAL)
            start = time.perf_counter()
            await changed.wait()
            return time.perf_counter() - start
        finally:
            watcher.cancel()
            await asyncio.wait([watcher])

    async def _listen_to_others(self, receive: Receiver, connected: Callable[[bool], None]) -> None:
        watcher = _Watcher(self._path, receive, connected, lambda: INTERVAL * self.stride)
        threading.Thread(target=watcher.run, name="towline-notify", daemon=True).start()
        try:
            await asyncio.Future()
        finally:
            watcher.stop()


class _Watcher(ForkAware):
    """Polls the file from a thread. It closes it for a fork, as a child would inherit SQLite's record of our locks."""

    def __init__(self, path: str, receive: Receiver, connected: Callable[[bool], None], pause: Callable[[], float]):
        self._path, self._inbox, self._connected, self._pause = path, Inbox(receive), connected, pause
        self._lock = threading.Lock()
        self._watching = False
        self._connection: sqlite3.Connection | None = None
        self._inode = 0
        self._version: int | None = None  # comparable only with values from the same connection
        super().__init__()

    def run(self) -> None:
        for polls in itertools.count():
            with self._lock:
                if not self._inbox.open:
                    return
                self._poll(check_file=polls % _POLLS_PER_STAT == 0)
            time.sleep(self._pause())

    def stop(self) -> None:
        with self._lock:
            self._inbox.open = False
            self._disconnect()

    def before_fork(self) -> None:
        self._lock.acquire()
        self._disconnect()

    def after_fork_in_parent(self) -> None:
        self._lock.release()

    after_fork_in_child = after_fork_in_parent

    def _poll(self, *, check_file: bool) -> None:
        try:
            version = self._read(check_file)
        except (OSError, sqlite3.Error) as error:
            if not is_busy(error):  # Outside WAL mode a writer keeps readers out; its commit will show.
                self._disconnect()
                self._set_watching(False)
            return
        if version != self._version and self._watching:
            self._inbox.post(_CHANGED)
        self._version = version
        self._set_watching(True)

    def _read(self, check_file: bool) -> int:
        if check_file and os.stat(self._path).st_ino != self._inode:  # It was replaced.
            self._disconnect()
        if self._connection is None:
            self._inode = os.stat(self._path).st_ino
            self._connection = _open(self._path)
        [(version,)] = self._connection.execute("PRAGMA data_version")
        return int(version)

    def _set_watching(self, watching: bool) -> None:
        if watching != self._watching:
            self._watching = watching
            self._inbox.call(lambda: self._connected(watching))

    def _disconnect(self) -> None:
        connection, self._connection, self._version = self._connection, None, None
        if connection is not None:
            connection.close()


def _open(path: str) -> sqlite3.Connection:
    """Never creates the file. Not read-only, since the last connection to close must checkpoint the WAL."""
    uri = f"{Path(path).as_uri()}?mode=rw"
    return sqlite3.connect(uri, uri=True, timeout=0, isolation_level=None, check_same_thread=False)


def _touch(path: str) -> bool:
    """Commit a write that changes nothing. False if another writer is in the way."""
    with closing(_open(path)) as connection:
        try:
            connection.execute("BEGIN IMMEDIATE")
            [(version,)] = connection.execute("PRAGMA user_version")
            connection.execute(f"PRAGMA user_version = {int(version)}")
            connection.execute("COMMIT")
        except sqlite3.Error as error:
            if is_busy(error):
                return False
            raise
    return True
