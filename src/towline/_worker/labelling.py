"""A worker's share of keeping jobs where admissions will find them. `_ops/flow/labels.py` says why that is needed."""

from __future__ import annotations

import time
from collections.abc import Mapping, Sequence
from typing import Final

from towline._ops import pointers
from towline._ops.flow import labels
from towline._ops.flow.labels import Owners
from towline._ops.pointers import PartitionKey
from towline._store.values import Head
from towline._tasks.flow import Flow
from towline._worker.config import Timings
from towline._worker.connection import Connection
from towline._worker.pacing import NEVER, Throttle

#: How long to trust what was read of the other workers, and how soon to come back for strays that were locked.
_OWNERS_FOR: Final = 2.0
_LOCKED_RETRY: Final = 0.25
#: Until a backlog of strays is labelled, nobody knows whose turn it is. So its task has only one admission for
#: this many batches.
_ADMIT_EVERY: Final = 32
_LANES_IN_A_PAGE: Final = 10
_PAGES_FOR_A_WAKE: Final = 10
#: Having found a partition with no pointer, it expects more for this many seconds.
_ALERT_FOR: Final = 60.0
#: The share of its time that it then gives to the walk. Otherwise the whole fleet gives so many times less.
_ALERT_SHARE: Final = 0.2
_IDLE_SLOWDOWN: Final = 20


class Labeller:
    def __init__(self, flows: Mapping[str, Flow], reader: Connection, writer: Connection, timings: Timings) -> None:
        #: How many workers share the walk.
        self.peers = 1
        self._hurry = False
        self._flows, self._reader, self._writer = flows, reader, writer
        self._owners: tuple[float, Owners] | None = None
        self._behind: set[str] = set()
        self._batches = 0
        #: The lanes that this lap of the walk has still to read, the next one last, each with how far it has got.
        self._lap: list[PartitionKey] = []
        self._laps = self._pages_owed = 0
        self._alert_until = 0.0
        self._walks = Throttle(timings.longest_throttle, share=_ALERT_SHARE)

    def wake(self, *, hurry: bool) -> None:
        """With `hurry`, someone is waiting for the walk's first lap."""
        self._pages_owed = _PAGES_FOR_A_WAKE
        self._hurry |= hurry

    def admissible(self, flows: Mapping[str, Flow]) -> Mapping[str, Flow]:
        """Those whose jobs the next admission may start."""
        if self._batches >= _ADMIT_EVERY:
            self._batches = 0
            return flows
        return {task: flow for task, flow in flows.items() if task not in self._behind} if self._behind else flows

    async def run(self) -> tuple[bool, float]:
        """Whether more jobs may now be able to start, and the seconds until there is more to do here."""
        lanes = await self._reader.transact(lambda db: db.lane_heads(list(self._flows)))
        strays = await self._reader.transact(labels.strays, self._flows, lanes) if lanes else []
        owned = await self._owned(strays)
        count, whole = (await self._writer.change_jobs(labels.relabel, owned, self._flows))[0] if owned else (0, False)
        was_behind, behind = self._behind, whole and count > 0
        self._behind = {head.task for head in owned if behind and self._flows[head.task].fair_by}
        self._batches = self._batches + 1 if behind else 0
        if count:
            return True, 0
        found, next_in = await self._walk(lanes)
        return found or bool(was_behind), min(next_in, _LOCKED_RETRY if owned else NEVER)

    async def unlabel(self, lanes: Sequence[Head]) -> bool:
        """Return to the plain claim some jobs of tasks that no longer have flow control. False if none could be."""
        owned = await self._owned(lanes)
        return bool(owned and (await self._writer.change_jobs(labels.relabel, owned, {}))[0][0])

    async def _owned(self, lanes: Sequence[Head]) -> list[Head]:
        if not lanes:
            return []
        if not self._owners or time.monotonic() > self._owners[0]:
            self._owners = time.monotonic() + _OWNERS_FOR, await self._reader.transact(Owners.read)
        return [head for head in lanes if self._owners[1].allow(head, self._flows.get(head.task))]

    async def _walk(self, lanes: Sequence[Head]) -> tuple[bool, float]:
        began, found = time.monotonic(), False
        urgent = self._hurry and not self._laps
        if began < self._walks.ready_at and not urgent:
            return False, self._walks.ready_at - began
        self._lap = self._lap or [PartitionKey(head.task, head.queue, "") for head in lanes]
        for _ in range(min(len(self._lap), _LANES_IN_A_PAGE)):
            missing, after = await self._reader.transact(
                labels.unpointed, self._flows[self._lap[-1].task], self._lap[-1]
            )
            if missing:
                await self._writer.transact(lambda db, heads: db.put_items(pointers.for_jobs(heads)), missing)
                found, self._alert_until = True, began + _ALERT_FOR
            self._lap[-1:] = [after] if after else []
            if after:
                break
        now = time.monotonic()
        alert = now < self._alert_until
        self._laps += not self._lap
        self._pages_owed -= 1
        if not found:
            self._walks.spend((now - began) * (1 if alert else _IDLE_SLOWDOWN * self.peers), now)
        if not self._lap or not (alert or not self._laps or self._pages_owed > 0):
            return found, NEVER
        return found, 0 if found or urgent else max(self._walks.ready_at - now, 0.001)
