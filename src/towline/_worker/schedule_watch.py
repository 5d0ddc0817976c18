"""Logging the schedules that have stalled, which would otherwise stop in silence."""

from __future__ import annotations

import time
from collections.abc import Collection, Iterable
from itertools import islice
from typing import Final

from towline._common.text import printable
from towline._ops.schedules import health, run_time
from towline._worker import logs
from towline._worker.connection import Connection

_LOOK_EVERY: Final = 10.0
_REMIND_EVERY: Final = 3600.0
_LINES_AT_ONCE: Final = 5


class ScheduleWatch:
    def __init__(self, connection: Connection, in_code: Collection[str]) -> None:
        self._connection, self._in_code = connection, in_code
        self._waiting: set[str] = set()
        self._logged: set[tuple[str, int, int | None]] = set()
        self._logged_since = time.monotonic()

    def add(self, waiting: Iterable[str]) -> None:
        """The items of run-time schedules that could not tick because of their last jobs."""
        self._waiting.update(islice(waiting, run_time.BATCH - len(self._waiting)))

    async def look(self) -> float:
        """A chore. It makes no request for a worker that has no schedule to look at."""
        waiting, self._waiting = self._waiting, set()
        if self._in_code or waiting:
            self._log(await self._connection.transact(health.watch, self._in_code, waiting))
        return _LOOK_EVERY

    def _log(self, stalls: dict[str, health.Stall]) -> None:
        if time.monotonic() - self._logged_since > _REMIND_EVERY:
            self._logged, self._logged_since = set(), time.monotonic()
        new = {key: it for name, it in stalls.items() if (key := (name, it.job, it.blocker)) not in self._logged}
        self._logged.update(new)
        for (name, _, _), stall in islice(new.items(), _LINES_AT_ONCE):
            logs.logger.warning("%s %s", printable(stall.message), stall.fix, extra={"schedule": name})
        if len(new) > _LINES_AT_ONCE:
            logs.logger.warning("%d more schedules have stalled; see `towline doctor`", len(new) - _LINES_AT_ONCE)
