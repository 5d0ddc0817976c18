"""How much work there is for a manager's workers, from reads whose cost does not grow with the backlog."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import Final

from towline._db.contract import Op
from towline._ops import fleet
from towline._ops.fleet import Definition
from towline._ops.flow import admission
from towline._store.contract import PAUSED, StoreTransaction
from towline._store.values import ClaimRequest, Head

LANES_IN_A_PAGE: Final = 200
_LANES_AT_ONCE: Final = 8
#: Up to this many lanes are looked up one by one, sooner than walk those of every queue.
_MOST_LOOKUPS: Final = 1000


def served_lanes(db: StoreTransaction, tasks: Sequence[str], queues: Sequence[str] | None) -> Op[list[Head]]:
    """`lane_heads`, in these queues only."""
    if queues is None or len(tasks) * len(queues) > _MOST_LOOKUPS:
        return [head for head in (yield from db.lane_heads(tasks)) if queues is None or head.queue in queues]
    lanes = [(task, queue, "") for task in tasks for queue in set(queues)]
    labelled, plain = yield from db.together(
        db.next_partitions(lanes), db.first_in_partitions([(*lane, 1) for lane in lanes])
    )
    return list({head[:2]: head for head in (*labelled, *plain)}.values())


def backlog(
    db: StoreTransaction,
    tasks: Mapping[str, Definition],
    queues: Sequence[str] | None,
    holders: Collection[int],
    enough: int,
) -> Op[int]:
    """The jobs that these workers are running, and those that they could start now. A batch counts as one.

    It stops counting at `enough`.
    """
    # Running jobs first, so that one which is claimed meanwhile is not counted twice.
    groups = [each for each in (yield from db.running_groups()) if each.holder in holders]
    count = sum(fleet.slots_taken({each.task: each.jobs}, tasks) for each in groups)
    if count >= enough:
        return enough
    heads, more = yield from db.lane_heads_page("", LANES_IN_A_PAGE)
    waiting = yield from _startable(db, heads, tasks, queues, enough - count)
    if more and count + waiting < enough:
        heads = yield from served_lanes(db, list(tasks), queues)
        waiting = yield from _startable(db, heads, tasks, queues, enough - count)
    return min(count + waiting, enough)


def _startable(
    db: StoreTransaction, heads: list[Head], tasks: Mapping[str, Definition], queues: Sequence[str] | None, enough: int
) -> Op[int]:
    paused = (yield from db.records(PAUSED)) if heads else {}
    heads = [h for h in heads if h.task in tasks and h.queue not in paused and (queues is None or h.queue in queues)]
    flows, count = fleet.flows(tasks), 0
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
    return count
