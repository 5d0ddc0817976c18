"""What every worker does besides running jobs. There is no leader: each chore is safe to do twice at once."""

from __future__ import annotations

import asyncio
import logging
import random
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from typing import Final

from towline._common import clock
from towline._common.errors import Contended, StoreError
from towline._jobs.job import Progress
from towline._jobs.row import Claim
from towline._ops import activity, fleet, reaping, retention, schedules, views
from towline._tasks.schedule import Schedule
from towline._worker import logs
from towline._worker.connection import Connection
from towline._worker.handlers import Handler
from towline._worker.loop import Loop

_PROGRESS_EVERY: Final = 0.2
_ACTIVITY_EVERY: Final = 5.0


async def repeat(chore: Callable[[], Awaitable[float]], pause: float = 0) -> None:
    """Do a chore for ever. It returns the seconds until its next time."""
    while True:
        await asyncio.sleep(pause)
        try:
            pause = await chore()
        except Contended:
            pause = random.uniform(0.01, 0.1)
        except Exception as error:
            level = logging.DEBUG if isinstance(error, StoreError) else logging.ERROR  # the loop reports an outage
            logs.logger.log(level, "a worker's chore failed", exc_info=error)
            pause = 1


class ProgressReports:
    """The latest report of each job, waiting to be stored."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._latest: dict[int, tuple[Claim, Progress]] = {}
        self._loop = asyncio.get_running_loop()
        self._ready = asyncio.Event()
        self._told = False

    def add(self, claim: Claim, progress: Progress) -> None:
        """From any thread."""
        self._latest[claim.id] = claim, progress
        if not self._told:
            self._told = True
            with suppress(RuntimeError):  # the worker has gone
                self._loop.call_soon_threadsafe(self._ready.set)

    async def chore(self) -> float:
        if not self._latest:
            await self._ready.wait()
        self._ready.clear()
        self._told = False
        await self.flush()
        return _PROGRESS_EVERY

    async def flush(self) -> None:
        reports = {job_id: self._latest.pop(job_id) for job_id in list(self._latest)}
        try:
            if reports:
                await self._connection.read(views.put_progress, reports)
        except BaseException:
            for job_id, report in reports.items():
                self._latest.setdefault(job_id, report)
            raise


class Chores:
    def __init__(
        self, connection: Connection, loop: Loop, handlers: Mapping[str, Handler], timetable: Sequence[Schedule]
    ) -> None:
        self._connection, self._loop, self._timetable = connection, loop, timetable
        self._terms = {name: handler.terms for name, handler in handlers.items()}
        self._retries = {name: handler.settings.retry for name, handler in handlers.items()}
        self._keeps = {name: handler.definition.keep for name, handler in handlers.items()}

    async def reap(self, holder: int, steady: float) -> int:
        count, changes = await self._connection.write(
            reaping.reap, holder, clock.micros(steady), self._terms, self._retries
        )
        self._loop.stored(changes)
        return count

    async def tick(self, started_at: int) -> tuple[bool, float]:
        """Whether a schedule made a job, and the seconds until one may next do so."""
        if not self._timetable:
            return False, 3600
        wait, changes = await self._connection.write(schedules.tick, self._timetable, started_at)
        self._loop.stored(changes)
        seconds = 60 if wait is None else wait / clock.SECOND
        return bool(changes.added), min(seconds, 30) if seconds > 0 else 0.05 if changes.added else 0.5

    async def tidy(self) -> float:
        connection = self._connection
        for first, keep in await connection.read(retention.overdue, self._keeps):
            group, _ = await connection.write(retention.purge, first, keep)
            while group:
                group, _ = await connection.write(retention.purge, group, keep)
        while await connection.read(lambda db: db.expire(retention.BATCH)) == retention.BATCH:
            pass
        await connection.read(fleet.forget)
        shortest = min(self._keeps.values(), default=clock.DAY) / clock.SECOND
        return min(max(shortest / 4, 0.5), 60) * random.uniform(0.8, 1)

    async def record_activity(self) -> float:
        slots = self._loop.slots
        if (recent := slots.activity) != activity.Activity():
            slots.activity = activity.Activity()
            try:
                await self._connection.read(activity.record, recent)
            except BaseException:
                slots.activity += recent
                raise
        return _ACTIVITY_EVERY
