"""What every worker does besides running jobs. There is no leader: each chore is safe to do twice at once."""

from __future__ import annotations

import asyncio
import random
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from typing import Final

from towline._common import clock
from towline._common.errors import Contended, StoreError
from towline._ops import activity, expiry, fleet, reaping, retention
from towline._ops.flow import labels
from towline._worker import logs
from towline._worker.connection import Connection
from towline._worker.dispatcher import Dispatcher
from towline._worker.handlers import Handler
from towline._worker.progress import ProgressReports

_PROGRESS_EVERY: Final = 0.2
_ACTIVITY_EVERY: Final = 5.0
_EXPIRIES_EVERY: Final = 15.0
#: Finished jobs in thousands of queues are looked at a page at a time, so that it takes little from claims.
_BETWEEN_PAGES: Final = 0.25
#: A chore that has failed this many times in a row is logged, and then once in this many more.
_REPORT_AFTER: Final = 3
_REPORT_EVERY: Final = 60


async def repeat(name: str, chore: Callable[[], Awaitable[float]], pause: float = 0) -> None:
    """Do a chore for ever. It returns the seconds until its next time."""
    failures = 0
    while True:
        await asyncio.sleep(pause)
        try:
            pause, failures = await chore(), 0
        except Contended:
            pause = random.uniform(0.01, 0.1)
        except Exception as error:
            pause, failures = 1, failures + 1
            if not isinstance(error, StoreError) and failures % _REPORT_EVERY == 1:
                logs.logger.error("the worker failed in %s", name, exc_info=error)
            elif failures % _REPORT_EVERY == _REPORT_AFTER:
                logs.logger.warning("the worker keeps failing in %s: %s", name, error)


class Chores:
    def __init__(
        self,
        dispatcher: Dispatcher,
        connection: Connection,
        handlers: Mapping[str, Handler],
        progress: ProgressReports,
    ) -> None:
        self._dispatcher, self._progress = dispatcher, progress
        self._connection = connection
        self._settings = {name: handler.settings for name, handler in handlers.items()}
        self._definitions = {name: handler.definition for name, handler in handlers.items()}
        self._keeps = {name: definition.keep for name, definition in self._definitions.items()}
        self._next_pointer = ""
        self._next_journal = 0

    async def reap(self, holder: int, steady: float) -> int:
        count, jobs = await self._connection.change_jobs(reaping.reap, holder, clock.micros(steady), self._settings)
        self._dispatcher.stored(jobs)
        return count

    async def remove_old(self) -> float:
        connection = self._connection
        page = await self._purge_page("")
        while page:
            await asyncio.sleep(_BETWEEN_PAGES)
            page = await self._purge_page(page)
        while await connection.transact(lambda db: db.expire(retention.BATCH)) == retention.BATCH:
            pass
        await connection.transact(fleet.forget)
        dropped = labels.PAGE
        while dropped > labels.PAGE // 2:
            dropped, self._next_pointer = await connection.transact(labels.drop_unused_pointers, self._next_pointer)
        dropped = retention.BATCH
        while dropped > retention.BATCH // 2:
            dropped, self._next_journal = await connection.transact(retention.sweep_journals, self._next_journal)
        shortest = min(self._keeps.values(), default=clock.DAY) / clock.SECOND
        return min(max(shortest / 4, 0.5), 60) * random.uniform(0.8, 1)

    async def _purge_page(self, start: str) -> str:
        overdue, start = await self._connection.transact(retention.overdue, self._keeps, start)
        for first, keep in overdue:
            group, _ = await self._connection.change_jobs(retention.purge, first, keep)
            while group:
                group, _ = await self._connection.change_jobs(retention.purge, group, keep)
        return start

    async def cancel_expired(self) -> float:
        more = True
        while more:
            more, jobs = await self._connection.change_jobs(expiry.sweep)
            self._dispatcher.stored(jobs)
        return _EXPIRIES_EVERY * random.uniform(0.8, 1)

    async def store_progress(self) -> float:
        await self._progress.wait()
        await self._progress.store(self._connection)
        return _PROGRESS_EVERY

    async def store_activity(self) -> float:
        outbox = self._dispatcher.outbox
        if (recent := outbox.activity) != activity.Activity():
            outbox.activity = activity.Activity()
            try:
                await self._connection.transact(activity.record, recent)
            except BaseException:
                outbox.activity += recent
                raise
        return _ACTIVITY_EVERY

    async def leave(self, holder: int) -> None:
        """A stopping worker's last writes."""
        while True:
            with suppress(Contended):
                await self._connection.transact(fleet.leave, holder, self._definitions)
                await self._dispatcher.partitions.store_corrections()
                await self._progress.store(self._connection)
                await self.store_activity()
                return
            await asyncio.sleep(0.01)
