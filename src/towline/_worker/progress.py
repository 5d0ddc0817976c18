"""What handlers report with `ctx.progress`, on its way to the store."""

from __future__ import annotations

import asyncio
from contextlib import suppress

from towline._jobs.job import Progress
from towline._jobs.row import Claim
from towline._ops.progress import put_progress
from towline._worker.connection import Connection


class ProgressReports:
    """The latest report of each job, waiting to be stored."""

    def __init__(self) -> None:
        self._latest: dict[int, tuple[Claim, Progress]] = {}
        self._loop = asyncio.get_running_loop()
        self._ready = asyncio.Event()
        self._signalled = False

    def add(self, claim: Claim, progress: Progress) -> None:
        """From any thread."""
        self._latest[claim.id] = claim, progress
        if not self._signalled:
            self._signalled = True
            with suppress(RuntimeError):  # the worker has stopped
                self._loop.call_soon_threadsafe(self._ready.set)

    async def wait(self) -> None:
        if not self._latest:
            await self._ready.wait()
        self._ready.clear()
        self._signalled = False

    async def store(self, connection: Connection) -> None:
        reports = {job_id: self._latest.pop(job_id) for job_id in list(self._latest)}
        try:
            if reports:
                await connection.transact(put_progress, reports)
        except BaseException:
            for job_id, report in reports.items():
                self._latest.setdefault(job_id, report)
            raise
