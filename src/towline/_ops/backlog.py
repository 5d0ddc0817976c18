"""How much work there is for a manager's workers, from reads whose cost does not grow with the backlog."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import Final

from towline._db.contract import Op
from towline._ops import fleet
from towline._ops.fleet import Definition
from towline._ops.flow import admission
from towline._store.contract import PAUSED, ClaimRequest, StoreTransaction

_LANES_AT_ONCE: Final = 8


def backlog(
    db: StoreTransaction,
    tasks: Mapping[str, Definition],
    queues: Sequence[str] | None,
    holders: Collection[int],
    enough: int,
) -> Op[int]:
    """The jobs that these workers are running, and those that they could start now. It stops counting at `enough`."""
    # Running jobs first, so that one which is claimed meanwhile is not counted twice.
    count = sum(each.jobs for each in (yield from db.running_groups()) if each.holder in holders)
    heads = (yield from db.lane_heads(list(tasks))) if count < enough else []
    paused = (yield from db.records(PAUSED)) if heads else {}
    heads = [head for head in heads if head.queue not in paused and (queues is None or head.queue in queues)]
    flows = fleet.flows(tasks)
    plain = [(head.task, head.queue) for head in heads if head.task not in flows]
    while plain and count < enough:
        lanes, plain = plain[:_LANES_AT_ONCE], plain[_LANES_AT_ONCE:]
        request = ClaimRequest(enough - count, list({task for task, _ in lanes}), queues, lanes)
        count += len((yield from db.peek(request)))
    if count < enough and (controlled := [head for head in heads if head.task in flows]):
        waiting = {head.task: flows[head.task] for head in controlled}
        startable = yield from admission.startable(db, waiting, ClaimRequest(enough - count, (), queues))
        # Jobs enqueued by name cannot be counted until a worker has put them in their partitions.
        count += startable + any(not head.part.startswith(flows[head.task].signatures) for head in controlled)
    return min(count, enough)
