"""Fails one of the calls that this process makes to its store: the first that it has not failed yet.

A call is a statement, or one batch of them, on any connection: Towline's own, one lent to a handler, or a caller's.
On a server the socket is really shut, so the error is the driver's own. SQLite has no socket, and gets an I/O error.
"""

import asyncio
import contextvars
import functools
import inspect
import re
import sqlite3
import threading
from collections import Counter
from contextlib import contextmanager

from towline._db import sockets
from towline._db.adapters import mysql, postgres, sqlite
from towline._store.redis import scripts
from towline._store.redis.connection import AsyncConnection, BlockingConnection

#: When the call fails. Redis's driver sends a request again by itself: that fails too, except under RESENT.
BEFORE, AFTER, RESENT = "before", "after", "resent"

_READ = "read: "
_unwatched = contextvars.ContextVar("unwatched", default=False)


@contextmanager
def unwatched():
    """For the test's own looks at the store."""
    token = _unwatched.set(True)
    try:
        yield
    finally:
        _unwatched.reset(token)


class Saboteur:
    """Threads interleave differently in each run, so a call is known by its text and by how often that has come."""

    def __init__(self, store, when, monkeypatch):
        self.when = when
        #: The calls that it has failed, one in each run.
        self.failed = []
        #: The calls of this run, up to and with `victim`.
        self.calls, self.victim = [], None
        #: How many of those in `failed` were seen to raise.
        self.raised = 0
        self._armed, self._resender = False, None
        self._counts, self._previous = Counter(), {}
        self._lock = threading.Lock()
        for cls, name, describe, sever in _seams(store):
            awaits = getattr(cls, "awaits", False) or inspect.iscoroutinefunction(getattr(cls, name))
            monkeypatch.setattr(cls, name, self._wrap(getattr(cls, name), describe, sever, awaits))

    @contextmanager
    def run(self):
        with self._lock:
            self.calls, self.victim, self._counts, self._armed = [], None, Counter(), True
        try:
            yield
        finally:
            with self._lock:
                self._armed = False

    def _decide(self, link, text):
        """When this call fails, if it does, and whether it is a new victim."""
        if text is None or _unwatched.get():
            return None, False
        with self._lock:
            if link is self._resender:
                self._resender = None
                return BEFORE, False
            # One COMMIT reads like another.
            name = f"{text} after {self._previous.get(id(link))}" if text.upper() in ("COMMIT", "ROLLBACK") else text
            self._previous[id(link)] = text
            # A plain read takes no effect, so to fail it afterwards would only repeat failing it before.
            if not self._armed or (self.when != BEFORE and text.startswith(_READ)):
                return None, False
            self._counts[name] += 1
            self.calls.append(call := (name, self._counts[name]))
            if call in self.failed:
                return None, False
            self.failed.append(call)
            self.victim, self._armed = call, False
            if self.when != RESENT and isinstance(link, BlockingConnection | AsyncConnection):
                self._resender = link
            return self.when, True

    @contextmanager
    def _counting(self, new):
        try:
            yield
        except (Exception, asyncio.CancelledError):  # a worker that is leaving may hang up before we do
            self.raised += new
            raise

    def _wrap(self, real, describe, sever, awaits):
        # On a shut socket the call goes nowhere, which also stands for the wait for a reply that never comes.
        def blocking(link, *args):
            when, new = self._decide(link, describe(link, *args))
            with self._counting(new):
                if when in (AFTER, RESENT):
                    real(link, *args)
                if when:
                    sever(link)
                return real(link, *args)

        async def awaiting(link, *args):
            when, new = self._decide(link, describe(link, *args))
            with self._counting(new):
                if when in (AFTER, RESENT):
                    await real(link, *args)
                if when:
                    sever(link)
                return await real(link, *args)

        return awaiting if awaits else blocking


def _seams(store):
    """The methods through which every call goes, each with how to name a call and how to break its connection."""

    def shut(find):
        return lambda link: sockets.shut_down(find(link).fileno())

    transport = shut(lambda link: link.connection._transport.get_extra_info("socket"))
    match store:
        case "sqlite":
            handle = sqlite.Sqlite3
            yield handle, "execute", _statement, _io_error
            # In autocommit mode these go through `execute`.
            yield handle, "commit", lambda link: None if link.autocommits else "COMMIT", _io_error
            yield handle, "rollback", lambda link: None if link.autocommits else "ROLLBACK", _io_error
        case "postgres":
            handle = postgres.Asyncpg
            yield postgres.Psycopg, "execute", _statement, shut(lambda link: link.connection)
            yield postgres.Psycopg, "send", _message, shut(lambda link: link.connection)
            yield handle, "execute", _statement, transport
            yield handle, "commit_after", _message, transport
            yield handle, "begin", lambda link, *commands: "; ".join(commands), transport
            yield handle, "commit", lambda link: "COMMIT", transport
            yield handle, "rollback", lambda link: None if link.connection.is_closed() else "ROLLBACK", transport
        case "mariadb" | "mysql":
            yield mysql.PyMySQL, "execute", _statement, shut(lambda link: link.connection._sock)
            yield mysql.Asyncmy, "execute", _statement, transport
        case "redis":
            writer = shut(lambda link: link.raw._writer.get_extra_info("socket"))
            yield BlockingConnection, "send", _commands, shut(lambda link: link.raw._sock)
            yield AsyncConnection, "send", _commands, writer


def _io_error(link):
    error = sqlite3.OperationalError("disk I/O error")
    error.sqlite_errorcode = sqlite3.SQLITE_IOERR
    raise error


@functools.lru_cache(1000)
def _outline(text):
    """Its start, without the ids, times and hashes that differ from run to run."""
    return re.sub(r"0(, ?0)+", "0", re.sub(r"\b[a-f]*\d[\da-f]*\b", "0", " ".join(text[:300].split())))[:70]


def _statement(link, statement):
    sql = statement.sql.strip()
    if sql.startswith("SELECT pg_notify("):  # a wake-up is no call to the store
        return None
    reads = sql.startswith(("SELECT", "WITH")) and not re.search(r";|\b(INSERT|UPDATE|DELETE|SHARE|LOCK)\b|_lock", sql)
    return _READ * reads + "; ".join(map(_outline, sql.split("; ")))


def _message(link, commands):
    """Several statements that go straight to the driver."""
    return "; ".join(map(_outline, commands.split("; ")))


def _commands(link, commands):
    if commands[0][0] in ("PUBLISH", "SUBSCRIBE"):  # a wake-up is no call to the store
        return None

    def outline(name, *words):
        if name != "EVALSHA":
            return name
        body = next(word for word in words if isinstance(word, bytes))
        return f"{words[0][:6]} {_outline(body.decode())[:30]}"

    reads = all(command[:2] == ("EVALSHA", scripts.READS.sha) for command in commands)
    return _READ * reads + "; ".join(outline(*command) for command in commands)
