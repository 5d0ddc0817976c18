"""Closing Django's old and broken connections around each job, as Django does around a request."""

from __future__ import annotations

from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from contextvars import ContextVar
from typing import Final

from asgiref.sync import sync_to_async
from django import db

from towline._tasks.middleware import Hook, Middleware

#: A token for each `async def` job that is running. They all share the connections of Django's one sync thread.
_async_jobs: Final[set[object]] = set()
#: True while a sandbox or eager mode runs jobs on its caller's connection, which may have a cursor open.
borrowed: Final = ContextVar("towline_borrowed", default=False)


def _close_old_connections(async_job: object = None) -> None:
    if borrowed.get():
        return
    # Another async job may be part way through a cursor, so a shared connection is closed only if it is broken.
    shared = async_job is not None and bool(_async_jobs - {async_job})
    for connection in db.connections.all(initialized_only=True):
        if connection.in_atomic_block:  # a TestCase's transaction
            continue
        connection.queries_log.clear()
        with suppress(db.Error):  # Django drops a connection even if closing it fails
            if not shared:
                connection.close_if_unusable_or_obsolete()
            elif connection.connection and not connection.is_usable():
                connection.close()


@contextmanager
def _cleanup(ctx: object) -> Iterator[None]:
    _close_old_connections()
    try:
        yield
    finally:
        _close_old_connections()


@asynccontextmanager
async def async_cleanup(ctx: object = None) -> AsyncIterator[None]:
    _async_jobs.add(job := object())
    try:
        await sync_to_async(_close_old_connections)(job)
        yield
    finally:
        _async_jobs.discard(job)
        await sync_to_async(_close_old_connections)(job)


HOOKS: Final = Hook(Middleware(), _cleanup, is_async=False), Hook(Middleware(), async_cleanup, is_async=True)
