"""Runs `async def` handlers, each as a task on the worker's own loop."""

from __future__ import annotations

import asyncio

from towline._db.runner import adrive
from towline._worker.attempt import Attempt, Result
from towline._worker.execute import execute
from towline._worker.executors.contract import Finish


class CoroutineExecutor:
    def __init__(self, finish: Finish) -> None:
        self._finish = finish
        self._loop = asyncio.get_running_loop()
        #: The loop itself holds a task only weakly.
        self._tasks: dict[Attempt, asyncio.Task[None]] = {}

    def start(self, attempt: Attempt) -> None:
        self._tasks[attempt] = self._loop.create_task(self._run(attempt))

    async def close(self) -> None:
        """An abort has cancelled each task."""

    async def _run(self, attempt: Attempt) -> None:
        control, result = attempt.control, Result()
        if not control.reason:
            # Not set before now, since a task that is cancelled before its first turn would never report.
            task = control.runner = self._tasks[attempt]
            control.interrupt = task.cancel
            result = await adrive(execute(attempt))
            control.interrupt = None
        del self._tasks[attempt]
        self._finish(attempt, result)
