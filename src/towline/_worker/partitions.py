"""A worker's side of admission: which connection does what, and what it tells `Pacing`. See `_ops/flow`."""

from __future__ import annotations

import asyncio
import time
from collections import deque
from collections.abc import Awaitable, Callable, Collection, Iterable, Mapping
from typing import Final

from towline._common import clock
from towline._common.errors import Contended
from towline._jobs.row import Claim
from towline._ops import expiry, timers
from towline._ops.flow import admission, corrections
from towline._ops.flow.corrections import Correction
from towline._ops.flow.plan import Plan, remember
from towline._ops.flow.survey import Memory, Request
from towline._ops.transactions import LockedJobs
from towline._store.values import Claimant, ClaimRequest
from towline._tasks.flow import Flow, Limit
from towline._worker.config import Timings
from towline._worker.connection import Connection
from towline._worker.pacing import NEVER, Admitted, Throttle

#: After losing a race, admissions take their locks first for this many seconds.
_LOCK_FIRST_FOR: Final = 1.0
#: About the most members of batches that one admission starts.
_MOST_MEMBERS: Final = 10_000


class Partitions:
    def __init__(
        self, reader: Connection, writer: Connection, timings: Timings, on_stored: Callable[[LockedJobs], None]
    ) -> None:
        #: What handlers have said that their jobs really cost, still to be stored. Any thread may add to it.
        self.corrections: deque[Correction] = deque()
        self._reader, self._writer, self._on_stored = reader, writer, on_stored
        self._memory = Memory()
        #: For each job that was admitted here, its gates at which other partitions could be deferred for a slot.
        self._running: dict[int, list[str]] = {}
        self._freed: set[str] = set()
        self._has_timers = True
        self._firings = Throttle(timings.longest_throttle, share=0.25)
        self._correcting = asyncio.Lock()
        self._lock_first_until = 0.0

    def ended(self, ids: Iterable[int]) -> bool:
        """These jobs no longer hold their slots. False if that was known already."""
        gates = [self._running.pop(job_id) for job_id in ids if job_id in self._running]
        self._freed.update(*gates)
        return bool(gates)

    async def store_corrections(self) -> None:
        async with self._correcting:
            if batch := [self.corrections.popleft() for _ in range(len(self.corrections))]:
                try:
                    await self._writer.transact(corrections.apply, batch)
                except BaseException as error:
                    # It may have been stored. Counting a cost twice is safe, and a refund is not.
                    self.corrections += (each for each in batch if each.amount > 0 or isinstance(error, Contended))
                    raise

    async def admit(
        self,
        flows: Mapping[str, Flow],
        plain: ClaimRequest,
        claimant: Claimant,
        ending: Collection[int],
        landed: Callable[[], Awaitable[None]],
    ) -> tuple[list[Claim], list[list[int]], Admitted]:
        """`plain` competes for the same slots. The jobs that are `ending` have completed once `landed` returns.

        With the claims come the ids in each batch among them.
        """
        if sizes := [flow.batch.size for flow in flows.values() if flow.batch]:
            plain = plain._replace(limit=min(plain.limit, _MOST_MEMBERS // max(sizes)))
        await self.store_corrections()
        self.ended(ending)
        freed, self._freed = self._freed, set()
        request = Request(flows, plain, ending, tuple(freed) if self._has_timers else ())
        chosen = await self._reader.transact(admission.prepare, request, self._memory, claimant.token)
        timer_at, began = chosen.survey.timer_at, time.monotonic()
        if timer_at is not None and not self._has_timers:
            self._freed |= freed
        self._has_timers = timer_at is not None
        due = timer_at is not None and timer_at <= chosen.survey.reading.now
        if chosen.survey.deferred_at_freed or (due and (not chosen.starts or self._firings.ready_at <= began)):
            await self._writer.transact(timers.fire, request.freed, max(2 * plain.limit, 8))
            self._firings.spend(time.monotonic() - began, time.monotonic())
            request = request._replace(freed=())
            chosen = await self._reader.transact(admission.prepare, request, self._memory, claimant.token)
        claims: list[Claim] = []
        cancelled: Collection[int] = ()
        if chosen.expired:
            cancelled, jobs = await self._writer.change_jobs(expiry.cancel, chosen.expired)
            self._on_stored(jobs)
        if chosen.changed:
            await landed()
            chosen, claims = await self._carry_out(chosen, request._replace(ending=(), freed=()), claimant)
        for head, partition in chosen.starts:
            if partition.flow.limits:
                holder = partition.batches[head.id].members[-1] if partition.batches else head
                self._running[holder.id] = [g.name for g in partition.gates if g.rule.per and isinstance(g.rule, Limit)]
        batches = [[member.id for member in batch.members] for _, batch in chosen.started_batches()]
        return claims, batches, self._admitted(chosen, plain.limit, bool(cancelled))

    async def _carry_out(self, chosen: Plan, request: Request, claimant: Claimant) -> tuple[Plan, list[Claim]]:
        if time.monotonic() >= self._lock_first_until:
            claims, _ = await self._writer.change_jobs(admission.carry_out, chosen, claimant)
            if claims is not None:
                return chosen, claims
            self._lock_first_until = time.monotonic() + _LOCK_FIRST_FOR
        (chosen, claims), _ = await self._writer.change_jobs(
            admission.under_locks, admission.locks(chosen), request, self._memory, claimant
        )
        if claims is None:
            raise Contended("another worker was admitting the same jobs")
        return chosen, claims

    def _admitted(self, done: Plan, slots: int, cancelled: bool) -> Admitted:
        survey, started = done.survey, len(done.starts)
        next_at = min(done.next_at, clock.FOREVER if survey.timer_at is None else survey.timer_at)
        next_in = NEVER if next_at >= clock.FOREVER else max(next_at - survey.reading.now, 0) / clock.SECOND
        self._has_timers |= done.deferred
        if remember(done, self._memory, slots) or cancelled or (not next_in and survey.timer_at is not None):
            return Admitted(started, "now", has_strays=survey.has_strays)
        again = done.passed_over or self._freed
        return Admitted(started, "soon" if again else None, next_in, survey.has_strays)
