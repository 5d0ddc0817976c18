"""When a worker ticks schedules, and how it keeps one that fails from holding up the others."""

from __future__ import annotations

import asyncio
import math
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Final, TypeVar

from towline._common import clock
from towline._common.errors import Contended, StoreError
from towline._db.contract import Unavailable
from towline._ops.schedules import from_code, run_time
from towline._store.values import Item, Span
from towline._tasks.schedule import Schedule
from towline._worker import logs
from towline._worker.config import Timings
from towline._worker.connection import Connection
from towline._worker.dispatcher import Dispatcher
from towline._worker.schedule_watch import ScheduleWatch

T = TypeVar("T")

_LONGEST_PAUSE: Final = 30.0
#: How soon to come back for a due schedule that another transaction has locked.
_LOCKED_RETRY: Final = 0.1
#: However many wake-ups come, they cause at most one look in this many seconds.
_BETWEEN_LOOKS: Final = 0.25
_LONGEST_REST: Final = 0.25
_BETWEEN_WARNINGS: Final = 60.0
#: A batch that fails is tried again in this many pieces, and so on until the schedule to blame is alone.
_PIECES: Final = 8


class Ticker:
    def __init__(
        self,
        dispatcher: Dispatcher,
        connection: Connection,
        timetable: Sequence[Schedule],
        timings: Timings,
        draining: Callable[[], bool],
    ) -> None:
        self._dispatcher, self._connection, self._draining = dispatcher, connection, draining
        self._timetable, self._published = timetable, not timetable
        self._longest_wait = clock.micros(timings.longest_overlap_wait)
        self._changed = asyncio.Event()
        self._warned_at = -math.inf
        self._jobs_made = 0
        self.watch = ScheduleWatch(connection, [each.name for each in timetable])

    def wake(self) -> None:
        """A schedule may be due sooner than this worker expects."""
        self._changed.set()

    async def tick(self, started_at: int) -> bool:
        """Give every schedule one turn. Returns whether any made a job."""
        before = self._jobs_made
        try:
            await self.tick_from_code(started_at)
        finally:
            await self._tick_due()
        await self.watch.look()
        return self._jobs_made > before

    async def tick_from_code(self, started_at: int) -> float:
        """A chore."""
        pause = _LONGEST_PAUSE
        failure: Exception | None = None
        if not self._published:
            try:
                await self._publish()
            except (Contended, Unavailable):
                raise
            except StoreError as error:  # they can tick without it
                failure = error
        groups = [self._timetable] if self._timetable and not self._draining() else []
        while groups:
            try:
                wait, jobs = await self._connection.change_jobs(from_code.tick, group := groups.pop(), started_at)
            except Exception as error:
                if len(group) > 1 and self._may_be_one_schedule(error):
                    groups += _pieces(group)
                else:
                    failure = error
                continue
            self._dispatcher.stored(jobs)
            self._jobs_made += len(jobs.added)
            if wait is not None:
                pause = min(pause, wait / clock.SECOND if wait > 0 else 0.05 if jobs.added else 0.5)
        if failure:
            raise failure
        return pause

    async def tick_run_time(self) -> float:
        """A chore, which does its own waiting so that a wake-up can cut it short."""
        self._changed.clear()
        pause = await self._tick_due()
        await asyncio.sleep(min(pause, _BETWEEN_LOOKS))
        if pause > _BETWEEN_LOOKS:
            with suppress(TimeoutError):
                async with asyncio.timeout(pause - _BETWEEN_LOOKS):
                    await self._changed.wait()
        return 0

    async def _publish(self) -> None:
        for name in await self._connection.transact(from_code.publish, self._timetable):
            logs.logger.warning(
                "the schedule %r in this code stands by, since one made at run time has that name; "
                "rename it, or unschedule the other",
                name,
            )
        self._published = True

    async def _tick_due(self) -> float:
        """Go once through the run-time schedules that are due. Returns the seconds until the next look."""
        if self._draining():
            return _LONGEST_PAUSE
        span, wait = await self._connection.transact(run_time.next_due)
        pause = min(wait / clock.SECOND, _LONGEST_PAUSE) if wait > 0 else _LOCKED_RETRY
        while span and not self._draining():
            began, taken = time.monotonic(), list[Item]()
            await self._tick_batch(span, taken)
            span = run_time.past(span, taken)
            pause = 0 if taken else pause
            # Claims need the write lock too. With less than half the time, ticks' jobs pile up ahead of all others.
            if span and self._connection.store.single_writer:
                await asyncio.sleep(min(time.monotonic() - began, _LONGEST_REST))
        return pause

    async def _tick_batch(self, span: Span, taken: list[Item]) -> None:
        try:
            ticked, jobs = await self._connection.change_jobs(run_time.tick, span, self._longest_wait, taken)
        except Exception as error:
            if not (taken and self._may_be_one_schedule(error)):
                raise
            if len(taken) == 1:
                await self._connection.transact(run_time.put_off, taken[0], briefly=isinstance(error, Contended))
                self._warn([run_time.problem(taken[0], error)])
            else:
                for piece in _pieces(taken):
                    await self._tick_batch(run_time.span_of(piece), [])
            return
        self._dispatcher.stored(jobs)
        self._jobs_made += len(jobs.added)
        self._warn(ticked.problems)
        self.watch.add(ticked.waiting)

    def _may_be_one_schedule(self, error: Exception) -> bool:
        """False when the whole store is to blame."""
        locked_out = isinstance(error, Contended) and self._connection.store.single_writer
        return self._dispatcher.pacing.connected and not (locked_out or isinstance(error, Unavailable))

    def _warn(self, problems: Sequence[str]) -> None:
        if problems and time.monotonic() - self._warned_at >= _BETWEEN_WARNINGS:
            self._warned_at = time.monotonic()
            others = f" (nor can {len(problems) - 1:,} more)" if len(problems) > 1 else ""
            logs.logger.warning("%s%s. It will be tried again", problems[0].rstrip("."), others)


def _pieces(group: Sequence[T]) -> list[Sequence[T]]:
    size = math.ceil(len(group) / _PIECES)
    return [group[start : start + size] for start in range(0, len(group), size)]
