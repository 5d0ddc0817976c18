"""What a worker tells the store about its code, for those who do not have it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from towline._db.contract import Op
from towline._ops import fleet, task_types
from towline._ops.schedules import from_code
from towline._store.contract import StoreTransaction
from towline._tasks.schedule import Schedule
from towline._worker.connection import Connection
from towline._worker.handlers import Handler
from towline._worker.heartbeat import Heartbeat


class Publisher:
    """The last worker to start has the last word on a task's types and a schedule's call, for as long as it runs."""

    def __init__(
        self,
        holder: int,
        profile: fleet.Profile,
        handlers: Mapping[str, Handler],
        timetable: Sequence[Schedule],
        heartbeat: Heartbeat,
        connection: Connection,
    ) -> None:
        self._holder, self._profile, self._timetable = holder, profile, timetable
        self._heartbeat, self._connection = heartbeat, connection
        self._definitions = {name: handler.definition for name, handler in handlers.items()}
        self._types = {name: task_types.text_of(handler.task) for name, handler in handlers.items()}
        self._departures = 0

    def join(self, db: StoreTransaction) -> Op[None]:
        yield from fleet.join(db, self._holder, self._profile, self._heartbeat.beat, self._definitions)
        yield from task_types.publish(db, self._types)

    async def after_departures(self) -> float:
        """A chore, for when newer code has been stopped again. One of each kind of worker does it."""
        departures = self._heartbeat.departures
        if departures != self._departures and self._heartbeat.rank == 0 and not self._heartbeat.beat.draining:
            await self._connection.transact(self._again)
        self._departures = departures
        return self._heartbeat.interval

    def _again(self, db: StoreTransaction) -> Op[None]:
        newer = [each for each in (yield from fleet.live_profiles(db)) if each.started_at > self._profile.started_at]
        tasks = {name for each in newer for name in each.tasks}
        schedules = {name for each in newer for name in each.schedules}
        yield from task_types.publish(db, {name: text for name, text in self._types.items() if name not in tasks})
        if ours := [each for each in self._timetable if each.name not in schedules]:
            yield from from_code.publish(db, ours)
