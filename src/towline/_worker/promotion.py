"""Making pending the jobs that have come due or been unblocked, a batch at a time, with claims in between.

Stores do not index these by priority, so an urgent one may be last among thousands. But reading jobs costs much less
than changing them. So when there is more than a batch, the first is picked by priority, and workers are busy with it
while the rest follow.
"""

from __future__ import annotations

from typing import Final

from towline._ops import blockers, pointers
from towline._ops.transactions import LockedJobs
from towline._worker.connection import Connection

_BATCH: Final = 1000
#: How many due jobs are read in order to pick a batch, and after how many batches that is done again.
_DUE_TO_READ: Final = 100_000
_PICK_EVERY: Final = 25


class Promoter:
    def __init__(self, reader: Connection, writer: Connection) -> None:
        self._reader, self._writer = reader, writer
        # How many batches in a row were full. Each counts as it starts, so a pick that times out is not tried again.
        self._due_batches = self._unblocked_batches = 0

    async def promote_due(self) -> int:
        """How many jobs it made pending."""
        picks = self._due_batches % _PICK_EVERY == 0
        self._due_batches += 1
        urgent = await self._reader.transact(lambda db: db.urgent_due(_BATCH, _DUE_TO_READ)) if picks else []
        count = await self._writer.transact(pointers.promote_due, _BATCH, urgent)
        if count < _BATCH and not urgent:
            self._due_batches = 0
        return count

    async def unblock(self) -> tuple[bool, LockedJobs]:
        """Whether it applied any blocker results, and the changes."""
        picks = self._unblocked_batches % _PICK_EVERY == 0
        self._unblocked_batches += 1
        applied, jobs = await self._writer.change_jobs(blockers.apply_results, picks)
        if len(jobs.rows) <= blockers.BATCH // 2:
            self._unblocked_batches = 0
        return applied, jobs
